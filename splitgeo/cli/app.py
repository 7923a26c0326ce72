"""Command signatures and help texts. Each command imports its implementation when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from splitgeo import __version__
from splitgeo.cli.options import (
    AssessmentOptions,
    AssessmentOutputOptions,
    Count,
    DesignOptions,
    DomainOption,
    FocusOption,
    FoldOptions,
    GroupsOption,
    HoldoutOptions,
    MethodOptions,
    OutcomeOption,
    OutputFileOption,
    OutputOptions,
    OverwriteOption,
    PlotOption,
    SamplingOptions,
    SchedulerOption,
    SourceOptions,
    SpatialOptions,
    Text,
    create_option,
)
from splitgeo.cli.shell import EXIT_LEAKAGE, wrap_command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"splitgeo {__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Split and resample geospatial data, with spatial blocks and buffers.

    \b
    Examples:
      splitgeo demo
      splitgeo extract plots.csv predictors/*.tif -o plots.gpkg
      splitgeo holdout plots.gpkg --hex 25km --buffer 6.4km --test-size 0.2 -o split.gpkg
      splitgeo folds plots.csv --hex 25km --buffer 6.4km --folds 10 --map folds.html
      splitgeo audit folds.gpkg --min-distance 5km
      splitgeo sample cover.tif --strata cover --size 500 -o sample.gpkg
      splitgeo assess sample.gpkg --reference label --mapped cover --report report.html
    """


@app.command("holdout")
@wrap_command
def run_holdout(
    spatial: SpatialOptions,
    sampling: SamplingOptions,
    output: OutputOptions,
    method_options: MethodOptions,
    holdout_options: HoldoutOptions,
    source: SourceOptions,
    method: Annotated[
        Text,
        create_option(
            "NAME",
            "random (the default), max-dissimilarity, kennard-stone, optisim, twinning, knndm "
            "or time.",
        ),
    ] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Create a train/test split.

    \b
    Examples:
      splitgeo holdout plots.gpkg --hex 25km --buffer 6.4km --test-size 0.2 \\
          --stratify forested -o split.gpkg --map split.png
      splitgeo holdout spectra.csv --method kennard-stone --features b1,b2,b3 -o split.csv
      splitgeo holdout plots.csv --time year --blind biomass -o for_modeller.csv
    """
    from splitgeo.cli.commands.split import split_file
    from splitgeo.cli.schemes import HOLDOUT_METHODS, SchemeSpec

    arguments = vars(method_options) | vars(holdout_options)
    spec = SchemeSpec(HOLDOUT_METHODS, method, arguments, spatial, sampling)
    split_file(source, spec, output, scheduler)


@app.command("folds")
@wrap_command
def run_folds(
    spatial: SpatialOptions,
    sampling: SamplingOptions,
    output: OutputOptions,
    fold_options: FoldOptions,
    method_options: MethodOptions,
    source: SourceOptions,
    method: Annotated[
        Text,
        create_option("NAME", "kfold (the default), leave-one-out, twinning, nndm, knndm or time."),
    ] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Create cross-validation folds.

    \b
    Examples:
      splitgeo folds plots.csv --hex 25km --buffer 6.4km --folds 10 --groups plot_id \\
          -o folds.gpkg --map folds.html
      splitgeo folds split.gpkg --resplit --clusters 20 --folds 5 -o inner.gpkg
      splitgeo folds plots.gpkg --method knndm --domain forest.gpkg -o folds.gpkg
      splitgeo folds plots.csv --time year --initial 5 --horizon 2 -o slices.csv
      splitgeo folds shots/ --hex 25km --buffer 3km -o folds.parquet
    """
    from splitgeo.cli.commands.split import split_file
    from splitgeo.cli.schemes import FOLD_METHODS, SchemeSpec

    arguments = vars(method_options) | vars(fold_options)
    spec = SchemeSpec(FOLD_METHODS, method, arguments, spatial, sampling)
    split_file(source, spec, output, scheduler)


@app.command("bootstrap")
@wrap_command
def run_bootstrap(
    spatial: SpatialOptions,
    sampling: SamplingOptions,
    output: OutputOptions,
    source: SourceOptions,
    n_resamples: Annotated[
        Count, create_option("N", "The number of resamples. Default: 25.", "--resamples")
    ] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Resample rows, groups or blocks with replacement.

    \b
    Examples:
      splitgeo bootstrap plots.gpkg --hex 25km --resamples 200 -o draws.parquet --map draws.png
      splitgeo bootstrap plots.csv --groups stand --form wide -o for_r.csv
    """
    from splitgeo.cli.commands.split import split_file
    from splitgeo.cli.schemes import BOOTSTRAP_METHODS, SchemeSpec

    spec = SchemeSpec(BOOTSTRAP_METHODS, None, {"n_resamples": n_resamples}, spatial, sampling)
    split_file(source, spec, output, scheduler)


@app.command("audit")
@wrap_command
def run_audit(
    source: SourceOptions,
    min_distance: Annotated[
        Text, create_option("LENGTH", "Report training rows within this distance of a test row.")
    ] = None,
    fold_column: Annotated[
        Text, create_option("A,B,...", "For external splits: columns of fold or train/test labels.")
    ] = None,
    groups: GroupsOption = None,
    outcome: OutcomeOption = None,
    domain: DomainOption = None,
    focus: FocusOption = None,
    features: Annotated[
        Text, create_option("A,B,...", "Compare with --domain on these feature columns.")
    ] = None,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    scheduler: SchedulerOption = None,
) -> None:
    """Check splits for data leakage, and exit with 1 if any is found.

    \b
    Examples:
      splitgeo audit folds.gpkg --min-distance 5km
      splitgeo audit external.csv --fold-column fold --groups plot_id --domain forest.gpkg
    """
    from splitgeo.cli import reports
    from splitgeo.cli.commands.diagnostics import audit_file

    reports.check_output(plot, reports.IMAGE_SUFFIXES, [source.file, *(domain or ())], overwrite)
    result = audit_file(
        source,
        min_distance=min_distance,
        fold_column=fold_column,
        groups=groups,
        outcome=outcome,
        domain=domain,
        focus=focus,
        features=features,
        scheduler=scheduler,
    )
    reports.report_result(result, plot, overwrite)
    if not result.ok:
        raise typer.Exit(EXIT_LEAKAGE)


@app.command("range")
@wrap_command
def run_range(
    column: Annotated[str, create_option("A,B,...", "The target, residuals or features.")],
    source: SourceOptions,
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Estimate the range of spatial autocorrelation.

    \b
    Example:
      splitgeo range plots.gpkg --column biomass --plot variogram.png
    """
    import splitgeo as sg
    from splitgeo.cli import inputs, reports

    reports.check_output(plot, reports.IMAGE_SUFFIXES, [source.file], overwrite)
    result = sg.autocorrelation_range(inputs.read_source(source), inputs.parse_names(column))
    reports.report_result(result, plot, overwrite)


@app.command("recommend")
@wrap_command
def run_recommend(
    goal: Annotated[
        str, create_option("map|transfer", "To map the sampled area, or to predict in a new one.")
    ],
    source: SourceOptions,
    outcome: OutcomeOption = None,
    domain: DomainOption = None,
    focus: FocusOption = None,
    groups: GroupsOption = None,
) -> None:
    """Recommend a cross-validation scheme, and print its command.

    \b
    Examples:
      splitgeo recommend plots.gpkg --goal map --domain forest.gpkg
      splitgeo recommend plots.gpkg --goal transfer --outcome biomass
    """
    from splitgeo.cli.commands.diagnostics import print_recommendation

    print_recommendation(source, goal, outcome, domain, focus, groups)


@app.command("extract")
@wrap_command
def run_extract(
    source: SourceOptions,
    rasters: Annotated[
        list[str],
        typer.Argument(metavar="RASTER...", help="Files or glob patterns, or NAME=FILE for each."),
    ],
    output: OutputFileOption,
    radius: Annotated[Text, create_option("LENGTH", "Average over circles of this radius.")] = None,
    per_cell: Annotated[
        bool, create_option(None, "Write one row per cell in each polygon.", "--per-cell")
    ] = False,
    categorical: Annotated[
        Text, create_option("A,B,...", "The categorical bands, or none.")
    ] = None,
    fractions: Annotated[
        bool, create_option(None, "Add the valid fraction and the class fractions.", "--fractions")
    ] = False,
    nodata: Annotated[
        Text, create_option("VALUE", "An undeclared nodata value, or BAND=VALUE,... for each band.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Extract raster values at points or over polygons.

    \b
    Examples:
      splitgeo extract plots.csv predictors/*.tif --radius 15m -o plots.gpkg
      splitgeo extract training.gpkg landsat.tif --per-cell -o pixels.parquet
    """
    from splitgeo.cli.commands.tables import extract_to_file

    extract_to_file(
        source, rasters, radius, per_cell, categorical, fractions, nodata, output, overwrite
    )


@app.command("thin")
@wrap_command
def run_thin(
    source: SourceOptions,
    distance: Annotated[str, create_option("LENGTH", "The minimum distance between kept rows.")],
    output: OutputFileOption,
    groups: Annotated[Text, create_option("COLUMN", "Thin each group separately.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Thin clustered records to a minimum distance.

    \b
    Example:
      splitgeo thin occurrences.zip --drop-unlocated --distance 10km --groups species -o kept.csv
    """
    from splitgeo.cli.commands.tables import thin_to_file

    thin_to_file(source, distance, groups, output, overwrite)


@app.command("sample")
@wrap_command
def run_sample(
    design: DesignOptions,
    source: SourceOptions,
    rasters: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RASTER...]", help="More rasters, if FILE is a raster."),
    ] = None,
    output: Annotated[
        Path | None,
        create_option("FILE", "A .gpkg, .csv, .gpx or .parquet file.", "--output", "-o"),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw a probability sample from rasters, polygons or a table of points.

    FILE may also be a raster, a quoted pattern or NAME=FILE. With --margin and no --output, only
    the planned sample sizes are printed.

    \b
    Examples:
      splitgeo sample cover=map.tif --strata cover --size 500 -o sample.gpkg
      splitgeo sample cover=map.tif --strata cover --size 1=300,2=100,3=100 -o sample.csv
      splitgeo sample cover=map.tif --strata cover --margin 2% --expected-accuracy 0.85
      splitgeo sample forest.gpkg --size 60 --method systematic -o plots.gpx
    """
    from splitgeo.cli.commands.survey import sample_to_file

    sample_to_file(source, rasters or [], design, output, overwrite)


@app.command("assess")
@wrap_command
def run_assess(
    options: AssessmentOptions, output: AssessmentOutputOptions, source: SourceOptions
) -> None:
    """Estimate a map's accuracy and class areas from a labeled probability sample.

    \b
    Examples:
      splitgeo assess sample.gpkg --reference label --mapped cover --report report.html
      splitgeo assess sample.xlsx --reference label --mapped old=2020.tif --mapped new=2024.tif
      splitgeo assess external.csv --reference label --mapped cover --strata cover \\
          --stratum-areas forest=9200,other=800 --plot areas.png --tables estimates.csv
    """
    from splitgeo.cli.commands.survey import assess_file

    assess_file(source, options, output)


@app.command("demo")
@wrap_command
def run_demo(
    output_directory: Annotated[
        Path, create_option("DIRECTORY", "Default: splitgeo-demo.", "--output", "-o")
    ] = Path("splitgeo-demo"),
    overwrite: OverwriteOption = False,
) -> None:
    """Compare random and spatial folds on house sales, then map a simulated forest.

    \b
    Example:
      splitgeo demo -o maps
    """
    from splitgeo.cli.commands import demo

    demo.run_demo(output_directory, overwrite)
