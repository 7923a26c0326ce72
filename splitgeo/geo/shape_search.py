"""Edge-to-edge searches among lines and polygons, for up to 64 sets at once.

One tree indexes the runs of all outlines, each with its own bounding box, so a long geometry such
as a river does not slow the search near it. A geometry that lies entirely inside another
intersects no outline, so containment is tested separately.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Bools, Floats, Ints, Masks, find_representatives
from splitgeo.base.jit import kernel
from splitgeo.base.threads import map_chunks
from splitgeo.geo.curves import OUTLINE_TOLERANCE, Curves, build_curves, compute_run_distance
from splitgeo.geo.locations import Locations, encode_locations
from splitgeo.geo.shapes import find_nested_pairs
from splitgeo.index.kdtree import KDTree, build_tree, fit_boxes
from splitgeo.index.search import PointSets
from splitgeo.index.traversal import BEGIN, END, allocate_stack, find_next_node, get_node_range

LEAF_SIZE = 8
#: Sufficient to bisect two curves of any length until they are flat.
MAX_BISECTION_DEPTH = 64


class ShapeIndex:
    """An index of the distinct geometries of `locations`, so that duplicates are measured once.

    Attributes:
        shapes: The distinct geometries.
        shape_of_row: For each row, its index in `shapes`.
        curves: The outlines of `shapes`.
        shape_of_run: For each run of `curves`, its index in `shapes`.
        tree: The k-d tree of the runs' bounding boxes.
        tolerance: The chord length up to which two outlines count as touching.
    """

    def __init__(self, locations: Locations) -> None:
        self.shape_of_row = _encode_shapes(locations)
        self.shapes = locations.wrapped_shapes[find_representatives(self.shape_of_row)]
        self.curves = curves = build_curves(self.shapes, locations)
        self.shape_of_run = np.repeat(np.arange(len(self.shapes)), np.diff(curves.offsets))
        low = np.ascontiguousarray(curves.low.T)
        high = np.ascontiguousarray(curves.high.T)
        invalid_shapes = self.shape_of_run[~np.isfinite(low + high).all(axis=0)]
        locations.validate_projectable(np.isin(self.shape_of_row, invalid_shapes))

        self.tree = tree = build_tree((low + high) / 2, LEAF_SIZE)
        low = low.take(tree.order, axis=1)
        high = high.take(tree.order, axis=1)
        fit_boxes(low, high, tree.start, tree.stop, tree.left, tree.low, tree.high)
        rounding_error = 16 * np.spacing(np.abs([tree.low[0], tree.high[0]]).max())
        self.tolerance = OUTLINE_TOLERANCE if locations.is_geodesic else rounding_error
        run_diagonals = np.linalg.norm(curves.high - curves.low, axis=1)
        self._max_extents = np.bincount(self.shape_of_run, run_diagonals)
        self._nested_cache: tuple[float, Ints, Ints] | None = None

    def find_nested(self, depth: float) -> tuple[Ints, Ints]:
        """Find intersecting pairs, including all with one geometry `depth` inside the other."""
        if self._nested_cache is None or depth < self._nested_cache[0]:
            containers = np.flatnonzero(self._max_extents > depth)
            self._nested_cache = depth, *find_nested_pairs(self.shapes, containers)
        return self._nested_cache[1:]


def _encode_shapes(locations: Locations) -> Ints:
    """Return a code per row. Rows with equal geometries share a code."""
    codes = encode_locations(locations)
    # Only rows with the same representative point can be equal, so only they are serialized.
    candidates = np.flatnonzero(np.bincount(codes)[codes] > 1)
    if len(candidates):
        wkb = shapely.to_wkb(locations.geometries[candidates])
        codes[candidates] = len(codes) + pd.factorize(wkb)[0]
        codes = pd.factorize(codes)[0]
    return codes


class _OutlineMatches(NamedTuple):
    """The outputs of `_search_outlines`. `is_run_matched` is per run, and the rest per query."""

    inner_sets: Masks
    outer_sets: Masks
    limits: Floats
    is_run_matched: Bools


class ShapeSets:
    """Sets of geometries, given as a mask per row. Distances are chords, as in `PointSets`."""

    def __init__(self, index: ShapeIndex, masks: Masks) -> None:
        self.index = index
        self.row_masks = masks
        self.shape_masks = np.zeros(len(index.shapes), dtype=np.uint64)
        np.bitwise_or.at(self.shape_masks, index.shape_of_row, masks)
        self.run_sets = PointSets(index.tree, self.shape_masks[index.shape_of_run])

    def find_nearby_sets(self, inner: float, outer: float) -> tuple[Masks, Masks]:
        """For each row, find the other sets within `inner`, and the remaining ones in `outer`."""
        shape_of_row = self.index.shape_of_row
        nested_sets = self._find_nested_sets(inner)
        matches = self._search(np.arange(len(self.shape_masks)), ~nested_sets, inner, outer)
        inner_sets = (matches.inner_sets | nested_sets)[shape_of_row] & ~self.row_masks
        outer_sets = (matches.outer_sets & ~matches.inner_sets)[shape_of_row]
        return inner_sets, outer_sets

    def find_within(self, rows: Ints, query_masks: Masks, radii: Floats | float) -> Ints:
        """Find the rows of the queried sets with an outline within the radius of any of `rows`."""
        index = self.index
        matches = self._search(index.shape_of_row[rows], query_masks, -1.0, radii)
        is_matched = np.isin(index.shape_of_row, index.shape_of_run[matches.is_run_matched])
        return np.flatnonzero(is_matched & (self.row_masks != 0))

    def find_nearest(self, rows: Ints, query_masks: Masks) -> Floats:
        """Return the chord length from each row to the nearest geometry in its queried sets."""
        shapes = self.index.shape_of_row[rows]
        not_nested = np.flatnonzero(self._find_nested_sets(0)[shapes] & query_masks == 0)
        # Each distinct (query mask, geometry) pair is searched once.
        mask_codes = pd.factorize(query_masks[not_nested])[0]
        keys = mask_codes * len(self.shape_masks) + shapes[not_nested]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        queries = not_nested[first]
        matches = self._search(shapes[queries], query_masks[queries], 0, np.inf, minimize=True)
        chords = np.zeros(len(rows))
        chords[not_nested] = np.where(matches.inner_sets, 0, matches.limits)[inverse]
        return chords

    def _find_nested_sets(self, depth: float) -> Masks:
        """Return each geometry's sets, plus those of geometries that contain it or lie in it."""
        inner, outer = self.index.find_nested(depth)
        masks = self.shape_masks.copy()
        np.bitwise_or.at(masks, inner, self.shape_masks[outer])
        np.bitwise_or.at(masks, outer, self.shape_masks[inner])
        return masks

    def _search(
        self,
        shapes: Ints,
        query_masks: Masks,
        inner: float,
        outer: Floats | float,
        minimize: bool = False,
    ) -> _OutlineMatches:
        index = self.index
        inner = float(inner if inner < 0 else max(inner, index.tolerance))
        limits = np.maximum(np.full(len(shapes), outer, dtype=float), inner)
        inner_sets, outer_sets = np.zeros((2, len(shapes)), dtype=np.uint64)
        is_run_matched = np.zeros(len(index.shape_of_run), dtype=bool)
        query_arrays = shapes, query_masks, limits, inner_sets, outer_sets

        def search_chunk(start: int, stop: int) -> None:
            _search_outlines(
                index.tree,
                self.run_sets.masks,
                self.run_sets.node_masks,
                index.curves,
                *(array[start:stop] for array in query_arrays),
                is_run_matched,
                inner,
                minimize,
                allocate_stack(index.tree),
                np.empty((MAX_BISECTION_DEPTH, 4)),
            )

        map_chunks(search_chunk, len(shapes), 4096, "Measuring outlines")
        return _OutlineMatches(inner_sets, outer_sets, limits, is_run_matched)


@kernel
def _search_outlines(
    tree: KDTree,
    masks: Masks,
    node_masks: Masks,
    curves: Curves,
    shapes: Ints,
    query_masks: Masks,
    limits: Floats,
    inner_sets: Masks,
    outer_sets: Masks,
    is_run_matched: Bools,
    inner: float,
    minimize: bool,
    stack: Floats,
    bisection_stack: Floats,
) -> None:
    """Measure from each of `shapes` to the runs of its queried sets that are within its limit.

    A set found within `inner` is added to `inner_sets` and is not searched further. A farther run
    is flagged in `is_run_matched`, and its sets are added to `outer_sets`. With `minimize`, its
    distance becomes the query's new limit instead.
    """
    for query in range(len(shapes)):
        pending = query_masks[query]
        limit = np.nextafter(limits[query], np.inf)
        for run in range(curves.offsets[shapes[query]], curves.offsets[shapes[query] + 1]):
            low = curves.low[run]
            high = curves.high[run]
            stack_size = BEGIN
            while pending:
                node, _, stack_size = find_next_node(
                    tree, node_masks, pending, low, high, -1.0, limit * limit, stack, stack_size
                )
                if node == END:
                    break
                for index in get_node_range(tree, node):
                    if masks[index] & pending:
                        distance = compute_run_distance(
                            curves, run, tree.order[index], limit, inner, bisection_stack
                        )
                        if distance <= inner:
                            pending &= ~masks[index]
                        elif distance < limit and minimize:
                            limit = distance
                            limits[query] = distance
                        elif distance < limit:
                            outer_sets[query] |= masks[index] & pending
                            is_run_matched[tree.order[index]] = True
        inner_sets[query] = query_masks[query] & ~pending
