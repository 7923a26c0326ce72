import dask
import dask.dataframe as dd
import dask_geopandas
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import splitgeo as sg
from splitgeo.data.strata import QuantileBins
from splitgeo.distributed import columns, group_counts
from splitgeo.distributed.chunks import ChunkedFrame
from tests.distributed.tables import REGIONS, assert_same_roles, make_shots, shuffle_to_dask

pytestmark = pytest.mark.filterwarnings("ignore:The buffer of")

HEXAGONS = sg.HexGrid("90 km")
STRIPS = gpd.GeoSeries(shapely.box(np.arange(-124, -117), 45, np.arange(-123, -116), 50), crs=4326)
TIME_SLICES = sg.TimeSlices("10D", "10D", step="15D", time="day")


def make_scheme(method, blocks=HEXAGONS, buffer="12 km", **options):
    return sg.Spatial(method, blocks=blocks, buffer=buffer, **options)


CASES = {
    "three-way": (make_scheme(sg.Holdout(0.2, validation_size=0.2)), {}),
    "trimmed test": (make_scheme(sg.Holdout(0.3, validation_size=0.3), trim="test"), {}),
    "quantiles": (make_scheme(sg.KFold(3, stratify=True)), {"y": "height"}),
    "codes": (make_scheme(sg.KFold(2, n_repeats=2, stratify=True), buffer=None), {"y": "code"}),
    "columns": (
        make_scheme(sg.KFold(3, stratify=["cover", "height"]), buffer=None),
        {"y": "cover"},
    ),
    "bootstrap": (make_scheme(sg.Bootstrap(3, stratify=3)), {"y": "height"}),
    "snake": (
        make_scheme(sg.KFold(3, assign="systematic"), sg.SquareGrid(n_across=5, order="snake")),
        {},
    ),
    "checkerboard": (make_scheme(sg.KFold(2), sg.Checkerboard("150 km"), None), {}),
    "h3": (make_scheme(sg.KFold(3), sg.H3Grid(resolution=3), None), {"y": "cover"}),
    "regions": (make_scheme(sg.LeaveOneOut(), sg.Regions(STRIPS), None), {}),
    "clusters": (make_scheme(sg.KFold(3), sg.Clusters(9), None), {}),
    "column": (make_scheme(sg.Holdout(), "district", None), {}),
    "groups in blocks": (make_scheme(sg.Grouped(sg.KFold(3), by="stand"), buffer=None), {}),
    "groups": (sg.KFold(3, stratify=True), {"groups": "stand", "y": "cover"}),
    "forecast": (sg.Spatial(sg.TimeHoldout(0.1, time="day", gap=2), buffer="5 km"), {}),
    "space and periods": (sg.SpaceTime(make_scheme(sg.KFold(2)), TIME_SLICES), {}),
    "space and codes": (
        sg.SpaceTime(make_scheme(sg.Bootstrap(2), buffer=None), sg.Grouped(sg.KFold(2), by="code")),
        {},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_results_match_in_memory_before_and_after_saving(name, tmp_path):
    scheme, options = CASES[name]
    data = make_shots()
    folds = sg.make_splits(data, scheme, **options)
    dask_splits = sg.make_splits(shuffle_to_dask(data), scheme, **options)
    dask_splits.to_file(tmp_path / "folds.parquet", form="long" if name == "forecast" else "auto")
    saved = sg.read_splits(tmp_path / "folds.parquet")
    assert_same_roles(dask_splits, folds)
    assert sorted(saved[-1].train_data.compute()["id"]) == folds[-1].train.tolist()
    pd.testing.assert_frame_equal(saved.summary(), folds.summary())
    actual = saved.blocks
    expected = folds.blocks
    pd.testing.assert_frame_equal(
        actual.drop(columns="geometry"), expected.drop(columns="geometry")
    )
    np.testing.assert_allclose(
        *(shapely.area(blocks.geometry.to_numpy()) for blocks in (actual, expected)), 1e-5
    )
    np.testing.assert_allclose(actual.bounds, expected.bounds, atol=1e-5)


@pytest.mark.parametrize("region", REGIONS)
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(0, 999), n_partitions=st.integers(1, 5), width=st.floats(0.02, 0.3))
def test_roles_do_not_depend_on_partitions_or_row_order(region, seed, n_partitions, width):
    data = make_shots(region, seed=seed)
    size = 3000 if region == "globe" else 100
    scheme = make_scheme(
        sg.KFold(3, random_state=seed), sg.HexGrid(f"{size} km"), f"{width * size} km"
    )
    dask_splits = sg.make_splits(shuffle_to_dask(data, n_partitions, seed), scheme)
    assert_same_roles(dask_splits, sg.make_splits(data, scheme))


def test_coincident_points_outlier_and_buffer_wider_than_tile():
    data = pd.DataFrame(make_shots(row_count=1500)[["x", "y"]])
    data.loc[:600, ["x", "y"]] = (-120, 47)
    data.loc[700] = (0, 0)
    scheme = make_scheme(sg.KFold(9), sg.HexGrid("200 km"), "110 km", coords=("x", "y"), crs=4326)
    assert_same_roles(sg.make_splits(shuffle_to_dask(data), scheme), sg.make_splits(data, scheme))


def test_more_splits_than_one_batch(tmp_path):
    data = make_shots(row_count=200)
    scheme = make_scheme(sg.LeaveOneOut(), sg.HexGrid("45 km"))
    folds = sg.make_splits(data, scheme)
    dask_splits = sg.make_splits(shuffle_to_dask(data, 2), scheme)
    assert len(folds) > 66
    dask_splits[60:67].to_file(tmp_path / "folds.parquet")
    for splits in (dask_splits[60:67], sg.read_splits(tmp_path / "folds.parquet")):
        assert [sorted(split.train_data["id"].compute()) for split in splits[::3]] == [
            split.train.tolist() for split in folds[60:67:3]
        ]


def test_clusters_with_more_rows_than_sample_size(monkeypatch):
    monkeypatch.setattr(sg.Clusters, "sample_size", 40)
    data = make_shots()
    scheme = make_scheme(sg.KFold(3), sg.Clusters(6), None)
    assert_same_roles(sg.make_splits(shuffle_to_dask(data), scheme), sg.make_splits(data, scheme))


@settings(max_examples=10)
@given(seed=st.integers(0, 999), n_bins=st.integers(2, 9), digits=st.integers(0, 3))
def test_quantile_bins_are_exact(seed, n_bins, digits):
    values = np.random.default_rng(seed).gamma(0.7, size=400).round(digits)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "PIVOT_COUNT", 8)
        source = ChunkedFrame(shuffle_to_dask(pd.DataFrame({"y": values}), 2, seed), None)
        actual = columns.DistributedColumn(source, "y").compute_bins(n_bins)
    expected = QuantileBins.from_sorted(np.sort(values), n_bins)
    assert actual.tied_values.tolist() == expected.tied_values.tolist()
    assert actual.edges.tolist() == expected.edges.tolist()


@pytest.mark.parametrize("read", [dd.read_parquet, dask_geopandas.read_parquet])
def test_geoparquet_crs_is_preserved(read, tmp_path):
    data = make_shots("utm")
    scheme = make_scheme(sg.KFold(3))
    dask_geopandas.from_geopandas(data, 3).to_parquet(tmp_path / "shots")
    dask_splits = sg.make_splits(read(tmp_path / "shots"), scheme)
    folds = sg.make_splits(data, scheme)
    assert type(dask_splits[1].test_data) is type(dask_splits.data)
    assert dask_splits[1].train_data["id"].compute().tolist() == folds[1].train.tolist()
    dask_splits.to_file(tmp_path / "folds.parquet")
    assert gpd.read_parquet(tmp_path / "folds.parquet").geometry.equals(data.geometry)
    last = tmp_path / "shots" / "part.2.parquet"
    gpd.read_parquet(last).to_crs(32611).to_parquet(last)
    with pytest.raises(ValueError, match="not all in the one CRS"):
        sg.make_splits(read(tmp_path / "shots"), scheme)


def test_partition_rows_may_be_reordered_but_not_changed():
    data = make_shots()
    scheme = make_scheme(sg.KFold(3))
    sample_fraction = [1.0]
    frame = shuffle_to_dask(data).map_partitions(lambda rows: rows.sample(frac=sample_fraction[0]))
    with dask.config.set(scheduler="threads"):
        dask_splits = sg.make_splits(frame, scheme)
        assert_same_roles(dask_splits, sg.make_splits(data, scheme))
    sample_fraction[0] = 0.5
    with pytest.raises(ValueError, match="have changed since it was split"):
        dask_splits[0].train_data.compute()


def test_resplit_keeps_locations_and_target():
    data = pd.DataFrame(make_shots().drop(columns="geometry"))
    inner = make_scheme(sg.KFold(2, stratify=True))
    outer = make_scheme(sg.Holdout(), coords=("x", "y"), crs=4326)
    actual = sg.initial_split(shuffle_to_dask(data), outer, y="cover").resplit(inner)
    expected = sg.initial_split(data, outer, y="cover").resplit(inner)
    assert sorted(actual[1].train_data["id"].compute()) == expected[1].train.tolist()


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        (HEXAGONS, {}, r"Spatial\(.*blocks=HexGrid"),
        (sg.KFold(5), {}, "single rows"),
        (sg.Spatial(sg.LeaveOneOut(), buffer="1 km"), {}, "single rows"),
        (sg.TimeHoldout(), {}, "row order as time"),
        (sg.Twinning(), {}, "Twinning does not work"),
        (make_scheme(sg.KFold(5), test_radius="1 km"), {}, "test_radius"),
        (make_scheme(sg.KFold(5), sg.Clusters(9, algorithm="ward")), {}, "k-means"),
        (make_scheme(sg.KFold(5), np.arange(500)), {}, "in a column"),
        (make_scheme(sg.KFold(5)), {"y": np.arange(500)}, "in a column"),
        (make_scheme(sg.KFold(5), "distrct"), {}, "Did you mean 'district'"),
    ],
)
def test_unsupported_scheme_raises_before_reading_rows(scheme, options, message):
    frame = dd.from_delayed([dask.delayed(pytest.fail)("Rows were read.")], meta=make_shots()[:0])
    with pytest.raises(ValueError, match=message):
        sg.make_splits(frame, scheme, **options)


def test_invalid_rows_raise(monkeypatch):
    data = make_shots()
    folds = sg.KFold(3)
    for rows, scheme, message in [
        (data[:0], make_scheme(folds), "no rows"),
        (
            data.set_geometry(data.envelope.to_crs(32610).buffer(9)),
            make_scheme(folds),
            "only points",
        ),
        (data.set_geometry(data.geometry.mask(data["id"] == 7)), make_scheme(folds), r"index 7\)"),
        (
            data.assign(stand=data["stand"].mask(data["id"] == 7)),
            make_scheme(folds, "stand"),
            "missing",
        ),
        (data, make_scheme(folds, buffer="900 km"), "with no training rows"),
        (data, make_scheme(folds, sg.HexGrid("5000 km")), "at least 3 blocks"),
        (data, make_scheme(sg.Grouped(folds, by="code")), "span the map"),
    ]:
        with pytest.raises(ValueError, match=message):
            sg.make_splits(dask_geopandas.from_geopandas(rows, 2), scheme)
    monkeypatch.setattr(group_counts, "MAX_GROUP_KEYS", 100)
    with pytest.raises(ValueError, match="round the times"):
        sg.make_splits(shuffle_to_dask(data), sg.TimeHoldout(time="id"))
