"""The tables of `assess_map`: areas, accuracies and errors, with their intervals."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.survey.estimator import Estimate, SurveyEstimator
from splitgeo.survey.intervals import Indicator, Interval, IntervalEstimator


def build_table(rows: Mapping[Any, Interval], index_name: str) -> pd.DataFrame:
    index = pd.Index(list(rows), name=index_name)
    return pd.DataFrame(list(rows.values()), index, dtype=float)


def estimate_areas(
    intervals: IntervalEstimator, reference: Ints, classes: list[Hashable]
) -> pd.DataFrame:
    rows = {
        label: intervals.compute_area(Indicator(reference == code))
        for code, label in enumerate(classes)
    }
    return build_table(rows, "class")


def assess_classes(
    intervals: IntervalEstimator,
    reference: Ints,
    mapped: Ints,
    classes: list[Hashable],
    stratum_classes: Ints,
) -> dict[str, Any]:
    """Return one map's tables by attribute name.

    Classes are indices into `classes`. `stratum_classes` is the class with each stratum's label.
    """
    estimator = intervals.estimator
    is_correct = mapped == reference
    is_stratified_by_map = np.array_equal(stratum_classes[estimator.strata], mapped)
    users, producers = {}, {}
    for code, label in enumerate(classes):
        can_be_mapped = stratum_classes == code if is_stratified_by_map else True
        can_be_omitted = stratum_classes != code if is_stratified_by_map else True
        agreement = Indicator(is_correct & (mapped == code), can_be_mapped)
        commission = Indicator(~is_correct & (mapped == code), can_be_mapped)
        omission = Indicator(~is_correct & (reference == code), can_be_omitted)
        users[label] = intervals.compute_fraction(agreement, commission)
        producers[label] = intervals.compute_fraction(agreement, omission)
    accuracy = intervals.compute_fraction(Indicator(is_correct), Indicator(~is_correct))
    areas = np.zeros((len(classes), len(classes)))
    np.add.at(areas, (mapped, reference), estimator.weights)
    return {
        "scores": build_table({"accuracy": accuracy}, "metric"),
        "users_accuracy": build_table(users, "class"),
        "producers_accuracy": build_table(producers, "class"),
        "error_matrix": pd.DataFrame(
            areas / areas.sum(),
            index=pd.Index(classes, name="mapped"),
            columns=pd.Index(classes, name="reference"),
        ),
        "mapped_areas": pd.Series(areas.sum(axis=1), pd.Index(classes, name="class"), name="area"),
    }


def compare_classes(
    intervals: IntervalEstimator, reference: Ints, first: Ints, second: Ints
) -> pd.DataFrame:
    only_first = Indicator((first == reference) & (second != reference))
    only_second = Indicator((first != reference) & (second == reference))
    difference = intervals.compute_difference(only_first, only_second)
    return build_table({"accuracy": difference}, "metric")


def assess_continuous(
    intervals: IntervalEstimator, reference: Floats, mapped: Floats
) -> dict[str, Any]:
    estimates = _estimate_errors(intervals.estimator, reference, mapped)
    r2 = estimates["r2"]
    unexplained = intervals.compute_positive(Estimate(1 - r2.value, -r2.linearized))
    rows = {
        "bias": intervals.compute_symmetric(estimates["bias"]),
        "mae": intervals.compute_positive(estimates["mae"]),
        "rmse": intervals.compute_positive(estimates["rmse"]),
        "r2": Interval(
            r2.value, unexplained.standard_error, 1 - unexplained.high, 1 - unexplained.low
        ),
    }
    return {"scores": build_table(rows, "metric")}


def compare_continuous(
    intervals: IntervalEstimator, reference: Floats, first: Floats, second: Floats
) -> pd.DataFrame:
    first_estimates = _estimate_errors(intervals.estimator, reference, first)
    second_estimates = _estimate_errors(intervals.estimator, reference, second)
    rows = {
        metric: intervals.compute_symmetric(estimate - second_estimates[metric])
        for metric, estimate in first_estimates.items()
    }
    return build_table(rows, "metric")


def _estimate_errors(
    estimator: SurveyEstimator, reference: Floats, mapped: Floats
) -> dict[str, Estimate]:
    errors = mapped - reference
    mse = estimator.estimate_mean(errors**2)
    rmse = np.sqrt(mse.value)
    # The shift makes the deviations of a constant reference exactly 0.
    shifted = reference - reference[0]
    deviations = shifted - estimator.estimate_mean(shifted).value
    unexplained = estimator.estimate_ratio(errors**2, deviations**2)
    return {
        "bias": estimator.estimate_mean(errors),
        "mae": estimator.estimate_mean(np.abs(errors)),
        "rmse": Estimate(rmse, mse.linearized / (2 * rmse or 1)),
        "r2": Estimate(1 - unexplained.value, -unexplained.linearized),
    }
