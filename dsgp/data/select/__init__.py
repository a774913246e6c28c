"""Which columns of a data set are the inputs and the target."""
