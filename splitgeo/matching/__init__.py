"""Nearest-neighbor distance matching: NNDM and KNNDM."""
