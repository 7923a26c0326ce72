"""Prediction intervals and expected errors for new cells, at a cost that suits a raster.

`residual_scale` regresses the magnitude of the out-of-fold errors on a few covariates. Quantiles of
the errors over their fitted scales then give the intervals, as in normalized conformal prediction.
"""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from threadpoolctl import threadpool_limits

from splitgeo.base.arrays import Floats, Ints, merge_indices
from splitgeo.base.errors import InputError
from splitgeo.cross_validation.jackknife import Jackknife
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.outputs import (
    Classes,
    ModelOutputs,
    encode_predictions,
    encode_target,
)
from splitgeo.diagnostics.dissimilarity import (
    DissimilarityModel,
    compute_point_spacing,
    compute_split_distances,
)
from splitgeo.domains.domain import resolve_domain
from splitgeo.geo.locations import Locations
from splitgeo.map_accuracy.estimate import MapAccuracy
from splitgeo.map_accuracy.extra_folds import build_extra_run, build_restricted_run
from splitgeo.map_accuracy.validation_runs import (
    REVISIT_TOLERANCE,
    ValidationRun,
    get_fitting_rows,
    select_weighted_rows,
)
from splitgeo.prediction.residual_scale import (
    SPATIAL_COVARIATE_COUNT,
    KernelSmoother,
    PlotGrid,
    ResidualScaleModel,
)
from splitgeo.prediction.target_range import TargetRange
from splitgeo.spatial.spacing import group_by_location

#: Cost policy: the spatial parts are merged into this many, as each needs a regression.
CROSS_FIT_COUNT = 8
#: Importance weights are mixed with uniform ones that count as this many plots. With n effective
#: plots, the mixture has up to (n + 25)**2 / n >= 100, and level=0.99 needs 99.
PRIOR_PLOT_COUNT = 25


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """Prediction intervals and expected errors for new cells. It is picklable and thread-safe.

    Attributes:
        smoother: That of the training rows, if they have locations.
        scale_models: The model for cells with no location, followed by the model for cells with
            one if the training rows have locations.
        target_range: The range of a regression target, or None for a classifier.
    """

    classes: Classes
    smoother: KernelSmoother | None
    scale_models: list[ResidualScaleModel]
    target_range: TargetRange | None

    @classmethod
    def fit(
        cls,
        result: OutOfFoldResult,
        map_accuracy: MapAccuracy | None,
        dissimilarity: DissimilarityModel,
    ) -> ErrorModel:
        """Fit to the out-of-fold errors of `result`, and of extra folds if they are needed."""
        target = result.target
        locations = result.locations
        if locations is None and target.classes is None:
            raise InputError(
                "Prediction intervals need the training rows' locations, and evaluate had none. "
                "Errors measured within clusters of plots would make the intervals too narrow.",
                'Pass geometry= to evaluate. For predictions alone, pass layers="prediction".',
            )
        runs = select_validation_runs(result, map_accuracy)
        outputs = ModelOutputs.concatenate([run.outputs for run in runs])
        rows = select_weighted_rows(result.unlocked_rows, target)

        grid = None
        if locations is not None:
            points = locations.coordinates.T
            grid = PlotGrid.from_points(
                points,
                encode_target(target.y, target.classes),
                plot_spacing=compute_point_spacing(points[rows]),
                test_distance=float(np.median(runs[-1].distances)),
            )
        run_covariates = [
            _compute_test_covariates(run, result, dissimilarity, grid) for run in runs
        ]
        covariates, predicted = _build_inputs(
            list(np.hstack(run_covariates)), outputs, target.classes
        )
        covariate_sets = [covariates]
        if locations is not None:
            covariate_sets.insert(0, covariates[:-SPATIAL_COVARIATE_COUNT])

        observed = target.y[outputs.rows]
        if target.classes is None:
            errors = np.abs(observed - outputs.predicted)
            extremes = float(target.y[rows].min()), float(target.y[rows].max())
            target_range = TargetRange(extremes, tolerance=float(np.sqrt(np.mean(errors**2))))
        else:
            errors = (observed != outputs.predicted).astype(float)
            target_range = None

        plot_codes = _encode_plots(result)[outputs.rows]
        weights = _compute_weights(result, map_accuracy, outputs.rows, plot_codes)
        plot_weights = np.bincount(plot_codes, weights)
        jackknife = Jackknife.from_state(result.state, outputs.rows)
        parts = jackknife.labelings[0][outputs.rows] % CROSS_FIT_COUNT
        map_like = slice(-len(runs[-1].outputs.rows), None)
        with threadpool_limits(1):  # On regressions this small, BLAS threads only add overhead.
            scale_models = [
                ResidualScaleModel.fit(
                    covariate_set, predicted, errors, weights, parts, plot_weights, map_like
                )
                for covariate_set in covariate_sets
            ]
        model = cls(
            classes=target.classes,
            smoother=None if grid is None else grid.build_smoother(rows),
            scale_models=scale_models,
            target_range=target_range,
        )
        return model if map_accuracy is None else model._rescale(map_accuracy, dissimilarity)

    def validate_options(self, level: float, target_range: tuple[float, float] | None) -> None:
        """Raise InputError if the training data cannot support `level` or `target_range`."""
        if self.target_range is not None:
            self.target_range.validate_limits(target_range)
            self.scale_models[0].get_quantile(level)
        elif target_range is not None:
            raise InputError(
                f"target_range={target_range!r} applies to regression, but the model is a "
                "classifier.",
                "Omit target_range.",
            )

    def compute_layers(
        self,
        outputs: ModelOutputs,
        locations: Locations | None,
        dissimilarity_index: Floats,
        level: float,
        target_range: tuple[float, float] | None,
    ) -> dict[str, Floats]:
        """Return `expected_error` and, for a regressor, `lower` and `upper`.

        The expected error is the root mean squared error, or the probability of misclassification.
        """
        self.validate_options(level, target_range)
        model, scales = self._predict_scales(outputs, locations, dissimilarity_index)
        expected_error = model.error_factor * scales
        if self.target_range is None:
            return {"expected_error": np.minimum(expected_error, 1)}
        quantile = model.get_quantile(level)
        minimum, maximum = self.target_range.get_limits(outputs.predicted, target_range)
        # A clipped interval keeps the minimum width, or the narrowest would reveal extreme plots.
        min_width = 2 * quantile * model.min_scale
        lower = np.minimum(outputs.predicted - quantile * scales, maximum - min_width)
        upper = np.maximum(outputs.predicted + quantile * scales, minimum + min_width)
        return {
            "lower": np.maximum(lower, minimum),
            "upper": np.minimum(upper, maximum),
            "expected_error": expected_error,
        }

    def _predict_scales(
        self, outputs: ModelOutputs, locations: Locations | None, dissimilarity_index: Floats
    ) -> tuple[ResidualScaleModel, Floats]:
        """Return the scale model that applies, and its scale for each of `outputs`."""
        model = self.scale_models[0]
        covariates = [dissimilarity_index]
        if locations is not None and self.smoother is not None:
            model = self.scale_models[1]
            predicted = encode_predictions(outputs, self.classes)
            covariates += self.smoother.compute_covariates(locations.coordinates.T, predicted)
        return model, model.predict(*_build_inputs(covariates, outputs, self.classes))

    def _rescale(self, map_accuracy: MapAccuracy, dissimilarity: DissimilarityModel) -> ErrorModel:
        """Return a copy whose expected errors over the domain average to the estimated loss."""
        cells = map_accuracy.cells
        if cells.outputs is None:
            return self
        power = 2 if self.classes is None else 1
        index = dissimilarity.compute_index(cells.features)
        scale_models = []
        for locations in (None, cells.locations):
            model, scales = self._predict_scales(cells.outputs, locations, index)
            error_factor = (map_accuracy.mean_loss / np.mean(scales**power)) ** (1 / power)
            scale_models.append(replace(model, error_factor=error_factor))
        return replace(self, scale_models=scale_models)


def select_validation_runs(
    result: OutOfFoldResult, map_accuracy: MapAccuracy | None
) -> list[ValidationRun]:
    """Return the runs whose errors are modeled. The last is the most like the map."""
    if map_accuracy is None:
        runs = [ValidationRun.from_out_of_fold(result)]
    else:
        runs = map_accuracy.validation_runs
    if len(runs) == 1:
        runs = _fit_map_like_runs(runs[0], result, map_accuracy)
    if len(runs) > 1:
        user_distance, extra_distance = (np.median(run.distances) for run in runs)
        if user_distance < REVISIT_TOLERANCE * extra_distance:
            return runs[1:]  # Errors at revisited plots would narrow the intervals between plots.
    return runs


def _fit_map_like_runs(
    user_run: ValidationRun, result: OutOfFoldResult, map_accuracy: MapAccuracy | None
) -> list[ValidationRun]:
    """Extend or replace `user_run` if it did not test at the distances between the plots."""
    cells = _get_map_cells(result, map_accuracy)
    if cells is None:
        return [user_run]
    # With a domain and several splits, `evaluate` has already tried extra folds.
    if map_accuracy is None or len(result.state) == 1:
        extra_run = build_extra_run(user_run, get_fitting_rows(result), cells)
        if extra_run is not None:
            fitted_run = extra_run.fit(result.spec, n_jobs=None)
            return [user_run] if fitted_run is None else [user_run, fitted_run]
    restricted_run = build_restricted_run(user_run, result.unlocked_rows, cells)
    if restricted_run is None:
        return [user_run]
    return [restricted_run.fit(result.spec, n_jobs=None) or user_run]


def _get_map_cells(result: OutOfFoldResult, map_accuracy: MapAccuracy | None) -> Locations | None:
    """Return the domain's cells, or else a sample of the plots' convex hull if it has an area."""
    if map_accuracy is not None:
        return map_accuracy.cells.locations
    if result.locations is None:
        return None
    # A line has the same hull as a MultiPoint, and needs no geometry for each row.
    hull = shapely.convex_hull(shapely.linestrings(result.locations.xy[result.unlocked_rows]))
    return resolve_domain(hull, result.locations).prediction_locations if hull.area > 0 else None


def _compute_weights(
    result: OutOfFoldResult, map_accuracy: MapAccuracy | None, rows: Ints, plot_codes: Ints
) -> Floats:
    """Return the weight of each prediction of `rows`. The mean total per plot is 1."""
    prediction_counts = np.bincount(rows)[rows]
    weights = result.target.get_weights(rows) / prediction_counts
    weights /= weights.sum()
    if map_accuracy is not None and len(result.state) > 1:
        importance = map_accuracy.score_estimator.importance.row_weights[rows] / prediction_counts
        # Over their weighted mean, the plots' weights sum to their effective number.
        plot_weights = np.bincount(plot_codes, importance)
        if plot_weights.any():
            importance /= np.average(plot_weights, weights=plot_weights)
        weights = importance + PRIOR_PLOT_COUNT * weights
    return weights * len(merge_indices(plot_codes)) / weights.sum()


def _encode_plots(result: OutOfFoldResult) -> Ints:
    """Return a code for each row, equal for visits to one location, whose errors are dependent."""
    if result.locations is None:
        return np.arange(result.source_table.n_rows)
    return group_by_location(result.locations).of_row


def _compute_test_covariates(
    run: ValidationRun,
    result: OutOfFoldResult,
    dissimilarity: DissimilarityModel,
    grid: PlotGrid | None,
) -> Floats:
    """Return the (covariates, predictions) of `run`, each from its split's training rows."""
    predicted = encode_predictions(run.outputs, result.target.classes)
    tree = dissimilarity.search_index.tree
    points = dissimilarity.transform(dissimilarity.train)
    point_indices = np.zeros(len(result.target.y), dtype=np.intp)
    point_indices[result.unlocked_rows] = np.arange(len(points))
    offset = 0

    def compute_split_covariates(train: Ints, test: Ints) -> Floats:
        nonlocal offset
        split_predicted = predicted[offset : offset + len(test)]
        offset += len(test)
        index = compute_split_distances(tree, points, point_indices[train], point_indices[test])
        covariates = [np.maximum(index, dissimilarity.min_index)]
        if grid is not None:
            queries = run.locations.coordinates.T[test]
            covariates += grid.build_smoother(train).compute_covariates(queries, split_predicted)
        return np.transpose(covariates)

    return run.map_splits(compute_split_covariates).T


def _build_inputs(
    covariates: list[Floats], outputs: ModelOutputs, classes: Classes
) -> tuple[Floats, Floats | None]:
    """Return the `covariates` and `predicted` arguments of `ResidualScaleModel`'s methods."""
    if classes is None:
        return np.array(covariates), outputs.predicted.astype(float)
    uncertainty = 1 - encode_predictions(outputs, classes).max(axis=1)
    return np.array([uncertainty.clip(0), *covariates]), None
