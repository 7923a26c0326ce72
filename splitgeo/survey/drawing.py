"""`draw_sample`: a stratified probability sample that carries its design in plain columns."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, check_limit, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice, resolve_seed
from splitgeo.data.containers import to_container
from splitgeo.data.locate import require_locations
from splitgeo.survey import columns
from splitgeo.survey.allocation import parse_sample_size, resolve_sample_sizes
from splitgeo.survey.cell_selection import compute_capped_probabilities
from splitgeo.survey.pivotal import select_pivotal
from splitgeo.survey.populations import PointPopulation, open_population

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

METHODS = ("pivotal", "random", "systematic")
#: A first phase of k candidates per sample unit adds at most 1/k of a random sample's variance.
CANDIDATES_PER_UNIT = 50
#: A large sample has fewer candidates per unit, but at least 2, to stay near this count.
MAX_CANDIDATES = 2_000_000
MAX_CATEGORIES = 100
#: The variance of ranks that are scaled to the unit interval.
RANK_VARIANCE = 1 / 12


def draw_sample(
    population: object,
    sample_size: int | Mapping[Hashable, int] | pd.Series | pd.DataFrame,
    *,
    strata: object = None,
    method: str = "pivotal",
    features: str | Sequence[Hashable] | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> GeoDataFrame:
    """Draw a probability sample for an accuracy assessment or an inventory.

    Within a stratum, inclusion probabilities are proportional to area on the ellipsoid, or equal
    for a table of points.

    Args:
        population: Rasters, polygons (an area to sample), or a GeoDataFrame of points.
        sample_size: A total, a dict by stratum, or the table from `plan_sample`. A total is
            allocated in proportion to the square root of each stratum's area, with at least 2
            units in each.
        strata: A band's name, a column's name, or polygons that are labelled by their index.
            Whatever lies outside those polygons is not part of the population.
        method: "pivotal" is spatially balanced, by the local pivotal method. "random" is
            stratified random. "systematic" takes units at equal intervals along a Hilbert curve,
            from a random start, so that the sample size is exact.
        features: Bands or columns on which a "pivotal" sample is also balanced.
        random_state: The seed.

    Returns:
        Points in the population's CRS and in random order, with its bands or columns and the
        design columns that `assess_map` reads, such as `stratum` and `design_weight`.

    Examples:
        >>> import splitgeo as sg
        >>> sample = sg.draw_sample(sg.datasets.load_ames(), 10)
        >>> len(sample), round(sample["design_weight"].sum())
        (10, 2930)
    """
    check_choice("method", method, METHODS)
    feature_names = [features] if isinstance(features, str) else features
    feature_names = [] if feature_names is None else list(feature_names)
    if feature_names and method != "pivotal":
        raise InputError(
            Message(t"{Option('method', method)} cannot balance on features."),
            Message(t"Use {Option('method', 'pivotal')}, or omit the features."),
        )
    seed = resolve_seed(random_state)
    requested_size = parse_sample_size(sample_size)  # Before the whole population is read.
    source = open_population(population, strata)
    sizes = resolve_sample_sizes(requested_size, source.strata)
    # The second phase must be independent of the first, which uses `seed` itself.
    rng = np.random.default_rng([seed, *b"second phase"])
    if method == "random":
        sample = source.draw_candidates(sizes.to_dict(), seed)
    else:
        oversampling = np.clip(MAX_CANDIDATES // sizes.sum(), 2, CANDIDATES_PER_UNIT)
        candidates = source.draw_candidates((sizes * oversampling).to_dict(), seed)
        sample = _subsample_candidates(candidates, sizes, method, feature_names, rng)

    sample = sample.iloc[rng.permutation(len(sample))]
    is_table = isinstance(source, PointPopulation)
    if not is_table:
        sample = sample.reset_index(drop=True)
    stratum_indices = sizes.index.get_indexer(sample[columns.STRATUM])
    sample[columns.SAMPLE_ID] = np.arange(1, len(sample) + 1)
    sample[columns.STRATUM_AREA] = source.strata["area"].to_numpy()[stratum_indices]
    sample[columns.STRATUM_SAMPLE_SIZE] = sizes.to_numpy()[stratum_indices]
    sample[columns.TOTAL_SAMPLE_SIZE] = len(sample)
    sample[columns.SAMPLING_METHOD] = method
    sample[columns.AREA_UNIT] = "rows" if is_table else "ha"
    other_names = [name for name in sample.columns if name not in columns.DESIGN_COLUMNS]
    return sample[[*columns.DESIGN_COLUMNS, *other_names]]


def _subsample_candidates(
    candidates: GeoDataFrame,
    sizes: pd.Series,
    method: str,
    feature_names: list[Hashable],
    rng: np.random.Generator,
) -> GeoDataFrame:
    """Draw the second phase in proportion to the first phase's design weights.

    The product of the two phases' probabilities is then proportional to a unit's area, and does
    not depend on which other candidates were drawn.
    """
    locations = require_locations(candidates)
    features = [to_container(candidates).column(name, "features") for name in feature_names]
    weights = candidates[columns.DESIGN_WEIGHT].to_numpy()
    stratum_rows = candidates.groupby(columns.STRATUM, observed=True).indices
    probabilities = np.empty(len(candidates))
    selections = []
    for label, size in sizes.items():
        rows = stratum_rows[label]
        probabilities[rows] = compute_capped_probabilities(weights[rows], size)
        if method == "systematic":
            selected = _select_systematic(locations.planar[rows], probabilities[rows], rng)
        else:
            stratum_features = [feature.iloc[rows] for feature in features]
            space = _build_balancing_space(locations.coordinates[:, rows], stratum_features)
            selected = select_pivotal(space, probabilities[rows], rng)
        selections.append(rows[selected])
    rows = np.concatenate(selections)
    sample = candidates.iloc[rows]
    sample[columns.INCLUSION_PROBABILITY] *= probabilities[rows]
    sample[columns.DESIGN_WEIGHT] /= probabilities[rows]
    return sample


def _select_systematic(xy: Floats, probabilities: Floats, rng: np.random.Generator) -> Ints:
    """Select at unit intervals of the cumulative probability along a Hilbert curve."""
    import geopandas

    lower_corner = xy.min(axis=0)
    side_length = np.ptp(xy, axis=0).max() or 1.0
    points = geopandas.GeoSeries.from_xy(*(xy - lower_corner).T)
    distances = points.hilbert_distance(total_bounds=(0, 0, side_length, side_length))
    order = np.argsort(distances.to_numpy(), kind="stable")
    cumulative = np.cumsum(probabilities[order])
    thresholds = rng.random() + np.arange(round(cumulative[-1]))
    return order[np.searchsorted(cumulative[:-1], thresholds, side="right")]


def _build_balancing_space(coordinates: Floats, features: list[pd.Series]) -> Floats:
    """Stack coordinates and features, so that location has the variance of two features."""
    if not features:
        return coordinates
    blocks = [_scale_variance(coordinates, 2 * RANK_VARIANCE)]
    blocks += [_scale_variance(_encode_feature(feature), RANK_VARIANCE) for feature in features]
    return np.vstack(blocks)


def _encode_feature(feature: pd.Series) -> Floats:
    """Return (1, n) ranks, with the median for missing values, or one-hot encoded categories."""
    if feature.dtype.kind in "biufmM":
        ranks = feature.rank().fillna((feature.count() + 1) / 2)
        return ranks.to_numpy(dtype=float)[None]
    codes, categories = pd.factorize(feature, use_na_sentinel=False)
    description = f"categories in the feature {format_values([feature.name])}"
    check_limit(len(categories), MAX_CATEGORIES, description, "Merge categories, or omit it.")
    return np.eye(len(categories))[:, codes]


def _scale_variance(block: Floats, variance: float) -> Floats:
    total_variance = block.var(axis=1).sum()
    return block * np.sqrt(variance / total_variance) if total_variance else 0 * block
