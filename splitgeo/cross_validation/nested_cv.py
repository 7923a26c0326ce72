"""Injecting inner folds into the nested estimators that cross-validate internally.

scikit-learn does not tell a nested estimator which rows it receives. But each one is fitted either
on all the rows of its parent, or on a training set of the folds that were injected into the parent.
So folds are precomputed for each such set, and the set is identified by its target values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import StratifiedShuffleSplit, check_cv
from sklearn.preprocessing import TargetEncoder

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import warn
from splitgeo.base.options import is_count
from splitgeo.core.dependent_rows import plan_dependent_rows
from splitgeo.core.splitter import build_metadata_request
from splitgeo.cross_validation.estimators import iterate_child_estimators, iterate_estimators
from splitgeo.cross_validation.inner_folds import IndexPair, InnerFoldBuilder
from splitgeo.cross_validation.outputs import TargetData
from splitgeo.cross_validation.target_leakage import is_function_of
from splitgeo.data.table import Table
from splitgeo.methods.sklearn_adapter import as_splitter

DEFAULT_FOLD_COUNT = 5
#: Above this row count, histogram gradient boosting stops early by default.
EARLY_STOPPING_ROW_COUNT = 10_000
MAX_SHUFFLES = 20


class InjectedCV:
    """A replacement `cv`, with precomputed folds for each training set of one estimator.

    Attributes:
        follows_outer: Whether the folds follow the outer splits, rather than `original_cv`.
        entries: The target values of each training set, and its folds.
        used_fallback: Whether `split` found no folds, and used `original_cv`.
    """

    def __init__(self, estimator: BaseEstimator, target: TargetData, follows_outer: bool) -> None:
        self.original_cv = estimator.cv
        self.estimator_name = type(estimator).__name__
        self.follows_outer = follows_outer
        self.is_classifier = any(
            hasattr(candidate, "fit") and is_classifier(candidate)
            for candidate in (estimator, getattr(estimator, "estimator", None))
        )
        self.is_regression = target.classes is None
        self.entries: list[tuple[np.ndarray, list[IndexPair]]] = []
        self.used_fallback = False
        self.is_unpickled = False

    def split(self, X: Any, y: Any = None, **_: object) -> Iterator[IndexPair]:
        # A parent estimator may have encoded or transformed y.
        values = np.asarray(y)
        matches = [
            pairs
            for key, pairs in self.entries
            if is_function_of(values, key, monotonic=self.is_regression)
        ]
        if len(matches) == 1 and matches[0]:
            return ((train.copy(), test.copy()) for train, test in matches[0])
        if self.follows_outer and self.is_unpickled:
            warn(format_fallback_warning(self.estimator_name))
        self.used_fallback = True
        return self.get_original_splitter(y).split(X, y)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None, **_: object) -> int:
        if X is None:
            return len(self.entries[0][1])
        return sum(1 for _ in self.split(X, y))

    def get_original_splitter(self, y: object) -> Any:
        """Return the splitter that the estimator would use without injection."""
        if isinstance(self.original_cv, float):
            return StratifiedShuffleSplit(1, test_size=self.original_cv)
        return check_cv(self.original_cv, y, classifier=self.is_classifier)

    def get_metadata_routing(self) -> object:
        return build_metadata_request(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __setstate__(self, state: dict[str, object]) -> None:
        # A copy in another process cannot report `used_fallback`, so it warns directly.
        self.__dict__.update(state, is_unpickled=True)


@dataclass(frozen=True, eq=False)
class NestedCV:
    """Provides inner folds for any outer training set.

    Attributes:
        table: The data for an inner splitter that the user passed explicitly.
    """

    fold_builder: InnerFoldBuilder
    table: Table
    target: TargetData

    @contextmanager
    def inject_inner_cv(self, model: BaseEstimator, train: Ints) -> Iterator[list[str]]:
        """Replace each nested `cv` for one fit on `train`.

        On exit, the yielded list has the names of the estimators that fell back to their own folds.
        """
        injected = list(self._inject(model, [train]))
        fallback_estimators: list[str] = []
        yield fallback_estimators
        for estimator, cv in injected:
            if cv.used_fallback and cv.follows_outer:
                fallback_estimators.append(cv.estimator_name)
            estimator.cv = cv.original_cv
            cv.entries = []

    def list_notes(self, model: BaseEstimator) -> list[str]:
        """Describe the estimators whose inner splits cannot follow the outer splits."""
        builder = self.fold_builder
        if not builder.has_constraints:
            if not builder.is_external:
                return []
            estimators = filter(_has_default_cv, iterate_estimators(model))
            return [
                f"{name} kept its own inner folds, as these splits show no blocks, groups or time "
                "order to follow. If they have any, pass it a splitter as cv."
                for name in sorted({type(estimator).__name__ for estimator in estimators})
            ]
        notes = []
        for estimator in iterate_estimators(model):
            name = type(estimator).__name__
            if _has_default_cv(estimator):
                if not _accepts_splitter(estimator):
                    notes.append(format_fallback_warning(name))
                elif builder.time_ranks is not None and _requires_full_coverage(estimator):
                    notes.append(
                        f"{name} needs an inner prediction for every row. The earliest rows have "
                        "no past, so they are predicted from each other, and all the others from "
                        "earlier rows."
                    )
            if _searches_over_cv(estimator):
                notes.append(
                    f"The grid of {name} sets a cv, whose folds do not follow the outer folds. "
                    "Set that cv on the nested estimator itself."
                )
            if has_random_validation_split(estimator, self.table.n_rows):
                notes.append(
                    f"{name} holds out random rows to stop early or to calibrate, and accepts no "
                    "folds for that, so it may overfit. The outer score is still valid."
                )
        return list(dict.fromkeys(notes))

    def _inject(
        self, estimator: BaseEstimator, training_sets: list[Ints]
    ) -> Iterator[tuple[BaseEstimator, InjectedCV]]:
        """Replace `cv` recursively, and yield each modified estimator with its replacement."""
        children = [
            child
            for child in iterate_child_estimators(estimator.get_params(deep=False))
            if any(map(has_inner_cv, iterate_estimators(child)))
        ]
        has_duplicate_rows = np.bincount(training_sets[0]).max() > 1
        follows_outer = _has_default_cv(estimator) and self.fold_builder.has_constraints
        is_required = follows_outer or _has_splitter(estimator) or has_duplicate_rows or children
        child_sets = list(training_sets)
        if is_required and has_inner_cv(estimator) and _accepts_splitter(estimator):
            cv = InjectedCV(estimator, self.target, follows_outer)
            for rows in training_sets:
                pairs = self._build_folds(estimator, cv, rows)
                if children:
                    pairs = [
                        (self._register_training_set(child_sets, rows, train), test)
                        for train, test in pairs
                    ]
                cv.entries.append((self.target.y[rows], pairs))
            if isinstance(estimator, RidgeCV) and estimator.cv is None and not estimator.scoring:
                estimator.scoring = "neg_mean_squared_error"  # With a cv, its default is R².
            estimator.cv = cv
            yield estimator, cv
        for child in children:
            yield from self._inject(child, child_sets)

    def _build_folds(self, estimator: BaseEstimator, cv: InjectedCV, rows: Ints) -> list[IndexPair]:
        """Build folds as indices into `rows`. Bootstrap duplicates stay in the same subset."""
        unique_rows, inverse = np.unique(rows, return_inverse=True)
        if not cv.follows_outer:
            table = self.table.take(unique_rows)
            splitter = as_splitter(cv.get_original_splitter(table.y))
            if not splitter.facts().keeps_groups:
                table = replace(table, groups=None)
            pairs = [partition.to_pair() for partition in plan_dependent_rows(splitter, table)]
        elif isinstance(cv.original_cv, float):
            fold_count = max(round(1 / cv.original_cv), 2)
            pairs = self.fold_builder.build_folds(unique_rows, fold_count, False)[-1:]
        else:
            fold_count = cv.original_cv or DEFAULT_FOLD_COUNT
            full_coverage = _requires_full_coverage(estimator)
            pairs = self.fold_builder.build_folds(unique_rows, fold_count, full_coverage)
        if np.array_equal(unique_rows, rows):
            return pairs

        def expand_duplicates(subset: Ints) -> Ints:
            counts = np.bincount(subset, minlength=len(unique_rows))
            return np.repeat(np.arange(len(rows)), counts[inverse])

        return [(expand_duplicates(train), expand_duplicates(test)) for train, test in pairs]

    def _register_training_set(self, training_sets: list[Ints], rows: Ints, train: Ints) -> Ints:
        """Append `rows[train]`, reordered until its target values differ from every other set's.

        Returns:
            `train` in that order.
        """
        if any(np.array_equal(rows[train], other) for other in training_sets):
            return train
        y = self.target.y
        is_regression = self.target.classes is None
        rng = np.random.default_rng(0)
        for _ in range(MAX_SHUFFLES):
            values = y[rows[train]]
            if not any(is_function_of(values, y[other], is_regression) for other in training_sets):
                break
            train = rng.permutation(train)
            if len(train) > 1 and (values == values[0]).all():
                train = train[:-1]  # Only the length can distinguish constant targets.
        training_sets.append(rows[train])
        return train


def has_inner_cv(estimator: BaseEstimator) -> bool:
    """Whether it has a `cv` parameter that is None, a number or a splitter."""
    cv = estimator.get_params(deep=False).get("cv", "")
    return cv is None or isinstance(cv, float) or is_count(cv) or hasattr(cv, "get_n_splits")


def has_random_validation_split(estimator: BaseEstimator, row_count: int) -> bool:
    """Whether it makes an internal validation split that no `cv` parameter controls."""
    params = estimator.get_params(deep=False)
    if params.get("probability") is True:
        return True
    early_stopping = params.get("early_stopping", params.get("n_iter_no_change"))
    if early_stopping == "auto":
        early_stopping = row_count > EARLY_STOPPING_ROW_COUNT
    return bool(params.get("validation_fraction") and early_stopping)


def format_fallback_warning(estimator_name: str) -> str:
    return (
        f"The inner folds of {estimator_name} could not follow the outer blocks, buffer, groups or "
        "time order, so its tuning may be poor; the outer score is still valid. This happens "
        "inside a model that resamples its rows, and when a training set has too few blocks or "
        "times to split."
    )


def _has_splitter(estimator: BaseEstimator) -> bool:
    """Whether the user passed a splitter as its `cv`."""
    return hasattr(getattr(estimator, "cv", None), "get_n_splits")


def _has_default_cv(estimator: BaseEstimator) -> bool:
    """Whether its `cv` is None or a number."""
    return has_inner_cv(estimator) and not _has_splitter(estimator)


def _searches_over_cv(estimator: BaseEstimator) -> bool:
    grids = getattr(estimator, "param_grid", None) or getattr(estimator, "param_distributions", [])
    if isinstance(grids, dict):
        grids = [grids]
    return any(key.rpartition("__")[2] == "cv" for grid in grids for key in grid)


def _accepts_splitter(estimator: BaseEstimator) -> bool:
    # These RidgeCV options require its closed-form leave-one-out.
    options = ("store_cv_results", "alpha_per_target")
    return not any(getattr(estimator, option, False) for option in options)


def _requires_full_coverage(estimator: BaseEstimator) -> bool:
    """Whether it trains on an out-of-fold prediction of every row."""
    if isinstance(estimator, CalibratedClassifierCV):
        return estimator.ensemble is False or isinstance(estimator.estimator, FrozenEstimator)
    return isinstance(estimator, StackingClassifier | StackingRegressor | TargetEncoder)
