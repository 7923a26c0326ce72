import subprocess
import sys

import dask.dataframe as dd
import duckdb
import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import splitgeo as sg
from tests.distributed.tables import assert_same_roles, make_shots, shuffle_to_dask

SCHEME = sg.Spatial(
    sg.KFold(3), blocks=sg.HexGrid("90 km"), buffer="9 km", coords=("x", "y"), crs=4326
)


@pytest.fixture(scope="module")
def table():
    return pd.DataFrame(make_shots().drop(columns="geometry"))


@pytest.fixture(scope="module")
def dask_splits(table):
    return sg.make_splits(dd.from_pandas(table, 3), SCHEME)


def test_geopandas_and_duckdb_read_directory_like_single_file(table, dask_splits, tmp_path):
    sg.make_splits(table, SCHEME).to_file(tmp_path / "file.parquet")
    directory = tmp_path / "directory.parquet"
    dask_splits.to_file(directory)
    names = [*table, "geometry", "block", "fold", "role_0", "role_1", "role_2"]
    actual = gpd.read_parquet(directory)[names]
    expected = gpd.read_parquet(tmp_path / "file.parquet")[names]
    pd.testing.assert_frame_equal(actual, expected)
    assert actual.crs == 4326
    query = "SELECT id FROM read_parquet(?) WHERE role_1 = 'train' ORDER BY id"
    train_ids = duckdb.connect().execute(query, [f"{directory}/*.parquet"]).df()["id"]
    assert train_ids.tolist() == expected["id"][expected["role_1"] == "train"].tolist()
    assert_same_roles(sg.read_splits(directory), sg.make_splits(table, SCHEME))


def test_parts_share_schema_when_column_is_null_in_some(table, tmp_path):
    notes = pd.Series([None] * 499 + [b"\xff"], dtype=object)
    sg.make_splits(shuffle_to_dask(table.assign(note=notes)), SCHEME).to_file(
        tmp_path / "folds.parquet"
    )
    schemas = [pq.read_schema(part) for part in (tmp_path / "folds.parquet").glob("*.parquet")]
    assert {str(schema.field("note").type) for schema in schemas} == {"binary"}


def test_overwrite_is_required_and_never_replaces_other_directories(table, dask_splits, tmp_path):
    path = tmp_path / "folds.parquet"
    dask_splits.to_file(path)
    with pytest.raises(ValueError, match="exists"):
        dask_splits[0].to_file(path)
    with pytest.raises(ValueError, match="directory of other files"):
        dask_splits.to_file(tmp_path, overwrite=True)
    conflicting = sg.make_splits(dd.from_pandas(table.assign(fold=1), 2), SCHEME)
    with pytest.raises(ValueError, match="already has a column 'fold'"):
        conflicting.to_file(path, overwrite=True)
    assert len(sg.read_splits(path)) == 3
    conflicting[1:].to_file(path, prefix="cv_", overwrite=True)
    assert_same_roles(sg.read_splits(path), sg.make_splits(table, SCHEME)[1:])
    assert [entry.name for entry in tmp_path.iterdir()] == ["folds.parquet"]


def test_directory_with_missing_part_raises(dask_splits, tmp_path):
    path = tmp_path / "folds.parquet"
    dask_splits.to_file(path)
    min(path.glob("*.parquet")).unlink()
    with pytest.raises(ValueError, match="cannot be read"):
        sg.read_splits(path)


KILLED_WHILE_SAVING = """
import os, sys, dask, dask.dataframe as dd, pandas as pd, splitgeo as sg
folds = sg.make_splits(dd.from_pandas(pd.DataFrame({"g": range(9)}), 3), sg.KFold(2), groups="g")
synced = []
sync = os.fsync
os.fsync = lambda file: os.kill(os.getpid(), 9) if synced else synced.append(sync(file))
with dask.config.set(scheduler="sync"):
    folds.to_file(sys.argv[1], overwrite=True)
"""


def test_client_killed_while_saving_preserves_previous_output(table, dask_splits, tmp_path):
    path = tmp_path / "folds.parquet"
    dask_splits.to_file(path)
    subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path], check=False)
    assert_same_roles(sg.read_splits(path), sg.make_splits(table, SCHEME))
    (hidden_directory,) = tmp_path.glob(".splitgeo-*")
    assert len(list(hidden_directory.rglob("*.parquet"))) == 1
    for leftover in (
        hidden_directory,
        *hidden_directory.rglob("*.parquet"),
        hidden_directory / "draft",
    ):
        with pytest.raises(ValueError, match="no splits"):
            sg.read_splits(leftover)


@pytest.mark.parametrize("form", ["edited", "three-way"])
def test_audit_matches_in_memory_audit(form, tmp_path):
    data = make_shots()
    data = pd.concat([data, data[:60]], ignore_index=True)
    method = sg.KFold(3) if form == "edited" else sg.Holdout(0.2, validation_size=0.2)
    scheme = sg.Spatial(method, blocks=sg.HexGrid("90 km"), buffer="5 km")
    folds = sg.make_splits(data, scheme, groups="stand")
    dask_splits = sg.make_splits(shuffle_to_dask(data), scheme, groups="stand")
    assert sg.audit(dask_splits).ok
    if form == "edited":
        path = tmp_path / "folds.parquet"
        dask_splits[0].to_file(path)
        for part in path.glob("*.parquet"):
            rows = gpd.read_parquet(part)
            rows.loc[rows["id"].isin(range(99)) & (rows.index % 2 == 0), "role"] = "train"
            rows.to_parquet(part)
        rows = gpd.read_parquet(path)
        dask_splits = sg.read_splits(path)
        pair = [np.flatnonzero(rows["role"] == role) for role in ("train", "test")]
        folds = sg.Splits.from_indices(rows, [pair], groups="stand")
    actual = sg.audit(dask_splits, min_distance="20 km")
    expected = sg.audit(folds, min_distance="20 km")
    assert actual.leaks == expected.leaks
    assert len(actual.leaks) == (3 if form == "edited" else 1)
    names = ["too_close", "shared_places", "shared_groups", "min_distance", "median_distance"]
    pd.testing.assert_frame_equal(actual.table[names], expected.table[names])


def test_plot_title_reports_sampling(table, monkeypatch):
    monkeypatch.setattr("splitgeo.distributed.state.SAMPLE_ROWS", 100)
    axes = sg.make_splits(dd.from_pandas(table, 3), SCHEME)[0].plot()
    assert axes.get_title("right").endswith("of 500 rows")


def test_in_memory_only_options_raise(dask_splits, tmp_path):
    for call in [
        lambda: dask_splits.plot("rows"),
        lambda: dask_splits.explore(tooltip="id"),
        lambda: dask_splits.to_file(tmp_path / "folds.parquet", id="id"),
        lambda: dask_splits.to_file(tmp_path / "folds.parquet", blind="height"),
        lambda: sg.audit(dask_splits, domain=make_shots()),
    ]:
        with pytest.raises(sg.InputError, match="does not work on a Dask frame"):
            call()
    with pytest.raises(sg.InputError, match="no row indices"):
        dask_splits.split()


def test_repr_matches_in_memory_repr(table, dask_splits):
    expected = repr(sg.make_splits(table, SCHEME))
    assert repr(dask_splits) == expected.replace("500 rows", "500 rows in a Dask frame", 1)
