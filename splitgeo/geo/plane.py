"""The projection that grids use: the data's CRS if it is true to scale, else an equal-area one."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyproj
import shapely

from splitgeo.base.arrays import Floats
from splitgeo.geo.crs import get_ellipsoid, transform

STANDARD_PARALLEL = 30.0
#: Data counts as global if its geocentric mean is within this many radii of the Earth's center.
MIN_MEAN_RADIUS = 0.4
#: It also counts as global if a row is more than this many degrees from that mean.
MAX_ANGULAR_DISTANCE = 170


@dataclass(frozen=True, eq=False)
class Plane:
    """The rows' coordinates in a projection that preserves areas.

    Attributes:
        xy: (n, 2) projected coordinates.
        bounds: Their west, south, east and north limits.
        meters_per_unit: The length of one coordinate unit.
        crs: The projection, if the data has a CRS.
        world: For an equal-area projection, the region that the Earth covers.
        standard_parallel: For the cylindrical projection of global data, the latitude, north and
            south, at which it is true to scale.
    """

    xy: Floats
    bounds: Floats
    meters_per_unit: float
    crs: pyproj.CRS | None
    world: shapely.Geometry | None = None
    standard_parallel: float | None = None

    def clip(self, outlines: np.ndarray) -> np.ndarray:
        """Clip `outlines` to `world`, in place, and return them."""
        if self.world is not None:
            shapely.prepare(self.world)
            needs_clip = ~shapely.contains(self.world, outlines)
            outlines[needs_clip] = shapely.intersection(outlines[needs_clip], self.world)
        return outlines


def fit_equal_area_plane(lonlat: Floats, center: Floats, crs: pyproj.CRS) -> Plane:
    """Project `lonlat` to an equal-area plane, chosen by the data's geocentric mean `center`.

    The projection is Lambert azimuthal, centered on the data, or Behrmann for global data.
    """
    geod = get_ellipsoid(crs)
    x, y, z = center / geod.a
    geographic = _create_crs("+proj=longlat", geod.a, geod.b)
    behrmann = _create_crs(f"+proj=cea +lat_ts={STANDARD_PARALLEL}", geod.a, geod.b)
    corner = transform(np.array([(180, 90), (180, 90)]), geographic, behrmann)[0]
    # The cylindrical projection has the ellipsoid's area, which gives the authalic radius.
    radius = np.sqrt(corner.prod() / np.pi)

    if np.linalg.norm([x, y, z]) > MIN_MEAN_RADIUS:
        lon = round(float(np.degrees(np.arctan2(y, x))), 2)
        lat = round(float(np.degrees(np.arctan2(z, (1 - geod.es) * np.hypot(x, y)))), 2)
        lambert = _create_crs(f"+proj=laea +lat_0={lat} +lon_0={lon}", geod.a, geod.b)
        xy = transform(lonlat, geographic, lambert)
        max_radius = 2 * radius * np.sin(np.radians(MAX_ANGULAR_DISTANCE / 2))
        if np.einsum("ij,ij->i", xy, xy).max() < max_radius**2:
            world = shapely.Point(0, 0).buffer(1.997 * radius, quad_segs=64)
            return Plane(xy, compute_bounds(xy), 1.0, lambert, world)

    xy = transform(lonlat, geographic, behrmann)
    corner = corner * (1 - 1e-12)
    world = shapely.box(*-corner, *corner)
    return Plane(xy, compute_bounds(xy), 1.0, behrmann, world, STANDARD_PARALLEL)


@lru_cache(maxsize=32)
def _create_crs(projection: str, semi_major: float, semi_minor: float) -> pyproj.CRS:
    return pyproj.CRS(f"{projection} +a={semi_major!r} +b={semi_minor!r} +type=crs")


def compute_bounds(xy: Floats) -> Floats:
    """Return the west, south, east and north limits of (n, 2) coordinates. NaN propagates."""
    # numpy reduces long rows much faster than rows of 2, so reshape to 512 points per row.
    n_reshaped = len(xy) - len(xy) % 512
    if n_reshaped:
        reshaped = xy[:n_reshaped].reshape(-1, 1024)
        minima = reshaped.min(axis=0).reshape(-1, 2)
        maxima = reshaped.max(axis=0).reshape(-1, 2)
        xy = np.concatenate([minima, maxima, xy[n_reshaped:]])
    return np.concatenate([xy.min(axis=0), xy.max(axis=0)])
