"""Reports, printouts and the score names whose errors are positive. All data is simulated."""

import pickle
import re
import warnings

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import RadiusNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import splitgeo as sg
from splitgeo.base.number_format import format_number

EXPONENT_PATTERN = re.compile(r"\de[-+]\d")
CV = KFold(4, shuffle=True, random_state=0)


def simulate_plots(row_count, seed=0):
    """Return points with a lognormal target, which a model of logarithms predicts 27% too low."""
    rng = np.random.default_rng(seed)
    height, noise = rng.normal(size=(2, row_count))
    biomass = 1e6 * np.exp(0.5 * height + rng.normal(0, 0.8, row_count))
    points = gpd.points_from_xy(*rng.uniform(0, 3e5, (2, row_count)), crs=32610)
    return gpd.GeoDataFrame({"height": height, "noise": noise, "biomass": biomass}, geometry=points)


PLOTS = simulate_plots(300)
X = PLOTS[["height", "noise"]]
Y = PLOTS["biomass"]
STANDS = pd.qcut(Y, [0, 0.5, 0.8, 1], labels=["open", "young", "old"]).astype(str).rename("stand")
LOG_MODEL = TransformedTargetRegressor(LinearRegression(), func=np.log, inverse_func=np.exp)


def evaluate_plots(model=LOG_MODEL, y=Y, cv=CV, **options):
    return sg.evaluate(model, X, y, cv=cv, geometry=PLOTS.geometry, **options)


def compute_metrics(y, predicted, weights=None):
    rmse = metrics.root_mean_squared_error(y, predicted, sample_weight=weights)
    return {
        "bias": np.average(predicted - y, weights=weights),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
        "rmse": rmse,
        "relative_rmse": rmse / np.average(y, weights=weights),
        "r2": metrics.r2_score(y, predicted, sample_weight=weights),
    }


def format_one_line(result):
    return " ".join(repr(result).split())


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, len(Y))])
def test_regression_report_equals_scikit_learn_without_a_fit(weights, monkeypatch):
    # The label "rmse" names another score, which the report must not reuse.
    result = evaluate_plots(
        Ridge(),
        scoring={"rmse": "neg_max_error"} if weights is None else "r2",
        sample_weight=weights,
    )
    predicted = cross_val_predict(Ridge(), X, Y, cv=CV, params={"sample_weight": weights})
    monkeypatch.setattr(Ridge, "fit", None)
    report = result.report()
    assert report["estimate"].to_dict() == pytest.approx(compute_metrics(Y, predicted, weights))
    assert list(report) == ["estimate", "low", "high"]
    assert (report["low"] < report["estimate"]).all()
    assert (report["estimate"] < report["high"]).all()


@pytest.mark.parametrize("y", [STANDS, STANDS == "old", STANDS.str.len()])
def test_class_report_equals_scikit_learn(y):
    result = evaluate_plots(GaussianNB(), y, scoring="kappa")
    predicted = cross_val_predict(GaussianNB(), X, y, cv=CV)
    assert result.estimate == pytest.approx(metrics.cohen_kappa_score(y, predicted))
    report = result.report()
    precision, recall, _, _ = metrics.precision_recall_fscore_support(y, predicted, average=None)
    assert report["estimate"].tolist() == pytest.approx(
        [np.mean(y == predicted), *precision, *recall]
    )
    assert report.loc["users_accuracy"].index.tolist() == sorted(set(y))
    assert ((report["low"] >= 0) & (report["low"] < report["high"]) & (report["high"] <= 1)).all()


def test_class_interval_depends_on_the_row_count_of_the_class():
    y = np.arange(300) % 50 == 0
    features = 10 * y[:, None] + X[["noise"]]
    report = sg.evaluate(GaussianNB(), features, y, cv=CV).report()
    assert report.loc["producers_accuracy"]["low"].tolist() == pytest.approx(
        [1 - 3 / 294, 1 - 3 / 6]
    )


def test_undefined_metrics_are_nan():
    report = evaluate_plots(DummyClassifier(), STANDS).report()
    assert report.loc["users_accuracy"]["estimate"].isna().tolist() == [True, False, True]
    centered = evaluate_plots(Ridge(), Y - Y.mean())
    assert centered.report()["estimate"].isna().tolist() == [False, False, False, True, False]
    assert "% too" not in repr(centered)


def test_report_with_a_domain_covers_the_true_map_errors():
    cells = simulate_plots(20_000, seed=1)
    domain = cells.drop(columns="biomass")
    result = evaluate_plots(domain=domain, scoring=["rmse", "bias"])
    report = result.report()
    expected = pd.Series(compute_metrics(cells["biomass"], result.model.predict(cells[list(X)])))
    assert expected.between(report["low"], report["high"]).all()
    pd.testing.assert_frame_equal(
        report.loc[["rmse", "bias"], ["low", "high"]], result.interval, check_names=False
    )
    assert report.loc["rmse", "estimate"] == result.estimate["rmse"] != result.pooled["rmse"]
    assert repr(result).startswith("RMSE of the map of biomass: ")
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize(
    ("name", "negated"),
    [("rmse", "neg_root_mean_squared_error"), ("mae", "neg_mean_absolute_error")],
)
def test_positive_errors_mirror_negated_scores(name, negated):
    result = evaluate_plots(Ridge(), cv=sg.Bootstrap(8), scoring=[name, negated])
    for attribute in ("estimate", "pooled", "apparent", "point632", "point632_plus"):
        values = getattr(result, attribute)
        assert values[name] == -values[negated] > 0
    for table in (result.fold_scores, result.by_scale("80 km")):
        np.testing.assert_array_equal(table[name], -table[negated])
    np.testing.assert_array_equal(result.interval.loc[name], -result.interval.loc[negated][::-1])
    importance = result.importance(score=name)
    pd.testing.assert_frame_equal(importance, result.importance(score=negated))
    assert importance.plot().get_xlabel().startswith("Increase in")
    plotted = result.plot("folds").lines[0].get_ydata()
    np.testing.assert_array_equal(plotted, result.fold_scores[name])


def test_compare_prefers_the_lowest_error():
    search = GridSearchCV(Ridge(), {"alpha": [1, 1e9]})
    models = {"zero": DummyRegressor(strategy="constant", constant=0), "search": search}
    positive = sg.compare(models, X, Y, cv=CV, scoring="rmse")
    negated = sg.compare(models, X, Y, cv=CV, scoring="neg_root_mean_squared_error")
    assert positive.best == "search"
    assert (positive["search"].best_params["alpha"] == 1).all()
    row = positive.table.loc["zero"]
    assert row["estimate"] == pytest.approx(np.sqrt(np.mean(Y**2)))
    assert 0 < row["difference_low"] < row["difference"] < row["difference_high"]
    assert row["difference_low"] == -negated.table.loc["zero", "difference_high"]
    assert "'search' is better than 'zero'" in repr(positive)
    assert repr(positive).split("\n\n")[1] == repr(negated).split("\n\n")[1]


def test_compare_prefers_the_bias_nearest_to_zero():
    offsets = {"far below": -3e6, "below": -1.01e6, "above": 1e6, "far above": 3e6}
    models = {
        name: DummyRegressor(strategy="constant", constant=Y.mean() + offset)
        for name, offset in offsets.items()
    }
    comparison = sg.compare(models, X, Y, cv=CV, scoring="bias")
    assert comparison.table["estimate"].to_dict() == pytest.approx(offsets)
    assert comparison.best == "above"
    assert "from 'below'. It is better than 'far below', 'far above'." in format_one_line(
        comparison
    )


def test_bias_of_single_rows_bootstraps_and_permutations():
    single_rows = sg.evaluate(DummyRegressor(), X[:9], Y[:9], cv=sg.LeaveOneOut(), scoring="bias")
    np.testing.assert_allclose(single_rows.fold_scores, (Y[:9].sum() - Y[:9]) / 8 - Y[:9])
    result = evaluate_plots(cv=sg.Bootstrap(8), scoring="bias")
    expected = -result.predictions.groupby("row")["residual"].mean().mean()
    assert result.estimate == pytest.approx(expected)
    importance = result.importance()
    assert (importance["low"] < 0).all()  # Permutation does not change the mean prediction.
    assert (importance["high"] > 0).all()


@pytest.mark.parametrize(
    ("model", "y", "scoring", "message"),
    [
        (GaussianNB(), STANDS, "bias", "needs a numeric target"),
        (GaussianNB(), STANDS, "rmse", "needs a numeric target"),
        (Ridge(), Y, "kappa", "is for classifiers"),
        (Ridge(), Y, "RMSE", "Did you mean 'rmse'"),
    ],
)
def test_unsuitable_score_raises(model, y, scoring, message):
    with pytest.raises(ValueError, match=message):
        evaluate_plots(model, y, scoring=scoring)


@pytest.mark.parametrize("scoring", [None, "neg_root_mean_squared_error", "bias"])
def test_printout_has_one_r2_a_positive_rmse_and_the_bias(scoring):
    result = evaluate_plots(scoring=scoring)
    expected = compute_metrics(Y, cross_val_predict(LOG_MODEL, X, Y, cv=CV))
    assert "95% confidence interval" in repr(result).splitlines()[0]
    for text in (format_one_line(result), result._repr_html_()):
        assert f" {expected['rmse']:,.0f} (" in text
        assert f" {expected['bias']:,.0f} (" in text
        assert f"{-expected['bias'] / Y.mean():.0%} too low on average;" in text
        assert "in units of biomass" in text
        assert text.count(f"{expected['r2']:.2f} (") == (scoring is None)
        assert not EXPONENT_PATTERN.search(text)


def test_printout_escapes_names_and_handles_degenerate_data():
    result = evaluate_plots(y=Y.rename("<img>"), scoring={"<img>": "mae"})
    assert "<img>" not in result._repr_html_()
    constant = sg.evaluate(DummyRegressor(), X, np.zeros(len(X)), cv=3)
    assert "unbiased" in repr(constant)
    assert constant.report().loc["rmse"].tolist() == pytest.approx([0, 0, 0])
    assert "0 (0 to 0)" in repr(constant)
    one_row = sg.evaluate(Ridge(), X, Y, cv=[(np.arange(1, 300), np.array([0]))], scoring="mae")
    assert "too few rows for an interval" in repr(one_row)


@pytest.mark.filterwarnings("ignore:One or more samples have no neighbors")
def test_printout_accepts_missing_predictions_that_the_scorer_accepts():
    scorer = metrics.make_scorer(lambda y, predicted: -np.nanmean(np.abs(y - predicted)))
    result = evaluate_plots(RadiusNeighborsRegressor(0.3), scoring=scorer)
    assert "RMSE n/a: undefined" in format_one_line(result)
    assert result.report().isna().all(axis=None)
    assert (
        len(result.plot("observed").lines[0].get_xdata()) == result.predictions["predicted"].count()
    )


def test_compare_issues_each_warning_once_and_does_not_print_it():
    models = {"ridge": Ridge(), "log": LOG_MODEL}
    domain = PLOTS.drop(columns="biomass").assign(height=PLOTS["height"] + 50)
    with warnings.catch_warnings(record=True, action="always") as caught:
        comparison = sg.compare(models, X, Y, cv=CV, geometry=PLOTS.geometry, domain=domain)
    messages = [str(warning.message) for warning in caught]
    assert len(set(messages)) == len(messages) > 0
    for result in (comparison, comparison["log"]):
        assert "may be unreliable" in repr(result)
        assert not any(message in format_one_line(result) for message in messages)
    assert messages[0] in comparison["log"].notes


def test_no_repr_has_an_exponent_or_an_undefined_symbol():
    schemes = {"random": CV, "blocks": sg.Spatial(sg.KFold(3), blocks=sg.HexGrid("150 km"))}
    splits = sg.make_splits(PLOTS, sg.KFold(3, stratify=True), y="biomass")
    results = [
        sg.compare(
            Ridge(), X, Y, cv=schemes, geometry=PLOTS.geometry, scoring="neg_mean_squared_error"
        ),
        splits,
        sg.audit(splits, domain=PLOTS.total_bounds * 3),
        sg.autocorrelation_range(PLOTS, "biomass"),
        sg.bootstrap_interval(Y, np.var, n_resamples=50),
    ]
    for result in results:
        text = repr(result) + getattr(result, "_repr_html_", str)()
        assert not EXPONENT_PATTERN.search(text)
        assert not re.search(r"\bW\b|neg_", text)


@given(st.floats(1e-9, 1e18), st.sampled_from([-1, 1]))
def test_formatted_number_keeps_three_digits_without_an_exponent(magnitude, sign):
    text = format_number(sign * magnitude)
    assert "e" not in text
    assert float(text.replace(",", "")) == pytest.approx(sign * magnitude, rel=0.0051, abs=0)


def test_observed_plot_has_every_prediction_on_equal_axes():
    ax = evaluate_plots().plot("observed")
    points, diagonal = ax.lines
    expected = np.column_stack([cross_val_predict(LOG_MODEL, X, Y, cv=CV), Y])
    np.testing.assert_allclose(np.unique(points.get_xydata(), axis=0), np.unique(expected, axis=0))
    assert (
        ax.get_xlim() == ax.get_ylim() == tuple(diagonal.get_xdata()) == tuple(diagonal.get_ydata())
    )
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Predicted biomass", "Observed biomass")


def test_observed_plot_counts_many_rows_in_hexagons():
    plots = simulate_plots(5000)
    ax = sg.evaluate(Ridge(), plots[list(X)], plots["biomass"], cv=CV).plot("observed")
    assert ax.collections[0].get_array().sum() == len(plots)


def test_observed_plot_of_classes_is_the_confusion_matrix():
    ax = evaluate_plots(GaussianNB(), STANDS).plot("observed")
    expected = metrics.confusion_matrix(STANDS, cross_val_predict(GaussianNB(), X, STANDS, cv=CV))
    assert [int(text.get_text()) for text in ax.texts] == expected.ravel().tolist()
    assert ax.get_ylabel() == "Observed stand"


@pytest.mark.parametrize("target", [np.full(len(X), 5.0), np.where(X["noise"] > 0, 2.0, 6.0)])
def test_a_map_without_test_errors_has_the_folds_interval(target):
    plots = PLOTS[["geometry"]].assign(code=10 * target + X["height"])
    model = DecisionTreeRegressor(random_state=0)
    domain = plots.set_geometry(plots.translate(5000, 5000))
    result = sg.evaluate(model, plots, target, cv=CV, domain=domain, scoring="rmse")
    assert (result.estimate, *result.interval) == pytest.approx((0, 0, 0))


def test_a_class_that_is_never_predicted_has_a_producers_accuracy_of_zero():
    labels = np.where(np.arange(len(X)) < 3, "rare", "common")
    plots = PLOTS.drop(columns="biomass")
    domain = simulate_plots(300, seed=1)
    result = sg.evaluate(DummyClassifier(), plots, labels, cv=CV, domain=domain)
    assert result.report().loc[("producers_accuracy", "rare"), "estimate"] == 0
