"""Small rasters for tests."""

import geopandas as gpd
import numpy as np
import rasterio
from rasterio import Affine

NORTH_UP = Affine(30, 0, 500_000, 0, -30, 5_000_000)
SOUTH_UP = Affine(30, 0, 500_000, 0, 30, 4_998_800)
ROTATED = Affine(24, 18, 500_000, 18, -24, 5_000_000)


def write_raster(path, values, transform=NORTH_UP, crs=32610, names=None, **options):
    values = values if values.ndim == 3 else values[None]
    count, height, width = values.shape
    options = {"tiled": True, "blockxsize": 16, "blockysize": 16, "dtype": values.dtype} | options
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, **options) as file:
        file.write(values)
        if names:
            file.descriptions = names
    return path


def make_cell_points(rows, columns, transform=NORTH_UP):
    x, y = rasterio.transform.xy(transform, np.array(rows), np.array(columns))
    return gpd.GeoDataFrame(geometry=gpd.points_from_xy(x, y), crs=32610)
