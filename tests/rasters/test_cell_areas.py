import pyproj
import pytest
import shapely
from rasterio import Affine

from splitgeo.rasters.cell_areas import compute_cell_areas
from splitgeo.rasters.grid import RasterGrid

ROTATED_POLE = "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +lon_0=18 +R=6371229"


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        (4326, Affine(0.25, 0, 170, 0, -0.25, 90)),
        (4326, Affine(0.01, 0.005, 10, 0.005, -0.01, 60)),
        (4807, Affine(0.1, 0, 0, 0, 0.1, 50)),
        (3857, Affine(100, 0, 0, 0, -100, 12e6)),
        (3857, Affine(100e3, 0, 10e6, 0, -100e3, 15e6)),
        (32610, Affine(24, 18, 200_000, 18, -24, 5e6)),
        (3031, Affine(1000, 0, -100e3, 0, -1000, 100e3)),
        (2263, Affine(100, 0, 1e6, 0, -100, 2e5)),
        (ROTATED_POLE, Affine(0.11, 0, -10, 0, -0.11, 20)),
    ],
)
def test_areas_equal_geodesic_areas(crs, transform):
    crs = pyproj.CRS(crs)
    grid = RasterGrid(transform, (200, 200), crs)
    ellipsoid = crs.get_geod()
    degrees = pyproj.CRS(proj="longlat", a=ellipsoid.a, b=ellipsoid.b)
    transformer = pyproj.Transformer.from_crs(crs, degrees, always_xy=True)
    areas = compute_cell_areas(grid, (slice(3, 200), slice(7, 190)))
    assert areas.shape == (197, 183)
    for row, column in [(3, 7), (199, 189), (100, 100), (31, 150)]:
        outline = shapely.box(column, row, column + 1, row + 1).segmentize(0.02)
        lon, lat = transformer.transform(*grid.to_xy(shapely.get_coordinates(outline)).T)
        expected = abs(ellipsoid.polygon_area_perimeter(lon, lat)[0])
        assert areas[row - 3, column - 7] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("crs", "transform", "shape", "tolerance"),
    [
        (4326, Affine(1, 0, -0.5, 0, -1, 90.5), (181, 360), 1e-9),
        ("ESRI:54009", Affine(2e5, 0, -182e5, 0, -2e5, 92e5), (92, 182), 0.01),
    ],
)
def test_global_grids_sum_to_the_area_of_the_earth(crs, transform, shape, tolerance):
    hemisphere = pyproj.Geod(ellps="WGS84").polygon_area_perimeter([0, 120, 240], [0, 0, 0])[0]
    areas = compute_cell_areas(RasterGrid(transform, shape, pyproj.CRS(crs)))
    assert areas.sum() == pytest.approx(2 * abs(hemisphere), rel=tolerance)


def test_areas_are_planar_without_a_crs():
    assert compute_cell_areas(RasterGrid(Affine(2, 0, 0, 0, -3, 0), (1, 2), None)).tolist() == [
        [6, 6]
    ]
