"""Prediction domains: the locations where a model will be applied."""
