"""The locations of a table's rows: validated coordinates, their CRS and their distance metric."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyproj
import shapely

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.base.threads import map_chunks
from splitgeo.base.values import describe_rows
from splitgeo.geo.antimeridian import get_longitude_origin, repair_antimeridian, wrap_longitudes
from splitgeo.geo.crs import (
    ScaleRange,
    compute_box_scales,
    compute_max_scale_factor,
    compute_point_scales,
    get_ellipsoid,
    select_scale_samples,
    to_lonlat,
)
from splitgeo.geo.distance import Geodesic, Metric, Planar
from splitgeo.geo.lengths import SET_CRS_HINT, Length, format_length, resolve_length
from splitgeo.geo.plane import Plane, compute_bounds, fit_equal_area_plane
from splitgeo.geo.shapes import erode_shapes, repair_degenerate
from splitgeo.index.kdtree import KDTree, build_tree

DISTANCES = ("auto", "planar", "geodesic")
LEAF_SIZE = 48


class _ParsedSource(NamedTuple):
    xy: Floats
    shapes: np.ndarray | None
    bounds: Floats


@dataclass(frozen=True, eq=False)
class Locations:
    """The locations of a table's rows. They are parsed and validated on first use.

    A `Blocks` subclass receives this object. Most need only `planar`, `lonlat` or `xy`, and
    `length`.

    Attributes:
        source: An array of shapely geometries, or an (n, 2) array of floats.
        crs: Their CRS, if any.
        distance: "auto", "planar" or "geodesic".
        index: The table's index, which identifies rows in error messages.
        true_plane: For a partition of a larger table, `has_true_plane` of the full table.
        centre: For such a partition, the mean of the full table's `coordinates`.

    See also:
        `Blocks.assign`.
    """

    source: np.ndarray
    crs: pyproj.CRS | None = None
    distance: str = "auto"
    index: pd.Index | None = None
    _: KW_ONLY
    true_plane: bool | None = None
    centre: Floats | None = None

    @classmethod
    def make_missing(cls, n_rows: int) -> Locations:
        """Create a placeholder for rows without locations. Reading its coordinates raises."""
        return cls(np.broadcast_to(np.nan, (n_rows, 2)))

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Ints) -> Locations:
        index = None if self.index is None else self.index[rows]
        return replace(self, source=self.source[rows], index=index)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def replace_source(self, source: np.ndarray) -> Locations:
        """Return other locations in the same CRS, measured only by the same `metric`."""
        distance = "geodesic" if self.is_geodesic else "planar"
        return Locations(source, self.crs, distance, true_plane=self.true_plane, centre=self.centre)

    @property
    def xy(self) -> Floats:
        """(n, 2) coordinates in the data's CRS. A line or polygon gives a representative point."""
        return self._parsed.xy

    @property
    def shapes(self) -> np.ndarray | None:
        """The shapely geometries, or None if every row is a single point."""
        return self._parsed.shapes

    @cached_property
    def wrapped_shapes(self) -> np.ndarray:
        """A geometry per row in one longitude range, so that planar intersections are valid."""
        shapes = self.geometries if self.shapes is None else self.shapes
        if self.crs is None or not self.crs.is_geographic:
            return shapes
        return wrap_longitudes(shapes, get_longitude_origin(*self.bounds[::2]))

    @property
    def planar(self) -> Floats:
        """(n, 2) meters east and north, in the projection that grids use.

        That is the data's CRS if it is true to scale, and otherwise an equal-area projection
        centered on the data. Without a CRS, the coordinates are returned unchanged.
        """
        plane = get_plane(self)
        return plane.xy * plane.meters_per_unit

    @property
    def bounds(self) -> Floats:
        """The west, south, east and north limits of `xy`."""
        return self._parsed.bounds

    @property
    def geometries(self) -> np.ndarray:
        """A shapely geometry per row, created if `source` holds coordinates."""
        return self.source if self.source.ndim == 1 else shapely.points(self.source)

    @cached_property
    def is_georeferenced(self) -> bool:
        """Whether the CRS maps the coordinates to longitudes and latitudes."""
        return self.crs is not None and self.crs.geodetic_crs is not None

    @cached_property
    def lonlat(self) -> Floats:
        """(n, 2) normalized degrees: longitudes are in [-180, 180), and are 0 at a pole."""
        assert self.crs is not None
        lonlat = to_lonlat(self.xy, self.crs)
        west, south, east, north = self.bounds if lonlat is self.xy else compute_bounds(lonlat)
        if not np.isfinite([west, south, east, north]).all():
            self.validate_projectable(~np.isfinite(lonlat.sum(axis=1)))
        if west < -180 or east >= 180 or south <= -90 or north >= 90:
            lon, lat = lonlat.T
            lon = np.where(np.abs(lat) >= 90, 0, lon - 360 * np.floor((lon + 180) / 360))
            lonlat = np.column_stack([lon, lat])
        return lonlat

    @cached_property
    def has_true_plane(self) -> bool:
        """Whether planar distances in the data's CRS can substitute for ground distances."""
        if self.true_plane is not None:
            return self.true_plane
        if self.crs is None or not self.is_georeferenced:
            return True
        if self.crs.is_geographic:
            return False
        if self.distance == "planar" or self._box_scales.is_within_tolerance:
            return True
        # The bounding box may be distorted only where there is no data.
        samples = self.xy[select_scale_samples(self.xy, self.bounds)]
        return compute_point_scales(samples, self.crs).is_within_tolerance

    @cached_property
    def metric(self) -> Metric:
        """The metric for searches: planar if the CRS is true to scale, and otherwise geodesic."""
        option = Option("distance", self.distance)
        if self.distance == "geodesic" and not self.is_georeferenced:
            raise InputError(
                Message(t"{option} needs a CRS that is georeferenced."),
                Message(t"{SET_CRS_HINT}, or omit {Option('distance', python='distance')}."),
            )
        if self.distance == "planar" and not self.has_true_plane:
            raise InputError(
                Message(t"{option} needs a projected CRS, but the data is in degrees."),
                Message(
                    t"Omit that option, or project the data"
                    t"{Option('', python=' with data.to_crs(data.estimate_utm_crs())')}."
                ),
            )
        if self.crs is None or (self.distance != "geodesic" and self.has_true_plane):
            return Planar(self.meters_per_unit)
        return Geodesic(get_ellipsoid(self.crs))

    @property
    def uses_both_metrics(self) -> bool:
        """Whether the effective distance is the minimum of the planar and the geodesic one."""
        return self.distance == "auto" and self.is_georeferenced and not self.is_geodesic

    @cached_property
    def max_scale_factor(self) -> float:
        """An upper bound on `metric` divided by the effective distance. It may be infinite."""
        if self.crs is None or not self.uses_both_metrics:
            return 1.0
        if self.shapes is None:
            return compute_max_scale_factor(self._box_scales, self.bounds, self.crs)
        bounds = shapely.total_bounds(self.shapes)
        return compute_max_scale_factor(compute_box_scales(bounds, self.crs), bounds, self.crs)

    @cached_property
    def geodesic_locations(self) -> Locations:
        """The same locations, measured only by geodesics."""
        source = self.xy if self.shapes is None else self.source
        return Locations(source, self.crs, "geodesic", self.index)

    def compute_distances(self, rows: Ints, other_rows: Ints) -> Floats:
        """Return the element-wise effective distances between the points of two row arrays."""
        distances = self.metric.compute_distances(self.positions[rows], self.positions[other_rows])
        if self.max_scale_factor == 1 or len(distances) == 0:
            return distances
        endpoints = self.geodesic_locations[np.concatenate([rows, other_rows])]
        geodesics = endpoints.metric.compute_distances(*np.split(endpoints.positions, 2))
        return np.minimum(distances, geodesics)

    @property
    def is_geodesic(self) -> bool:
        return isinstance(self.metric, Geodesic)

    @property
    def meters_per_unit(self) -> float:
        """The length of one unit of a projected CRS, or 1 without a CRS."""
        return 1.0 if self.crs is None else self.crs.axis_info[0].unit_conversion_factor

    @property
    def positions(self) -> Floats:
        """(n, 2) inputs of `metric`: `lonlat` or `xy`."""
        return self.lonlat if self.is_geodesic else self.xy

    @cached_property
    def coordinates(self) -> Floats:
        """(2 or 3, n) Cartesian coordinates, which preserve ground distance at short range."""
        return self.metric.embed(self.positions)

    @cached_property
    def tree(self) -> KDTree:
        """The k-d tree of `coordinates`."""
        return build_tree(self.coordinates, LEAF_SIZE)

    def erode(self, fraction: float) -> Locations:
        """Shrink each polygon by `fraction` of its width.

        Eroded geometries intersect if the originals overlap, but not if they only touch.
        """
        if self.shapes is None:
            return self
        return Locations(erode_shapes(self.wrapped_shapes, fraction))

    def get_cached[T](self, compute: Callable[[Locations], T]) -> T:
        """Return `compute(self)`, memoized, for expensive structures that other modules derive."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]

    def length(self, name: str, length: Length | None) -> float:
        """Convert a length such as "6.4 km" to meters or, without a CRS, to coordinate units.

        Args:
            name: The option's name, for the error if the value is invalid or ambiguous.
            length: A number with a unit, or a bare number.
        """
        return resolve_length(name, length, self.crs)

    def add_tolerance(self, distance: float) -> float:
        """Increase a distance limit to include distances that exceed it only by rounding error."""
        return self.metric.add_tolerance(distance, np.abs(self.bounds).max())

    def format(self, length: float) -> str:
        """Format a distance for a message, as in "6.4 km".

        Args:
            length: A distance in meters or, without a CRS, in coordinate units.
        """
        return format_length(length, self.crs is not None)

    def describe_distance(self) -> str:
        """Describe the effective distance, for reports."""
        if self.crs is None:
            return "planar, in the coordinates' own units"
        planar = f"planar, in {self.crs.name}"
        ellipsoid = self.crs.ellipsoid
        if ellipsoid is None or not (self.is_geodesic or self.uses_both_metrics):
            return planar
        geodesic = f"geodesic, on the {ellipsoid.name} ellipsoid"
        return geodesic if self.is_geodesic else f"the shorter of {planar}, and {geodesic}"

    def validate_projectable(self, is_invalid: Bools) -> None:
        """Raise InputError if `is_invalid` flags any row as having no longitude and latitude."""
        if self.crs is not None and is_invalid.any():
            raise InputError(
                f"{describe_rows(self, is_invalid)} cannot be converted to longitude and latitude "
                f"from the CRS {self.crs.name!r}.",
                "The CRS is probably wrong: correct it with set_crs(allow_override=True).",
            )

    @cached_property
    def _box_scales(self) -> ScaleRange:
        assert self.crs is not None
        return compute_box_scales(self.bounds, self.crs)

    @cached_property
    def _cache(self) -> dict[object, Any]:
        return {}

    @cached_property
    def _parsed(self) -> _ParsedSource:
        xy, shapes = (self.source, None) if self.source.ndim == 2 else self._parse_geometries()
        bounds = compute_bounds(xy)
        if not np.isfinite(bounds).all():
            self._validate_not_missing(~np.isfinite(xy.sum(axis=1)))
        if self.crs is not None and self.crs.is_geographic:
            self._validate_degrees(xy, bounds)
        return _ParsedSource(xy, shapes, bounds)

    def _parse_geometries(self) -> tuple[Floats, np.ndarray | None]:
        shapes = self.source
        xy = _extract_single_points(shapes)
        if xy is not None:
            return xy, None
        is_missing = shapely.get_num_coordinates(shapes) == 0
        if not np.isfinite(shapely.get_coordinates(shapes).sum()):
            vertices, row_of_vertex = shapely.get_coordinates(shapes, return_index=True)
            is_missing[row_of_vertex[~np.isfinite(vertices.sum(axis=1))]] = True
        self._validate_not_missing(is_missing)
        if self.crs is not None and self.crs.is_geographic:
            box_centers = shapely.bounds(shapes).reshape(-1, 2, 2).mean(axis=1)
            self._validate_degrees(box_centers, compute_bounds(box_centers))
            shapes = repair_antimeridian(shapes, self.crs)
        shapes = repair_degenerate(shapes)

        def compute_interior_points(start: int, stop: int) -> Floats:
            return shapely.get_coordinates(shapely.point_on_surface(shapes[start:stop]))

        chunks = map_chunks(compute_interior_points, len(shapes), 10_000, "Reading shapes")
        return np.concatenate(chunks), shapes

    def _validate_not_missing(self, is_missing: Bools) -> None:
        if is_missing.any():
            rows = describe_rows(self, is_missing)
            raise InputError(
                f"The geometry is missing, empty or not finite in {rows}.",
                "Every row needs a location: correct those rows, or drop them first.",
            )

    def _validate_degrees(self, xy: Floats, bounds: Floats) -> None:
        # For a geographic CRS, the unit conversion factor is in radians.
        right_angle = round(np.pi / 2 / self.meters_per_unit, 9)
        limits = np.array([4, 1]) * right_angle
        if (np.abs(bounds) <= np.tile(limits, 2)).all():
            return
        is_out_of_range = (np.abs(xy) > limits).any(axis=1)
        x, y = xy[np.argmax(is_out_of_range)]
        if (np.abs(xy[:, ::-1]) <= limits).all():
            hint = "Longitude and latitude are probably swapped: x is longitude and comes first."
        elif is_out_of_range.mean() > 0.5:
            hint = (
                "These are probably metres or feet with the wrong CRS: set the correct one with "
                "set_crs(..., allow_override=True)."
            )
        else:
            hint = "These are probably typing errors or no-data codes: correct or drop them."
        raise InputError(
            f"The CRS is in degrees, but a latitude is beyond ±90 or a longitude beyond ±360 in "
            f"{describe_rows(self, is_out_of_range)}, such as ({x:.10g}, {y:.10g}).",
            hint,
        )


def _extract_single_points(shapes: np.ndarray) -> Floats | None:
    """Return the coordinates if every geometry has zero extent, and otherwise None."""
    xy = np.empty((len(shapes), 2))
    batch_size = 8192  # Fits in the CPU cache.

    def extract_chunk(start: int, stop: int) -> bool:
        for batch_start in range(start, stop, batch_size):
            batch = slice(batch_start, batch_start + batch_size)
            # Viewed as complex numbers, because numpy is slow on rows of length 2.
            corners = shapely.bounds(shapes[batch]).view(complex)
            if (corners[:, 0] != corners[:, 1]).any():
                return False
            xy.view(complex)[batch, 0] = corners[:, 0]
        return True

    are_points = map_chunks(extract_chunk, len(shapes), 16 * batch_size, "Reading points")
    return xy if all(are_points) else None


def encode_locations(locations: Locations) -> Ints:
    """Return a code per row, in order of appearance. Rows with coincident points share a code."""
    x, y = locations.positions.T
    return pd.factorize(x + 1j * y)[0]


def get_plane(locations: Locations) -> Plane:
    """Return the projection that grids use for `locations`. It is cached."""
    return locations.get_cached(_fit_plane)


def _fit_plane(locations: Locations) -> Plane:
    if locations.crs is None or locations.has_true_plane:
        return Plane(locations.xy, locations.bounds, locations.meters_per_unit, locations.crs)
    center = locations.coordinates.mean(axis=1) if locations.centre is None else locations.centre
    return fit_equal_area_plane(locations.lonlat, center, locations.crs)
