import shlex
from pathlib import Path
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from typer.testing import CliRunner

import splitgeo as sg
from splitgeo.cli.app import app
from splitgeo.survey.columns import DESIGN_COLUMNS

CLASS_NAMES = {1: "Forest", 2: "Open water", 3: "Prés"}
ESTIMATE_COLUMNS = ["estimate", "standard_error", "low", "high"]


@pytest.fixture(autouse=True)
def _use_directory_with_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    transform = rasterio.Affine(30, 0, 500_000, 0, -30, 5_200_000)
    profile = {"width": 60, "height": 60, "count": 1, "crs": 32610, "transform": transform}
    for name in ("cover", "other"):
        with rasterio.open(f"{name}.tif", "w", dtype="uint8", **profile) as raster:
            raster.write(rng.choice([1, 2, 3], (60, 60), p=[0.7, 0.2, 0.1]), 1)


def run_command(line, exit_code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def add_labels(sample):
    """Add simulated labels that depend only on each unit's id and mapped class."""
    codes = sample["cover"].where(sample["sample_id"] % 5 > 0, sample["sample_id"] % 3 + 1)
    return sample.assign(
        code=codes, label=codes.map(CLASS_NAMES), map_class=sample["cover"].map(CLASS_NAMES)
    )


def save_labeled_sample():
    sample = add_labels(sg.draw_sample("cover.tif", 90, strata="cover"))
    sg.write_sample(sample, "labeled.gpkg")
    return sample


@pytest.mark.parametrize("method", ["pivotal", "random", "systematic"])
@pytest.mark.parametrize(
    ("suffix", "edited_suffix"),
    [("gpkg", "gpkg"), ("csv", "csv"), ("csv", "xlsx"), ("gpx", "gpkg"), ("gpx", "gpx")],
)
def test_round_trip_gives_the_same_estimates(method, suffix, edited_suffix):
    run_command(f"sample cover.tif --strata cover --size 90 --method {method} -o sample.{suffix}")
    table = pd.read_csv("sample.csv") if suffix == "csv" else sg.read_points(f"sample.{suffix}")
    table = add_labels(table).sort_values(["label", "sample_id"], ascending=False)
    table.iloc[::2, table.columns.get_loc("label")] = table["label"].iloc[::2].str.upper() + " "
    table.iloc[::3, table.columns.get_loc("label")] = " " + table["label"].iloc[::3].str.lower()
    path = f"edited.{edited_suffix}"
    if edited_suffix == "csv":  # Excel in a European locale, with its General number format.
        options = {"sep": ";", "decimal": ",", "float_format": "%.10g", "encoding": "utf-8-sig"}
        table.to_csv(path, index=False, **options)
    elif edited_suffix == "xlsx":
        table.to_excel(path, index=False)
    elif edited_suffix == "gpkg":
        table.to_file(path, index=False)
    else:
        sg.write_sample(table.drop(columns="name"), path)
    run_command(f"assess {path} --reference label --mapped map_class --tables estimates.csv")

    sample = add_labels(sg.draw_sample("cover.tif", 90, strata="cover", method=method))
    expected = sg.assess_map(sample, "label", "map_class")
    estimates = pd.read_csv("estimates.csv").set_index("table")
    for name in ("scores", "areas", "users_accuracy", "producers_accuracy"):
        actual = estimates.loc[[name], ESTIMATE_COLUMNS]
        np.testing.assert_allclose(actual, getattr(expected, name)[ESTIMATE_COLUMNS], rtol=1e-7)
    np.testing.assert_allclose(
        sg.assess_map(path, "label", "map_class").areas, expected.areas, rtol=1e-7
    )
    assert estimates.loc["areas", "class"].tolist() == list(CLASS_NAMES.values())


@pytest.mark.parametrize("suffix", ["gpkg", "csv", "gpx", "parquet"])
def test_saved_sample_keeps_its_design_and_locations(suffix):
    sample = sg.draw_sample("cover.tif", 30, strata="cover")
    sample = sample.assign(x=sample.geometry.x, y=sample.geometry.y, name="=1+1 <&>", time="dawn")
    sample["inclusion_probability"] /= 1e9
    sg.write_sample(sample, f"sample.{suffix}")
    actual = sg.read_points(f"sample.{suffix}")
    names = [*DESIGN_COLUMNS, "time"]
    assert actual[names].to_dict("list") == sample[names].to_dict("list")
    assert set(actual["ogr_name" if suffix == "gpx" else "name"]) == {"=1+1 <&>"}
    assert actual.to_crs(sample.crs).distance(sample.geometry).max() < 1e-6


def test_csv_has_one_pair_of_coordinate_columns():
    sample = sg.draw_sample(sg.datasets.load_ames(), 10)
    sg.write_sample(sample, "sample.csv")
    expected = [
        *sample.columns.drop(["geometry", "Longitude", "Latitude"]),
        "longitude",
        "latitude",
    ]
    assert pd.read_csv("sample.csv").columns.tolist() == expected
    assert sg.read_points("sample.csv").geometry.tolist() == sample.geometry.tolist()


def test_gpx_waypoints_are_named_by_sample_id():
    run_command("sample 2020=cover.tif --size 12 -o sample.gpx")
    names = ElementTree.parse("sample.gpx").findall("{*}wpt/{*}name")
    assert [name.text for name in names] == [str(number) for number in range(1, 13)]


def test_sample_sizes_by_stratum_and_by_margin():
    run_command("sample cover.tif --strata cover --size 1=9,2=5,3=4 --seed 3 -o sizes.gpkg")
    expected = sg.draw_sample("cover.tif", {1: 9, 2: 5, 3: 4}, strata="cover", random_state=3)
    assert sg.read_points("sizes.gpkg").geometry.tolist() == expected.geometry.tolist()

    line = "sample cover.tif --strata cover --margin 30% --target-class 3 --expected-accuracy 0.9"
    assert "sample_size" in run_command(line)
    run_command(f"{line} -o planned.csv")
    plan = sg.plan_sample(
        "cover.tif", strata="cover", margin=0.3, target_class=3, expected_accuracy=0.9
    )
    counts = pd.read_csv("planned.csv")["stratum"].value_counts()
    assert counts.to_dict() == plan["sample_size"].to_dict()


def test_sample_from_polygons():
    boxes = [shapely.box(10, 47, 10.1, 47.1), shapely.box(10.1, 47, 10.3, 47.1)]
    gpd.GeoDataFrame({"owner": ["a", "b"]}, geometry=boxes, crs=4326).to_file("stands.gpkg")
    run_command("sample stands.gpkg --strata owner --size a=4,b=6 -o sample.csv")
    sample = sg.read_points("sample.csv")
    assert sample.within(boxes[0]).tolist() == (sample["stratum"] == "a").tolist()
    assert sample["stratum"].value_counts().to_dict() == {"a": 4, "b": 6}


def test_assess_compares_a_column_with_a_raster():
    sample = save_labeled_sample()
    output = run_command(
        "assess labeled.gpkg --reference code --mapped cover --mapped '<b>=other.tif' "
        "--level 90% --report report.html --plot matrix.svg --plot-kind matrix --tables all.csv"
    )
    assert "90% confidence" in output
    expected = sg.assess_map(sample, "code", {"cover": "cover", "<b>": "other.tif"}, level=0.9)
    differences = pd.read_csv("all.csv").query("table == 'differences'")
    np.testing.assert_allclose(differences[ESTIMATE_COLUMNS], expected.differences)
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 6
    assert "Error matrix of &lt;b&gt;" in page
    assert "Reference class" in Path("matrix.svg").read_text(encoding="utf-8")


def test_assess_with_class_names_and_nonresponse():
    sample = save_labeled_sample().iloc[1:]
    sg.write_sample(sample, "partial.csv")
    line = "assess partial.csv --reference label --mapped cover "
    line += "--classes '1=Forest,2=Open water,3=Prés'"
    assert "--nonresponse drop" in run_command(line, exit_code=2)
    run_command(f"{line} --nonresponse drop --tables all.csv")
    expected = sg.assess_map(sample, "label", "map_class", nonresponse="drop")
    areas = pd.read_csv("all.csv").query("table == 'areas'")
    np.testing.assert_allclose(areas[ESTIMATE_COLUMNS], expected.areas)


def test_assess_external_sample_without_locations():
    table = pd.DataFrame({"mapped": list("aaaabbbb"), "label": list("aaababbb")})
    table.to_csv("external.csv", index=False)
    run_command(
        "assess external.csv --reference label --mapped mapped --strata mapped "
        "--stratum-areas a=900,b=100 --tables all.csv --report report.html"
    )
    areas = pd.read_csv("all.csv").query("table == 'areas'")
    assert areas["estimate"].tolist() == pytest.approx([700, 300])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample cover.tif -o out.csv", "exactly one of --size and --margin"),
        ("sample cover.tif --size 9", "--size needs --output"),
        ("sample cover.tif --size many -o out.csv", "'many' in --size is not an integer"),
        ("sample cover.tif --strata cover --size 1=4,1=5 -o out.csv", "repeated label"),
        ("sample cover.tif --size 9 --level 0.9 -o out.csv", "--level has no effect"),
        ("sample cover.tif --size 9 --crs 4326 -o out.csv", "--crs has no effect on rasters"),
        ("sample cover.tif --size 9 -o out.shp", "suffix"),
        ("sample cover.tif --size 9 -o labeled.gpkg", "--overwrite"),
        ("assess labeled.gpkg --reference sample_id --mapped sample_id", "--kind classes"),
        ("assess labeled.gpkg --reference code --mapped covr", "neither a column nor a raster"),
        ("assess labeled.gpkg --reference code --mapped cover --mapped cover", "twice"),
        (
            "assess labeled.gpkg --reference code --mapped cover --tables out.csv "
            "--plot out.png --plot-kind pie",
            "--plot-kind pie",
        ),
    ],
)
def test_bad_input_writes_nothing(line, message):
    save_labeled_sample()
    assert message in run_command(line, exit_code=2)
    assert not list(Path().glob("out.*"))
