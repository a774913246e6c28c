"""Paths and URLs, rows spilled to disk, and the replacement of files."""
