"""Dispatch `Splits.plot` and `Splits.explore`, and convert a SplitState to renderer inputs."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from splitgeo.base.arrays import Bools, Ints
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice
from splitgeo.base.progress import track_progress
from splitgeo.base.values import is_one_column, to_column
from splitgeo.core.partition import UNUSED
from splitgeo.data.containers import to_container
from splitgeo.data.features import convert_feature, select_features
from splitgeo.data.strata import find_focus_rows, to_measurements
from splitgeo.data.table import Table
from splitgeo.domains.domain import resolve_domain
from splitgeo.plotting import split_charts, split_maps
from splitgeo.plotting.basemap import OMIT_BASEMAP_HINT, Basemap
from splitgeo.plotting.scene import ClassLayer, Highlight, MapScene
from splitgeo.plotting.split_maps import PanelAxes
from splitgeo.plotting.style import CLASS_COLORS
from splitgeo.plotting.view import MapView
from splitgeo.split_state import SplitState

if TYPE_CHECKING:
    import folium

#: A chart of more splits shows an evenly spaced subset, as its title states.
MAX_CHART_SPLITS = 60
#: Counts over splits stop at this many splits, or splits times rows, as the title states.
MAX_COUNTED_SPLITS = 1000
MAX_COUNTED_CELLS = 300_000_000
MAX_AUTO_PANELS = 12
MAX_NUMBERED_PICKS = 10
#: The minority class of a binary target is highlighted if it has at most this fraction of rows.
MAX_MINORITY_FRACTION = 0.25


def plot_splits(
    state: SplitState,
    kind: str,
    *,
    ax: PanelAxes | None = None,
    basemap: Basemap = False,
    features: Sequence[Hashable] | None = None,
) -> Axes | np.ndarray:
    """Implement `Splits.plot`."""
    check_choice("kind", kind, ("auto", *PLOT_METHODS))
    if features is not None and kind not in ("auto", "picks"):
        raise InputError(
            f'features has no effect on kind="{kind}".', 'Use kind="picks", or omit features.'
        )
    if kind == "auto":
        kind = "picks" if features is not None else _choose_kind(state, ax, bool(basemap))
    is_map = kind in ("map", "panels") or (
        kind in ("picks", "draws") and features is None and state.locations is not None
    )
    if basemap and not is_map:
        raise InputError(
            f'A basemap has no effect, because this "{kind}" plot is a chart, not a map.',
            Message(t"Use {Option('kind', 'map')} on data with locations, or {OMIT_BASEMAP_HINT}."),
        )
    return PLOT_METHODS[kind](_SplitPlotter(state, ax, basemap, features))


def explore_splits(
    state: SplitState, *, tooltip: str | Iterable[Hashable] | None = None, tiles: Basemap = True
) -> folium.Map:
    """Implement `Splits.explore`."""
    from splitgeo.plotting import web

    plotter = _SplitPlotter(state)
    table = plotter.displayed_table
    web.check_size(table.n_rows, len(state))
    names = tooltip if isinstance(tooltip, Iterable) and not np.isscalar(tooltip) else [tooltip]
    columns = [(name, table.data.column(name, "tooltip")) for name in names if name is not None]
    index = plotter.scene.view.locations.index
    if index is not None and not index.equals(pd.RangeIndex(len(index))):
        columns.insert(0, ("index", index))
    layers = list(plotter.iter_role_layers())
    if plotter.has_fold_layer:
        layers.insert(0, plotter.build_fold_layer())
    title = f"{format_count(len(state), 'split')} of {format_count(table.n_rows, 'row')}"
    return web.build_interactive_map(plotter.scene, layers, columns, tiles, title)


def _choose_kind(state: SplitState, ax: PanelAxes | None, has_basemap: bool) -> str:
    """Resolve kind="auto"."""
    plan = state.plan
    if np.asarray(ax).ndim > 0:
        return "panels"
    if plan.is_temporal and not has_basemap:
        return "timeline"
    if state.locations is None:
        return "rows" if plan.times is None else "timeline"
    if len(state) == 1:
        return "map"
    if plan.draws is not None:
        return "draws"
    if _has_disjoint_test_sets(state) or ax is not None or len(state) > MAX_AUTO_PANELS:
        return "map"
    return "panels"


def _has_disjoint_test_sets(state: SplitState) -> bool:
    return state.plan.tests_rows_once and state.layout.test_radius is None


@dataclass(eq=False)
class _SplitPlotter:
    """One method per plot kind. After `resplit`, the excluded outer rows are drawn as unused."""

    state: SplitState
    ax: Any = None  # One Axes, validated by the renderer, or several for panels.
    basemap: Basemap = False
    features: Sequence[Hashable] | None = None

    def plot_map(self) -> Axes:
        state = self.state
        if self.has_fold_layer:
            layer = self.build_fold_layer()
            return split_maps.draw_layer_map(self.scene, layer, self.ax, self.basemap)
        if len(state) == 1 or state.plan.is_leave_one_out:
            layer = next(self.iter_role_layers())
            if len(state.plan) > 1:
                layer = replace(layer, title=f"{layer.title} of {len(state.plan):,}")
            return split_maps.draw_layer_map(self.scene, layer, self.ax, self.basemap)
        if len(self._first_repeat) > 1:
            row_folds = self._first_repeat.get_first_test_splits()
            values = np.where(row_folds < 0, np.nan, row_folds)
            title = self._format_fold_title()
            is_buffered = self._find_buffered_rows()
            return self._draw_value_map(
                values, title, "Fold", missing_label="not tested", is_buffered=is_buffered
            )
        split_indices, title = self._select_counted_splits()
        test_counts = np.zeros(state.table.n_rows)
        for index in track_progress(split_indices, "Counting"):
            test_counts[state.plan[index].test] += 1
        return self._draw_value_map(test_counts, title, "Times tested")

    def plot_panels(self) -> np.ndarray:
        layers = self.iter_role_layers()
        return split_maps.draw_panel_maps(
            self.scene, layers, len(self.state), self.ax, self.basemap
        )

    def plot_rows(self) -> Axes:
        split_indices, title = self._select_chart_splits()
        units = self.state.plan.units
        split_roles = (
            self._expand_rows(roles, UNUSED) for roles in self._iter_roles(split_indices)
        )
        if units.are_rows:
            return split_charts.draw_row_chart(split_indices, split_roles, title, "Row", self.ax)
        order = np.argsort(self._expand_rows(units.of_row, units.count), kind="stable")
        sorted_roles = (roles[order] for roles in split_roles)
        label = f"Rows in order of {units.noun}"
        return split_charts.draw_row_chart(split_indices, sorted_roles, title, label, self.ax)

    def plot_timeline(self) -> Axes:
        split_indices, title = self._select_chart_splits()
        times = self.state.plan.times
        if times is None:
            if not self.state.plan.is_temporal:
                raise self._build_kind_error("timeline", "TimeHoldout, TimeSlices or SpaceTime")
            times = pd.RangeIndex(self.state.table.n_rows, name="Row")
        split_roles = self._iter_roles(split_indices)
        return split_charts.draw_timeline(times, split_indices, split_roles, title, self.ax)

    def plot_outcome(self) -> Axes:
        state = self.state
        if state.table.y is None:
            raise InputError(
                Message(
                    t"{Option('kind', 'outcome')} requires a target, but the splits were created "
                    t"without {Option('y', python='y')}."
                ),
                Message(t"Create them with {Option('y', 'COLUMN', python='y="column name"')}."),
            )
        split_indices, title = self._select_chart_splits()
        split_roles = self._iter_roles(split_indices)
        y = to_column(state.table.y, "y")
        label = str(getattr(y, "name", None) or "y")
        values = to_measurements(y) if state.plan.strata is None else state.plan.strata.numbers
        if values is None:
            return split_charts.draw_class_fractions(y, split_roles, title, label, self.ax)
        return split_charts.draw_target_ecdf(values, split_roles, title, label, self.ax)

    def plot_picks(self) -> Axes:
        state = self.state
        picks = state.plan.picks
        if picks is None:
            raise self._build_kind_error("picks", "MaxDissimilarity, KennardStone or OptiSim")
        units = state.plan.units
        unit_ranks = np.full(units.count, np.nan)
        unit_ranks[picks] = np.arange(1, len(picks) + 1)
        ranks = units.spread(unit_ranks)
        numbered_rows = units.first_rows[picks[:MAX_NUMBERED_PICKS]]
        title = f"{len(picks):,} of {format_count(units.count, units.noun)} selected"
        if self.features is not None or state.locations is None:
            names, xy = self._select_two_features()
            return split_charts.draw_selection_order(
                xy, names, ranks, numbered_rows, title, self.ax
            )
        if self._displays_source_table:
            numbered_rows = state.source_rows[numbered_rows]  # type: ignore[index]
        return self._draw_value_map(
            ranks,
            title,
            "Selection order",
            missing_label="not selected",
            numbered_rows=numbered_rows,
        )

    def plot_draws(self) -> Axes:
        state = self.state
        if state.plan.draws is None:
            raise self._build_kind_error("draws", "Bootstrap")
        split_indices, title = self._select_counted_splits()
        units = state.plan.units
        counts = np.zeros(units.count, dtype=int)
        for index in track_progress(split_indices, "Counting"):
            counts += state.plan.draws.draw_counts(index)
        if state.locations is None:
            return split_charts.draw_bootstrap_histogram(counts, units.noun, title, self.ax)
        values = units.spread(np.where(counts > 0, counts, np.nan))
        label = f"Times the {units.noun} was drawn"
        missing_label = "never drawn" if state.source_rows is None else "never drawn or unused"
        return self._draw_value_map(values, title, label, missing_label=missing_label)

    @property
    def displayed_table(self) -> Table:
        """The table whose rows are drawn."""
        return self.state.source_table if self._displays_source_table else self.state.table

    @cached_property
    def scene(self) -> MapScene:
        state = self.state
        if state.locations is None:
            raise InputError(
                "A map needs locations, and the splits have none.",
                Message(
                    t"Create them with {Option('coords', python='a GeoDataFrame or geometry=')}"
                    t", or draw a chart with {Option('kind', 'rows')}."
                ),
            )
        locations = state.locations
        if self._displays_source_table and state.source_table.locations is not None:
            locations = replace(
                state.source_table.locations, crs=locations.crs, distance=locations.distance
            )
        blocking = state.layout.blocking
        outlines = None
        if blocking is not None:
            outlines = blocking.build_outlines(state.locations)
            blocking = replace(blocking, codes=self._expand_rows(blocking.codes, -1))
        view = MapView(locations, outlines, state.layout.buffer or 0)
        if state.facts.domain is not None:
            view = view.add_domain(resolve_domain(state.facts.domain, locations))
        return MapScene(view, blocking, state.layout.buffer, self._build_highlight())

    @property
    def has_fold_layer(self) -> bool:
        """Whether the first repeat has several folds, and few enough for a color each."""
        return 1 < len(self._first_repeat) <= len(CLASS_COLORS)

    def build_fold_layer(self) -> ClassLayer:
        """Build the layer that shows the folds of the first repeat."""
        folds = self._first_repeat
        row_folds = self._expand_rows(folds.get_first_test_splits(), -1)
        title = self._format_fold_title()
        return ClassLayer.from_folds(
            title, row_folds, folds.split_indices, self._find_buffered_rows()
        )

    def iter_role_layers(self) -> Iterator[ClassLayer]:
        """Yield one layer of roles per split."""
        split_indices = self.state.split_indices
        for index, roles in zip(split_indices, self._iter_roles(split_indices), strict=True):
            title = self._format_split_name(index)
            yield ClassLayer.from_roles(title, self._expand_rows(roles, UNUSED))

    @cached_property
    def _first_repeat(self) -> SplitState:
        """The leading splits with disjoint test sets, which one map can show together."""
        state = self.state
        if not _has_disjoint_test_sets(state):
            return state.select_splits(slice(1))
        fold_count = len(state.plan) // state.plan.n_repeats
        first_index = state.split_indices[0]
        step = state.split_indices.step
        repeat_start = first_index - first_index % fold_count
        stop = repeat_start + fold_count if step > 0 else repeat_start - 1
        return state.select_splits(slice(len(range(first_index, stop, step))))

    @property
    def _displays_source_table(self) -> bool:
        state = self.state
        if state.source_rows is None:
            return False
        return state.locations is None or state.source_table.locations is not None

    def _find_buffered_rows(self) -> Bools:
        """Flag the displayed rows that are buffered in any fold of the first repeat."""
        is_buffered = np.zeros(self.state.table.n_rows, dtype=bool)
        for index in self._first_repeat.split_indices:
            is_buffered[self.state.plan[index].buffered] = True
        return self._expand_rows(is_buffered, False)

    def _build_highlight(self) -> Highlight | None:
        """Highlight the scheme's `focus` class, or else a binary target's minority class."""
        if not is_one_column(self.state.table.y):
            return None
        y = to_column(self.state.table.y, "y")
        focus = self.state.facts.focus
        codes, classes = pd.factorize(y)
        if focus is None and len(classes) == 2:
            counts = np.bincount(codes[codes >= 0])
            if counts.min() <= MAX_MINORITY_FRACTION * counts.sum():
                focus = classes[counts.argmin()]
        if focus is None:
            return None
        mask = np.zeros(len(y), dtype=bool)
        mask[find_focus_rows(y, focus)] = True
        label = f"{getattr(y, 'name', None) or 'y'} = {focus} ({mask.sum():,})"
        return Highlight(self._expand_rows(mask, False), label)

    def _expand_rows(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Expand `values` from the rows that were split to the rows of `displayed_table`."""
        if not self._displays_source_table:
            return values
        expanded = np.full(self.state.source_table.n_rows, fill_value, dtype=values.dtype)
        expanded[self.state.source_rows] = values
        return expanded

    def _iter_roles(self, split_indices: Iterable[int]) -> Iterator[Ints]:
        for index in track_progress(split_indices, "Drawing"):
            yield self.state.plan[index].to_role_codes()

    def _draw_value_map(self, values: np.ndarray, title: str, label: str, **options: Any) -> Axes:
        values = self._expand_rows(values, np.nan)
        return split_maps.draw_block_value_map(
            self.scene, values, title, label, self.ax, self.basemap, **options
        )

    def _format_split_name(self, split_index: int) -> str:
        plan = self.state.plan
        noun = "Fold" if plan.is_k_fold and plan.n_repeats == 1 else "Split"
        return f"{noun} {split_index}" if len(plan) > 1 else ""

    def _format_fold_title(self) -> str:
        folds = self._first_repeat
        repeat_count = folds.plan.n_repeats
        fold_count = len(folds.plan) // repeat_count
        title = f"{fold_count:,} folds"
        if len(folds) != fold_count:
            title = f"{len(folds):,} of {title}"
        if repeat_count > 1:
            title += f", repeat {folds.split_indices[0] // fold_count} of {repeat_count:,}"
        return title

    def _format_title(self, selected_count: int, selection: str) -> str:
        split_count = len(self.state)
        if split_count == 1:
            return self._format_split_name(self.state.split_indices[0])
        if selected_count == split_count:
            return f"{split_count:,} splits"
        return f"{selection} of {split_count:,} splits"

    def _select_chart_splits(self) -> tuple[Sequence[int], str]:
        """Return at most MAX_CHART_SPLITS evenly spaced split indices, and their title."""
        strides = (digit * 10**power for power in range(10) for digit in (1, 2, 5))
        stride = next(stride for stride in strides if stride * MAX_CHART_SPLITS >= len(self.state))
        indices = self.state.split_indices[::stride]
        return indices, self._format_title(len(indices), f"{len(indices)} evenly spaced")

    def _select_counted_splits(self) -> tuple[Sequence[int], str]:
        """Return the leading split indices within the counting limits, and their title."""
        max_count = min(MAX_COUNTED_SPLITS, MAX_COUNTED_CELLS // self.state.table.n_rows)
        indices = self.state.split_indices[:max_count]
        return indices, self._format_title(len(indices), f"The first {len(indices):,}")

    def _select_two_features(self) -> tuple[list[str], np.ndarray]:
        """Return the labels and values of `features`, or of the first two numeric features."""
        features = self.features
        if features is None:
            frame = to_container(self.state.plan.features).get_features()
            frame = frame.iloc[self.state.plan.units.of_row]
        elif np.asarray(features).ndim != 1 or len(set(features)) != 2:
            raise InputError(
                f"features={features!r} does not name two columns.",
                'Pass one column per axis, as in features=["elevation", "slope"].',
            )
        else:
            frame = select_features(self.state.table, features)
        columns = {name: convert_feature(values) for name, values in frame.items()}
        names = [name for name, values in columns.items() if values is not None][:2]
        if len(names) < 2:
            raise InputError(
                f"A chart of picks requires two numeric columns, but found {len(names)} among "
                f"{format_values(frame.columns)}.",
                Message(t"Name two with {Option('features')}."),
            )
        labels = [name if isinstance(name, str) else f"Column {name}" for name in names]
        return labels, np.column_stack([columns[name] for name in names])  # type: ignore[misc]

    def _build_kind_error(self, kind: str, supported_methods: str) -> InputError:
        return InputError(
            Message(
                t"{Option('kind', kind)} requires splits from {supported_methods}, but these are "
                t"{self.state.scheme}."
            ),
            Message(t"Omit {Option('kind', python='kind')} to select the plot automatically."),
        )


PLOT_METHODS: dict[str, Callable[[_SplitPlotter], Axes | np.ndarray]] = {
    "map": _SplitPlotter.plot_map,
    "panels": _SplitPlotter.plot_panels,
    "rows": _SplitPlotter.plot_rows,
    "timeline": _SplitPlotter.plot_timeline,
    "picks": _SplitPlotter.plot_picks,
    "draws": _SplitPlotter.plot_draws,
    "outcome": _SplitPlotter.plot_outcome,
}
