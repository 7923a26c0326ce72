"""No fit inside evaluate splits rows that the user's folds kept together."""

import warnings
from typing import ClassVar

import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection
from sklearn.base import BaseEstimator, RegressorMixin

import splitgeo as sg

DOMAIN = np.random.default_rng(0).uniform(0, 100, (300, 2))


class RecordingRegressor(RegressorMixin, BaseEstimator):
    """Records the training and predicted rows of each fit. The first column is the row index."""

    calls: ClassVar[list] = []

    def __init__(self, constant=0.0):
        self.constant = constant

    def fit(self, X, y):
        self.rows_ = np.asarray(X)[:, 0].astype(int)
        return self

    def predict(self, X):
        self.calls.append((self.rows_, np.asarray(X)[:, 0].astype(int)))
        return np.full(len(X), self.constant)


class ObserverSplitter:
    """A third-party splitter, whose groups splitgeo cannot see."""

    def __init__(self, observers):
        self.observers = observers

    def split(self, X=None, y=None, groups=None):
        return model_selection.GroupKFold(4).split(self.observers, groups=self.observers)

    def get_n_splits(self, X=None, y=None, groups=None):
        return 4


def make_plots(seed=0, visit_count=1, radius=0.0, is_clustered=True):
    """60 plots in 12 clusters. Observers and years span the map, and stands are compact."""
    rng = np.random.default_rng(seed)
    xy = np.repeat(rng.uniform(5, 95, (12, 2)), 5, axis=0) + rng.uniform(-1, 1, (60, 2))
    xy = xy if is_clustered else rng.uniform(0, 100, (60, 2))
    plot = np.repeat(np.arange(60), visit_count)
    points = shapely.points(xy[plot])
    columns = {
        "row": np.arange(len(plot)),
        "plot": plot,
        "stand": plot // 3,
        "observer": rng.permutation(len(plot)) % 8,
        "year": np.arange(len(plot)) % 3,
        "outcome": rng.normal(size=len(plot)),
    }
    return gpd.GeoDataFrame(columns, geometry=shapely.buffer(points, radius) if radius else points)


def record_fits(plots, cv, model=None, **options):
    """The result, and the (train, test) rows of every fit that predicted rows of `plots`."""
    RecordingRegressor.calls.clear()
    X = plots[["row"]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sg.SplitWarning)
        result = sg.evaluate(
            model or RecordingRegressor(),
            X,
            plots["outcome"].to_numpy(),
            cv=cv,
            geometry=plots.geometry,
            **options,
        )
    calls = list(RecordingRegressor.calls)
    if options.get("domain") is not None:  # The last call measures the training loss.
        train, predicted = calls.pop()
        assert np.isin(predicted, train).all()
    return result, calls


def find_split_dependences(plots, pairs):
    """The names of the dependences that some pair has in both subsets, by brute force."""
    names = set()
    shapes = plots.geometry.to_numpy()
    for train, test in pairs:
        for name in ("plot", "stand", "observer"):
            if set(plots[name].iloc[train]) & set(plots[name].iloc[test]):
                names.add(name)
        if shapely.intersects(shapes[train, None], shapes[test]).any():
            names.add("overlap")
    return names


def pair_by_observer(plots):
    return list(ObserverSplitter(plots["observer"]).split())


GRID = sg.SquareGrid(20)
#: Each scheme, and the dependences that it promises to keep, rather than keeps by chance.
LOCATION = {"plot", "overlap"}
SCHEMES = {
    "groups": (lambda plots: sg.Grouped(sg.KFold(4), by="observer"), {"observer"}),
    "compact groups": (lambda plots: sg.Grouped(sg.KFold(4), by="stand"), {"stand", "plot"}),
    "block column": (
        lambda plots: sg.Spatial(sg.KFold(4), blocks="observer"),
        {"observer", *LOCATION},
    ),
    "block array": (
        lambda plots: sg.Spatial(sg.Holdout(0.25), blocks=plots["stand"].to_numpy()),
        {"stand", *LOCATION},
    ),
    "blocks and groups": (
        lambda plots: sg.Grouped(sg.Spatial(sg.KFold(3), blocks="stand"), by="plot"),
        {"stand", *LOCATION},
    ),
    "grid": (lambda plots: sg.Spatial(sg.KFold(3), blocks=GRID), LOCATION),
    "grid bootstrap": (lambda plots: sg.Spatial(sg.Bootstrap(3), blocks=GRID), LOCATION),
    "buffer": (lambda plots: sg.Spatial(sg.KFold(5), buffer=0.1), LOCATION),
    "knndm": (lambda plots: sg.KNNDM(DOMAIN, 4), LOCATION),
    "knndm holdout": (lambda plots: sg.KNNDM(DOMAIN, test_size=0.3), LOCATION),
    "integer": (lambda plots: 4, LOCATION),
    "third party": (lambda plots: ObserverSplitter(plots["observer"]), {"observer"}),
    "pairs": (pair_by_observer, {"observer"}),
}


def make_cv(plots, name):
    scheme = SCHEMES[name][0](plots)
    if isinstance(scheme, int | list):
        return scheme
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sg.SplitWarning)
        return sg.make_splits(plots, scheme)


@pytest.mark.parametrize("name", SCHEMES)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    visit_count=st.sampled_from([2, 1]),
    radius=st.sampled_from([0.0, 0.3]),
    is_clustered=st.sampled_from([False, True]),
    has_domain=st.sampled_from([True, False]),
)
def test_no_fit_splits_what_the_users_folds_kept(
    name, seed, visit_count, radius, is_clustered, has_domain
):
    if name in ("block column", "third party", "pairs"):
        visit_count = 1
    plots = make_plots(seed, visit_count, radius, is_clustered)
    cv = make_cv(plots, name)
    kept = SCHEMES[name][1] - find_split_dependences(plots, record_fits(plots, cv)[1])
    assert kept

    search = model_selection.GridSearchCV(RecordingRegressor(), {"constant": [0.0]}, cv=2)
    _, fits = record_fits(plots, cv, search, domain=DOMAIN if has_domain else None)
    assert not kept & find_split_dependences(plots, fits)


@pytest.mark.parametrize("name", ["groups", "block column", "integer"])
def test_the_extra_folds_of_predict_keep_the_constraints(name):
    plots = make_plots()
    result, user_fits = record_fits(plots, make_cv(plots, name))
    RecordingRegressor.calls.clear()
    result.predict(plots[["row", "geometry"]].head(1), level=0.8)
    extra_fits = [pair for pair in RecordingRegressor.calls if len(pair[0]) < len(plots)]
    assert extra_fits
    assert find_split_dependences(plots, extra_fits) <= find_split_dependences(plots, user_fits)


@pytest.mark.parametrize("name", ["block column", "third party", "pairs"])
def test_saved_splits_get_the_same_fits_as_the_originals(name, tmp_path):
    plots = make_plots()
    cv = make_cv(plots, name)
    splits = sg.Splits.from_indices(plots, cv) if name == "pairs" else cv
    splits.to_file(tmp_path / "splits.parquet")
    result, fits = record_fits(plots, splits, domain=DOMAIN)
    saved, saved_fits = record_fits(
        plots, sg.read_splits(tmp_path / "splits.parquet"), domain=DOMAIN
    )
    assert saved.estimate == pytest.approx(result.estimate)
    assert len(saved_fits) == len(fits)
    assert (len(fits) == 4) == (name != "block column")
    assert "observer" not in find_split_dependences(plots, saved_fits)


def test_inner_folds_keep_the_schemes_groups_when_other_groups_are_passed():
    plots = make_plots(visit_count=2)
    search = model_selection.GridSearchCV(RecordingRegressor(), {"constant": [0.0]}, cv=2)
    cv = sg.Grouped(sg.KFold(4), by=plots["observer"].to_numpy())
    _, fits = record_fits(plots, cv, search, groups=plots["plot"])
    assert "observer" not in find_split_dependences(plots, fits)


def test_extra_folds_keep_the_users_buffer():
    plots = make_plots()
    _, fits = record_fits(plots, sg.Spatial(sg.Bootstrap(2), buffer=0.6), domain=DOMAIN)
    shapes = plots.geometry.to_numpy()
    assert len(fits) > 2
    assert all(
        shapely.distance(shapes[train, None], shapes[test]).min() > 0.6 for train, test in fits
    )


def test_leaving_out_years_on_permanent_plots_also_leaves_out_plots_for_a_domain():
    plots = make_plots(visit_count=3)
    _, fits = record_fits(plots, sg.KFold(3), groups=plots["year"], domain=DOMAIN)
    years = plots["year"].to_numpy()
    assert not any(set(years[train]) & set(years[test]) for train, test in fits)
    assert "plot" not in find_split_dependences(plots, fits[3:])
    assert sorted(np.concatenate([test for _, test in fits[3:]])) == list(range(len(plots)))
