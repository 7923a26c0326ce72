"""The WKT fast path against GEOS, and the early stop in a CSV file's metadata."""

import json

import pyarrow as pa
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from splitgeo.io import wkb
from splitgeo.io.arrow_table import TEXT, ArrowTable
from splitgeo.io.splits import csv_format

FINITE_FLOATS = st.floats(allow_nan=False, allow_infinity=False)
NUMBER_TEXTS = st.builds(format, FINITE_FLOATS, st.sampled_from(["", ".30f", "+.20E"]))


def assert_parsed_like_geos(texts):
    geometries = shapely.from_wkt(texts, on_invalid="ignore")
    column = pa.chunked_array([texts[:1], texts[1:]], TEXT)
    assert wkb.from_wkt(column).to_pylist() == shapely.to_wkb(geometries, flavor="iso").tolist()


@given(st.lists(st.builds("POINT ({} {})".format, NUMBER_TEXTS, NUMBER_TEXTS), max_size=4))
def test_wkt_points_match_geos(texts):
    assert_parsed_like_geos(texts)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_irregular_wkt_matches_geos():
    bodies = ["", "1", "1 2 3", "1  2", " 1", "1,5 2", "1. .5", "-0 1e-999", "1e999 2", "nan nan"]
    bodies += ["0x10 2", "1e 2", "+-1 2", "1d2 2", "1_0 2", "1 2) (3", "1 2)", "é 2", "1\t 2"]
    other_texts = [None, "", "POINT EMPTY", "point (1 2)", "POINT (1 22", "POINT M (1 2 3)"]
    for text in [*(f"POINT ({body})" for body in bodies), *other_texts]:
        assert_parsed_like_geos(["POINT (1 2)", text])
    assert_parsed_like_geos(["POINT (1 2 3)", "POINT (4)"])


@pytest.mark.parametrize("step", [1, -1])
def test_metadata_is_complete_if_inner_cells_end_with_a_brace(step, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_format, "MAX_CELL_CHARACTERS", 1)
    metadata = json.dumps({"first": {"text": "}\n}"}, "second": {}})
    path = tmp_path / "rows.csv"
    csv_format.write(path, ArrowTable(pa.table({"id": range(60)})), metadata, None)
    header, *lines = path.read_text().splitlines()
    path.write_text("\n".join([header, "", *lines[::step]]))
    assert csv_format.read_metadata(path) == metadata
