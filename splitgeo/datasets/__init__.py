"""Example data: real forest plots and house sales, and a simulated landscape."""

from splitgeo.datasets.districts import make_districts
from splitgeo.datasets.forest import make_forest, make_species
from splitgeo.datasets.forest_rasters import make_forest_rasters, write_forest
from splitgeo.datasets.real import fetch_forested, load_ames

__all__ = [
    "fetch_forested",
    "load_ames",
    "make_districts",
    "make_forest",
    "make_forest_rasters",
    "make_species",
    "write_forest",
]
