import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import KFold, cross_val_predict

import splitgeo as sg
from splitgeo.datasets import make_forest

PREDICTORS = ["elevation", "temperature", "precipitation", "slope", "greenness"]


@pytest.mark.parametrize("sampling", ["regular", "random", "clustered"])
@pytest.mark.parametrize("n_plots", [1, 503])
def test_each_plot_is_one_row_at_a_unique_location(sampling, n_plots):
    plots = make_forest(n_plots, sampling=sampling)
    assert len(plots) == plots["plot_id"].nunique() == plots.geometry.nunique() == n_plots
    assert plots.crs.axis_info[0].unit_name == "metre"
    assert plots.notna().all(axis=None)
    assert plots["forested"].equals(plots["biomass"] > 0)
    assert plots["forested"].equals(plots["forest_type"] != "non-forest")


def test_samplings_differ_in_spacing():
    nearest = {}
    for sampling in "regular", "random", "clustered":
        xy = make_forest(400, sampling=sampling).get_coordinates()
        nearest[sampling] = KDTree(xy).query(xy, 2)[0][:, 1]
    np.testing.assert_allclose(nearest["regular"], 5000)
    assert nearest["random"].mean() == pytest.approx(2500, rel=0.1)
    assert nearest["clustered"].mean() < 800


def test_the_seed_alone_fixes_the_landscape():
    coarse, fine = (make_forest(n, sampling="regular") for n in (100, 900))
    distance, nearest_rows = KDTree(fine.get_coordinates()).query(coarse.get_coordinates())
    assert distance.max() < 1e-6
    columns = [*PREDICTORS, "stand"]
    np.testing.assert_allclose(coarse[columns], fine[columns].iloc[nearest_rows])
    assert make_forest(100, sampling="regular").equals(coarse)
    other = make_forest(100, sampling="regular", random_state=1)
    assert not np.allclose(other["elevation"], coarse["elevation"])


def test_remeasured_plots_keep_their_location():
    visits = make_forest(50, n_visits=3).groupby("plot_id")
    assert (visits.size() == 3).all()
    assert (visits[["geometry", "stand"]].nunique() == 1).all(axis=None)
    assert (visits["year"].diff().dropna() == 5).all()


def test_random_folds_are_optimistic_only_on_clustered_samples():
    truth = make_forest(4900, sampling="regular")
    ratio = {}
    model = ExtraTreesRegressor(30, random_state=0)
    for sampling in "random", "clustered":
        plots = make_forest(1000, sampling=sampling)
        X = plots[PREDICTORS]
        y = plots["biomass"]
        predicted = cross_val_predict(model, X, y, cv=KFold(5, shuffle=True, random_state=0))
        true_error = rmse(truth["biomass"], model.fit(X, y).predict(truth[PREDICTORS]))
        ratio[sampling] = rmse(y, predicted) / true_error
    assert ratio["random"] == pytest.approx(1, abs=0.1)
    assert ratio["clustered"] < 0.7


@pytest.mark.parametrize(
    "options", [{"n_plots": 0}, {"n_plots": 10**9}, {"sampling": "grid"}, {"n_visits": 1.5}]
)
def test_invalid_options_raise(options):
    with pytest.raises(sg.InputError):
        make_forest(**options)
