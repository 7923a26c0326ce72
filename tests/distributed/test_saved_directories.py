"""A directory saved from Dask holds what a file saved from memory holds. The data is simulated."""

import json
from pathlib import Path

import dask_geopandas
import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import splitgeo as sg
from splitgeo.io.formats import is_internal_column
from tests.distributed.tables import assert_same_roles, make_shots, shuffle_to_dask
from tests.distributed.test_same_roles import CASES, make_scheme

pytestmark = pytest.mark.filterwarnings("ignore:The buffer of")

SAMPLES = Path(__file__).parents[1] / "splits"
COORDINATES = {"coords": ("x", "y"), "crs": 4326}


def make_table():
    data = make_shots(row_count=400)
    data["key"] = pd.array([None, *range(2**62, 2**62 + 399)], "Int64")
    return data


def assert_same_saved(dask_splits, expected, directory, form):
    paths = directory / "dask.parquet", directory / "memory.parquet"
    dask_splits.to_file(paths[0], form=form, overwrite=True)
    expected.to_file(paths[1], form=form, overwrite=True)
    tables = []
    for path in paths:
        table = pq.read_table(path).sort_by("id")
        table = table.select([name for name in table.column_names if not is_internal_column(name)])
        tables.append(table)
    assert tables[0].schema == tables[1].schema
    assert tables[0].to_pydict() == tables[1].to_pydict()
    actual, restored = map(sg.read_splits, paths)
    frames = [actual.data.compute(), restored.data]
    pd.testing.assert_frame_equal(*(frame.sort_values("id", ignore_index=True) for frame in frames))
    assert getattr(frames[0], "crs", None) == getattr(frames[1], "crs", None)
    assert len(actual) == len(restored)
    roles = actual[-1].roles.compute().to_numpy()[frames[0]["id"].argsort()]
    assert roles.tolist() == restored[-1].roles.tolist()
    assert sorted(actual[0].train_data["id"].compute()) == sorted(restored[0].train_data["id"])
    return actual, restored


@pytest.mark.parametrize("name", CASES)
def test_every_scheme_saves_the_same_table(name, tmp_path):
    scheme, options = CASES[name]
    data = make_table()
    dask_splits = sg.make_splits(shuffle_to_dask(data, 2), scheme, **options)
    expected = sg.make_splits(data, scheme, **options)
    assert_same_saved(dask_splits, expected, tmp_path, "wide")
    if name != "bootstrap":  # In memory, its long form holds seeds instead of rows.
        assert_same_saved(dask_splits, expected, tmp_path, "long")


@pytest.mark.parametrize(
    ("outer", "inner", "form"),
    [
        (make_scheme(sg.Holdout(), **COORDINATES), make_scheme(sg.KFold(2)), "wide"),
        (make_scheme(sg.Holdout(), **COORDINATES), make_scheme(sg.KFold(2)), "long"),
        (make_scheme(sg.Holdout(), **COORDINATES), make_scheme(sg.Bootstrap(2)), "wide"),
        (sg.TimeHoldout(time="day"), make_scheme(sg.KFold(2), **COORDINATES), "wide"),
        (sg.TimeHoldout(time="day"), sg.Grouped(sg.KFold(2), by="stand"), "long"),
    ],
)
def test_resplit_saves_the_locked_rows(outer, inner, form, tmp_path):
    data = pd.DataFrame(make_table().drop(columns="geometry"))
    frame = shuffle_to_dask(data, 2)
    dask_splits = sg.initial_split(frame, outer, y="cover").resplit(inner)
    expected = sg.initial_split(data, outer, y="cover").resplit(inner)
    assert_same_roles(dask_splits, expected)
    actual, restored = assert_same_saved(dask_splits, expected, tmp_path, form)
    pd.testing.assert_frame_equal(actual.summary(), restored.summary())


def test_repeated_resplit_over_its_source_keeps_every_row_in_order(tmp_path):
    data = make_table().sort_values("day", ignore_index=True).assign(id=range(400))
    frame = dask_geopandas.from_geopandas(data, 5)  # The last partition has no training rows.
    path = tmp_path / "source.parquet"
    sg.initial_split(frame, sg.TimeHoldout(0.3, time="day")).to_file(path)
    expected = sg.initial_split(data, sg.TimeHoldout(0.3, time="day"))
    for scheme in make_scheme(sg.Holdout()), make_scheme(sg.Holdout(), "district", None):
        sg.read_splits(path)[0].resplit(scheme).to_file(path, overwrite=True)
        expected = expected.resplit(scheme)[0]
        saved = gpd.read_parquet(path)
        pd.testing.assert_frame_equal(
            saved[data.columns].drop(columns="key"), data.drop(columns="key"), check_dtype=False
        )
        assert pq.read_table(path)["key"].combine_chunks() == pa.array(data["key"])
        assert saved["role"].tolist() == expected.roles.tolist()


@pytest.mark.parametrize(
    ("version", "name"), [(1, "wide"), (1, "long"), (1, "resplit"), (2, "resplit")]
)
def test_directories_of_each_format_version_open(version, name):
    directory = SAMPLES / f"version_{version}" / "directories"
    expected = json.loads((directory / "expected.json").read_text())[name]
    splits = sg.read_splits(directory / f"{name}.parquet")
    data = splits.data.compute()
    assert data["id"].tolist() == expected["ids"]
    assert data.crs == 32632
    assert [split.roles.compute().tolist() for split in splits] == expected["roles"]
    assert [split.train_data["id"].compute().tolist() for split in splits] == expected["train"]
