"""Every table type gives the same splits, and its subsets have the same type."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import splitgeo as sg

PLOTS = sg.datasets.make_forest(200, n_visits=2)
TABLE = pd.DataFrame(PLOTS.drop(columns="geometry")).join(PLOTS.get_coordinates())
SPACE = {"blocks": sg.HexGrid("20 km"), "buffer": "2 km", "coords": ("x", "y"), "crs": 32610}
CONVERTERS = [pl.from_pandas, pa.Table.from_pandas]


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize(
    "scheme",
    [
        sg.Spatial(sg.Grouped(sg.KFold(3, stratify=True), by="plot_id"), **SPACE),
        sg.KFold(3, stratify=["forest_type", "slope"]),
        sg.TimeHoldout(time="year"),
        sg.Twinning(features=["elevation", "forest_type"]),
    ],
    ids=lambda scheme: type(scheme).__name__,
)
def test_arrow_and_polars_splits_equal_pandas_splits(convert, scheme, tmp_path):
    data = convert(TABLE)
    expected = sg.make_splits(TABLE, scheme, y="biomass")
    actual = sg.make_splits(data, scheme, y="biomass")
    assert list(actual) == list(expected) == list(pickle.loads(pickle.dumps(actual)))
    pd.testing.assert_frame_equal(actual.summary(), expected.summary())
    assert type(actual[0].train_data) is type(data)
    np.testing.assert_array_equal(actual[0].train_data["x"], expected[0].train_data["x"])
    assert len(actual[0].resplit(sg.KFold(2)).fit_data) == len(actual[0].train)
    actual.to_file(tmp_path / "folds.parquet")
    assert list(sg.read_splits(tmp_path / "folds.parquet", data)) == list(expected)


@pytest.mark.parametrize("convert", [pl.Series, pa.array, list, xr.DataArray])
def test_y_and_groups_accept_any_column_type(convert):
    y = PLOTS["biomass"].to_numpy()
    groups, _ = pd.factorize(PLOTS["plot_id"])
    scheme = sg.KFold(3, stratify=True)
    data = PLOTS.set_axis(PLOTS.index[::-1])
    expected = sg.make_splits(data, scheme, y=y, groups=groups)
    actual = sg.make_splits(data, scheme, y=convert(y), groups=convert(groups))
    assert list(actual) == list(expected)


def test_geoarrow_geometry_locates_the_rows():
    scheme = sg.Spatial(sg.KFold(3), blocks=sg.HexGrid("20 km"), buffer="2 km")
    splits = sg.make_splits(pa.table(PLOTS.to_arrow()), scheme)
    assert list(splits) == list(sg.make_splits(PLOTS, scheme))


def test_a_raster_is_not_split_by_its_first_axis():
    with pytest.raises(sg.InputTypeError, match="extract or chips"):
        sg.make_splits(xr.DataArray(np.zeros((9, 9)), dims=("y", "x")), sg.KFold(3))


@pytest.mark.parametrize("convert", [pl.from_arrow, lambda table: table], ids=["polars", "arrow"])
def test_integers_with_nulls_are_saved_exactly(convert, tmp_path):
    table = pa.table(
        {
            "key": [None, *range(2**62, 2**62 + 9)],
            "count": pa.array([None, *range(9)], pa.uint16()),
        }
    )
    path = tmp_path / "folds.parquet"
    sg.make_splits(convert(table), sg.KFold(2)).to_file(path)
    assert pq.read_table(path, columns=table.column_names).equals(table)
    assert list(sg.read_splits(path, convert(table))) == list(sg.read_splits(path))


@pytest.mark.parametrize("convert", [pl.from_arrow, lambda table: table], ids=["polars", "arrow"])
def test_nested_integers_with_nulls_are_saved_exactly(convert, tmp_path):
    key = 2**62 + 1
    columns = {"keys": [[key, None], [key]], "record": [{"key": key}, {"key": None}]}
    splits = sg.make_splits(convert(pa.table(columns)), sg.KFold(2))
    path = tmp_path / "folds.parquet"
    splits.to_file(path)
    assert pq.read_table(path, columns=list(columns)).to_pydict() == columns
