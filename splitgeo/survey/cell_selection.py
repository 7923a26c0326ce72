"""Fixed-size samples of cells, with inclusion probabilities exactly proportional to size."""

from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel

#: Equal areas give ratios that are whole numbers. This factor moves them off the thresholds, so
#: that rounding error in a grid's transform cannot change the sample.
ROUNDING_GUARD = 1 - 1e-6
#: Rejection sampling expects about one proposal for each cell at worst. The limit ends the loop if
#: the raster has changed since its cells were counted.
MAX_PROPOSALS_PER_CELL = 1000


class CellRequest(NamedTuple):
    """The number of cells to draw from a stratum in a block, with its totals in that block."""

    code: int
    cell_count: int
    area: float
    max_area: float


def draw_stratum_cells(
    codes: np.ndarray, areas: Floats, request: CellRequest, rng: np.random.Generator
) -> Ints:
    """Return the indices of the requested cells among a block's flattened `codes` and `areas`."""
    code, count, area, max_area = request
    # Under this bound, more than half of Sampford's samples have no duplicate.
    if count**2 * max_area / area < ROUNDING_GUARD:
        selected = np.empty(count, np.intp)
        if _draw_sampford(codes, areas, code, area, max_area, rng, selected):
            return selected
    indices = np.flatnonzero((codes == code) & (areas > 0))
    return indices[draw_proportional(areas[indices], count, rng)]


def draw_proportional(sizes: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` distinct indices with probabilities `count * sizes / sizes.sum()`, at most 1.

    This is systematic sampling in random order. With equal sizes it is simple random sampling.
    """
    if count == len(sizes):
        return np.arange(count)
    order = rng.permutation(len(sizes)) if count > 1 else np.arange(len(sizes))
    limits = np.cumsum(sizes[order])
    points = (rng.random() + np.arange(count)) * (limits[-1] / count)
    return order[np.searchsorted(limits[:-1], points, side="right")]


def compute_capped_probabilities(sizes: Floats, count: int) -> Floats:
    """Return probabilities that sum to `count`, and are proportional to `sizes` or else 1."""
    descending = np.sort(sizes)[::-1]
    remaining_sizes = np.cumsum(descending[::-1])[::-1][:count]
    scales = (count - np.arange(count)) / remaining_sizes
    return np.minimum(scales.max() * sizes, 1)


@kernel(_nrt=True)  # numba needs reference counting to receive a Generator.
def _draw_sampford(
    codes: Floats,
    areas: Floats,
    code: int,
    total_area: float,
    max_area: float,
    rng: np.random.Generator,
    selected: Ints,
) -> bool:
    """Fill `selected` by Sampford's method, without listing the stratum's cells.

    With p = area / total_area, the first of n cells is drawn in proportion to p, and the others to
    p / (1 - n p). A duplicate restarts the sample. Return whether the sample was completed.
    """
    count = len(selected)
    drawn_count = 0
    for _ in range(MAX_PROPOSALS_PER_CELL * len(codes)):
        index = int(rng.random() * len(codes))
        if codes[index] != code:
            continue
        acceptance = areas[index] / max_area
        if drawn_count > 0:
            acceptance *= (total_area - count * max_area) / (total_area - count * areas[index])
        if rng.random() >= acceptance:
            continue
        is_duplicate = False
        for previous in range(drawn_count):
            is_duplicate |= selected[previous] == index
        selected[drawn_count] = index
        drawn_count = 0 if is_duplicate else drawn_count + 1
        if drawn_count == count:
            return True
    return False
