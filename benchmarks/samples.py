"""Simulated samples of many shapes, in a square of UTM zone 10N."""

import geopandas as gpd
import numpy as np
import shapely

EXTENT = 500_000.0
CORNER = np.array([250_000.0, 4_900_000.0])
CRS = 32610
SHAPES = (
    "uniform",
    "tight clusters",
    "pixel grid",
    "flight lines",
    "half at 20 places",
    "one far outlier",
)


def make_coordinates(shape: str, n: int, seed: int = 0) -> np.ndarray:
    """(n, 2) coordinates. "clustered" is the shape that the code was tuned on."""
    random = np.random.default_rng(seed)
    xy = random.random((n, 2))
    if shape in ("clustered", "tight clusters"):
        count, spread = (200, 0.02) if shape == "clustered" else (300, 0.0005)
        xy = random.random((count, 2))[random.integers(count, size=n)]
        xy += random.normal(0, spread, (n, 2))
    elif shape == "pixel grid":
        width = int(np.ceil(np.sqrt(n)))
        xy = np.column_stack(np.divmod(np.arange(n), width)) / width
    elif shape == "flight lines":
        line, along = np.divmod(np.arange(n) * 60 / n, 1)
        xy = np.column_stack([along, line / 75 + 0.2 * along + 1e-5 * xy[:, 0]])
    elif shape == "half at 20 places":
        xy[n // 2 :] = xy[random.integers(20, size=n - n // 2)]
    elif shape == "one far outlier":
        xy[0] = -CORNER / EXTENT
    return CORNER + EXTENT * xy


def make_frame(shape: str, n: int) -> gpd.GeoDataFrame:
    """Those locations with a class, a measurement and a group of about ten rows for each."""
    random = np.random.default_rng(1)
    columns = {
        "forested": (random.random(n) < 0.4).astype(int),
        "biomass": random.gamma(2, 50, n),
        "stand": random.integers(n // 10, size=n),
    }
    return gpd.GeoDataFrame(columns, geometry=shapely.points(make_coordinates(shape, n)), crs=CRS)


def make_global_points(n: int) -> gpd.GeoDataFrame:
    """Points spread evenly over the Earth."""
    u, v = np.random.default_rng(0).uniform(-1, 1, (2, n))
    return gpd.GeoDataFrame(geometry=shapely.points(180 * u, np.degrees(np.arcsin(v))), crs=4326)


def make_polygons(n: int) -> gpd.GeoDataFrame:
    """Polygons of 16 sides and 50 to 400 m radius, in clusters."""
    radii = np.random.default_rng(0).uniform(50, 400, n)
    circles = shapely.buffer(shapely.points(make_coordinates("clustered", n)), radii, quad_segs=4)
    return gpd.GeoDataFrame(geometry=circles, crs=CRS)
