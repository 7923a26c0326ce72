"""A set of splits with its test predictions: the user's folds, or extra folds for a domain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints, merge_indices
from splitgeo.base.errors import InputError, warn
from splitgeo.core.units import Units
from splitgeo.cross_validation.fitting import FitSpec, FoldResult
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.outputs import ModelOutputs, TargetData
from splitgeo.geo.crs import read_crs
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import make_single_set_masks
from splitgeo.spatial.spacing import group_by_location
from splitgeo.split_state import SplitState

#: Test rows are subsampled so that a run has about this many predictions at most.
MAX_PREDICTIONS = 10_000
#: Rows closer together than this fraction of the domain's median distance are visits to one plot,
#: provided that at least MIN_PLOT_COUNT plots remain.
REVISIT_TOLERANCE = 0.02
MIN_PLOT_COUNT = 20
#: A run tests too near if its median test distance is below this quantile of the domain's.
MIN_DISTANCE_QUANTILE = 0.25


@dataclass(frozen=True, eq=False)
class ValidationRun:
    """Selected splits of `state`, and a sample of their test rows with positive weight.

    Attributes:
        split_indices: The selected splits.
        folds: The result of each selected split. It is empty until the run is fitted.
    """

    state: SplitState
    split_indices: list[int]
    target: TargetData
    folds: list[FoldResult]

    @classmethod
    def from_out_of_fold(cls, result: OutOfFoldResult) -> ValidationRun:
        return cls(result.state, list(result.state.split_indices), result.target, result.folds)

    def fit(self, spec: FitSpec, n_jobs: int | None) -> ValidationRun | None:
        """Return this run with the model fitted on each split. If a fit fails, warn instead."""
        spec = replace(spec, scores=[score for score in spec.scores if not score.needs_model])
        partitions = map(self.state.get_source_partition, self.split_indices)
        try:
            folds = spec.fit_folds(partitions, len(self.split_indices), n_jobs)
        except ValueError as error:  # For example, a category that occurs in only one fold.
            warn(
                "The folds' test distances differ from the domain's, and the model failed on extra "
                f"folds that match them, so the estimate is less reliable. The error was: {error}"
            )
            return None
        return replace(self, folds=folds)

    @property
    def locations(self) -> Locations:
        """The locations of the source table's rows."""
        return self.state.source_table.required_locations

    @cached_property
    def outputs(self) -> ModelOutputs:
        """The sampled test predictions, in split order."""
        outputs = ModelOutputs.concatenate([fold.outputs for fold in self.folds])
        return outputs.take(np.flatnonzero(self._is_sampled[outputs.rows]))

    @cached_property
    def distances(self) -> Floats:
        """The distance from each sampled test row to the nearest training row of its split."""
        locations = self.locations
        return self.map_splits(
            lambda train, test: compute_nearest_distances(locations, train, locations[test])
        )

    def map_splits(self, function: Callable[[Ints, Ints], Floats]) -> Floats:
        """Concatenate `function(train, test)` over the splits, with the sampled test rows only."""
        results = []
        for split_index in self.split_indices:
            train, test = self.state.get_source_partition(split_index).to_pair()
            test = test[self._is_sampled[test]]
            if len(test):
                results.append(function(select_weighted_rows(train, self.target), test))
        return np.concatenate(results)

    @cached_property
    def _is_sampled(self) -> Bools:
        row_count = self.state.source_table.n_rows
        test_counts = np.zeros(row_count)
        for split_index in self.split_indices:
            test_counts[self.state.get_source_partition(split_index).scored] += 1
        test_counts[self.target.get_weights(np.arange(row_count)) <= 0] = 0
        if not test_counts.any():
            raise InputError(
                "sample_weight is 0 in every test row.",
                "Pass a positive sample_weight for at least one test row.",
            )
        sampling_rate = MAX_PREDICTIONS / test_counts.sum()
        return (test_counts > 0) & (np.random.default_rng(0).random(row_count) < sampling_rate)


def select_weighted_rows(rows: Ints, target: TargetData) -> Ints:
    """Return the distinct `rows` with positive weight, or all distinct `rows` if none has any."""
    rows = merge_indices(rows)
    has_weight = target.get_weights(rows) > 0
    return rows[has_weight] if has_weight.any() else rows


def compute_nearest_distances(locations: Locations, train: Ints, queries: Locations) -> Floats:
    """Return the distance from each query to the nearest `train` row, with shapes as points."""
    points = locations.get_cached(to_points)
    search = NeighborSearch(points, make_single_set_masks(train, len(points)))
    return search.compute_distances(to_points(queries))


def to_points(locations: Locations) -> Locations:
    """Replace any shapes with their representative points."""
    return locations if locations.shapes is None else locations.replace_source(locations.xy)


def to_standard_points(locations: Locations) -> Locations:
    """Return longitudes and latitudes, rounded to 10 cm, which are the same from any projection."""
    if not locations.is_georeferenced:
        return to_points(locations)
    return Locations(locations.lonlat.round(6), read_crs(4326))


def group_revisits(locations: Locations, domain_distances: Floats) -> Units:
    """Group rows into plots, allowing for position errors that are small on the domain's scale."""
    tolerance = REVISIT_TOLERANCE * float(np.median(domain_distances))
    plots = group_by_location(locations, tolerance)
    return plots if plots.count >= MIN_PLOT_COUNT else group_by_location(locations)


def is_tested_too_near(test_distances: Floats, domain_distances: Floats) -> bool:
    """Whether the median test distance is below the domain's MIN_DISTANCE_QUANTILE."""
    return bool(np.median(test_distances) < np.quantile(domain_distances, MIN_DISTANCE_QUANTILE))


def get_fitting_rows(result: OutOfFoldResult) -> Ints:
    """Return the rows that further fits may use. A single split's test rows are excluded."""
    state = result.state
    if len(state) > 1:
        return result.unlocked_rows
    return merge_indices(state.get_source_partition(state.split_indices[0]).train)


def separates_times(state: SplitState) -> bool:
    """Whether the splits test on other times than they train on, which kNNDM folds would not."""
    return state.is_temporal or state.facts.separates_times
