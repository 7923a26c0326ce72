"""The two distance metrics: Euclidean in a plane, and geodesic on an ellipsoid.

Both embed points in a Cartesian space, where a k-d tree searches by chord length. In a plane the
chord is the distance. On the ellipsoid it bounds the geodesic, so only borderline pairs need an
exact computation.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyproj

from splitgeo.base.arrays import Floats
from splitgeo.base.jit import kernel
from splitgeo.base.threads import map_chunks

#: Meters. Exceeds the rounding error of geocentric coordinates and of Karney's geodesics.
GEODESIC_TOLERANCE = 5e-8


@dataclass(frozen=True)
class Planar:
    """Euclidean distance in the data's CRS, whose unit is `meters_per_unit` long."""

    meters_per_unit: float = 1.0

    def embed(self, xy: Floats) -> Floats:
        """Convert (n, 2) positions to (2, n) Cartesian coordinates."""
        return xy.T if self.meters_per_unit == 1 else xy.T * self.meters_per_unit

    def compute_distances(self, a: Floats, b: Floats) -> Floats:
        """Return the row-wise distances between the (n, 2) positions `a` and `b`."""
        return np.hypot(*(a - b).T) * self.meters_per_unit

    def get_chord_bounds[T: (float, Floats)](self, distance: T) -> tuple[T, T]:
        """Return the minimum and maximum chord length of a distance."""
        return distance, distance

    def to_distance(self, chord: Floats) -> Floats:
        """Convert chord lengths to distances."""
        return chord

    def add_tolerance(self, distance: float, max_coordinate: float) -> float:
        """Increase `distance` to include those that exceed it only by rounding error."""
        rounding_error = 16 * np.spacing(max_coordinate) * self.meters_per_unit
        return float(distance * (1 + 1e-12) + min(rounding_error, 1e-6 * distance))


@dataclass(frozen=True)
class Geodesic:
    """Geodesic distance on an ellipsoid, between positions in degrees of longitude and latitude."""

    geod: pyproj.Geod

    def embed(self, lonlat: Floats) -> Floats:
        """Convert (n, 2) positions to (3, n) geocentric coordinates."""
        lonlat = np.ascontiguousarray(lonlat)
        result = np.empty((3, len(lonlat)))

        def embed_chunk(start: int, stop: int) -> None:
            _to_geocentric(lonlat, float(self.geod.a), float(self.geod.es), start, stop, result)

        map_chunks(embed_chunk, len(lonlat), 1 << 17)
        return result

    def compute_distances(self, a: Floats, b: Floats) -> Floats:
        """Return the row-wise distances between the (n, 2) positions `a` and `b`."""
        endpoints = np.concatenate([a.T, b.T])

        def measure_chunk(start: int, stop: int) -> Floats:
            chunk = endpoints[:, start:stop]
            # pyproj treats an array of length 1 as a scalar, but not a list.
            arguments = chunk.tolist() if stop - start == 1 else chunk
            return np.asarray(self.geod.inv(*arguments)[2])

        return np.concatenate(map_chunks(measure_chunk, len(a), 50_000, "Measuring"))

    def get_chord_bounds[T: (float, Floats)](self, distance: T) -> tuple[T, T]:
        """Return the minimum and maximum chord length of a geodesic of length `distance`.

        A geodesic has only the surface's curvature, with a radius between b²/a and a²/b, so its
        chord lies between those of equally long arcs of these two circles.
        """
        a = self.geod.a
        b = self.geod.b
        min_chord, max_chord = (
            2 * radius * np.sin(np.minimum(distance / (2 * radius), np.pi / 2))
            for radius in (b * b / a, a * a / b)
        )
        return min_chord - GEODESIC_TOLERANCE / 4, max_chord + GEODESIC_TOLERANCE / 4

    def to_distance(self, chord: Floats) -> Floats:
        """Convert chord lengths to arc lengths on the mean sphere, as the endpoints are unknown."""
        diameter = 2 * (2 * self.geod.a + self.geod.b) / 3
        arcs = diameter * np.arcsin(np.minimum(chord / diameter, 1))
        return np.where(chord < np.inf, arcs, np.inf)

    def add_tolerance(self, distance: float, max_coordinate: float) -> float:
        """Increase `distance` to include those that exceed it only by rounding error."""
        return distance * (1 + 1e-12) + GEODESIC_TOLERANCE


type Metric = Planar | Geodesic


@kernel(max_interpreted_size=15_000)
def _to_geocentric(
    lonlat: Floats, semi_major: float, sq_eccentricity: float, start: int, stop: int, result: Floats
) -> None:
    for row in range(start, stop):
        lon = lonlat[row, 0] * (np.pi / 180)
        lat = lonlat[row, 1] * (np.pi / 180)
        sin_lat = math.sin(lat)
        cos_lat = math.cos(lat)
        normal_radius = semi_major / math.sqrt(1 - sq_eccentricity * sin_lat * sin_lat)
        result[0, row] = normal_radius * cos_lat * math.cos(lon)
        result[1, row] = normal_radius * cos_lat * math.sin(lon)
        result[2, row] = normal_radius * (1 - sq_eccentricity) * sin_lat
