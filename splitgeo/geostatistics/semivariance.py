"""The empirical variogram of sampled pairs, the fitted model, and the checks on its range."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.geo.locations import Locations

MAX_PAIRS = 2_000_000
#: Pairs beyond this quantile of all pair distances are dropped.
MAX_DISTANCE_QUANTILE = 0.6
#: The number of offsets in k-d tree order at which nearby pairs are drawn.
TREE_OFFSET_COUNT = 100
#: Pairs at offset k start at positions shifted by this times k², so offsets use different rows.
TREE_SHIFT_FACTOR = 7
#: The ratio of a lag's upper edge to its lower edge.
LAG_RATIO = 1.2
#: A lag holds at least MIN_PAIRS_PER_LAG pairs, and at least 1 / MAX_LAG_COUNT of all pairs.
MIN_PAIRS_PER_LAG = 30
MAX_LAG_COUNT = 2000

#: The grid that is searched: exponents of the stable model, and the number of ranges.
CANDIDATE_SHAPES = np.linspace(1, 2, 5)
CANDIDATE_RANGE_COUNT = 400
#: A lag with this many pairs has half the weight of one with very many.
HALF_WEIGHT_PAIR_COUNT = 300
#: The fraction of the partial sill that remains at the range.
CORRELATION_AT_RANGE = 0.05

#: The limits within which a fitted range is reliable.
MIN_LOCATION_COUNT = 30
MIN_LAG_COUNT = 5
MIN_MORAN_Z_SCORE = 3.5
MAX_FIRST_LAG_TO_SILL = 0.9
MAX_LAST_LAGS_TO_SILL = 1.2
MAX_RANGE_TO_LAST_LAG = 0.8
#: At least two lags must lie between these multiples of the range.
RANGE_SUPPORT = (1 / 3, 1.5)


@dataclass(frozen=True, eq=False)
class LagPairs:
    """Pairs of locations, binned by distance into lags.

    Attributes:
        first: The index of each pair's first location.
        second: The index of each pair's second location.
        lag_indices: The lag of each pair.
        distances: The mean distance in each lag.
        counts: The number of pairs in each lag.
    """

    first: Ints
    second: Ints
    lag_indices: Ints
    distances: Floats
    counts: Ints

    def average_by_lag(self, pair_values: Floats) -> Floats:
        """Return the mean of `pair_values` in each lag."""
        return np.bincount(self.lag_indices, pair_values, len(self.counts)) / self.counts


@dataclass(frozen=True, eq=False)
class VariogramFit:
    """One variable's semivariance at each lag, and the stable model fitted to it.

    Attributes:
        shape: The exponent: 1 is the exponential model and 2 the Gaussian.
        doubt: Why the range is unreliable, or "".
    """

    semivariance: Floats
    range: float
    nugget: float
    sill: float
    shape: float
    doubt: str = ""

    def predict(self, distances: Floats) -> Floats:
        """Return the model's semivariance at `distances`."""
        unit_semivariance = _compute_unit_semivariance(distances / self.range, self.shape)
        return self.nugget + (self.sill - self.nugget) * unit_semivariance


def sample_pairs(locations: Locations) -> LagPairs:
    """Return pairs of distinct locations, up to MAX_DISTANCE_QUANTILE of the pair distances.

    Small data gives all its pairs. Random pairs of large data are nearly all far apart, so half
    are instead drawn at geometrically growing offsets in k-d tree order, which covers all scales
    evenly. The selection ignores the values, so it adds no bias.
    """
    count = len(locations)
    if count * (count - 1) // 2 <= MAX_PAIRS:
        first, second = np.triu_indices(count, 1)
        uniform_count = len(first)
    else:
        rng = np.random.default_rng(0)
        uniform_count = MAX_PAIRS // 2
        offsets = np.unique(np.geomspace(1, count // 4, TREE_OFFSET_COUNT).astype(int))[:, None]
        starts = rng.choice(count, min(count, uniform_count // len(offsets)), replace=False)
        starts = starts + TREE_SHIFT_FACTOR * offsets**2
        tree_indices = np.reshape([starts, starts + offsets], (2, -1)) % count
        uniform_pairs = rng.integers(count, size=(2, uniform_count))
        first, second = np.hstack([uniform_pairs, locations.tree.order[tree_indices]])

    chords = np.sqrt(sum((axis[first] - axis[second]) ** 2 for axis in locations.coordinates))
    distances = locations.metric.to_distance(chords)
    max_distance = np.quantile(distances[:uniform_count], MAX_DISTANCE_QUANTILE)
    is_kept = (distances > 0) & (distances <= max_distance)
    distances = distances[is_kept]
    lag_indices = _assign_lags(distances)
    counts = np.bincount(lag_indices)
    mean_distances = np.bincount(lag_indices, distances) / counts
    return LagPairs(first[is_kept], second[is_kept], lag_indices, mean_distances, counts)


def fit_variogram(
    pairs: LagPairs,
    columns: Iterable[Floats],
    location_count: int,
    format_distance: Callable[[float], str],
) -> VariogramFit:
    """Fit the variogram of one variable, given as one numeric column or one for each class."""
    semivariance = np.zeros(len(pairs.counts))
    covariance = np.zeros(len(pairs.counts))
    variance = 0.0
    for values in columns:
        centered = values - values.mean()
        first = centered[pairs.first]
        second = centered[pairs.second]
        semivariance += pairs.average_by_lag((first - second) ** 2) / 2
        covariance += pairs.average_by_lag(first * second)
        variance += centered.var()
    fit = _fit_stable_model(pairs, semivariance)
    if location_count < MIN_LOCATION_COUNT or len(pairs.counts) < MIN_LAG_COUNT:
        doubt = f"{location_count:,} locations give too few lags to fit a model to"
    else:
        doubt = _diagnose_range(fit, pairs, covariance, variance, format_distance)
    return replace(fit, doubt=doubt)


def _assign_lags(distances: Floats) -> Ints:
    """Bin `distances` into geometrically widening lags. A sparse bin is merged into the next."""
    bins = (np.log(distances.max() / distances) / np.log(LAG_RATIO)).astype(np.intp)
    bins = bins.max() - bins
    min_pair_count = max(MIN_PAIRS_PER_LAG, len(distances) // MAX_LAG_COUNT)
    bin_lags = []
    lag = 0
    pair_count = 0
    for bin_size in np.bincount(bins):
        if pair_count >= min_pair_count:
            lag += 1
            pair_count = 0
        bin_lags.append(lag)
        pair_count += int(bin_size)
    # A sparse last lag is merged into the previous one.
    last_lag = lag if pair_count >= min_pair_count else max(0, lag - 1)
    return np.minimum(bin_lags, last_lag)[bins]


def _compute_unit_semivariance(relative_distances: Floats, shape: Floats | float) -> Floats:
    """Evaluate the stable model with a nugget of 0, a sill of 1 and a range of 1."""
    return 1 - CORRELATION_AT_RANGE ** (relative_distances**shape)


def _fit_stable_model(pairs: LagPairs, semivariance: Floats) -> VariogramFit:
    """Search a grid of ranges and shapes, fitting nugget and sill by weighted least squares.

    Geometrically widening lags get equal weights, which corresponds to the usual weight of pair
    count over squared distance. A lag with few pairs gets less.
    """
    lags = pairs.distances
    weights = pairs.counts / (pairs.counts + HALF_WEIGHT_PAIR_COUNT)
    weights = weights / weights.sum()
    candidate_ranges = np.geomspace(lags[0] / 2, lags[-1], CANDIDATE_RANGE_COUNT)
    ranges, shapes = map(np.ravel, np.meshgrid(candidate_ranges, CANDIDATE_SHAPES))

    curves = _compute_unit_semivariance(lags / ranges[:, None], shapes[:, None])
    curve_means = curves @ weights
    centered = curves - curve_means[:, None]
    partial_sills = (centered * semivariance) @ weights / (centered**2 @ weights + 1e-12)
    partial_sills = partial_sills.clip(0)
    nuggets = semivariance @ weights - partial_sills * curve_means
    # Where the nugget would be negative, refit with no intercept.
    sills_without_nugget = (curves * semivariance) @ weights / (curves**2 @ weights)
    partial_sills = np.where(nuggets < 0, sills_without_nugget, partial_sills)
    nuggets = nuggets.clip(0)

    residuals = nuggets[:, None] + partial_sills[:, None] * curves - semivariance
    best = np.argmin(residuals**2 @ weights)
    return VariogramFit(
        semivariance=semivariance,
        range=float(ranges[best]),
        nugget=float(nuggets[best]),
        sill=float(nuggets[best] + partial_sills[best]),
        shape=float(shapes[best]),
    )


def _diagnose_range(
    fit: VariogramFit,
    pairs: LagPairs,
    covariance: Floats,
    variance: float,
    format_distance: Callable[[float], str],
) -> str:
    """Return the reason why `fit.range` is unreliable, or "" if it is reliable."""
    lags = pairs.distances
    # Over `variance`, this is the z-score of Moran's I on the shortest lags.
    is_short = lags <= max(fit.range / 2, lags[0])
    moran = (covariance * pairs.counts)[is_short].sum() / np.sqrt(pairs.counts[is_short].sum())
    is_insignificant = moran <= MIN_MORAN_Z_SCORE * variance
    if is_insignificant or fit.predict(lags)[0] >= MAX_FIRST_LAG_TO_SILL * fit.sill:
        return f"locations {format_distance(lags[0])} apart show almost no autocorrelation"

    exceeds_sill = fit.semivariance[-2:].mean() > MAX_LAST_LAGS_TO_SILL * fit.sill
    if exceeds_sill or fit.range > MAX_RANGE_TO_LAST_LAG * lags[-1]:
        return (
            f"the variogram is still rising at {format_distance(lags[-1])}, as it does under a "
            "trend"
        )

    lower, upper = np.multiply(RANGE_SUPPORT, fit.range)
    if np.count_nonzero((lags > lower) & (lags < upper)) < 2:
        return f"too few pairs of locations are about {format_distance(fit.range)} apart"
    return ""
