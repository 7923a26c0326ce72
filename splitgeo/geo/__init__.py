"""Coordinate reference systems, lengths, distances, locations and neighbor searches."""
