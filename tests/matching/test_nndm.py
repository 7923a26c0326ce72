import pickle

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance
from sklearn.base import clone

import splitgeo as sg
from splitgeo.matching import nndm_radii

pytestmark = pytest.mark.filterwarnings("ignore:The domain holds")
BOUNDS = (0, 0, 100, 100)
DOMAIN_POINTS = np.random.default_rng(9).uniform(0, 100, (500, 2))


def make_clustered_points(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.uniform(0, 100, (12, 2))
    return centers[rng.integers(12, size=n_rows)] + rng.normal(0, 3, (n_rows, 2))


def run_published_algorithm(distances, target_distances, min_train):
    """Return each row's training rows, by the published algorithm on a full distance matrix."""
    n_rows = len(distances)
    remaining = distances + np.diag(np.full(len(distances), np.inf))
    unsettled = set(range(n_rows))
    while unsettled:
        nearest = remaining.min(axis=1)
        row = min(unsettled, key=lambda row: (nearest[row], row))
        is_ahead = ((nearest <= nearest[row]).sum() - 1) * len(target_distances) >= (
            target_distances <= nearest[row]
        ).sum() * n_rows
        tied = remaining[row] == nearest[row]
        n_train = np.isfinite(remaining[row]).sum()
        if is_ahead and n_train / n_rows > min_train and tied.sum() < n_train:
            remaining[row, tied] = np.inf
        else:
            unsettled.remove(row)
    return [np.flatnonzero(np.isfinite(row)).tolist() for row in remaining]


def compute_mismatch(xy, splits, focus_rows=slice(None)):
    is_focus = np.zeros(len(xy), dtype=bool)
    is_focus[focus_rows] = True
    pairs = ((train[is_focus[train]], test[is_focus[test]]) for train, test in splits)
    tested = np.concatenate([cdist(xy[test], xy[train]).min(axis=1) for train, test in pairs])
    return wasserstein_distance(tested, cdist(DOMAIN_POINTS, xy[is_focus]).min(axis=1))


def test_all_300_reference_rows(shared):
    expected = pd.read_csv(shared / "reference/nndm_300.csv")
    domain = pd.read_csv(shared / "reference/domain_points.csv")
    summary = sg.make_splits(expected, sg.NNDM(domain, coords=("x", "y"), crs=32610)).summary()
    assert summary["train"].tolist() == expected["n_train"].tolist()
    assert (summary["buffered"] == 299 - summary["train"]).all()
    np.testing.assert_allclose(summary["min_distance"], expected["nearest_train_m"], rtol=1e-9)


@settings(max_examples=200)
@given(
    st.integers(0, 10**6),
    st.integers(2, 60),
    st.sampled_from([0, 0.3, 0.5, 0.8]),
    st.sampled_from([6, 30, 10**6]),
    st.sampled_from([1, 2, 5]),
)
def test_equals_the_definition_with_ties(seed, n_rows, min_train, grid_size, domain_scale):
    rng = np.random.default_rng(seed)
    xy = rng.integers(grid_size, size=(n_rows, 2))
    domain_points = rng.integers(grid_size * domain_scale, size=(23, 2))
    xy = rng.permutation(np.unique(xy, axis=0))
    assume(len(xy) > 1)
    splits = sg.NNDM(domain_points, min_train=min_train).split(xy, geometry=xy)
    expected = run_published_algorithm(
        cdist(xy, xy), cdist(domain_points, xy).min(axis=1), min_train
    )
    assert [train.tolist() for train, _ in splits] == expected


@pytest.mark.parametrize("min_train", [0, 0.5, 0.99])
def test_rows_at_one_location_are_left_out_as_a_group(min_train):
    location = np.random.default_rng(0).integers(30, size=90)
    xy = make_clustered_points(30)[location]
    scheme = sg.NNDM(BOUNDS, min_train=min_train)
    splits = sg.make_splits(xy, scheme, geometry=xy)
    grouped = sg.make_splits(xy, scheme, geometry=xy, groups=pd.factorize(location)[0])
    assert list(splits) == list(grouped)
    assert all(cdist(xy[split.test], xy[split.train]).min() > 0 for split in splits)


@pytest.mark.parametrize("corner", [(179, 60), (-30, 88)])
def test_equals_the_definition_by_geodesics(corner):
    xy = make_clustered_points(80) / 70 + corner
    domain_points = DOMAIN_POINTS / 70 + corner

    def compute_geodesics(a, b):
        ends = np.broadcast_arrays(a[:, :1], a[:, 1:], b[:, 0], b[:, 1])
        return pyproj.Geod(ellps="WGS84").inv(*ends)[2]

    distances = np.minimum(compute_geodesics(xy, xy), compute_geodesics(xy, xy).T)
    expected = run_published_algorithm(
        distances, compute_geodesics(domain_points, xy).min(axis=1), 0.5
    )
    splits = sg.NNDM(domain_points, crs=4326).split(xy, geometry=xy)
    assert [train.tolist() for train, _ in splits] == expected


@pytest.mark.parametrize("n_features", [1, 2, 5, 12])
def test_equals_the_definition_in_feature_space(n_features):
    """The row count is large enough to use shortlists."""
    rng = np.random.default_rng(n_features)
    names = list("abcdefghijkl"[:n_features])
    centers = rng.normal(size=(8, n_features)) * 9
    X = centers[rng.integers(8, size=256)] + rng.normal(size=(256, n_features))
    domain_points = rng.normal(size=(300, n_features)) * 6
    data, domain = (pd.DataFrame(array, columns=names) for array in (X, domain_points))
    splits = sg.make_splits(data, sg.NNDM(domain, features=names))
    X, domain_points = ((array - X.mean(axis=0)) / X.std(axis=0) for array in (X, domain_points))
    expected = run_published_algorithm(cdist(X, X), cdist(domain_points, X).min(axis=1), 0.5)
    assert [split.train.tolist() for split in pickle.loads(pickle.dumps(splits))] == expected


@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize("are_grouped", [True, False])
def test_shortlists_change_no_split(monkeypatch, digits, are_grouped):
    xy = make_clustered_points(900).round(digits)
    groups = (xy // 2) @ (1, 1000) if are_grouped else None
    listed = [
        train.tolist() for train, _ in sg.NNDM(DOMAIN_POINTS).split(xy, None, groups, geometry=xy)
    ]
    monkeypatch.setattr(nndm_radii, "MIN_SHORTLIST_POINTS", 1000)
    searched = sg.NNDM(DOMAIN_POINTS).split(xy, None, groups, geometry=xy)
    assert listed == [train.tolist() for train, _ in searched]


@pytest.mark.parametrize("spacing", [0.7, 2.0])
@pytest.mark.parametrize("visit_count", [1, 3])
def test_shortlists_change_no_radius_on_a_grid(monkeypatch, spacing, visit_count):
    grid = spacing * np.mgrid[:20, :20].reshape(2, -1)
    units = np.tile(np.arange(400), visit_count)
    target = np.sort(cdist(DOMAIN_POINTS, grid.T, "sqeuclidean").min(axis=1))
    arguments = grid[:, units], units, target, len(units)
    monkeypatch.setattr(nndm_radii, "MAX_MEAN_SHORTLIST_LENGTH", 100)
    listed = nndm_radii.compute_sq_radii(*arguments)
    monkeypatch.setattr(nndm_radii, "MIN_SHORTLIST_POINTS", 10_000)
    np.testing.assert_array_equal(listed, nndm_radii.compute_sq_radii(*arguments))


def test_multiple_batches_match_as_well_as_one(monkeypatch):
    xy = make_clustered_points(1500)
    single_batch = compute_mismatch(xy, sg.NNDM(DOMAIN_POINTS).split(xy, geometry=xy))
    monkeypatch.setattr(nndm_radii, "MAX_SINGLE_BATCH_SIZE", 100)
    monkeypatch.setattr(nndm_radii, "SEARCH_BUDGET", 60_000)
    batched = compute_mismatch(xy, sg.NNDM(DOMAIN_POINTS).split(xy, geometry=xy))
    plain = compute_mismatch(xy, sg.LeaveOneOut().split(xy))
    assert single_batch != batched
    assert max(single_batch, batched) < 0.02 * plain


def test_revisited_plots_as_groups_get_the_splits_of_single_visits():
    xy = make_clustered_points(90)
    plot = np.tile(np.arange(90), 3)
    once = sg.make_splits(xy, sg.NNDM(DOMAIN_POINTS), geometry=xy)
    thrice = sg.make_splits(xy[plot], sg.NNDM(DOMAIN_POINTS), groups=plot, geometry=xy[plot])
    for single, triple in zip(once, thrice, strict=True):
        assert plot[triple.test].tolist() == single.test.tolist() * 3
        assert plot[triple.train].tolist() == single.train.tolist() * 3


@pytest.mark.parametrize("are_compact", [True, False])
def test_groups_are_not_split_and_respect_min_train(are_compact):
    xy = make_clustered_points(400)
    groups = (xy // 4) @ (1, 1000) if are_compact else np.arange(400) % 25
    splits = sg.make_splits(xy, sg.NNDM(DOMAIN_POINTS, min_train=0.7), groups=groups, geometry=xy)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(400))
    for split in splits:
        assert not np.isin(groups[split.train], groups[split.test]).any()
        assert len(split.train) >= 280
        distances = cdist(xy, xy[split.test]).min(axis=1)
        assert distances[split.buffered].max(initial=0) < distances[split.train].min()
    if are_compact:
        assert compute_mismatch(xy, splits) < 0.25 * compute_mismatch(
            xy, sg.LeaveOneOut().split(xy, groups=groups)
        )


def test_focus_matches_the_presences_and_buffers_every_class():
    xy = np.vstack([make_clustered_points(120), DOMAIN_POINTS[:200] + 1])
    y = np.repeat([1, 0], [120, 200])
    splits = sg.make_splits(xy, sg.NNDM(DOMAIN_POINTS, focus=1, min_train=0.2), y=y, geometry=xy)
    alone = sg.make_splits(xy[:120], sg.NNDM(DOMAIN_POINTS, min_train=0.2), geometry=xy[:120])
    assert len(splits) == 320
    for split, single in zip(splits, alone, strict=False):
        assert split.train[split.train < 120].tolist() == single.train.tolist()
    assert any((split.buffered >= 120).any() for split in splits[:120])
    assert any(len(split.buffered) for split in splits[120:])


def test_coincident_rows_are_dropped_together_and_training_is_never_empty():
    xy = np.repeat(make_clustered_points(5), 1000, axis=0)
    splits = sg.make_splits(xy, sg.NNDM(BOUNDS), geometry=xy)
    assert all(cdist(xy[s.test], xy[s.train]).min() > 0 for s in splits)
    with pytest.raises(sg.InputError, match="at least 2 places"):
        sg.make_splits(xy[:9], sg.NNDM(BOUNDS), geometry=xy[:9])


def test_polygons_use_their_interior_points():
    stands = gpd.GeoSeries(shapely.buffer(shapely.points(make_clustered_points(60)), 0.2))
    splits, points = (
        sg.make_splits(array, sg.NNDM(BOUNDS)) for array in (stands, stands.representative_point())
    )
    assert [s.train.tolist() for s in splits] == [s.train.tolist() for s in points]
    assert "interior point" in repr(splits)


def test_clones_and_pickles_even_with_an_open_raster(tmp_path):
    xy = make_clustered_points(50)
    transform = rasterio.Affine(5, 0, 0, 0, -5, 100)
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 20, 20, 1, None, transform, "uint8"
    ) as file:
        file.write(np.ones((1, 20, 20), "uint8"))
    with rasterio.open(tmp_path / "a.tif") as opened:
        scheme = pickle.loads(pickle.dumps(clone(sg.NNDM(opened))))
    splits = pickle.loads(pickle.dumps(sg.make_splits(xy, scheme, geometry=xy)))
    by_path = sg.NNDM(tmp_path / "a.tif").split(xy, geometry=xy)
    assert [s.train.tolist() for s in splits] == [train.tolist() for train, _ in by_path]


def test_invalid_input_raises():
    xy = make_clustered_points(9)
    wide = pd.DataFrame(make_clustered_points(100_002).reshape(-1, 4), columns=list("abcd"))
    for call, message in [
        (lambda: sg.make_splits(wide, sg.NNDM(wide[:9], features=list("abcd"))), "limit of 50,000"),
        (lambda: sg.NNDM(BOUNDS, min_train=1), "min_train=1"),
        (lambda: sg.NNDM(None), "unsupported type"),
        (lambda: sg.Spatial(sg.NNDM(BOUNDS), buffer=1), "cannot wrap NNDM"),
        (lambda: sg.make_splits(xy, sg.NNDM(BOUNDS)), "No locations"),
        (lambda: sg.NNDM(BOUNDS).split(xy[:1], geometry=xy[:1]), "at least 2 rows"),
        (lambda: sg.NNDM(BOUNDS, focus=3).split(xy, range(9), geometry=xy), "of the focus class"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            call()
