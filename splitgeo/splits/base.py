"""The backend-independent members of `Split`, `Splits`, `DaskSplit` and `DaskSplits`."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import pandas as pd

from splitgeo.base.errors import InputError, format_count
from splitgeo.base.messages import Message, Option
from splitgeo.splits.backend import SplitBackend
from splitgeo.splits.formatting import (
    MAX_SPLITS_SHOWN,
    format_html_report,
    format_role_table,
    format_text_report,
    format_truncation_note,
    list_scheme_fields,
)
from splitgeo.splits.summary import build_role_table, build_summary

if TYPE_CHECKING:
    import folium
    from geopandas import GeoDataFrame
    from matplotlib.axes import Axes

    from splitgeo.plotting.basemap import Basemap


class SplitResult:
    """One or more splits on any backend."""

    @property
    @abstractmethod
    def _backend(self) -> SplitBackend: ...

    @property
    def data(self) -> Any:
        """The data that was split. After `resplit`, that of the outer split."""
        return self._backend.data

    def summary(self) -> pd.DataFrame:
        """Summarize each split in one row. On a Dask frame, this reads the data several times.

        Returns:
            A table with the row count of each role; `train_share` and `test_share`, as fractions
            of all split rows and after any buffer; the target's distribution in each subset (a
            fraction for each class, or `_mean` and `_sd`); and `min_distance`, the minimum
            distance from a training row to a test or validation row, in metres (in coordinate
            units if there is no CRS).
        """
        return build_summary(self._backend)

    @property
    def blocks(self) -> GeoDataFrame:
        """A GeoDataFrame of blocks, with their `role` in one split, or their `fold` in several.

        It is empty if the scheme has no blocks.
        """
        return self._backend.build_block_table(by_role=isinstance(self, SingleSplit))

    def plot(
        self,
        kind: str = "auto",
        *,
        ax: Axes | np.ndarray | None = None,
        basemap: Basemap = False,
        features: Sequence[Hashable] | None = None,
    ) -> Axes | np.ndarray:
        """Plot the splits. Of a Dask frame, this plots 100,000 random rows and the first 64 splits.

        Args:
            kind: "map" shows one split's roles, blocks and buffer zone, or all folds on one map.
                "panels" draws one map for each split. "rows" charts rows against splits.
                "timeline" shows time windows, "picks" the selection order of a dissimilarity
                method, "draws" how often the bootstrap drew each block, and "outcome" the
                distribution of `y` in each subset. "auto" chooses by the scheme and the data.
                "rows", "picks" and "draws" are not available for a Dask frame.
            ax: The matplotlib axes to draw on; for "panels", one for each split.
            basemap: True for web tiles, or a tile provider, URL or raster file.
            features: For "picks", two columns to plot instead of the map.

        Returns:
            The axes, or for "panels" an array of them.
        """
        from splitgeo.plotting.split_plots import plot_splits

        backend = self._backend
        if kind in ("draws", "picks", "rows"):
            operation = Message(t"{Option('kind', kind)}")
            state = backend.require_in_memory(operation, "Plot a map or a timeline.")
        else:
            state = backend.sample
        axes = plot_splits(state, kind, ax=ax, basemap=basemap, features=features)
        if state.table.n_rows < backend.row_count:
            note = f"A sample: {state.table.n_rows:,} of {backend.row_count:,} rows"
            np.asarray(axes).flat[0].set_title(note, loc="right", fontsize="small")
        return axes

    def explore(
        self, *, tooltip: str | Iterable[Hashable] | None = None, tiles: Basemap = True
    ) -> folium.Map:
        """Make an interactive map of blocks, roles and the buffer zone, with a split selector.

        A notebook displays it, and `.save("map.html")` writes it to a file. Of a Dask frame, it
        shows the same sample as `plot`.

        Args:
            tooltip: Columns to show when the pointer hovers over a row. Not for a Dask frame.
            tiles: False for no basemap, or a tile provider or URL.
        """
        from splitgeo.plotting.split_plots import explore_splits

        if tooltip is None:
            state = self._backend.sample
        else:
            state = self._backend.require_in_memory(Message(t"{Option('tooltip')}"), "Omit it.")
        return explore_splits(state, tooltip=tooltip, tiles=tiles)

    def to_file(
        self,
        path: str | PathLike[str],
        *,
        id: str | None = None,
        blind: str | Sequence[str] | None = None,
        form: str = "auto",
        prefix: str = "",
        overwrite: bool = False,
    ) -> None:
        """Save every row and column with its block, fold and roles, for `read_splits`, QGIS or R.

        Args:
            path: A .gpkg, .parquet or .csv file. For a Dask frame, a directory of GeoParquet
                files, whose name ends in .parquet. It is written atomically.
            id: A column by which `read_splits` can match rows in any order. Not for a Dask frame.
            blind: Columns, such as the target, to withhold from the test rows. Not for a Dask
                frame.
            form: "wide" has a role column for each split, and "long" stays small for any number
                of splits. "auto" selects "long" for leave-one-out and an in-memory bootstrap.
            prefix: A prefix for the added columns, such as `block` and `fold`, in case the data
                already has those names.
            overwrite: Whether to replace an existing file, or directory of splits.
        """
        self._backend.save(path, id=id, blind=blind, form=form, prefix=prefix, overwrite=overwrite)

    def __repr__(self) -> str:
        return self._format_report(format_text_report, self._repr_table.to_string(index=False))

    def _repr_html_(self) -> str:
        table = self._repr_table.to_html(index=False, border=0)
        return self._format_report(format_html_report, table)

    @cached_property
    def _repr_table(self) -> pd.DataFrame:
        shown_splits = self._backend.select_splits(slice(MAX_SPLITS_SHOWN))
        return format_role_table(build_role_table(shown_splits))

    def _format_report(self, format_report: Callable[..., str], table: str) -> str:
        description = self._backend.description
        footnotes = format_truncation_note(len(description.split_indices), "summary()")
        fields = list_scheme_fields(description)
        return format_report(self._format_title(), fields, table, footnotes)

    def _format_title(self) -> str:
        splits = format_count(len(self._backend.description.split_indices), "split")
        return f"{splits} of {format_count(self._backend.row_count, 'row')}"


class SingleSplit(SplitResult):
    """One split on any backend. On Dask, its subsets and roles are lazy Dask collections."""

    @property
    def train_data(self) -> Any:
        """The training rows. A bootstrap repeats some."""
        return self._backend.get_subset("train")

    @property
    def test_data(self) -> Any:
        """The test rows."""
        return self._backend.get_subset("test")

    @property
    def validation_data(self) -> Any:
        """The validation rows."""
        return self._backend.get_subset("validation")

    @property
    def roles(self) -> pd.Series:
        """Each row's role: train, test, validation, buffered or unused."""
        return self._backend.get_roles()


class SplitSequence[Item](SplitResult, Sequence[Item]):
    """A sequence of splits on any backend."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _get_split(self, position: int) -> Item: ...

    @abstractmethod
    def _select_splits(self, selection: slice) -> Self: ...

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> Self: ...

    def __getitem__(self, index: int | slice) -> Item | Self:
        split_count = len(self)
        if isinstance(index, slice):
            if not range(split_count)[index]:
                raise InputError(
                    f"{index} selects no splits out of {split_count:,}.", "Select at least one."
                )
            return self._select_splits(index)
        if not -split_count <= operator.index(index) < split_count:
            raise IndexError(f"Split index {index} is out of the range 0 to {split_count - 1:,}.")
        return self._get_split(int(index) % split_count)

    def __iter__(self) -> Iterator[Item]:
        return map(self._get_split, range(len(self)))
