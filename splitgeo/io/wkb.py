"""Geometry as Arrow columns of well-known binary (WKB). 2D points bypass shapely, for speed."""

import gc

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from splitgeo.base.arrays import Floats
from splitgeo.io.formats import Column

#: The binary layout of a WKB 2D point.
POINT_DTYPE = np.dtype([("byte_order", "u1"), ("geometry_type", "<u4"), ("xy", "<f8", 2)])
LITTLE_ENDIAN = 1
POINT_TYPE_CODE = 1
WKT_POINT_PREFIX = "POINT ("
#: By shapely type id. WKB stores a LinearRing as a LineString.
GEOMETRY_TYPE_NAMES = (
    "Point",
    "LineString",
    "LineString",
    "Polygon",
    "MultiPoint",
    "MultiLineString",
    "MultiPolygon",
    "GeometryCollection",
)


def encode(source: np.ndarray) -> Column:
    """Encode shapely geometries, or (n, 2) coordinates, as WKB.

    >>> encode(np.array([[1.0, 2.0]]))[0].as_py() == shapely.Point(1, 2).wkb
    True
    """
    if source.ndim == 1:
        if not _are_2d_points(source):
            return pa.array(shapely.to_wkb(source, flavor="iso"), pa.binary())
        source = shapely.get_coordinates(source)
    records = np.empty(len(source), POINT_DTYPE)
    records["byte_order"] = LITTLE_ENDIAN
    records["geometry_type"] = POINT_TYPE_CODE
    # Copying an axis at a time is faster than copying unaligned pairs.
    records["xy"][:, 0] = source[:, 0]
    records["xy"][:, 1] = source[:, 1]
    data_type = pa.binary(POINT_DTYPE.itemsize)
    column = pa.Array.from_buffers(data_type, len(records), [None, pa.py_buffer(records)])
    return column.cast(pa.binary())


def _are_2d_points(geometries: np.ndarray) -> bool:
    return bool(
        (shapely.get_type_id(geometries) == shapely.GeometryType.POINT).all()
        and (shapely.get_coordinate_dimension(geometries) == 2).all()
        and not shapely.is_empty(geometries).any()
    )


def decode_coordinates(column: Column) -> Floats | None:
    """Return the (n, 2) coordinates, or None unless every value is a little-endian 2D point."""
    xy = view_coordinates(column)
    return None if xy is None else np.column_stack([xy[:, 0], xy[:, 1]])


def view_coordinates(column: Column) -> Floats | None:
    """Like `decode_coordinates`, but return a read-only, unaligned view."""
    size = POINT_DTYPE.itemsize
    length_range = pc.min_max(pc.binary_length(column)).as_py()
    if column.null_count or set(length_range.values()) != {size}:
        return None
    chunks = pa.chunked_array(column.cast(pa.binary(size)))
    array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    records = np.frombuffer(array.buffers()[1], POINT_DTYPE, len(array), array.offset * size)
    if (records["byte_order"] != LITTLE_ENDIAN).any():
        return None
    if (records["geometry_type"] != POINT_TYPE_CODE).any():
        return None
    return records["xy"]


def make_points(xy: Floats) -> np.ndarray:
    """Create shapely points with garbage collection paused, which would triple the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return shapely.points(xy)
    finally:
        if was_enabled:
            gc.enable()


def decode(column: Column) -> np.ndarray:
    """Decode to shapely geometries, with None for null."""
    xy = decode_coordinates(column)
    if xy is not None and not np.isnan(xy).any():
        return make_points(xy)
    return shapely.from_wkb(column.to_numpy(zero_copy_only=False))


def decode_locations(column: Column) -> np.ndarray:
    """Decode to (n, 2) coordinates if all values are 2D points, otherwise to geometries."""
    xy = decode_coordinates(column)
    return decode(column) if xy is None else xy


def compute_bounds(column: Column) -> Floats:
    """Return (xmin, ymin, xmax, ymax) for each value."""
    locations = decode_locations(column)
    return shapely.bounds(locations) if locations.ndim == 1 else np.tile(locations, 2)


def encode_without_m(locations: np.ndarray) -> Column | None:
    """Encode the result of `decode_locations` without M values. Return None if it has none."""
    if locations.ndim == 2 or not shapely.has_m(locations).any():
        return None
    geometries = np.where(shapely.has_z(locations), locations, shapely.force_2d(locations))
    return pa.array(shapely.to_wkb(geometries, flavor="iso", output_dimension=3), pa.binary())


def list_geometry_types(locations: np.ndarray) -> list[str]:
    """Return the GeoParquet and GDAL type names in the result of `decode_locations`."""
    if locations.ndim == 2:
        return ["Point"]
    geometries = locations[~shapely.is_missing(locations)]
    type_ids = shapely.get_type_id(geometries)
    has_z = shapely.has_z(geometries)
    names = {GEOMETRY_TYPE_NAMES[type_id] for type_id in np.unique(type_ids[~has_z])}
    names |= {f"{GEOMETRY_TYPE_NAMES[type_id]} Z" for type_id in np.unique(type_ids[has_z])}
    return sorted(names)


def to_wkt(column: Column) -> Column:
    """Convert WKB to lossless WKT. Shapely's "full" precision stops at 16 decimals."""
    return pa.array(shapely.to_wkt(decode(column), rounding_precision=30), pa.large_string())


def from_wkt(text: Column) -> Column:
    """Convert WKT to WKB, with null for invalid text."""
    xy = _parse_point_coordinates(text)
    if xy is not None:
        return encode(xy)
    return encode(shapely.from_wkt(text.to_numpy(zero_copy_only=False), on_invalid="ignore"))


def _parse_point_coordinates(text: Column) -> Floats | None:
    """Return the (n, 2) coordinates, or None unless every value is a finite "POINT (x y)"."""
    is_point = pc.and_(pc.starts_with(text, WKT_POINT_PREFIX), pc.ends_with(text, ")"))
    if not pc.all(is_point, skip_nulls=False).as_py():
        return None
    pairs = pc.binary_slice(text.cast(pa.large_binary()), len(WKT_POINT_PREFIX), -1)
    tokens = pc.split_pattern(pairs, " ")
    if not pc.all(pc.equal(pc.list_value_length(tokens), 2)).as_py():
        return None
    try:
        xy = np.asarray(pc.list_flatten(tokens).cast(pa.float64())).reshape(-1, 2)
    except pa.ArrowInvalid:
        return None
    return xy if np.isfinite(xy).all() else None
