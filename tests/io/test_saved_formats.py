"""Values, types and failure handling in each output format."""

import csv
import datetime
import decimal
import hashlib
import struct

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import splitgeo as sg
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.splits import csv_format, gpkg_format, parquet_format
from splitgeo.io.splits.fingerprint import compute_fingerprint

MODULES = {"gpkg": gpkg_format, "parquet": parquet_format, "csv": csv_format}
parametrize_formats = pytest.mark.parametrize("suffix", MODULES)
TIMESTAMPS = pd.to_datetime(["2020-01-31 01:02:03.004", None, "1960-06-01 00:00:00.000"] * 2)


def save_split(data, path, **options):
    sg.Splits.from_indices(data, [([0], [1])]).to_file(path, **options)
    return path


def make_geo_frame(columns):
    frame = pd.DataFrame(columns)
    return gpd.GeoDataFrame(
        frame, geometry=gpd.points_from_xy(frame.index / 7e3, frame.index / 3, crs=4326)
    )


PRESERVED_COLUMNS = {
    "padded": ["007", "1.10", "12E3", "NA", "", None],
    "key": np.arange(6) + 123456789012345678,
    "key with nulls": pd.array([123456789012345679, None] * 3, dtype="Int64"),
    "huge": np.full(6, 2**64 - 1, dtype=np.uint64),
    "small": np.arange(6, dtype=np.uint8),
    "float": [0.1 + 0.2, 1e-300, np.nan, np.inf, -1e22, 3.0],
    "single": np.array([0.1, 1.2345679e10] * 3, dtype=np.float32),
    "flag": [True, False] * 3,
    "flag with nulls": pd.array([True, None] * 3, dtype="boolean"),
    "moment": TIMESTAMPS,
    "midnight": TIMESTAMPS.normalize(),
    "seconds": TIMESTAMPS.floor("s"),
    "fine": TIMESTAMPS.as_unit("ns") + pd.Timedelta(1),
    "zoned": TIMESTAMPS.tz_localize("America/Los_Angeles"),
    "day": [datetime.date(2020, 1, 2), None] * 3,
    "span": pd.to_timedelta([1, None] * 3, unit="D"),
    '=name, "odd"\n': ["=1+1", "+x", "-5", "@a", "\t=1", "'=1"],
    "text": [" a ", "e\u0301\xa0", "two\r\nlines", '"q",;', "'quoted", "Total"],
    "fid": [5, 5, -1, 0, 9, 9],
    "GEOM": list("abcdef"),
}


@parametrize_formats
def test_values_and_types_round_trip(tmp_path, suffix):
    data = make_geo_frame(PRESERVED_COLUMNS)
    path = save_split(data, tmp_path / f"kept.{suffix}")
    for restored in sg.read_splits(path).data, sg.read_points(path):
        pd.testing.assert_frame_equal(restored[data.columns], data, check_exact=True)
    assert len(sg.read_splits(path, data)) == 1
    with pytest.raises(sg.InputError, match="'key' differs"):
        sg.read_splits(path, data.assign(key=data["key"] + 1))


@parametrize_formats
def test_unusual_values_are_kept_at_least_as_text(tmp_path, suffix):
    data = make_geo_frame(
        {
            "mixed": [1, "a"],
            "lists": [[1, 2], []],
            "bytes": [b"\x00\xff", None],
            "decimal": [decimal.Decimal("1.50"), None],
            "period": pd.period_range("2020-01", periods=2, freq="M"),
            "bins": pd.cut([1, 9], [0, 5, 10]),
            "clock": [datetime.time(1, 2), None],
            "nothing": [None, None],
            "class": pd.Categorical([3, 1]),
            "half": np.ones(2, dtype=np.float16),
            7: [1, 2],
        }
    )
    path = save_split(data, tmp_path / f"odd.{suffix}")
    restored = sg.read_splits(path).data
    assert restored.loc[0, ["mixed", "period", "bins", "7"]].tolist() == [
        "1",
        "2020-01",
        "(0, 5]",
        1,
    ]
    assert restored.iloc[0].isna().sum() == 1
    assert len(sg.read_splits(path, data)) == len(sg.read_splits(path, restored)) == 1


@parametrize_formats
@pytest.mark.parametrize(
    "geometries",
    [
        ["POINT Z (1 2 3)", "POINT Z (0.000123456789012345678 5 6)"],
        ["POLYGON ((0 0, 1 0, 1 1, 0 0))", "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)))"],
        ["POINT (1 2)", "LINESTRING (0 0, 1 1)", None, "POINT EMPTY"],
    ],
)
def test_geometries_round_trip(tmp_path, suffix, geometries):
    geometries = gpd.GeoSeries.from_wkt(geometries, crs="+proj=laea +lat_0=47 +lon_0=-120")
    data = gpd.GeoDataFrame(
        {"other": geometries.set_crs(4326, allow_override=True)}, geometry=geometries
    )
    restored = sg.read_splits(save_split(data, tmp_path / f"shapes.{suffix}")).data
    assert restored.active_geometry_name == "geometry"
    for name in data:
        assert shapely.to_wkb(restored[name]).tolist() == shapely.to_wkb(data[name]).tolist()
        assert restored[name].crs == data[name].crs


@given(st.lists(st.text("'=+-@ \t\r\n\",a1", max_size=5), min_size=2, max_size=6))
def test_csv_formula_escaping_round_trips(tmp_path_factory, texts):
    data = make_geo_frame({f"{texts[0]}x": texts})
    path = save_split(data, tmp_path_factory.mktemp("text") / "text.csv")
    with path.open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert not [
        cell
        for cell in cells
        if cell.lstrip().startswith(tuple("=+-@")) or cell[:1] in ("\t", "\r")
    ]
    assert sg.read_points(path)[f"{texts[0]}x"].tolist() == texts


def test_csv_timestamps_use_the_coarsest_resolution(tmp_path):
    path = save_split(
        pd.DataFrame({"day": TIMESTAMPS.normalize(), "time": TIMESTAMPS.floor("s")}),
        tmp_path / "a.csv",
    )
    assert path.read_text().splitlines()[1].startswith('"2020-01-31","2020-01-31 01:02:03",')


def test_long_csv_metadata_is_split_across_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_format, "MAX_CELL_CHARACTERS", 50)
    monkeypatch.setattr(csv_format, "CELLS_PER_BATCH", 100)
    path = save_split(make_geo_frame({"n": range(90)}), tmp_path / "cut.csv")
    assert pd.read_csv(path)["splitgeo"].count() > 11
    assert sg.read_splits(path).data["n"].tolist() == list(range(90))


def test_the_fingerprint_is_as_documented():
    rows = ArrowTable.from_data(pd.DataFrame({"n": [-0.0, 0.1, None], "t": ["é", None, "ab"]}))
    expected = struct.pack("<3d3q", 0, np.float32(0.1), np.nan, 2, 0, 2) + "éab".encode()
    assert compute_fingerprint(rows, ["n", "t"]) == hashlib.sha256(expected).hexdigest()


@parametrize_formats
def test_existing_file_needs_overwrite(tmp_path, suffix):
    path = save_split(make_geo_frame({"n": [1, 2]}), tmp_path / f"old.{suffix}")
    path.chmod(0o640)
    with pytest.raises(sg.InputError, match="overwrite=True"):
        save_split(make_geo_frame({"n": [3, 4]}), path)
    assert sg.read_points(path)["n"].tolist() == [1, 2]
    save_split(make_geo_frame({"n": [3, 4]}), path, overwrite=True)
    assert sg.read_points(path)["n"].tolist() == [3, 4]
    assert path.stat().st_mode & 0o777 == 0o640


@parametrize_formats
@pytest.mark.parametrize("error_type", [KeyboardInterrupt, OSError])
def test_interrupted_write_preserves_the_old_file(tmp_path, monkeypatch, suffix, error_type):
    path = save_split(make_geo_frame({"n": [1, 2]}), tmp_path / f"old.{suffix}")
    before = path.read_bytes()

    def interrupt_progress(steps, description):
        yield steps[0]
        raise error_type

    monkeypatch.setattr(MODULES[suffix], "track_progress", interrupt_progress)
    with pytest.raises(error_type):
        save_split(make_geo_frame({"n": [3, 4]}), path, overwrite=True)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("columns", "name", "message"),
    [
        ({"n": [1, 2]}, "a.shp", "Use one of '.gpkg'"),
        ({"n": [1, 2]}, "nowhere/a.csv", "does not exist"),
        ({"n": [1, 2]}, "open.gpkg", "open in another program"),
        ({"n": [1, 2], "N": [1, 2]}, "a.gpkg", "differ only in case"),
        ({1: [1, 2], "1": [1, 2]}, "a.csv", "duplicate column names"),
        ({"splitgeo": [1, 2]}, "a.csv", "already has a column 'splitgeo'"),
        ({"n": ["a\0b", "c"]}, "a.gpkg", "null character"),
        ({n: [1, 2] for n in range(2000)}, "a.gpkg", "limit of 1,990"),
    ],
)
def test_unsupported_data_or_path_raises(tmp_path, columns, name, message):
    (tmp_path / "open.gpkg-wal").touch()
    with pytest.raises(sg.InputError, match=message):
        save_split(pd.DataFrame(columns), tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 1
