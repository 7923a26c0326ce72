"""Directories of simulated points keep their columns, types and CRS."""

import dask.dataframe as dd
import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import splitgeo as sg
from splitgeo.cli import app
from splitgeo.distributed import reading
from splitgeo.distributed.chunks import read_parquet_footers
from tests.distributed.tables import make_shots

SCHEME = sg.Spatial(sg.KFold(3), blocks=sg.Clusters(9))


class WkbType(pa.ExtensionType):
    """The type that Arrow writes as Parquet's GEOMETRY, in the default CRS."""

    def __init__(self):
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return b'{"crs": "OGC:CRS84"}'

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


def write_directory(data, directory, encoding):
    directory.mkdir()
    for index, rows in enumerate([data[:200], data[200:]]):
        path = directory / f"part.{index}.parquet"
        if encoding == "GEOMETRY":
            geometry = pa.ExtensionArray.from_storage(WkbType(), pa.array(rows.geometry.to_wkb()))
            table = pa.table({"id": rows["id"], "stand": rows["stand"], "geometry": geometry})
            pq.write_table(table, path, store_schema=False)
        else:
            rows.to_parquet(path, geometry_encoding=encoding, write_covering_bbox=encoding != "WKB")
    return directory


def run_folds(source, output, *options):
    arguments = ["folds", source, "-o", output, *options]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, (result.output, result.exception)


@pytest.mark.parametrize("encoding", ["WKB", "geoarrow", "GEOMETRY"])
def test_every_geometry_encoding_gives_same_folds_as_single_file(encoding, tmp_path):
    data = make_shots()[["id", "stand", "geometry"]]
    data.to_parquet(tmp_path / "file.parquet")
    write_directory(data, tmp_path / "directory", encoding)
    saved = []
    for name in "directory", "file.parquet":
        output = tmp_path / f"folds_{name[0]}.parquet"
        run_folds(tmp_path / name, output, "--hex", "90km", "--buffer", "5km")
        saved.append(gpd.read_parquet(output).filter(regex="^(?!splitgeo_)"))
    pd.testing.assert_frame_equal(*saved)
    assert saved[0].crs.equals(data.crs, ignore_axis_order=True)


@pytest.mark.parametrize("encoding", ["WKB", "GEOMETRY"])
def test_the_crs_is_read_or_required(encoding, tmp_path):
    data = make_shots()
    directory = str(write_directory(data, tmp_path / "directory", encoding))
    expected = sg.make_splits(data, SCHEME)[0].test.tolist()
    for filesystem in "fsspec", "arrow":
        frame = dd.read_parquet(directory, filesystem=filesystem)
        assert sorted(sg.make_splits(frame, SCHEME)[0].test_data["id"].compute()) == expected
    persisted = dd.read_parquet(directory).persist()
    with pytest.raises(ValueError, match="crs="):
        sg.make_splits(persisted, SCHEME)
    with pytest.raises(ValueError, match="crs="):
        sg.initial_split(persisted, sg.Holdout(), groups="stand").resplit(SCHEME)
    scheme = sg.Spatial(sg.KFold(3), blocks=sg.Clusters(9), crs=4326)
    assert sorted(sg.make_splits(persisted, scheme)[0].test_data["id"].compute()) == expected


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_dask_private_dataset_info_still_lists_parquet_files(filesystem, tmp_path):
    directory = write_directory(make_shots(), tmp_path / "directory", "WKB")
    frame = dd.read_parquet(str(directory), filesystem=filesystem)
    footers = list(read_parquet_footers(frame[frame["id"] > 0]))
    message = "Dask changed its private _dataset_info: update chunks.read_parquet_footers."
    assert sorted(footer.num_rows for footer in footers) == [200, 300], message
    assert all(b"geo" in footer.metadata for footer in footers), message


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
def test_files_are_read_with_their_unified_schema(pattern, tmp_path):
    keys = [2**62 + index for index in range(4)]
    tables = [
        pa.table({"plot": pa.array([0, 1, 2, 3], pa.int32()), "key": keys, "early": [True] * 4}),
        pa.table({"key": [None, *keys[1:]], "plot": [4, 5, 6, 7], "late": keys}),
    ]
    for year, table in enumerate(tables):
        directory = tmp_path / "source" / f"year={year}"
        directory.mkdir(parents=True)
        pq.write_table(table, directory / "part.parquet")
    run_folds(
        tmp_path / "source" / pattern, tmp_path / "folds.parquet", "--groups", "plot", "--folds", 2
    )
    expected = pa.concat_tables(tables, promote_options="permissive")
    saved = pq.read_table(tmp_path / "folds.parquet")
    assert saved.select(expected.column_names).equals(expected)
    assert saved["year"].to_pylist() == [0] * 4 + [1] * 4


def test_a_large_file_is_divided_by_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PARTITION_BYTES", 1)
    data = pd.DataFrame({"height": range(10)}, pd.RangeIndex(5, 25, 2, name="id"))
    data.to_parquet(tmp_path / "part.parquet", row_group_size=4)
    frame, _ = reading.read_directory(tmp_path)
    assert frame.npartitions == 3
    assert len(frame) == 10
    pd.testing.assert_frame_equal(frame.compute().reset_index(drop=True), data.reset_index())


def test_incompatible_or_absent_files_are_rejected(tmp_path):
    for source in tmp_path, tmp_path / "*.parquet":
        with pytest.raises(ValueError, match="No Parquet files"):
            reading.read_directory(source)
    pq.write_table(pa.table({"key": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"key": ["a"]}), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="key has incompatible types"):
        reading.read_directory(tmp_path)
