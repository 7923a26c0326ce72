"""The demo command: random and spatial folds on house prices, then a forest map and its totals."""

import glob
import textwrap
from importlib.util import find_spec
from pathlib import Path

import geopandas as gpd
import matplotlib
import pandas as pd
import typer

import splitgeo as sg
from splitgeo.base.atomic import validate_output_path, write_atomically
from splitgeo.base.errors import InputError
from splitgeo.cli import reports
from splitgeo.datasets.forest import PREDICTORS

TARGET = "Sale_Price"
FEATURES = ["Gr_Liv_Area", "Lot_Area", "Full_Bath", "Year_Built", "Longitude", "Latitude"]
BLOCK_SIZE = "1.2 km"
BUFFER = "200 m"
MAP_FILES = ("split.png", "random-folds.png", "spatial-folds.png", "spatial-panels.png")
TOTALS_FILES = ("totals.gpkg", "totals.png")
OUTPUT_FILES = (*MAP_FILES, "folds.gpkg", *TOTALS_FILES, "biomass.tif", "biomass.png")
PLOT_COUNT = 500
CELLS_ACROSS = 250
DISTRICT_COUNT = 8


def run_demo(output_directory: Path, overwrite: bool = False) -> None:
    """Print the scores of both examples, and write their maps to `output_directory`."""
    output_directory = output_directory.expanduser()
    if output_directory.is_file():
        raise InputError(f"{output_directory} is a file.", "Pass a directory to -o.")
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in OUTPUT_FILES:
        validate_output_path(output_directory / name, [Path(name).suffix], overwrite)
    rasters = None
    if find_spec("rioxarray"):
        sg.datasets.write_forest(
            output_directory, PLOT_COUNT, n_across=CELLS_ACROSS, overwrite=overwrite
        )
        rasters = f"{glob.escape(str(output_directory / 'predictors'))}/*.tif"
    matplotlib.use("Agg")
    _compare_folds(output_directory)
    _map_biomass(output_directory, rasters)


def _compare_folds(output_directory: Path) -> None:
    from sklearn.ensemble import RandomForestRegressor

    sales = sg.datasets.load_ames()
    blocks = sg.HexGrid(BLOCK_SIZE)
    typer.echo(f"{len(sales):,} house sales in Ames, Iowa (De Cock 2011). First, a test set:\n")
    holdout = sg.Spatial(sg.Holdout(0.2, stratify=True), blocks=blocks, buffer=BUFFER)
    split = sg.initial_split(sales, holdout, y=TARGET)
    typer.echo(repr(split))
    typer.echo("\nA random forest for the price, cross-validated on the training rows:\n")

    train = split.train_data
    spatial_scheme = sg.Spatial(sg.KFold(5), blocks=blocks, buffer=BUFFER)
    random_folds = sg.make_splits(train, sg.KFold(5), y=TARGET)
    spatial_folds = sg.make_splits(train, spatial_scheme, y=TARGET)
    model = RandomForestRegressor(60, max_features=0.5, min_samples_leaf=2, random_state=0)
    errors = []
    rows = []
    for name, folds in (
        ("random folds", random_folds),
        (f"{BLOCK_SIZE} hexagons, {BUFFER} buffer", spatial_folds),
    ):
        result = sg.evaluate(
            model, train[FEATURES], train[TARGET], cv=folds, scoring=["rmse", "r2"]
        )
        scores = result.pooled
        errors.append(scores["rmse"])
        min_distance = folds.summary()["min_distance"].min()
        rows.append([name, f"${errors[-1]:,.0f}", f"{scores['r2']:.2f}", f"{min_distance:.0f} m"])
    header = ["scheme", "RMSE", "R2", "nearest training row"]
    typer.echo(reports.format_table(pd.DataFrame(rows, columns=header)))
    _print_paragraph(
        f"The spatial folds' error is {errors[1] / errors[0]:.2f} times that of the random folds. "
        "Random folds test on houses whose neighbours the model has seen. Spatial folds ask how it "
        "does in a part of town that it has not."
    )

    maps = (split, "map"), (random_folds, "map"), (spatial_folds, "map"), (spatial_folds, "panels")
    for (splits, kind), name in zip(maps, MAP_FILES, strict=True):
        path = output_directory / name
        reports.save_figure(reports.render_map(splits, path, kind), path, overwrite=True)
    spatial_folds.to_file(output_directory / "folds.gpkg", overwrite=True)
    typer.echo(f"Wrote {output_directory / 'folds.gpkg'}")


def _map_biomass(output_directory: Path, rasters: str | None) -> None:
    """Fit a model to plots and map its predictions, on a point grid if `rasters` is None."""
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.metrics import root_mean_squared_error

    from splitgeo.data.locate import locate_points
    from splitgeo.plotting.canvas import draw_value_map

    _print_paragraph(
        f"Next, a map of biomass from {PLOT_COUNT} clustered plots in a simulated forest."
    )
    if rasters:
        domain = rasters
        plots = sg.extract(rasters, sg.read_points(output_directory / "plots.csv"))
    else:
        domain = sg.datasets.make_forest(CELLS_ACROSS**2, sampling="regular")
        plots = sg.datasets.make_forest(PLOT_COUNT, sampling="clustered")
    folds = sg.make_splits(plots, sg.recommend(plots, goal="map", domain=domain))
    model = RandomForestRegressor(40, max_features=0.5, min_samples_leaf=3, random_state=0)
    X = plots[list(PREDICTORS)]
    result = sg.evaluate(model, X, plots["biomass"], cv=folds, domain=domain, scoring="rmse")
    typer.echo(result)
    reference = sg.datasets.make_forest(10_000, sampling="regular")
    rmse = root_mean_squared_error(reference["biomass"], result.model.predict(reference[X.columns]))
    _print_paragraph(
        f"A simulation can be checked: on 10,000 fresh plots, the RMSE is {rmse:.1f} t/ha."
    )
    # Polygons on rasters need exactextract, which is optional.
    population = domain if find_spec("exactextract") else reference
    _report_totals(output_directory, result, population, reference)

    label = "Predicted biomass (t/ha)"
    if rasters:
        raster_path = output_directory / "biomass.tif"
        ax = sg.plot_raster(result.predict(domain, path=raster_path, overwrite=True), label=label)
        typer.echo(f"Wrote {raster_path}")
    else:
        predictions = result.predict(domain)["prediction"]
        ax = draw_value_map(locate_points(domain), predictions, label=label)
        _print_paragraph('To read and write GeoTIFFs, install splitgeo\'s "raster" extra.')
    image_path = output_directory / "biomass.png"
    figure = ax.figure.figure
    reports.save_figure(lambda path: figure.savefig(path, dpi=200), image_path, overwrite=True)


def _report_totals(
    output_directory: Path, result: sg.Evaluation, domain: object, reference: gpd.GeoDataFrame
) -> None:
    """Print the biomass of each district beside its mean in `reference`, and write the table."""
    from matplotlib import pyplot

    districts = sg.datasets.make_districts(DISTRICT_COUNT)
    totals = result.estimate_totals(domain, districts)
    true_means = reference.sjoin(districts).groupby("district")["biomass"].mean()
    table = pd.DataFrame(
        {
            "plots": totals["plot_count"],
            "map": totals["mapped_mean"],
            "estimate": totals["mean"],
            "low": totals["mean_low"],
            "high": totals["mean_high"],
            "truth": true_means,
        }
    )
    table = table.round().astype(int)
    if isinstance(domain, str):  # A point grid has row counts, not hectares.
        table["total (Mt)"] = (totals["total"] / 1e6).map("{:.1f}".format)
        table["margin"] = totals["relative_margin"].map("{:.0%}".format)
    typer.echo("Biomass by district (t/ha), with 95% confidence intervals:\n")
    typer.echo(reports.format_table(table.reset_index()) + "\n")

    table_path, image_path = (output_directory / name for name in TOTALS_FILES)
    with write_atomically(table_path, overwrite=True) as temporary_path:
        totals.to_file(temporary_path, layer="totals")
    typer.echo(f"Wrote {table_path}")
    figure = pyplot.figure(figsize=(9.5, 4.2), layout="compressed")
    left, right = figure.subplots(1, 2, gridspec_kw={"wspace": 0.08})
    sg.plot_totals(totals, label="Biomass (t/ha)", ax=left)
    sg.plot_totals(totals, "intervals", label="Biomass (t/ha), with 95% interval", ax=right)
    reports.save_figure(lambda path: figure.savefig(path, dpi=200), image_path, overwrite=True)


def _print_paragraph(text: str) -> None:
    typer.echo(f"\n{textwrap.fill(text, reports.LINE_WIDTH)}\n")
