"""The radius inside which NNDM removes each unit's neighbors. All distances here are squared.

The published algorithm visits pairwise distances in ascending order. A point loses its neighbor at
r if the other points' distances up to r already reach the CDF of G, the prediction distances.
Otherwise the point is *settled* at r. So with s points settled, all neighbors below one quantile of
G, `floors[s]`, are removed at once, and the next point to settle is the one whose neighbor is
nearest above that floor.
"""

from typing import NamedTuple

import numpy as np

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import check_limit
from splitgeo.base.jit import kernel
from splitgeo.base.threads import map_chunks
from splitgeo.index.kdtree import KDTree, build_tree
from splitgeo.index.radius_search import find_first_beyond
from splitgeo.index.traversal import (
    BEGIN,
    END,
    allocate_stack,
    compute_sq_distance,
    find_next_node,
    get_node_range,
)

#: Up to this many points are matched in one batch, exactly as published.
MAX_SINGLE_BATCH_SIZE = 10_000
#: Larger samples are matched in batches, sized to need about this many tree searches in total.
SEARCH_BUDGET = 4_000_000
MIN_BATCH_SIZE = 32
MAX_ROWS_IN_FEATURE_SPACE = 50_000
SEARCHES_PER_CALL = 5000
LEAF_SIZE = 32
#: Shortlists save time while at least this count, and this fraction, of points are not FINAL.
MIN_SHORTLIST_POINTS = 100
MIN_SHORTLIST_FRACTION = 0.004
#: The initial number of distinct distances to list above each floor.
INITIAL_SHORTLIST_DEPTH = 8
#: The upper limit on the mean length of a shortlist.
MAX_MEAN_SHORTLIST_LENGTH = 256
#: Lists that reach that limit are not worth building for fewer floors than this.
MIN_SHORTLIST_FLOORS = 16
#: After this many tree searches per point, the shortlists are rebuilt with a greater depth.
MAX_SEARCHES_PER_POINT = 5

#: A point's distance came from its shortlist, came from a search, cannot increase, or is settled.
LISTED, SEARCHED, FINAL, SETTLED = range(4)


class Shortlists(NamedTuple):
    """Each point's precomputed distances just above some floor, which replace tree searches.

    Attributes:
        sq_distances: A sorted row per point, padded with infinity. Past its end, a point searches.
        is_listed: For equal bins from `low` to `high`, and one overflow bin: whether the lists
            contain all distances in that bin.
    """

    sq_distances: Floats
    is_listed: Bools
    low: float
    high: float


class SearchContext(NamedTuple):
    """The arguments common to all tree searches of one thread.

    Attributes:
        tree: The tree of all points.
        labels: Each point's unit, in tree order.
        stack: The traversal stack.
        max_removed: The maximum number of points that a training set may lack.
    """

    tree: KDTree
    labels: Ints
    stack: Floats
    max_removed: int


def compute_sq_radii(points: Floats, units: Ints, target: Floats, max_removed: int) -> Floats:
    """For each unit, compute the squared radius inside which NNDM removes its neighbors.

    The algorithm visits up to half of all pairs, so a large sample is assigned to random batches.
    Each batch is matched to G with all points as neighbors. The batches use disjoint quantiles of
    G, which together cover it.

    Args:
        points: (dimensions, n) coordinates.
        units: Each point's unit, numbered from 0.
        target: G, squared and sorted.
        max_removed: Removal stops once a training set lacks this many points, including its unit's.
    """
    n_units = int(units.max()) + 1
    n_batches = _choose_batch_count(len(points), len(units), n_units)
    tree = build_tree(points, LEAF_SIZE)
    units = units.astype(np.int64)
    labels = units[tree.order]
    batches = (np.random.default_rng(0).permutation(n_units) % n_batches)[units]
    order = np.lexsort([units, batches])
    offsets = np.searchsorted(batches[order], np.arange(n_batches + 1))
    sq_radii = np.full(n_units, -1.0)

    def match_batch(batch: int, _: int) -> None:
        members = order[offsets[batch] : offsets[batch + 1]]
        size = len(members)
        ranks = (np.arange(size) * n_batches + batch) * len(target) // (size * n_batches)
        floors = np.append(target[ranks], np.inf)
        context = SearchContext(tree, labels, allocate_stack(tree), max_removed)
        _settle_batch(context, points[:, members].T, units[members], floors, sq_radii)

    map_chunks(match_batch, n_batches, 1, "Matching")
    return sq_radii


def _choose_batch_count(n_dimensions: int, n_points: int, n_units: int) -> int:
    if n_dimensions > 3:  # A search then visits nearly all points, so batches save no time.
        hint = "Use KNNDM, or three features or fewer."
        check_limit(n_points, MAX_ROWS_IN_FEATURE_SPACE, "rows for NNDM in feature space", hint)
        return 1
    if n_points <= MAX_SINGLE_BATCH_SIZE:
        return 1
    batch_size = max(2 * SEARCH_BUDGET // n_points, MIN_BATCH_SIZE)
    return max(1, min(n_points // batch_size, n_units // MIN_BATCH_SIZE))


def _settle_batch(
    context: SearchContext, centers: Floats, units: Ints, floors: Floats, sq_radii: Floats
) -> None:
    """Settle the (n, dimensions) `centers`, sorted by unit, and write their units' `sq_radii`."""
    min_shortlist_points = max(MIN_SHORTLIST_POINTS, MIN_SHORTLIST_FRACTION * len(context.labels))
    sq_nearest = np.full(len(units), -1.0)
    states = np.full(len(units), SEARCHED, dtype=np.int8)
    sq_visited = 0.0
    depth = INITIAL_SHORTLIST_DEPTH
    while len(units):  # Each round settles up to a third of the points, with new shortlists.
        n_points = len(units)
        centers = np.ascontiguousarray(centers)
        if np.count_nonzero(states < FINAL) >= max(min_shortlist_points, 2 * depth):
            shortlists, n_to_settle = _build_shortlists(context, centers, units, floors, depth)
        else:
            n_to_settle = n_points
            shortlists = _make_empty_shortlists(n_points)
        inputs = context, shortlists, centers, units, floors
        outputs = sq_radii, sq_nearest, states, np.empty(n_points, dtype=np.int64)
        n_settled = 0
        total_searches = 0
        while n_settled < n_to_settle:
            n_settled, sq_visited, n_searches = _settle_points(
                *inputs, n_settled, sq_visited, n_to_settle, *outputs
            )
            total_searches += n_searches
            if shortlists.sq_distances.size and total_searches > MAX_SEARCHES_PER_POINT * n_points:
                depth *= 4  # The shortlists miss distances that are clustered but not tied.
                break
        sq_nearest[states == LISTED] = -1.0
        is_unsettled = states != SETTLED
        centers, units, sq_nearest, states = (
            array[is_unsettled] for array in (centers, units, sq_nearest, states)
        )
        floors = floors[n_settled:]


def _make_empty_shortlists(n_points: int) -> Shortlists:
    return Shortlists(np.empty((n_points, 0)), np.zeros(1, dtype=bool), 0.0, 1.0)


def _build_shortlists(
    context: SearchContext, centers: Floats, units: Ints, floors: Floats, depth: int
) -> tuple[Shortlists, int]:
    """List about `depth` distinct distances above the first floors, and count those floors.

    A sample of pairs estimates the range of those distances.
    """
    tree = context.tree
    n_centers = len(centers)
    n_points = len(context.labels)
    pairs = np.random.default_rng(0).integers([n_centers, n_points], size=(16 * n_centers, 2))
    sample = np.square(centers[pairs[:, 0]] - tree.points.T[pairs[:, 1]]).sum(axis=1)
    sample.sort()
    # Thousands of pairs share each distance on a grid, and hundreds among revisited locations.
    depth *= max(4, round(_estimate_tie_probability(sample) * n_centers * n_points))
    quantiles = np.append(0, sample[63::64])
    ranks = np.linspace(0, n_centers * n_points, len(quantiles))
    n_to_settle = n_centers // 3 + 1
    floors = floors[: np.clip(np.searchsorted(floors, quantiles[-1]), 1, n_to_settle)]
    # Where floors are dense, each settled point consumes distances and shifts the next one up.
    consumed = 4 * np.arange(len(floors))
    floor_ranks = np.maximum.accumulate(np.interp(floors, quantiles, ranks) - consumed) + consumed
    ceilings = np.maximum(np.interp(floor_ranks + depth, ranks, quantiles), floors)
    # Floors that are fewer than `depth` distances apart share part of their lists.
    mean_lengths = np.diff(floor_ranks, prepend=-np.inf).clip(max=depth).cumsum() / n_centers
    if mean_lengths[-1] > MAX_MEAN_SHORTLIST_LENGTH:
        n_affordable = int(np.searchsorted(mean_lengths, MAX_MEAN_SHORTLIST_LENGTH))
        if n_affordable < MIN_SHORTLIST_FLOORS:
            return _make_empty_shortlists(n_centers), n_to_settle
        n_to_settle = n_affordable
        floors = floors[:n_to_settle]
        ceilings = ceilings[:n_to_settle]

    low = floors[0]
    high = ceilings[-1] * (1 + 1e-9) or 1.0
    n_bins = 64 * n_centers
    bins = (np.array([floors, ceilings]) - low) * (n_bins / (high - low))
    first_bins, last_bins = bins.astype(np.intp)
    stop_bins = np.minimum(last_bins + 1, np.append(first_bins[1:], n_bins))
    # Run lengths of unlisted and listed bins, alternating.
    edges = np.column_stack([first_bins, stop_bins]).ravel()
    run_lengths = np.diff(edges, prepend=0, append=n_bins + 1)
    is_listed = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)
    capacity = int(min(4 * mean_lengths[-1], 2 * MAX_MEAN_SHORTLIST_LENGTH)) + 32
    shortlists = Shortlists(np.full((n_centers, capacity), np.inf), is_listed, low, high)

    def fill_chunk(start: int, stop: int) -> None:
        thread_context = context._replace(stack=allocate_stack(tree))
        scratch = np.empty(n_points)
        _fill_shortlists(thread_context, shortlists, centers, units, start, stop, scratch)
        shortlists.sq_distances[start:stop].sort()

    map_chunks(fill_chunk, n_centers, 20_000_000 // tree.points.size + 1, "Matching")
    return shortlists, n_to_settle


def _estimate_tie_probability(sample: Floats) -> float:
    """Estimate the probability that two values are equal up to rounding, from a sorted sample."""
    run_starts = np.flatnonzero(sample[1:] > sample[:-1] * (1 + 1e-10)) + 1
    run_lengths = np.diff(run_starts, prepend=0, append=len(sample))
    return float(run_lengths @ (run_lengths - 1) / len(sample) ** 2)


@kernel(forceinline=True)
def _get_bin(shortlists: Shortlists, sq_distance: float) -> np.int64:
    n_bins = len(shortlists.is_listed) - 1
    position = (sq_distance - shortlists.low) * (n_bins / (shortlists.high - shortlists.low))
    return np.int64(min(max(position, 0.0), n_bins))


@kernel
def _fill_shortlists(
    context: SearchContext,
    shortlists: Shortlists,
    centers: Floats,
    units: Ints,
    start: int,
    stop: int,
    candidates: Floats,
) -> None:
    """Fill the lists of `centers[start:stop]`. Each ends before the neighbors that must be kept."""
    tree, labels, stack, max_removed = context
    low = shortlists.low
    high = shortlists.high
    for i in range(start, stop):
        center = centers[i]
        unit = units[i]
        n_candidates = 0
        n_removable = max_removed
        stack_size = BEGIN
        while True:
            node, is_inside, stack_size = find_next_node(
                tree, None, None, center, center, low, high, stack, stack_size
            )
            if node == END:
                break
            if is_inside:
                n_removable -= tree.stop[node] - tree.start[node]
                continue
            for index in get_node_range(tree, node):
                sq_distance = compute_sq_distance(tree.points, index, center)
                candidates[np.uint64(n_candidates)] = sq_distance if labels[index] != unit else -1.0
                n_candidates += 1
        limit = high
        if n_candidates >= n_removable:  # Bisect for a limit with fewer candidates below it.
            limit = low
            step = high - low
            for _ in range(12):
                step /= 2
                n_below = 0
                for candidate in range(n_candidates):
                    n_below += candidates[candidate] < limit + step
                limit += step if n_below < n_removable else 0.0
        count = 0
        sq_max = -1.0
        for candidate in range(n_candidates):  # A branchless filter, in place.
            sq_distance = candidates[candidate] if candidates[candidate] < limit else -1.0
            sq_max = sq_distance if sq_distance > sq_max else sq_max
            candidates[np.uint64(count)] = sq_distance
            is_listed = shortlists.is_listed[np.uint64(_get_bin(shortlists, sq_distance))]
            count += is_listed & (sq_distance >= low)
        if count < shortlists.sq_distances.shape[1]:
            for candidate in range(count):
                shortlists.sq_distances[i, candidate] = candidates[candidate]
            shortlists.sq_distances[i, count] = sq_max


@kernel
def _settle_points(
    context: SearchContext,
    shortlists: Shortlists,
    centers: Floats,
    units: Ints,
    floors: Floats,
    n_settled: int,
    sq_visited: float,
    n_to_settle: int,
    sq_radii: Floats,
    sq_nearest: Floats,
    states: Ints,
    tied: Ints,
) -> tuple[int, float, int]:
    """Settle points until `n_to_settle` are settled, or for SEARCHES_PER_CALL tree searches.

    `sq_nearest` holds each point's distance to its nearest training point. A unit's points are
    contiguous, and its radius is the first of their distances to be settled.

    Returns:
        The new `n_settled`, the distance `sq_visited` that the algorithm has reached, and the
        number of searches.
    """
    tree, labels, stack, _ = context
    n_points = len(sq_nearest)
    capacity = shortlists.sq_distances.shape[1]
    n_searches = 0
    use_lists = True
    while n_settled < n_to_settle and n_searches < SEARCHES_PER_CALL:
        # Raise distances to the floor, and collect the points that tie for the minimum.
        floor = max(floors[n_settled], sq_visited)
        sq_min = np.inf
        bound = np.inf
        n_tied = 0
        for i in range(n_points):
            if sq_nearest[i] > bound or states[i] == SETTLED:
                continue
            if sq_nearest[i] < floor and states[i] < FINAL:
                shortlist = shortlists.sq_distances[i, : capacity if use_lists else 0]
                sq_nearest[i], states[i] = _find_next_distance(
                    context, shortlist, centers[i], units[i], sq_nearest[i], floor
                )
                n_searches += states[i] != LISTED
            if sq_nearest[i] < sq_min:
                sq_min = sq_nearest[i]
                bound = max(sq_min, floor)
                n_tied = 0
            if sq_nearest[i] == sq_min:
                tied[n_tied] = i
                n_tied += 1
        # If the lists may omit a smaller distance, repeat this step with tree searches.
        if capacity and use_lists and sq_min >= floor and not _is_listed(shortlists, floor, sq_min):
            for i in range(n_points):
                sq_nearest[i] = -1.0 if states[i] == LISTED else sq_nearest[i]
            use_lists = False
            continue
        sq_visited = max(sq_visited, np.nextafter(sq_min, np.inf))
        use_lists = True
        # The tied points of one unit lose their neighbors together, or not at all.
        start = 0
        while start < n_tied:
            unit = units[tied[start]]
            stop = start
            can_remove = True
            while stop < n_tied and units[tied[stop]] == unit:
                can_remove = can_remove and states[tied[stop]] < FINAL
                stop += 1
            can_remove = can_remove and floors[n_settled + n_tied - stop] > sq_min
            for i in tied[start:stop]:
                if can_remove:
                    shortlist = shortlists.sq_distances[i, :capacity]
                    sq_nearest[i], states[i] = _find_next_distance(
                        context, shortlist, centers[i], unit, sq_min, sq_visited
                    )
                if sq_nearest[i] == sq_min:
                    sq_nearest[i] = np.inf
                    states[i] = SETTLED
                    n_settled += 1
                    sq_radii[unit] = sq_min if sq_radii[unit] < 0 else sq_radii[unit]
            if sq_radii[unit] == sq_min:  # The radius is now fixed for all points of the unit.
                i = tied[start]
                while i and units[i - 1] == unit:
                    i -= 1
                while i < n_points and units[i] == unit:
                    if states[i] == LISTED:
                        _, sq_nearest[i] = find_first_beyond(
                            tree, labels, stack, centers[i], unit, sq_min
                        )
                    states[i] = max(states[i], FINAL)
                    i += 1
            start = stop
    return n_settled, sq_visited, n_searches


@kernel(forceinline=True)
def _find_next_distance(
    context: SearchContext,
    shortlist: Floats,
    center: Floats,
    unit: int,
    sq_distance: float,
    floor: float,
) -> tuple[float, int]:
    """Return a point's distance after removing its neighbors below `floor`, and its new state."""
    index = np.searchsorted(shortlist, floor)
    if index < len(shortlist) and shortlist[index] < np.inf:
        return shortlist[index], LISTED
    return _search_next_distance(context, center, unit, sq_distance, floor)


@kernel(forceinline=True)
def _is_listed(shortlists: Shortlists, low: float, high: float) -> bool:
    """Return whether the lists contain all distances from `low` to `high`."""
    index = _get_bin(shortlists, low)
    last = _get_bin(shortlists, high)
    while index < last and shortlists.is_listed[index]:
        index += 1
    return shortlists.is_listed[index]


@kernel
def _search_next_distance(
    context: SearchContext, center: Floats, unit: int, sq_distance: float, floor: float
) -> tuple[float, int]:
    """Remove neighbors from `sq_distance` up, until one reaches `floor` or `max_removed` is hit."""
    tree, labels, stack, max_removed = context
    query = tree, labels, stack, center, unit
    n_inside, sq_next = find_first_beyond(*query, floor)
    if n_inside < max_removed and sq_next < np.inf:
        return sq_next, SEARCHED
    if sq_distance < 0:
        sq_distance = find_first_beyond(*query, 0.0)[1]
        if sq_distance >= floor:
            return sq_distance, SEARCHED
    # Bisect for the first neighbor that must be kept; the farthest always is. Any later one below
    # the floor is equivalent: it settles as early, and the split builder enforces `max_removed`.
    high = floor
    while True:
        n_inside, sq_next = find_first_beyond(*query, np.nextafter(sq_distance, np.inf))
        if n_inside >= max_removed or sq_next == np.inf:
            return (sq_next if sq_next < np.inf else sq_distance), FINAL
        sq_distance = sq_next
        middle = (sq_next + high) / 2
        n_inside, sq_next = find_first_beyond(*query, middle)
        if n_inside < max_removed and sq_next < np.inf:
            sq_distance = sq_next
        elif sq_next < floor:
            return sq_next, FINAL
        else:
            high = middle
