"""The dependence between rows that the user's splits respect, and added folds must respect too."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import splitgeo
from splitgeo.base.arrays import Ints
from splitgeo.base.values import encode_values
from splitgeo.core.blocking import Blocking
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan
from splitgeo.core.trimming import OVERLAP_TOLERANCE
from splitgeo.data.dependence import (
    CHIP_MARKER,
    POLYGON_MARKER,
    get_chip_footprints,
    get_polygon_codes,
)
from splitgeo.geo.locations import Locations
from splitgeo.spatial.buffer import apply_buffer
from splitgeo.split_state import SplitState

# Splitters are matched by name, which is all that a saved file records.
#: The splitters, in splitgeo or scikit-learn, that read only the row order and the classes.
ROW_SPLITTERS = (
    "Bootstrap",
    "Holdout",
    "KFold",
    "LeaveOneOut",
    "LeavePOut",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
)
#: scikit-learn's splitters that also read `groups`.
GROUP_SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "LeaveOneGroupOut",
    "LeavePGroupsOut",
    "StratifiedGroupKFold",
)
INNERMOST_SPLITTER = re.compile(r"(?:(?:Grouped|Spatial)\(method=)*(\w+)\(")


@dataclass(frozen=True, eq=False)
class CVConstraints:
    """The constraints of a scheme, on a subset of the rows that it split.

    Attributes:
        groups: A code for each row. Rows with equal codes must be in the same subset.
        footprints: The shapes that must not overlap across subsets, if the rows have any.
        buffer: The minimum distance between training and test rows, if there is one.
    """

    groups: Ints
    locations: Locations
    footprints: Locations | None
    buffer: float | None

    @classmethod
    def from_state(cls, state: SplitState, rows: Ints) -> CVConstraints | None:
        """Read the constraints on `rows` of the source table, or None if they are undeclared.

        The scheme is identified by its text, which is all that saved splits retain of it.
        """
        match = INNERMOST_SPLITTER.match(state.scheme)
        if match is None or match[1] not in {*ROW_SPLITTERS, *GROUP_SPLITTERS, *dir(splitgeo)}:
            return None
        indices = rows if state.source_rows is None else np.searchsorted(state.source_rows, rows)
        labels: list[Ints] = [np.arange(len(rows))]
        if state.source_table.groups is not None:
            labels.append(encode_values(state.source_table.groups, "groups")[0][rows])
        if state.table.groups is not None:
            labels.append(encode_values(state.table.groups, "groups")[0][indices])
        if not _is_geometric(state.layout.blocking):
            labels.append(state.plan.units.of_row[indices])
        if state.locations is None:
            locations = state.source_table.required_locations[rows]
        else:
            locations = state.locations[indices]
        footprints = None if locations.shapes is None else locations
        if POLYGON_MARKER in state.table.data:
            labels.append(get_polygon_codes(state.table.data)[indices])
        if CHIP_MARKER in state.table.data:
            footprints = get_chip_footprints(state.table)[indices]
        return cls(merge_labels(*labels), locations, footprints, state.layout.buffer)

    def apply_buffer(self, plan: Plan) -> Plan:
        """Drop the training rows that are within `buffer` of a test row, or that overlap one."""
        if self.buffer is not None:
            plan = apply_buffer(plan, self.locations, self.buffer, "train")
        if self.footprints is not None:
            plan = apply_buffer(plan, self.footprints.erode(OVERLAP_TOLERANCE), 0.0, "train")
        return plan


def _is_geometric(blocking: Blocking | None) -> bool:
    """Whether blocks come from coordinates alone, so that they only set the test distance."""
    if blocking is None or blocking.made_from != ():
        return False
    return not blocking.noun.startswith("block{}")


def keeps_labels(partitions: Iterable[Partition], codes: Ints) -> bool:
    """Whether no partition has a value of `codes` in both its training and its scored rows."""
    return not any(np.isin(codes[split.scored], codes[split.train]).any() for split in partitions)


def merge_labels(*labels: Ints) -> Ints:
    """Codes from 0 for the smallest sets of rows that split no value of any array in `labels`.

    >>> merge_labels(np.array([0, 0, 1, 2]), np.array([0, 1, 1, 2])).tolist()
    [0, 0, 0, 1]
    """
    row_count = len(labels[0])
    targets = []
    for codes in labels:
        _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
        targets.append(first_rows[inverse])
    sources = np.tile(np.arange(row_count), len(labels))
    edges = np.ones(len(sources), dtype=bool), (sources, np.concatenate(targets))
    graph = coo_array(edges, shape=(row_count, row_count))
    return connected_components(graph, directed=False)[1].astype(np.intp)
