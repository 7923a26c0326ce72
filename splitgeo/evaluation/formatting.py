"""The text and HTML reprs of Evaluation and Comparison."""

import html
import math
import textwrap
from dataclasses import dataclass

import pandas as pd

from splitgeo.base.errors import format_count
from splitgeo.base.number_format import MAX_DECIMALS, count_decimals, format_interval, format_number
from splitgeo.cross_validation.jackknife import CONFIDENCE
from splitgeo.cross_validation.scorers import Score
from splitgeo.evaluation.estimates import IntervalEstimate, ScoreEstimates
from splitgeo.evaluation.report import AccuracyMetrics
from splitgeo.splits.formatting import format_html_report

LINE_WIDTH = 100
INTERVAL_NAME = f"{CONFIDENCE:.0%} confidence interval"
#: A smaller bias, as a fraction of the mean, is printed without a direction.
MIN_RELATIVE_BIAS = 0.001
RMSE_NAME = "neg_root_mean_squared_error"

#: The title and the definition of a score, by `Score.name`.
SCORE_TERMS = {
    "r2": ("R²", "fraction of variance explained: 1 is perfect, 0 is no better than the mean"),
    RMSE_NAME: ("RMSE", "root mean squared error, in {unit}"),
    "neg_mean_absolute_error": ("MAE", "mean absolute error, in {unit}"),
    "neg_mean_squared_error": ("MSE", "mean squared error, in squared {unit}"),
    "bias": ("Bias", "predicted minus observed, in {unit}"),
    "accuracy": ("Accuracy", "fraction classified correctly"),
    "kappa": ("Kappa", "agreement beyond chance: 1 is perfect, 0 is chance"),
    "tss": ("TSS", "true skill statistic: 1 is perfect, 0 is chance"),
    "roc_auc": ("AUC", "area under the ROC curve: 1 is perfect, 0.5 is chance"),
}
METHOD_DESCRIPTIONS = {
    "pooled": "pooled over the predictions of all test rows",
    "mean over folds": "mean over folds",
    "calibrated": "test errors, calibrated to the whole area of the map",
    "within polygons": "test errors, calibrated to polygons like the training polygons",
    ".632+": ".632+ bootstrap, a weighted mean of the test and training scores",
    "out-of-bag": "out-of-bag, from the rows that each resample omits",
}


@dataclass(frozen=True, eq=False)
class ScoreReport:
    """A title, (name, value) fields, an optional table of strings, and notes."""

    title: str
    fields: list[tuple[str, str]]
    table: pd.DataFrame | None
    notes: list[str]

    def to_text(self) -> str:
        width = max(len(name) for name, _ in self.fields)
        lines = [self.title]
        for name, value in self.fields:
            label = f"  {name.ljust(width)}  "
            indent = " " * len(label)
            lines += textwrap.wrap(
                value, LINE_WIDTH, initial_indent=label, subsequent_indent=indent
            )
        sections = ["\n".join(lines)]
        if self.table is not None:
            sections.append(self.table.to_string(index_names=False))
        sections += [textwrap.fill(note, LINE_WIDTH) for note in self.notes]
        return "\n\n".join(sections)

    def to_html(self) -> str:
        fields = [(html.escape(name), value) for name, value in self.fields]
        table = "" if self.table is None else self.table.to_html(border=0, index_names=False)
        notes = [f"<p>{html.escape(note)}</p>" for note in self.notes]
        return format_html_report(html.escape(self.title), fields, table, notes)


def build_evaluation_report(
    scores: list[ScoreEstimates], metrics: AccuracyMetrics, target_name: str, notes: list[str]
) -> ScoreReport:
    """Lead with the first of `scores`. A regression also gets its RMSE and its bias."""
    first = scores[0]
    result = first.out_of_fold
    rows = [(estimates.score, get_displayed_estimate(estimates)) for estimates in scores]
    if result.target.classes is None:
        names = {estimates.score.name for estimates in scores}
        if RMSE_NAME not in names:
            rows.append((Score("rmse", "rmse"), metrics.rmse))
        if "bias" not in names:
            rows.append((Score("bias", "bias"), metrics.bias))

    fields = []
    for score, value in rows:
        description = describe_score(score, target_name)
        if math.isnan(value.estimate):
            description = "undefined for these predictions"
        elif score.name == RMSE_NAME and result.target.classes is None:
            if not math.isnan(metrics.mean_magnitude):
                description += f"; {_format_percentage(value.estimate, metrics)} of the mean"
        elif score.name == "bias":
            description = f"{_describe_bias(value, metrics)}; {description}"
        if score is not first.score:
            description = f"{format_estimate(value)}: {description}"
        fields.append((get_score_title(score), description))

    splits = format_count(len(result.state), "split")
    scored_count = max(estimates.split_count for estimates in scores)
    if scored_count < len(result.state):
        splits = f"{scored_count:,} of {splits}"
    fields.append(("model", f"{result.model_name} over {splits}: {result.state.scheme}"))
    fields.append(("method", _describe_methods(scores)))
    fields += list_sign_fields([estimates.score for estimates in scores])
    fields += list_warning_fields(first.warnings, ".notes")

    subject = "the map of" if first.method == "calibrated" else "the test predictions of"
    headline = format_estimate(rows[0][1], f"{INTERVAL_NAME} ")
    title = f"{get_score_title(first.score)} of {subject} {target_name}: {headline}"
    return ScoreReport(title, fields, None, notes)


def get_displayed_estimate(estimates: ScoreEstimates) -> IntervalEstimate:
    """Return the estimate and its interval, with an error positive under any name."""
    return IntervalEstimate(estimates.estimate, *estimates.interval).scale(
        estimates.score.metric_sign
    )


def get_score_title(score: Score) -> str:
    """Return the label that the user chose, or else a readable name without `neg_`."""
    is_scorer_repr = score.label == repr(score.scoring)
    if (score.label == score.scoring or is_scorer_repr) and score.name in SCORE_TERMS:
        return SCORE_TERMS[score.name][0]
    label = getattr(score.metric, "__name__", score.label) if is_scorer_repr else str(score.label)
    return label.removeprefix("neg_") if score.metric_sign < 0 else label


def describe_score(score: Score, target_name: str) -> str:
    """Define `score` in words or, if it is not in SCORE_TERMS, state its direction."""
    if score.name in SCORE_TERMS:
        return SCORE_TERMS[score.name][1].format(unit=f"units of {target_name}")
    return "lower is better" if score.metric_sign < 0 else "higher is better"


def format_estimate(value: IntervalEstimate, prefix: str = "") -> str:
    """Format `value` to two significant digits of its interval's width."""
    width = round(value.high - value.low, MAX_DECIMALS)
    if not math.isfinite(width):
        suffix = "" if math.isnan(value.estimate) else " (too few rows for an interval)"
        return format_number(value.estimate) + suffix
    estimate_decimals = min(count_decimals(abs(value.estimate), 2), 2)
    return format_interval(*value, max(count_decimals(width, 2), estimate_decimals), prefix)


def format_relative_bias(bias: float, metrics: AccuracyMetrics) -> str:
    """Format `bias` as in "24% too low", without the percentage if the target's mean is near 0."""
    if math.isnan(bias) or bias == 0:
        return "n/a" if math.isnan(bias) else "unbiased"
    if abs(bias) < MIN_RELATIVE_BIAS * metrics.mean_magnitude:
        return f"under {MIN_RELATIVE_BIAS:.1%} off"
    direction = "too low" if bias < 0 else "too high"
    if math.isnan(metrics.mean_magnitude):
        return direction
    return f"{_format_percentage(bias, metrics)} {direction}"


def list_sign_fields(scores: list[Score]) -> list[tuple[str, str]]:
    """Return a field that explains the sign, if the attributes and the repr differ in it."""
    if all(score.sign == score.metric_sign for score in scores):
        return []
    return [("sign", "errors are positive here; attributes keep scikit-learn's negative sign")]


def list_warning_fields(warnings: list[str], attribute: str) -> list[tuple[str, str]]:
    """Return a field that refers to `warnings`. Their text was shown when they were issued."""
    if not warnings:
        return []
    count = format_count(len(set(warnings)), "warning")
    return [("caution", f"may be unreliable: see the {count} issued, or {attribute}")]


def _describe_bias(bias: IntervalEstimate, metrics: AccuracyMetrics) -> str:
    description = f"{format_relative_bias(bias.estimate, metrics)} on average"
    if bias.estimate and bias.low <= 0 <= bias.high:
        return f"{description} (within chance)"
    return description


def _format_percentage(value: float, metrics: AccuracyMetrics) -> str:
    return f"{format_number(100 * abs(value) / metrics.mean_magnitude, 2)}%"


def _describe_methods(scores: list[ScoreEstimates]) -> str:
    """Describe the first score's method, and that of each score whose method differs."""
    first_method = scores[0].method
    descriptions = [METHOD_DESCRIPTIONS.get(first_method, first_method)]
    for estimates in scores:
        if estimates.method != first_method:
            descriptions.append(f"for {get_score_title(estimates.score)}, {estimates.method}")
    return "; ".join(descriptions)
