"""A splitter wrapper that requires groups."""

from dataclasses import dataclass, field, replace

from splitgeo.base.errors import InputError
from splitgeo.base.tags import Facts
from splitgeo.core.plan import Plan
from splitgeo.core.splitter import Splitter, SplitterLike
from splitgeo.data.dependence import POLYGON_MARKER
from splitgeo.data.table import Table
from splitgeo.methods.sklearn_adapter import as_splitter


@dataclass(repr=False, eq=False)
class Grouped(Splitter):
    """Keep each group in one subset, and raise an error if there are no groups.

    Passing `groups` makes any method grouped. Use this wrapper inside a hyperparameter search or
    nested cross-validation, where scikit-learn silently drops `groups`.

    Args:
        method: Any splitter.
        by: The column or index level that holds the groups. Defaults to the `groups` argument.

    See also:
        `Spatial`, which keeps each spatial block in one subset.

    Examples:
        >>> import pandas as pd, splitgeo as sg
        >>> visits = pd.DataFrame({"plot": ["a", "b", "a", "b"]})
        >>> [test for _, test in Grouped(sg.LeaveOneOut(), by="plot").split(visits)]
        [array([0, 2]), array([1, 3])]
    """

    method: SplitterLike
    by: object = None

    #: The domain for which `recommend` chose this scheme, if any, to pass to `evaluate`.
    domain: object = field(default=None, init=False, repr=False)

    def check_options(self) -> None:
        if not self.facts().keeps_groups:
            raise InputError(
                f"{self.method!r} orders rows by time, so it cannot keep groups whole.",
                "Use SpaceTime(Grouped(KFold(5), by=...), time).",
            )

    def facts(self) -> Facts:
        facts = as_splitter(self.method).facts().reading("groups", self.by)
        return replace(facts, requires_groups=True)

    def known_n_splits(self) -> int | None:
        return as_splitter(self.method).known_n_splits()

    def plan(self, table: Table) -> Plan:
        return unwrap_grouped(self).plan(attach_groups(self, table))


def unwrap_grouped(method: SplitterLike) -> Splitter:
    """Return the splitter inside any number of `Grouped` wrappers."""
    return unwrap_grouped(method.method) if isinstance(method, Grouped) else as_splitter(method)


def attach_groups(method: SplitterLike, table: Table) -> Table:
    """Return `table` with the groups that `method` specifies, if it is a `Grouped`."""
    if not isinstance(method, Grouped):
        return table
    if isinstance(method.by, str) and method.by == POLYGON_MARKER and method.by not in table.data:
        raise InputError(
            f"{method!r} groups rows by polygon, but the data has no column {POLYGON_MARKER!r}.",
            "Call make_splits on the whole table from extract, and pass the result as cv.",
        )
    groups = table.groups if method.by is None else table.data.resolve_values(method.by, "by")
    if groups is None:
        raise InputError(
            f"{method!r} was given no groups.",
            'Name a column or index level with by="...", or pass groups=. Inside nested '
            "cross-validation, scikit-learn passes groups on only with metadata routing enabled.",
        )
    return attach_groups(method.method, replace(table, groups=groups))
