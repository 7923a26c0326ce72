"""Out-of-fold errors by class, by spatial scale and by distance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints, merge_indices
from splitgeo.base.errors import InputError
from splitgeo.blocks.grids import HexGrid
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.outputs import (
    ModelOutputs,
    TargetData,
    encode_predictions,
    encode_target,
)
from splitgeo.data.table import Table
from splitgeo.evaluation.plot_table import PlottableFrame
from splitgeo.geo.lengths import Length
from splitgeo.geo.locations import Locations
from splitgeo.geostatistics.variogram import Variogram, compute_variogram
from splitgeo.spatial.spacing import compute_median_spacing, group_by_location


def build_confusion_table(out_of_fold: OutOfFoldResult) -> PlottableFrame:
    """Build the weighted confusion matrix, with observed classes as rows."""
    classes = out_of_fold.target.classes
    if classes is None:
        raise InputError(
            f"A confusion table is for classifiers, not for {out_of_fold.model_name}.",
            "Use .predictions, .by_scale() or .plot().",
        )
    class_count = len(classes)
    cells = out_of_fold.outputs.get_confusion_cells(out_of_fold.target)
    counts = np.bincount(cells, out_of_fold.weights, class_count**2).reshape(class_count, -1)
    if np.allclose(counts, counts.round(), rtol=0, atol=1e-9):
        counts = counts.round().astype(int)
    index = pd.Index(classes, name="observed")
    columns = pd.Index(classes, name="predicted")
    return PlottableFrame.from_frame(pd.DataFrame(counts, index, columns), "draw_confusion")


def compute_scores_by_scale(
    out_of_fold: OutOfFoldResult, sizes: Length | Sequence[Length] | None
) -> PlottableFrame:
    """Score the mean values in hexagons of each size (Riemann et al. 2010)."""
    rows, inverse = np.unique(out_of_fold.outputs.rows, return_inverse=True)
    locations = out_of_fold.require_locations("by_scale")[rows]
    if sizes is None:
        sizes = _choose_default_sizes(locations)
    sizes = list(sizes) if np.ndim(sizes) else [sizes]  # type: ignore[arg-type, list-item]
    records = []
    lengths = []
    for size in sizes:
        cells = HexGrid(size).assign(Table.from_row_count(len(rows)), locations)
        lengths.append(locations.length("sizes", size))
        counts = {"cells": len(cells.names), "rows_per_cell": len(rows) / len(cells.names)}
        records.append(_score_cell_means(out_of_fold, cells.codes[inverse]) | counts)
    table = pd.DataFrame(records, pd.Index(sizes, name="size"))
    in_meters = locations.crs is not None
    return PlottableFrame.from_frame(table, "draw_scales", lengths, in_meters)


def compute_residual_variogram(out_of_fold: OutOfFoldResult) -> Variogram:
    """Compute the variogram of the residuals.

    Two classes have one signed residual, which shows over-predicted patches. With more, the
    residual is 1 minus the probability of the observed class.
    """
    classes = out_of_fold.target.classes
    if classes is None:
        residuals = out_of_fold.compute_errors()
    else:
        observed, predicted = _encode_classes(out_of_fold)
        if len(classes) == 2:
            residuals = out_of_fold.average_by_row((observed - predicted)[:, 1])
        else:
            residuals = out_of_fold.average_by_row(1 - (observed * predicted).sum(axis=1))
    rows = merge_indices(out_of_fold.outputs.rows)
    locations = out_of_fold.require_locations("autocorrelation")[rows]
    units = group_by_location(locations)
    return compute_variogram(locations, units, {"residual": pd.Series(residuals[rows])})


def _choose_default_sizes(locations: Locations) -> list[Length]:
    """Return a 1-2-5 series, from a few times the sample spacing to a quarter of the extent."""
    max_size = float(np.ptp(locations.coordinates, axis=1).max()) / 4 or 1.0
    min_size = np.clip(4 * compute_median_spacing(locations), max_size / 100, max_size / 5)
    decades = 10.0 ** (np.floor(np.log10(min_size)) + np.arange(3))
    series = np.outer(decades, [1, 2, 5]).ravel()
    sizes = series[(series >= min_size) & (series <= max_size)].tolist()
    return sizes if locations.crs is None else [locations.format(size) for size in sizes]


def _score_cell_means(out_of_fold: OutOfFoldResult, cells: Ints) -> dict[str, float]:
    """Score the cell means with equal weights, as in a map of that resolution."""
    totals = np.bincount(cells, out_of_fold.weights)

    def average_by_cell(values: Floats) -> Floats:
        return np.bincount(cells, values * out_of_fold.weights)[totals > 0] / totals[totals > 0]

    if out_of_fold.target.classes is not None:
        observed, predicted = _encode_classes(out_of_fold)
        class_errors = [np.abs(average_by_cell(errors)) for errors in (observed - predicted).T]
        return {"agreement": float(1 - np.mean(sum(class_errors) / 2))}
    # A callable of (model, X, y) has no X for a cell.
    scores = [score for score in out_of_fold.spec.scores if score.is_pooled and score.X is None]
    if not scores:
        raise InputError(
            "by_scale scores the means of cells, which a function of (model, X, y) cannot do.",
            'Add a score such as "r2", or one from make_scorer, to scoring.',
        )
    outputs = out_of_fold.outputs
    cell_target = TargetData(average_by_cell(out_of_fold.target.y[outputs.rows]), None, None)
    cell_outputs = ModelOutputs(np.arange(len(cell_target.y)), average_by_cell(outputs.predicted))
    return {score.label: score.sign * score.compute(cell_outputs, cell_target) for score in scores}


def _encode_classes(out_of_fold: OutOfFoldResult) -> tuple[Floats, Floats]:
    """Return the one-hot observed classes and the predicted probabilities."""
    target = out_of_fold.target
    observed = encode_target(target.y[out_of_fold.outputs.rows], target.classes)
    return observed, encode_predictions(out_of_fold.outputs, target.classes)
