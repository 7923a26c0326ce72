"""Spatial and spatiotemporal schemes: blocks, buffers and thinning."""
