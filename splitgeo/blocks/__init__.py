"""Spatial block types: grids, H3 cells, clusters and user-supplied regions."""
