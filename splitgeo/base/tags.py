"""Tags: the properties that a splitter or a block type declares to other code."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

type ColumnPurpose = Literal["groups", "blocks", "time", "coords", "features", "strata"]

#: Option values that are keywords, not column names.
KEYWORDS = {"features": ("all", "geometry"), "strata": ("classes",)}


@dataclass(frozen=True)
class Facts:
    """The tags of a splitter or a block type. A wrapper combines those of its components.

    Attributes:
        follows_time: Every split trains on the past and tests on the future.
        separates_times: It holds out periods as well as locations, in any order.
        keeps_groups: It can keep groups and blocks intact. A method that splits by time cannot.
        takes_test_radius: Its test sets may be expanded by `test_radius`.
        matches_domain: Its splits are fitted to a domain's distances, so are unbalanced by design.
        domain: The domain that it was created or recommended for, as the user passed it.
        focus: The single class of `y` that determines its splits.
        seed: The seed of the method that assigns the units.
        columns: The columns that it reads by name, as (purpose, name) pairs.
        has_predefined_folds: The fold of each row is fixed in advance, as in `PredefinedSplit`.
        requires_groups: It is or contains a `Grouped`, so no default groups may be supplied.

    See also:
        `Method` and `Blocks`, whose subclasses return these from `facts`.
    """

    follows_time: bool = False
    separates_times: bool = False
    keeps_groups: bool = True
    takes_test_radius: bool = False
    matches_domain: bool = False
    domain: object = None
    focus: object = None
    seed: int | None = None
    columns: tuple[tuple[ColumnPurpose, Hashable], ...] = ()
    has_predefined_folds: bool = False
    requires_groups: bool = False

    @property
    def accepts_units(self) -> bool:
        """Whether it can assign groups of rows. Time methods and `PredefinedSplit` cannot."""
        return self.keeps_groups and not self.has_predefined_folds

    def reading(self, purpose: ColumnPurpose, option: object) -> Facts:
        """Return a copy whose `columns` include those that `option` names.

        Args:
            purpose: "groups", "blocks", "time", "coords", "features" or "strata".
            option: The option's value: a column name or, for the last three purposes, a list of
                names. None and arrays of values add no column.

        Examples:
            >>> Facts().reading("coords", ("x", "y")).reading("groups", None).get_column_names()
            ['x', 'y']
        """
        if isinstance(option, str) and option in KEYWORDS.get(purpose, ()):
            return self
        is_list = purpose in ("coords", "features", "strata") and np.ndim(option) == 1  # type: ignore[arg-type]
        names = list(option) if is_list else [option]  # type: ignore[call-overload]
        new_columns = tuple((purpose, name) for name in names if isinstance(name, str))
        return replace(self, columns=self.columns + new_columns)

    def merge_columns(self, other: Facts) -> Facts:
        """Return a copy whose `columns` include those of `other`."""
        return replace(self, columns=self.columns + other.columns)

    def get_column_names(self, *purposes: ColumnPurpose) -> list[Hashable]:
        """Return the columns that are read for `purposes`, or by default for any purpose."""
        return [name for purpose, name in self.columns if purpose in purposes or not purposes]
