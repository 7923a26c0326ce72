"""Simulated districts of the simulated landscape."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.stats import qmc

from splitgeo.base.options import check_count, resolve_seed
from splitgeo.datasets.forest import CRS, EXTENT, SOUTH, WEST

MAX_DISTRICTS = 100_000


def make_districts(n_districts: int = 12, *, random_state: int = 0) -> gpd.GeoDataFrame:
    """Simulated districts that tile the square of `make_forest`, for regional totals.

    Args:
        n_districts: The number of districts.
        random_state: The seed.

    Returns:
        Polygons in EPSG:32610. The index, `district`, numbers them from north to south.

    Examples:
        >>> make_districts(3).index.tolist()
        ['D1', 'D2', 'D3']
    """
    check_count("n_districts", n_districts, maximum=MAX_DISTRICTS)
    offsets = qmc.Halton(2, rng=resolve_seed(random_state)).random(n_districts)
    centers = (WEST, SOUTH) + EXTENT * offsets[np.argsort(-offsets[:, 1])]
    square = shapely.box(WEST, SOUTH, WEST + EXTENT, SOUTH + EXTENT)
    cells = shapely.voronoi_polygons(shapely.multipoints(centers), extend_to=square, ordered=True)
    polygons = shapely.intersection(shapely.get_parts(cells), square)
    digit_count = len(str(n_districts))
    names = [f"D{number:0{digit_count}}" for number in range(1, n_districts + 1)]
    return gpd.GeoDataFrame(geometry=polygons, index=pd.Index(names, name="district"), crs=CRS)
