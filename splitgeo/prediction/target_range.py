"""The range of a regression target, to which prediction intervals are clipped."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError

#: The upper limits of a fraction and of a percentage.
UPPER_LIMITS = (1.0, 100.0)


@dataclass(frozen=True)
class TargetRange:
    """The limits of the target: those of `target_range`, or defaults that suit the training values.

    Attributes:
        observed: The minimum and maximum of the training values.
        tolerance: The distance from `observed` within which the values count as reaching a limit.
    """

    observed: tuple[float, float]
    tolerance: float

    def validate_limits(self, target_range: object) -> None:
        """Raise InputError unless `target_range` is None or encloses the training values."""
        if target_range is None:
            return
        limits = list(target_range) if isinstance(target_range, tuple | list | np.ndarray) else []
        is_pair = len(limits) == 2 and all(isinstance(limit, Real) for limit in limits)
        if not (is_pair and limits[0] < limits[1]):
            raise InputError(
                f"target_range={target_range!r} is not a pair (minimum, maximum) of increasing "
                "numbers.",
                "Pass a pair such as (0, 100), with math.inf for an unbounded end.",
            )
        minimum, maximum = self.observed
        if minimum < limits[0] or maximum > limits[1]:
            raise InputError(
                f"target_range={target_range!r} excludes training values: y ranges from "
                f"{minimum:g} to {maximum:g}.",
                "Widen target_range, or correct y.",
            )

    def get_limits(
        self, predicted: Floats, target_range: tuple[float, float] | None
    ) -> tuple[float | Floats, float | Floats]:
        """The lower and upper limit for each prediction's interval.

        By default a non-negative target is limited to 0, and to 1 or 100 if it stays within that.
        A limit that the training values do not reach is dropped where the prediction exceeds it:
        the model is extrapolating there, and nothing shows that the target cannot follow.
        """
        if target_range is not None:
            return target_range[0], target_range[1]
        minimum, maximum = self.observed
        if minimum < 0:
            return -np.inf, np.inf
        upper_limit = next((limit for limit in UPPER_LIMITS if maximum <= limit), np.inf)
        has_lower_limit = (predicted >= 0) | (minimum <= self.tolerance)
        has_upper_limit = (predicted <= upper_limit) | (upper_limit - maximum <= self.tolerance)
        return np.where(has_lower_limit, 0, -np.inf), np.where(has_upper_limit, upper_limit, np.inf)
