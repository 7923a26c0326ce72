"""Fitting a model on each split, in this process or on joblib workers."""

import pickle
from collections.abc import Hashable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import cloudpickle
import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from splitgeo.base.arrays import Ints
from splitgeo.base.joblib_backend import use_durable_backend
from splitgeo.base.progress import track_progress
from splitgeo.core.partition import Partition
from splitgeo.cross_validation.estimators import get_best_params, iterate_estimators
from splitgeo.cross_validation.nested_cv import NestedCV
from splitgeo.cross_validation.outputs import ModelOutputs, TargetData
from splitgeo.cross_validation.permutation import permute_columns
from splitgeo.cross_validation.scorers import Score
from splitgeo.cross_validation.target_leakage import build_target_leakage_error
from splitgeo.data.containers import take_rows, to_container

#: The maximum total size of the fitted models that are retained for `importance`.
MAX_RETAINED_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class FoldResult:
    """One split's predictions, and the other results that require its fitted model.

    Attributes:
        model_scores: The values of the scores that need the model, by label.
        best_params: The parameters that nested searches selected.
        fallback_estimators: The nested estimators that fell back to their default inner folds.
        model: The fitted model, if it was retained.
    """

    outputs: ModelOutputs
    model_scores: dict[str, float]
    best_params: dict[str, object] = field(default_factory=dict)
    fallback_estimators: tuple[str, ...] = ()
    model: BaseEstimator | None = None


@dataclass(frozen=True, eq=False)
class FitSpec:
    """All that a worker needs besides a split. As one object, it is serialized only once.

    Attributes:
        params: Arguments to `fit`. Those with a value per row are indexed by the training rows.
        nested_cv: The source of inner folds, if the model cross-validates internally.
        target_columns: The columns of X that equal the target, which the model must not read.
        withheld_columns: The columns of the user's X that the model does not receive, because they
            only define the splits. The geometry is not listed.
        uses_routing: Whether `params` need scikit-learn's metadata routing to be enabled.
    """

    model: BaseEstimator
    X: object
    target: TargetData
    scores: list[Score]
    params: dict[str, object]
    nested_cv: NestedCV | None = None
    target_columns: tuple[int, ...] = ()
    withheld_columns: tuple[Hashable, ...] = ()
    uses_routing: bool = False

    def __sizeof__(self) -> int:
        # joblib's Dask backend scatters an argument once if it reports more than a kilobyte.
        return 2048 + self.target.y.nbytes

    @property
    def has_precomputed_kernel(self) -> bool:
        """Whether X is a precomputed kernel, with a column for each row."""
        return hasattr(self.model, "__sklearn_tags__") and get_tags(self.model).input_tags.pairwise

    def get_features(self, rows: Ints, train: Ints) -> object:
        """Return `rows` of X. A precomputed kernel is restricted to the columns in `train`."""
        X = take_rows(self.X, rows)
        if self.has_precomputed_kernel:
            return take_rows(X.T, train).T  # type: ignore[attr-defined]
        return X

    def fit(self, train: Ints) -> BaseEstimator:
        """Fit a clone of the model on the rows in `train`."""
        model, _ = self._fit_clone(train)
        return model

    def predict_fold(self, model: BaseEstimator, rows: Ints, X: object) -> FoldResult:
        """Predict `rows` from their features X, and compute the scores that need `model`."""
        model_scores = {
            score.label: score.score_rows(model, X, self.target, rows)
            for score in self.scores
            if score.needs_model
        }
        with_decisions = not all(
            score.is_per_row or score.reads_predictions or score.needs_model
            for score in self.scores
        )
        outputs = ModelOutputs.from_model(model, X, rows, self.target.classes, with_decisions)
        return FoldResult(outputs, model_scores)

    def fit_folds(
        self,
        partitions: Iterable[Partition],
        split_count: int,
        n_jobs: int | None,
        keep_models: bool = False,
    ) -> list[FoldResult]:
        """Fit and predict each partition. `keep_models` retains up to MAX_RETAINED_BYTES."""
        max_model_bytes = 0.0
        if keep_models:
            max_model_bytes = np.inf if split_count == 1 else MAX_RETAINED_BYTES / split_count
        partitions = track_progress(partitions, "Fitting", split_count)
        with use_durable_backend():
            return Parallel(n_jobs)(
                delayed(FitSpec._fit_fold)(self, partition, max_model_bytes)
                for partition in partitions
            )

    def _fit_fold(self, partition: Partition, max_model_bytes: float) -> FoldResult:
        train = partition.train
        rows = partition.scored
        model, fallback_estimators = self._fit_clone(train)
        fold = self.predict_fold(model, rows, self.get_features(rows, train))
        self._validate_target_unread(model, fold.outputs, train)
        is_retained = max_model_bytes > 0 and _measure_model_bytes(model) <= max_model_bytes
        return replace(
            fold,
            best_params=get_best_params(model),
            fallback_estimators=fallback_estimators,
            model=model if is_retained else None,
        )

    def _fit_clone(self, train: Ints) -> tuple[BaseEstimator, tuple[str, ...]]:
        """Return a fitted clone, and its `FoldResult.fallback_estimators`."""
        model = clone(self.model)
        y = self.target.y[train]
        params = {
            name: take_rows(value, train) if is_per_row(value, len(self.target.y)) else value
            for name, value in self.params.items()
        }
        if self.target.classes is not None and any(map(_is_xgboost, iterate_estimators(model))):
            from splitgeo.cross_validation.xgboost_labels import enable_label_encoding

            enable_label_encoding(model, y)
        fallback_estimators: list[str] = []
        with ExitStack() as stack:
            if self.uses_routing:
                stack.enter_context(config_context(enable_metadata_routing=True))
            if self.nested_cv is not None:
                injection = self.nested_cv.inject_inner_cv(model, train)
                fallback_estimators = stack.enter_context(injection)
            model.fit(self.get_features(train, train), y, **params)
        return model, tuple(fallback_estimators)

    def _validate_target_unread(
        self, model: BaseEstimator, outputs: ModelOutputs, train: Ints
    ) -> None:
        """Raise InputError if permuting one of `target_columns` changes the predictions."""
        rows = outputs.rows
        if not self.target_columns or (len(rows) > 1 and len(np.unique(outputs.predicted)) == 1):
            return
        candidates = rows if len(rows) > 1 else train
        donors = np.random.default_rng(0).choice(candidates, len(rows), replace=False)
        X = to_container(self.X)
        # Threads may sum a regressor's trees in a different order.
        are_equal = np.allclose if self.target.classes is None else np.array_equal
        for column in self.target_columns:
            predicted = np.ravel(model.predict(permute_columns(X, rows, donors, [column])))
            if not are_equal(predicted, outputs.predicted):
                raise build_target_leakage_error(X, column)


def is_per_row(value: object, row_count: int) -> bool:
    """Whether an argument to `fit` has one value per row."""
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return shape[:1] == (row_count,)


def _is_xgboost(model: BaseEstimator) -> bool:
    return type(model).__module__.startswith("xgboost.")


def _measure_model_bytes(model: BaseEstimator) -> float:
    """Measure the pickled size of a fitted model, without copying its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    try:
        payload = cloudpickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    except TypeError, pickle.PicklingError:  # For example, it holds a lock or a file handle.
        return np.finfo(float).max
    return len(payload) + sum(memoryview(buffer).nbytes for buffer in buffers)
