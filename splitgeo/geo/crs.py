"""CRS validation, coordinate transformation, and the scale distortion of projections."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyproj

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.base.messages import Message, Option
from splitgeo.base.threads import map_chunks

#: A projection is true to scale if its scale factors are within this of 1.
SCALE_TOLERANCE = 0.02
#: Above this, a box contains a discontinuity or a pole of its projection, so it gives no bound.
MAX_BOUNDED_SCALE_FACTOR = 1.1
SCALE_SAMPLE_GRID_SIZE = 64
FINITE_DIFFERENCE_METERS = 10


def read_crs(crs: object) -> pyproj.CRS | None:
    """Parse and validate `crs`. A CRS with a zero-length unit, from R's sf, becomes None."""
    if crs is None:
        return None
    try:
        parsed = crs if isinstance(crs, pyproj.CRS) else pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise InputError(
            Message(t"{Option('crs', crs)} is not a known coordinate reference system."),
            'Pass an EPSG code, such as "EPSG:4326" for longitude and latitude.',
        ) from error
    if not (parsed.is_geographic or parsed.is_projected or parsed.is_engineering):
        raise InputError(
            f"The CRS {parsed.name!r} has no horizontal coordinates.",
            "Convert the data to a geographic or projected CRS with to_crs.",
        )
    if parsed.is_geographic and not _has_east_axis(parsed):
        raise InputError(
            f"The CRS {parsed.name!r} measures longitude westward, and libraries disagree on its "
            "axis order.",
            "Convert the data to a projected CRS, or to one with eastward longitudes, with to_crs.",
        )
    return parsed if parsed.axis_info[0].unit_conversion_factor > 0 else None


def _has_east_axis(crs: pyproj.CRS) -> bool:
    return any(axis.direction == "east" for axis in crs.axis_info)


@lru_cache(maxsize=32)
def _get_transformer(source_srs: str, target_srs: str) -> pyproj.Transformer | None:
    """Return a transformer in (x, y) order, or None if the two CRSs are equal.

    Creating one takes milliseconds, and even hashing a CRS is slow, so the cache key is their text.
    """
    source = pyproj.CRS(source_srs)
    target = pyproj.CRS(target_srs)
    try:
        if source == target:
            return None
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(
            f"Coordinates in {source.name!r} cannot be converted to {target.name!r}. One CRS may "
            "be on another planet, or not georeferenced.",
            "Use CRSs on the same celestial body. H3 cells and web maps require the Earth.",
        ) from error


def transform(xy: Floats, source: pyproj.CRS, target: pyproj.CRS) -> Floats:
    """Transform (n, 2) coordinates. Those outside the domain of `target` become infinite."""
    transformer = _get_transformer(source.srs, target.srs)
    if transformer is None:
        return xy
    result = np.empty((len(xy), 2))

    def transform_chunk(start: int, stop: int) -> None:
        x, y = xy[start:stop].T.astype(float, order="C")
        result[start:stop, 0], result[start:stop, 1] = transformer.transform(x, y, inplace=True)

    map_chunks(transform_chunk, len(xy), 250_000, "Reprojecting")
    return result


def to_lonlat(xy: Floats, crs: pyproj.CRS) -> Floats:
    """Convert to degrees east of Greenwich and north, on the datum of `crs`, without rotation."""
    geographic, degrees_per_unit, prime_meridian = _get_geographic_base(crs.srs)
    if geographic is not None:
        xy = transform(xy, crs, geographic)
    if degrees_per_unit == 1 and prime_meridian == 0:
        return xy
    return xy * degrees_per_unit + (prime_meridian, 0)


@lru_cache(maxsize=32)
def _get_geographic_base(srs: str) -> tuple[pyproj.CRS | None, float, float]:
    """Return the base geographic CRS (None if `srs` is it), its unit and its prime meridian."""
    crs = pyproj.CRS(srs)
    base = crs.geodetic_crs
    assert base is not None
    if base.is_derived or not (base.is_geographic and _has_east_axis(base)):
        base = pyproj.crs.GeographicCRS(datum=base.datum)
    elif crs.is_geographic:
        base = crs
    meridian = base.prime_meridian
    assert meridian is not None
    degrees_per_unit = round(np.degrees(base.axis_info[0].unit_conversion_factor), 12)
    longitude = np.degrees(float(meridian.longitude) * float(meridian.unit_conversion_factor))
    return None if base is crs else base, degrees_per_unit, longitude


class ScaleRange(NamedTuple):
    """The extreme ratios of projected length to ground length, over all directions."""

    minimum: float
    maximum: float

    @property
    def is_within_tolerance(self) -> bool:
        return max(1 - self.minimum, self.maximum - 1) <= SCALE_TOLERANCE


def compute_point_scales(xy: Floats, crs: pyproj.CRS) -> ScaleRange:
    """Compute the extreme axes of Tissot's indicatrix over `xy`, by finite differences.

    PROJ's scale factors treat Web Mercator as a spherical projection, and so understate its error.
    """
    step = FINITE_DIFFERENCE_METERS / crs.axis_info[0].unit_conversion_factor
    offsets = np.array([(0, 0), (step, 0), (0, step)])
    origins, *shifted = to_lonlat((offsets[:, None] + xy).reshape(-1, 2), crs).reshape(3, -1, 2)
    geod = get_ellipsoid(crs)
    geodesics = [geod.inv(*origins.T, *endpoints.T) for endpoints in shifted]
    azimuths, _, meters = np.transpose(geodesics, (1, 2, 0))
    if not np.isfinite(meters).all():
        return ScaleRange(0.0, np.inf)
    angles = np.radians(azimuths)
    displacements = np.stack([meters * np.sin(angles), meters * np.cos(angles)], axis=1)
    jacobians = displacements / FINITE_DIFFERENCE_METERS
    with np.errstate(divide="ignore"):
        scales = 1 / np.linalg.svd(jacobians, compute_uv=False)
    return ScaleRange(float(scales.min()), float(scales.max()))


def compute_box_scales(bounds: Floats, crs: pyproj.CRS) -> ScaleRange:
    """Compute the scale range over a 9 by 9 lattice that covers `bounds`."""
    lattice = np.meshgrid(*np.linspace(bounds[:2], bounds[2:], 9).T)
    return compute_point_scales(np.reshape(lattice, (2, -1)).T, crs)


def select_scale_samples(xy: Floats, bounds: Floats) -> Ints:
    """Select the rows at which to check the scale: the extremes, and one per cell of a grid.

    The selection depends only on coordinates, so selecting from the union of several partitions'
    samples gives the samples of the full table.
    """
    extent = np.maximum(bounds[2:] - bounds[:2], 1e-9)
    cells_per_unit = (SCALE_SAMPLE_GRID_SIZE - 0.001) / extent
    column, row = ((xy - bounds[:2]) * cells_per_unit).astype(np.intp).T
    cells = row * SCALE_SAMPLE_GRID_SIZE + column
    selected = np.arange(len(xy))
    for values in xy.T:
        maxima = np.full(SCALE_SAMPLE_GRID_SIZE**2, -np.inf)
        np.maximum.at(maxima, cells, values[selected])
        is_maximum = values[selected] == maxima[cells]
        cells = cells[is_maximum]
        selected = selected[is_maximum]
    selected = selected[np.unique(cells, return_index=True)[1]]
    for axis in (0, 1):
        for extreme in (np.min, np.max):
            tied = np.flatnonzero(xy[:, axis] == extreme(xy[:, axis]))
            selected = np.append(selected, tied[np.argmax(xy[tied, 1 - axis])])
    return np.unique(selected)


def compute_max_scale_factor(scales: ScaleRange, bounds: Floats, crs: pyproj.CRS) -> float:
    """Bound the ratio of planar to geodesic distance in `bounds`: at least 1, possibly infinite.

    The scale can exceed `scales.maximum` between lattice nodes, and along geodesics that leave the
    box. The margin for that grows with the square of the box's size.
    """
    diagonal = np.hypot(*(bounds[2:] - bounds[:2])) * crs.axis_info[0].unit_conversion_factor
    margin = 0.02 * (diagonal / get_ellipsoid(crs).a) ** 2 + 1e-6
    factor = scales.maximum + margin
    return max(factor, 1.0) if factor <= MAX_BOUNDED_SCALE_FACTOR else np.inf


def get_ellipsoid(crs: pyproj.CRS) -> pyproj.Geod:
    """Return the ellipsoid of a georeferenced CRS."""
    return _get_geod(crs.srs)


@lru_cache(maxsize=32)
def _get_geod(srs: str) -> pyproj.Geod:
    geod = pyproj.CRS(srs).get_geod()
    assert geod is not None
    return geod
