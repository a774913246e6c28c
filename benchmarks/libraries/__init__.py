"""The work that is timed, once for each library. Each module runs in its own environment."""
