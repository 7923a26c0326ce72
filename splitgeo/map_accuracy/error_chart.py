"""The chart of error against distance to the training data."""

from matplotlib.axes import Axes

from splitgeo.base.arrays import Floats
from splitgeo.cross_validation.losses import LOSSES
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.scorers import Score
from splitgeo.map_accuracy.estimate import MapAccuracy, get_loss_score
from splitgeo.map_accuracy.validation_runs import ValidationRun
from splitgeo.plotting.diagnostic_charts import draw_error_by_distance
from splitgeo.plotting.style import format_score_axis

AXIS_LABELS = {"accuracy": "Error rate", "r2": "Root mean squared error"}
RUN_LABELS = ("Cross-validation folds", "Extra folds")


def plot_error_by_distance(
    result: OutOfFoldResult, map_accuracy: MapAccuracy | None, score: Score, ax: Axes | None
) -> Axes:
    """Plot the folds' errors and, if `map_accuracy` is given, the errors expected in the domain.

    A `score` with no per-row loss is shown as the error rate or the mean squared error.
    """
    locations = result.require_locations('plot("distance")')
    target = result.target
    if not score.is_per_row:
        score = get_loss_score(result)
    conversion = LOSSES[score.name].conversion

    if map_accuracy is None:
        runs = [ValidationRun.from_out_of_fold(result)]
        domain_series = None
    else:
        runs = map_accuracy.validation_runs
        cell_losses = _compute_cell_losses(map_accuracy, score, conversion)
        domain_series = map_accuracy.domain_distances, cell_losses

    fold_series = {}
    for run_label, run in zip(RUN_LABELS, runs, strict=False):
        losses = score.compute_row_losses(target.y[run.outputs.rows], run.outputs, target)
        fold_series[run_label] = run.distances, losses, run.outputs.compute_weights(target)

    power = 0.5 if conversion in ("root", "explained") else 1
    label = AXIS_LABELS.get(score.name) or format_score_axis(score.name)[1]
    in_meters = locations.crs is not None
    return draw_error_by_distance(fold_series, domain_series, power, label, in_meters, ax)


def _compute_cell_losses(map_accuracy: MapAccuracy, score: Score, conversion: str) -> Floats:
    """Return each cell's expected loss, scaled so that the mean equals the domain's estimate."""
    mean_loss = map_accuracy.mean_loss
    if score.label and conversion in ("negate", "root"):
        power = 2 if conversion == "root" else 1
        mean_loss = abs(map_accuracy.scores[score.label].estimate) ** power
    estimator = map_accuracy.score_estimator
    losses = estimator.cell_distribution.compute_losses(score) ** estimator.shift_factor
    return losses * mean_loss / (losses.mean() or 1)
