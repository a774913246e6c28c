"""Outputs and converted stores."""
