"""Simulated points in difficult regions, and comparison of Dask splits with in-memory splits."""

from itertools import pairwise

import dask
import dask.dataframe as dd
import geopandas as gpd
import numpy as np
import pandas as pd

REGIONS = {
    "washington": (4326, (-124, 45.5, -117, 49)),
    "utm": (32610, (400_000, 5_000_000, 800_000, 5_400_000)),
    "mercator": (3857, (1e6, 8e6, 1.8e6, 8.8e6)),
    "antimeridian": (4326, (177, -19, 183, -15)),
    "pole": (4326, (-180, 87.5, 180, 90)),
    "globe": (4326, (-180, -90, 180, 90)),
}


def make_shots(region="washington", row_count=500, seed=0):
    crs, (west, south, east, north) = REGIONS[region]
    rng = np.random.default_rng(seed)
    u, v = rng.random((2, row_count))
    x = west + u * (east - west)
    y = south + v * (north - south)
    if region == "antimeridian":
        x = (x + 180) % 360 - 180
    if region == "pole":
        y[:3] = 90
    columns = {
        "id": np.arange(row_count),
        "x": x,
        "y": y,
        "height": np.where(rng.random(row_count) < 0.3, 0, rng.gamma(2, 5 + 9 * u)),
        "cover": rng.choice(["oak", "pine", "bare"], row_count, p=[0.6, 0.3, 0.1]),
        "code": rng.integers(4, size=row_count),
        "stand": (u * 14).astype(int) * 14 + (v * 14).astype(int),
        "district": [f"d{code}" for code in (u * 3).astype(int) * 3 + (v * 3).astype(int)],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(40, size=row_count), "D"),
    }
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(x, y), crs=crs)


def shuffle_to_dask(data, n_partitions=3, seed=0):
    """Shuffle the rows into Dask partitions of random sizes, one of them empty."""
    rng = np.random.default_rng(seed)
    rows = data.iloc[rng.permutation(len(data))]
    boundaries = np.sort([0, 0, *rng.integers(len(data), size=n_partitions - 1), len(data)])
    parts = [rows.iloc[start:stop] for start, stop in pairwise(boundaries)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(map(dask.delayed, parts)), meta=data.iloc[:0])


def assert_same_roles(dask_splits, expected, split_indices=None):
    assert len(dask_splits) == len(expected)
    split_indices = range(len(expected)) if split_indices is None else split_indices
    for split_index in split_indices:
        actual = dask_splits[split_index].roles.compute().sort_index()
        pd.testing.assert_series_equal(actual, expected[split_index].roles, check_index_type=False)
