"""Round trips through split files: row matching, blinding and the frozen format."""

import json
import pickle
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import splitgeo as sg
from splitgeo.core.draws import BootstrapDraws
from splitgeo.data.containers import to_container
from splitgeo.io.splits import forms
from splitgeo.io.splits.file_formats import read_split_file

SUFFIXES = ["gpkg", "parquet", "csv"]
SUBSETS = ["train", "test", "validation", "buffered"]
VERSION_1 = Path(__file__).parent / "version_1"
SPATIAL_OPTIONS = {"blocks": sg.HexGrid("20 km"), "buffer": "2 km"}
parametrize_formats = pytest.mark.parametrize("suffix", SUFFIXES)


def make_plots(row_count=60):
    rng = np.random.default_rng(1)
    columns = {
        "plot": [f"{index:03}" for index in range(row_count)],
        "stand": np.arange(row_count) // 3,
        "year": 2000 + np.arange(row_count) % 6,
        "cover": rng.choice(["fir", "oak", "=bog"], row_count),
        "biomass": rng.gamma(3, 50, row_count),
    }
    points = gpd.points_from_xy(
        rng.uniform(-122, -121, row_count), rng.uniform(46, 47, row_count), crs=4326
    )
    return gpd.GeoDataFrame(columns, geometry=points)


PLOTS = make_plots()
TABLE = pd.DataFrame(PLOTS.drop(columns="geometry"))
UTM = PLOTS.to_crs(32610)
NEIGHBOR_GROUPS = (UTM.geometry.x // 12_000 * 1000 + UTM.geometry.y // 12_000).to_numpy(int)


def build_splits(method, data=PLOTS, **options):
    return sg.make_splits(data, method, **options)


def make_spatial(method, **options):
    return sg.Spatial(method, **(SPATIAL_OPTIONS | options))


SCHEMES = {
    "three-way": lambda: build_splits(
        make_spatial(sg.Holdout(0.2, validation_size=0.2)), y="biomass"
    ),
    "repeated": lambda: build_splits(sg.KFold(3, n_repeats=2, stratify=True), y="cover"),
    "binned": lambda: build_splits(
        sg.Holdout(stratify=True, n_repeats=2), y=PLOTS["biomass"].to_numpy()
    ),
    "grouped blocks": lambda: build_splits(
        make_spatial(sg.KFold(3)), groups=NEIGHBOR_GROUPS, y="cover"
    ),
    "trimmed": lambda: build_splits(
        make_spatial(sg.KFold(3), trim="test", distance="geodesic"), UTM
    ),
    "discs": lambda: build_splits(sg.Spatial(sg.LeaveOneOut(), test_radius="5 km", buffer="5 km")),
    "h3": lambda: build_splits(sg.Spatial(sg.LeaveOneOut(), blocks=sg.H3Grid(resolution=4))),
    "clusters": lambda: build_splits(
        sg.Spatial(sg.KFold(2), blocks=sg.Clusters(4, algorithm="ward"))
    ),
    "own blocks": lambda: build_splits(
        sg.Spatial(sg.KFold(2), blocks="block"), TABLE.assign(block=TABLE["cover"])
    ),
    "time": lambda: build_splits(sg.TimeSlices(2, gap=1, time="year")),
    "space-time": lambda: build_splits(
        sg.SpaceTime(make_spatial(sg.KFold(2)), sg.TimeHoldout(time="year"))
    ),
    "bootstrap": lambda: build_splits(sg.Bootstrap(4, stratify=True), y="cover"),
    "block bootstrap": lambda: build_splits(make_spatial(sg.Bootstrap(4, stratify=2)), y="biomass"),
    "trimmed bootstrap": lambda: build_splits(make_spatial(sg.Bootstrap(3), trim="test"))[1:],
    "resplit": lambda: build_splits(make_spatial(sg.Holdout()), y="cover")[0].resplit(
        make_spatial(sg.KFold(3))
    ),
    "resplit bootstrap": lambda: build_splits(sg.Holdout())[0].resplit(sg.Bootstrap(2)),
    "resplit groups": lambda: build_splits(sg.Holdout())[0].resplit(
        sg.Grouped(sg.KFold(2), by="stand")
    ),
    "resplit coords": lambda: build_splits(sg.Holdout(), TABLE.join(UTM.get_coordinates()))[
        0
    ].resplit(make_spatial(sg.KFold(2), coords=("x", "y"), crs=32610)),
    "slice": lambda: build_splits(make_spatial(sg.KFold(5)))[::-2],
    "one of many": lambda: build_splits(sg.LeaveOneOut())[7:8],
    "leaky": lambda: sg.Splits.from_indices(
        PLOTS, [([0, 1, 1, 2], [2, 3]), (range(1, 60), [0])], groups="stand"
    ),
    "no geometry": lambda: build_splits(sg.KFold(3), TABLE, groups=TABLE["stand"].to_numpy()),
    "GeoSeries": lambda: build_splits(make_spatial(sg.KFold(3)), PLOTS.geometry),
    "array": lambda: build_splits(sg.KFold(3), np.arange(24.0).reshape(8, 3)),
    "geometry apart": lambda: build_splits(
        make_spatial(sg.KFold(3)), TABLE, geometry=PLOTS.geometry
    ),
    "other geometry": lambda: build_splits(make_spatial(sg.KFold(3)), geometry=UTM.translate(900)),
    "no CRS": lambda: build_splits(
        sg.Spatial(sg.KFold(3), blocks=sg.SquareGrid(2e4), buffer=2e3),
        TABLE,
        geometry=UTM.get_coordinates().to_numpy(),
    ),
    "coords": lambda: build_splits(
        make_spatial(sg.KFold(3), coords=("x", "y"), crs=32610), TABLE.join(UTM.get_coordinates())
    ),
    "index": lambda: build_splits(sg.KFold(3), PLOTS.set_index(["stand", "plot"]), groups="stand"),
    "nameless index": lambda: build_splits(sg.KFold(3), PLOTS[::-2].rename_geometry("place")),
    "polygons": lambda: build_splits(
        make_spatial(sg.KFold(3)), UTM.set_geometry(UTM.buffer(300, 2))
    ),
}


def to_index_lists(splits):
    return [{subset: getattr(split, subset).tolist() for subset in SUBSETS} for split in splits]


@pytest.mark.parametrize("form", ["wide", "long"])
@parametrize_formats
@pytest.mark.parametrize("scheme", SCHEMES)
def test_round_trip_preserves_the_splits(tmp_path, scheme, suffix, form):
    splits = SCHEMES[scheme]()
    path = tmp_path / f"splits.{suffix}"
    splits.to_file(path, form=form)
    assert [file.name for file in tmp_path.iterdir()] == [path.name]
    standalone = sg.read_splits(path)
    for restored in sg.read_splits(path, splits.data), pickle.loads(pickle.dumps(standalone)):
        assert to_index_lists(restored) == to_index_lists(splits)
        assert repr(restored) == repr(splits)
    pd.testing.assert_frame_equal(standalone.summary(), splits.summary())
    expected_state = splits._state
    restored_state = standalone._state
    assert expected_state.plan.kind == restored_state.plan.kind
    assert (expected_state.plan.draws is None) == (restored_state.plan.draws is None)
    assert (expected_state.source_table.locations is None) == (
        restored_state.source_table.locations is None
    )
    for name in "y", "groups":
        before = getattr(expected_state.table, name)
        after = getattr(restored_state.table, name)
        assert getattr(before, "name", None) == getattr(after, "name", None)
        assert np.array_equal(before, after)
    assert np.array_equal(expected_state.plan.times, restored_state.plan.times)
    if form == "wide":
        assert standalone.blocks.equals(splits.blocks)
    if isinstance(splits.data, pd.DataFrame):
        pd.testing.assert_frame_equal(
            standalone.data[splits.data.columns], splits.data, check_frame_type=False
        )


@parametrize_formats
def test_other_readers_see_rows_blocks_folds_and_roles(tmp_path, suffix):
    folds = build_splits(make_spatial(sg.KFold(3)))
    path = tmp_path / f"folds.{suffix}"
    folds.to_file(path)
    if suffix == "gpkg":
        assert gpd.list_layers(path)["name"].tolist() == ["rows", "blocks", "splitgeo_record"]
        rows, blocks = (gpd.read_file(path, layer=layer) for layer in ("rows", "blocks"))
        assert rows.crs == blocks.crs == PLOTS.crs
        assert blocks.geometry.iloc[rows["block"]].covers(rows.geometry, align=False).all()
    else:
        rows = gpd.read_parquet(path) if suffix == "parquet" else pd.read_csv(path)
    points = sg.read_points(path)
    pd.testing.assert_frame_equal(points[PLOTS.columns], PLOTS)
    assert points.crs == PLOTS.crs
    for table in rows, points:
        assert table["block"].tolist() == SPATIAL_OPTIONS["blocks"].label(PLOTS).tolist()
        for index, fold in enumerate(folds):
            assert table[f"role_{index}"].tolist() == fold.roles.tolist()
            assert np.flatnonzero(table["fold"] == index).tolist() == fold.test.tolist()


def test_a_wide_bootstrap_counts_the_draws(tmp_path):
    resamples = build_splits(sg.Bootstrap(2))
    resamples.to_file(tmp_path / "wide.csv", form="wide")
    counts = pd.read_csv(tmp_path / "wide.csv")["count_1"]
    assert np.repeat(np.arange(60), counts).tolist() == resamples[1].train.tolist()


@pytest.mark.parametrize(
    "method", [sg.LeaveOneOut(), sg.Bootstrap(1000), sg.TimeSlices(500, fixed_window=False)]
)
def test_the_long_form_does_not_grow_as_rows_times_splits(tmp_path, method):
    build_splits(method, np.arange(1000)).to_file(tmp_path / "long.csv")
    assert (tmp_path / "long.csv").stat().st_size < 50 * 1000


@given(st.lists(st.lists(st.integers(0, 5), max_size=8), min_size=1, max_size=80))
def test_role_lists_round_trip(splits):
    encoder = forms.RoleListEncoder()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forms, "MAX_PENDING_INDICES", 30)
        for index, rows in enumerate(splits):
            encoder.add_split(index, np.array([*sorted(rows), 6]))
    role_index = forms.RoleListIndex(encoder.build_column(8))
    for split_index, rows in enumerate(splits):
        assert role_index.find_rows(split_index).tolist() == [*sorted(rows), 6]


def test_the_wide_form_has_a_limit(tmp_path):
    splits = build_splits(sg.LeaveOneOut(), np.arange(forms.MAX_WIDE_SPLITS + 1))
    with pytest.raises(sg.InputError, match="(?s)901 splits.*form=.long"):
        splits.to_file(tmp_path / "wide.csv", form="wide")


def test_changed_bootstrap_draw_is_detected(tmp_path, monkeypatch):
    build_splits(sg.Bootstrap(2)).to_file(tmp_path / "draws.parquet")
    counts = BootstrapDraws.draw_counts
    monkeypatch.setattr(
        BootstrapDraws, "draw_counts", lambda self, index: counts(self, index)[::-1]
    )
    with pytest.raises(sg.InputError, match="do not reproduce the saved resamples"):
        sg.read_splits(tmp_path / "draws.parquet")


def test_metadata_has_the_scheme_and_seed(tmp_path):
    build_splits(make_spatial(sg.KFold(3, random_state=42))).to_file(tmp_path / "folds.csv")
    metadata = read_split_file(tmp_path / "folds.csv")[1]
    assert (metadata["version"], metadata["seed"], metadata["buffer"]) == (1, 42, 2000)
    assert metadata["scheme"].startswith("Spatial(method=KFold(n_splits=3")


@parametrize_formats
@pytest.mark.parametrize("name", ["wide", "long", "drawn", "listed"])
def test_version_1_files_stay_readable(name, suffix):
    expected = json.loads((VERSION_1 / "expected.json").read_text())[name]
    splits = sg.read_splits(VERSION_1 / f"{name}.{suffix}")
    assert to_index_lists(splits) == expected
    assert splits.data["plot"].tolist() == [f"00{index}" for index in range(8)]
    assert len(splits.blocks) == (0 if name == "listed" else 4)
    assert splits.summary()["min_distance"].min() > 1000


@pytest.fixture(scope="module", params=SUFFIXES)
def saved(request, tmp_path_factory):
    folds = build_splits(make_spatial(sg.KFold(3)), y="biomass")
    path = tmp_path_factory.mktemp("saved") / f"folds.{request.param}"
    folds.to_file(path)
    return folds, path


def replace_value(column, row, value):
    data = PLOTS.copy()
    data.loc[row, column] = value
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PLOTS[::-1], "another order"),
        (PLOTS.iloc[[1, 0, *range(2, 60)]].reset_index(drop=True), r"2 rows \(index 0, 1\)"),
        (PLOTS[1:], "saved for 60 rows, but the data has 59"),
        (replace_value("biomass", 5, PLOTS["biomass"][5] + 1e-6), "'biomass' differs"),
        (replace_value("cover", 5, None), "'cover' differs"),
        (
            PLOTS.set_geometry(
                gpd.GeoSeries(shapely.transform(PLOTS.geometry, lambda xy: xy + 1e-7))
            ),
            "'geometry' differs",
        ),
        (PLOTS.set_crs(4267, allow_override=True), "made in WGS 84, but the data is in NAD27"),
        (PLOTS.drop(columns="year"), "lacks the saved column 'year'"),
        ("plots.gpkg", "has no rows"),
    ],
)
def test_different_data_raises(saved, data, message):
    with pytest.raises(sg.InputError, match=message):
        sg.read_splits(saved[1], data)


def test_equal_data_matches_across_dtypes_and_formats(saved, tmp_path):
    folds, path = saved
    PLOTS.to_file(tmp_path / "plots.gpkg")
    PLOTS.to_csv(tmp_path / "plots.csv", float_format="%.15g")
    for data in [
        PLOTS.assign(added=1)[["added", *PLOTS.columns[::-1]]],
        PLOTS.astype({"cover": "category", "plot": object, "year": float, "stand": "Int16"}),
        PLOTS.astype({"year": "int64[pyarrow]"}).set_index("plot").rename_geometry("geom"),
        gpd.read_file(tmp_path / "plots.gpkg"),
        pd.read_csv(tmp_path / "plots.csv"),
        sg.read_points(path),
    ]:
        assert to_index_lists(sg.read_splits(path, data)) == to_index_lists(folds)


def test_edited_file_raises_unless_matched_by_id(tmp_path):
    folds = build_splits(sg.KFold(3))
    path = tmp_path / "folds.csv"
    folds.to_file(path)
    rows = pd.read_csv(path, dtype={"plot": str})
    rows.to_csv(path, index=False)
    assert to_index_lists(sg.read_splits(path, PLOTS)) == to_index_lists(folds)
    rows[::-1].to_csv(path, index=False)
    with pytest.raises(sg.InputError, match="changed or sorted"):
        sg.read_splits(path, PLOTS)
    assert to_index_lists(sg.read_splits(path, PLOTS, id="plot")) == to_index_lists(folds)
    for edited, message in [
        (rows[:-1], "59 of the 60 rows"),
        (rows.drop(columns="role_1"), "column 'role_1' is missing"),
        (rows.assign(role_1="Test"), "'Test', which is not a role"),
        (rows.assign(role_1="train"), "no test rows"),
        (rows.drop(columns="splitgeo"), "contains no splits"),
        (rows.replace('"version":1', '"version":2', regex=True), "version 2"),
    ]:
        edited.to_csv(path, index=False)
        with pytest.raises(sg.InputError, match=message):
            sg.read_splits(path)


def test_truncated_file_raises(saved, tmp_path):
    content = saved[1].read_bytes()
    path = tmp_path / saved[1].name
    path.write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(sg.InputError, match="cannot be read"):
        sg.read_splits(path)


@pytest.mark.parametrize("form", ["wide", "long"])
@pytest.mark.parametrize(
    "scheme", ["three-way", "binned", "discs", "time", "bootstrap", "block bootstrap", "resplit"]
)
@pytest.mark.parametrize("repeat_count", [0, 30])
def test_ids_match_in_any_order_and_may_repeat(tmp_path, scheme, form, repeat_count):
    splits = SCHEMES[scheme]()
    path = tmp_path / "splits.parquet"
    splits.to_file(path, id="plot", form=form)
    source = np.random.default_rng(0).permutation([*range(60), *range(repeat_count)])
    restored = sg.read_splits(path, UTM.iloc[source].assign(biomass=source * 1.5))
    for before, after in zip(to_index_lists(splits), to_index_lists(restored), strict=True):
        for subset in SUBSETS:
            counts = np.bincount(before[subset], minlength=60)[source]
            assert after[subset] == np.repeat(np.arange(len(source)), counts).tolist()
    assert len(restored.summary()) == len(splits)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (replace_value("plot", 3, "3"), "no role for 1 id in 'plot': '3'"),
        (replace_value("plot", 3, None), "id='plot' is missing in 1 row"),
        (PLOTS[1:], "lacks 1 id"),
        (PLOTS.assign(plot=PLOTS["plot"].to_numpy()[::-1]), "the locations do not"),
        (PLOTS.drop(columns="plot"), "not a column"),
    ],
)
def test_id_matching_rejects_different_data(saved, data, message):
    with pytest.raises(sg.InputError, match=message):
        sg.read_splits(saved[1], data, id="plot")


def test_an_id_may_repeat_only_within_a_role(tmp_path):
    with pytest.raises(sg.InputError, match="(?s)different roles.*groups='stand'"):
        build_splits(sg.KFold(3)).to_file(tmp_path / "folds.csv", id="stand")
    folds = build_splits(sg.KFold(3), groups="stand")
    folds.to_file(tmp_path / "folds.csv", id="stand")
    stands = sg.read_splits(tmp_path / "folds.csv", pd.DataFrame({"stand": np.arange(20.0)}))
    assert stands[0].test.tolist() == sorted(set(folds[0].test_data["stand"]))


@parametrize_formats
@pytest.mark.parametrize("form", ["wide", "long"])
@pytest.mark.parametrize("method", [sg.Holdout(stratify=True), sg.Bootstrap(1, stratify=True)])
def test_a_blinded_file_does_not_depend_on_the_withheld_values(tmp_path, suffix, form, method):
    data = PLOTS.astype({"cover": "category"})
    holdout = sg.initial_split(data, method, y=np.log(data["biomass"]))
    altered = data.assign(cover=data["cover"].cat.add_categories("yew"))
    altered.loc[holdout.test, ["biomass", "cover"]] = 1e4, "yew"
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    holdout.to_file(paths[0], blind=["biomass", "cover"], form=form)
    for name in "data", "y":  # The same split, of data with other values in its test rows.
        value = to_container(altered) if name == "data" else np.log(altered["biomass"])
        object.__setattr__(holdout._state.source_table, name, value)
    holdout.to_file(paths[1], blind=["biomass", "cover"], form=form)
    (rows, metadata), (other_rows, other_metadata) = map(read_split_file, paths)
    assert rows.table.equals(other_rows.table)
    assert metadata == other_metadata
    assert not [name for name in [*metadata, *rows.table.column_names] if "strat" in name]
    assert b"yew" not in paths[1].read_bytes()

    blinded = sg.read_splits(paths[0])
    assert blinded[0].test_data[["biomass", "cover"]].isna().all(axis=None)
    assert blinded[0].train_data["biomass"].equals(holdout.train_data["biomass"])
    for full in data, blinded.data, data.drop(columns="biomass"):
        assert to_index_lists(sg.read_splits(paths[0], full)) == to_index_lists([holdout])
    with pytest.raises(sg.InputError, match="'biomass' differs"):
        sg.read_splits(paths[0], replace_value("biomass", holdout.train[0], 0))


def test_full_data_restores_a_blinded_target(tmp_path):
    holdout = sg.initial_split(PLOTS, sg.Holdout(), y="cover")
    holdout.to_file(tmp_path / "blind.csv", blind="cover")
    assert sg.read_splits(tmp_path / "blind.csv", PLOTS).summary().equals(holdout.summary())
    assert len(sg.read_splits(tmp_path / "blind.csv").summary()) == 1


def test_blinding_a_resplit_covers_the_outer_test_rows(tmp_path):
    outer = sg.initial_split(PLOTS, sg.Holdout())
    outer.resplit(sg.Holdout()).to_file(tmp_path / "inner.csv", blind="biomass")
    assert pd.read_csv(tmp_path / "inner.csv")["biomass"][outer.test].isna().all()


@pytest.mark.parametrize(
    ("make_splits", "options", "message"),
    [
        (lambda: build_splits(sg.KFold(3)), {"blind": "biomass"}, "also training rows"),
        (lambda: build_splits(sg.Holdout()), {"blind": "biomas"}, "Did you mean 'biomass'"),
        (lambda: build_splits(sg.Holdout()), {"blind": "geometry"}, "that the splits depend on"),
        (
            lambda: build_splits(sg.Holdout(), groups="stand"),
            {"blind": "stand"},
            "splits depend on",
        ),
        (lambda: build_splits(sg.Holdout()), {"id": "plots"}, "Did you mean 'plot'"),
        (lambda: build_splits(sg.Holdout()), {"form": "tall"}, "form='tall'"),
        (lambda: build_splits(sg.KFold(3))[:0], {}, "no splits"),
        (
            lambda: build_splits(sg.KFold(3), PLOTS.assign(fold=1)),
            {},
            "already has a column 'fold'",
        ),
        (
            lambda: build_splits(sg.Holdout(), PLOTS.assign(Role=1)),
            {},
            "'Role', 'role' differ only in case",
        ),
        (
            lambda: build_splits(make_spatial(sg.KFold(3)), PLOTS.assign(block=1)),
            {},
            "column 'block'",
        ),
    ],
)
def test_invalid_save_raises_and_writes_nothing(tmp_path, make_splits, options, message):
    with pytest.raises(sg.InputError, match=message):
        make_splits().to_file(tmp_path / "splits.gpkg", **options)
    assert not list(tmp_path.iterdir())


@parametrize_formats
def test_internal_columns_do_not_leak_a_blinded_target(tmp_path, suffix):
    first = tmp_path / f"first.{suffix}"
    second = tmp_path / "second.csv"
    build_splits(sg.Holdout(stratify=True), y="cover").to_file(first)
    assert not [name for name in sg.read_points(first) if name.startswith("splitgeo")]
    holdout = sg.initial_split(read_split_file(first)[0].to_frame(), sg.Holdout(random_state=1))
    holdout.to_file(second, blind="cover", prefix="new_")
    assert pd.read_csv(second)["splitgeo_stratum"][holdout.test].isna().all()


@pytest.mark.parametrize("name", ["biomass", None])
def test_an_index_that_copies_a_blinded_column_is_withheld(tmp_path, name):
    data = PLOTS.set_index("biomass", drop=False).rename_axis(name)
    holdout = sg.initial_split(data, sg.Holdout())
    holdout.to_file(tmp_path / "blind.csv", blind="biomass")
    assert pd.read_csv(tmp_path / "blind.csv")["splitgeo_index_0"][holdout.test].isna().all()
    assert to_index_lists(sg.read_splits(tmp_path / "blind.csv", data)) == to_index_lists([holdout])


BIOMASS_CLUSTER_SCHEME = sg.Spatial(sg.Holdout(), blocks=sg.Clusters(6, features=["biomass"]))
PLOTS_WITH_LON_LAT = PLOTS.assign(lon=PLOTS.geometry.x, lat=PLOTS.geometry.y)


@pytest.mark.parametrize(
    ("scheme", "name"),
    [
        (BIOMASS_CLUSTER_SCHEME, "biomass"),
        (sg.Grouped(BIOMASS_CLUSTER_SCHEME, by="plot"), "biomass"),
        (sg.SpaceTime(BIOMASS_CLUSTER_SCHEME, sg.TimeHoldout(0.5, time="year")), "biomass"),
        (sg.SpaceTime(BIOMASS_CLUSTER_SCHEME, sg.TimeHoldout(0.5, time="year")), "year"),
        (sg.Spatial(sg.Holdout(), blocks="stand"), "stand"),
        (sg.Grouped(sg.Holdout(), by="stand"), "stand"),
        (sg.Holdout(), "lat"),
    ],
)
@pytest.mark.parametrize("resplit", [False, True])
def test_columns_that_define_the_splits_cannot_be_blinded(tmp_path, scheme, name, resplit):
    holdout = (
        build_splits(sg.Holdout(0.1), PLOTS_WITH_LON_LAT)[0].resplit(scheme)
        if resplit
        else build_splits(scheme, PLOTS_WITH_LON_LAT)
    )
    holdout.to_file(tmp_path / "open.csv")
    for split in holdout, sg.read_splits(tmp_path / "open.csv"):
        with pytest.raises(sg.InputError, match="splits depend on"):
            split.to_file(tmp_path / "blind.csv", blind=name)
        split.to_file(tmp_path / "cover.csv", blind="cover", overwrite=True)


@pytest.mark.parametrize(
    "make_splits",
    [
        lambda values: build_splits(sg.Holdout(), groups=values),
        lambda values: build_splits(sg.Spatial(sg.Holdout(), blocks=values)),
        lambda values: build_splits(sg.TimeHoldout(time=values)),
    ],
)
def test_a_column_that_was_passed_as_an_array_cannot_be_blinded(tmp_path, make_splits):
    with pytest.raises(sg.InputError, match="splits depend on"):
        make_splits(PLOTS["year"].to_numpy()).to_file(tmp_path / "blind.csv", blind="year")


def test_a_copy_of_a_blinded_column_is_withheld(tmp_path):
    data = PLOTS.assign(copy=PLOTS["biomass"].astype(str))
    holdout = sg.initial_split(data, sg.Holdout())
    holdout.to_file(tmp_path / "blind.csv", blind="biomass")
    assert pd.read_csv(tmp_path / "blind.csv")["copy"][holdout.test].isna().all()
    assert to_index_lists(sg.read_splits(tmp_path / "blind.csv", data)) == to_index_lists([holdout])


@pytest.mark.parametrize(
    ("code", "east", "north"), [(4269, 0, 0), (4258, 130, 0), (7844, 268, -80)]
)
@pytest.mark.parametrize("id", [None, "plot"])
def test_identity_reprojection_to_wgs84_matches(tmp_path, code, east, north, id):
    data = PLOTS.set_geometry(PLOTS.translate(east, north)).set_crs(code, allow_override=True)
    folds = build_splits(make_spatial(sg.KFold(3)), data)
    folds.to_file(tmp_path / "folds.gpkg", id=id)
    assert to_index_lists(
        sg.read_splits(tmp_path / "folds.gpkg", data.to_crs(4326))
    ) == to_index_lists(folds)


def test_overlap_features_and_focus_are_restored(tmp_path):
    chips = UTM.set_geometry(UTM.buffer(3000))
    path = tmp_path / "folds.csv"
    build_splits(sg.Spatial(sg.KFold(3), buffer="overlap"), chips).to_file(path)
    assert sg.read_splits(path)._state.layout.overlap
    cells = pd.DataFrame({"biomass": np.arange(50) * 20})
    folds = build_splits(sg.KNNDM(cells, 3, features=["biomass"], focus="fir"), y="cover")
    folds.to_file(path, overwrite=True)
    before, after = (sg.audit(split, domain=cells) for split in (folds, sg.read_splits(path)))
    assert after.mismatch == before.mismatch > 0


def test_geoparquet_drops_m_values(tmp_path):
    shapes = gpd.GeoSeries.from_wkt(["POINT M (1 2 9)", "LINESTRING ZM (1 2 3 9, 2 3 4 9)"])
    build_splits(sg.KFold(2), gpd.GeoDataFrame(geometry=shapes, crs=4326)).to_file(
        tmp_path / "a.parquet"
    )
    result = gpd.read_parquet(tmp_path / "a.parquet").geometry.to_wkt().tolist()
    assert result == ["POINT (1 2)", "LINESTRING Z (1 2 3, 2 3 4)"]


@pytest.mark.parametrize("log", ["journal", "wal"])
def test_geopackage_with_a_journal_is_not_replaced(tmp_path, log):
    path = tmp_path / "folds.gpkg"
    build_splits(sg.KFold(2)).to_file(path)
    Path(f"{path}-{log}").write_bytes(b"pages of the old file")
    before = path.read_bytes()
    with pytest.raises(sg.InputError, match=f"delete folds.gpkg-{log}"):
        build_splits(sg.KFold(3)).to_file(path, overwrite=True)
    assert path.read_bytes() == before


def test_folds_of_a_blinded_file_match_the_full_data(tmp_path):
    build_splits(sg.Holdout(), y="cover").to_file(tmp_path / "blind.gpkg", blind="cover")
    blinded = sg.read_splits(tmp_path / "blind.gpkg")
    assert sg.audit(blinded).findings == []
    assert not [name for name in blinded.summary() if "nan" in name or "absent" in name]
    labels = blinded.plot("outcome").get_yticklabels()
    assert len(labels) == PLOTS["cover"].nunique()
    folds = blinded[0].resplit(sg.KFold(3))
    folds.to_file(tmp_path / "folds.gpkg")
    assert to_index_lists(sg.read_splits(tmp_path / "folds.gpkg", PLOTS)) == to_index_lists(folds)


@pytest.mark.parametrize(
    "location_source", ["geometry", "reprojected", "coords", "nothing", "no columns"]
)
def test_id_matching_rejects_a_plain_table_with_other_locations(tmp_path, location_source):
    table = TABLE.assign(lon=PLOTS.geometry.x, lat=PLOTS.geometry.y)
    located = gpd.GeoDataFrame(table, geometry=PLOTS.geometry)
    data = {"geometry": located, "reprojected": located.to_crs(32610), "no columns": PLOTS}
    method = make_spatial(sg.KFold(3), coords=("lon", "lat"), crs=4326)
    folds = build_splits(
        method if location_source == "coords" else sg.KFold(3), data.get(location_source, table)
    )
    path = tmp_path / "folds.parquet"
    folds.to_file(path, id="plot")
    assert to_index_lists(sg.read_splits(path, table)) == to_index_lists(folds)
    with pytest.raises(sg.InputError, match="the locations do not"):
        sg.read_splits(path, table.assign(lon=table["lon"] + 1))


@parametrize_formats
def test_later_measurements_cannot_join_a_time_split(tmp_path, suffix):
    holdout = build_splits(sg.TimeHoldout(time="year"))
    path = tmp_path / f"time.{suffix}"
    holdout.to_file(path, id="plot")
    assert to_index_lists(sg.read_splits(path, PLOTS.astype({"year": float}))) == to_index_lists(
        holdout
    )
    remeasured = pd.concat([PLOTS, PLOTS.assign(year=2030)])
    for data in remeasured, remeasured.drop(columns="year"), replace_value("year", 0, 2030):
        with pytest.raises(sg.InputError, match="are temporal"):
            sg.read_splits(path, data)


def test_gps_error_is_accepted_unless_it_violates_the_buffer(tmp_path):
    def make_transect(*xs):
        points = gpd.points_from_xy(500_000 + np.array(xs), [5e6] * 4, crs=32610)
        return gpd.GeoDataFrame({"plot": list("abcd"), "side": [0, 0, 1, 1]}, geometry=points)

    folds = build_splits(
        sg.Spatial(sg.KFold(2), blocks="side", buffer=100), make_transect(0, 50, 150.01, 300)
    )
    path = tmp_path / "folds.csv"
    folds.to_file(path, id="plot")
    for data in (
        make_transect(8, 50, 150.01, 300),
        folds.data.to_crs(4326),
        folds.data.to_crs(32611),
    ):
        restored = sg.read_splits(path, data)
        assert to_index_lists(restored) == to_index_lists(folds)
        assert sg.audit(restored).ok
    with pytest.raises(sg.InputError, match="within the buffer of 100 m"):
        sg.read_splits(path, make_transect(0, 58, 150.01, 300))
    with pytest.raises(sg.InputError, match="over 50 m"):
        sg.read_splits(path, make_transect(0, 50, 150.01, 400))


def test_audit_checks_edited_roles_against_the_saved_buffer(tmp_path):
    path = tmp_path / "one.csv"
    build_splits(make_spatial(sg.Holdout(), buffer="9 km")).to_file(path)
    assert sg.audit(sg.read_splits(path)).ok
    pd.read_csv(path, dtype=str).replace("buffered", "train").to_csv(path, index=False)
    assert "within 9 km" in sg.audit(sg.read_splits(path)).leaks[0]


def test_rows_match_without_geometry_or_reprojected(tmp_path):
    TABLE.assign(lon=PLOTS.geometry.x, lat=PLOTS.geometry.y).to_csv(
        tmp_path / "plots.csv", index=False
    )
    folds = build_splits(make_spatial(sg.KFold(3)), plots := sg.read_points(tmp_path / "plots.csv"))
    path = tmp_path / "folds.gpkg"
    folds.to_file(path)
    for data in pd.read_csv(tmp_path / "plots.csv"), plots.to_crs(32610):
        assert to_index_lists(sg.read_splits(path, data)) == to_index_lists(folds)
    with pytest.raises(sg.InputError, match="'geometry' differs"):
        sg.read_splits(path, plots.set_geometry(UTM.translate(1)))


def test_block_column_name_is_case_insensitive(tmp_path):
    folds = build_splits(
        sg.Spatial(sg.KFold(3), blocks="Block"), PLOTS.assign(Block=PLOTS["stand"])
    )
    folds.to_file(tmp_path / "folds.gpkg")
    assert sg.read_splits(tmp_path / "folds.gpkg").blocks.equals(folds.blocks)
    with pytest.raises(sg.InputError, match="prefix=.cv_"):
        build_splits(make_spatial(sg.KFold(3)), PLOTS.assign(block=1)).to_file(
            tmp_path / "other.csv"
        )
