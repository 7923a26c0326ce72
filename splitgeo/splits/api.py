"""The public functions that create and read splits. They select the backend."""

from os import PathLike
from pathlib import Path
from typing import Any

from splitgeo.base.errors import InputError, InputTypeError, import_optional
from splitgeo.core.blocking import Blocks
from splitgeo.data.containers import is_dask_frame
from splitgeo.data.table import Table
from splitgeo.methods.sklearn_adapter import as_splitter
from splitgeo.split_state import SplitState
from splitgeo.splits.results import Split, Splits


def make_splits(
    data: Any, method: Any, *, y: Any = None, groups: Any = None, geometry: Any = None
) -> Splits:
    """Apply a splitting scheme to data.

    Args:
        data: A GeoDataFrame, GeoSeries, DataFrame or array. It is never modified. A Dask frame
            gives `DaskSplits`, whose subsets are Dask frames; `y`, `groups` and `geometry` must
            then be column names.
        method: A splitgeo or scikit-learn splitter.
        y: The target, as a column name or an array, for stratification and the summary.
        groups: A column name or an array. Rows with the same value stay in one subset.
        geometry: Locations that are not in `data`: a GeoSeries, or an (n, 2) array with x first.

    See also:
        `initial_split` for one split, `recommend` to choose a scheme, and `evaluate`.

    Examples:
        >>> import splitgeo as sg
        >>> folds = sg.make_splits(range(6), sg.KFold(2, assign="systematic"))
        >>> folds[0].test
        array([0, 2, 4])
    """
    if is_dask_frame(data):
        from splitgeo.distributed.planning import plan_splits
        from splitgeo.distributed.results import DaskSplits

        state = plan_splits(data, method, y, groups, geometry)
        return DaskSplits(state)  # type: ignore[return-value]
    return Splits(SplitState.from_splitter(Table.from_data(data, y, groups, geometry), method))


def initial_split(
    data: Any, method: Any, *, y: Any = None, groups: Any = None, geometry: Any = None
) -> Split:
    """Make a single split that holds out a test set.

    Args:
        data: As for `make_splits`.
        method: A splitter that gives one split, such as `Holdout` or `Spatial(Holdout(), ...)`.
        y: As for `make_splits`.
        groups: As for `make_splits`.
        geometry: As for `make_splits`.

    See also:
        `Split.resplit` for folds of its training rows.
    """
    if isinstance(method, Blocks):  # The hint of `as_splitter` would suggest KFold.
        raise InputTypeError(
            f"{method!r} is not a splitter: it defines blocks, but does not select a test set.",
            f"Pass Spatial(Holdout(), blocks={method!r}).",
        )
    n_splits = as_splitter(method).known_n_splits()
    if n_splits in (None, 1):
        splits = make_splits(data, method, y=y, groups=groups, geometry=geometry)
        n_splits = len(splits)
        if n_splits == 1:
            return splits[0]
    raise InputError(
        f"initial_split needs a method that gives one split, but {method!r} gives {n_splits:,}.",
        "Use Holdout, or make_splits(...)[0] for the first of them.",
    )


def read_splits(path: str | PathLike[str], data: Any = None, *, id: str | None = None) -> Splits:
    """Read the splits that `to_file` saved, with their blocks, buffer, groups and target.

    Args:
        path: A GeoPackage, GeoParquet or CSV file that splitgeo wrote, or the directory that it
            wrote for a Dask frame, which gives `DaskSplits`.
        data: The rows to apply the splits to. They must be those that were split, in the same
            order, but may have additional columns. The default is the file's rows.
        id: A column by which to match rows in any order. A repeated id takes its plot's role. The
            default is the `id` that the file was saved with, if any.

    See also:
        `Splits.to_file`, and `read_points` for other files.

    Examples:
        >>> import pathlib, tempfile, pandas as pd, splitgeo as sg
        >>> plots = pd.DataFrame({"plot": ["007", "008", "009", "010"]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "folds.csv")
        ...     sg.make_splits(plots, sg.KFold(2, assign="systematic")).to_file(path, id="plot")
        ...     read_splits(path, plots[::-1])[0].test_data["plot"].tolist()
        ['009', '007']
    """
    if isinstance(path, str | PathLike) and Path(path).expanduser().is_dir():
        import_optional("dask.dataframe", "dask", "Reading a directory of splits")
        from splitgeo.distributed.results import DaskSplits
        from splitgeo.distributed.saved_splits import load_directory

        state = load_directory(Path(path).expanduser(), data, id)
        return DaskSplits(state)  # type: ignore[return-value]
    from splitgeo.io.splits.reading import load_split_state

    return Splits(load_split_state(path, data, id))
