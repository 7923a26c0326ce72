"""Simulated points in regions and projections that are edge cases for maps."""

import geopandas
import numpy as np


def make_points(x, y, crs=4326, **columns):
    return geopandas.GeoDataFrame(columns, geometry=geopandas.points_from_xy(x, y), crs=crs)


def make_random_points(west, south, east, north, point_count=300, crs=4326):
    """Sample points uniformly by area, with longitudes in [-180, 180)."""
    rng = np.random.default_rng(0)
    lon = (rng.uniform(west, east, point_count) + 180) % 360 - 180
    lat = np.degrees(np.arcsin(rng.uniform(*np.sin(np.radians([south, north])), point_count)))
    return make_points(lon, lat).to_crs(crs)


#: For each region, the arguments of `make_random_points` and a buffer in meters.
REGIONS = {
    "degrees": ((-124, 46, -120, 49), 12_000),
    "web mercator": ((10, 64, 18, 68, 300, 3857), 15_000),
    "feet": ((-123, 47.5, -121, 48.8, 300, 2285), 6_000),
    "antimeridian": ((175, -21, 185, -14), 35_000),
    "north pole": ((-180, 78, 180, 90), 100_000),
    "south pole": ((-180, -90, 180, -70), 150_000),
    "globe": ((-180, -90, 180, 90), 800_000),
}
