"""The data model of a split map, shared by the static and interactive renderers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Bools, Ints
from splitgeo.base.errors import format_count
from splitgeo.core.blocking import Blocking
from splitgeo.core.partition import BUFFERED, ROLES, TEST, UNUSED, VALIDATION
from splitgeo.plotting.style import CLASS_COLORS, MISSING_COLOR, ROLE_COLORS
from splitgeo.plotting.view import MapView


def format_buffered_label(is_buffered: Bools) -> str:
    """Return the legend label for the buffered rows of a map of all folds, or "" if none."""
    return f"buffered in any fold ({is_buffered.sum():,})" if is_buffered.any() else ""


@dataclass(frozen=True, eq=False)
class Highlight:
    """Rows to emphasize, such as presences among background points, and their legend label."""

    mask: Bools
    label: str


@dataclass(frozen=True, eq=False)
class MapScene:
    """The map content common to all splits of a scheme. Rows in no block have block code -1."""

    view: MapView
    blocking: Blocking | None = None
    buffer: float | None = None
    highlight: Highlight | None = None

    @property
    def buffer_label(self) -> str:
        return f"buffer zone ({self.view.locations.format(self.buffer or 0)})"

    @cached_property
    def location_codes(self) -> Ints:
        """An integer for each row, equal for rows with identical geometry."""
        locations = self.view.locations
        if locations.shapes is None:
            return pd.factorize(locations.xy[:, 0] + 1j * locations.xy[:, 1])[0]
        return pd.factorize(shapely.to_wkb(shapely.normalize(locations.shapes)))[0]

    @property
    def has_shared_locations(self) -> bool:
        return bool(self.location_codes.max() + 1 < len(self.location_codes))

    def find_mixed_rows(self, layer: ClassLayer) -> Bools:
        """Flag the rows whose location has rows of more than one class in `layer`."""
        class_masks = np.zeros(len(layer.codes), dtype=np.int64)
        np.bitwise_or.at(class_masks, self.location_codes, 1 << layer.codes.astype(np.int64))
        return np.bitwise_count(class_masks)[self.location_codes] > 1

    def format_mixed_label(self, layer: ClassLayer) -> str:
        """Return the legend label for locations with several classes, or "" if there are none."""
        location_count = len(np.unique(self.location_codes[self.find_mixed_rows(layer)]))
        if location_count == 0:
            return ""
        noun = "folds" if layer.block_labels else "roles"
        return f"mixed {noun} ({format_count(location_count, 'location')})"


@dataclass(frozen=True, eq=False)
class ClassLayer:
    """One class per row: its role in one split, or its fold.

    Attributes:
        title: The title of the map.
        codes: Each row's index into `names` and `colors`.
        inactive_classes: The classes of excluded rows, which are drawn below the others.
        held_out_classes: The classes whose blocks are filled, and that have a buffer zone.
        is_buffered: The rows that a buffer drops from the split, or from any of the folds.
        block_labels: The text drawn in the blocks of each class. Empty for a layer of roles.
    """

    title: str
    codes: Ints
    names: Sequence[str]
    colors: Sequence[str]
    inactive_classes: Sequence[int]
    held_out_classes: Sequence[int]
    is_buffered: Bools
    block_labels: Sequence[str] = ()

    @classmethod
    def from_roles(cls, title: str, roles: Ints) -> ClassLayer:
        """Build a layer from each row's index into ROLES."""
        return cls(
            title,
            roles,
            names=ROLES,
            colors=[ROLE_COLORS[role] for role in ROLES],
            inactive_classes=(BUFFERED, UNUSED),
            held_out_classes=(TEST, VALIDATION),
            is_buffered=roles == BUFFERED,
        )

    @classmethod
    def from_folds(
        cls, title: str, row_folds: Ints, split_indices: Sequence[int], is_buffered: Bools
    ) -> ClassLayer:
        """Build a layer from the index of the split that tests each row, or -1 if none does."""
        fold_count = len(split_indices)
        codes_by_split = np.full(max(split_indices) + 2, fold_count, dtype=np.int8)
        codes_by_split[list(split_indices)] = range(fold_count)
        return cls(
            title,
            codes_by_split[row_folds],
            names=[*(f"fold {index}" for index in split_indices), "not tested"],
            colors=[*CLASS_COLORS[:fold_count], MISSING_COLOR],
            inactive_classes=(fold_count,),
            held_out_classes=range(fold_count),
            is_buffered=is_buffered,
            block_labels=[*map(str, split_indices), ""],
        )

    def get_row_mask(self, classes: Sequence[int]) -> Bools:
        """Flag the rows whose class is in `classes`."""
        return np.isin(np.arange(len(self.names)), classes)[self.codes]

    def list_legend_entries(self) -> list[tuple[int, str]]:
        """Return the code and the label, with its row count, of each non-empty class."""
        counts = np.bincount(self.codes)
        return [
            (code, f"{self.names[code]} ({count:,})") for code, count in enumerate(counts) if count
        ]

    def compute_block_classes(self, blocking: Blocking) -> Ints:
        """Return the most frequent active class in each block, or -1 if it has none."""
        class_count = len(self.names)
        is_active = (blocking.codes >= 0) & ~self.get_row_mask(self.inactive_classes)
        pair_codes = blocking.codes[is_active] * class_count + self.codes[is_active]
        counts = np.bincount(pair_codes, minlength=len(blocking.names) * class_count)
        counts_by_block = counts.reshape(-1, class_count)
        return np.where(counts_by_block.any(axis=1), counts_by_block.argmax(axis=1), -1)
