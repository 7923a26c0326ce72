"""Six ways to draw about 300 plots from a surface's cells. Each gives the cells' positions."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

N_PLOTS = 300


def get_coordinates(cells):
    return cells[["x", "y"]].to_numpy()


def sample_grid(cells, rng):
    """The cells nearest the nodes of a square grid with a random origin, as in an inventory."""
    xy = get_coordinates(cells)
    tree, origin, extent = KDTree(xy), rng.random(2), np.ptp(xy, axis=0)
    step = np.sqrt(extent.prod() / N_PLOTS)
    # A surface need not fill its bounds, so the grid is tightened until enough nodes fall on it.
    for _ in range(6):
        counts = (extent / step).astype(int) + 1
        nodes = xy.min(axis=0) + (np.indices(counts).reshape(2, -1).T + origin) * step
        distances, nearest = tree.query(nodes)
        chosen = np.unique(nearest[distances < step / 3])
        step *= np.sqrt(len(chosen) / N_PLOTS)
    return chosen


def sample_random(cells, rng):
    return rng.choice(len(cells), N_PLOTS, replace=False)


def sample_clusters(cells, rng, count, fraction):
    """Equal clusters, each within the `fraction` of the cells that is nearest its centre."""
    xy, size = get_coordinates(cells), N_PLOTS // count
    centres = xy[rng.choice(len(xy), count, replace=False)]
    nearby = KDTree(xy).query(centres, max(size, int(fraction * len(xy))))[1]
    return np.unique(rng.permuted(nearby, axis=1)[:, :size])


def sample_uneven(cells, rng):
    """Four fifths of the plots in a compact fifth of the cells."""
    xy = get_coordinates(cells)
    order = np.argsort(np.linalg.norm(xy - rng.choice(xy), axis=1))
    near, far = np.split(order, [len(xy) // 5])
    return np.r_[rng.choice(near, N_PLOTS * 4 // 5, False), rng.choice(far, N_PLOTS // 5, False)]


def sample_preferential(cells, rng):
    """The odds of a cell fall e-fold with each normal score of one predictor."""
    predictor = rng.choice(cells.columns.drop(["x", "y", "response"]))
    odds = np.exp(-ndtri((cells[predictor].rank().to_numpy() - 0.5) / len(cells)))
    return rng.choice(len(cells), N_PLOTS, replace=False, p=odds / odds.sum())


DESIGNS = {
    "regular": sample_grid,
    "random": sample_random,
    "weak clusters": lambda cells, rng: sample_clusters(cells, rng, 25, 0.012),
    "strong clusters": lambda cells, rng: sample_clusters(cells, rng, 15, 0.0025),
    "uneven": sample_uneven,
    "preferential": sample_preferential,
}
