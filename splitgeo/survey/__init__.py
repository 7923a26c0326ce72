"""Probability samples, and design-based estimates of area and accuracy."""
