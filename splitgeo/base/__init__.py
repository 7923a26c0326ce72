"""Errors, messages, option validation, paths, progress bars, threads and compiled kernels."""
