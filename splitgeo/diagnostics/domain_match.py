"""Comparing the splits' test distances with a domain's, and advising how to match them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.core.partition import restrict_partition
from splitgeo.domains.domain import compute_prediction_distances, resolve_domain
from splitgeo.index.search import PointSets
from splitgeo.matching.knndm import KNNDM
from splitgeo.matching.knndm_search import FoldSizeConstraints, KNNDMSearch
from splitgeo.matching.mismatch import TargetDistribution
from splitgeo.matching.prediction_task import PredictionTask
from splitgeo.spatial.split_distances import iter_training_searches
from splitgeo.split_state import SplitState
from splitgeo.splits.audit_statistics import MAX_RETAINED_DISTANCES

KNNDM_OPTION = Option("method", "knndm", python="KNNDM")
EVALUATE_HINT = "pass the domain to evaluate in Python"
#: kNNDM is not tried on more rows than this, because it would be slow.
MAX_KNNDM_ROWS = 100_000
#: The score is called biased if the mean distances differ by at least this fraction of W.
MIN_BIAS_FRACTION = 0.5
#: kNNDM is recommended if it reduces W below this fraction of the splits' W.
MAX_KNNDM_MISMATCH_RATIO = 0.5


@dataclass(frozen=True, eq=False)
class DomainMatch:
    """A domain's distances to the samples, for comparison with the test distances of `state`.

    Attributes:
        notes: Advice that does not depend on the test distances.
    """

    state: SplitState
    task: PredictionTask
    target: TargetDistribution
    notes: tuple[str, ...] = ()

    @classmethod
    def from_domain(
        cls, state: SplitState, domain: object, focus: object, features: Sequence[str] | None
    ) -> DomainMatch:
        """Measure `domain` in the space of `features` if they are given, else geographically."""
        if features is not None:
            task = PredictionTask.from_table(state.table, domain, focus, features=features)
            return cls(state, task, task.target)
        locations = state.table.required_locations
        resolved_domain = resolve_domain(domain, locations)
        task = PredictionTask.from_locations(state.table, resolved_domain, focus)
        # Unlike the task, an audit measures distances to shapes from their boundaries.
        distances = compute_prediction_distances(resolved_domain, locations, task.rows)
        # recommend(goal="transfer") gives blocked folds, so it is not suggested for those.
        note = resolved_domain.describe_mismatch(suggest_transfer=state.layout.blocking is None)
        return cls(state, task, TargetDistribution(distances), (note,) if note else ())

    @property
    def focus_rows(self) -> Ints | None:
        return self.task.rows if self.task.has_focus else None

    @property
    def format_distance(self) -> Callable[[float], str]:
        return self.task.points.format

    def compute_feature_distances(self) -> Floats:
        """Return the test rows' distances to their nearest training rows, in feature space."""
        points = self.task.points
        partitions = (
            restrict_partition(partition, self.task.rows)
            for partition in self.state.iter_partitions()
        )
        batches = [np.empty(0)]
        for masks, queries in iter_training_searches(partitions):
            coordinates = points.coordinates[:, queries.rows]
            search = PointSets(points.tree, masks)
            _, sq_distances = search.find_nearest(coordinates, queries.query_masks)
            batches.append(sq_distances)
            if sum(map(len, batches)) > MAX_RETAINED_DISTANCES:
                break
        distances = np.sqrt(np.concatenate(batches))
        return distances[np.isfinite(distances)]

    def generate_advice(self, test_distances: Floats) -> Iterator[str]:
        """Yield the direction of the score's bias, if any, with a remedy that has been tested."""
        yield from self.notes
        if self.target.is_matched_by(test_distances):
            return
        mismatch = self.target.compute_mismatch(test_distances)
        comparison = self.target.format_comparison(test_distances, self.format_distance)
        mean_difference = test_distances.mean() - self.target.distances.mean()
        if abs(mean_difference) < MIN_BIAS_FRACTION * mismatch:
            effect = "but the distances are distributed differently"
        elif mean_difference > 0:
            effect = "so the score will be pessimistic"
        else:
            effect = "so the score will be optimistic"

        knndm_mismatch = self._compute_knndm_mismatch()
        remedy: str
        if knndm_mismatch is None:
            remedy = f"To correct for that where possible, {EVALUATE_HINT}."
        elif knndm_mismatch < MAX_KNNDM_MISMATCH_RATIO * mismatch:
            verb = "Make the splits again with" if self.state.facts.matches_domain else "Use"
            remedy = Message(
                t"{verb} {KNNDM_OPTION} for this domain, with its default folds: that gives a "
                t"mismatch of {self.format_distance(knndm_mismatch)}."
            )
        elif mean_difference > 0:
            remedy = (
                f"No folds of these samples test much nearer: {EVALUATE_HINT}, to correct for that."
            )
        else:
            remedy = (
                "No folds of these samples match much better. Shrink the domain towards the "
                f"samples, or {EVALUATE_HINT} and use its confidence interval."
            )
        yield Message(t"{comparison}, {effect}. {remedy}")

    def _compute_knndm_mismatch(self) -> float | None:
        """Return the W of default kNNDM folds, or None if they are unusable or too slow to try."""
        if self.state.is_temporal or self.state.table.n_rows > MAX_KNNDM_ROWS:
            return None
        try:
            constraints = FoldSizeConstraints(KNNDM.n_splits, KNNDM.max_fold_share)
            search = KNNDMSearch(self.task, constraints, None, KNNDM.random_state)
            return search.compute_mismatch(search.find_best_folds())
        except InputError:
            return None
