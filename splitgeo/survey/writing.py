"""`write_sample`, which saves a sample in the formats that GIS, spreadsheets and GPS units read."""

import os
import re
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from splitgeo.base.atomic import validate_output_path, write_atomically
from splitgeo.base.column_names import is_degrees, list_location_candidates
from splitgeo.base.errors import InputError, InputTypeError, format_values
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.splits.file_formats import FORMATS_BY_SUFFIX, write_arrow_table
from splitgeo.io.vector import GPX_EXTENSION_PREFIX
from splitgeo.survey.columns import SAMPLE_ID

SAMPLE_SUFFIXES = (*FORMATS_BY_SUFFIX, ".gpx")
#: Coordinates that differ by less than about 0.1 mm are equal.
TOLERANCE_DEGREES = 1e-9


def write_sample(
    sample: pd.DataFrame, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Save a sample with its design columns, so that `read_points` reads it with no options.

    GeoPackage and GeoParquet keep the CRS. CSV and GPX hold WGS 84 coordinates. A CSV gets
    `longitude` and `latitude` columns, and other columns that a reader would take for the location
    get the prefix `source_`. A GPX waypoint is named by its `sample_id`, and has the columns as
    extensions, with `_` for each character that XML does not allow in a name.

    Args:
        sample: The result of `draw_sample`, with any added columns. Its index is not saved.
        path: A .gpkg, .csv, .gpx or .parquet file.
        overwrite: Whether to replace an existing file.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> import splitgeo as sg
        >>> points = gpd.points_from_xy([10.5], [47.25], crs=4326)
        >>> with TemporaryDirectory() as directory:
        ...     path = Path(directory, "sample.gpx")
        ...     sg.write_sample(gpd.GeoDataFrame({"sample_id": [1]}, geometry=points), path)
        ...     sg.read_points(path)
          name  sample_id            geometry
        0    1          1  POINT (10.5 47.25)
    """
    if not isinstance(sample, pd.DataFrame):
        raise InputTypeError(
            f"sample is a {type(sample).__name__}, not a DataFrame.",
            "Pass the result of draw_sample, then the path.",
        )
    path = validate_output_path(path, SAMPLE_SUFFIXES, overwrite)
    sample = sample.reset_index(drop=True)
    suffix = path.suffix.lower()
    if suffix == ".gpx":
        _write_gpx(sample, path, overwrite)
        return
    if suffix == ".csv" and _has_georeferenced_points(sample):
        sample = _to_coordinate_table(sample)
    write_arrow_table(path, ArrowTable.from_data(sample), overwrite)


def _has_georeferenced_points(sample: pd.DataFrame) -> bool:
    if not isinstance(sample, gpd.GeoDataFrame) or sample.crs is None:
        return False
    return not sample.crs.is_engineering and bool((sample.geom_type == "Point").all())


def _to_coordinate_table(sample: gpd.GeoDataFrame) -> pd.DataFrame:
    """Replace the geometry with longitude and latitude columns, the only location candidates."""
    points = sample.geometry.to_crs(4326)
    coordinates = {"longitude": points.x, "latitude": points.y}
    table = pd.DataFrame(sample.drop(columns=sample.geometry.name))
    candidates = list_location_candidates(table.columns)
    conflicts = {name for names in candidates for name in names if not is_degrees(name)}
    for name in table.columns:
        axis = str(name).lower()  # A GIS ignores the case of column names.
        if axis not in coordinates:
            continue
        values = pd.to_numeric(table[name], errors="coerce").astype(float)
        if np.allclose(values, coordinates[axis], rtol=0, atol=TOLERANCE_DEGREES):
            table = table.drop(columns=name)
        else:
            conflicts.add(name)
    table = table.rename(columns={name: f"source_{name}" for name in conflicts})
    return table.assign(**coordinates)


def _write_gpx(sample: pd.DataFrame, path: Path, overwrite: bool) -> None:
    import pyogrio

    if not _has_georeferenced_points(sample) or SAMPLE_ID not in sample:
        raise InputError(
            f"{path.name} needs point geometries with a CRS, and a column {SAMPLE_ID!r}.",
            "Save this table as .gpkg or .csv.",
        )
    table = pd.DataFrame(sample.drop(columns=sample.geometry.name))
    tags = pd.Index([re.sub(r"^(?=\d)|\W", "_", str(name)) for name in table.columns])
    if tags.has_duplicates:
        names = table.columns[tags.duplicated(keep=False)]
        raise InputError(
            f"The columns {format_values(names)} would have the same name in GPX.", "Rename one."
        )
    # As text, because GDAL would round floats to 15 decimals. The prefix keeps a column such as
    # "time" out of the standard GPX element.
    fields = table.astype("string").set_axis(GPX_EXTENSION_PREFIX + tags, axis=1)
    fields.insert(0, "name", sample[SAMPLE_ID].astype("string"))
    waypoints = gpd.GeoDataFrame(fields, geometry=sample.geometry.to_crs(4326).array)
    with write_atomically(path, overwrite) as temporary_path:
        options = {"GPX_USE_EXTENSIONS": "YES"}
        pyogrio.write_dataframe(waypoints, temporary_path, "waypoints", dataset_options=options)
