"""Decompose a scheme into its components, and validate that Dask supports them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.blocks.clusters import Clusters
from splitgeo.blocks.grids import Checkerboard, HexGrid, SquareGrid
from splitgeo.blocks.h3grid import H3Grid
from splitgeo.blocks.regions import Regions
from splitgeo.core.blocking import Blocks
from splitgeo.core.splitter import Method
from splitgeo.methods.bootstrap import Bootstrap
from splitgeo.methods.folds import Holdout, KFold, LeaveOneOut
from splitgeo.methods.grouped import Grouped
from splitgeo.methods.time import TimeHoldout, TimeSlices
from splitgeo.spatial.feasibility import OVERLAP
from splitgeo.spatial.scheme import Spatial
from splitgeo.spatial.spacetime import SpaceTime

GRIDS = (HexGrid, SquareGrid, Checkerboard)
IN_MEMORY_HINT = Message(
    t"Or split a sample in memory{Option('', python=', from .sample(frac=...).compute()')}."
)


@dataclass(frozen=True)
class SchemeComponent:
    """A method with its `Spatial` wrapper and group column. A `SpaceTime` has two of them."""

    method: Method
    spatial: Spatial | None
    groups: Hashable

    @property
    def blocks(self) -> object:
        """A `Blocks` instance, a column name, or None."""
        return None if self.spatial is None else self.spatial.blocks


def decompose_scheme(scheme: object, groups: Hashable) -> list[SchemeComponent]:
    """Return the space component and any time component. Raise InputError if unsupported."""
    while isinstance(scheme, Grouped):
        groups = _resolve_group_column(scheme, groups)
        scheme = scheme.method
    if not isinstance(scheme, SpaceTime):
        return [_unwrap_component(scheme, groups)]
    space = _unwrap_component(scheme.space, groups)
    time = _unwrap_component(scheme.time, None)
    if time.spatial is not None:
        raise make_unsupported_error(
            "Spatial as the time argument of SpaceTime",
            "Pass the blocks and buffer in its space argument.",
        )
    return [space, time]


def make_unsupported_error(operation: str, hint: str) -> InputError:
    """Create the error for an operation that works only in memory."""
    return InputError(
        Message(t"{operation} does not work on a Dask frame."), Message(t"{hint} {IN_MEMORY_HINT}")
    )


def validate_column_name(argument: str, value: object) -> None:
    """Raise InputError unless `value` is None or a scalar that can name a column."""
    if value is not None and not np.isscalar(value):
        raise make_unsupported_error(
            f"A {type(value).__name__} as {argument}",
            "Put the values in a column of the frame, and pass its name.",
        )


def _resolve_group_column(scheme: Grouped, groups: Hashable) -> Hashable:
    if scheme.by is not None:
        validate_column_name("by", scheme.by)
        return scheme.by
    if groups is None:
        raise InputError(f"{scheme!r} was given no groups.", 'Name a column with by="...".')
    return groups


def _unwrap_component(scheme: Any, groups: Hashable) -> SchemeComponent:
    spatial = None
    while isinstance(scheme, Grouped | Spatial):
        if isinstance(scheme, Grouped):
            groups = _resolve_group_column(scheme, groups)
        else:
            spatial = scheme
            _validate_spatial(spatial)
        scheme = scheme.method
    component = SchemeComponent(scheme, spatial, groups)

    # Types are compared exactly, since a subclass may read anything in the table.
    if type(scheme) in (TimeHoldout, TimeSlices):
        validate_column_name("time", scheme.time)
        if scheme.time is None:
            hint = Message(t"Name a column of dates or numbers with {Option('time')}.")
            raise make_unsupported_error("Using row order as time", hint)
    elif type(scheme) not in (Holdout, KFold, LeaveOneOut, Bootstrap):
        library = type(scheme).__module__.partition(".")[0]
        raise make_unsupported_error(
            f"{library}'s {type(scheme).__name__}",
            "Use Holdout, KFold, LeaveOneOut or Bootstrap of blocks, or a time method.",
        )
    elif component.blocks is None and groups is None:
        blocks = Option("blocks", HexGrid("25 km"))
        raise make_unsupported_error(
            f"{scheme!r} of single rows, which depends on their order,",
            Message(t"Assign blocks, as with {blocks}, or groups, as with {Option('groups')}."),
        )
    return component


def _validate_spatial(spatial: Spatial) -> None:
    if spatial.test_radius is not None:
        raise make_unsupported_error(Message(t"{Option('test_radius')}"), "Use larger blocks.")
    if isinstance(spatial.buffer, str) and spatial.buffer == OVERLAP:
        raise make_unsupported_error(Message(t"{Option('buffer', OVERLAP)}"), "Pass a length.")
    blocks = spatial.blocks
    if type(blocks) is Clusters:
        if blocks.algorithm != "kmeans" or not blocks.needs_locations:
            raise make_unsupported_error(repr(blocks), "Use k-means clusters of the locations.")
    elif not isinstance(blocks, Blocks):
        validate_column_name("blocks", blocks)
    elif type(blocks) not in (*GRIDS, H3Grid, Regions):
        raise make_unsupported_error(repr(blocks), "Put the blocks in a column, and pass its name.")
