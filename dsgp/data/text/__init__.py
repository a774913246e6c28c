"""Numbers, dates and levels that are written as text."""
