"""Blocks that are clusters of locations or of features."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, check_limit
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice, check_count
from splitgeo.base.progress import track_progress
from splitgeo.base.tags import Facts
from splitgeo.base.values import encode_values
from splitgeo.blocks.coreset import Coreset
from splitgeo.blocks.ward import build_ward_dendrogram
from splitgeo.core.blocking import Blocking, Blocks
from splitgeo.data.features import (
    is_geometry,
    select_features,
    standardize_columns,
    to_numeric_matrix,
)
from splitgeo.data.table import Table
from splitgeo.geo.locations import Locations

if TYPE_CHECKING:
    from sklearn.cluster import KMeans

MAX_CLUSTERS = 10_000
MIN_SAMPLE_SIZE = 20_000
SAMPLE_SIZE_PER_CLUSTER = 300
KMEANS_INIT_COUNT = 3


@dataclass(repr=False, eq=False)
class Clusters(Blocks):
    """Blocks that are clusters of rows, so that they follow the sampling design and not a grid.

    Args:
        n_clusters: The number of blocks.
        algorithm: "kmeans" or "ward".
        features: Numeric columns to standardize and cluster on, which gives environmental blocks.
            By default rows are clustered by ground distance.
        random_state: The seed for k-means.

    See also:
        `HexGrid` gives blocks of equal size. `KNNDM` fits clusters to the prediction domain.
        k-means blocks follow Brenning (2012).

    Examples:
        >>> Clusters(2).label([(0, 0), (0, 1), (9, 0), (9, 1)])
        array([0, 0, 1, 1])
    """

    n_clusters: int
    _: KW_ONLY
    algorithm: str = "kmeans"
    features: Sequence[Hashable] | str | None = None
    random_state: int = 0

    def check_options(self) -> None:
        check_count("n_clusters", self.n_clusters, minimum=2)
        check_limit(self.n_clusters, MAX_CLUSTERS, "clusters", "Use a grid for finer blocks.")
        check_choice("algorithm", self.algorithm, ("kmeans", "ward"))

    def facts(self) -> Facts:
        return Facts().reading("features", self.features)

    @property
    def needs_locations(self) -> bool:
        return self.features is None or is_geometry(self.features)

    def assign(self, table: Table, locations: Locations) -> Blocking:
        if self.needs_locations:
            points = locations.coordinates
            columns: tuple[str, ...] = ()
        else:
            frame = select_features(table, self.features)
            matrix = to_numeric_matrix(frame, "Cluster on numeric columns with no missing values.")
            points = standardize_columns(matrix).T
            columns = tuple(map(str, frame.columns))
        cluster_count = min(self.n_clusters, points.shape[1])
        if len(points) == 0:
            labels: Ints = np.zeros(table.n_rows, dtype=np.intp)
        elif self.algorithm == "ward":
            labels = build_ward_dendrogram(points).cut(cluster_count)
        elif self.needs_locations:
            coreset = Coreset.from_points(points, self.sample_size)
            return self.fit_coreset(coreset).assign(table, locations)
        else:
            labels = _cluster_features(points, cluster_count, self.sample_size, self.random_state)
            labels, _ = encode_values(labels, "clusters")
        sizes = np.bincount(labels)
        self._validate_distinct_count(len(sizes))
        # Numbered along the first axis, so that systematic assignment separates neighbors.
        ranks = _compute_ranks(np.bincount(labels, points[0]) / sizes)
        noun = "Ward cluster{}" if self.algorithm == "ward" else "k-means cluster{}"
        return Blocking(ranks[labels], np.arange(len(sizes)), noun, made_from=columns)

    @property
    def sample_size(self) -> int:
        """The approximate maximum number of points that k-means is fitted on."""
        return max(MIN_SAMPLE_SIZE, SAMPLE_SIZE_PER_CLUSTER * self.n_clusters)

    def fit_coreset(self, coreset: Coreset) -> FittedClusters:
        """Fit k-means to the weighted locations of `coreset`."""
        self._validate_distinct_count(len(coreset.counts))
        centroid = np.average(coreset.points, axis=1, weights=coreset.counts)
        centered = coreset.points.T - centroid
        model = _fit_kmeans(centered, coreset.counts, self.n_clusters, self.random_state)
        return FittedClusters(model, centroid)

    def _validate_distinct_count(self, count: int) -> None:
        """Raise InputError if `count < n_clusters`."""
        if count >= self.n_clusters:
            return
        noun = "locations" if self.needs_locations else "rows"
        if count > 1:
            hint: str = Message(t"Use {Option('n_clusters', count)} or fewer.")
        else:
            hint = "Add more rows."
        raise InputError(
            f"{self!r} needs {self.n_clusters:,} distinct {noun}, but finds {count:,}.", hint
        )

    def refine(self, locations: Locations, min_count: int) -> Clusters:
        return replace(self, n_clusters=max(min_count, self.n_clusters + 1))


@dataclass(repr=False, eq=False)
class FittedClusters(Blocks):
    """The clusters of a k-means `model` that was fitted to coordinates minus `centroid`."""

    model: KMeans
    centroid: Floats

    def assign(self, table: Table, locations: Locations) -> Blocking:
        centered = np.subtract(locations.coordinates.T, self.centroid, order="C")
        labels = self.model.predict(centered)
        ranks = _compute_ranks(self.model.cluster_centers_[:, 0])
        codes, names = encode_values(ranks[labels], "clusters")
        return Blocking(codes, names, "k-means cluster{}")


def _compute_ranks(values: Floats) -> Ints:
    return np.argsort(np.argsort(values, kind="stable"))


def _cluster_features(points: Floats, n_clusters: int, sample_size: int, seed: int) -> Ints:
    """Return the k-means label of each of `points`, which has shape (dimensions, n).

    Large data is fitted on a weighted sample that favors remote points (a lightweight coreset),
    and every point is then assigned to its nearest center.
    """
    centered = np.empty(points.shape[::-1])
    for axis, values in enumerate(points):
        np.subtract(values, values.mean(), out=centered[:, axis])
    sample = centered
    weights = None
    if len(centered) > sample_size:
        sq_norms = np.einsum("ij,ij->i", centered, centered)
        importances = 1 / len(sq_norms) + sq_norms / (sq_norms.sum() or 1)
        probabilities = np.minimum(sample_size / 2 * importances, 1)
        is_drawn = np.random.default_rng(seed).random(len(probabilities)) < probabilities
        sample = centered[is_drawn]
        weights = 1 / probabilities[is_drawn]
    return _fit_kmeans(sample, weights, n_clusters, seed).predict(centered)


def _fit_kmeans(sample: Floats, weights: Floats | None, n_clusters: int, seed: int) -> KMeans:
    """Return the model with the lowest inertia among several initializations."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    # With several threads the sums, and so occasionally the clusters, depend on the thread count.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The caller counts the clusters.
        rng = np.random.RandomState(seed)
        models = [
            KMeans(n_clusters, n_init=1, random_state=rng).fit(sample, sample_weight=weights)
            for _ in track_progress(range(KMEANS_INIT_COUNT), "Clustering")
        ]
    return min(models, key=lambda model: model.inertia_)
