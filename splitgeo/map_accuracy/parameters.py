"""The fitted parameters of the estimate for a domain, and the two equations that use them."""

from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Floats

type Values = float | Floats


class Parameters(NamedTuple):
    """`python -m benchmarks.study.fit_map_accuracy` fits these defaults on real surfaces.

    Attributes:
        shrinkage: The fraction of the reference bias that is attributed to sampling error.
        jackknife: The margin per unit of jackknife margin.
        sampling: The margin per standard deviation of the test score under the Gaussian process.
        correction: The margin per unit of shift and of reference bias.
        locations_only: The factor on the margin if the model has not predicted the cells.
    """

    shrinkage: float = 0.48
    jackknife: float = 0.54
    sampling: float = 2.69
    correction: float = 0.91
    locations_only: float = 1.35


class ScoreTerms(NamedTuple):
    """Statistics of one score, on its transformed scale, or arrays of them.

    Attributes:
        observed: The importance-weighted score of the test predictions.
        shift: The expected score on the cells minus that on the test rows.
        reference_bias: `observed` minus its expected value, or 0 if that must not be shrunk.
        jackknife_margin: The half-width of a 95% jackknife interval for `observed + shift`.
        row_std: The standard deviation of the score of one row, under the Gaussian process.
        plot_count: The effective number of test plots.
        has_cell_predictions: Whether the model itself has predicted the cells.
    """

    observed: Values
    shift: Values
    reference_bias: Values
    jackknife_margin: Values
    row_std: Values
    plot_count: Values
    has_cell_predictions: Values

    def compute_estimate(self, parameters: Parameters) -> Values:
        """Shrinkage is limited to one standard error, as in Efron and Morris (1972)."""
        limit = self.jackknife_margin / 2
        shrinkage = np.clip(parameters.shrinkage * self.reference_bias, -limit, limit)
        return self.observed + self.shift - shrinkage

    def compute_margin(self, parameters: Parameters) -> Values:
        """Return the half-width of the 95% confidence interval."""
        terms = [
            parameters.jackknife * self.jackknife_margin,
            parameters.sampling * self.row_std / np.sqrt(self.plot_count),
            parameters.correction * np.hypot(self.shift, self.reference_bias),
        ]
        factor = np.where(self.has_cell_predictions, 1, parameters.locations_only)
        return factor * np.linalg.norm(np.array(terms), axis=0)
