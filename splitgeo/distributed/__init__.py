"""The Dask implementation of `splits.backend.SplitBackend`."""
