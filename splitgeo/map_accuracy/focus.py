"""Samples whose density depends on the class, as for presence records and background points."""

import numpy as np
from scipy.stats import mannwhitneyu

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.cross_validation.outputs import TargetData
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.index.search import PointSets
from splitgeo.map_accuracy.validation_runs import (
    ValidationRun,
    compute_nearest_distances,
    is_tested_too_near,
)
from splitgeo.spatial.spacing import compute_median_spacing, group_by_location
from splitgeo.split_state import SplitState

#: Rows are clustered if the domain's median distance to them exceeds their spacing by this
#: factor. For uniformly random rows the ratio is 1. Inner folds use the same threshold.
CLUSTERING_RATIO = 2.0
SIGNIFICANCE_LEVEL = 0.001


def find_focus_mask(
    state: SplitState, target: TargetData, rows: Ints, cells: Locations
) -> Bools | None:
    """Return a mask of the source rows in the class whose distances the folds must match, or None.

    That class is the scheme's `focus`. Otherwise it is one of two classes, if it is clustered, the
    other class is not, and the sample is denser around it.
    """
    if state.facts.focus is not None:
        mask = np.asarray(target.y == state.facts.focus)
        return mask if mask[rows].any() else None
    if target.classes is None or len(target.classes) != 2:
        return None
    locations = state.source_table.required_locations
    points = locations.replace_source(locations.xy[rows])
    distinct_rows = group_by_location(points).first_rows
    points = points[distinct_rows]
    codes = target.codes[rows[distinct_rows]]
    if np.bincount(codes, minlength=2).min() < 2:
        return None
    clustered_codes = [
        code for code in (0, 1) if _is_clustered(points[np.flatnonzero(codes == code)], cells)
    ]
    if len(clustered_codes) != 1:
        return None
    focus_code = clustered_codes[0]
    # A class that occupies part of an evenly sampled map is clustered too, but no denser.
    _, sq_distances = PointSets(points.tree).find_nearest(points.coordinates, min_sq_distance=0.0)
    if not _is_denser(np.sqrt(sq_distances), codes == focus_code):
        return None
    return target.codes == focus_code


def compute_focus_distances(run: ValidationRun, focus_mask: Bools) -> Floats:
    """Return the distance from each focus test row to the nearest focus training row."""
    locations = run.locations

    def compute_split_distances(train: Ints, test: Ints) -> Floats:
        train = train[focus_mask[train]]
        test = test[focus_mask[test]]
        if len(train) == 0 or len(test) == 0:
            return np.empty(0)
        return compute_nearest_distances(locations, train, locations[test])

    return run.map_splits(compute_split_distances)


def validate_focus_distances(
    run: ValidationRun, focus_mask: Bools, rows: Ints, cells: Locations
) -> None:
    """Raise InputError if `run` tests the focus class too near to its training rows."""
    locations = run.locations
    test_distances = compute_focus_distances(run, focus_mask)
    domain_distances = compute_nearest_distances(locations, rows[focus_mask[rows]], cells)
    if len(test_distances) == 0 or not is_tested_too_near(test_distances, domain_distances):
        return
    label = run.target.y[focus_mask].tolist()[0]
    raise InputError(
        f"Class {label!r} is sampled in clusters. Its median distance to the training rows is "
        f"{locations.format(np.median(test_distances))} in these splits and "
        f"{locations.format(np.median(domain_distances))} in the domain, and the splits allow no "
        "extra folds.",
        f"Pass cv=KNNDM(domain, focus={label!r}), or omit domain= to score the splits as they are.",
    )


def _is_clustered(points: Locations, cells: Locations) -> bool:
    _, distances = NeighborSearch(points).find_nearest(cells)
    return bool(np.median(distances) > CLUSTERING_RATIO * compute_median_spacing(points))


def _is_denser(distances: Floats, mask: Bools) -> bool:
    """Whether the rows in `mask` have significantly smaller nearest-neighbor `distances`."""
    test = mannwhitneyu(distances[mask], distances[~mask], alternative="less")
    return bool(test.pvalue < SIGNIFICANCE_LEVEL)
