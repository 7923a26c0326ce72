"""Marker columns, by which `extract(per_cell=True)` and `chips` declare dependent rows.

They are plain numeric columns, so they survive filtering, concatenation and any file format.
Their names fit a Shapefile's limit of 10 characters.
"""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, format_values
from splitgeo.data.containers import Container
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations

#: The id of the polygon that a cell came from. Rows with equal ids stay in one subset.
POLYGON_MARKER = "sg_polygon"
#: Declares that rows are image chips. A training chip that overlaps a held-out chip is dropped.
CHIP_MARKER = "sg_chip"
#: The source polygon's label. Without `POLYGON_MARKER`, a column of this name is user data.
POLYGON_LABEL = "polygon"
#: An id of 48 bits has at most 15 digits, so a float64 column or a spreadsheet holds it exactly.
POLYGON_ID_BITS = 48
WINDOW_COLUMNS = ("col_off", "row_off", "width", "height")


def list_marker_columns(data: Container) -> list[Hashable]:
    """List the columns that describe dependence between rows, and so are never features.

    >>> from splitgeo.data.containers import to_container
    >>> list_marker_columns(to_container(pd.DataFrame(columns=["red", "polygon", "sg_polygon"])))
    ['sg_polygon', 'polygon']
    >>> list_marker_columns(to_container(pd.DataFrame(columns=["red", "polygon"])))
    []
    """
    names = [POLYGON_MARKER, POLYGON_LABEL] if POLYGON_MARKER in data else []
    return [name for name in (*names, CHIP_MARKER) if name in data]


def compute_polygon_ids(shapes: np.ndarray) -> Ints:
    """Return an id for each shape that depends on its geometry alone.

    So ids neither collide when tables are concatenated, nor reveal the order of the polygons.
    """
    hashes = pd.util.hash_array(shapely.to_wkb(shapes, byte_order=1), categorize=False)
    return (hashes >> np.uint64(64 - POLYGON_ID_BITS)).astype(np.int64)


def get_polygon_ids(data: Container) -> pd.Series:
    """Return the column `POLYGON_MARKER`, with a unique id for each row that has none."""
    ids = data.column(POLYGON_MARKER, "groups")
    if not ids.hasnans:
        return ids.copy()
    codes = pd.factorize(ids, sort=True)[0]
    codes = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return pd.Series(codes, ids.index, name=POLYGON_MARKER)


def get_polygon_codes(data: Container) -> Ints:
    """Return each row's polygon index, from 0."""
    return pd.factorize(get_polygon_ids(data))[0]


def has_polygon_groups(table: Table) -> bool:
    """Whether `table.groups` holds the ids of `POLYGON_MARKER`."""
    return getattr(table.groups, "name", None) == POLYGON_MARKER


def get_chip_footprints(table: Table) -> Locations:
    """Return the chips' polygons: the table's geometry, or their windows in cell units."""
    if table.locations is not None and table.locations.shapes is not None:
        return table.locations
    if not all(name in table.data for name in WINDOW_COLUMNS):
        raise InputError(
            f"The column {CHIP_MARKER!r} declares image chips, but the data has no footprints "
            "to check for overlap.",
            f"Keep the geometry or the columns {format_values(WINDOW_COLUMNS)}. If no chips "
            f"overlap, drop the column {CHIP_MARKER!r}.",
        )
    left, top, width, height = (
        table.data.column(name, "window").to_numpy(dtype=float) for name in WINDOW_COLUMNS
    )
    return Locations(shapely.box(left, top, left + width, top + height), index=table.data.index)
