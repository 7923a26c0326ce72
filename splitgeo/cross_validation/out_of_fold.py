"""Out-of-fold predictions, from which every estimate, table and map is computed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, warn
from splitgeo.cross_validation.fitting import FitSpec, FoldResult
from splitgeo.cross_validation.jackknife import Jackknife
from splitgeo.cross_validation.nested_cv import format_fallback_warning
from splitgeo.cross_validation.outputs import CachedPredictor, ModelOutputs, TargetData
from splitgeo.cross_validation.scorers import Score
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations
from splitgeo.split_state import SplitState, get_used_row_mask

#: The maximum number of folds on which a callable scorer is tested with cached predictions.
MAX_PROBED_FOLDS = 20


@dataclass(frozen=True, eq=False)
class OutOfFoldResult:
    """One model's predictions under one scheme. Row indices refer to `source_table`."""

    state: SplitState
    spec: FitSpec
    folds: list[FoldResult]

    @classmethod
    def from_fits(cls, state: SplitState, spec: FitSpec, n_jobs: int | None) -> OutOfFoldResult:
        """Fit the model on each split, and predict the split's scored rows."""
        partitions = map(state.get_source_partition, state.split_indices)
        folds = spec.fit_folds(partitions, len(state), n_jobs, keep_models=True)
        scores = [
            replace(score, X=spec.X) if _reads_only_predictions(score, spec, folds) else score
            for score in spec.scores
        ]
        result = cls(state, replace(spec, scores=scores), folds)
        for name in result.fallback_estimators:
            warn(format_fallback_warning(name))
        return result

    @property
    def source_table(self) -> Table:
        """The user's table, including any locked rows."""
        return self.state.source_table

    @property
    def locations(self) -> Locations | None:
        """The locations of the rows of `source_table`, if they are known."""
        return self.source_table.locations

    @property
    def target(self) -> TargetData:
        return self.spec.target

    @property
    def model_name(self) -> str:
        return type(self.spec.model).__name__

    @property
    def fallback_estimators(self) -> list[str]:
        """The names of the nested estimators that fell back to their default inner folds."""
        return sorted({name for fold in self.folds for name in fold.fallback_estimators})

    @cached_property
    def outputs(self) -> ModelOutputs:
        """The predictions of all splits, concatenated."""
        return ModelOutputs.concatenate([fold.outputs for fold in self.folds])

    @cached_property
    def weights(self) -> Floats:
        """The weight of each prediction. The weights of a row sum to its sample weight."""
        return self.outputs.compute_weights(self.target)

    @cached_property
    def jackknife(self) -> Jackknife:
        """The parts of the tested rows, which the intervals of all scores share."""
        return Jackknife.from_state(self.state, self.outputs.rows)

    @cached_property
    def unlocked_rows(self) -> Ints:
        """The rows that any split trains or scores on, which excludes a locked test set."""
        return np.flatnonzero(get_used_row_mask(self.state))

    @cached_property
    def model(self) -> BaseEstimator:
        """The model, fitted on `unlocked_rows`."""
        return self.spec.fit(self.unlocked_rows)

    def require_locations(self, purpose: str) -> Locations:
        """Return `locations`, or raise an InputError that names `purpose`."""
        return require_state_locations(self.state, purpose)

    def average_by_row(self, values: np.ndarray) -> Floats:
        """Average one value per prediction into one per row. An untested row gets NaN."""
        rows = self.outputs.rows
        row_count = self.source_table.n_rows
        with np.errstate(invalid="ignore"):
            return np.bincount(rows, values, row_count) / np.bincount(rows, None, row_count)

    def compute_errors(self) -> Floats:
        """Compute each row's mean residual or, for a classifier, its misclassification rate."""
        observed = self.target.y[self.outputs.rows]
        if self.target.classes is None:
            return self.average_by_row(observed - self.outputs.predicted)
        return self.average_by_row(observed != self.outputs.predicted)

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the predictions in the data's order, with its index and geometry."""
        outputs = self.outputs
        fold_sizes = [len(fold.outputs.rows) for fold in self.folds]
        columns = {
            "row": outputs.rows,
            "split": np.repeat(self.state.split_indices, fold_sizes),
            "observed": self.target.y[outputs.rows],
            "predicted": outputs.predicted,
        }
        if self.target.classes is None:
            columns["residual"] = columns["observed"] - outputs.predicted.astype(float)
        elif outputs.probabilities is not None:
            names = [f"probability: {label}" for label in self.target.classes]
            columns |= dict(zip(names, outputs.probabilities.T, strict=True))
        frame = pd.DataFrame(columns).sort_values("row", kind="stable")
        rows = frame["row"].to_numpy()
        index = self.source_table.data.index
        frame.index = rows if index is None else index[rows]
        if self.locations is None:
            return frame
        import geopandas

        locations = self.locations[rows]
        return geopandas.GeoDataFrame(frame, geometry=locations.geometries, crs=locations.crs)


def require_state_locations(state: SplitState, purpose: str) -> Locations:
    """Return the locations of `state.source_table`, or raise an InputError that names `purpose`."""
    if state.source_table.locations is None:
        raise InputError(
            f"{purpose} needs the rows' locations, and none were found.",
            "Pass a GeoDataFrame as X, geometry=, or Splits that were made from a GeoDataFrame.",
        )
    return state.source_table.locations


def _reads_only_predictions(score: Score, spec: FitSpec, folds: list[FoldResult]) -> bool:
    """Whether a callable of (model, X, y) returns the same values from cached predictions."""
    if not score.needs_model or spec.has_precomputed_kernel:
        return False
    for fold in folds[:MAX_PROBED_FOLDS]:
        rows = fold.outputs.rows
        predictor = CachedPredictor(ModelOutputs(rows, fold.outputs.predicted), spec.target.classes)
        try:
            value = score.score_rows(predictor, spec.get_features(rows, rows), spec.target, rows)
        except Exception:  # It succeeded on the fitted model, so it needs more than `predict`.
            return False
        expected = fold.model_scores[score.label]
        is_equal = np.isclose(value, expected, rtol=1e-9, atol=0, equal_nan=True)
        if not (is_equal and predictor.was_called):
            return False
    return True
