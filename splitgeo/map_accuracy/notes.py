"""Notes on the assumptions behind an estimate for a domain."""

from collections.abc import Collection

import numpy as np
import shapely

from splitgeo.base.arrays import Bools, Floats
from splitgeo.base.errors import format_values
from splitgeo.cross_validation.constraints import CVConstraints
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.data.dependence import POLYGON_MARKER
from splitgeo.map_accuracy.domain_sample import DomainSample
from splitgeo.map_accuracy.validation_runs import ValidationRun, separates_times


def has_class_polygons(result: OutOfFoldResult) -> bool:
    """Whether a classifier's rows are polygons or their cells, which omit mixed cells."""
    if result.target.classes is None:
        return False
    table = result.source_table
    shapes = table.required_locations.shapes
    has_polygons = shapes is not None and bool((shapely.get_dimensions(shapes) == 2).any())
    return has_polygons or POLYGON_MARKER in table.data


def build_notes(
    result: OutOfFoldResult,
    runs: list[ValidationRun],
    cells: DomainSample,
    domain_distances: Floats,
    estimated_labels: Collection[str],
    focus_mask: Bools | None,
) -> list[str]:
    """Describe the basis of the estimate, wherever it differs from what a user would assume.

    `estimated_labels` are the labels of the scores that were estimated for the domain.
    """
    state = result.state
    y = result.target.y
    notes = []
    if has_class_polygons(result):
        notes.append(
            "The estimate is the score within polygons like the training polygons, not the score "
            "of the map. Polygons drawn in pure stands omit edges and mixed cells, where a map "
            "errs most. The map's accuracy needs a probability sample of its cells."
        )
    if len(runs) > 1:
        notes.append(
            "The folds' test distances differ from the domain's distances to the samples, so the "
            f"estimate is from {len(runs[1].split_indices)} extra kNNDM folds."
        )
    if separates_times(state):
        notes.append("Every fit keeps the splits' temporal separation, such as past from future.")
    elif CVConstraints.from_state(state, result.unlocked_rows) is None:
        notes.append(
            "No extra folds were fitted, as these splits do not declare which rows they keep "
            "together. To allow them, pass a splitter such as KFold or Spatial, with any groups."
        )
    buffer = state.layout.buffer
    if buffer is not None and buffer > np.median(domain_distances):
        notes.append(
            "Most of the domain is nearer to a sample than the buffer of "
            f"{runs[0].locations.format(buffer)}, which every fold keeps, so the estimate may be "
            "pessimistic. If the buffer only allows for autocorrelation, omit it with domain=."
        )
    if focus_mask is not None:
        label = y[focus_mask].tolist()[0]
        reason = "is the focus" if state.facts.focus is not None else "is sampled in clusters"
        notes.append(
            f"Class {label!r} {reason}, so distances are measured to that class, and the estimate "
            "is the folds' score at the sample's prevalence."
        )
    elif cells.missing_features:
        notes.append(
            f"The domain lacks {format_values(cells.missing_features)}. With all the model's "
            "features, the estimate would be more accurate."
        )
    elif cells.outputs is None:
        notes.append(
            "Only the domain's locations were used. If it holds the model's features, as columns "
            "or bands of the same names, the estimate is more accurate and their dissimilarity is "
            "checked."
        )
    for score in result.spec.scores:
        if score.label not in estimated_labels:
            reason = "needs the model itself" if score.needs_model else "is undefined there"
            notes.append(f"{score.label} is the folds' score, not the domain's, as it {reason}.")
    outputs = runs[-1].outputs
    if np.array_equal(outputs.predicted, y[outputs.rows]):
        notes.append("The folds found no error, so they cannot estimate how small it is.")
    return notes
