"""Parse option values, and read input files, saved splits and domains."""

import glob
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame

from splitgeo.base.atomic import validate_input_path
from splitgeo.base.column_names import is_degrees, list_location_candidates
from splitgeo.base.errors import InputError, import_optional
from splitgeo.base.values import Values
from splitgeo.cli.options import SourceOptions
from splitgeo.cli.shell import format_flag
from splitgeo.data.containers import take_rows, to_container
from splitgeo.data.locate import find_locations
from splitgeo.geo.crs import read_crs
from splitgeo.geo.locations import Locations
from splitgeo.io import wkb
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.formats import PARQUET_SUFFIXES, READABLE_SUFFIXES, is_internal_column
from splitgeo.io.geoparquet import read_parquet
from splitgeo.io.points.read import attach_locations, read_frame
from splitgeo.splits.api import read_splits
from splitgeo.splits.results import Splits

#: The fields of SourceOptions that are not keyword arguments of `read_frame`.
NON_READER_FIELDS = ("file", "crs", "drop_unlocated", "zone_column")


def is_partitioned(path: Path) -> bool:
    """Return whether `path` is a directory or a glob pattern."""
    path = path.expanduser()
    return path.is_dir() or (not path.exists() and glob.escape(str(path)) != str(path))


def validate_dask_options(**unsupported_options: object) -> None:
    """Raise InputError if any of `unsupported_options` is not None."""
    for name, value in unsupported_options.items():
        if value is not None:
            raise InputError(f"{format_flag(name)} cannot be used on Dask.", "Omit it.")


def read_source(source: SourceOptions) -> pd.DataFrame:
    """Read the input file, with a geometry column if it has locations."""
    options = {name: value for name, value in vars(source).items() if name not in NON_READER_FIELDS}
    if source.coords is not None:
        columns = parse_names(source.coords)
        options["coords"] = columns[0] if len(columns) == 1 else tuple(columns)
    if source.dtype is not None:
        pairs = [entry.rpartition("=") for entry in parse_names(source.dtype)]
        options["dtype"] = {name: type_name for name, _, type_name in pairs}
    table = read_frame(source.file, **options)
    has_location_options = source.coords or source.crs or source.zone_column
    if (
        has_location_options
        or isinstance(table, GeoDataFrame)
        or list_location_candidates(table.columns)
    ):
        return attach_locations(
            table,
            source.file,
            options["coords"],
            source.crs,
            bool(source.drop_unlocated),
            source.zone_column,
        )
    return table.reset_index(drop=True)


def read_for_splitting(
    source: SourceOptions,
) -> tuple[pd.DataFrame, Locations | None, ArrowTable | None]:
    """Return the input rows, their locations, and the Arrow table if its WKB was not decoded."""
    if source.file.suffix.lower() in PARQUET_SUFFIXES and not _list_reader_options(source):
        # Creating a shapely object per point takes longer than splitting and writing the rows.
        arrow_table = read_parquet(validate_input_path(source.file))
        locations = _read_point_locations(arrow_table)
        if locations is not None:
            attributes = arrow_table.table.drop_columns(list(arrow_table.geometry_crs))
            return ArrowTable(attributes).to_frame(), locations, arrow_table
    data = read_source(source)
    return data, find_locations(data), None


def _list_reader_options(source: SourceOptions) -> list[str]:
    """Return the names of the options in `source` that were passed."""
    return [name for name, value in vars(source).items() if name != "file" and value is not None]


def _read_point_locations(arrow_table: ArrowTable) -> Locations | None:
    """Return the locations of a table whose only geometry column is non-null points, else None."""
    if len(arrow_table.geometry_crs) != 1:
        return None
    if any(map(is_internal_column, arrow_table.table.column_names)):
        return None
    [(name, crs)] = arrow_table.geometry_crs.items()
    xy = wkb.decode_coordinates(arrow_table.table[name])
    if xy is None or np.isnan(xy).any():
        return None
    locations = Locations(xy, read_crs(crs), index=pd.RangeIndex(1, len(xy) + 1))
    locations.bounds  # noqa: B018 (Validates the coordinates, even if the scheme ignores them.)
    return locations


def read_saved_splits(source: SourceOptions) -> Splits:
    """Read the splits that splitgeo saved in the input file."""
    if names := _list_reader_options(source):
        raise InputError(
            f"{format_flag(names[0])} has no effect on saved splits, which store their metadata.",
            "Omit it. To audit external folds, add --fold-column.",
        )
    return read_splits(source.file)


def replace_columns(splits: Splits, y: str | None, groups: str | None) -> Splits:
    """Return `splits` with the target and groups replaced by the named columns, if not None."""
    if y is None and groups is None:
        return splits
    state = splits._state
    container = to_container(splits.data)
    names = {"y": y, "groups": groups}
    source_columns = {
        field: container.column(name, field) for field, name in names.items() if name is not None
    }
    columns = source_columns
    if state.source_rows is not None:
        columns = {field: take_rows(values, state.source_rows) for field, values in columns.items()}
    units = state.plan.units.with_table(replace(state.table, **columns))
    plan = replace(state.plan, units=units, strata=state.plan.strata if y is None else None)
    source_table = replace(state.source_table, **source_columns)
    return Splits(replace(state, plan=plan, source_table=source_table))


def parse_names(text: str) -> list[str]:
    """Split a comma-separated list."""
    return [name.strip() for name in text.split(",")]


def parse_numbers(parameter: str, text: str, number_type: type = float) -> list[Any]:
    """Parse `text`, the value of `parameter`, as a comma-separated list of `number_type`."""
    try:
        return list(map(number_type, parse_names(text)))
    except ValueError:
        noun = "integers" if number_type is int else "numbers"
        raise InputError(
            f"{format_flag(parameter, text)} is not a list of {noun}.",
            "Use a point as the decimal separator, and commas between numbers.",
        ) from None


def parse_int_or_text(text: str) -> int | str:
    """Return `text` as an integer if it is one. The method validates any other text."""
    return int(text) if text.removeprefix("-").isdecimal() else text


def parse_size(parameter: str, text: str) -> float:
    """Parse a fraction, a percentage or a row count.

    >>> [parse_size("test_size", text) for text in ("0.2", "20%", "20")]
    [0.2, 0.2, 20]
    """
    try:
        if text.endswith("%"):
            return float(text[:-1]) / 100
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(
            f"{format_flag(parameter, text)} is neither a fraction nor a row count.",
            "Write it like 0.2, 20% or 500.",
        ) from None


def parse_rasters(texts: list[str]) -> list[str] | dict[str, str]:
    """Parse paths and glob patterns into a list, or NAME=FILE pairs into a dict."""
    pairs = [text for text in texts if re.match(r"\w+=", text) and not _matches_files(text)]
    if pairs == texts:
        return dict(text.split("=", 1) for text in texts)
    if pairs:
        raise InputError(
            f"{pairs[0]} has the form NAME=FILE, but other rasters do not.",
            "Name all of them, or none.",
        )
    return [
        path for text in texts for path in ([text] if Path(text).exists() else parse_names(text))
    ]


def _matches_files(text: str) -> bool:
    return Path(text).exists() or bool(glob.glob(text, recursive=True))  # noqa: PTH207


def parse_class(text: str | None, y: Values | None) -> object:
    """Return the value of `y` that `text` represents, such as the integer 1 for "1"."""
    if text is None or y is None:
        return text
    for value in pd.Series(y).dropna().unique():
        if text in (str(value), str(value).removesuffix(".0")):
            return value
    return text


def read_domain(texts: list[str] | None, samples: object) -> object:
    """Resolve --domain to bounds, a table or rasters. `samples.crs` is the default CRS."""
    if not texts:
        return None
    path = Path(texts[0])
    if len(texts) == 1 and texts[0].count(",") == 3 and not path.suffix[1:2].isalpha():
        return tuple(parse_numbers("domain", texts[0]))
    if len(texts) > 1 or path.suffix.lower() not in READABLE_SUFFIXES:
        return parse_rasters(texts)
    table = read_frame(path)
    candidates = list_location_candidates(table.columns)
    is_geographic = any(is_degrees(names[0]) or names == (".geo",) for names in candidates)
    if isinstance(table, GeoDataFrame) or is_geographic:
        return attach_locations(table, path, None, None)
    if candidates:  # Like bounds, x and y columns are in the CRS of the samples.
        return attach_locations(table, path, None, getattr(samples, "crs", None) or "none")
    return table  # A domain in feature space needs no locations.


def connect_to_cluster(address: str | None) -> AbstractContextManager[object]:
    """Return a client of the Dask scheduler at `address`, or a null context if it is None."""
    if address is None:
        return nullcontext()
    return import_optional("distributed", "dask", "A cluster").Client(address)
