import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st

import splitgeo as sg
from tests.rasters.examples import NORTH_UP, write_raster

SIZE = 12
COLUMNS, ROWS = np.meshgrid(np.arange(SIZE), np.arange(SIZE))
CELLS = shapely.box(COLUMNS, ROWS, COLUMNS + 1, ROWS + 1)
BACKGROUND = shapely.box(0, 0, SIZE, SIZE)


@pytest.fixture(scope="module")
def raster(tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("masks") / "grid.tif", np.ones((SIZE, SIZE)))


def split_shapes(train_shape, test_shape):
    """Split two shapes that are given in columns and rows."""
    shapes = gpd.GeoSeries([train_shape, test_shape], crs=32610)
    data = gpd.GeoDataFrame(geometry=shapes.affine_transform(NORTH_UP.to_shapely()))
    return sg.Splits.from_indices(data, [([0], [1])])


quarter_cells = st.integers(0, 4 * SIZE).map(lambda value: value / 4)


@given(st.lists(st.tuples(quarter_cells, quarter_cells), min_size=3, max_size=5))
def test_test_polygon_holds_out_exactly_the_cells_it_overlaps(raster, vertices):
    polygon = shapely.MultiPoint(vertices).convex_hull
    if polygon.area == 0:
        polygon = shapely.box(3.1, 3.1, 3.2, 3.2)
    splits = split_shapes(BACKGROUND, polygon)
    expected = shapely.area(shapely.intersection(CELLS, polygon)) > 1e-9
    np.testing.assert_array_equal(splits[0].to_raster(raster), expected)
    np.testing.assert_array_equal(splits.to_raster(raster) == 0, expected)


def test_line_marks_every_cell_it_crosses(raster):
    line = shapely.LineString([(0.5, 0.2), (11.5, 7.3), (2.2, 10.6)])
    expected = shapely.intersects(CELLS, line)
    np.testing.assert_array_equal(split_shapes(BACKGROUND, line)[0].to_raster(raster), expected)
    roles = split_shapes(line, shapely.box(11, 11, 12, 12))[0].to_raster(raster)
    np.testing.assert_array_equal(roles == 0, expected)


def test_grid_past_the_cell_limit_is_rejected(tmp_path):
    path = tmp_path / "large.tif"
    options = {"tiled": True, "sparse_ok": True, "dtype": "uint8"}
    rasterio.open(path, "w", "GTiff", 40_000, 40_000, 1, 32610, NORTH_UP, **options).close()
    with pytest.raises(sg.InputError, match="1,600,000,000 cells"):
        split_shapes(BACKGROUND, shapely.box(1, 1, 2, 2)).to_raster(path)
