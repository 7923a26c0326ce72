"""Extraction, applicability and maps, on simulated rasters."""

import tempfile
from functools import cache, partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import rioxarray
import xarray as xr
from exactextract import exact_extract
from scipy.ndimage import zoom
from scipy.spatial import cKDTree
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestNeighbors

import splitgeo as sg
from benchmarks.timing import (
    compare_timings,
    format_duration,
    measure_job,
    print_heading,
    read_memory_mib,
)

DIRECTORY = tempfile.TemporaryDirectory()
CELL, WEST, NORTH, CRS = 10, 400_000, 5_300_000, 32610
TILED = {"driver": "GTiff", "tiled": True, "compress": "deflate", "num_threads": "all_cpus"}


def simulate_field(size, rng):
    """Relief at three scales, and a little noise."""
    waves = (
        zoom(rng.standard_normal((n, n), "f4"), size / n, order=1) / n**0.5 for n in (4, 16, 64)
    )
    return sum(waves) + 0.01 * rng.standard_normal((size, size), "f4")


@cache
def write_geotiff(size, count, period=1024):
    """Bands that repeat every `period` cells, so that a large file is quick to make."""
    rng, path = np.random.default_rng(0), Path(DIRECTORY.name, f"{size}x{count}.tif")
    period = min(period, size)
    values = np.array([simulate_field(period, rng) for _ in range(count)])
    georeferencing = {"crs": CRS, "transform": rasterio.Affine(CELL, 0, WEST, 0, -CELL, NORTH)}
    profile = {
        "width": size,
        "height": size,
        "count": count,
        "dtype": "float32",
        "bigtiff": "if_safer",
    }
    with rasterio.open(path, "w", **profile, **georeferencing, **TILED) as file:
        file.descriptions = [f"b{number}" for number in range(count)]
        for top in range(0, size, period):
            for left in range(0, size, period):
                part = values[:, : size - top, : size - left]
                file.write(part, window=((top, top + part.shape[1]), (left, left + part.shape[2])))
    return str(path)


def make_points(size, count):
    x, y = np.random.default_rng(1).uniform(0, size * CELL, (2, count))
    return gpd.GeoDataFrame(geometry=gpd.points_from_xy(WEST + x, NORTH - y), crs=CRS)


def make_training_data(path, size, count=2000):
    plots = sg.extract(path, make_points(size, count))
    X = pd.DataFrame(plots.drop(columns="geometry"))
    y = (
        np.sin(3 * X["b0"])
        + X.prod(axis=1)
        + X["b1"]
        + np.random.default_rng(2).normal(0, 0.2, count)
    )
    return X, y, sg.make_splits(plots, sg.Spatial(sg.KFold(3), blocks=sg.HexGrid(size)))


def load_and_select(path, plots):
    x, y = (xr.DataArray(axis, dims="point") for axis in plots.get_coordinates().to_numpy().T)
    with rioxarray.open_rasterio(path) as array:
        return array.load().sel(x=x, y=y, method="nearest").to_numpy()


def sample_with_rasterio(path, plots):
    with rasterio.open(path) as file:
        return list(file.sample(plots.get_coordinates().to_numpy()))


def benchmark_extraction():
    print_heading("Extraction from 4,096² cells, tiled and compressed")
    path = write_geotiff(4096, 8)
    for count, goal in [(100_000, 2), (200, None)]:
        plots = make_points(4096, count)
        peers = {"rioxarray": load_and_select, "rasterio's sample": sample_with_rasterio}
        name = min(peers, key=lambda name: measure_job(partial(peers[name], path, plots))[0])
        ours, peer = partial(sg.extract, path, plots), partial(peers[name], path, plots)
        compare_timings(f"{count:,} points, 8 bands", ours, name, peer, goal)
    for count, radius, bands in [(2000, 25, 8), (2000, 300, 1), (10, 8000, 1)]:
        path, discs = (
            write_geotiff(4096, bands),
            make_points(4096, count).buffer(radius).to_frame("geometry"),
        )
        name = f"Means of {count:,} discs of {radius:,} m, {bands} band{'s' * (bands > 1)}"
        peer = partial(exact_extract, path, discs, "mean", output="pandas")
        compare_timings(name, partial(sg.extract, path, discs), "exactextract", peer, 0.9)


def benchmark_novelty():
    print_heading("The dissimilarity of cells from 2,000 training rows")
    for width, size, goal in [(8, 1024, 2), (30, 512, 1), (100, 256, 1)]:
        path = write_geotiff(size, width)
        X, _, folds = make_training_data(path, size)
        array = rioxarray.open_rasterio(path).load()
        train = ((X - X.mean()) / X.std()).to_numpy()
        cells = (array.to_numpy().reshape(width, -1).T - X.mean().to_numpy()) / X.std().to_numpy()
        brute = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(train)
        peers = {"scikit-learn's brute force": partial(brute.kneighbors, cells)}
        if width == 8:
            peers["cKDTree"] = partial(cKDTree(train).query, cells, workers=-1)
        name = min(peers, key=lambda name: measure_job(peers[name])[0])

        def ours(X=X, array=array, folds=folds):
            return sg.applicability(X, array, cv=folds).index

        compare_timings(f"{size:,}² cells, {width} features", ours, name, peers[name], goal)


def predict_by_windows(model, path, target):
    """The loop that users write, with the model on every core."""
    with (
        rasterio.open(path) as source,
        rasterio.open(target, "w", **source.profile | {"count": 1}) as file,
    ):
        for _, window in source.block_windows():
            values = source.read(window=window)
            X = pd.DataFrame(values.reshape(len(values), -1).T, columns=source.descriptions)
            file.write(model.predict(X).reshape(values.shape[1:]).astype("f4"), 1, window=window)


def benchmark_maps():
    print_heading("Maps of 1,024² cells and 8 bands, with every layer")
    path, target = write_geotiff(1024, 8), Path(DIRECTORY.name, "map.tif")
    X, y, folds = make_training_data(path, 1024)
    for name, model, outcome in [
        ("Regression", RandomForestRegressor, y),
        ("Four classes", RandomForestClassifier, pd.qcut(y, 4, labels=False)),
    ]:
        result = sg.evaluate(model(100, n_jobs=-1, random_state=0), X, outcome, cv=folds)
        ours = partial(result.predict, path, path=target, overwrite=True)
        peer = partial(predict_by_windows, result.model, path, target)
        compare_timings(f"{name}, 100 trees", ours, "A loop that only predicts", peer, 1 / 1.3)


def benchmark_huge_map():
    path = write_geotiff(20_000, 2)
    X, y, folds = make_training_data(path, 20_000, 300)
    result = sg.evaluate(LinearRegression(), X, y, cv=folds)
    seconds, _ = measure_job(partial(result.predict, path, path=Path(DIRECTORY.name, "huge.tif")))
    peak_mib = read_memory_mib("VmHWM")
    print(f"\n20,000² cells, 2 bands: {format_duration(seconds)}, {peak_mib:,.0f} MiB in all")
