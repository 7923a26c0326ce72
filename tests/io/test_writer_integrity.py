"""Atomic writes on a full disk, sidecar files and CSV escaping."""

import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import rasterio
from rasterio import Affine

import splitgeo as sg
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.splits.file_formats import write_arrow_table
from splitgeo.rasters.grid import RasterGrid
from splitgeo.rasters.layers import OutputLayer, write_geotiff

ROTATED_POLE = pyproj.CRS("+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +lon_0=18 +R=6371229")
FULL_DISK_SCRIPT = """
import resource, sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from splitgeo.rasters.layers import OutputLayer, open_geotiff
from tests.io.test_writer_integrity import ROTATED_POLE, make_grid, write_map, write_table

def list_sizes(directory):
    return {file.name: file.stat().st_size for file in directory.iterdir()}

for suffix in (".gpkg", ".csv", ".parquet", ".tif"):
    directory = Path(sys.argv[1], suffix[1:])
    directory.mkdir()
    path = directory / f"a{suffix}"
    write = write_map if suffix == ".tif" else write_table
    write(path)
    expected = list_sizes(directory)
    for limit in np.linspace(0.3, 0.99, 10) * max(expected.values()):
        path.write_bytes(b"old")
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), -1))
        with suppress(OSError):
            write(path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        assert list_sizes(directory) == expected | {path.name: 3}, (suffix, limit)

write_map(path)
band = open_geotiff(path, make_grid(ROTATED_POLE), [OutputLayer("a")], None)["a"]
print(band.values.sum())
"""


def make_grid(crs):
    return RasterGrid(Affine(1, 0, 0, 0, -1, 9), (4, 4), crs)


def write_map(path, crs=ROTATED_POLE):
    parts = [((slice(0, 4), slice(0, 4)), np.ones((1, 4, 4), "float32"))]
    write_geotiff(path, make_grid(crs), [OutputLayer("a")], parts, overwrite=True)


def write_table(path):
    x, y = np.random.default_rng(0).random((2, 2000))
    table = gpd.GeoDataFrame({"value": x}, geometry=gpd.points_from_xy(x, y), crs=4326)
    write_arrow_table(path, ArrowTable.from_data(table), overwrite=True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no RLIMIT_FSIZE")
def test_a_full_disk_keeps_the_old_file_and_the_script_exits_cleanly(tmp_path):
    command = [sys.executable, "-c", FULL_DISK_SCRIPT, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.stdout == "16.0\n", result.stderr
    assert "excepthook" not in result.stderr


def test_a_sidecar_crs_is_kept_and_removed_with_its_file(tmp_path, monkeypatch):
    path = tmp_path / "a.tif"
    write_map(path, ROTATED_POLE)
    with rasterio.open(path) as raster:
        assert ROTATED_POLE.equals(raster.crs.to_wkt(version="WKT2_2019"), ignore_axis_order=True)
    old_files = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def deny_replace(*arguments):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", deny_replace)
        with pytest.raises(PermissionError):
            write_map(path, pyproj.CRS(4326))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == old_files
    write_map(path, pyproj.CRS(4326))
    assert list(tmp_path.iterdir()) == [path]


def test_escaped_text_in_a_plain_csv_reads_back_unchanged(tmp_path):
    texts = ["+", "=a", "'=a", "'t Hooft", "@b", "-"]
    table = gpd.GeoDataFrame({"=note": texts}, geometry=gpd.points_from_xy(range(6), range(6)))
    path = tmp_path / "a.csv"
    write_arrow_table(path, ArrowTable.from_data(table), overwrite=False)
    assert '"=' not in path.read_text()
    restored = sg.read_points(path, crs=4326)
    assert list(restored) == ["=note", "geometry"]
    assert restored["=note"].tolist() == texts


def test_apostrophes_in_other_csv_files_are_kept(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("lon,lat,note\n1.5,2.5,'=a\n")
    assert sg.read_points(path)["note"].tolist() == ["'=a"]
