"""Prediction on tables and rasters, prediction intervals and the area of applicability."""
