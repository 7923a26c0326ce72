"""Spatial thinning of clustered records."""

from collections.abc import Hashable, Sequence

import numpy as np

from splitgeo.base.arrays import EMPTY_INDICES, Ints
from splitgeo.base.errors import InputError
from splitgeo.core.units import Units
from splitgeo.data.table import Table, read_locations
from splitgeo.geo.lengths import Length
from splitgeo.index.kdtree import build_tree
from splitgeo.index.radius_search import KEPT, UNDECIDED, compute_greedy_cover, query_radius

LEAF_SIZE = 16
#: Planar distances apply only within 2% of true scale, which bounds their ratio to geodesics.
MAX_TRUE_SCALE_FACTOR = 1.025


def thin(
    data: object,
    distance: Length,
    *,
    groups: object = None,
    coords: Sequence[Hashable] | None = None,
    crs: object = None,
) -> Ints:
    """Select a maximal set of rows in which no two are within `distance` of each other.

    Args:
        data: A GeoDataFrame or GeoSeries of points, or an (n, 2) array with x first.
        distance: A length such as "5 km", measured in the same way as a buffer.
        groups: A column name or an array. Each group, such as a species, is thinned separately.
        coords: The x and y columns, for data that is not a GeoDataFrame.
        crs: The CRS of `coords` or of an array.

    Returns:
        The sorted positional indices of the rows to keep, for `iloc`.

    See also:
        `Spatial`, whose buffer separates a split's subsets without thinning the rows in each.

    Examples:
        >>> thin([(0, 0), (1, 0), (2, 0), (9, 0)], 1.5)
        array([0, 2, 3])
    """
    locations = read_locations(data, coords, crs)
    if locations.shapes is not None:
        raise InputError(
            "Thinning takes points, but the data has lines, polygons or multipoints.",
            "Thin one point per geometry, such as its representative_point().",
        )
    radius = locations.add_tolerance(locations.length("distance", distance))
    search_locations = locations
    scale_factor = locations.max_scale_factor
    if scale_factor == np.inf:  # Only geodesics find neighbors across a projection's discontinuity.
        search_locations = locations.geodesic_locations
        scale_factor = MAX_TRUE_SCALE_FACTOR
    inner = max(search_locations.metric.get_chord_bounds(radius)[0], 0)
    outer = search_locations.metric.get_chord_bounds(radius * scale_factor)[1]
    points = search_locations.coordinates
    if groups is not None:  # An extra axis separates the groups by more than `outer`.
        group_codes = Units.from_table(Table.from_data(data, groups=groups)).of_row
        points = np.vstack([points, group_codes * (2 * outer + 1)])

    selected = [EMPTY_INDICES]
    rows = np.arange(len(locations))
    while len(rows):
        states = compute_greedy_cover(
            build_tree(points.take(rows, axis=1), LEAF_SIZE), inner, outer
        )
        kept = rows[states == KEPT]
        rows = rows[states == UNDECIDED]
        selected.append(kept)
        if len(rows):  # Undecided rows that are far enough from all kept rows enter the next round.
            tree = build_tree(points.take(kept, axis=1), LEAF_SIZE)
            neighbors, offsets, _ = query_radius(tree, points.take(rows, axis=1), outer**2)
            queries = np.repeat(np.arange(len(rows)), np.diff(offsets))
            distances = locations.compute_distances(rows[queries], kept[neighbors])
            rows = np.delete(rows, queries[distances <= radius])
    return np.sort(np.concatenate(selected))
