"""Variograms and Gaussian process regression."""
