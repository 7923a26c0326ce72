"""Cross-validating a model under any scheme."""

from functools import partial

from sklearn.base import BaseEstimator

from splitgeo.cross_validation.fitting import FitSpec
from splitgeo.cross_validation.inputs import EvaluationData
from splitgeo.cross_validation.leakage import validate_locations
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.scorers import Scoring
from splitgeo.evaluation.result import Evaluation
from splitgeo.map_accuracy.estimate import MapAccuracyEstimator


def evaluate(
    model: BaseEstimator,
    X: object,
    y: object,
    *,
    cv: object,
    scoring: Scoring | None = None,
    groups: object = None,
    geometry: object = None,
    domain: object = None,
    sample_weight: object = None,
    params: dict[str, object] | None = None,
    allow_leakage: bool = False,
    n_jobs: int | None = None,
) -> Evaluation:
    """Fit a model on each split, and estimate its score on new data.

    Args:
        model: A scikit-learn classifier or regressor. Any nested search, stack or encoder
            without a splitter gets inner folds with the outer blocks, buffer, groups and time
            order.
        X: The features. A geometry column is withheld from models that accept only numbers. If
            the splits have a locked test set, X may include or omit its rows.
        y: The target: an array, or the name of a column, which is then not a feature.
        cv: `Splits`, a `Split`, any splitter, a number of folds, or (train, test) pairs. A
            number keeps rows at one location in one fold, and drops training shapes that overlap
            a test shape.
        scoring: "rmse", "mae", "bias", "kappa", "tss", a scikit-learn scorer or its name, or a list
            or dict of them. By default, accuracy or R². "rmse" and "mae" are positive, and "bias"
            is the mean of predicted minus observed.
        groups: As for `make_splits`. By default, those stored in `Splits`.
        geometry: As for `make_splits`. By default, those stored in `Splits`.
        domain: Where predictions will be made, as for `KNNDM`. The estimate is then the
            accuracy of a map of that domain. If it contains X's features, as columns or bands, they
            are used too. If the test distances differ from the map's, 10 more fits are made.
        sample_weight: A weight for each row, used in fitting and in scoring.
        params: Further arguments to `fit`. Those with a value for each row are split too.
            An `eval_set`, `X_val` or the like must contain no test rows.
        allow_leakage: Score the model even though a plain `KFold`, `Holdout` or `Bootstrap`
            trains on the locations of over 10% of its test rows, `params` contains test rows, or
            a column of X is the target. Each is otherwise an error.
        n_jobs: The number of fits that joblib runs in parallel.

    See also:
        `compare`, for several models or schemes.

    Examples:
        >>> import splitgeo as sg
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
        >>> round(evaluate(LinearRegression(), X, y, cv=sg.LeaveOneOut()).estimate, 9)
        1.0
    """
    data = EvaluationData.from_arguments(X, y, cv, groups, geometry, sample_weight, allow_leakage)
    if not allow_leakage:
        validate_locations(data.state)
    spec = data.build_fit_spec(model, scoring, params)
    return evaluate_specs(data, [spec], scoring, params, domain, n_jobs)[0]


def evaluate_specs(
    data: EvaluationData,
    specs: list[FitSpec],
    scoring: Scoring | None,
    params: dict[str, object] | None,
    domain: object,
    n_jobs: int | None,
) -> list[Evaluation]:
    """Cross-validate each of `specs`, which `data` built from `scoring` and `params`."""
    estimator = None if domain is None else MapAccuracyEstimator(data.state, domain)
    is_multimetric = isinstance(scoring, list | tuple | set | dict)
    evaluations = []
    for spec in specs:
        out_of_fold = OutOfFoldResult.from_fits(data.state, spec, n_jobs)
        map_accuracy = None if estimator is None else estimator.estimate(out_of_fold, n_jobs)
        final_test = None
        if data.is_three_way:
            arguments = (data, spec.model, scoring, params, domain, n_jobs)
            final_test = partial(_evaluate_test_rows, *arguments)
        evaluation = Evaluation(out_of_fold, map_accuracy, is_multimetric, final_test)
        evaluations.append(evaluation)
    return evaluations


def _evaluate_test_rows(
    data: EvaluationData,
    model: BaseEstimator,
    scoring: Scoring | None,
    params: dict[str, object] | None,
    domain: object,
    n_jobs: int | None,
) -> Evaluation:
    """Evaluate `model` on the locked test rows of a three-way split."""
    data = data.unlock_test_rows()
    spec = data.build_fit_spec(model, scoring, params)
    return evaluate_specs(data, [spec], scoring, params, domain, n_jobs)[0]
