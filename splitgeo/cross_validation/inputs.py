"""Validating the data arguments of `evaluate` once, and building a FitSpec for each model."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, clone, is_classifier

from splitgeo.base.arrays import Floats, Ints, merge_indices
from splitgeo.base.errors import InputError, InputTypeError, format_values
from splitgeo.base.values import Values, describe_rows, to_column, validate_no_missing
from splitgeo.core.partition import Partition
from splitgeo.core.splitter import Splitter
from splitgeo.cross_validation.estimators import iterate_estimators
from splitgeo.cross_validation.fitting import FitSpec, is_per_row
from splitgeo.cross_validation.inner_folds import InnerFoldBuilder
from splitgeo.cross_validation.leakage import validate_evaluation_sets
from splitgeo.cross_validation.nested_cv import NestedCV, has_inner_cv, has_random_validation_split
from splitgeo.cross_validation.outputs import TargetData
from splitgeo.cross_validation.sample_weights import (
    get_weight_parameter,
    request_weights,
    requires_routing,
    warn_unweighted,
)
from splitgeo.cross_validation.score_validation import validate_scores
from splitgeo.cross_validation.scorers import Scoring, parse_scoring
from splitgeo.cross_validation.target_leakage import (
    TargetNames,
    build_target_leakage_error,
    find_target_columns,
)
from splitgeo.cross_validation.withheld_columns import (
    list_split_columns,
    selects_columns,
    withhold_columns,
)
from splitgeo.data.band_columns import list_band_columns
from splitgeo.data.containers import Container, take_rows, to_container
from splitgeo.data.dependence import list_marker_columns
from splitgeo.data.table import Table
from splitgeo.split_state import SplitState, get_used_row_mask
from splitgeo.splits.cv import resolve_cv
from splitgeo.splits.results import InMemorySplitResult
from splitgeo.splits.row_validation import match_rows


@dataclass(frozen=True, eq=False)
class EvaluationData:
    """The arguments of `evaluate` that do not depend on the model.

    Attributes:
        table: X, the target and the groups, aligned with `state.source_table`.
        weights: The sample weights of the rows of `table`.
        input_rows: If X omits the locked rows, the row of X for each row of `table`. An adjacent
            row is the placeholder for a locked row, which preserves the indices of the splits.
        cv: The original argument, and likewise `groups`, for the columns that they name.
        allow_leakage: Whether to skip the checks for the target in X and test rows in `params`.
    """

    state: SplitState
    table: Table
    weights: Floats | None
    input_rows: Ints | None
    cv: object
    groups: object
    allow_leakage: bool = False

    @classmethod
    def from_arguments(
        cls,
        X: Any,
        y: object,
        cv: object,
        groups: object,
        geometry: object,
        sample_weight: object,
        allow_leakage: bool = False,
    ) -> EvaluationData:
        """Resolve column names to values, and make the splits."""
        if y is None:
            raise InputError(
                "y is None, but a score requires a target.", "Pass an array or a column name."
            )
        if isinstance(X, list | tuple):
            X = np.asarray(X)
        elif sparse.issparse(X):
            X = X.tocsr()
        data = to_container(X)
        rows = None
        split_data = None
        if isinstance(cv, InMemorySplitResult):
            y_values = None if np.isscalar(y) else data.resolve_values(y, "y")
            rows = match_rows(cv._state, data, y_values)
            split_data = cv._state.source_table.data

        def resolve_values(values: object, argument: str) -> Values | None:
            """Look up a column name in X or, failing that, in the data that was split."""
            if split_data is not None and np.isscalar(values) and values not in data:
                column = split_data.column(values, argument)
                return column if rows is None else column.iloc[rows]
            return None if values is None else data.resolve_values(values, argument)

        table = Table.from_data(
            data.drop_columns([y, sample_weight]),
            resolve_values(y, "y"),
            resolve_values(groups, "groups"),
            geometry,
            only_features=True,
        )
        weights = _parse_sample_weight(resolve_values(sample_weight, "sample_weight"))
        input_rows = None
        if rows is not None and split_data is not None:
            input_rows = np.searchsorted(rows, np.arange(len(split_data))).clip(max=len(rows) - 1)
            table = table.take(input_rows)
            weights = take_rows(weights, input_rows)
        state = resolve_cv(cv, table, rows)
        return cls(state, table, weights, input_rows, cv, groups, allow_leakage)

    @property
    def is_three_way(self) -> bool:
        return len(next(self.state.iter_partitions()).validation) > 0

    def build_fit_spec(
        self, model: BaseEstimator, scoring: Scoring | None, params: dict[str, object] | None
    ) -> FitSpec:
        """Prepare the fits of one model, and run every check that needs no fit."""
        if isinstance(model, type) or not hasattr(model, "fit"):
            raise InputTypeError(
                f"{model!r} is not a model.",
                "Pass an estimator instance, such as RandomForestRegressor().",
            )
        scores = parse_scoring(scoring, is_classifier(model))
        target = self._build_target(model)
        validate_scores(scores, model, target, self.state)
        estimators = list(iterate_estimators(model))
        inner_cvs = [estimator.cv for estimator in estimators if has_inner_cv(estimator)]

        model = clone(model)
        X, withheld_columns = self._select_features(model, inner_cvs)
        params = self._align_params(params or {})
        spec = FitSpec(model, X.original, target, scores, params, withheld_columns=withheld_columns)
        spec = self._add_weights(spec)
        if spec.has_precomputed_kernel:
            if self.input_rows is not None:
                spec = replace(spec, X=take_rows(X.original.T, self.input_rows).T)
        elif not self.allow_leakage:
            has_locked_rows = self.input_rows is None
            validate_evaluation_sets(
                spec, self.state, self.table.y, has_locked_rows=has_locked_rows
            )
            target_columns = self._find_target_columns(X, target)
            if target_columns and not selects_columns(model):
                raise build_target_leakage_error(X, target_columns[0])
            spec = replace(spec, target_columns=tuple(target_columns))
        if inner_cvs or any(has_random_validation_split(item, len(X)) for item in estimators):
            spec = replace(spec, nested_cv=self._build_nested_cv(inner_cvs, target))
        return spec

    def unlock_test_rows(self) -> EvaluationData:
        """Train a three-way split on its training and validation rows, and score its test rows."""
        if self.input_rows is not None:
            raise InputError(
                "X lacks the test rows, so they cannot be scored.",
                "Call evaluate with every row of the data that was split.",
            )
        plan = self.state.plan.map(_merge_validation_rows)
        return replace(self, state=replace(self.state, plan=plan))

    def _build_target(self, model: BaseEstimator) -> TargetData:
        """Validate y. The value of a row that no split uses is replaced by a placeholder."""
        y = pd.Series(to_column(self.table.y, "y"))
        name = y.name if isinstance(y.name, str) else None
        if y.isna().any() or self.state.has_locked_rows:
            is_used = get_used_row_mask(self.state)
            validate_no_missing(y, y.isna().to_numpy() & is_used, "y")
            y = y.iloc[np.where(is_used, np.arange(len(y)), np.argmax(is_used))]
        values = y.to_numpy()
        if values.dtype == object:
            values = np.asarray(y.tolist())
        if is_classifier(model):
            return TargetData(values, self.weights, np.unique(values), name)
        if values.dtype.kind not in "biuf":
            raise InputTypeError(
                f"y contains values such as {y.iloc[0]!r}, but {type(model).__name__} is not a "
                "classifier.",
                "Use a classifier, or a numeric target.",
            )
        return TargetData(values.astype(float), self.weights, None, name)

    def _select_features(
        self, model: BaseEstimator, inner_cvs: list[object]
    ) -> tuple[Container, tuple[Hashable, ...]]:
        """Return the model's X and the names of the withheld columns. May modify `model`."""
        X = self.table.data
        if isinstance(X.original, pyarrow.Table):  # scikit-learn cannot select its columns.
            X = to_container(X.to_frame())
        split_columns = list_split_columns(X, self.state, inner_cvs)
        if isinstance(self.groups, str) and self.groups in X:
            split_columns = list(dict.fromkeys([self.groups, *split_columns]))
        _validate_feature_rows(X, split_columns, self.state)
        return withhold_columns(model, X, split_columns)

    def _find_target_columns(self, X: Container, target: TargetData) -> list[int]:
        declared = self.state.source_table.y if isinstance(self.cv, InMemorySplitResult) else None
        names = TargetNames(getattr(declared, "name", None), getattr(self.table.y, "name", None))
        first_split = self.state.get_source_partition(self.state.split_indices[0])
        return find_target_columns(X, target.y, names, merge_indices(*first_split.to_pair()))

    def _build_nested_cv(self, inner_cvs: list[object], target: TargetData) -> NestedCV:
        """Inner splitters receive X or, if it lacks a column that they name, the split data."""
        splitters = [cv for cv in inner_cvs if isinstance(cv, Splitter)]
        names = [name for splitter in splitters for name in splitter.facts().get_column_names()]
        uses_X = all(name in self.table.data for name in names)
        data = self.table.data if uses_X else self.state.source_table.data
        table = replace(self.state.source_table, data=data, y=target.y, only_features=uses_X)
        labels = None if target.classes is None else target.y
        return NestedCV(InnerFoldBuilder.from_state(self.state, labels), table, target)

    def _align_params(self, params: dict[str, object]) -> dict[str, object]:
        """Map the `fit` arguments that have one value per row of X to the rows of `table`."""
        if self.input_rows is None:
            return dict(params)
        row_count = int(self.input_rows[-1]) + 1
        return {
            name: take_rows(value, self.input_rows) if is_per_row(value, row_count) else value
            for name, value in params.items()
        }

    def _add_weights(self, spec: FitSpec) -> FitSpec:
        """Add `weights` to `spec.params`."""
        if self.weights is None:
            return spec
        # Routing rejects step prefixes, and if the user enabled it, their own requests apply.
        has_prefixes = any("__" in name for name in spec.params)
        is_user_routed = get_config()["enable_metadata_routing"]
        if requires_routing(spec.model) and not (has_prefixes or is_user_routed):
            if not request_weights(spec.model, spec.params):
                return spec
            params = {"sample_weight": self.weights} | spec.params
            return replace(spec, params=params, uses_routing=True)
        name = get_weight_parameter(spec.model)
        if name is None:
            warn_unweighted(spec.model)
            return spec
        return replace(spec, params={name: self.weights} | spec.params)


def _merge_validation_rows(split: Partition) -> Partition:
    train = np.sort(np.concatenate([split.train, split.validation]))
    return Partition(split.size, split.test, buffered=split.buffered, listed_train=train)


def _parse_sample_weight(sample_weight: Values | None) -> Floats | None:
    if sample_weight is None:
        return None
    column = pd.Series(to_column(sample_weight, "sample_weight"))
    weights = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    is_invalid = ~np.isfinite(weights) | (weights < 0)
    if is_invalid.any():
        raise InputError(
            f"sample_weight is negative or not finite in {describe_rows(column, is_invalid)}.",
            "Pass a finite weight >= 0 for each row.",
        )
    return weights


def _validate_feature_rows(X: Container, split_columns: list[Hashable], state: SplitState) -> None:
    """Raise InputError if a row that the splits use lacks every feature, or every band."""
    if sparse.issparse(X.original):
        return
    features = X.drop_columns([*split_columns, *list_marker_columns(X)]).get_features()
    bands = [*list_band_columns(X), *list_band_columns(state.source_table.data)]
    is_band = features.columns.isin(bands)
    if is_band.any():
        features = features.loc[:, is_band]
    if features.shape[1] == 0:
        return
    # The first column excludes most rows, so the other columns are read only for the remainder.
    is_empty = features.iloc[:, 0].isna().to_numpy(copy=True)
    is_empty[is_empty] = features[is_empty].isna().all(axis=1)
    if is_empty.any():
        is_empty &= get_used_row_mask(state)
    if is_empty.any():
        raise InputError(
            f"Every {'band' if is_band.any() else 'feature'} ({format_values(features.columns)}) "
            f"is NaN in {describe_rows(features, is_empty)} of {len(features):,}, as after extract "
            "for rows outside the rasters or on nodata. The model has no input there.",
            'Drop those rows before splitting, with dropna(subset=..., how="all").',
        )
