"""Paired confidence intervals for the differences between models on the same folds."""

from collections.abc import Hashable, Mapping

import numpy as np
from scipy.special import ndtri

from splitgeo.base.arrays import Bools, Floats
from splitgeo.base.errors import format_values
from splitgeo.cross_validation.jackknife import (
    CONFIDENCE,
    PART_COUNT,
    Jackknife,
    label_rows_by_fold,
)
from splitgeo.evaluation.estimates import IntervalEstimate, ScoreEstimates

#: A model can lead over a whole region by chance, which only a few large parts allow for.
COMPARISON_PART_COUNTS = (16, 8, 4)

#: For each model, its computed score minus the best model's, without `Score.sign`.
type Differences = dict[Hashable, IntervalEstimate]


def find_best_model(models: Mapping[Hashable, ScoreEstimates]) -> Hashable:
    """Return the key with the best estimate. NaN ranks last."""
    keys = [model.score.compute_rank_key(model.estimate) for model in models.values()]
    return list(models)[int(np.argmax(np.nan_to_num(keys, nan=-np.inf)))]


def compute_differences(models: Mapping[Hashable, ScoreEstimates]) -> Differences:
    """Subtract the best estimate from each model's, with a paired 95% confidence interval."""
    best_name = find_best_model(models)
    best = models[best_name]
    others = {name: model for name, model in models.items() if name != best_name}
    margins = {best_name: 0.0}
    if others:
        # The best model is selected from the same data, so apply Bonferroni's correction.
        pair_count = len(models) * len(others) / 2
        tail = (1 - CONFIDENCE) / 2
        correction = ndtri(tail / pair_count) / ndtri(tail)
        cv_margins = compute_paired_margins(best, list(others.values()), COMPARISON_PART_COUNTS)
        for (name, model), margin in zip(others.items(), cv_margins, strict=True):
            if best.domain_score is not None and model.domain_score is not None:
                domain_margin = best.domain_score.compute_paired_margin(model.domain_score)
                margin = np.maximum(margin, domain_margin)
            margins[name] = margin * correction
    differences = {}
    for name, model in models.items():
        difference = model.estimate - best.estimate
        margin = margins[name]
        differences[name] = IntervalEstimate(difference, difference - margin, difference + margin)
    return differences


def describe_differences(
    models: Mapping[Hashable, ScoreEstimates], differences: Differences
) -> str:
    """State which models are significantly worse than the best."""
    best_name = find_best_model(models)
    best = models[best_name]

    def is_worse(name: Hashable) -> bool:
        difference = differences[name]
        if not best.score.is_signed:
            return difference.high < 0
        # |a| > |b| if and only if a - b and a + b have the same sign.
        sum_low, sum_high = np.add(models[name].interval, best.interval)
        return (difference.low > 0 and sum_low > 0) or (difference.high < 0 and sum_high < 0)

    worse = list(filter(is_worse, differences))
    tied = [name for name in differences if name != best_name and name not in worse]
    if not tied:
        return f"{best_name!r} is better than {format_values(worse, 10)}, beyond chance."
    description = (
        f"The data cannot tell {best_name!r}, which scores best, from {format_values(tied, 10)}."
    )
    if worse:
        description += f" It is better than {format_values(worse, 10)}."
    return description


def compute_paired_margins(
    reference: ScoreEstimates,
    others: list[ScoreEstimates],
    part_counts: tuple[int, ...] = (PART_COUNT,),
) -> Floats:
    """Compute the 95% half-width of each test score in `others` minus that of `reference`.

    The jackknife deletes the same spatial part from both, so their shared errors cancel. The result
    is the maximum over the divisions into each of `part_counts` parts.
    """
    result = reference.out_of_fold
    if any(estimates.score.needs_model for estimates in (reference, *others)):
        # Such a score is defined only for a whole split, so the splits are the parts.
        jackknife = Jackknife([label_rows_by_fold(result.folds, result.source_table.n_rows)])
    else:
        jackknife = Jackknife.from_state(result.state, result.outputs.rows, part_counts)

    def compute_subset_differences(is_kept: Bools) -> Floats:
        scores = np.array([estimates.score_subset(is_kept) for estimates in others])
        return scores - reference.score_subset(is_kept)

    return jackknife.compute_margin(compute_subset_differences)
