"""The adapter for splitters that implement scikit-learn's protocol."""

from dataclasses import dataclass, replace
from numbers import Integral
from types import ModuleType

import numpy as np
import pandas as pd

from splitgeo.base.errors import MAX_REPEATS, InputError, InputTypeError, check_limit, format_count
from splitgeo.base.tags import Facts
from splitgeo.base.values import Values, is_one_column, to_column
from splitgeo.core.blocking import Blocks
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan, infer_plan_kind, trains_on_earlier_rows
from splitgeo.core.splitter import Method, Splitter, SplitterLike
from splitgeo.core.units import RowUnits, Units
from splitgeo.data.containers import take_rows
from splitgeo.data.strata import build_missing_target_error, to_measurements
from splitgeo.methods.folds import LeaveOneOut


def as_splitter(method: SplitterLike) -> Splitter:
    """Return `method` if it is a `Splitter`, or else an adapter for it."""
    if isinstance(method, Splitter):
        return method
    if isinstance(method, Blocks):
        raise InputTypeError(
            f"{method!r} is not a splitter: it defines blocks, but does not assign them to folds.",
            f"Pass Spatial(KFold(10), blocks={method!r}).",
        )
    has_protocol = hasattr(method, "split") and hasattr(method, "get_n_splits")
    if isinstance(method, type) or not has_protocol:
        raise InputTypeError(
            f"{method!r} is not a splitter.",
            "Pass one from splitgeo or scikit-learn, such as KFold(10) or Holdout(0.2).",
        )
    if type(method) is _import_model_selection().LeaveOneOut:
        return LeaveOneOut()  # It gives the same splits, but builds them on demand.
    return SklearnAdapter(method)


@dataclass(repr=False, eq=False)
class SklearnAdapter(Method):
    """Wraps a third-party splitter, passing it one row for each unit."""

    splitter: SplitterLike

    def __repr__(self) -> str:
        return repr(self.splitter)

    def facts(self) -> Facts:
        selection = _import_model_selection()
        follows_time = isinstance(self.splitter, selection.TimeSeriesSplit)
        is_shuffle_split = isinstance(self.splitter, selection.BaseShuffleSplit)
        seed = getattr(self.splitter, "random_state", None)
        return Facts(
            follows_time=follows_time,
            keeps_groups=not follows_time,
            has_predefined_folds=isinstance(self.splitter, selection.PredefinedSplit),
            takes_test_radius=not (follows_time or is_shuffle_split),
            seed=int(seed) if isinstance(seed, Integral) else None,
        )

    def known_n_splits(self) -> int | None:
        has_fixed_count = hasattr(self.splitter, "n_splits") or hasattr(self.splitter, "n_repeats")
        return self.splitter.get_n_splits() if has_fixed_count else None

    def plan_units(self, units: Units) -> Plan:
        if units.noun == "group" and self._consumes_groups():
            # A group splitter balances its folds better when it receives every row.
            table = units.table
            plan = self._build_plan(RowUnits(table), table.data.original, table.y, units.of_row)
            return replace(plan, units=units)
        return super().plan_units(units)

    def divide(self, units: Units) -> Plan:
        selection = _import_model_selection()
        table = units.table
        plain_kfold = selection.KFold | selection.RepeatedKFold | selection.GroupKFold
        stratified_kfold = (
            selection.StratifiedKFold
            | selection.RepeatedStratifiedKFold
            | selection.StratifiedGroupKFold
        )
        if isinstance(self.splitter, plain_kfold | stratified_kfold):
            n_repeats = getattr(self.splitter, "n_repeats", 1)
            units.require_folds(self.splitter.get_n_splits() // n_repeats)
        stratified = stratified_kfold | selection.StratifiedShuffleSplit
        if isinstance(self.splitter, stratified) and table.y is None:
            raise build_missing_target_error(self)
        if units.are_rows:
            return self._build_plan(units, table.data.original, table.y, None)
        if isinstance(self.splitter, selection.PredefinedSplit):
            raise InputError(
                f"PredefinedSplit has assigned the rows already, so it cannot assign "
                f"{units.noun}s.",
                f"Omit the {units.noun}s, or use KFold.",
            )
        units.require(2, "A split needs")
        X = table.data.take(units.first_rows).original
        groups = np.arange(units.count) if self._consumes_groups() else None
        return self._build_plan(units, X, _aggregate_target(units), groups)

    def _consumes_groups(self) -> bool:
        if hasattr(self.splitter, "get_metadata_routing"):
            return bool(self.splitter.get_metadata_routing().consumes("split", ["groups"]))
        return False

    def _build_plan(self, units: Units, X: object, y: object, groups: object) -> Plan:
        n_splits = self.splitter.get_n_splits(X, y, groups)
        check_limit(n_splits, MAX_REPEATS, f"splits of {self!r}", "Use KFold or LeaveOneOut.")
        partitions = []
        for index, pair in enumerate(self.splitter.split(X, y, groups)):
            name = f"Split {index} of {self!r}"
            partition = Partition.from_user_pair(units.count, *pair, name=name)
            if partition.listed_train is not None:
                overlap = np.intersect1d(partition.listed_train, partition.test)
                if len(overlap):
                    raise InputError(
                        f"{name} has {format_count(len(overlap), units.noun)} in both training "
                        "and test.",
                        "Use another splitter. To inspect these folds, audit Splits.from_indices.",
                    )
            partitions.append(partition)
        follows_time = self.facts().follows_time or trains_on_earlier_rows(partitions)
        kind = "time" if follows_time else infer_plan_kind(partitions)
        return Plan.of(partitions, units, kind=kind)


def _import_model_selection() -> ModuleType:
    """Import on first use, because the import is slow and splitgeo's splitters do not need it."""
    from sklearn import model_selection

    return model_selection


def _aggregate_target(units: Units) -> Values | None:
    """Return each unit's target: the mean of continuous values, or the most frequent class."""
    y = units.table.y
    if not is_one_column(y):
        return take_rows(y, units.first_rows)
    y = to_column(y, "y")
    numbers = to_measurements(y)
    if numbers is not None:
        return units.mean(numbers)
    codes, classes = pd.factorize(y, sort=True, use_na_sentinel=False)
    return np.asarray(classes.tolist())[units.mode(codes)]
