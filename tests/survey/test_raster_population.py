"""Raster populations, against brute force and by simulation."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import rioxarray
import shapely
from rasterio import Affine

import splitgeo as sg
from splitgeo.base.errors import InputError
from splitgeo.rasters.cell_areas import compute_cell_areas
from splitgeo.rasters.stack import open_rasters
from splitgeo.survey.cell_selection import CellRequest, draw_stratum_cells
from splitgeo.survey.raster_population import RasterPopulation

GRIDS = {
    "degrees": (4326, Affine(0.25, 0, -60, 0, -0.25, 80)),
    "mercator": (3857, Affine(40e3, 0, -10e6, 0, -40e3, 13e6)),
    "fine_mercator": (3857, Affine(100, 0, 0, 0, -100, 9e6)),
    "utm": (32633, Affine(30, 0, 2e5, 0, -30, 5e6)),
    "equal_area": (6933, Affine(30, 0, 2e5, 0, -30, 5e6)),
}


def write_raster(path, values, grid="utm", **options):
    crs, transform = GRIDS[grid]
    height, width = values.shape
    profile = {"count": 1, "dtype": values.dtype, "crs": crs, "transform": transform, "nodata": 0}
    with rasterio.open(path, "w", "GTiff", width, height, **profile, **options) as raster:
        raster.write(values, 1)
        raster.set_band_description(1, "cover")
    return path


def make_classes(shape=(300, 520)):
    return np.random.default_rng(0).choice(
        np.uint8([0, 3, 7, 200]), shape, p=[0.2, 0.5, 0.29, 0.01]
    )


def find_cells(sample, grid):
    columns, rows = ~GRIDS[grid][1] @ (sample.geometry.x.to_numpy(), sample.geometry.y.to_numpy())
    return rows.astype(int), columns.astype(int)


@pytest.mark.parametrize("grid", GRIDS)
def test_strata_and_candidates_match_brute_force(tmp_path, grid):
    values = make_classes()
    path = write_raster(tmp_path / "a.tif", values, grid)
    areas = compute_cell_areas(open_rasters(path).grid) / 1e4
    population = RasterPopulation(path, "cover")
    assert population.strata.index.tolist() == [3, 7, 200]
    sample = population.draw_candidates({3: 500, 7: 1, 200: 10**6}, 1)
    rows, columns = find_cells(sample, grid)
    assert (np.diff(rows * 520 + columns) > 0).all()
    assert (values[rows, columns] == sample["stratum"]).all()
    assert sample["cover"].equals(sample["stratum"])
    for code, count in {3: 500, 7: 1, 200: (values == 200).sum()}.items():
        area = areas[values == code].sum()
        assert population.strata.loc[code].tolist() == pytest.approx([area, (values == code).sum()])
        assert (sample["stratum"] == code).sum() == count
        assert sample["design_weight"][sample["stratum"] == code].sum() == pytest.approx(area)
    cell_areas = sample["design_weight"] * sample["inclusion_probability"]
    np.testing.assert_allclose(cell_areas, areas[rows, columns], rtol=2e-6)


@pytest.mark.parametrize(("grid", "count"), [("degrees", 5), ("mercator", 3), ("mercator", 25)])
def test_inclusion_frequencies_match_probabilities(tmp_path, grid, count):
    values = np.zeros((300, 3), np.uint8)
    values[::23] = 1
    path = write_raster(tmp_path / "a.tif", values, grid)
    population = RasterPopulation(path)
    # The geodesic areas of the cells of the first column are independent of the package's.
    crs, transform = GRIDS[grid]
    boxes = [shapely.box(*transform @ (0, row + 1), *transform @ (1, row)) for row in range(300)]
    outlines = gpd.GeoSeries(boxes, crs=crs).to_crs(4326)
    areas = np.abs([pyproj.Geod(ellps="WGS84").geometry_area_perimeter(b)[0] for b in outlines])
    sizes = areas[:, None] * values
    expected = count * sizes / sizes.sum()
    for _ in range(50):
        expected = np.minimum(expected * count / expected.sum(), 1)
    frequencies = np.zeros(values.shape)
    draw_count = 120
    for seed in range(draw_count):
        sample = population.draw_candidates({"all": count}, seed)
        cells = find_cells(sample, grid)
        frequencies[cells] += 1 / draw_count
        np.testing.assert_allclose(sample["inclusion_probability"], expected[cells], rtol=1e-3)
    assert frequencies.sum() == pytest.approx(count)
    for rows in np.split(np.arange(300), 3):
        standard_error = np.sqrt((expected * (1 - expected))[rows].sum() / draw_count)
        assert abs((frequencies - expected)[rows].sum()) < 3.5 * standard_error + 1e-3


@pytest.mark.parametrize("grid", ["degrees", "utm", "equal_area"])
def test_sample_is_independent_of_storage_and_threads(tmp_path, monkeypatch, grid):
    def draw_sample(rasters):
        return RasterPopulation(rasters, "cover").draw_candidates({3: 9000, 7: 3, 200: 1200}, 5)

    values = make_classes((600, 700))
    striped = write_raster(tmp_path / "a.tif", values, grid)
    tiled = write_raster(
        tmp_path / "b.tif", values, grid, tiled=True, blockxsize=48, blockysize=400
    )
    expected = draw_sample(striped)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    chunked = rioxarray.open_rasterio(tiled, chunks={"y": 333, "x": 190})
    for rasters in (tiled, rioxarray.open_rasterio(striped), chunked):
        sample = draw_sample(rasters)
        np.testing.assert_allclose(sample.get_coordinates(), expected.get_coordinates())
        pd.testing.assert_frame_equal(sample.iloc[:, :-1], expected.iloc[:, :-1])


@pytest.mark.parametrize("count", [1, 2, 4])
def test_cells_of_a_block_have_exact_probabilities(count):
    codes = np.float32([1] * 10 + [2, np.nan])
    areas = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 8, 8], float)
    request = CellRequest(1, count, 44.0, 8.0)
    rng = np.random.default_rng(0)
    samples = np.sort([draw_stratum_cells(codes, areas, request, rng) for _ in range(30_000)])
    assert (np.diff(samples) > 0).all()
    frequencies = np.bincount(samples.ravel(), minlength=12) / len(samples)
    expected = count * areas * (codes == 1) / 44
    standard_errors = np.sqrt(expected * (1 - expected) / len(samples))
    assert (np.abs(frequencies - expected) <= 4 * standard_errors).all()


def test_polygons_partition_cells_on_a_shared_edge(tmp_path):
    values = make_classes()
    path = write_raster(tmp_path / "a.tif", values)
    crs, transform = GRIDS["utm"]
    spans = [(0, 100.5), (100.5, 280), (280, 290)]
    boxes = [shapely.box(*transform @ (0, stop), *transform @ (400, top)) for top, stop in spans]
    polygons = gpd.GeoSeries(boxes, ["north", "middle", "north"], crs)
    population = RasterPopulation(path, polygons)
    assert population.strata["unit_count"].to_dict() == {
        "middle": np.count_nonzero(values[100:280, :400]),
        "north": np.count_nonzero(values[np.r_[:100, 280:290], :400]),
    }
    sample = population.draw_candidates({"north": 50, "middle": 20}, 0)
    assert sample["stratum"].value_counts().to_dict() == {"north": 50, "middle": 20}
    assert sample.intersects(boxes[1])[sample["stratum"] == "middle"].all()
    with pytest.raises(InputError, match="'north' and 'middle' overlap"):
        RasterPopulation(path, polygons.buffer(100))
    with pytest.raises(InputError, match="must be polygons"):
        RasterPopulation(path, polygons.centroid)


def test_a_cell_needs_a_value_in_every_band(tmp_path):
    values = make_classes((20, 30))
    heights = np.float32(np.indices(values.shape)[0] / 2)
    rasters = {
        "map": write_raster(tmp_path / "a.tif", values),
        "height": write_raster(tmp_path / "b.tif", heights),
    }
    sample = RasterPopulation(rasters, "map").draw_candidates({3: 600}, 0)
    assert sample["height"].tolist() == heights[1:][values[1:] == 3].tolist()


@pytest.mark.parametrize(
    ("values", "strata", "message"),
    [
        (np.arange(2000, dtype=np.int16).reshape(40, 50), "cover", "more than 1,000 distinct"),
        (np.arange(2000, dtype=np.int16).reshape(1, -1), "cover", "more than 1,000 distinct"),
        (np.float32([[1, 2.5]]), "cover", "non-integer value 2.5"),
        (np.uint8([[0, 0]]), None, "No cell"),
        (np.uint8([[1, 2]]), "other", "no band named"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, values, strata, message):
    with pytest.raises(InputError, match=message):
        RasterPopulation(write_raster(tmp_path / "a.tif", values), strata)


def test_a_cluster_draws_the_same_sample_as_memory():
    from distributed import Client

    rasters = sg.datasets.make_forest_rasters(["forest_type"], n_across=300)
    expected = sg.draw_sample(rasters, 40, strata="forest_type")
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        actual = sg.draw_sample(rasters.chunk(100), 40, strata="forest_type")
    assert actual.equals(expected)
