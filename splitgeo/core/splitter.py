"""The base classes of splitters, which implement scikit-learn's `cv` protocol with plans."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, Self

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, InputTypeError
from splitgeo.base.options import Configured, format_arguments
from splitgeo.core.dependent_rows import plan_dependent_rows
from splitgeo.core.plan import Plan
from splitgeo.core.units import Units
from splitgeo.data.table import Table

#: The parameters of `Spatial` that make a method spatial, and those that only modify them.
SPATIAL_PARAMETERS = ("blocks", "buffer", "test_radius")
SPATIAL_MODIFIERS = ("trim", "coords", "crs", "distance")


class SplitterLike(Protocol):
    """A splitter from this package, scikit-learn or any other library."""

    @property
    def split(self) -> Callable[..., Iterable[tuple[Ints, Ints]]]: ...

    @property
    def get_n_splits(self) -> Callable[..., int]: ...


def build_metadata_request(owner: object) -> object:
    """Request `groups` and `geometry` for `split` from scikit-learn's metadata routing."""
    from sklearn.utils.metadata_routing import MetadataRequest

    request = MetadataRequest(owner=type(owner).__name__)
    for name in ("groups", "geometry"):
        request.split.add_request(param=name, alias=True)
    return request


class Splitter(Configured, ABC):
    """The base class of splitters, which turn a table into a plan and serve as a scikit-learn `cv`.

    A subclass is a dataclass of its options with a `plan` method. To inherit support for groups,
    blocks and buffers, subclass `Method` instead.

    See also:
        `Table` and `Plan`, the argument and the result of `plan`.
    """

    #: Why `recommend` chose this splitter, if it did.
    reason = ""

    @abstractmethod
    def plan(self, table: Table) -> Plan:
        """Return the splits of `table`, in row indices."""

    def known_n_splits(self) -> int | None:
        """Return the number of splits, or None if it depends on the data."""
        return None

    def split(
        self, X: object, y: object = None, groups: object = None, geometry: object = None
    ) -> Iterator[tuple[Ints, Ints]]:
        """Generate the training and test indices of each split.

        Args:
            X: The rows, as a table or an array.
            y: The target, for stratification.
            groups: A group label for each row. Rows of one group stay in one subset.
            geometry: The rows' locations, if `X` has none: a GeoSeries or an (n, 2) array.
        """
        table = Table.from_data(X, y, groups, geometry, only_features=True)
        plan = plan_dependent_rows(self, table)
        if len(plan) == 1 and len(plan[0].validation):
            raise InputError(
                f"{self!r} holds out a test set, and a search would refit on all of X.",
                "Make the split with initial_split, then pass it as cv with its fit_data.",
            )
        return (partition.to_pair() for partition in plan.iterate_uncached())

    def get_n_splits(
        self, X: object = None, y: object = None, groups: object = None, geometry: object = None
    ) -> int:
        """Return the number of splits that `split` generates.

        Args:
            X: As for `split`. It is required only if the number depends on the data.
            y: As for `split`.
            groups: As for `split`.
            geometry: As for `split`.
        """
        split_count = self.known_n_splits()
        if split_count is not None:
            return split_count
        if X is None:
            raise InputError(
                f"The number of splits of {self!r} depends on the data.",
                "Pass the same arguments to get_n_splits as to split.",
            )
        table = Table.from_data(X, y, groups, geometry, only_features=True)
        return len(plan_dependent_rows(self, table))

    def get_metadata_routing(self) -> object:
        """Return the metadata that scikit-learn should route to `split`."""
        return build_metadata_request(self)


class Method(Splitter):
    """The base class of splitters that assign units. Wrappers add groups, blocks and buffers.

    A subclass is a dataclass of its options with a `divide` method.

    See also:
        `Units` and `Plan`, the argument and the result of `divide`, and `Facts`.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # The generated __init__ would raise a TypeError that does not mention Spatial.
        if not kwargs.keys().isdisjoint(SPATIAL_PARAMETERS):
            _validate_no_spatial_options(cls, args, kwargs)
        return super().__new__(cls)

    @abstractmethod
    def divide(self, units: Units) -> Plan:
        """Return the splits of `units`, in unit indices."""

    def plan(self, table: Table) -> Plan:
        return self.plan_units(Units.from_table(table))

    def plan_units(self, units: Units) -> Plan:
        """Return the splits of `units`, in row indices."""
        if units.are_rows:
            return self.divide(units)
        if not self.facts().keeps_groups:
            raise InputError(
                f"{self!r} orders rows by time, so it cannot keep {units.noun}s intact.",
                f"Use SpaceTime(space, time), and pass the {units.noun}s to its space scheme.",
            )
        return self.divide(units).map(units.to_rows)


def _validate_no_spatial_options(
    method_class: type[Method], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Raise InputTypeError, showing the correct call, if `kwargs` has parameters of `Spatial`."""
    signature = inspect.getfullargspec(method_class.__init__)
    misplaced_names = {*SPATIAL_PARAMETERS, *SPATIAL_MODIFIERS}
    misplaced_names -= {*signature.args, *signature.kwonlyargs}
    spatial_options = {name: kwargs[name] for name in kwargs if name in misplaced_names}
    if signature.varkw or spatial_options.keys().isdisjoint(SPATIAL_PARAMETERS):
        return
    method_options = {name: kwargs[name] for name in kwargs if name not in misplaced_names}
    method = method_class(*args, **method_options)
    method_call = f"{method_class.__name__}({format_arguments(*args, **method_options)})"
    spatial_arguments = format_arguments(**spatial_options)
    if "blocks" in spatial_options and not method.facts().keeps_groups:
        correct_call = f"SpaceTime(Spatial(KFold(5), {spatial_arguments}), {method_call})"
    else:
        correct_call = f"Spatial({method_call}, {spatial_arguments})"
    raise InputTypeError(
        f"{method_class.__name__} does not take {', '.join(spatial_options)}. Spatial does.",
        f"Use {correct_call}.",
    )
