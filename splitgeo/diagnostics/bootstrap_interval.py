"""Bootstrap confidence intervals for any statistic, by rows, groups or blocks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.spatial import KDTree
from scipy.special import ndtr, ndtri, stdtrit

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, InputTypeError, format_count, warn
from splitgeo.base.number_format import format_number
from splitgeo.base.options import check_choice, check_count, check_fraction
from splitgeo.base.progress import track_progress
from splitgeo.base.values import to_floats
from splitgeo.blocks.ward import build_ward_dendrogram
from splitgeo.core.units import Units
from splitgeo.data.containers import Container, to_container
from splitgeo.data.table import Table
from splitgeo.methods.bootstrap import Bootstrap
from splitgeo.spatial.scheme import Spatial

MIN_RESAMPLES = 20
#: Fewer units than this give a warning.
MIN_RELIABLE_UNITS = 10
MAX_JACKKNIFE_PARTS = 1000
#: These two set the batch size. Each batch is seeded by its start, so they also fix the draws.
MAX_ROWS_PER_BATCH = 100_000
MIN_BATCH_COUNT = 8
#: Blocks are adjacent if their centers are within this multiple of the median spacing.
ADJACENCY_RATIO = 1.4
#: Products of adjacent blocks' influences make the variance less certain, as if its degrees of
#: freedom were reduced to this fraction.
DEGREES_OF_FREEDOM_FRACTION = 0.5
#: Statistics with an `axis` parameter, which can process many resamples of an array at once.
VECTORIZED_STATISTICS = (np.mean, np.median, np.std, np.var, np.sum, np.nanmean, np.nanmedian)


@dataclass(frozen=True, eq=False, repr=False)
class Interval:
    """A statistic with its confidence interval. It unpacks as (low, high).

    Attributes:
        estimate: The statistic of the data: a number, an array or a Series, as are the next three.
        low: The lower confidence limit.
        high: The upper confidence limit.
        standard_error: The standard deviation of the replicates.
        replicates: The statistic of each resample.
        description: The confidence level, the method and the resampling units, as text.

    See also:
        `bootstrap_interval`.
    """

    estimate: Any
    low: Any
    high: Any
    standard_error: Any
    replicates: Floats
    description: str

    def __iter__(self) -> Iterator[Any]:
        return iter((self.low, self.high))

    def __repr__(self) -> str:
        names = ("estimate", "low", "high", "standard_error")
        index = getattr(self.estimate, "index", None)
        table = pd.DataFrame({name: np.ravel(getattr(self, name)) for name in names}, index)
        formatted = table.map(format_number, significant_digits=6)
        return f"{self.description}\n{formatted.to_string(index=len(table) > 1)}"


def bootstrap_interval(
    data: Any,
    statistic: Callable[[Any], Any],
    *,
    method: str = "percentile",
    confidence: float = 0.95,
    n_resamples: int = 2000,
    groups: Any = None,
    blocks: Any = None,
    geometry: Any = None,
    crs: Any = None,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> Interval:
    """Compute a bootstrap confidence interval for any statistic of the data.

    Nearby rows are not independent, so resampling rows gives too narrow an interval for the
    process that generated them. Resample blocks wider than the autocorrelation range. The interval
    is then widened for the small number of blocks, and for any correlation between adjacent ones.

    Args:
        data: A GeoDataFrame, DataFrame, Series or array.
        statistic: A function of some rows of `data` that returns a number, an array or a Series.
        method: "percentile", or "bca" to correct for bias and skewness.
        confidence: The nominal coverage.
        n_resamples: The number of resamples.
        groups: Resample these groups instead of rows: a column name or an array.
        blocks: Resample these blocks instead of rows, as in `Spatial`.
        geometry: Locations for `blocks`, if they are not in `data`.
        crs: The CRS of an array passed as `geometry`.
        n_jobs: The number of parallel joblib workers.
        random_state: The seed.

    See also:
        `autocorrelation_range`, for the block size. A model's score has `Evaluation.interval`.

    Examples:
        >>> low, high = bootstrap_interval(np.arange(100.0), np.mean)
        >>> round(low), round(high)
        (44, 55)
    """
    check_choice("method", method, ("percentile", "bca"))
    check_count("n_resamples", n_resamples, minimum=MIN_RESAMPLES)
    check_fraction("confidence", confidence, "Pass a fraction such as 0.95.")
    if not callable(statistic):
        raise InputTypeError(
            f"statistic={statistic!r} is not a function.",
            'Pass one that takes rows of the data, such as lambda rows: rows["biomass"].mean().',
        )
    if blocks is None and (geometry is not None or crs is not None):
        raise InputError(
            "geometry and crs apply only to blocks, but blocks=None.", "Pass blocks= too."
        )
    bootstrap = Bootstrap(n_resamples, random_state=random_state)
    scheme = bootstrap if blocks is None else Spatial(bootstrap, blocks=blocks, crs=crs)
    units = scheme.plan(Table.from_data(data, groups=groups, geometry=geometry)).units
    unit_text = format_count(units.count, units.noun)
    if units.count < MIN_RELIABLE_UNITS:
        warn(f"With only {unit_text}, the interval may be too narrow.")
    centers = None
    if blocks is not None and units.table.locations is not None:
        centers = _compute_centers(units.table.locations.coordinates, units.of_row)

    estimate = statistic(data)
    estimate_values = _to_vector(estimate)
    _validate_finite(estimate_values[None])
    labels = estimate.index if isinstance(estimate, pd.Series) else None
    resampler = _Resampler(to_container(data), units, statistic, labels)
    batch_size = min(MAX_ROWS_PER_BATCH // units.table.n_rows, n_resamples // MIN_BATCH_COUNT)
    batch_size = max(1, batch_size)

    def compute_replicates(function: Callable[[range], Floats], count: int) -> Floats:
        starts = range(0, count, batch_size)
        batches = [range(start, min(start + batch_size, count)) for start in starts]
        results = Parallel(n_jobs)(map(delayed(function), track_progress(batches, "Resampling")))
        # The estimate is included so that the replicates' length is checked against it.
        values = _stack_results([estimate_values[None], *results])[1:]
        _validate_finite(values)
        return values

    compute_bootstrap = partial(resampler.compute_bootstrap, bootstrap.random_state)
    replicates = compute_replicates(compute_bootstrap, n_resamples)
    levels = np.outer([1 - confidence, 1 + confidence], np.full(len(estimate_values), 0.5))
    if method == "bca" or centers is not None:
        parts = _assign_jackknife_parts(units.count, centers)
        jackknife = compute_replicates(partial(resampler.compute_jackknife, parts), parts.max() + 1)
        influence = jackknife.mean(axis=0) - jackknife
        if centers is not None:
            levels = _expand_block_levels(levels, influence, _compute_centers(centers.T, parts))
        if method == "bca":
            levels = _compute_bca_levels(levels, estimate_values, replicates, influence)
    columns = zip(replicates.T, levels.T, strict=True)
    low, high = np.transpose([np.quantile(values, quantiles) for values, quantiles in columns])

    def restore_shape(values: Floats) -> Any:
        if labels is not None:
            return pd.Series(values, labels)
        return values.reshape(np.shape(estimate)) if np.ndim(estimate) else float(values[0])

    method_name = "BCa" if method == "bca" else method
    return Interval(
        estimate=restore_shape(estimate_values),
        low=restore_shape(low),
        high=restore_shape(high),
        standard_error=restore_shape(replicates.std(axis=0, ddof=1)),
        replicates=replicates.reshape(-1, *np.shape(estimate)),
        description=(
            f"{100 * confidence:g}% {method_name} interval, from {n_resamples:,} resamples of "
            f"{unit_text}"
        ),
    )


@dataclass(frozen=True, eq=False)
class _Resampler:
    """Computes `statistic` on a batch of samples of `units`, giving one row for each sample.

    Attributes:
        labels: The index to which each result is aligned, if `statistic` returns a Series.
    """

    data: Container
    units: Units
    statistic: Callable[..., Any]
    labels: pd.Index | None

    def compute_bootstrap(self, seed: int, batch: range) -> Floats:
        """Compute the statistic of the bootstrap resamples numbered `batch`."""
        rng = np.random.default_rng([seed, batch.start])
        unit_count = self.units.count
        return self._compute_statistics(rng.integers(unit_count, size=(len(batch), unit_count)))

    def compute_jackknife(self, parts: Ints, batch: range) -> Floats:
        """Compute the statistic without each of the parts numbered `batch`."""
        is_kept = parts != np.array(batch)[:, None]
        if not self.units.are_rows:
            return self._compute_statistics(list(map(np.flatnonzero, is_kept)))
        rows = np.broadcast_to(np.arange(len(parts)), is_kept.shape)[is_kept]
        return self._compute_statistics(rows.reshape(len(batch), -1))

    def _compute_statistics(self, samples: Ints | list[Ints]) -> Floats:
        """Compute the statistic of each of `samples`, which hold unit indices."""
        values = self.data.original
        units = self.units
        is_vector = type(values) is np.ndarray and values.ndim == 1
        if not units.are_rows:
            samples = [
                units.repeat_rows(np.bincount(sample, minlength=units.count)) for sample in samples
            ]
        elif is_vector and self.statistic in VECTORIZED_STATISTICS:
            return _to_vector(self.statistic(values.take(samples, mode="clip"), axis=1))[:, None]
        results = [self.statistic(self.data.take(rows).original) for rows in samples]
        if self.labels is not None:
            results = [result.reindex(self.labels) for result in results]
        return _stack_results([_to_vector(result)[None] for result in results])


def _to_vector(result: Any) -> Floats:
    values = np.ravel(np.asarray(result))
    numbers = values.astype(float) if values.dtype == bool else to_floats(values)
    if numbers is None:
        raise InputTypeError(
            f"statistic returned a {type(result).__name__} that is not numeric.",
            "Return a number, an array or a Series.",
        )
    return numbers


def _stack_results(results: list[Floats]) -> Floats:
    lengths = sorted({result.shape[1] for result in results})
    if len(lengths) > 1:
        raise InputError(
            f"statistic returned from {lengths[0]} to {lengths[-1]} values, by resample.",
            "Return the same number of values each time, or a Series, which is aligned by label.",
        )
    return np.concatenate(results)


def _validate_finite(results: Floats) -> None:
    undefined_count = int(np.count_nonzero(~np.isfinite(results).all(axis=1)))
    if undefined_count:
        raise InputError(
            f"statistic is missing or infinite for {format_count(undefined_count, 'sample')} of "
            "the data.",
            "Define it for any resample: skip missing values, and merge rare categories.",
        )


def _compute_centers(coordinates: Floats, codes: Ints) -> Floats:
    """Return the (codes, dimensions) means of (dimensions, n) `coordinates`."""
    return np.transpose([np.bincount(codes, axis) / np.bincount(codes) for axis in coordinates])


def _assign_jackknife_parts(unit_count: int, centers: Floats | None) -> Ints:
    """Return each unit's part, or -1 for none.

    Up to MAX_JACKKNIFE_PARTS, each unit is a part. Beyond that, parts are spatially compact if
    there are `centers`, and otherwise random and of equal size.
    """
    if unit_count <= MAX_JACKKNIFE_PARTS:
        return np.arange(unit_count)
    if centers is not None:
        return build_ward_dendrogram(centers.T).cut(MAX_JACKKNIFE_PARTS)
    part_size = math.ceil(unit_count / MAX_JACKKNIFE_PARTS)
    return (np.random.default_rng(0).permutation(unit_count) - unit_count % part_size) // part_size


def _expand_block_levels(levels: Floats, influence: Floats, centers: Floats) -> Floats:
    """Widen the quantile `levels` for the number of blocks and their spatial correlation.

    The first correction is the expanded percentile interval, which uses Student's t. The second
    adds the products of adjacent blocks' jackknife influences to the variance, if that raises it.
    """
    count = len(centers)
    tree = KDTree(centers)
    spacing = np.median(tree.query(centers, [2])[0])
    first, second = tree.query_pairs(ADJACENCY_RATIO * spacing, output_type="ndarray").T
    sum_of_squares = np.maximum(np.square(influence).sum(axis=0), np.finfo(float).tiny)
    cross_products = (influence[first] * influence[second]).sum(axis=0)
    # Influences sum to zero, which gives independent blocks a correlation of -1 / (count - 1).
    null_correction = len(first) / count / (count - 1)
    relative_covariance = 2 * (cross_products / sum_of_squares + null_correction)
    variance_factor = count / (count - 1) * (1 + relative_covariance.clip(0))
    degrees_of_freedom = max(DEGREES_OF_FREEDOM_FRACTION * (count - 1), 1)
    return ndtr(stdtrit(degrees_of_freedom, levels) * np.sqrt(variance_factor))


def _compute_bca_levels(
    levels: Floats, estimate: Floats, replicates: Floats, influence: Floats
) -> Floats:
    """Correct the quantile `levels` for the replicates' median bias and the statistic's skew."""
    rank = ((replicates < estimate).mean(axis=0) + (replicates <= estimate).mean(axis=0)) / 2
    min_rank = 0.5 / len(replicates)
    bias = ndtri(rank.clip(min_rank, 1 - min_rank))
    denominator = 6 * np.square(influence).sum(axis=0) ** 1.5
    acceleration = (influence**3).sum(axis=0) / np.where(denominator > 0, denominator, 1)
    shifted = bias + ndtri(levels.clip(1e-12, 1 - 1e-12))
    return ndtr(bias + shifted / (1 - acceleration * shifted))
