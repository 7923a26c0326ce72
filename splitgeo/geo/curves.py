"""Geometry outlines as curves in the Cartesian space where distances are measured.

An edge is straight in the data's CRS, so it is curved on the ellipsoid. A long edge is approximated
by a few cubic segments, each of which may span several degrees. Only the segments that a search
must measure are subdivided further.
"""

from typing import NamedTuple

import numpy as np
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.jit import kernel
from splitgeo.geo.crs import to_lonlat
from splitgeo.geo.lengths import METERS_PER_DEGREE
from splitgeo.geo.locations import Locations
from splitgeo.geo.shapes import explode_paths

#: Meters. An edge up to this length deviates less than 5 cm from its chord.
MAX_STRAIGHT_LENGTH = 1000.0
#: Meters. The maximum deviation of a cubic from its edge.
FIT_TOLERANCE = 0.02
#: Meters. The maximum deviation of a chord from its cubic when a distance is measured.
FLATNESS_TOLERANCE = 0.01
#: Meters. The resulting error bound of a distance between two outlines on the ellipsoid.
OUTLINE_TOLERANCE = 0.1
MAX_FIT_ITERATIONS = 5
MAX_SUBDIVISIONS = 256
MAX_SEGMENTS_PER_RUN = 16
#: Meters. A run of curved segments ends early when it spans more than this.
MAX_RUN_SPAN = 25_000.0

type Vector = tuple[float, float, float]


class Curves(NamedTuple):
    """Outlines as *runs* of consecutive segments. A segment joins one vertex to the next.

    Attributes:
        vertices: (n, 2 or 3) coordinates.
        bends: (n, 2, 3) cubic coefficients, or empty if all segments are straight. With bends U and
            V, the segment from A to B is (1 - t) A + t B + t (1 - t) ((1 - t) U + t V).
        first: Each run's first vertex.
        last: Each run's last vertex, which equals `first` for an isolated point.
        low: (runs, 2 or 3), the lower corner of each run's bounding box.
        high: The upper corner.
        offsets: The index of each geometry's first run, followed by the run count.
    """

    vertices: Floats
    bends: np.ndarray
    first: Ints
    last: Ints
    low: Floats
    high: Floats
    offsets: Ints


def build_curves(shapes: np.ndarray, locations: Locations) -> Curves:
    """Build the outlines of `shapes`, using the CRS and the metric of `locations`."""
    paths, shape_of_path = explode_paths(shapes)
    xy = shapely.get_coordinates(paths)
    path_ends: Ints = np.cumsum(shapely.get_num_coordinates(paths), dtype=np.intp)
    if locations.is_geodesic:
        vertices, bends, path_ends = _fit_cubics(xy, path_ends, locations)
    else:
        vertices = np.ascontiguousarray(locations.metric.embed(xy).T)
        bends = np.empty((0, 2, 3), dtype=np.float32)
    first, last, path_of_run = np.empty((3, len(vertices)), dtype=np.intp)
    max_sq_span = MAX_RUN_SPAN**2 if len(bends) else np.inf
    n_runs = _find_runs(vertices, path_ends, max_sq_span, first, last, path_of_run)
    first = first[:n_runs].copy()
    last = last[:n_runs].copy()
    low, high = np.empty((2, n_runs, vertices.shape[1]))
    _fit_run_boxes(vertices, bends, first, last, low, high)
    offsets = np.searchsorted(shape_of_path[path_of_run[:n_runs]], np.arange(len(shapes) + 1))
    return Curves(vertices, bends, first, last, low, high, offsets)


def _fit_cubics(
    xy: Floats, path_ends: Ints, locations: Locations
) -> tuple[Floats, np.ndarray, Ints]:
    """Subdivide edges until cubics fit them. Return the vertices, bends and new `path_ends`."""
    crs = locations.crs
    assert crs is not None
    meters_per_unit = METERS_PER_DEGREE if crs.is_geographic else locations.meters_per_unit
    max_sq_length = (MAX_STRAIGHT_LENGTH / meters_per_unit) ** 2

    def embed(xy: Floats) -> Floats:
        return locations.metric.embed(to_lonlat(xy, crs)).T

    for iterations_left in reversed(range(MAX_FIT_ITERATIONS)):
        vertices = np.ascontiguousarray(embed(xy))
        steps = np.diff(xy, axis=0, append=xy[-1:])
        steps[path_ends - 1] = 0
        long_edges = np.flatnonzero(np.einsum("ij,ij->i", steps, steps) > max_sq_length)
        bends = np.zeros((len(xy) if len(long_edges) else 0, 2, 3), dtype=np.float32)
        n_segments = np.ones(len(xy), dtype=np.intp)
        for edges in np.array_split(long_edges, len(long_edges) // 100_000 + 1):
            a = vertices[edges]
            b = vertices[edges + 1]
            # The cubic interpolates the offsets from the chord at 1/3 and 2/3. 1/6 tests the fit.
            sixth, third, two_thirds = (
                embed(xy[edges] + t * steps[edges]) - (a + t * (b - a))
                for t in (1 / 6, 1 / 3, 2 / 3)
            )
            u, v = np.nan_to_num([9 * third - 4.5 * two_thirds, 9 * two_thirds - 4.5 * third])
            bends[edges, 0] = u
            bends[edges, 1] = v
            error = np.nan_to_num(np.linalg.norm(sixth - (25 * u + 5 * v) / 216, axis=1))
            error_ratio = error / FIT_TOLERANCE
            # The error is proportional to the fourth power of the length.
            required = np.ceil(1.15 * error_ratio**0.25).clip(2, MAX_SUBDIVISIONS)
            n_segments[edges] = np.where(error_ratio > 1, required, 1)
        if n_segments.max() == 1 or not iterations_left:
            break
        edge = np.repeat(np.arange(len(xy)), n_segments)
        edge_ends = np.cumsum(n_segments)
        fraction = (np.arange(len(edge)) - (edge_ends - n_segments)[edge]) / n_segments[edge]
        xy = xy[edge] + fraction[:, None] * steps[edge]
        path_ends = edge_ends[path_ends - 1]
    return vertices, bends, path_ends


@kernel
def _find_runs(
    vertices: Floats, path_ends: Ints, max_sq_span: float, first: Ints, last: Ints, paths: Ints
) -> int:
    """Fill `first`, `last` and `paths` for each run, and return the run count."""
    n_runs = 0
    begin = 0
    for path in range(len(path_ends)):
        last_vertex = path_ends[path] - 1
        while True:
            end = min(begin + 1, last_vertex)
            while end < min(last_vertex, begin + MAX_SEGMENTS_PER_RUN):
                span = _subtract(_get_vertex(vertices, end), _get_vertex(vertices, begin))
                if _dot(span, span) > max_sq_span:
                    break
                end += 1
            first[n_runs] = begin
            last[n_runs] = end
            paths[n_runs] = path
            n_runs += 1
            begin = end
            if end == last_vertex:
                break
        begin += 1
    return n_runs


@kernel
def _fit_run_boxes(
    vertices: Floats, bends: np.ndarray, first: Ints, last: Ints, low: Floats, high: Floats
) -> None:
    for run in range(len(first)):
        deviation = 0.0
        for segment in range(first[run], last[run] if len(bends) else 0):
            deviation = max(deviation, _compute_deviation(bends, segment))
        for axis in range(vertices.shape[1]):
            minimum = np.inf
            maximum = -np.inf
            for vertex in range(first[run], last[run] + 1):
                value = vertices[vertex, axis]  # An unprojectable vertex's NaN must propagate.
                minimum = np.minimum(minimum, value)
                maximum = np.maximum(maximum, value)
            low[run, axis] = minimum - deviation
            high[run, axis] = maximum + deviation


@kernel
def compute_run_distance(
    curves: Curves, run: int, other_run: int, best: float, stop_distance: float, stack: Floats
) -> float:
    """Return the distance between two runs, capped at `best`.

    The search returns early with any distance of at most `stop_distance`.
    """
    vertices, bends, first, last, low, high, _ = curves
    run_low = _get_vertex(low, run)
    run_high = _get_vertex(high, run)
    other_low = _get_vertex(low, other_run)
    other_high = _get_vertex(high, other_run)
    if _compute_box_sq_distance(run_low, run_high, other_low, other_high) > best * best:
        return best
    # An isolated point is a segment of zero length.
    step = min(last[run] - first[run], 1)
    other_step = min(last[other_run] - first[other_run], 1)
    for i in range(first[run], last[run] + 1 - step):
        a = _get_vertex(vertices, i)
        b = _get_vertex(vertices, i + step)
        deviation = _compute_deviation(bends, i)
        if _compute_box_sq_distance(a, b, other_low, other_high) > (best + deviation) ** 2:
            continue
        for j in range(first[other_run], last[other_run] + 1 - other_step):
            c = _get_vertex(vertices, j)
            d = _get_vertex(vertices, j + other_step)
            total_deviation = deviation + _compute_deviation(bends, j)
            if _compute_box_sq_distance(a, b, c, d) > (best + total_deviation) ** 2:
                continue
            if total_deviation <= FLATNESS_TOLERANCE:
                best = min(best, _compute_chord_distance(a, b, c, d))
            else:
                best = _compute_cubic_distance(a, b, c, d, bends, i, j, best, stop_distance, stack)
            if best <= stop_distance:
                return best
    return best


@kernel
def _compute_cubic_distance(
    a: Vector,
    b: Vector,
    c: Vector,
    d: Vector,
    bends: np.ndarray,
    i: int,
    j: int,
    best: float,
    stop_distance: float,
    stack: Floats,
) -> float:
    """Bisect the more curved of segments `i` and `j` until their chords determine the distance.

    Each row of `stack` is a pair of parameter intervals: [s, s + ds] on `i`, [t, t + dt] on `j`.
    """
    stack[0, 0] = 0.0
    stack[0, 1] = 1.0
    stack[0, 2] = 0.0
    stack[0, 3] = 1.0
    size = 1
    full_deviation_i = _compute_deviation(bends, i)
    full_deviation_j = _compute_deviation(bends, j)
    while size and best > stop_distance:
        size -= 1
        s = stack[size, 0]
        ds = stack[size, 1]
        t = stack[size, 2]
        dt = stack[size, 3]
        deviation_i = full_deviation_i * ds * ds
        deviation_j = full_deviation_j * dt * dt
        distance = _compute_chord_distance(
            _evaluate_cubic(a, b, bends, i, s),
            _evaluate_cubic(a, b, bends, i, s + ds),
            _evaluate_cubic(c, d, bends, j, t),
            _evaluate_cubic(c, d, bends, j, t + dt),
        )
        best = min(best, distance + deviation_i + deviation_j)
        if distance - deviation_i - deviation_j < best - 2 * FLATNESS_TOLERANCE:
            for offset in (0.5, 0.0):
                if deviation_i > deviation_j:
                    intervals = s + offset * ds, ds / 2, t, dt
                else:
                    intervals = s, ds, t + offset * dt, dt / 2
                stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3] = intervals
                size += 1
    return best


@kernel
def _evaluate_cubic(a: Vector, b: Vector, bends: np.ndarray, segment: int, t: float) -> Vector:
    u = t * (1 - t) * (1 - t)
    v = t * t * (1 - t)
    return (
        a[0] + t * (b[0] - a[0]) + u * bends[segment, 0, 0] + v * bends[segment, 1, 0],
        a[1] + t * (b[1] - a[1]) + u * bends[segment, 0, 1] + v * bends[segment, 1, 1],
        a[2] + t * (b[2] - a[2]) + u * bends[segment, 0, 2] + v * bends[segment, 1, 2],
    )


@kernel
def _compute_deviation(bends: np.ndarray, segment: int) -> float:
    """Bound a segment's deviation from its chord by 1/8 of its maximum second derivative."""
    sq_at_start = 0.0
    sq_at_end = 0.0
    for axis in range(3 if len(bends) else 0):
        u = bends[segment, 0, axis]
        v = bends[segment, 1, axis]
        sq_at_start += (v - 2 * u) ** 2
        sq_at_end += (u - 2 * v) ** 2
    return np.sqrt(max(sq_at_start, sq_at_end)) / 4


@kernel
def _compute_chord_distance(a: Vector, b: Vector, c: Vector, d: Vector) -> float:
    """Return the distance from segment ab to cd, by clamping the lines' closest points in turn."""
    u = _subtract(b, a)
    v = _subtract(d, c)
    w = _subtract(c, a)
    normal = _cross(u, v)
    s = _divide_clamped(_dot(_cross(w, v), normal), _dot(normal, normal))
    t = _divide_clamped(s * _dot(u, v) - _dot(v, w), _dot(v, v))
    s = _divide_clamped(t * _dot(u, v) + _dot(u, w), _dot(u, u))
    delta = w[0] + t * v[0] - s * u[0], w[1] + t * v[1] - s * u[1], w[2] + t * v[2] - s * u[2]
    return np.sqrt(_dot(delta, delta))


@kernel
def _compute_box_sq_distance(a: Vector, b: Vector, c: Vector, d: Vector) -> float:
    """Return the squared distance between the bounding boxes of segments ab and cd."""
    sq_distance = 0.0
    for p, q, r, s in (
        (a[0], b[0], c[0], d[0]),
        (a[1], b[1], c[1], d[1]),
        (a[2], b[2], c[2], d[2]),
    ):
        sq_distance += max(min(r, s) - max(p, q), min(p, q) - max(r, s), 0.0) ** 2
    return sq_distance


@kernel
def _divide_clamped(numerator: float, denominator: float) -> float:
    return min(max(numerator / denominator, 0.0), 1.0) if denominator > 0 else 0.0


@kernel
def _get_vertex(vertices: Floats, i: int) -> Vector:
    return vertices[i, 0], vertices[i, 1], vertices[i, 2] if vertices.shape[1] == 3 else 0.0


@kernel
def _subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
