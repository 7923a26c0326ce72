import pickle
from contextlib import nullcontext

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import Ridge

import splitgeo as sg
from splitgeo.datasets.fields import GaussianField
from splitgeo.geo.lengths import parse_length

GOALS = ["map", "transfer"]
RNG = np.random.default_rng(0)


def make_points(x, y, crs=32610):
    return gpd.GeoDataFrame(
        {"v": RNG.normal(size=len(x))}, geometry=gpd.points_from_xy(x, y, crs=crs)
    )


FOREST = sg.datasets.make_forest(300, sampling="clustered").assign(v=lambda f: f["biomass"])
EDGE_CASES = {
    "clusters": FOREST,
    "degrees": FOREST.to_crs(4326),
    "feet": FOREST.to_crs(2927),
    "no crs": make_points(*RNG.random((2, 100)), None),
    "visits": pd.concat([FOREST.iloc[:40]] * 12),
    "duplicates": make_points(
        *np.hstack([np.full((2, 500), 5e5), 5e5 + 1e4 * RNG.random((2, 30))])
    ),
    "a line": make_points(5e5 + 100 * np.arange(50), 5e6 + 70 * np.arange(50)),
    "two locations": make_points([5e5, 5e5, 6e5], [5e6] * 3),
    "outlier": make_points(
        np.r_[0, RNG.uniform(-122, -121, 99)], np.r_[0, RNG.uniform(46, 47, 99)], 4326
    ),
    "antimeridian": make_points(
        (RNG.uniform(175, 185, 90) + 180) % 360 - 180, RNG.uniform(0, 9, 90), 4326
    ),
    "globe": make_points(RNG.uniform(-180, 180, 150), RNG.uniform(-90, 90, 150), 4326),
    "stands": FOREST.iloc[:100].set_geometry(FOREST.iloc[:100].buffer(900, 2)),
    "overlapping": FOREST.iloc[:60].set_geometry(FOREST.iloc[:60].buffer(8000, 2)),
}


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("name", EDGE_CASES)
def test_the_splitter_keeps_each_location_in_one_subset(name, goal):
    data = EDGE_CASES[name]
    with pytest.warns(sg.SplitWarning, match="Far from") if name == "outlier" else nullcontext():
        splits = sg.make_splits(data, sg.recommend(data, goal=goal, y="v"))
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(data)))
    assert sg.audit(splits).ok
    locations = data.geometry.to_wkb().to_numpy()
    assert not any(set(locations[split.train]) & set(locations[split.test]) for split in splits)


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 3)), min_size=2, max_size=30).filter(
        lambda xy: len(set(xy)) > 1
    ),
    st.sampled_from(GOALS),
)
def test_any_small_layout_works(xy, goal):
    xy = np.array(xy, dtype=float)
    cv = sg.recommend(xy, goal=goal, y=np.arange(len(xy)))
    assert sum(len(split.test) for split in sg.make_splits(xy, cv, geometry=xy)) == len(xy)


@pytest.mark.parametrize("goal", GOALS)
def test_the_reason_survives_clone_and_pickle(goal):
    cv = sg.recommend(FOREST, goal=goal, y="biomass")
    expected_type = {"map": sg.KNNDM, "transfer": sg.Spatial}[goal]
    assert isinstance(cv, expected_type)
    assert repr(cv).startswith(f"{expected_type.__name__}(")
    for copy in (clone(cv), pickle.loads(pickle.dumps(cv))):
        assert copy.reason == cv.reason != ""
        assert list(next(copy.split(FOREST))[1]) == list(next(cv.split(FOREST))[1])


def test_with_no_domain_the_hull_is_assumed_and_can_be_evaluated():
    cv = sg.recommend(FOREST, goal="map")
    assert "assumed" in cv.reason
    assert cv.domain.iloc[0].equals(FOREST.union_all().convex_hull)
    result = sg.evaluate(
        Ridge(), FOREST[["slope", "geometry"]], FOREST["v"], cv=cv, domain=cv.domain
    )
    assert result.estimate_method == "calibrated"
    assert "assumed" not in sg.recommend(FOREST, goal="map", domain=FOREST.total_bounds).reason


def test_a_domain_elsewhere_warns_once_and_the_splitter_does_not():
    with pytest.warns(sg.SplitWarning, match="holds none") as caught:
        cv = sg.recommend(FOREST, goal="map", domain=shapely.box(3e5, 5e6, 4e5, 5.1e6))
    assert len(caught) == 1
    assert len(sg.make_splits(FOREST, cv)) == 10


def test_a_short_reliable_range_is_the_buffer():
    xy = np.random.default_rng(1).uniform(0, 300, (6000, 2))
    y = GaussianField(5, 300)(*xy.T)
    cv = sg.recommend(xy, goal="transfer", y=y)
    assert cv.buffer == pytest.approx(sg.autocorrelation_range(xy, y).range, rel=0.05)


def test_an_unreliable_range_is_not_used(washington):
    cv = sg.recommend(washington, goal="transfer", y="forested")
    assert "unreliable" in cv.reason
    assert cv.buffer == sg.recommend(washington, goal="transfer").buffer
    assert parse_length("buffer", cv.buffer)[0] < 50_000
    buffered_fractions = [
        len(split.buffered) / len(washington) for split in sg.make_splits(washington, cv)
    ]
    assert np.mean(buffered_fractions) == pytest.approx(0.05, abs=0.01)


def test_a_near_domain_limits_a_transfers_buffer():
    plots = sg.datasets.make_forest(400)
    cv = sg.recommend(plots, goal="transfer", domain=plots.translate(300, 0))
    assert parse_length("buffer", cv.buffer)[0] == pytest.approx(300, rel=0.05)
    assert "goal='map'" in cv.reason


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("n_present", [3, 40])
def test_focus_rows_are_in_training_and_in_several_folds(goal, n_present):
    plots = sg.datasets.make_forest(300).assign(present=(np.arange(300) < n_present).astype(int))
    cv = sg.recommend(plots, goal=goal, y="present", focus=1)
    for split in sg.make_splits(plots, cv, y="present"):
        assert split.train_data["present"].any()
        assert split.test_data["present"].any()


@pytest.mark.parametrize("goal", GOALS)
def test_coordinate_columns_are_passed_on(goal):
    table = pd.DataFrame({"x": FOREST.geometry.x, "y": FOREST.geometry.y})
    assert (
        len(list(sg.recommend(table, goal=goal, coords=("x", "y"), crs=32610).split(table))) == 10
    )


def test_a_target_with_missing_values_or_many_classes_is_ignored():
    for y in (FOREST["v"].where(FOREST["v"] > 0), np.arange(300).astype(str)):
        assert "was not used" in sg.recommend(FOREST, goal="transfer", y=y).reason


@pytest.mark.parametrize("goal", GOALS)
def test_an_open_raster_as_domain_can_be_closed_and_pickled(goal, tmp_path):
    import rasterio

    grid = rasterio.Affine(10_000, 0, 550_000, 0, -10_000, 5_200_000)
    path = tmp_path / "area.tif"
    shape = {"width": 10, "height": 10, "count": 1, "dtype": "uint8"}
    with rasterio.open(path, "w", crs=FOREST.crs, transform=grid, **shape) as raster:
        raster.write(np.ones((1, 10, 10), np.uint8))
    with rasterio.open(path) as raster:
        cv = sg.recommend(FOREST, goal=goal, domain=raster)
    assert len(sg.make_splits(FOREST, pickle.loads(pickle.dumps(cv)))) == 10


def test_invalid_input_raises():
    for data, options, message in [
        (FOREST, {"goal": "maps"}, "'map', 'transfer'"),
        (FOREST, {"goal": "map", "focus": 1}, "y was not given"),
        (FOREST.iloc[[0, 0]], {"goal": "map"}, "2 locations"),
        (pd.DataFrame({"a": [1, 2]}), {"goal": "map"}, "No locations"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.recommend(data, **options)


@pytest.mark.parametrize("goal", GOALS)
def test_an_outlier_is_reported_and_defines_neither_the_hull_nor_a_fold(goal):
    x, y = np.random.default_rng(0).uniform(0, 1, (2, 200))
    data = make_points(np.append(x - 122, 0), np.append(y + 46, 0), 4326)
    with pytest.warns(sg.SplitWarning, match=r"\(0, 0\).*index 200"):
        scheme = sg.recommend(data, goal=goal)
    assert "index 200" in scheme.reason
    assert min(len(split.test) for split in sg.make_splits(data, scheme)) > 5
    assert goal != "map" or scheme.domain.to_crs(4326).total_bounds[2] < -120


@pytest.mark.parametrize("goal", ["map", "transfer"])
@pytest.mark.parametrize("stride", [500, 900, 1000, 1500])
def test_recommended_folds_for_chips_pass_the_audit(goal, stride):
    x, y = (axis.ravel() for axis in np.mgrid[:20, :20] * stride + [[[500_000]], [[5_000_000]]])
    chips = gpd.GeoDataFrame(geometry=shapely.box(x, y, x + 1000, y + 1000), crs=32610)
    folds = sg.make_splits(chips, sg.recommend(chips, goal=goal))
    report = sg.audit(folds)
    assert report.ok
    assert not any("The buffer removes" in advice for advice in report.advice)
    for split in folds:
        tested = split.test_data.union_all()
        assert split.train_data.intersection(tested).area.max() == 0
        assert len(split.train) > len(chips) / 3


@pytest.mark.parametrize("goal", ["map", "transfer"])
@pytest.mark.parametrize("by_name", [True, False])
def test_the_splitter_stores_the_groups(goal, by_name):
    rng = np.random.default_rng(0)
    polygon = np.repeat(np.arange(40), 25)
    xy = rng.uniform(0, 1e4, (40, 2))[polygon] + 30 * rng.integers(12, size=(1000, 2))
    xy[25] = xy[0]  # Two polygons share a pixel.
    pixels = gpd.GeoDataFrame({"polygon": polygon}, geometry=shapely.points(xy))
    scheme = sg.recommend(pixels, goal=goal, groups="polygon" if by_name else polygon)
    folds = sg.make_splits(pixels, clone(scheme))
    assert sg.audit(folds).ok
    assert (scheme.domain is None) == (goal == "transfer")
    for train, test in folds:
        assert not set(polygon[train]) & set(polygon[test])


@pytest.mark.parametrize("goal", GOALS)
def test_shapes_that_all_overlap_get_no_folds_since_any_would_leak(goal):
    with pytest.raises(sg.InputError, match="no training rows"):
        sg.recommend(FOREST.iloc[:60].buffer(80_000, 2), goal=goal)
