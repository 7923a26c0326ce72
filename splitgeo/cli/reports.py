"""Validate output paths, print results and save figures."""

import glob
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from splitgeo.base.atomic import validate_output_path, write_atomically
from splitgeo.base.errors import InputError
from splitgeo.base.number_format import format_number
from splitgeo.cli.shell import print_message
from splitgeo.splits.formatting import MAX_SPLITS_SHOWN
from splitgeo.splits.results import InMemorySplitResult, Splits

IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
LINE_WIDTH = 100

#: Writes a rendered figure to a path.
type FigureWriter = Callable[[Path], None]


def check_output(
    path: Path | None,
    suffixes: Collection[str],
    input_paths: Iterable[str | Path | None],
    overwrite: bool,
) -> None:
    """Raise InputError, before any work, if `path` is unwritable or overlaps `input_paths`."""
    if path is not None:
        check_not_input(path, input_paths)
        validate_output_path(path, suffixes, overwrite)


def check_not_input(path: Path, input_paths: Iterable[str | Path | None]) -> None:
    """Raise InputError if `path` is an input, contains one, or is inside one."""
    target = path.expanduser().resolve()
    for text in map(str, filter(None, input_paths)):
        for input_path in _expand_paths(text):
            is_same = target.exists() and input_path.samefile(target)
            if is_same or target in input_path.parents or input_path in target.parents:
                raise InputError(
                    f"{path} would replace or change {text}, which is being read.",
                    "Choose another output path.",
                )


def _expand_paths(text: str) -> set[Path]:
    """Return the existing paths in a path, a glob pattern, a comma-separated list or NAME=FILE."""
    candidates = {text, *text.split(","), text.partition("=")[2]} - {""}
    patterns = {str(Path(candidate).expanduser()) for candidate in candidates}
    names = set(patterns)
    for pattern in patterns:
        names.update(glob.glob(pattern, recursive=True))  # noqa: PTH207
    return {Path(name).resolve() for name in names if Path(name).exists()}


def print_summary(splits: Splits) -> None:
    """Print the repr of `splits`, then the target and distance statistics of the splits in it."""
    print_message(repr(splits[0] if len(splits) == 1 else splits))
    if not isinstance(splits, Splits):  # On Dask, a summary would need another pass over the data.
        return
    counts = ["train", "test", "validation", "buffered", "unused"]
    repr_columns = ["repeat", "fold", "strata", "rows_outside_block", *counts]
    repr_columns += [f"{role}_share" for role in counts]
    table = splits[:MAX_SPLITS_SHOWN].summary().drop(columns=repr_columns, errors="ignore")
    if "min_distance" in table:
        table["min_distance"] = table["min_distance"].map(splits._state.locations.format)  # type: ignore[union-attr]
    if table.shape[1]:
        print_message(f"\n{format_table(table.reset_index())}")


def format_table(table: pd.DataFrame) -> str:
    """Format `table` for a terminal, wrapped at LINE_WIDTH."""
    return table.to_string(
        index=False,
        line_width=LINE_WIDTH,
        float_format=format_number,
    )


def render_map(
    splits: InMemorySplitResult, path: Path, kind: str | None = None, basemap: bool = False
) -> FigureWriter:
    """Render a static map, or an interactive one if `path` ends in .html. Nothing is written."""
    if path.suffix.lower() != ".html":
        return render_plot(splits, kind=kind or "auto", basemap=basemap)
    from splitgeo.plotting import web

    if isinstance(splits, Splits):
        row_count = splits._state.source_table.n_rows
        max_splits = max(1, min(web.MAX_SPLITS, web.MAX_CELLS // row_count))
        if len(splits) > max_splits:
            print_message(f"The map shows the first {max_splits:,} of the {len(splits):,} splits.")
            splits = splits[:max_splits]
    page = splits.explore(tiles=basemap)
    return lambda target: page.save(str(target))


def report_result(result: object, plot_path: Path | None, overwrite: bool) -> None:
    """Print `result`, and save its plot if `plot_path` is not None."""
    print_message(repr(result))
    if plot_path is not None:
        save_figure(render_plot(result), plot_path, overwrite)


def save_figure(writer: FigureWriter, path: Path, overwrite: bool) -> None:
    """Write a figure to `path` atomically."""
    with write_atomically(path.expanduser(), overwrite) as temporary_path:
        writer(temporary_path)
    print_message(f"Wrote {path}")


def render_plot(result: Any, **options: object) -> Callable[[Path | BinaryIO], None]:
    """Render `result.plot(**options)`. Nothing is written."""
    import matplotlib

    matplotlib.use("Agg")  # Needs no display.
    import matplotlib.pyplot as plt

    axes = result.plot(**options)
    figure = getattr(axes, "flat", [axes])[0].get_figure()
    plt.close(figure)
    return lambda target: figure.savefig(target, dpi=200, bbox_inches="tight")
