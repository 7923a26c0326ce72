"""Withholding the geometry, group and marker columns of X from a model."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from splitgeo.base.errors import InputError
from splitgeo.base.values import is_geometry_dtype
from splitgeo.core.splitter import Splitter
from splitgeo.cross_validation.estimators import iterate_child_estimators, iterate_estimators
from splitgeo.data.containers import Container, to_container
from splitgeo.data.dependence import list_marker_columns
from splitgeo.split_state import SplitState

#: The libraries whose estimators read every column of their input.
ALL_COLUMN_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost")
#: The name of the step that drops columns from a ColumnTransformer's remainder.
WITHHELD_STEP = "splitgeo_withheld"


def selects_columns(model: BaseEstimator) -> bool:
    """Whether `model` may select a subset of the columns of X."""
    return any(
        isinstance(estimator, ColumnTransformer | FunctionTransformer)
        or type(estimator).__module__.partition(".")[0] not in ALL_COLUMN_LIBRARIES
        for estimator in iterate_estimators(model)
    )


def list_split_columns(X: Container, state: SplitState, inner_cvs: list[object]) -> list[Hashable]:
    """List the columns of X that the splits use as groups, blocks or dates, in X's order."""
    if not X.names:
        return []
    facts = [cv.facts() for cv in inner_cvs if isinstance(cv, Splitter)]
    facts.append(state.facts)
    numeric = set(X.take(np.arange(1)).get_features().select_dtypes("number"))
    names = [name for fact in facts for name in fact.get_column_names("groups", "blocks")]
    names += [
        name for fact in facts for name in fact.get_column_names("time") if name not in numeric
    ]
    names += _list_group_columns(X, state)
    return [name for name in X.names if name in names]


def _list_group_columns(X: Container, state: SplitState) -> list[Hashable]:
    """List the columns of X that have both the name and the values of the splits' groups."""
    all_rows = np.arange(state.source_table.n_rows)
    split_rows = all_rows if state.source_rows is None else state.source_rows
    names = []
    for groups, rows in ((state.source_table.groups, all_rows), (state.table.groups, split_rows)):
        if isinstance(groups, pd.Series) and groups.name in X:
            # X may hold placeholders for locked rows.
            is_unlocked = np.isin(rows, state.fit_rows)
            column = X.column(groups.name, "groups").iloc[rows[is_unlocked]]
            if np.array_equal(column, groups[is_unlocked]):
                names.append(groups.name)
    return names


def withhold_columns(
    model: BaseEstimator, X: Container, split_columns: list[Hashable]
) -> tuple[Container, tuple[Hashable, ...]]:
    """Return the model's X, and the names of the withheld columns other than the geometry.

    A model that selects columns keeps the geometry and `split_columns` in X, so that positions
    do not shift. Its ColumnTransformers are changed in place to exclude them from `remainder`.
    """
    if not X.names:
        return X, ()
    markers = list_marker_columns(X)
    if not selects_columns(model):
        withheld = list(dict.fromkeys([*split_columns, *markers]))
        return to_container(X.get_features()).drop_columns(withheld), tuple(withheld)
    withheld = list(markers)
    transformers = list(_iterate_input_transformers(model))
    for transformer in transformers:  # An earlier evaluation may have added the step.
        steps = transformer.transformers
        transformer.transformers = [step for step in steps if step[0] != WITHHELD_STEP]
    selected = [_list_selected_columns(transformer, X) for transformer in transformers]
    X = X.drop_columns(markers)
    geometry = [
        name for name, dtype in _get_first_row(X).dtypes.items() if is_geometry_dtype(dtype)
    ]
    for transformer, columns in zip(transformers, selected, strict=True):
        _validate_selection(transformer, X, [name for name in columns if name not in markers])
        excluded = [name for name in (*split_columns, *geometry) if name in X]
        excluded = [name for name in excluded if name not in columns]
        if excluded and transformer.remainder != "drop":
            transformer.transformers = [
                *transformer.transformers,
                (WITHHELD_STEP, "drop", excluded),
            ]
            withheld += [name for name in excluded if name not in geometry]
    return X, tuple(dict.fromkeys(withheld))


def _iterate_input_transformers(model: BaseEstimator) -> Iterator[ColumnTransformer]:
    """The ColumnTransformers that receive X itself, rather than an earlier step's output."""
    if isinstance(model, ColumnTransformer):
        yield model
        return
    if isinstance(model, Pipeline):
        children = list(iterate_child_estimators(model.steps))[:1]
    else:
        children = list(iterate_child_estimators(model.get_params(deep=False)))
    for child in children:
        yield from _iterate_input_transformers(child)


def _list_selected_columns(transformer: ColumnTransformer, X: Container) -> list[Hashable]:
    """List the columns of X that its selectors match, as scikit-learn resolves them."""
    if not transformer.transformers:
        return []
    first_row = _get_first_row(X)
    selectors = []
    for name, _, selector in transformer.transformers:
        columns = selector(X.original) if callable(selector) else selector
        selectors.append((name, "passthrough", [columns] if np.isscalar(columns) else columns))
    positions = pd.DataFrame([range(first_row.shape[1])], columns=first_row.columns)
    selection = ColumnTransformer(selectors).set_output(transform="default")
    return list(first_row.columns[selection.fit_transform(positions)[0].astype(int)])


def _validate_selection(
    transformer: ColumnTransformer, X: Container, expected: list[Hashable]
) -> None:
    """Raise InputError if removing the marker columns changed what `transformer` selects."""
    try:
        is_unchanged = _list_selected_columns(transformer, X) == expected
    except ValueError, IndexError:  # A selector names a marker column, or exceeds the new width.
        is_unchanged = False
    if not is_unchanged:
        raise InputError(
            "The model's ColumnTransformer selects columns by a name or position that depends on "
            "the polygon id or chip marker in X, which are never features.",
            "Select the other columns by name.",
        )


def _get_first_row(X: Container) -> pd.DataFrame:
    return X.take(np.arange(1)).to_frame()
