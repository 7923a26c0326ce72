import numpy as np
import pyproj
import rasterio
import rioxarray
from xarray.backends import CachingFileManager

from splitgeo.rasters.grid import RasterGrid
from splitgeo.rasters.layers import OutputLayer, open_geotiff
from tests.rasters.examples import NORTH_UP, write_raster


def test_rioxarray_exposes_its_private_file_manager(tmp_path):
    with rioxarray.open_rasterio(write_raster(tmp_path / "a.tif", np.ones((2, 2)))) as array:
        manager = getattr(array.rio, "_manager", None)
        assert isinstance(manager, CachingFileManager), (
            "rioxarray no longer has rio._manager, which splitgeo.rasters.layers.open_geotiff uses."
        )


def test_dataset_closes_its_file_after_a_read(tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", np.ones((2, 2)))
    files = []
    open_file = rasterio.open

    def record_open(*args, **kwargs):
        files.append(open_file(*args, **kwargs))
        return files[-1]

    monkeypatch.setattr(rasterio, "open", record_open)
    grid = RasterGrid(NORTH_UP, (2, 2), pyproj.CRS(32610))
    dataset = open_geotiff(path, grid, [OutputLayer("a")], None)
    assert all(file.closed for file in files)
    assert dataset["a"].to_numpy().sum() == 4
    assert not files[-1].closed
    dataset.close()
    assert all(file.closed for file in files)
