"""Time and memory of stratified samples from large simulated class maps.

Run `python -m benchmarks.raster_sampling`. The rasters are written to a temporary directory.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio

import splitgeo as sg
from benchmarks.timing import compare_timings, print_heading, read_memory_mib

SAMPLE_SIZES = dict.fromkeys(range(1, 6), 200)
CLASS_FRACTIONS = 0.5, 0.3, 0.15, 0.045, 0.005
PATCH_SIZE = 16
NOISE_FRACTION = 0.02


def write_class_map(path: Path, size: int, *, tiled: bool = True) -> Path:
    """Write square patches of five classes, with scattered cells of other classes."""
    rng = np.random.default_rng(0)
    classes = np.array(list(SAMPLE_SIZES), np.uint8)
    transform = rasterio.Affine(10, 0, 3e5, 0, -10, 5e6)
    profile = {"crs": 32633, "transform": transform, "dtype": "uint8", "nodata": 0, "tiled": tiled}
    with rasterio.open(path, "w", "GTiff", size, size, 1, compress="deflate", **profile) as raster:
        raster.set_band_description(1, "cover")
        for top in range(0, size, 256):
            height = min(256, size - top)
            shape = height // PATCH_SIZE, size // PATCH_SIZE
            patches = rng.choice(classes, shape, p=CLASS_FRACTIONS)
            values = patches.repeat(PATCH_SIZE, axis=0).repeat(PATCH_SIZE, axis=1)
            noise = rng.integers(values.size, size=int(values.size * NOISE_FRACTION))
            values.flat[noise] = rng.choice(classes, len(noise), p=CLASS_FRACTIONS)
            raster.write(values, 1, window=((top, top + height), (0, size)))
    return path


def draw_with_numpy(path: Path) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    with rasterio.open(path) as raster:
        values = raster.read(1)
    return [
        rng.choice(np.flatnonzero(values == code), size, replace=False)
        for code, size in SAMPLE_SIZES.items()
    ]


def measure_process(path: Path) -> tuple[float, float]:
    """Return the seconds of a default draw, and the peak memory of this whole process in MiB."""
    start = time.perf_counter()
    sg.draw_sample(path, SAMPLE_SIZES, strata="cover")
    return time.perf_counter() - start, read_memory_mib("VmHWM")


def compare_with_numpy(directory: Path) -> None:
    print_heading("Stratified samples of 1,000 from 12,000² cells")
    for layout in ("tiled", "striped"):
        path = write_class_map(directory / f"{layout}.tif", 12_000, tiled=layout == "tiled")
        for method in ("random", "pivotal"):
            draw = partial(sg.draw_sample, path, SAMPLE_SIZES, strata="cover", method=method)
            peer = partial(draw_with_numpy, path)
            compare_timings(f"{layout}, {method}", draw, "rasterio and numpy", peer, goal=2)
    print(f"\nLoad average: {os.getloadavg()[0]:.1f} on {os.process_cpu_count()} cores")


def measure_large_raster(directory: Path) -> None:
    path = write_class_map(directory / "large.tif", 40_000)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, memory = pool.submit(measure_process, path).result()
    print(f"40,000² cells: {seconds:.1f} s, and {memory:.0f} MiB for the whole process")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        compare_with_numpy(Path(name))
        measure_large_raster(Path(name))
