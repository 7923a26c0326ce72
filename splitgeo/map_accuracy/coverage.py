"""The fraction of a domain that the folds' test rows resemble, and warnings if it is small."""

from dataclasses import dataclass

import numpy as np

from splitgeo.base.arrays import Floats, merge_indices
from splitgeo.base.errors import format_count
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.data.containers import to_container
from splitgeo.diagnostics.dissimilarity import estimate_applicable_fractions
from splitgeo.domains.kinds import Domain
from splitgeo.map_accuracy.domain_sample import DomainSample
from splitgeo.map_accuracy.importance_weights import ImportanceWeights
from splitgeo.map_accuracy.validation_runs import ValidationRun

# Policy, listed in the manual. These limits select warnings, and are not estimated from data.
#: Smaller fractions of the domain in the area of applicability, or within the tested distances,
#: give a warning.
MIN_APPLICABLE_FRACTION = 0.75
MIN_IN_RANGE_FRACTION = 0.9
#: So does a smaller fraction of test rows with any weight, unless their effective number is large.
MIN_WEIGHTED_FRACTION = 0.25
MIN_EFFECTIVE_COUNT = 500


@dataclass(frozen=True)
class DomainCoverage:
    """The fractions of the domain that are within the tested features and distances.

    Attributes:
        applicable_fractions: The fraction in the area of applicability of each validation run. It
            is 1 if the domain has no features.
        in_range_fraction: The fraction no farther from the samples than `max_test_distance`.
    """

    applicable_fractions: list[float]
    in_range_fraction: float
    max_test_distance: float

    @classmethod
    def from_runs(
        cls,
        result: OutOfFoldResult,
        runs: list[ValidationRun],
        cells: DomainSample,
        domain_distances: Floats,
    ) -> DomainCoverage:
        max_test_distance = max(float(run.distances.max()) for run in runs)
        in_range_fraction = float(np.mean(domain_distances <= max_test_distance))
        if cells.sites.features.size == 0:
            return cls([1.0], in_range_fraction, max_test_distance)
        rows = result.unlocked_rows
        train = to_container(result.spec.X).take(rows).get_features()[list(cells.features)]
        applicable_fractions = estimate_applicable_fractions(
            train, [run.state for run in runs], rows, cells.features, cells.has_unseen_class
        )
        return cls(applicable_fractions, in_range_fraction, max_test_distance)

    @property
    def extrapolation_fraction(self) -> float:
        """The fraction of the domain that is outside the tested features or distances."""
        return 1 - min(self.in_range_fraction, max(self.applicable_fractions))


def build_coverage_warnings(
    domain: Domain, result: OutOfFoldResult, importance: ImportanceWeights, coverage: DomainCoverage
) -> list[str]:
    """Return the reasons why the estimate may be unreliable, the most severe first."""
    messages: list[str] = []
    if max(coverage.applicable_fractions) < MIN_APPLICABLE_FRACTION:
        messages.append(
            f"Only {coverage.applicable_fractions[0]:.1%} of the domain is in the area of "
            "applicability. Elsewhere its features are more dissimilar to the training rows than "
            "the folds tested, so the map may be far worse than estimated. The interval is "
            "widened, but only plots there can measure the error."
        )
    has_blocks = result.state.layout.blocking is not None  # As recommend(goal="transfer") gives.
    samples = domain.samples[result.unlocked_rows]
    mismatch_message = domain.describe_mismatch(samples, suggest_transfer=not has_blocks)
    if mismatch_message:
        messages.append(mismatch_message)
    if coverage.in_range_fraction < MIN_IN_RANGE_FRACTION:
        messages.append(
            f"{1 - coverage.in_range_fraction:.0%} of the domain lies farther from the samples "
            f"than the largest test distance ({domain.samples.format(coverage.max_test_distance)})"
            ". The error there is extrapolated, and the interval is widened."
        )
    test_row_count = len(merge_indices(importance.rows))
    effective_count = importance.effective_row_count
    is_local = np.count_nonzero(importance.row_weights) < MIN_WEIGHTED_FRACTION * test_row_count
    if is_local and effective_count < MIN_EFFECTIVE_COUNT and not mismatch_message:
        messages.append(
            f"Most of the {format_count(test_row_count, 'test row')} have little weight for this "
            "domain. The estimate rests on those in or near it, an effective sample size of about "
            f"{effective_count:,.0f}, and the interval is correspondingly wide."
        )
    return messages
