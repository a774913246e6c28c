"""The public estimators, on scikit-learn's base classes."""
