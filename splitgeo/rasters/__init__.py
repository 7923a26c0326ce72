"""Raster input, sampling, zonal statistics and map output."""
