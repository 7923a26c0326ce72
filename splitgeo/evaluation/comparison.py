"""Comparing several models on the same folds, or one model under several schemes."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import (
    InputError,
    InputTypeError,
    deduplicate_warnings,
    format_count,
    format_values,
)
from splitgeo.base.number_format import format_number
from splitgeo.core.partition import Partition, restrict_partition
from splitgeo.cross_validation.inputs import EvaluationData
from splitgeo.cross_validation.leakage import measure_location_leakage, validate_locations
from splitgeo.cross_validation.out_of_fold import require_state_locations
from splitgeo.cross_validation.scorers import Scoring
from splitgeo.data.strata import find_focus_rows
from splitgeo.domains.domain import compute_prediction_distances
from splitgeo.evaluation import formatting
from splitgeo.evaluation.estimates import IntervalEstimate, ScoreEstimates
from splitgeo.evaluation.evaluate import evaluate_specs
from splitgeo.evaluation.paired_comparison import (
    Differences,
    compute_differences,
    describe_differences,
    find_best_model,
)
from splitgeo.evaluation.result import Evaluation
from splitgeo.spatial.split_distances import iter_training_distances
from splitgeo.split_state import SplitState

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DIFFERENCE_COLUMNS = ("difference", "difference_low", "difference_high")
COLUMN_DESCRIPTIONS = {
    "difference": "from the best model on the same folds",
    "Bias": "predicted minus observed, on average, and as a percentage of the observed mean",
    "uncalibrated": "the folds' score, before its calibration to the map",
    "distance": "median distance from a test row to the nearest training row",
}


@deduplicate_warnings()
def compare(
    models: BaseEstimator | Mapping[Hashable, BaseEstimator],
    X: object,
    y: object,
    *,
    cv: object,
    scoring: Scoring | None = None,
    groups: object = None,
    geometry: object = None,
    domain: object = None,
    focus: object = None,
    sample_weight: object = None,
    params: dict[str, object] | None = None,
    allow_leakage: bool = False,
    n_jobs: int | None = None,
) -> Comparison:
    """Score several models on the same folds, or a model under several schemes, or both.

    Models are compared by paired differences, with a spatial block jackknife. Schemes are compared
    by the distance from their test rows to their training rows (Ploton et al. 2020).

    Args:
        models: A model, or a dict of them.
        X: As for `evaluate`.
        y: As for `evaluate`.
        cv: As for `evaluate`, or a dict of such values.
        scoring: As for `evaluate`. Of several scores, the first is compared.
        groups: As for `evaluate`.
        geometry: As for `evaluate`.
        domain: As for `evaluate`. It also identifies the scheme that tests at the map's distance.
        focus: The one class whose distances count, such as the presences. The domain then only
            marks the map's distance from that class, and the scores are not calibrated.
        sample_weight: As for `evaluate`.
        params: As for `evaluate`. Every model gets them.
        allow_leakage: As for `evaluate`. Among a dict of schemes, one that trains on its test
            rows' locations is always allowed, and is marked in the table.
        n_jobs: As for `evaluate`.

    See also:
        `evaluate`, whose result each entry is.

    Examples:
        >>> import splitgeo as sg
        >>> from sklearn.dummy import DummyRegressor
        >>> from sklearn.linear_model import Ridge
        >>> plots = sg.datasets.make_forest(200)[["greenness", "biomass", "geometry"]]
        >>> compare({"mean": DummyRegressor(), "ridge": Ridge()}, plots, "biomass", cv=5).best
        'ridge'
    """
    arguments = {"model": models, "cv": cv}
    levels = [name for name, value in arguments.items() if isinstance(value, Mapping)]
    if not levels or isinstance(models, list | tuple):
        raise InputTypeError(
            "compare needs a dict of models, a dict of schemes, or both.",
            'Name them, as in {"ridge": Ridge(), "forest": RandomForestRegressor()}. For one model '
            "and one scheme, use evaluate.",
        )
    models = _to_dict(models, "models")
    inputs = {
        name: EvaluationData.from_arguments(
            X, y, scheme, groups, geometry, sample_weight, allow_leakage
        )
        for name, scheme in _to_dict(cv, "cv").items()
    }
    if "cv" not in levels and not allow_leakage:
        validate_locations(inputs[None].state)
    # Validate every combination before the first fit.
    specs = {
        name: [data.build_fit_spec(model, scoring, params) for model in models.values()]
        for name, data in inputs.items()
    }
    if len({is_classifier(model) for model in models.values()}) > 1:
        raise InputError(
            "The models mix classifiers and regressors, whose scores cannot be compared.",
            "Call compare separately for each type.",
        )
    focus_rows = {name: find_focus_rows(data.table.y, focus) for name, data in inputs.items()}
    domain_distances = {
        name: _compute_focus_distance(inputs[name].state, rows, domain)
        for name, rows in focus_rows.items()
        if rows is not None and domain is not None
    }
    scored_domain = domain if focus is None else None
    evaluations = {}
    for name, data in inputs.items():
        results = evaluate_specs(data, specs[name], scoring, params, scored_domain, n_jobs)
        evaluations[name] = dict(zip(models, results, strict=True))
        map_accuracy = results[0]._get_score(None).map_accuracy
        if map_accuracy is not None:
            domain_distances[name] = float(np.median(map_accuracy.domain_distances))
    return Comparison(evaluations, levels, focus_rows, domain_distances)


class Comparison(Mapping[Hashable, Evaluation]):
    """An `Evaluation` for each key: a model's name, a scheme's, or the pair (model, scheme).

    See also:
        `compare`, `Evaluation`.
    """

    def __init__(
        self,
        evaluations: dict[Hashable, dict[Hashable, Evaluation]],
        levels: list[str],
        focus_rows: dict[Hashable, Ints | None],
        domain_distances: dict[Hashable, float],
    ) -> None:
        # Each dict argument is keyed by scheme. An argument of `compare` that is no dict has the
        # key None, and is absent from `levels`.
        self._levels = levels
        self._focus_rows = focus_rows
        self._domain_distances = domain_distances
        self._schemes = list(evaluations)
        self._models = list(evaluations[self._schemes[0]])
        self._pairs = [(model, scheme) for model in self._models for scheme in self._schemes]
        self._evaluations = {
            self._make_key(model, scheme): evaluations[scheme][model]
            for model, scheme in self._pairs
        }
        self._scores = {
            scheme: {model: result._get_score(None) for model, result in results.items()}
            for scheme, results in evaluations.items()
        }

    def __getitem__(self, key: Hashable) -> Evaluation:
        if key not in self._evaluations:
            raise KeyError(f"{key!r} is not one of {format_values(self, 10)}.")
        return self._evaluations[key]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._evaluations)

    def __len__(self) -> int:
        return len(self._evaluations)

    def __repr__(self) -> str:
        return self._build_report().to_text()

    def _repr_html_(self) -> str:
        return self._build_report().to_html()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each key.

        The columns are `estimate`, the `low` and `high` bounds of its 95% confidence interval, and
        the `median_distance` from a test row to the nearest training row. A dict of models adds the
        `difference` from the best model under the same scheme, `difference_low` and
        `difference_high`. A dict of schemes with a domain adds `uncalibrated`, the folds' score.
        If a plain scheme trains on the locations of over 10% of its test rows, `leaks` marks it.
        """
        records = []
        for model, scheme in self._pairs:
            estimates = self._scores[scheme][model]
            sign = estimates.score.sign
            row = estimates.reported._asdict()
            row["median_distance"] = self._test_distances[scheme]
            if "cv" in self._levels and estimates.map_accuracy is not None:
                row["uncalibrated"] = sign * estimates.cv_estimate
            if self._leakage:
                row["leaks"] = scheme in self._leakage
            if "model" in self._levels:
                difference = self._differences[scheme][model].scale(sign)
                row |= dict(zip(DIFFERENCE_COLUMNS, difference, strict=True))
            records.append(row)
        if len(self._levels) == 2:
            index = pd.MultiIndex.from_tuples(self._pairs, names=self._levels)
        else:
            index = pd.Index(list(self), name=self._levels[0], tupleize_cols=False)
        return pd.DataFrame(records, index)

    @property
    def best(self) -> Hashable:
        """The key with the highest score, the lowest error, or the bias nearest to 0.

        With a domain, only the scheme whose test distance is nearest to the domain's is eligible,
        since under another a better score means only an easier test. A scheme that the table marks
        in `leaks` is chosen only if all are marked.
        """
        scheme = self._find_best_scheme()
        return self._make_key(find_best_model(self._scores[scheme]), scheme)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the models' intervals or, for schemes, the score against the test distance.

        Args:
            ax: The matplotlib axes to draw on.
        """
        from splitgeo.plotting.decision_charts import draw_models, draw_schemes

        first_scheme = self._schemes[0]
        reference = self._get_best_score(first_scheme)
        label = reference.score.label
        if "cv" not in self._levels or np.isnan(list(self._test_distances.values())).any():
            return draw_models(self.table, label, ax)
        curves: dict[Hashable, dict[Hashable, tuple[float, float, float, float]]] = {}
        for model, scheme in self._pairs:
            estimates = self._scores[scheme][model]
            name = model if "model" in self._levels else estimates.out_of_fold.model_name
            value = IntervalEstimate(estimates.cv_estimate, *estimates.cv_interval)
            point = (self._test_distances[scheme], *value.scale(estimates.score.sign))
            curves.setdefault(name, {})[scheme] = point
        locations = reference.out_of_fold.locations
        in_meters = locations is not None and locations.crs is not None
        return draw_schemes(curves, self._domain_distances.get(first_scheme), label, in_meters, ax)

    @cached_property
    def _differences(self) -> dict[Hashable, Differences]:
        return {scheme: compute_differences(models) for scheme, models in self._scores.items()}

    @cached_property
    def _test_distances(self) -> dict[Hashable, float]:
        return {
            scheme: _compute_test_distance(self._get_state(scheme), self._focus_rows[scheme])
            for scheme in self._schemes
        }

    @cached_property
    def _leakage(self) -> dict[Hashable, float]:
        """For each scheme that leaks, the fraction of test rows at a training location."""
        fractions = {
            scheme: measure_location_leakage(self._get_state(scheme)) for scheme in self._schemes
        }
        return {scheme: fraction for scheme, fraction in fractions.items() if fraction is not None}

    def _get_state(self, scheme: Hashable) -> SplitState:
        return self._get_best_score(scheme).out_of_fold.state

    def _get_best_score(self, scheme: Hashable) -> ScoreEstimates:
        models = self._scores[scheme]
        return models[find_best_model(models)]

    def _find_best_scheme(self) -> Hashable:
        def rank_scheme(scheme: Hashable) -> float:
            if scheme not in self._domain_distances:
                estimates = self._get_best_score(scheme)
                return estimates.score.compute_rank_key(estimates.estimate)
            test_distance = self._test_distances[scheme] + 1e-12
            domain_distance = self._domain_distances[scheme] + 1e-12
            return -abs(np.log(test_distance / domain_distance))

        candidates = [scheme for scheme in self._schemes if scheme not in self._leakage]
        return max(candidates or self._schemes, key=rank_scheme)

    def _make_key(self, model: Hashable, scheme: Hashable) -> Hashable:
        if len(self._levels) == 2:
            return model, scheme
        return model if "model" in self._levels else scheme

    def _build_report(self) -> formatting.ScoreReport:
        reference = self._get_best_score(self._schemes[0])
        models = reference.out_of_fold.model_name
        if "model" in self._levels:
            models = format_count(len(self._models), "model")
        schemes = reference.out_of_fold.state.scheme
        if "cv" in self._levels:
            schemes = format_count(len(self._schemes), "scheme")
        target_name = next(iter(self.values()))._target_name
        score_title = formatting.get_score_title(reference.score)
        subject = "the map of " if reference.method == "calibrated" else ""
        title = f"{score_title} for {subject}{target_name}, of {models} under {schemes}"

        rows = [self._format_row(model, scheme) for model, scheme in self._pairs]
        table = pd.DataFrame(rows, self.table.index).fillna("n/a")
        descriptions = {score_title: formatting.describe_score(reference.score, target_name)}
        fields = [
            (column, (COLUMN_DESCRIPTIONS | descriptions)[column]) for column in table.columns
        ]
        fields.append(("intervals", f"{formatting.INTERVAL_NAME}s, in parentheses"))
        fields += formatting.list_sign_fields([reference.score])
        warnings = [
            warning
            for model, scheme in self._pairs
            for warning in self._scores[scheme][model].warnings
        ]
        fields += formatting.list_warning_fields(warnings, "each entry's .notes")

        notes = [
            f"{self._get_state(scheme).scheme} leaks: {fraction:.0%} of its test rows share a "
            "location with a training row, so its score is not that of new locations."
            for scheme, fraction in self._leakage.items()
        ]
        if len(self._models) > 1:
            for scheme, differences in self._differences.items():
                prefix = f"Under {scheme!r}: " if "cv" in self._levels else ""
                notes.append(prefix + describe_differences(self._scores[scheme], differences))
        if "cv" in self._levels:
            notes.append(self._describe_schemes())
        notes += self._merge_messages([result._list_notes() for result in self.values()])
        return formatting.ScoreReport(title, fields, table, notes)

    def _format_row(self, model: Hashable, scheme: Hashable) -> dict[str, str]:
        """Format one row of the repr's table, with errors positive and distances in their unit."""
        estimates = self._scores[scheme][model]
        score = estimates.score
        result = estimates.out_of_fold
        value = formatting.get_displayed_estimate(estimates)
        score_title = formatting.get_score_title(score)
        row = {score_title: formatting.format_estimate(value)}
        if len(self._models) > 1:
            difference = self._differences[scheme][model].scale(score.metric_sign)
            is_best = estimates is self._get_best_score(scheme)
            row["difference"] = "best" if is_best else formatting.format_estimate(difference)
        if result.target.classes is None:
            metrics = self[self._make_key(model, scheme)]._metrics
            bias = metrics.bias.estimate
            column = score_title if score.is_signed else "Bias"
            bias_text = row[column] if score.is_signed else format_number(bias)
            row[column] = f"{bias_text}, {formatting.format_relative_bias(bias, metrics)}"
        if "cv" in self._levels and estimates.map_accuracy is not None:
            row["uncalibrated"] = format_number(score.metric_sign * estimates.cv_estimate)
        if result.locations is not None and not np.isnan(self._test_distances[scheme]):
            row["distance"] = result.locations.format(self._test_distances[scheme])
        return row

    def _merge_messages(self, messages_by_key: list[list[str]]) -> list[str]:
        """Deduplicate messages. One that applies to only some keys is prefixed with them."""
        keys_by_message: dict[str, list[Hashable]] = {}
        for key, messages in zip(self, messages_by_key, strict=True):
            for message in messages:
                keys_by_message.setdefault(message, []).append(key)
        return [
            message if len(keys) == len(self) else f"{format_values(keys)}: {message}"
            for message, keys in keys_by_message.items()
        ]

    def _describe_schemes(self) -> str:
        first_scheme = self._schemes[0]
        if first_scheme not in self._domain_distances:
            return (
                "A better score under one scheme means an easier test, not a better scheme. Pass "
                "domain= to see which tests at the distances at which the map will predict."
            )
        out_of_fold = self._get_best_score(first_scheme).out_of_fold
        locations = out_of_fold.require_locations("domain=")
        has_focus = self._focus_rows[first_scheme] is not None
        best_scheme = self._find_best_scheme()
        domain_distance = locations.format(self._domain_distances[first_scheme])
        test_distance = locations.format(self._test_distances[best_scheme])
        sample = "a sample of the focus class" if has_focus else "a sample"
        description = (
            f"Half of the domain lies within {domain_distance} of {sample}. {best_scheme!r} tests "
            f"nearest to that, at {test_distance}."
        )
        classes = out_of_fold.target.classes
        if not has_focus and classes is not None and len(classes) == 2:
            description += " If one class is only background, pass the other as focus=."
        return description


def _compute_focus_distance(state: SplitState, focus_rows: Ints, domain: object) -> float:
    """Compute the median distance from the domain to the nearest unlocked row of `focus_rows`."""
    locations = require_state_locations(state, "domain=")
    rows = np.intersect1d(focus_rows, state.fit_rows)
    return float(np.median(compute_prediction_distances(domain, locations, rows)))


def _compute_test_distance(state: SplitState, focus_rows: Ints | None) -> float:
    """Compute the median distance from a test row to the nearest training row, or NaN."""

    def iterate_partitions() -> Iterator[Partition]:
        for partition in map(state.get_source_partition, state.split_indices):
            if focus_rows is not None:
                partition = restrict_partition(partition, focus_rows)
            if partition.n_train and len(partition.scored):
                yield partition

    locations = state.source_table.locations
    test_sets = [partition.scored for partition in iterate_partitions()]
    if locations is None or not test_sets:
        return np.nan
    if focus_rows is not None:
        locations = locations[focus_rows]
    rows = np.concatenate(test_sets)
    distances = np.concatenate(list(iter_training_distances(locations, iterate_partitions())))
    totals = np.bincount(rows, distances)
    counts = np.bincount(rows)
    return float(np.median(totals[counts > 0] / counts[counts > 0]))


def _to_dict(value: object, argument: str) -> dict[Hashable, Any]:
    if not isinstance(value, Mapping):
        return {None: value}
    if not value:
        raise InputError(f"{argument} is an empty dict.", "Pass at least one entry.")
    return dict(value)
