"""Pure functions of arrays. The symbols are defined in docs/maths.md."""
