"""Any source of data as ranges of float64 rows. The only layer that knows file formats."""
