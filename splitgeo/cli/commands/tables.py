"""The extract and thin commands, which read a table and write a table."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

import splitgeo as sg
from splitgeo.base.errors import InputError, format_count
from splitgeo.cli import inputs, reports
from splitgeo.cli.options import SourceOptions
from splitgeo.cli.shell import print_message
from splitgeo.io.arrow_table import ArrowTable
from splitgeo.io.formats import READABLE_SUFFIXES
from splitgeo.io.splits.file_formats import FORMATS_BY_SUFFIX, write_arrow_table


def extract_to_file(
    source: SourceOptions,
    rasters: list[str],
    radius: str | None,
    per_cell: bool,
    categorical: str | None,
    fractions: bool,
    nodata: str | None,
    output: Path,
    overwrite: bool,
) -> None:
    """Write the input rows to `output`, with one added column per band."""
    if (
        source.file.suffix.lower() not in READABLE_SUFFIXES
        and Path(rasters[-1]).suffix.lower() in READABLE_SUFFIXES
    ):
        # The rasters were passed first, as in the Python API.
        table_path = Path(rasters[-1])
        rasters = [str(source.file), *rasters[:-1]]
        source = replace(source, file=table_path)
    reports.check_output(output, FORMATS_BY_SUFFIX, [source.file, *rasters], overwrite)
    table = sg.extract(
        inputs.parse_rasters(rasters),
        inputs.read_source(source),
        radius=radius,
        per_cell=per_cell,
        categorical=_parse_categorical(categorical),
        fractions=fractions,
        nodata=_parse_nodata(nodata),
    )
    _write_table(table, output, overwrite)


def _parse_categorical(text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [] if text in ("", "none") else inputs.parse_names(text)


def _parse_nodata(text: str | None) -> float | dict[str, float] | None:
    """Parse one value for all bands, or comma-separated BAND=VALUE pairs."""
    if text is None:
        return None
    try:
        if "=" not in text:
            return float(text)
        pairs = [pair.rsplit("=", 1) for pair in inputs.parse_names(text)]
        return {band.strip(): float(value) for band, value in pairs}
    except ValueError:
        raise InputError(
            f"--nodata {text} is neither a number nor a list of BAND=VALUE pairs.",
            "Write it as --nodata -32767, or as --nodata elevation=-32767,cover=0.",
        ) from None


def thin_to_file(
    source: SourceOptions,
    distance: str,
    groups: str | None,
    output: Path,
    overwrite: bool,
) -> None:
    """Write the rows that remain after spatial thinning to `output`."""
    reports.check_output(output, FORMATS_BY_SUFFIX, [source.file], overwrite)
    data = inputs.read_source(source)
    kept_rows = sg.thin(data, distance, groups=groups)
    print_message(f"Kept {len(kept_rows):,} of {format_count(len(data), 'row')}.")
    _write_table(data.iloc[kept_rows], output, overwrite)


def _write_table(table: pd.DataFrame, path: Path, overwrite: bool) -> None:
    write_arrow_table(
        path.expanduser(), ArrowTable.from_data(table.reset_index(drop=True)), overwrite
    )
    rows = format_count(len(table), "row")
    columns = format_count(table.shape[1], "column")
    print_message(f"Wrote {path}: {rows} and {columns}")
