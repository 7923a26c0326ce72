"""The mismatch between the test distances of splits and the prediction distances of a domain."""

from collections.abc import Callable

import numpy as np

from splitgeo.base.arrays import Floats

#: Distances match if W is at most this fraction of G's mean, or is within sampling error.
MAX_RELATIVE_MISMATCH = 0.25


class TargetDistribution:
    """G, the distribution of prediction distances, preprocessed for repeated comparisons."""

    def __init__(self, distances: Floats) -> None:
        self.distances = np.sort(distances)
        self._probabilities = np.arange(len(distances) + 1) / len(distances)
        self._quantile_integrals = np.append(0, np.cumsum(self.distances)) / len(distances)

    def compute_cdf(self, distances: Floats) -> Floats:
        """Return the fraction of G that is at most each of `distances`."""
        return self._probabilities[np.searchsorted(self.distances, distances, "right")]

    def compute_mismatch(self, distances: Floats) -> float:
        """Return W, the Wasserstein distance to G: the area between the two quantile functions.

        Each distance is one step of its quantile function, which G's crosses at most once. This
        equals `scipy.stats.wasserstein_distance`, which sorts G again on every call. kNNDM's search
        makes about 100 calls, and G can have millions of values.

        >>> TargetDistribution(np.array([0.0, 2.0])).compute_mismatch(np.array([1.0, 5.0]))
        2.0
        """
        quantiles = np.sort(distances)
        edges = np.arange(len(distances) + 1) / len(distances)
        crossings = np.clip(self.compute_cdf(quantiles), edges[:-1], edges[1:])
        at_edges = np.interp(edges, self._probabilities, self._quantile_integrals)
        at_crossings = np.interp(crossings, self._probabilities, self._quantile_integrals)
        signed_widths = 2 * crossings - edges[:-1] - edges[1:]
        areas = quantiles * signed_widths + at_edges[:-1] + at_edges[1:] - 2 * at_crossings
        return float(areas.sum())

    def is_matched_by(self, distances: Floats) -> bool:
        """Return whether W is small, relative to G's mean or to three standard errors."""
        sample_size = min(len(distances), len(self.distances))
        sampling_error = 3 * self.distances.std() / np.sqrt(sample_size)
        tolerance = max(MAX_RELATIVE_MISMATCH * self.distances.mean(), sampling_error)
        return self.compute_mismatch(distances) <= tolerance

    def format_comparison(self, distances: Floats, format_distance: Callable[[float], str]) -> str:
        """Describe the means of `distances` and of G, and W."""
        return (
            f"Test rows lie {format_distance(distances.mean())} from the training rows on average, "
            f"and the domain {format_distance(self.distances.mean())} from the samples "
            f"(a mismatch of {format_distance(self.compute_mismatch(distances))})"
        )
