"""Command-line options, in groups shared by commands. None means that an option was omitted."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer


def create_option(metavar: str | None, help: str, *flags: str) -> Any:
    """Create a typer option. Without `flags`, its flag is derived from the parameter name."""
    option = typer.Option(*flags, metavar=metavar, help=help, show_default=False)
    option.flags = flags  # Read by shell.wrap_command.
    return option


# typer does not resolve `type` aliases.
Text = str | None
Count = int | None

OutcomeOption = Annotated[Text, create_option("COLUMN", "The target, to compare between subsets.")]
GroupsOption = Annotated[
    Text, create_option("COLUMN", "Keep rows with equal values in one subset.")
]
DomainOption = Annotated[
    list[str] | None,
    create_option(
        "FILE|W,S,E,N",
        "The prediction domain: points, polygons, bounds or rasters. For several rasters, repeat "
        "the option or quote a glob pattern.",
    ),
]
OutputFileOption = Annotated[
    Path, create_option("FILE", "A .gpkg, .parquet or .csv file.", "--output", "-o")
]
SchedulerOption = Annotated[
    Text, create_option("ADDRESS", "Run on this Dask cluster. FILE must be Parquet.")
]
FocusOption = Annotated[Text, create_option("CLASS", "The class of interest, such as presence.")]
OverwriteOption = Annotated[bool, create_option(None, "Replace existing files.", "--overwrite")]
PlotOption = Annotated[
    Path | None, create_option("FILE", "Save a plot as .png, .pdf or .svg.", "--plot")
]


@dataclass
class SourceOptions:
    """The input file and the arguments of `read_points`."""

    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="GeoPackage, GeoParquet, Shapefile, GeoJSON, GPX, KML, CSV, a workbook or a zip.",
        ),
    ]
    coords: Annotated[Text, create_option("X,Y", "Coordinate columns, or one WKT column.")] = None
    crs: Annotated[
        Text, create_option("CODE", "The CRS, if the file declares none: EPSG:32610, or none.")
    ] = None
    layer: Annotated[Text, create_option("NAME", "The layer or sheet to read.")] = None
    decimal: Annotated[Text, create_option(".|,", "The decimal separator, if ambiguous.")] = None
    dayfirst: Annotated[
        bool | None, create_option(None, "How to parse 01/02/2024.", "--dayfirst/--monthfirst")
    ] = None
    encoding: Annotated[Text, create_option("NAME", "The text encoding, such as cp1252.")] = None
    sep: Annotated[Text, create_option("CHAR", "The field separator, if not detected.")] = None
    skiprows: Annotated[Count, create_option("N", "The number of rows above the header.")] = None
    dtype: Annotated[Text, create_option("A=TYPE,...", "Column types, such as plot=str.")] = None
    zone_column: Annotated[Text, create_option("COLUMN", "The UTM zone column, or none.")] = None
    drop_unlocated: Annotated[
        bool | None, create_option(None, "Drop rows with no location.", "--drop-unlocated")
    ] = None


@dataclass
class SpatialOptions:
    """The blocks and buffer of `Spatial`."""

    hex: Annotated[Text, create_option("LENGTH", "Blocks: hexagons of this width.")] = None
    square: Annotated[Text, create_option("LENGTH", "Blocks: squares of this width.")] = None
    hex_across: Annotated[Count, create_option("N", "Blocks: N hexagons across.")] = None
    square_across: Annotated[Count, create_option("N", "Blocks: N squares across.")] = None
    checkerboard: Annotated[Text, create_option("LENGTH", "Blocks: a checkerboard.")] = None
    h3: Annotated[Text, create_option("LENGTH|0-15", "Blocks: H3 cells.")] = None
    clusters: Annotated[Count, create_option("N", "Blocks: N clusters of rows.")] = None
    regions: Annotated[Text, create_option("FILE", "Blocks: the polygons in a file.")] = None
    blocks: Annotated[Text, create_option("COLUMN", "Blocks: the values of a column.")] = None
    order: Annotated[Text, create_option("rows|snake", "The numbering of grid cells.")] = None
    origin: Annotated[Text, create_option("X,Y", "The grid origin, in the data's CRS.")] = None
    algorithm: Annotated[Text, create_option("kmeans|ward", "The clustering algorithm.")] = None
    cluster_on: Annotated[
        Text, create_option("A,B,...", "Cluster on these columns instead of location.")
    ] = None
    buffer: Annotated[
        Text,
        create_option(
            "LENGTH|overlap",
            "Exclude training rows within this distance of, or overlapping, test rows.",
        ),
    ] = None
    test_radius: Annotated[
        Text, create_option("LENGTH", "Expand each test set by this radius before buffering.")
    ] = None
    trim: Annotated[Text, create_option("train|test", "The subset that the buffer trims.")] = None
    distance: Annotated[
        Text, create_option("planar|geodesic", "Override the distance metric of the CRS.")
    ] = None


#: For each option that creates blocks: the class name, and the parameter that takes its value.
BLOCK_CLASSES = {
    "hex": ("HexGrid", "size"),
    "square": ("SquareGrid", "size"),
    "hex_across": ("HexGrid", "n_across"),
    "square_across": ("SquareGrid", "n_across"),
    "checkerboard": ("Checkerboard", "size"),
    "h3": ("H3Grid", "size"),
    "clusters": ("Clusters", "n_clusters"),
    "regions": ("Regions", "polygons"),
}


@dataclass
class SamplingOptions:
    """Stratification, grouping and the seed, which all split commands accept."""

    stratify: Annotated[
        Text, create_option("A,B,...", "Stratify by the target, or by several columns.")
    ] = None
    strata: Annotated[
        Text, create_option("N|classes", "Bin the --stratify column, or treat it as classes.")
    ] = None
    outcome: OutcomeOption = None
    groups: GroupsOption = None
    seed: Annotated[Count, create_option("N", "The random seed. Default: 0.")] = None
    resplit: Annotated[
        bool,
        create_option(None, "FILE is a saved split: split only its training rows.", "--resplit"),
    ] = False


@dataclass
class MethodOptions:
    """Options of both holdouts and folds, named after the methods' parameters."""

    n_repeats: Annotated[Count, create_option("N", "The number of repeats.", "--repeats")] = None
    assign: Annotated[
        Text, create_option("HOW", "Assignment: balanced (the default), random or systematic.")
    ] = None
    test_size: Annotated[
        Text, create_option("FRACTION|N", "The test size: 0.25 (the default), 25% or a row count.")
    ] = None
    features: Annotated[
        Text, create_option("A,B,...", "The feature columns, or geometry, or all.")
    ] = None
    domain: DomainOption = None
    focus: FocusOption = None
    time: Annotated[
        Text,
        create_option(
            "COLUMN", "Test on later times; with blocks or groups, at new locations too."
        ),
    ] = None
    gap: Annotated[
        Text, create_option("WINDOW", "The unused period before the test set, such as 2 or 30D.")
    ] = None


@dataclass
class HoldoutOptions:
    """Options of the holdout command only."""

    validation_size: Annotated[
        Text, create_option("FRACTION|N", "The size of a validation set, for tuning.")
    ] = None
    metric: Annotated[Text, create_option("NAME", "euclidean, gower, or a scipy metric.")] = None
    objective: Annotated[
        Text, create_option("NAME", "For max-dissimilarity: min, mean, sum or max.")
    ] = None
    start: Annotated[Text, create_option("N,...", "Zero-based rows to select first.")] = None
    select: Annotated[
        Text, create_option("train|test", "The subset that max-dissimilarity selects.")
    ] = None
    scale: Annotated[
        bool | None,
        create_option(None, "Whether to standardize the features.", "--scale/--no-scale"),
    ] = None
    subsample: Annotated[Count, create_option("N", "For optisim: candidates per step.")] = None
    min_distance: Annotated[
        float | None,
        create_option("NUMBER", "For optisim: the minimum distance between selections."),
    ] = None


@dataclass
class FoldOptions:
    """Options of the folds command only."""

    n_splits: Annotated[Count, create_option("N", "The fold count. Default: 10.", "--folds")] = None
    initial: Annotated[
        Text, create_option("WINDOW", "The training window: 5 distinct times, or 90D.")
    ] = None
    horizon: Annotated[Text, create_option("WINDOW", "The test window.")] = None
    step: Annotated[Text, create_option("WINDOW", "The offset between successive splits.")] = None
    fixed_window: Annotated[
        bool | None,
        create_option(None, "Whether the training window slides or grows.", "--sliding/--growing"),
    ] = None
    time_folds: Annotated[
        Count, create_option("N", "Assign the values of --time to N folds, ignoring their order.")
    ] = None
    goal: Annotated[Text, create_option("map|transfer", "Use the recommended scheme.")] = None
    min_train: Annotated[
        float | None, create_option("FRACTION", "For nndm: the minimum training set size.")
    ] = None
    max_fold_share: Annotated[
        float | None, create_option("FRACTION", "For knndm: the maximum fold size.")
    ] = None


@dataclass
class OutputOptions:
    """The output files of the split commands."""

    output: Annotated[
        Path | None, create_option("FILE", "Save as .gpkg, .parquet or .csv.", "--output", "-o")
    ] = None
    map: Annotated[
        Path | None, create_option("FILE", "Save a map as .png, .pdf, .svg or .html.")
    ] = None
    map_kind: Annotated[Text, create_option("KIND", "The plot kind, such as panels.")] = None
    basemap: Annotated[
        bool,
        create_option(
            None, "Add web tiles. This sends the map's extent to their server.", "--basemap"
        ),
    ] = False
    id: Annotated[Text, create_option("COLUMN", "An id column, to match reordered rows.")] = None
    blind: Annotated[Text, create_option("A,B,...", "Blank these columns in test rows.")] = None
    form: Annotated[Text, create_option("wide|long", "One column per split, or lists.")] = None
    prefix: Annotated[Text, create_option("TEXT", "A prefix for the added column names.")] = None
    overwrite: OverwriteOption = False


LevelOption = Annotated[Text, create_option("FRACTION", "The confidence level. Default: 0.95.")]


@dataclass
class DesignOptions:
    """The arguments of `plan_sample` and `draw_sample`."""

    sample_size: Annotated[
        Text, create_option("N|A=N,...", "The total sample size, or one per stratum.", "--size")
    ] = None
    strata: Annotated[
        Text, create_option("NAME|FILE", "Stratify by a band, a column or a file of polygons.")
    ] = None
    method: Annotated[
        Text, create_option("NAME", "pivotal (spatially balanced; default), random or systematic.")
    ] = None
    features: Annotated[
        Text, create_option("A,B,...", "Also balance on these bands or columns.")
    ] = None
    seed: Annotated[Count, create_option("N", "The random seed. Default: 0.")] = None
    margin: Annotated[
        Text,
        create_option(
            "FRACTION",
            "Plan the sizes for this half-width of overall accuracy, or relative half-width of "
            "the area of --target-class.",
        ),
    ] = None
    expected_accuracy: Annotated[
        Text, create_option("FRACTION|A=FRACTION,...", "For --margin: the user's accuracies.")
    ] = None
    target_class: Annotated[
        Text, create_option("CLASS", "For --margin: the class whose area is to be estimated.")
    ] = None
    level: LevelOption = None


@dataclass
class AssessmentOptions:
    """The arguments of `assess_map`."""

    reference: Annotated[str, create_option("COLUMN", "The reference labels or observed values.")]
    mapped: Annotated[
        list[str],
        create_option(
            "COLUMN|RASTER",
            "The map. Repeat it to compare maps, optionally as NAME=COLUMN or NAME=RASTER.",
        ),
    ]
    strata: Annotated[
        Text, create_option("COLUMN", "For an external sample: the stratum of each unit.")
    ] = None
    stratum_areas: Annotated[
        Text, create_option("A=AREA,...", "For an external sample: the area of each stratum.")
    ] = None
    finite_population: Annotated[
        bool, create_option(None, "--stratum-areas are counts of units.", "--finite-population")
    ] = False
    kind: Annotated[
        Text, create_option("classes|continuous", "The type of map, if it is ambiguous.")
    ] = None
    classes: Annotated[
        Text, create_option("A,B,...", "Classes that the map lacks, or CODE=NAME for each class.")
    ] = None
    nonresponse: Annotated[
        Text, create_option("error|drop", "How to treat missing labels and rows. Default: error.")
    ] = None
    level: LevelOption = None
    interval: Annotated[Text, create_option("score|wald", "The interval. Default: score.")] = None


@dataclass
class AssessmentOutputOptions:
    """The output files of the assess command."""

    report: Annotated[
        Path | None, create_option("FILE", "Save the tables and plots as one .html file.")
    ] = None
    tables: Annotated[
        Path | None, create_option("FILE", "Save all estimates, unrounded, as one .csv file.")
    ] = None
    plot: PlotOption = None
    plot_kind: Annotated[
        Text, create_option("KIND", "areas, matrix, observed, sample or errors.")
    ] = None
    overwrite: OverwriteOption = False
