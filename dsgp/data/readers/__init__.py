"""A reader for each format. Each gives named columns by ranges of rows."""
