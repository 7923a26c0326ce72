"""A small set of weighted points that summarizes a large one, independent of row order."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints, find_representatives

#: Cells are `2**level` wide. At MIN_LEVEL, each point is the center of its cell.
MIN_LEVEL = -64
MAX_LEVEL = 64


@dataclass(frozen=True, eq=False)
class Coreset:
    """The centers of a lattice's occupied cells, as (dimensions, n), and their point counts."""

    points: Floats
    counts: Floats
    level: int = MIN_LEVEL

    @classmethod
    def from_points(cls, points: Floats, size: int) -> Coreset:
        """Aggregate `points` on the finest lattice where they occupy at most `size` cells."""
        level = MIN_LEVEL
        point_count = points.shape[1]
        if point_count >= 4 * size:  # A subsample's level is a lower bound.
            level = cls.from_points(points[:, :: point_count // (2 * size)], size).level
        coreset = cls(points, np.ones(point_count), level)._aggregate(level)
        return cls.merge([coreset], size)

    @classmethod
    def merge(cls, parts: list[Coreset], size: int) -> Coreset:
        """Merge coresets. Lattices nest, so the result equals `from_points` on all the points."""
        points = np.hstack([part.points for part in parts])
        counts = np.hstack([part.counts for part in parts])
        combined = cls(points, counts)

        def is_within_size(level: int) -> bool:
            return len(counts) <= size or len(pd.unique(combined._assign_cells(level)[1])) <= size

        levels = range(max(part.level for part in parts), MAX_LEVEL)
        merged = combined._aggregate(levels[bisect_left(levels, True, key=is_within_size)])
        order = np.lexsort(merged.points)
        return cls(merged.points[:, order], merged.counts[order], merged.level)

    def _assign_cells(self, level: int) -> tuple[Floats, Ints]:
        """Return the center of each point's cell, and a hash of that center."""
        centers = (np.floor(self.points * 2.0**-level) + 0.5) * 2.0**level
        bits = centers.view(np.uint64)
        return centers, reduce(lambda keys, axis: pd.util.hash_array(keys) ^ axis, bits)

    def _aggregate(self, level: int) -> Coreset:
        centers, keys = self._assign_cells(level)
        codes, _ = pd.factorize(keys)
        counts = np.bincount(codes, self.counts).astype(float)
        return Coreset(centers[:, find_representatives(codes)], counts, level)
