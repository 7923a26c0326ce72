"""Check splits from any source for data leakage and other weaknesses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError, InputTypeError, format_count
from splitgeo.base.messages import Message, Option
from splitgeo.data.table import LOCATIONS_HINT
from splitgeo.diagnostics.domain_match import DomainMatch
from splitgeo.diagnostics.findings import describe_leaks, generate_advice
from splitgeo.geo.lengths import Length
from splitgeo.geo.locations import Locations
from splitgeo.split_state import SplitState
from splitgeo.splits.audit_statistics import sample_focus_distances
from splitgeo.splits.base import SplitResult
from splitgeo.splits.formatting import (
    MAX_SPLITS_SHOWN,
    format_html_report,
    format_text_report,
    format_truncation_note,
)
from splitgeo.splits.summary import build_role_table, drop_share_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of `audit`.

    Attributes:
        table: One row for each split. `shared_rows`, `shared_places`, `shared_areas`,
            `shared_groups`, `shared_polygons` and `too_close` count the held-out rows with each
            kind of leakage. Distances are in metres, or in coordinate units if there is no CRS.
        leaks: A sentence for each kind of leakage.
        advice: A sentence for each weakness other than leakage.
        test_distances: From test rows to their nearest training row, over all splits.

    See also:
        `Splits.summary`, for the size and target distribution of each subset.
    """

    table: pd.DataFrame
    leaks: list[str]
    advice: list[str]
    test_distances: Floats
    _state: SplitState
    _min_distance: float | None
    _match: DomainMatch | None = None

    @property
    def domain_distances(self) -> Floats | None:
        """The distances from prediction locations to their nearest sample, given a domain."""
        return None if self._match is None else self._match.target.distances

    @property
    def mismatch(self) -> float | None:
        """W, the Wasserstein distance between the test and domain distances, given a domain."""
        if self._match is None:
            return None
        return self._match.target.compute_mismatch(self.test_distances)

    @property
    def ok(self) -> bool:
        """Whether there is no leakage. Advice does not affect it."""
        return not self.leaks

    @property
    def findings(self) -> list[str]:
        """`leaks` followed by `advice`. Each sentence says what to change."""
        return self.leaks + self.advice

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Plot the distributions of the test and domain distances.

        Args:
            ax: The matplotlib axes to draw on.

        Returns:
            The axes.
        """
        from splitgeo.plotting.distance_chart import plot_distances

        match = self._match
        points = _require_locations(self._state, "The plot") if match is None else match.task.points
        is_geographic = isinstance(points, Locations)
        title = "Distance to the nearest training row"
        if self.mismatch is not None:
            if not is_geographic:
                title += ", among features"
            title += f" (mismatch W = {points.format(self.mismatch)})"
        return plot_distances(
            self.test_distances,
            self.domain_distances,
            limit=self._min_distance if is_geographic else None,
            in_meters=isinstance(points, Locations) and points.crs is not None,
            title=title,
            ax=ax,
        )

    def __repr__(self) -> str:
        table = self._format_table().to_string()
        footnotes = format_truncation_note(len(self.table), ".table")
        return format_text_report(self._format_title(), self._list_fields(), table, footnotes)

    def _repr_html_(self) -> str:
        table = self._format_table().to_html(border=0)
        footnotes = format_truncation_note(len(self.table), ".table")
        return format_html_report(self._format_title(), self._list_fields(), table, footnotes)

    def _format_title(self) -> str:
        verdict = "no leaks" if self.ok else f"{format_count(len(self.leaks), 'kind')} of leak"
        return f"Audit of {format_count(len(self.table), 'split')}: {verdict}"

    def _list_fields(self) -> list[tuple[str, str]]:
        checks = [name.removeprefix("shared_") for name in self.table if "shared_" in name]
        locations = self._state.locations
        if locations is not None and self._min_distance is not None:
            checks.append(f"distances up to {locations.format(self._min_distance)}")
        fields = [("scheme", self._state.scheme), ("checked", ", ".join(checks))]
        if self._match is not None and self.mismatch is not None:
            mismatch = self._match.format_distance(self.mismatch)
            definition = "on average, between the test distances and the domain's (0 is a match)"
            fields.append(("mismatch", f"{mismatch} {definition}"))
        fields += [("leak", sentence) for sentence in self.leaks]
        fields += [("advice", sentence) for sentence in self.advice]
        return fields

    def _format_table(self) -> pd.DataFrame:
        """Format the first splits' counts and distances, omitting all-zero count columns."""
        table = self.table.head(MAX_SPLITS_SHOWN)
        counts = table.select_dtypes("integer").drop(columns="repeats_split", errors="ignore")
        formatted = counts.loc[:, self.table[counts.columns].any()].map("{:,}".format)
        locations = self._state.locations
        if locations is None:
            return formatted
        return formatted.join(table[["min_distance", "median_distance"]].map(locations.format))


def audit(
    splits: SplitResult,
    *,
    domain: object = None,
    min_distance: Length | None = None,
    focus: object = None,
    features: Sequence[str] | None = None,
) -> Audit:
    """Check splits for data leakage, and for weaknesses that could bias a score.

    A split leaks if a row, a location or a group is in two of its subsets, or if two subsets are
    within `min_distance`. Locations, groups and classes are checked if the splits have them, as
    are the source polygons of a table from `extract(per_cell=True)`.

    Args:
        splits: A `Split` or `Splits`, or their Dask counterparts. `Splits.from_indices` imports
            folds from another tool.
        domain: Where predictions will be made, as for `KNNDM`. The test rows' distances are then
            compared with the domain's.
        min_distance: A length such as "5 km". Subsets no farther apart than this leak. The
            default is the splits' buffer, if they have one.
        focus: The class of `y` to which the comparison with `domain` is restricted. The default
            is the class that the splits were made for.
        features: Compare distances in the standardized space of these columns, which `domain`
            must also have. The default is the features that the splits were matched on, if any.

    See also:
        `KNNDM`, `recommend`, `Splits.summary`.

    Examples:
        >>> import splitgeo as sg
        >>> pairs = [([0, 1], [2, 3])]
        >>> folds = sg.Splits.from_indices(range(4), pairs, groups=["a", "b", "b", "c"])
        >>> report = audit(folds)
        >>> report.ok, report.table["shared_groups"].tolist()
        (False, [1])
    """
    if not isinstance(splits, SplitResult):
        raise InputTypeError(
            f"audit takes a Split or Splits, but got a {type(splits).__name__}.",
            "Apply a splitter with make_splits(data, method), or import (train, test) pairs with "
            "Splits.from_indices(data, pairs).",
        )
    backend = splits._backend
    if domain is None and focus is None and features is None:
        state = backend.sample
    else:
        state = backend.require_in_memory("Comparing distances with a domain", "Audit without it.")
    threshold = state.layout.buffer
    if min_distance is not None:
        locations = _require_locations(state, Option("min_distance"))
        threshold = locations.length("min_distance", min_distance)

    match = None
    if domain is not None:
        if focus is None:
            focus = state.facts.focus
        if features is None and state.facts.matches_domain:
            features = list(map(str, state.facts.get_column_names("features"))) or None
        if features is None:
            _require_locations(state, "A domain")
        match = DomainMatch.from_domain(state, domain, focus, features)
    elif focus is not None or features is not None:
        option = Option("features", features) if focus is None else Option("focus", focus)
        raise InputError(
            Message(t"{option} applies to the comparison with a domain, but none was given."),
            Message(t"Pass {Option('domain')}, or omit {Option(option.name)}."),
        )

    leakage_table, test_distances = backend.measure_leakage(threshold)
    table = drop_share_columns(build_role_table(backend)).join(leakage_table)
    leaks = list(describe_leaks(state, table, threshold))
    advice = list(generate_advice(state, table))
    if match is not None:
        if features is not None:
            test_distances = match.compute_feature_distances()
        elif match.focus_rows is not None:
            test_distances = sample_focus_distances(state, match.focus_rows)
        if len(test_distances) == 0:
            raise InputError(
                Message(t"No split both trains and tests on the class {Option('focus', focus)}."),
                Message(t"Spread that class over the splits with {Option('stratify', True)}."),
            )
        advice += match.generate_advice(test_distances)
    return Audit(table, leaks, advice, test_distances, state, threshold, match)


def _require_locations(state: SplitState, requester: object) -> Locations:
    if state.locations is None:
        raise InputError(
            Message(t"{requester} needs locations, but these splits have none."), LOCATIONS_HINT
        )
    return state.locations
