"""Fitting and using a model, in the data's units. It loads without scikit-learn."""
