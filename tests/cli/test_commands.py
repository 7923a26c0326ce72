import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from typer.testing import CliRunner

import splitgeo as sg
from splitgeo.cli.app import app

PLOTS = sg.datasets.make_forest(150).to_crs(4326)[["geometry"]]
PLOTS = PLOTS.assign(
    plot=[f"{number:03}" for number in range(150)],
    stand=np.arange(150) // 5,
    year=2000 + np.arange(150) % 6,
    present=np.arange(150) % 3 // 2,
    biomass=np.random.default_rng(0).gamma(3, 50, 150),
    slope=np.random.default_rng(1).uniform(0, 40, 150),
)
BOUNDS = tuple(PLOTS.total_bounds.round(1).tolist())
WEST, SOUTH, EAST, NORTH = BOUNDS
HALVES = gpd.GeoSeries(
    [shapely.box(-180, -89, (WEST + EAST) / 2, 89), shapely.box(WEST, -89, 180, 89)], crs=4326
)
HEX = sg.HexGrid("15km")
CELLS = pd.DataFrame({"biomass": np.arange(40) * 20, "slope": np.arange(40) % 7 * 10})
FEATURES = {"features": ["biomass", "slope"]}


@pytest.fixture(autouse=True)
def _use_directory_with_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PLOTS.to_parquet("plots.parquet")
    table = PLOTS.drop(columns="geometry")
    table.assign(lon=PLOTS.geometry.x, lat=PLOTS.geometry.y).to_csv("plots.csv", index=False)
    table.to_csv("table.csv", index=False)
    CELLS.to_csv("cells.csv", index=False)
    HALVES.to_frame("geometry").to_parquet("halves.parquet")


def run_command(line, exit_code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def list_roles(splits):
    return [(split.train.tolist(), split.roles.tolist()) for split in splits]


def build_kfold(n_splits=10, **spatial_options):
    return sg.Spatial(sg.KFold(n_splits), **spatial_options)


EQUIVALENT_SCHEMES = [
    ("folds --hex 15km --buffer 1km", build_kfold(blocks=HEX, buffer="1km")),
    ("folds --square 15km --order snake", build_kfold(blocks=sg.SquareGrid("15km", order="snake"))),
    ("folds --hex-across 6", build_kfold(blocks=sg.HexGrid(n_across=6))),
    (
        f"folds --square-across 6 --origin {WEST},{SOUTH}",
        build_kfold(blocks=sg.SquareGrid(n_across=6, origin=(WEST, SOUTH))),
    ),
    ("folds --checkerboard 15km", build_kfold(2, blocks=sg.Checkerboard("15km"))),
    ("folds --h3 5", build_kfold(blocks=sg.H3Grid(resolution=5))),
    ("folds --h3 15km", build_kfold(blocks=sg.H3Grid("15km"))),
    (
        "folds --clusters 12 --algorithm ward --cluster-on biomass,slope",
        build_kfold(blocks=sg.Clusters(12, algorithm="ward", **FEATURES)),
    ),
    ("folds --regions halves.parquet --folds 2", build_kfold(2, blocks=sg.Regions(HALVES))),
    (
        "folds --blocks stand --buffer 1km --trim test",
        build_kfold(blocks="stand", buffer="1km", trim="test"),
    ),
    ("folds --test-radius 2km --distance geodesic", build_kfold(test_radius="2km")),
    (
        "folds --folds 3 --repeats 2 --assign random --seed 5 --stratify biomass --strata 3",
        sg.KFold(3, n_repeats=2, assign="random", random_state=5, stratify=3),
    ),
    ("folds --method leave-one-out --groups stand", sg.Grouped(sg.LeaveOneOut(), by="stand")),
    ("folds --method twinning --features biomass,slope", sg.TwinningKFold(10, **FEATURES)),
    (f"folds --method nndm --domain {WEST},{SOUTH},{EAST},{NORTH}", sg.NNDM(BOUNDS)),
    (
        f"folds --method knndm --folds 3 --domain {WEST},{SOUTH},{EAST},{NORTH}",
        sg.KNNDM(BOUNDS, 3),
    ),
    (
        "folds --time year --initial 2 --gap 1 --growing",
        sg.TimeSlices(2, time="year", gap=1, fixed_window=False),
    ),
    (
        "folds --hex 15km --folds 3 --time year --test-size 0.3",
        sg.SpaceTime(build_kfold(3, blocks=HEX), sg.TimeHoldout(0.3, time="year")),
    ),
    (
        "holdout --test-size 20% --validation-size 15 --hex 15km",
        sg.Spatial(sg.Holdout(0.2, validation_size=15), blocks=HEX),
    ),
    ("holdout --time year", sg.TimeHoldout(time="year")),
    ("holdout --method time --gap 3", sg.TimeHoldout(gap=3)),
    (
        "holdout --method max-dissimilarity --features geometry --start 3,4 --objective sum"
        " --select test",
        sg.MaxDissimilarity(features="geometry", start=[3, 4], objective="sum", select="test"),
    ),
    (
        "holdout --method kennard-stone --features biomass,slope --no-scale",
        sg.KennardStone(scale=False, **FEATURES),
    ),
    (
        "holdout --method optisim --features biomass,slope --subsample 3",
        sg.OptiSim(subsample=3, **FEATURES),
    ),
    (
        "holdout --method twinning --features biomass,slope --start 2",
        sg.Twinning(start=2, **FEATURES),
    ),
    (
        "folds --groups stand --folds 3 --time year --time-folds 3",
        sg.SpaceTime(sg.Grouped(sg.KFold(3), by="stand"), sg.Grouped(sg.KFold(3), by="year")),
    ),
    ("folds --folds 3 --stratify present,year", sg.KFold(3, stratify=["present", "year"])),
    (
        "holdout --stratify present --outcome biomass",
        sg.Holdout(stratify=["present"]),
    ),
    (
        "folds --method knndm --folds 3 --domain halves.parquet --stratify biomass --strata 2",
        sg.KNNDM(HALVES, 3, stratify=2),
    ),
    ("holdout --method knndm --domain halves.parquet", sg.KNNDM(HALVES, test_size=0.25)),
    (
        "folds --method knndm --folds 3 --domain cells.csv --features biomass,slope",
        sg.KNNDM(CELLS, 3, **FEATURES),
    ),
    ("folds --method nndm --domain cells.csv --features biomass,slope", sg.NNDM(CELLS, **FEATURES)),
    (
        "holdout --method kennard-stone --features biomass,slope --metric canberra",
        sg.KennardStone(metric="canberra", **FEATURES),
    ),
    ("bootstrap --hex 15km --resamples 3", sg.Spatial(sg.Bootstrap(3), blocks=HEX)),
]


@pytest.mark.parametrize(
    ("line", "scheme"), EQUIVALENT_SCHEMES, ids=[line for line, _ in EQUIVALENT_SCHEMES]
)
def test_options_match_the_python_api(line, scheme):
    assert "of 150 rows" in run_command(f"{line} plots.parquet -o out.parquet")
    expected = sg.make_splits(PLOTS, scheme, y="biomass")
    saved = sg.read_splits("out.parquet", PLOTS)
    assert list_roles(saved) == list_roles(expected)
    assert np.array_equal(saved._state.plan.picks, expected._state.plan.picks)


@pytest.mark.parametrize("suffix", ["gpkg", "parquet", "csv"])
@pytest.mark.parametrize("data", [PLOTS[::-1].set_index("plot"), PLOTS[["geometry"]][::2]])
def test_undecoded_points_round_trip(suffix, data):
    data.to_parquet("in.parquet", write_covering_bbox=True)
    run_command(f"folds in.parquet --hex 15km -o out.{suffix}")
    before = sg.read_points("in.parquet")
    after = sg.read_splits(f"out.{suffix}").data
    pd.testing.assert_frame_equal(after, before, check_like=True)
    assert after.crs == before.crs
    assert len(sg.read_splits(f"out.{suffix}", data)) == 10


def test_a_table_needs_no_locations():
    assert "test: 1" in run_command("folds table.csv --stratify present -o out.csv")
    assert pd.read_csv("out.csv").groupby("fold")["present"].sum().tolist() == [5] * 10


def test_blinded_holdout_can_be_resplit():
    run_command("holdout plots.csv --hex 15km --blind biomass --id plot -o split.gpkg")
    run_command(
        "folds split.gpkg --resplit --folds 3 --stratify present --groups stand -o inner.csv"
    )
    outer = sg.read_splits("split.gpkg")[0]
    inner = sg.read_splits("inner.csv")
    assert outer.test_data["biomass"].isna().all()
    assert sorted(np.concatenate([fold.test for fold in inner])) == outer.train.tolist()
    assert "--resplit" in run_command("folds split.gpkg --hex 15km -o again.csv", 2)
    run_command("folds split.gpkg --hex 15km --prefix cv_ -o again.csv")
    assert {"role", "block", "cv_block", "cv_fold"} < set(pd.read_csv("again.csv"))
    assert len(sg.read_splits("again.csv")) == 10


@pytest.mark.parametrize(
    ("name", "start"), [("a.png", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.html", b"<!doctype html")]
)
def test_maps_are_written(name, start):
    assert f"Wrote {name}" in run_command(
        f"folds plots.csv --hex 15km --buffer 1km --folds 3 --map {name}"
    )
    assert Path(name).read_bytes().lower().startswith(start.lower())


def test_a_warning_is_one_plain_message():
    output = run_command("holdout plots.csv --buffer 12km")
    assert output.count("Warning: The buffer of 12 km removes") == 1
    assert "--hex" in output
    assert ".py" not in output


def test_audit_exits_with_1_on_a_leak():
    run_command("folds plots.csv --hex 15km --buffer 2km --folds 3 -o folds.gpkg")
    run_command("audit folds.gpkg --min-distance 2km --plot audit.png")
    assert Path("audit.png").exists()
    assert "5 km" in run_command("audit folds.gpkg --min-distance 5km", 1)
    assert "group" in run_command("audit folds.gpkg --groups stand", 1)


@pytest.mark.parametrize(
    "make_labels", [lambda n: n % 3, lambda n: np.where(n % 3, "Train", "Test")]
)
def test_audit_accepts_external_folds(make_labels):
    rows = pd.read_csv("plots.csv")
    rows.assign(good=make_labels(rows["stand"]), bad=make_labels(rows.index)).to_csv(
        "external.csv", index=False
    )
    run_command("audit external.csv --fold-column good --groups stand")
    assert "group" in run_command("audit external.csv --fold-column good,bad --groups stand", 1)


def test_range_matches_the_python_api():
    output = run_command("range plots.csv --column biomass,slope --plot range.png")
    assert repr(sg.autocorrelation_range(PLOTS, ["biomass", "slope"])) in output
    assert Path("range.png").exists()


@pytest.mark.parametrize("goal", ["map", "transfer"])
def test_the_recommended_command_makes_the_recommended_folds(goal):
    output = run_command(f"recommend plots.parquet --goal {goal} --outcome present --focus 1")
    run_command(output.splitlines()[-1].removeprefix("  splitgeo "))
    scheme = sg.recommend(PLOTS, goal=goal, y="present", focus=1)
    assert list_roles(sg.read_splits("folds.gpkg")) == list_roles(
        sg.make_splits(PLOTS, scheme, y="present")
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("folds absent.csv", "absent.csv does not exist"),
        ("folds absent.csv -o table.csv", "Pass --overwrite"),
        ("folds absent.csv --map nowhere/a.png", "directory nowhere does not exist"),
        ("folds absent.csv --map a.doc", "Use one of '.png'"),
        ("folds plots.csv -o plots.csv --overwrite", "is being read"),
        ("folds plots.csv --regions halves.parquet -o ./halves.parquet --overwrite", "being read"),
        ("folds plots.csv --goal map --domain cells.csv -o cells.csv --overwrite", "being read"),
        ("folds *.parquet -o halves.parquet --overwrite", "being read"),
        ("folds . -o folds.parquet", "being read"),
        ("extract plots.csv a.tif -o plots.csv --overwrite", "being read"),
        ("thin plots.csv --distance 1km -o plots.csv --overwrite", "being read"),
        ("folds plots.csv --groups size=3", "--groups size=3 is not a column"),
        ("folds plots.csv --time year --time-folds 3", "blocks or --groups"),
        ("folds plots.csv --time year --time-folds 9 --groups stand", "--time-folds 9 is not"),
        ("holdout plots.csv --method time --groups stand", "without --method"),
        ("folds plots.csv --h3 1", "Use --h3 "),
        ("folds plots.csv --basemap", "without --map"),
        ("folds plots.csv --blind biomass", "--blind has no effect without -o"),
        ("folds plots.csv --hex 900km", "Use --hex "),
        ("folds plots.csv --clusters 3", "Use --clusters 10"),
        ("folds plots.csv --time year --initial 90D", "dates with --time."),
        ("folds plots.csv --stratify slope --strata many", "--strata many"),
        ("folds plots.csv --hex 25km --h3 5", "--hex and --h3"),
        ("folds plots.csv --hex 25kn", "--hex 25kn is not a length"),
        ("folds plots.csv --buffer 6400", "as in --buffer 6.4km"),
        ("folds plots.csv --folds 1", "--folds 1 is not allowed"),
        ("folds plots.csv --groups Stand", "--groups Stand is not a column of the data"),
        ("folds plots.csv --stratify biomas", "Did you mean 'biomass'"),
        ("folds plots.csv --strata 3", "without --stratify"),
        ("folds plots.csv --method leave-one-out --folds 3", "--folds has no effect"),
        ("folds plots.csv --method knndm", "needs --domain"),
        ("folds plots.csv --method knndm --domain a,b,c,d", "not a list of numbers"),
        ("folds plots.csv --method lottery", "--method lottery is not known"),
        ("folds plots.csv --algorithm ward", "--algorithm has no effect"),
        ("folds plots.csv --goal map --hex 5km", "--hex has no effect with --goal"),
        ("folds plots.csv --coords lat,lon", "Use --coords lon,lat"),
        ("folds plots.csv --coords lon,lat,year", "--coords lon,lat,year is not one column name"),
        ("folds plots.csv --resplit", "contains no splits"),
        ("folds table.csv --hex 5km", "--coords X,Y"),
        ("holdout plots.csv --test-size 0,2", "Write it like 0.2"),
        ("holdout plots.csv --test-size 1.5", "--test-size 1.5 is neither"),
        ("audit plots.csv", "--fold-column"),
        ("audit plots.csv --fold-column folds", "--fold-column folds is not a column"),
        ("range plots.csv --column height", "--column height"),
        ("recommend plots.csv --goal mapping", "--goal mapping is not known"),
        ("demo -o plots.csv", "is a file"),
    ],
)
def test_input_errors_are_two_lines_and_name_flags(line, message):
    before = sorted(Path().iterdir())
    output = run_command(line, 2)
    assert output.startswith("Error: ")
    assert message in output
    assert len(output.splitlines()) == 2
    assert sorted(Path().iterdir()) == before


def run_with_import_trace(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "splitgeo", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return process.stdout, {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


def test_help_has_examples_and_imports_nothing_heavy():
    output, modules = run_with_import_trace("folds", "--help")
    assert "splitgeo folds plots.csv --hex 25km" in output
    assert "typer" in modules
    assert not modules & {"numpy", "pandas", "rich"}


def test_splitting_imports_no_models_or_plots():
    _, modules = run_with_import_trace(
        "folds", "plots.parquet", "--hex", "15km", "-o", "out.parquet"
    )
    assert "numba" in modules
    assert not modules & {"sklearn", "matplotlib", "scipy.stats"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("holdout plots.csv --time year --hex 25km --test-size 100", "--test-size 100 counts rows"),
        ("holdout plots.csv --map m.png --map-kind picks", "--map-kind picks"),
        ("folds plots.csv --clusters 12 --cluster-on nope", "--cluster-on nope"),
        ("folds plots.csv --assign systematic --seed 3", "--seed has no effect"),
        ("folds taken.csv --hex 15km", "--prefix cv_"),
    ],
)
def test_input_errors_write_no_file(line, message):
    pd.read_csv("plots.csv").assign(Block=1).to_csv("taken.csv", index=False)
    assert message in run_command(f"{line} -o out.gpkg", 2)
    assert not Path("out.gpkg").exists()


def test_a_web_map_of_too_many_splits_shows_the_first(monkeypatch):
    monkeypatch.setattr("splitgeo.plotting.web.MAX_SPLITS", 3)
    assert "first 3 of the 150" in run_command(
        "folds plots.csv --method leave-one-out --map m.html"
    )


def test_a_column_of_train_and_validation_can_be_audited():
    labels = np.where(np.arange(150) < 100, "train", "validation")
    pd.read_csv("plots.csv").assign(subset=labels).to_csv("subsets.csv", index=False)
    assert "1 split: no leaks" in run_command("audit subsets.csv --fold-column subset")


@pytest.mark.parametrize("suffix", ["gpkg", "parquet"])
def test_blinding_a_saved_file_drops_its_strata(suffix):
    run_command(f"holdout plots.parquet --stratify present -o split.{suffix}")
    run_command(
        f"holdout split.{suffix} --prefix new_ --stratify present --blind present -o blind.csv"
    )
    assert "splitgeo_stratum" not in pd.read_csv("blind.csv")


def test_user_text_is_not_converted_to_flags():
    Path("odd.csv").write_text("lon,lat\n1,2\nsize=3,n_splits=4")
    assert "Row 3 has 'size=3' for 'lon'" in run_command("folds odd.csv", 2)


def test_unlocated_rows_can_be_dropped():
    Path("missing.csv").write_text(Path("plots.csv").read_text() + "150,1,2000,0,1.5,1.5,,\n")
    assert "with --drop-unlocated." in run_command("folds missing.csv", 2)
    output = run_command("folds missing.csv --drop-unlocated")
    assert "Warning: Dropped 1 row" in output
    assert "of 150 rows" in output


def test_internal_error_exits_with_3(monkeypatch):
    monkeypatch.setattr("splitgeo.cli.inputs.read_source", lambda source: 1 / 0)
    assert "ZeroDivisionError" in run_command("audit plots.csv --fold-column stand", 3)


def test_a_web_map_has_tiles_only_on_request():
    for name, extra_flags in ("plain", ""), ("tiled", "--basemap"):
        run_command(f"holdout plots.csv --map {name}.html {extra_flags}")
        assert ("{z}" in Path(f"{name}.html").read_text()) == bool(extra_flags)


def test_leave_one_out_tests_only_the_focus_class():
    run_command(
        "folds plots.csv --method leave-one-out --outcome present --focus 1 --buffer 1km -o a.gpkg"
    )
    tested = [fold.test.item() for fold in sg.read_splits("a.gpkg")]
    assert tested == np.flatnonzero(PLOTS["present"]).tolist()


def test_chips_that_merely_touch_are_kept():
    corners = np.arange(0, 100, 5)
    chips = gpd.GeoDataFrame(geometry=shapely.box(corners, 0, corners + 10, 10))
    chips.to_parquet("chips.parquet")
    run_command("folds chips.parquet --method leave-one-out --buffer overlap -o folds.gpkg")
    assert sg.read_splits("folds.gpkg")[7].buffered.tolist() == [6, 8]
    run_command("audit folds.gpkg")


def test_audit_compares_features():
    run_command("folds plots.parquet --folds 3 -o folds.gpkg")
    expected = sg.audit(sg.read_splits("folds.gpkg"), domain=CELLS, **FEATURES)
    output = run_command("audit folds.gpkg --domain cells.csv --features biomass,slope")
    assert repr(expected).splitlines()[3] in output


@pytest.mark.parametrize("suffix", ["gpkg", "parquet", "csv"])
def test_thin_matches_the_python_api(suffix):
    run_command(f"thin plots.csv --distance 10km --groups present -o kept.{suffix}")
    kept = sg.read_points(f"kept.{suffix}")
    expected = sg.thin(PLOTS, "10km", groups="present")
    assert 0 < len(kept) < 150
    assert kept["plot"].tolist() == PLOTS["plot"][expected].tolist()


@pytest.fixture
def _rasters():
    """Write two rasters whose values are the longitude and latitude of each cell."""
    grid = rasterio.Affine(0.02, 0, WEST - 1, 0, -0.02, NORTH + 1)
    size = {"width": 250, "height": 250, "count": 1, "dtype": "float64"}
    steps = np.arange(0.01, 5, 0.02)
    centers = np.meshgrid(WEST - 1 + steps, NORTH + 1 - steps)
    for name, values in zip(("east", "north"), centers, strict=True):
        with rasterio.open(f"{name}.tif", "w", crs=4326, transform=grid, **size) as file:
            file.write(values, 1)


@pytest.mark.usefixtures("_rasters")
@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("plots.csv east.tif north.tif", ["east", "north"]),
        ("*.tif plots.parquet --radius 15m", ["east", "north"]),
        ("plots.csv a=east.tif b=north.tif", ["a", "b"]),
    ],
)
def test_extract_adds_a_column_for_each_band(arguments, names):
    run_command(f"extract {arguments} -o out.gpkg")
    actual = sg.read_points("out.gpkg")
    assert actual["plot"].equals(PLOTS["plot"])
    assert actual[names].to_numpy() == pytest.approx(PLOTS.get_coordinates().to_numpy(), abs=0.011)


@pytest.mark.usefixtures("_rasters")
def test_rasters_are_all_named_or_none_is():
    assert "Name all of them" in run_command("extract plots.csv e=east.tif north.tif -o out.csv", 2)


@pytest.mark.usefixtures("_rasters")
def test_pattern_with_an_equals_sign_is_not_a_named_raster(tmp_path):
    (tmp_path / "year=2020").mkdir()
    (tmp_path / "east.tif").rename(tmp_path / "year=2020" / "east.tif")
    run_command("extract plots.csv year=*/east.tif north.tif -o out.csv")
    assert {"east", "north"} <= set(pd.read_csv("out.csv"))


@pytest.mark.usefixtures("_rasters")
def test_polygons_become_pixels_that_stay_together():
    corners = PLOTS.get_coordinates().to_numpy()[:12].T
    gpd.GeoSeries(shapely.box(*corners, *(corners + 0.06)), crs=4326).to_file("training.gpkg")
    assert "108 rows" in run_command("extract training.gpkg east.tif --per-cell -o pixels.parquet")
    output = run_command("recommend pixels.parquet --goal map --groups polygon")
    run_command(output.splitlines()[-1].removeprefix("  splitgeo "))
    assert (sg.read_points("folds.gpkg").groupby("polygon")["fold"].nunique() == 1).all()


@pytest.mark.usefixtures("_rasters")
@pytest.mark.parametrize("domain", ["*.tif", "east.tif,north.tif", "east.tif --domain north.tif"])
def test_rasters_are_a_domain(domain):
    run_command(f"folds plots.parquet --method knndm --folds 3 --domain {domain} -o out.parquet")
    expected = sg.make_splits(PLOTS, sg.KNNDM("*.tif", 3))
    assert list_roles(sg.read_splits("out.parquet")) == list_roles(expected)


@pytest.mark.parametrize("arguments", ["parts", "parts/*.parquet", "parts --scheduler"])
def test_directory_is_split_on_dask(arguments):
    Path("parts").mkdir()
    for number in range(3):
        PLOTS[50 * number :][:50].to_parquet(f"parts/{number}.parquet")
    with ExitStack() as stack:
        if arguments.endswith("scheduler"):
            options = {"processes": False, "dashboard_address": "127.0.0.1:0"}
            options |= {"protocol": "tcp", "host": "127.0.0.1"}
            cluster = pytest.importorskip("distributed").LocalCluster(n_workers=1, **options)
            arguments += f" {stack.enter_context(cluster).scheduler_address}"
        run_command(f"folds {arguments} --hex 15km --buffer 2km --folds 3 -o out.parquet")
    expected = sg.make_splits(PLOTS, build_kfold(3, blocks=HEX, buffer="2km"))
    actual = pd.read_parquet("out.parquet").sort_values("plot")
    assert actual["role_1"].tolist() == expected[1].roles.tolist()
    run_command("audit out.parquet --min-distance 2km")


def test_resplit_of_a_directory_excludes_its_test_rows():
    run_command("holdout plots*.parquet --hex 15km -o outer.parquet")
    assert "--resplit" in run_command("folds outer.parquet --hex 15km", 2)
    run_command(
        "folds outer.parquet --resplit --hex 15km --folds 3 --stratify present -o inner.parquet"
    )
    outer, inner = map(pd.read_parquet, ("outer.parquet", "inner.parquet"))
    tested = inner["plot"][inner["fold"].notna()]
    assert sorted(tested) == sorted(outer["plot"][outer["role"] == "train"])
    assert "No Parquet files" in run_command("folds none*.parquet --hex 15km", 2)


def test_a_note_does_not_repeat_a_warning():
    west, south, east, north = sg.read_points("plots.csv").total_bounds
    width = east - west
    bounds = f"{east + width},{south},{east + 2 * width},{north}"
    output = run_command(f"folds plots.csv --method knndm --folds 3 --domain={bounds}")
    assert output.count("holds none of the samples") == 1
    assert "See the warning above." in output
