"""Resampling units with replacement."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from splitgeo.base.errors import MAX_REPEATS, InputError
from splitgeo.base.options import check_count
from splitgeo.core.draws import BootstrapDraws
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Method
from splitgeo.core.units import Units
from splitgeo.data.strata import check_stratify, read_strata


@dataclass(repr=False, eq=False)
class Bootstrap(Method):
    """Train on units drawn with replacement, and test on the out-of-bag units.

    A unit drawn twice is in `train` twice. With blocks this is the spatial block bootstrap.

    Args:
        n_resamples: The number of resamples.
        stratify: Resample within each stratum of `y`, as defined for `KFold`. The stratum of a
            group or block is that of its most frequent class, or of its mean.
        random_state: The random seed.

    See also:
        `bootstrap_interval`, and `evaluate` for .632+ (Efron and Tibshirani 1997).

    Examples:
        >>> train, test = next(Bootstrap(1).split(range(6)))
        >>> len(train), sorted({*train.tolist(), *test.tolist()})
        (6, [0, 1, 2, 3, 4, 5])
    """

    n_resamples: int = 25
    _: KW_ONLY
    stratify: bool | str | int = False
    random_state: int = 0

    def check_options(self) -> None:
        check_count("n_resamples", self.n_resamples, maximum=MAX_REPEATS)
        check_stratify(self.stratify)

    def known_n_splits(self) -> int:
        return self.n_resamples

    def divide(self, units: Units) -> Plan:
        units.require(2, "A bootstrap needs")
        strata = read_strata(units.table.y, self.stratify)
        if strata is not None:
            unit_strata = units.assign_strata(strata)
        else:
            unit_strata = np.zeros(units.count, dtype=np.intp)
        if np.bincount(unit_strata).max() < 2:
            raise InputError(
                f"Each stratum has a single {units.noun}, so every resample would have an empty "
                "test set.",
                "Omit stratify, or use fewer bins.",
            )
        seeds = np.random.default_rng(self.random_state).integers(2**32, size=self.n_resamples)
        draws = BootstrapDraws(unit_strata, seeds)
        return Plan(
            self.n_resamples, draws.build_partition, units, "bootstrap", strata=strata, draws=draws
        )
