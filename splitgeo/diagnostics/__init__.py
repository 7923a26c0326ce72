"""Diagnostics of data and splits that need no fitted model."""
