"""Layout detection and type inference for delimited text and workbooks."""

import csv
import datetime
import unicodedata

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import splitgeo as sg
from splitgeo.io.points.tables import read_table

CLEAN = """\
plot,cn,name,visited,lon,lat,biomass,forested
007,123456789012345678,Forêt Noire,2021-03-04,-122.501,47.253,1234.5,True
012,,"Müller, Süd",2021-11-25,-121.750,46.500,,False
"""
SEMICOLONS = CLEAN.replace(",", ";").replace("; ", ", ").replace(".", ",")
EXPECTED = {
    "plot": ["007", "012"],
    "cn": ["123456789012345678", None],
    "name": ["Forêt Noire", "Müller, Süd"],
    "visited": [pd.Timestamp("2021-03-04"), pd.Timestamp("2021-11-25")],
    "lon": [-122.501, -121.75],
    "lat": [47.253, 46.5],
    "biomass": [1234.5, None],
    "forested": [True, False],
}
VARIANTS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234,5", "1.234,5"),
    "thousands spaces": SEMICOLONS.replace("1234,5", "1\xa0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", ", ").replace(",  ", ", ").replace("lon", "lon "),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,,,,\n"),
    "title": '"Plots; lon and lat,\nin 2021"\nLatitude,47\n\n' + CLEAN,
    "title that names the axes": "Longitude, latitude\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "minus sign": CLEAN.replace(",-", ",−"),
    "missing as NA": CLEAN.replace(",,False", ",NA,FALSE"),
    "day first": CLEAN.replace("2021-03-04", "04/03/2021").replace("2021-11-25", "25/11/2021"),
    "month first": CLEAN.replace("2021-03-04", "3/4/2021").replace("2021-11-25", "11/25/2021"),
    "month names": CLEAN.replace("2021-03-04", "4 Mar 2021").replace("2021-11-25", "25-Nov-2021"),
}


def to_lists(table):
    return {name: [None if pd.isna(value) else value for value in table[name]] for name in table}


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, file_encoding="utf-8", **options):
        (tmp_path / "plots.csv").write_bytes(text.encode(file_encoding))
        return to_lists(read_table(tmp_path / "plots.csv", **options))

    return read_text


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(**sheets):
        workbook = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "plots.xlsx")
        return tmp_path / "plots.xlsx"

    return write_workbook


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_equal_the_clean_file(read_text, variant):
    assert read_text(VARIANTS[variant]) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_unicode_with_a_byte_order_mark(read_text, encoding):
    assert (
        read_text("\ufeff" + CLEAN, encoding)
        == read_text("\ufeff" + SEMICOLONS, encoding)
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1252", "20 °C"),
        ("cp1250", "Łódź"),
        ("cp932", "スギ"),
        ("utf-16-le", "A"),
        ("utf-32", "A"),
    ],
)
def test_other_encodings_must_be_passed(read_text, encoding, name):
    text = "n,name\n" + "1,Cedar Flat\n" * 40_000 + f"2,{name}"
    with pytest.raises(sg.InputError, match="encoding='cp1252'.*cp1250"):
        read_text(text, encoding)
    assert read_text(text, encoding, encoding=encoding)["name"][-1] == name


@pytest.mark.parametrize("last_row", ["", '4,"two\nlines",1\n'], ids=["regular", "irregular"])
def test_only_a_quoted_na_is_text(read_text, last_row):
    result = read_text('"","country","stand"\n1,"NA",NA\n2,NA,7\n3,"say ""NA""",8\n' + last_row)
    assert result["country"][:3] == ["NA", None, 'say "NA"']
    assert result["stand"][:3] == [None, 7, 8]


@pytest.mark.parametrize(
    ("header", "text_key"),
    [("CN,PREV_PLT_CN", "1700000000030003"), ("id,parent_id", "007"), ("shot,last", "9" * 17)],
)
def test_foreign_keys_have_the_type_of_their_keys(read_text, header, text_key):
    result = read_text(f"{header},n\n31000000010001,,1\n{text_key},31000000010001,2")
    key, foreign_key = header.split(",")
    assert (result[key][0], result[foreign_key][1], result["n"]) == ("31000000010001",) * 2 + (
        [1, 2],
    )


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("a", ["007", "", "12"], ["007", None, "12"]),
        ("a", ["123456789012345679", "NA", ""], ["123456789012345679", None, None]),
        ("a", ["NA", "heath", "None"], [None, "heath", "None"]),
        ("countryCode", ["NA", "US", ""], ["NA", "US", None]),
        ("country", ["NA", "Spain"], [None, "Spain"]),
        ("pollination", ["NA", "OP"], [None, "OP"]),
        ("a", ['"NA"', "12"], [None, 12]),
        (
            "a",
            ["2021-01-01 00:00:00 UTC", "2020-12-31 17:00:00 -0700"],
            [pd.Timestamp("2021-01-01", tz="UTC")] * 2,
        ),
        ("a", ["12", "NA", "#N/A"], [12, None, None]),
        ("a", ["true", ""], [True, None]),
        ("a", ["1e3", "+2", ".5"], [1000.0, 2.0, 0.5]),
        ("a", ["1e3", "2"], [1000.0, 2.0]),
        ("a", ["2021-02-30", "2021-03-01"], ["2021-02-30", "2021-03-01"]),
        ("a", ["2021-01-01T01:00+01:00", ""], [pd.Timestamp("2021-01-01", tz="UTC"), None]),
        ("plot_id", ["12", '"NA"'], ["12", "NA"]),
        ("PlotID", ["1.1", "1.10"], ["1.1", "1.10"]),
        ("soil code", ["12E3", "1E2"], ["12E3", "1E2"]),
        ("id", ["12", ""], [12, None]),
    ],
)
def test_type_inference(read_text, name, cells, expected):
    result = read_text(f"n,{name}\n" + "".join(f"1,{cell}\n" for cell in cells))[name]
    assert [str(value) for value in result] == [str(value) for value in expected]
    assert result == expected


@pytest.mark.parametrize("text", ["a;b\n1;1,234", "a;b\n1;1.234", 'a,b\n1,"1,234"'])
def test_ambiguous_decimal_mark_raises(read_text, text):
    with pytest.raises(sg.InputError, match="'1.234' in row 2"):
        read_text(text)
    assert {read_text(text, decimal=mark)["b"][0] for mark in ".,"} == {1.234, 1234}


def test_other_columns_resolve_the_decimal_mark(read_text):
    assert read_text("a;b\n0,5;1,234")["b"] == read_text("a,b\n1,1.234")["b"] == [1.234]
    assert read_text("a;b\n0,5;1.234")["b"] == read_text('a,b\n0.5,"1,234"')["b"] == [1234]


def test_ambiguous_dates_need_dayfirst(read_text):
    text = "a,b\n1,01/01/2024\n2,01/02/2024"
    with pytest.warns(sg.SplitWarning, match="'01/02/2024' in row 3.*dayfirst"):
        assert read_text(text)["b"][1] == "01/02/2024"
    assert read_text(text, dayfirst=True)["b"][1].month == 2
    assert read_text(text, dayfirst=False)["b"][1].month == 1
    assert read_text("a,b\n1,13/01/2024\n2,01/13/2024")["b"] == ["13/01/2024", "01/13/2024"]


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("a,b\n1,2\n1,3\n1,<5", "'<5' in row 4", ["2", "3", "<5"]),
        ('a,b\n1.5,"1,2"', "decimal mark is '.'", ["1,2"]),
        ("a,b\n1,2\n3", r"1 row \(row 3\)", [2, None]),
        ("country,b\nNA,2\nZA,3", "code of Namibia", [2, 3]),
        ("id,b\n1.23457E+17,2", "rounded these ids", [2]),
    ],
)
def test_suspicious_cells_are_kept_with_a_warning(read_text, text, message, expected):
    with pytest.warns(sg.SplitWarning, match=message):
        assert read_text(text)["b"] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y,a\n1,2,"tall\n3,4,short\n', "Row 2 has a quotation mark"),
        ("x,y,a\n1,2,a\n3,4,b,c", "Row 3 has 4 cells"),
        ("x,y,a,a\n1,2,3,4", "duplicate column names: 'a'"),
        ("a,x,y\nA,1,2\nB,3,4\nTotal,4,6", "'Total' in row 4"),
    ],
)
def test_malformed_tables_raise(read_text, text, message):
    with pytest.raises(sg.InputError, match=message):
        read_text(text)


def test_unbalanced_quote_in_tsv_is_text(read_text):
    assert read_text('x\ty\ta\n1\t2\t"tall\n3\t4\tshort')["a"] == ['"tall', "short"]


def test_a_column_with_no_name_is_kept(read_text):
    assert read_text(",x,y\n0,1,2") == {"column_1": [0], "x": [1], "y": [2]}


@given(
    rows=st.lists(
        st.tuples(
            st.floats(-180, 180),
            st.floats(-90, 90),
            st.integers(0, 10**18).map("0{}".format),
            st.text('ab ,;\t|"\né').map("a{}z".format),
        ),
        min_size=1,
    ),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
)
def test_csv_round_trip_is_exact(tmp_path, rows, separator, mark):
    path = tmp_path / "plots.csv"
    header = ["lon", "lat", "label", "note"]
    with path.open("w", newline="", encoding="utf-8") as file:
        body = [[str(cell).replace(".", mark) for cell in row] for row in rows]
        csv.writer(file, delimiter=separator).writerows([header, *body])
    assert list(sg.read_points(path)[header].itertuples(index=False, name=None)) == rows


def test_a_workbook_equals_the_clean_file(write_workbook):
    first, second = map(list, zip(*EXPECTED.values(), strict=True))
    first[3] = datetime.date(2021, 3, 4)
    second[3] = datetime.datetime(2021, 11, 25)
    rows = [["Plots"], [], list(EXPECTED), first, [], second]
    path = write_workbook(notes=[["About", "this"], [1, 2]], plots=[[None, *row] for row in rows])
    assert to_lists(sg.read_points(path).drop(columns="geometry")) == EXPECTED


def test_numbers_and_text_in_one_column_of_a_sheet(write_workbook):
    rows = [["id", "plot", "mass"], [7, 7, 1.234], ["007", None, "2,5"]]
    result = to_lists(read_table(write_workbook(plots=rows)))
    assert (result["id"], result["plot"]) == (["7", "007"], [7, None])
    assert result["mass"] == [1.234, 2.5]


def test_keys_rounded_by_a_spreadsheet_raise(write_workbook):
    with pytest.raises(sg.InputError, match="row 2 .* only 15 digits"):
        sg.read_points(write_workbook(plots=[["PLT_CN", "lon", "lat"], [123456789012345679, 1, 2]]))


def test_sheet_selection(write_workbook):
    path = write_workbook(north=[["lon", "lat"], [1, 2]], south=[[], ["lon", "lat"], [1, "?"]])
    with pytest.raises(sg.InputError, match="2 sheets: 'north', 'south'"):
        sg.read_points(path)
    assert len(sg.read_points(path, layer="north")) == 1
    with pytest.raises(sg.InputError, match=r"Row 3 has '\?'"):
        sg.read_points(path, layer="south")


@pytest.mark.parametrize("marks", [{3: '"Old mill road', 90: 'dbh 14"'}, {5: '"', 6: '"'}])
def test_unbalanced_quotes_do_not_merge_rows(read_text, marks):
    notes = [marks.get(row, "fine") for row in range(100)]
    text = "n,note,lon,lat\n" + "".join(f"{n},{note},1.5,2.5\n" for n, note in enumerate(notes))
    assert read_text(text.replace(",", "\t"))["note"] == notes
    with pytest.raises(sg.InputError, match=f"Row {min(marks) + 2} has a quotation mark"):
        read_text(text)


@pytest.mark.parametrize("name", ["compartment", "block", "parcel", "plot_name", "PLOTNO"])
def test_id_columns_keep_their_text(read_text, name):
    assert read_text(f"{name},n\n1.1,1\n1.10,2\n12E3,3")[name] == ["1.1", "1.10", "12E3"]


@pytest.mark.parametrize("label", ["Mean", "Summe", "Moyenne"])
def test_trailing_summary_row_raises(read_text, label):
    with pytest.raises(sg.InputError, match="row of totals"):
        read_text(f"plot,x,y\na,551200,5112800\nb,551300,5112900\n{label},551250,5112850")


@pytest.mark.parametrize("label", ["Somme", "Total", "Max"])
def test_data_row_may_have_a_summary_label(read_text, label):
    assert (
        read_text(f"region,x,y\nAin,5.3,46.1\nOise,2.4,49.4\n{label},2.3,49.9")["region"][2]
        == label
    )


def test_a_rounded_mean_is_rejected_unless_its_label_is_declared(read_text):
    text = "region,x,y\na,1.1,4.1\nb,1.2,4.6\nc,1.7,4.7\nMean,1.3,4.5"
    with pytest.raises(sg.InputError, match="row of totals"):
        read_text(text)
    assert len(read_text(text, dtype={"region": str})["x"]) == 4


@pytest.mark.parametrize("name", ["CN", "soil_CN", "site"])
def test_measurements_with_the_name_of_an_id_are_numbers(read_text, name):
    assert (
        read_text(f"n,{name}\n1,12.5\n2,9")[name]
        == read_text(f"n;{name}\n1;12,5\n2;9")[name]
        == [12.5, 9]
    )


@pytest.mark.parametrize("sep", [":", " ", "^", "\t"])
def test_sep_and_skiprows(read_text, sep):
    text = "lon,lat,note\n\n" + "a,b\n1,2.5".replace(",", sep)
    assert read_text(text, sep=sep, skiprows=2) == {"a": [1], "b": [2.5]}


@pytest.mark.parametrize(
    ("dtype", "cells", "expected"),
    [
        (str, ["1.10", "NA", ""], ["1.10", "NA", None]),
        ("category", ["1.10", "1.1"], ["1.10", "1.1"]),
        (float, ["007", "1,5", "n/a"], [7.0, 1.5, None]),
        (float, ["007", "8"], [7.0, 8.0]),
        ("Int64", ["123456789012345679", "n/a", "007"], [123456789012345679, None, 7]),
        (bool, ["0", "1"], [False, True]),
    ],
)
def test_dtype(read_text, dtype, cells, expected):
    text = "n;a\n" + "".join(f"1;{cell}\n" for cell in cells)
    assert read_text(text, dtype={"a": dtype})["a"] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": {"a": int}}, "'a' cannot be read as int64"),
        ({"dtype": {"b": float}}, "'<5' in row 2"),
        ({"dtype": {"b": bool}}, "'b' cannot be read as bool"),
        ({"dtype": {"c": str}}, "no such column"),
        ({"dtype": {"a": "text"}}, "pandas types"),
        ({"sep": ";;"}, "one ASCII character"),
        ({"skiprows": -1}, "non-negative"),
        ({"skiprows": 5}, "no header"),
    ],
)
def test_invalid_options(read_text, options, message):
    with pytest.raises(sg.InputError, match=message):
        read_text("a,b\n1.5,<5", **options)


def test_workbook_options(write_workbook):
    path = write_workbook(plots=[["a", "b"], ["plot", "mass"], [7, 2]])
    table = read_table(path, skiprows=1, dtype={"plot": str, "mass": "float32"})
    assert (to_lists(table), table["mass"].dtype) == ({"plot": ["7"], "mass": [2]}, "float32")


def test_degrees_with_a_projected_crs_raise(tmp_path):
    (tmp_path / "xy.csv").write_text("x,y\n-122.5,47.25")
    with pytest.raises(sg.InputError, match="in the range of degrees"):
        sg.read_points(tmp_path / "xy.csv", crs=32610)


@pytest.mark.parametrize("verbatim", [",", "47 15 N,122 30 W"])
def test_decimal_coordinates_take_precedence_over_verbatim(tmp_path, verbatim):
    header = "verbatimLatitude,verbatimLongitude,decimalLatitude,decimalLongitude"
    (tmp_path / "gbif.csv").write_text(f"{header}\n{verbatim},47.25,-122.5")
    assert sg.read_points(tmp_path / "gbif.csv").geometry[0].coords[0] == (-122.5, 47.25)
