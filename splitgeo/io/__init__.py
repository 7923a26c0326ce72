"""Readers of point data (`points`) and the file format of saved splits (`splits`)."""
