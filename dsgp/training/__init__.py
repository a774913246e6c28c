"""Starts, stages, optimisers and checkpoints. This layer knows nothing of zarr or Dask."""
