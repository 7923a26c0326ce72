"""Cells of one polygon and overlapping chips, on simulated rasters."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn import model_selection
from sklearn.neighbors import KNeighborsClassifier
from typer.testing import CliRunner

import splitgeo as sg
from splitgeo.cli.app import app
from splitgeo.rasters import extraction
from tests.brute_force import assert_no_leak, make_plots, to_lists
from tests.distributed.tables import assert_same_roles, shuffle_to_dask
from tests.rasters.examples import write_raster

pytestmark = pytest.mark.filterwarnings("ignore:Dropping the rows")

BANDS = ["red", "green", "blue"]
GRID = sg.SquareGrid("600 m")
SCHEMES = [
    sg.KFold(5),
    sg.Holdout(0.1, validation_size=0.1),
    sg.Bootstrap(2),
    model_selection.KFold(5),
    sg.Spatial(sg.KFold(4), blocks=GRID),
    sg.Spatial(sg.Bootstrap(2), blocks=GRID),
]


@pytest.fixture(scope="module")
def raster(tmp_path_factory):
    """Patches of 3 by 3 cells, each with a random color."""
    colors = np.random.default_rng(0).random((3, 20, 20))
    path = tmp_path_factory.mktemp("rasters") / "image.tif"
    return write_raster(path, np.kron(colors, np.ones((3, 3))), names=BANDS)


@pytest.fixture(scope="module")
def polygons():
    """The patches, with random binary labels."""
    row, column = np.divmod(np.arange(400), 20)
    left = 500_000 + 90 * column
    top = 5_000_000 - 90 * row
    labels = np.random.default_rng(1).integers(2, size=400)
    boxes = shapely.box(left, top - 90, left + 90, top)
    return gpd.GeoDataFrame({"label": labels}, geometry=boxes, crs=32610)


@pytest.fixture(scope="module")
def cells(raster, polygons):
    return sg.extract(raster, polygons, per_cell=True)


def count_shared_cells(chips, first_rows, second_rows):
    masks = np.zeros((2, 60, 60), dtype=bool)
    for mask, rows in zip(masks, (first_rows, second_rows), strict=True):
        for chip in chips.iloc[rows].itertuples():
            mask[chip.row_off :, chip.col_off :][: chip.height, : chip.width] = True
    return masks.all(axis=0).sum()


@pytest.mark.parametrize("scheme", [*SCHEMES, sg.Twinning(features="all")], ids=repr)
def test_no_scheme_splits_a_polygon(cells, scheme):
    folds = sg.make_splits(cells, scheme)
    assert sg.audit(folds).ok
    for split in folds:
        assert_no_leak(split, labels=[cells["polygon"]])
        assert len(split.buffered) == 0
    if isinstance(scheme, sg.KFold):
        assert to_lists(scheme.split(cells)) == to_lists(folds)


@pytest.mark.parametrize("goal", [None, "map", "transfer"])
def test_random_labels_score_one_half(cells, goal):
    folds = sg.make_splits(cells, sg.recommend(cells, goal=goal) if goal else sg.KFold(5))
    features = cells[[*BANDS, "geometry"]]
    model = KNeighborsClassifier(1)
    result = sg.evaluate(model, features, cells["label"], cv=folds, scoring="accuracy")
    # Three standard errors of 400 Bernoulli trials.
    assert np.mean(result.fold_scores) == pytest.approx(0.5, abs=0.075)


@pytest.mark.parametrize("suffix", ["csv", "gpkg", "parquet"])
def test_the_marker_survives_the_command_line(raster, polygons, tmp_path, suffix):
    source, table, folds = (tmp_path / name for name in ("a.gpkg", f"b.{suffix}", "c.parquet"))
    polygons[:30].to_file(source)
    crs = ["--crs", "32610"] * (suffix == "csv")
    for arguments in (
        ["extract", source, raster, "--per-cell", "-o", table],
        ["folds", table, *crs, "-o", folds],
    ):
        result = CliRunner().invoke(app, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
    splits = sg.read_splits(folds)
    for split in splits:
        assert_no_leak(split, labels=[splits.data["polygon"]])


def test_recommended_scheme_raises_without_the_marker(cells):
    scheme = sg.recommend(cells, goal="transfer")
    with pytest.raises(sg.InputError, match="make_splits on the whole table"):
        scheme.split(cells[[*BANDS, "geometry"]])


def test_audit_finds_polygons_in_both_subsets(cells):
    rows = np.arange(len(cells))
    pairs = [(rows[rows % 9 > 0], rows[rows % 9 == 0])]
    report = sg.audit(sg.Splits.from_indices(cells, pairs))
    assert (report.ok, report.table["shared_polygons"].tolist()) == (False, [400])


def test_an_ordinary_polygon_column_is_no_marker(cells):
    ordinary = cells.drop(columns="sg_polygon")
    expected = to_lists(sg.KFold(3).split(range(len(cells))))
    assert to_lists(sg.KFold(3).split(ordinary)) == expected
    grouped = [sg.make_splits(table, sg.KFold(3), groups="polygon") for table in (cells, ordinary)]
    assert to_lists(grouped[0]) == to_lists(grouped[1])


def test_concatenated_tables_keep_their_own_polygons(raster, polygons):
    parts = [polygons[:3], polygons[3:6].reset_index(drop=True)]
    tables = [sg.extract(raster, part, per_cell=True) for part in parts]
    points = sg.extract(raster, polygons[6:8].centroid)
    folds = sg.make_splits(pd.concat([*tables, points], ignore_index=True), sg.LeaveOneOut())
    assert sorted(len(split.test) for split in folds) == [1] * 2 + [9] * 6


def test_overlapping_polygons_share_no_cell(raster, polygons):
    cells = sg.extract(raster, polygons[:12].buffer(30, join_style="mitre"), per_cell=True)
    for split in sg.make_splits(cells, sg.KFold(4)):
        assert_no_leak(split, labels=[cells["polygon"], cells.geometry.to_wkt()])


def test_other_groups_do_not_separate_polygons(cells, tmp_path):
    cells = cells.assign(strip=cells.geometry.x // 200, year=np.arange(len(cells)) % 3)
    for scheme in sg.KFold(3), sg.Bootstrap(2):
        folds = sg.make_splits(cells, scheme, groups="strip")
        for split in folds:
            assert_no_leak(split, labels=[cells["polygon"], cells["strip"]])
        folds.to_file(tmp_path / f"{type(scheme).__name__}.parquet")
        assert list(sg.read_splits(tmp_path / f"{type(scheme).__name__}.parquet")) == list(folds)
    predefined = model_selection.PredefinedSplit(cells["strip"] % 2)
    for split in sg.make_splits(cells, predefined):
        assert_no_leak(split, labels=[cells["polygon"]])
    with pytest.raises(sg.InputError, match="use a time scheme or drop the column 'sg_polygon'"):
        sg.make_splits(cells, sg.KFold(3), groups="year")


def test_time_schemes_may_revisit_a_polygon(cells):
    cells = cells.assign(year=np.arange(len(cells)) % 3)
    forecast = sg.TimeHoldout(0.3, time="year")
    assert len(sg.initial_split(cells, forecast).train) == 2400
    assert len(sg.initial_split(cells, sg.Holdout(0.25)).resplit(forecast)[0].train) == 1800


@pytest.mark.parametrize("has_geometry", [True, False])
@pytest.mark.parametrize("scheme", SCHEMES, ids=repr)
def test_no_scheme_trains_on_a_cell_of_a_held_out_chip(raster, scheme, has_geometry, tmp_path):
    chips = sg.chips(raster, 4, stride=(4, 3))
    centers = None if has_geometry else chips.centroid
    table = chips if has_geometry else pd.DataFrame(chips.drop(columns="geometry"))
    folds = sg.make_splits(table, scheme, geometry=centers)
    assert sg.audit(folds).ok
    for split in folds:
        assert count_shared_cells(chips, split.train, [*split.test, *split.validation]) == 0
        assert count_shared_cells(chips, split.validation, split.test) == 0
    folds.to_file(tmp_path / "folds.parquet")
    assert list(sg.read_splits(tmp_path / "folds.parquet")) == list(folds)


@pytest.mark.parametrize("scheme", SCHEMES, ids=repr)
def test_chips_that_only_touch_are_kept(raster, scheme):
    assert not any(len(split.buffered) for split in sg.make_splits(sg.chips(raster, 4), scheme))


def test_random_folds_of_dense_chips_suggest_blocks(raster):
    with pytest.warns(UserWarning, match="Use blocks several chips wide"):
        sg.make_splits(sg.chips(raster, 4, stride=2), sg.KFold(5))
    with pytest.raises(sg.InputError, match="Use blocks several chips wide"):
        sg.make_splits(sg.chips(raster, 40, stride=4), sg.KFold(5))


def test_chips_without_geometry_are_checked_by_their_windows(raster):
    chips = pd.DataFrame(sg.chips(raster, 4, stride=2).drop(columns="geometry"))
    report = sg.audit(sg.Splits.from_indices(chips, [([0], [1, 2, 3])]))
    assert report.table["shared_areas"].tolist() == [1]
    with pytest.raises(sg.InputError, match="no footprints"):
        sg.make_splits(chips[["valid", "sg_chip"]], sg.KFold(2))


@pytest.mark.filterwarnings("ignore:The buffer of")
def test_dask_roles_equal_in_memory_roles(cells):
    cells = cells.assign(strip=cells.geometry.x // 200)
    visits = make_plots(150).assign(visit=np.arange(150))
    for data, scheme, groups in [
        (cells, sg.KFold(2), None),
        (cells, sg.KFold(2), "strip"),
        (visits, sg.Spatial(sg.KFold(3), blocks="year"), None),
        (visits, sg.Spatial(sg.KFold(3), blocks=sg.HexGrid("20 km")), "visit"),
    ]:
        lazy = sg.make_splits(shuffle_to_dask(data), scheme, groups=groups)
        assert_same_roles(lazy, sg.make_splits(data, scheme, groups=groups))


def test_cell_limit_raises_before_cells_are_listed(raster, polygons, monkeypatch):
    monkeypatch.setattr(extraction, "MAX_CELLS", 3599)
    monkeypatch.delattr(extraction.Footprints, "find_cells")
    with pytest.raises(sg.InputError, match="3,600 cells are more than the limit"):
        sg.extract(raster, polygons, per_cell=True)


def test_audit_of_transfer_folds_does_not_suggest_recommend():
    data = make_plots()
    domain = (9e5, 5e6, 9.5e5, 5.1e6)
    folds = sg.make_splits(data, sg.recommend(data, goal="transfer", domain=domain))
    advice = " ".join(sg.audit(folds, domain=domain).advice)
    assert "holds none of the samples" in advice
    assert "recommend" not in advice
