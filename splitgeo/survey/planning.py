"""`plan_sample`: the sample size that a margin of error requires."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping
from numbers import Real
from statistics import NormalDist

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.survey import allocation
from splitgeo.survey.columns import STRATUM
from splitgeo.survey.populations import open_population

#: The proportion with the largest variance.
DEFAULT_ACCURACY = 0.5


def plan_sample(
    population: object,
    *,
    strata: object = None,
    margin: float,
    expected_accuracy: float | Mapping[Hashable, float] | None = None,
    target_class: Hashable | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Compute the sample size in each stratum that gives a margin of error.

    The margin is that of a Wald interval from a stratified random sample. For overall accuracy,
    the allocation is that of `draw_sample`. For `target_class` it is Neyman's, assuming that each
    stratum's errors fall in the other classes in proportion to their areas.

    Args:
        population: Rasters, polygons or a table of points, as for `draw_sample`.
        strata: A band's name, a column's name or polygons, as for `draw_sample`.
        margin: The half-width of the confidence interval of overall accuracy. With
            `target_class`, the half-width for that class's area, as a fraction of the area.
        expected_accuracy: The expected user's accuracy, as one number or a dict by stratum. The
            default, 0.5, gives the largest sample for overall accuracy.
        target_class: The stratum whose class's area is to be estimated.
        level: The confidence level.

    Returns:
        A table to pass as `sample_size`, with a row for each stratum: `area`, `sample_size`,
        `expected_accuracy`, and `margin`, the half-width to expect for the stratum's accuracy.
        `attrs["margin"]` is the expected value of the requested margin.

    Examples:
        >>> import splitgeo as sg
        >>> plan = sg.plan_sample(sg.datasets.load_ames(), margin=0.05, expected_accuracy=0.9)
        >>> plan["sample_size"].tolist()
        [133]
    """
    _validate_fraction("margin", margin)
    _validate_fraction("level", level)
    table = open_population(population, strata).strata
    allocation.validate_unit_counts(table)
    accuracies = _resolve_accuracies(expected_accuracy, table.index)
    area_fractions = (table["area"] / table["area"].sum()).to_numpy()
    unit_counts = table["unit_count"].to_numpy(dtype=float)
    z_score = NormalDist().inv_cdf((1 + level) / 2)

    if target_class is None:
        proportions = accuracies
        margin_scale = 1.0
        weights = allocation.get_default_weights(table)
    else:
        target_index = _find_target_index(target_class, table.index)
        proportions = _compute_target_proportions(target_index, accuracies, area_fractions)
        margin_scale = area_fractions @ proportions
        weights = area_fractions * np.sqrt(proportions * (1 - proportions))

    def compute_margins(proportions: Floats, sizes: Ints) -> Floats:
        return z_score * np.sqrt(proportions * (1 - proportions) * (1 / sizes - 1 / unit_counts))

    def compute_overall_margin(total: int) -> float:
        margins = compute_margins(proportions, allocation.allocate_total(total, weights, table))
        return float(np.linalg.norm(area_fractions * margins) / margin_scale)

    min_total = allocation.MIN_STRATUM_SAMPLE_SIZE * len(table)
    max_total = int(min(unit_counts.sum(), allocation.MAX_SAMPLE_SIZE))
    totals = range(min_total, max_total + 1)
    index = bisect_left(totals, True, key=lambda total: compute_overall_margin(total) <= margin)
    if index == len(totals):
        raise InputError(
            Message(t"{Option('margin', margin)} needs more than {max_total:,} units."),
            "Pass a larger margin.",
        )
    sizes = allocation.allocate_total(totals[index], weights, table)
    plan = table[["area"]].rename_axis(STRATUM)
    plan["sample_size"] = sizes
    plan["expected_accuracy"] = accuracies
    plan["margin"] = compute_margins(accuracies, sizes)
    plan.attrs["margin"] = compute_overall_margin(totals[index])
    return plan


def _validate_fraction(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(
            Message(t"{Option(name, value)} is not strictly between 0 and 1."),
            "Pass a fraction, not a percentage.",
        )


def _resolve_accuracies(expected_accuracy: object, labels: pd.Index) -> Floats:
    if isinstance(expected_accuracy, Mapping | pd.Series):
        by_label = dict(expected_accuracy.items())
        accuracies = allocation.align_to_strata("expected_accuracy", by_label, labels)
    else:
        accuracy = DEFAULT_ACCURACY if expected_accuracy is None else expected_accuracy
        accuracies = [accuracy] * len(labels)
    for accuracy in accuracies:
        _validate_fraction("expected_accuracy", accuracy)
    return np.array(accuracies, dtype=float)


def _find_target_index(target_class: Hashable, labels: pd.Index) -> int:
    if target_class not in labels:
        raise InputError(
            Message(t"{Option('target_class', target_class)} is not a stratum."),
            f"Stratify by the map's classes, and choose from {format_values(labels, 20)}.",
        )
    return labels.tolist().index(target_class)


def _compute_target_proportions(
    target_index: int, accuracies: Floats, area_fractions: Floats
) -> Floats:
    """Return the expected fraction of each stratum that belongs to the target class."""
    is_other = np.arange(len(accuracies)) != target_index
    target_fractions = area_fractions[target_index] / (1 - area_fractions[is_other])
    proportions = accuracies.copy()
    proportions[is_other] = (1 - accuracies[is_other]) * target_fractions
    return proportions
