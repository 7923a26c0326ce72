"""Validation of spatial schemes, with errors that suggest feasible block and buffer sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from splitgeo.base.errors import InputError, TooFewUnitsError, warn
from splitgeo.base.messages import Message, Option, join_messages
from splitgeo.base.progress import track_progress
from splitgeo.blocks.grids import HexGrid
from splitgeo.core.blocking import Blocking, Blocks
from splitgeo.core.layout import SpatialLayout
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.trimming import OVERLAP_TOLERANCE, list_subsets_by_precedence
from splitgeo.core.units import Units
from splitgeo.geo.lengths import Length, make_length_option, round_down, to_length
from splitgeo.geo.locations import Locations, encode_locations
from splitgeo.index.search import MAX_SETS
from splitgeo.spatial.buffer import apply_buffer, expand_test_sets

SUBSET_NAMES = {"train": "training", "test": "test", "validation": "validation"}
#: The iteration limit of a search for a block size or radius to suggest.
MAX_ITERATIONS = 200
#: The value of `buffer` that drops only overlapping rows.
OVERLAP = "overlap"


def make_hex_grid_option(size: Length) -> Option:
    """Return the option `blocks=HexGrid(size)`, for use in a hint."""
    argument = f'"{size}"' if isinstance(size, str) else size
    return Option("blocks", HexGrid(size), f"blocks=HexGrid({argument})")


def make_too_few_blocks_error(
    error: TooFewUnitsError, blocks: object, blocking: Blocking, groups: Units
) -> InputError:
    """Build the error for too few blocks. Any blocks that it suggests are verified to suffice."""
    finer_blocks = _suggest_finer_blocks(blocks, groups, error.min_count)
    suggestions = [option for option in (finer_blocks, error.alternative) if option]
    hint = "Use other blocks, or add rows from more locations."
    if suggestions:
        hint = Message(t"Use {join_messages(suggestions, ', or ')}.")
    return InputError(
        f"{error.task} at least {error.min_count:,} blocks, but the data falls in {blocking}.", hint
    )


def _suggest_finer_blocks(blocks: object, groups: Units, min_count: int) -> Message | None:
    locations = groups.table.locations
    if not isinstance(blocks, Blocks) or locations is None:
        return None
    xy = locations.xy if groups.are_rows else locations.xy[groups.first_rows]
    # The first rows nearly always have enough distinct locations, which avoids a full sort.
    if all(len(np.unique(sample, axis=0)) < min_count for sample in (xy[:9999], xy)):
        return None
    candidate = blocks
    for _ in range(MAX_ITERATIONS):
        refined = candidate.refine(locations, min_count)
        if refined is None:
            break
        candidate = refined
        n_blocks = len(candidate.assign(groups.table, locations).merge_groups(groups).names)
        if n_blocks >= min_count:
            option = Option("blocks", candidate, repr(candidate))
            return Message(t"{option}, which gives {n_blocks:,}")
    return None


def can_units_overlap(units: Units) -> bool:
    """Return whether two units can overlap: the rows are not points, or two share a location."""
    locations = units.table.locations
    if locations is None:
        return False
    return locations.shapes is not None or units.separates(encode_locations(locations))


def apply_checked_test_radius(plan: Plan, layout: SpatialLayout, groups: Units) -> Plan:
    """Apply `layout.test_radius`. Raise InputError if it leaves a subset empty."""
    locations = layout.locations
    assert locations is not None
    transform = partial(expand_test_sets, plan, locations, groups=groups)
    return _RadiusOption("test_radius", layout.test_radius, plan, transform, locations).apply()


def apply_checked_buffer(plan: Plan, layout: SpatialLayout) -> Plan:
    """Apply `layout.buffer`. Raise if it empties a subset, and warn if it drops most of one."""
    locations = layout.locations
    assert locations is not None
    search_locations = locations.erode(OVERLAP_TOLERANCE) if layout.overlap else locations
    transform = partial(apply_buffer, plan, search_locations, trim=layout.trim)
    result = _RadiusOption("buffer", layout.buffer, plan, transform, locations).apply()
    dropped_fraction, subset = max(
        (1 - result[index].count_rows(subset) / plan[index].count_rows(subset), subset)
        for index in range(min(plan.eager_check_count, MAX_SETS))
        for subset in _list_subsets(plan[index])
    )
    if dropped_fraction > 0.5:
        loss = f"{dropped_fraction:.0%} of a split's {SUBSET_NAMES[subset]} rows"
        warn(_format_loss_warning(plan, layout, locations, loss))
    if layout.overlap:
        result.notes += (
            "Rows that overlap another subset are dropped, and those that only touch are kept.",
        )
    return result


def _format_loss_warning(plan: Plan, layout: SpatialLayout, locations: Locations, loss: str) -> str:
    blocks = "larger blocks" if layout.blocking else "blocks"
    if not layout.buffer:
        return (
            f"Dropping the rows that overlap another subset removes up to {loss}.\n"
            f"Use {blocks} to make the test sets compact."
        )
    size = to_length(round_down(_estimate_block_size(plan, layout)), locations.crs is not None)
    return Message(
        t"The buffer of {locations.format(layout.buffer)} removes up to {loss}.\nUse {blocks}, "
        t"such as {make_hex_grid_option(size)}, to make the test sets compact, or a smaller buffer."
    )


def _estimate_block_size(plan: Plan, layout: SpatialLayout) -> float:
    """Estimate the size at which the buffers around test blocks cover a third of the other rows."""
    partition = plan[0]
    n_held_out = len(partition.test) + len(partition.validation)
    fraction = np.clip(n_held_out / partition.size, 0.2, 0.5)
    if layout.trim == "test":
        fraction = 1 - fraction
    return 2 * float(layout.buffer or 1) / (np.sqrt(1 + (1 - fraction) / (3 * fraction)) - 1)


def _list_subsets(partition: Partition) -> list[str]:
    return list_subsets_by_precedence(len(partition.validation) > 0, "test")


@dataclass(frozen=True, eq=False)
class _RadiusOption:
    """`buffer` or `test_radius`, applied to a plan with a check that no subset becomes empty.

    Attributes:
        name: The option's name.
        radius: Its value, or None for `buffer="overlap"`.
        plan: The plan before the option is applied.
        transform: Returns the plan after the option is applied with a given radius.
        locations: The rows' locations, whose CRS gives the unit of suggested radii.
    """

    name: str
    radius: float | None
    plan: Plan
    transform: Callable[[float], Plan]
    locations: Locations

    def apply(self) -> Plan:
        """Return the new plan. `eager_check_count` splits are checked now, and the rest lazily."""
        result = self.transform(self.radius or 0.0)
        has_validation = len(self.plan[0].validation) > 0
        result = replace(result, build=partial(self._build_checked, result.build, has_validation))
        for index in track_progress(range(self.plan.eager_check_count), "Buffering"):
            result[index]  # Building a split validates it.
        return result

    def _build_checked(
        self, build: Callable[[int], Partition], has_validation: bool, index: int
    ) -> Partition:
        partition = build(index)
        lacks_validation = has_validation and len(partition.validation) == 0
        if partition.n_train and len(partition.test) and not lacks_validation:
            return partition
        subsets = list_subsets_by_precedence(has_validation, "test")
        raise self._make_error(index, min(subsets, key=partition.count_rows))

    def _make_error(self, index: int, subset: str) -> InputError:
        option = self._to_option(self.radius)
        problem = Message(t"{option} leaves split {index} with no {SUBSET_NAMES[subset]} rows.")
        indices = sorted({index, *range(self.plan.eager_check_count)})
        if self.radius and self._is_feasible(0, indices):
            suggestion = self._to_option(self._find_max_radius(self.radius, index, indices))
            hint = Message(t"Use {suggestion} or less, or use larger blocks.")
            return InputError(problem, hint)
        cause = Message(t"Even {Option(self.name, 0)} does, as rows") if self.radius else "Rows"
        return InputError(
            problem,
            Message(
                t"{cause} at one location are in different subsets. Use blocks, or groups, to keep "
                t"each location in one subset. To test on new periods at known locations, use a "
                t"time scheme, or {Option('groups')} with no blocks."
            ),
        )

    def _find_max_radius(self, high: float, failed_index: int, indices: list[int]) -> float:
        """Bisect for the largest radius, to two digits, that empties no subset of `indices`."""
        low = 0.0
        for _ in range(MAX_ITERATIONS):
            middle = round_down((low + high) / 2 if low else high / 4)
            if middle <= low:
                middle = round_down(high * (1 - 1e-6))
            if middle <= low:
                break
            # The split that failed is the most likely to fail again, and is cheap to check first.
            if self._is_feasible(middle, [failed_index]) and self._is_feasible(middle, indices):
                low = middle
            else:
                high = middle
        return low

    def _is_feasible(self, radius: float, indices: list[int]) -> bool:
        result = self.transform(radius)
        subsets = _list_subsets(self.plan[0])
        return all(result[index].count_rows(subset) for index in indices for subset in subsets)

    def _to_option(self, radius: float | None) -> Option:
        length = OVERLAP if radius is None else to_length(radius, self.locations.crs is not None)
        return make_length_option(self.name, length)
