"""Objectives and their gradients, over whatever rows the `reduce` that they are handed covers."""
