import numpy as np
import pytest
import rasterio
from rasterio.windows import Window

import splitgeo as sg
from splitgeo.rasters import source
from splitgeo.rasters.stack import open_rasters
from tests.rasters.examples import NORTH_UP, ROTATED, SOUTH_UP, make_cell_points, write_raster


@pytest.fixture
def values(monkeypatch):
    monkeypatch.setattr(source, "MIN_TILE_CELLS", 16**2)
    values = np.random.default_rng(0).random((2, 45, 70))
    values[0, :20, :30] = values[1, 30:, 50:] = np.nan
    return values


@pytest.mark.parametrize(("size", "stride"), [(8, None), (20, 7), ((5, 33), (9, 2)), (3, 25)])
def test_chips_equal_brute_force(tmp_path, values, size, stride):
    path = write_raster(tmp_path / "a.tif", values)
    result = sg.chips(path, size, stride=stride)
    height, width = np.broadcast_to(size, 2)
    steps = np.broadcast_to(stride or size, 2)
    valid = np.isfinite(values).all(axis=0)
    expected = [
        [left, top, width, height, fraction]
        for top in range(0, 46 - height, steps[0])
        for left in range(0, 71 - width, steps[1])
        if (fraction := valid[top : top + height, left : left + width].mean())
    ]
    np.testing.assert_allclose(result.drop(columns=["geometry", "sg_chip"]), expected)
    with rasterio.open(path) as raster:
        bounds = [raster.window_bounds(Window(*row[:4])) for row in expected]
    np.testing.assert_allclose(result.bounds, bounds)


def test_invalid_chip_arguments_raise(tmp_path, values):
    path = write_raster(tmp_path / "a.tif", values)
    for rasters, size, message in [
        (path, 46, "does not fit"),
        (path, "1 km", "integer of at least 1"),
        (path, 0, "integer of at least 1"),
        (write_raster(tmp_path / "b.tif", values, crs=None), 8, "no CRS"),
        ([path, write_raster(tmp_path / "c.tif", values, SOUTH_UP)], 8, "grids differ"),
        (write_raster(tmp_path / "d.tif", values * np.nan), 8, "No chip"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.chips(rasters, size)


@pytest.mark.parametrize("transform", [NORTH_UP, ROTATED])
def test_overlap_buffer_keeps_adjacent_chips_and_prevents_leakage(tmp_path, transform):
    path = write_raster(tmp_path / "a.tif", np.ones((40, 60)), transform)
    tiles = sg.chips(path, 8, stride=4)
    scheme = sg.Spatial(sg.Holdout(0.3), blocks=sg.SquareGrid("600 m"), buffer="overlap")
    split = sg.initial_split(tiles, scheme)

    def compute_mask(rows):
        covered = np.zeros((40, 60), dtype=bool)
        for left, top in tiles.loc[rows, ["col_off", "row_off"]].to_numpy():
            covered[top : top + 8, left : left + 8] = True
        return covered

    test = compute_mask(split.test)
    train = compute_mask(split.train)
    assert not (test & train).any()
    assert all((compute_mask([row]) & test).any() for row in split.buffered)
    roles = split.to_raster(path)
    np.testing.assert_array_equal(roles, np.select([test, train], [1, 0], 3))
    assert (roles.rio.transform(), roles.rio.crs, roles.rio.nodata) == (transform, 32610, -1)


def test_point_folds_are_rasterized_to_their_cells(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.ones((40, 60)), SOUTH_UP)
    rows = np.arange(30)
    columns = np.arange(30) * 2
    folds = sg.make_splits(make_cell_points(rows, columns, SOUTH_UP).to_crs(4326), sg.KFold(3))
    expected = np.full((40, 60), -1)
    for fold, (_, test) in enumerate(folds):
        expected[rows[test], columns[test]] = fold
    folds.to_raster(path).rio.to_raster(tmp_path / "folds.tif")
    with rasterio.open(tmp_path / "folds.tif") as file:
        np.testing.assert_array_equal(file.read(1), expected)
    assert open_rasters(tmp_path / "folds.tif").bands["fold"].classes[2] == "fold 2"
    for data, message in [
        (range(9), "no locations"),
        (make_cell_points(rows + 99, columns), "None of"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.make_splits(data, sg.KFold(3)).to_raster(path)
