"""Comparison of the data's locations with those in a split file."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import shapely

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.column_names import LocationColumnNames, is_degrees, list_location_candidates
from splitgeo.base.errors import InputError
from splitgeo.base.values import describe_rows
from splitgeo.core.partition import Partition
from splitgeo.data.containers import to_container
from splitgeo.geo.crs import transform
from splitgeo.geo.lengths import METERS_PER_DEGREE
from splitgeo.geo.locations import Locations
from splitgeo.io import wkb
from splitgeo.io.arrow_table import ArrowTable, to_arrow, to_text
from splitgeo.io.formats import Column
from splitgeo.spatial.split_distances import iter_min_distances
from splitgeo.split_state import SplitState

#: Per axis: the GPS error under a forest canopy.
MAX_DRIFT_METERS = 50.0
#: With no CRS, the fraction of the data's extent that replaces `MAX_DRIFT_METERS`.
MAX_DRIFT_FRACTION = 0.001
#: Per axis: the rounding error of a reprojection.
REPROJECTION_TOLERANCE_METERS = 0.001


def find_coordinate_columns(saved: ArrowTable, geometry_name: str | None) -> tuple[str, str] | None:
    """Return the columns of `saved` that equal the x and y of its geometry, or None."""
    if geometry_name is None:
        return None
    table = saved.table
    xy = wkb.compute_bounds(table[geometry_name])[:, :2]
    is_located = ~np.isnan(xy[:, 0])
    x_names = []
    y_names = []
    for field in table.schema:
        if pa.types.is_floating(field.type) or pa.types.is_integer(field.type):
            values = np.asarray(table[field.name])[is_located]
            if np.array_equal(values, xy[is_located, 0]):
                x_names.append(field.name)
            if np.array_equal(values, xy[is_located, 1]):
                y_names.append(field.name)
    return (x_names[0], y_names[-1]) if x_names and y_names else None


def read_saved_location_columns(
    saved: ArrowTable, geometry_name: str | None, data: object
) -> Locations | None:
    """Read the locations of a plain table from the columns that defined the saved geometry."""
    container = to_container(data)
    if geometry_name is None or container.names is None:
        return None
    frame = container.to_frame().rename(columns=str)
    crs = saved.geometry_crs[geometry_name]
    names = find_coordinate_columns(saved, geometry_name)
    if names and set(names) <= set(frame.columns):
        return Locations(_to_coordinates(frame, names), crs, index=frame.index)
    if geometry_name in frame and pd.api.types.is_string_dtype(frame[geometry_name]):
        geometries = wkb.decode(wkb.from_wkt(to_text(to_arrow(frame[geometry_name]))))
        return Locations(geometries, crs, index=frame.index)
    return None


def validate_same_locations(
    saved: ArrowTable,
    geometry_name: str | None,
    first_rows: Ints,
    saved_rows: Ints,
    locations: Locations | None,
    data: object,
) -> None:
    """Require each row to be near its id's saved location, since ids like 1, 2, 3 fit any table.

    `first_rows` and `saved_rows` give the first saved row with the same id, for each row of `saved`
    and of `data` respectively.
    """
    for bounds, xy, crs in _iter_comparisons(saved, geometry_name, locations, data):
        bounds_by_id = pd.DataFrame(bounds).groupby(first_rows)
        low = bounds_by_id[[0, 1]].min().loc[saved_rows].to_numpy()
        high = bounds_by_id[[2, 3]].max().loc[saved_rows].to_numpy()
        tolerance = MAX_DRIFT_METERS
        if crs is None:
            tolerance = MAX_DRIFT_FRACTION * (np.fmax.reduce(high) - np.fmin.reduce(low)).max()
        has_moved = _is_outside_boxes(xy, (low + high) / 2, (high - low) / 2, tolerance, crs)
        if has_moved.any():
            distance = "far" if crs is None else f"over {MAX_DRIFT_METERS:g} m"
            raise InputError(
                f"The ids match, but the locations do not: {describe_rows(data, has_moved)} are "
                f"{distance} from their saved locations.",
                "Pass the data that was split, or make the splits again.",
            )


def find_moved_rows(column: Column, crs: pyproj.CRS | None, locations: Locations) -> Bools:
    """Return the mask of `locations` whose bounds in `crs` differ from those of `column`."""

    def reproject(xy: Floats) -> Floats:
        return xy if crs is None or locations.crs is None else transform(xy, locations.crs, crs)

    if locations.shapes is None:
        bounds = np.tile(reproject(locations.xy), 2)
    else:
        bounds = shapely.bounds(shapely.transform(locations.source, reproject))
    corners = bounds.reshape(-1, 2)
    saved_corners = wkb.compute_bounds(column).reshape(-1, 2)
    tolerance = REPROJECTION_TOLERANCE_METERS if crs else 0
    has_corner_moved = _is_outside_boxes(corners, saved_corners, 0, tolerance, crs)
    return np.asarray(has_corner_moved.reshape(-1, 2).any(axis=1))


def validate_buffer(state: SplitState) -> None:
    """Raise InputError if any two subsets of a split are within the buffer distance."""
    locations = state.locations
    buffer = state.layout.buffer
    if locations is None or buffer is None:
        return

    def iter_subset_pairs() -> Iterator[Partition]:
        for partition in state.iter_partitions():
            yield partition
            if len(partition.validation):
                yield Partition(partition.size, partition.test, listed_train=partition.validation)

    min_distance = min(iter_min_distances(locations, iter_subset_pairs()))
    if min_distance <= locations.add_tolerance(buffer):
        raise InputError(
            f"Rows have moved since the splits were saved, and two subsets are now "
            f"{locations.format(min_distance)} apart, within the buffer of "
            f"{locations.format(buffer)}.",
            "Restore the saved coordinates of those rows, or make the splits again.",
        )


def _iter_comparisons(
    saved: ArrowTable, geometry_name: str | None, locations: Locations | None, data: object
) -> Iterator[tuple[Floats, Floats, pyproj.CRS | None]]:
    """Yield the saved bounds, the data's points and their CRS, for each source of locations."""
    crs = None if geometry_name is None else saved.geometry_crs[geometry_name]
    if locations is not None and geometry_name is not None:
        if (crs is None) != (locations.crs is None):
            message = "The splits were made with no CRS, but the data has a CRS."
            if crs is not None:
                message = f"The splits were made in {crs.name}, but the data has no CRS."
            raise InputError(message, "Make them agree with set_crs(..., allow_override=True).")
        xy = transform(locations.xy, locations.crs, crs) if crs and locations.crs else locations.xy
        yield wkb.compute_bounds(saved.table[geometry_name]), xy, crs
        return
    container = to_container(data)
    for names in list_location_candidates(container.names or ()):
        input_crs = pyproj.CRS(4326) if all(map(is_degrees, names)) else None
        if len(names) == 2 and set(names) <= set(saved.table.column_names):
            saved_xy = _to_coordinates(saved.table.select(list(names)).to_pandas(), names)
            yield np.tile(saved_xy, 2), _to_coordinates(container.to_frame(), names), input_crs
        elif input_crs and crs and crs.geodetic_crs:
            xy = transform(_to_coordinates(container.to_frame(), names), input_crs, crs)
            yield wkb.compute_bounds(saved.table[geometry_name]), xy, crs


def _to_coordinates(frame: pd.DataFrame, names: LocationColumnNames) -> Floats:
    columns = [pd.to_numeric(frame[name], errors="coerce") for name in names]
    return np.column_stack([column.to_numpy(dtype=float, na_value=np.nan) for column in columns])


def _is_outside_boxes(
    xy: Floats, centers: Floats, half_sizes: Floats | int, tolerance: float, crs: pyproj.CRS | None
) -> Bools:
    """Whether each point is over `tolerance` meters outside its box, along either axis."""
    offsets = xy - centers
    scale: Floats | float
    if crs is None:
        scale = 1.0
    elif crs.is_geographic:
        offsets[:, 0] = (offsets[:, 0] + 180) % 360 - 180
        scale = np.full(offsets.shape, METERS_PER_DEGREE, dtype=float)
        scale[:, 0] *= np.cos(np.radians(centers[:, 1]))
    else:
        scale = crs.axis_info[0].unit_conversion_factor
    return np.asarray(((np.abs(offsets) - half_sizes) * scale > tolerance + 1e-9).any(axis=1))
