"""Bootstrap draws, defined so that a seed gives the same resample in every release."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splitgeo.base.arrays import Ints, repeat_indices
from splitgeo.base.errors import InputError
from splitgeo.core.partition import Partition
from splitgeo.core.units import argsort_codes

MAX_ATTEMPTS = 200


@dataclass(frozen=True, eq=False)
class BootstrapDraws:
    """A stratum for each unit, and a seed for each resample.

    Saved files store only these two arrays, so the algorithm must never change. It uses
    `RandomState`, whose stream numpy has frozen.
    """

    strata: Ints
    seeds: Ints

    def iterate_attempts(self, index: int) -> Iterator[Ints]:
        """Yield each unit's draw count in successive attempts at resample `index`."""
        unit_count = len(self.strata)
        rng = np.random.RandomState(self.seeds[index])
        for _ in range(MAX_ATTEMPTS):
            uniform = rng.random_sample(unit_count)
            if self._stratum_ranges is None:
                drawn: Ints = np.multiply(uniform, unit_count, out=uniform).astype(np.intp)
            else:
                members, starts, sizes = self._stratum_ranges
                drawn = members[starts + (uniform * sizes).astype(np.intp)]
            yield np.bincount(drawn, minlength=unit_count)

    def draw_counts(self, index: int) -> Ints:
        """Return each unit's draw count in the first attempt that leaves an out-of-bag unit."""
        for counts in self.iterate_attempts(index):
            if not counts.all():
                return counts
        raise InputError(
            f"{MAX_ATTEMPTS} consecutive draws included every unit, which leaves none to test.",
            "Use more groups or blocks, or fewer strata.",
        )

    def build_partition(self, index: int) -> Partition:
        """Return resample `index`, in unit indices."""
        counts = self.draw_counts(index)
        train = repeat_indices(counts)
        return Partition(len(counts), np.flatnonzero(counts == 0), listed_train=train)

    @cached_property
    def _stratum_ranges(self) -> tuple[Ints, Ints, Ints] | None:
        """The units sorted by stratum and, for each, its stratum's start and length."""
        if not self.strata.any():
            return None
        sizes = np.bincount(self.strata)
        starts = np.cumsum(sizes) - sizes
        return argsort_codes(self.strata), np.repeat(starts, sizes), np.repeat(sizes, sizes)
