"""The result of `evaluate`: out-of-fold predictions, and the estimates made from them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd
from sklearn.base import BaseEstimator

from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.options import check_choice
from splitgeo.cross_validation.nested_cv import format_fallback_warning
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.evaluation import breakdowns
from splitgeo.evaluation.estimates import ScoreEstimates
from splitgeo.evaluation.formatting import ScoreReport, build_evaluation_report
from splitgeo.evaluation.importance import FeatureGroups, compute_permutation_importance
from splitgeo.evaluation.report import AccuracyMetrics
from splitgeo.geo.lengths import Length
from splitgeo.geostatistics.variogram import Variogram
from splitgeo.map_accuracy.estimate import MapAccuracy

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes

    from splitgeo.plotting.basemap import Basemap


class Evaluation:
    """A model's cross-validated scores under a scheme.

    Each score is a number for one scorer, and a Series indexed by scorer for a list or dict of
    them. "rmse" and "mae" are positive, and scikit-learn's `neg_*` scores keep their sign.

    See also:
        `evaluate`, `compare`.
    """

    def __init__(
        self,
        out_of_fold: OutOfFoldResult,
        map_accuracy: MapAccuracy | None,
        is_multimetric: bool,
        final_test: Callable[[], Evaluation] | None = None,
    ) -> None:
        self._out_of_fold = out_of_fold
        self._map_accuracy = map_accuracy
        self._is_multimetric = is_multimetric
        self._final_test = final_test
        self._target_name = out_of_fold.target.name or "y"
        self._metrics = AccuracyMetrics(out_of_fold, map_accuracy)
        self._scores = {
            score.label: ScoreEstimates(out_of_fold, score, map_accuracy)
            for score in out_of_fold.spec.scores
        }
        # Computed now, so that `evaluate` itself raises for an undefined score.
        self._estimate = self._collect_values(lambda score: score.estimate)

    @property
    def estimate(self) -> Any:
        """The best estimate of the model's score on new data, computed by `estimate_method`."""
        return self._estimate

    @property
    def estimate_method(self) -> Any:
        """How `estimate` was made.

        It is "pooled", "calibrated", "within polygons", "mean over folds", ".632+" or "out-of-bag".
        """
        return self._collect(lambda score: score.method)

    @property
    def interval(self) -> Any:
        """A 95% confidence interval for `estimate`: (low, high), or a DataFrame for many scores.

        A spatial block jackknife accounts for autocorrelation.
        """
        intervals = {label: score.reported[1:] for label, score in self._scores.items()}
        if self._is_multimetric:
            return pd.DataFrame.from_dict(intervals, "index", columns=["low", "high"])
        return self._get_score(None).reported[1:]

    @property
    def notes(self) -> list[str]:
        """The warnings about the estimate and the folds, then the notes in the printout."""
        fallback_warnings = map(format_fallback_warning, self._out_of_fold.fallback_estimators)
        return [*self._get_score(None).warnings, *fallback_warnings, *self._list_notes()]

    @property
    def pooled(self) -> Any:
        """The score of all out-of-fold predictions together, in which each row counts once.

        It is biased for a ranking score, and is NaN for a callable that needs the fitted model.
        """
        return self._collect_values(lambda score: score.pooled)

    @property
    def fold_scores(self) -> Any:
        """The score in each split, NaN where undefined: a Series, or a DataFrame for several."""
        table = self._fold_score_table
        return table if self._is_multimetric else table.iloc[:, 0]

    @property
    def apparent(self) -> Any:
        """The score of `model` on the rows that it was fitted on."""
        return self._collect_values(lambda score: score.apparent)

    @property
    def point632(self) -> Any:
        """A bootstrap's .632 estimate."""
        return self._collect_values(lambda score: score.point632)

    @property
    def point632_plus(self) -> Any:
        """A bootstrap's .632+ estimate, which allows for overfitting."""
        return self._collect_values(lambda score: score.point632_plus)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each out-of-fold prediction, in the data's order and on its index.

        The columns are `row` (positional), `split`, `observed`, `predicted`, and `residual` or a
        `probability: <class>` for each class. With locations it is a GeoDataFrame.
        """
        return self._out_of_fold.to_frame()

    @property
    def best_params(self) -> pd.DataFrame:
        """The parameters that nested searches selected, with a row for each split."""
        return pd.DataFrame(
            [fold.best_params for fold in self._out_of_fold.folds], self._split_index
        )

    @property
    def confusion(self) -> pd.DataFrame:
        """A classifier's out-of-fold confusion matrix, with observed classes as rows.

        Each row counts once, or as its sample weight. `.plot()` draws it.
        """
        return breakdowns.build_confusion_table(self._out_of_fold)

    def report(self) -> pd.DataFrame:
        """Tabulate the standard accuracy metrics, whatever `scoring` was, from stored predictions.

        With `domain=` they describe the map. An undefined metric is NaN.

        Returns:
            A table of each `estimate`, and the `low` and `high` bounds of its 95% confidence
            interval. A regression has the rows `bias` (predicted minus observed), `mae`, `rmse`,
            `relative_rmse` (a fraction of the observed mean) and `r2`. A classifier's table is
            indexed by metric and class: `("accuracy", "all")`, then `users_accuracy` (precision)
            and `producers_accuracy` (recall) for each class.
        """
        return self._metrics.table.copy()

    def importance(
        self,
        features: FeatureGroups | None = None,
        *,
        score: str | None = None,
        n_repeats: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """Compute how much the score worsens when each feature is permuted (Brenning 2012).

        Each split's model predicts its test rows again. Nothing is refitted, unless the models
        were too large to keep: over 1 GB in all.

        Args:
            features: The names to permute, by default all. A nested list, or each list in a dict,
                is permuted jointly, as correlated features and coordinates should be.
            score: Which of several scores to use. By default, the first.
            n_repeats: The number of permutations. By default, ten, or fewer for many rows.
            random_state: The seed.
            n_jobs: The number of splits that joblib processes in parallel.

        Returns:
            A table indexed by feature, in descending order: `importance`, and the `low` and `high`
            bounds of its 95% confidence interval. `.plot()` draws it.
        """
        return compute_permutation_importance(
            self._out_of_fold,
            self._get_score(score).score,
            features,
            n_repeats,
            random_state,
            n_jobs,
        )

    def by_scale(self, sizes: Length | Sequence[Length] | None = None) -> pd.DataFrame:
        """Score the mean observed and predicted values in hexagons (Riemann et al. 2010).

        Args:
            sizes: The hexagons' widths, such as ["10 km", "50 km"]. By default, round values
                up to a quarter of the extent.

        Returns:
            A table indexed by size: each score, `cells` and `rows_per_cell`. A classifier's score
            is `agreement`, the overlap of a cell's observed and predicted class fractions.
            `.plot()` draws it.
        """
        return breakdowns.compute_scores_by_scale(self._out_of_fold, sizes)

    def autocorrelation(self) -> Variogram:
        """Compute the variogram of the residuals. Its `range` is their autocorrelation range."""
        return breakdowns.compute_residual_variogram(self._out_of_fold)

    @property
    def model(self) -> BaseEstimator:
        """The model, fitted on the rows that the splits train or score on, at first use.

        It never sees a locked test set.
        """
        return self._out_of_fold.model

    def predict(
        self,
        new: object,
        *,
        layers: str | Sequence[str] | None = None,
        clip: object = None,
        weights: object = None,
        level: float = 0.9,
        target_range: tuple[float, float] | None = None,
        path: str | PathLike[str] | None = None,
        overwrite: bool = False,
        nodata: float | Mapping[str, float] | None = None,
    ) -> pd.DataFrame | xarray.Dataset:
        """Predict with prediction intervals, the expected error and the area of applicability.

        Args:
            new: A table or rasters that contain the model's features, which are matched by name.
                A number in a dict of rasters is a constant band, as in `[rasters, {"year": 2020}]`.
                Features that repeat the coordinates or are constant in training may be omitted.
            layers: The name or names of the layers to compute, such as "prediction". By default,
                all. A classifier's "prediction" alone is written to `path` as an integer band with
                a color table and category names.
            clip: Polygons outside which nothing is predicted: a GeoDataFrame, a GeoSeries, a file,
                or a shapely geometry in the CRS of `new`. Rasters are cropped to their bounds.
            weights: Each feature's importance in `dissimilarity` and `applicable`, as for
                `applicability`: the table from `importance`, for example.
            level: The fraction of target values that `lower` and `upper` should enclose.
            target_range: The minimum and maximum that the target can take, such as (0, 100) or
                (0, math.inf). `lower` and `upper` stay within it.
            path: A GeoTIFF to write as well, for rasters.
            overwrite: Whether to replace an existing file at `path`.
            nodata: A fill value that the rasters do not declare, or a dict of them by band name.

        Returns:
            A table on the index of a table, or an xarray Dataset on the grid of rasters.
        """
        from splitgeo.prediction.predict import predict
        from splitgeo.rasters.stack import apply_nodata

        return predict(
            self._out_of_fold,
            self._map_accuracy,
            apply_nodata(new, nodata),
            layers=layers,
            clip=clip,
            weights=weights,
            level=level,
            target_range=target_range,
            path=path,
            overwrite=overwrite,
        )

    def estimate_totals(
        self, new: object, regions: object = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Estimate each region's mean and total, or class areas, with confidence intervals.

        If the split data is a whole sample from `draw_sample`, the estimate is model-assisted in
        regions with enough plots. Otherwise it is model-based. Both correct the map's bias.

        Args:
            new: The population: rasters or a table with locations, as for `predict`.
            regions: Polygons, or the name of a band or column of `new`. None is the whole map.
            level: The confidence level.

        Returns:
            The table of `splitgeo.estimate_totals`: a row for each region, or region and class.
        """
        from splitgeo.survey.model_totals import estimate_model_totals

        return estimate_model_totals(self._out_of_fold, self._map_accuracy, new, regions, level)

    def on_test_rows(self) -> Evaluation:
        """For a three-way split: fit on the training and validation rows, and score the test rows.

        Call it once, after model selection is complete.
        """
        if self._final_test is None:
            raise InputError(
                "These splits have no validation rows, so their test rows were scored already.",
                "To score the locked test set after resplit, evaluate with the outer split.",
            )
        return self._final_test()

    def plot(
        self,
        kind: str = "auto",
        *,
        score: str | None = None,
        ax: Axes | None = None,
        basemap: Basemap = False,
    ) -> Axes:
        """Draw the errors, and return the axes.

        Args:
            kind: "distance" plots the error against distance to the training data, "map" maps each
                row's error, and "folds" shows each split's score. "observed" plots observed against
                predicted values, or a classifier's confusion matrix. "auto" takes "distance" with a
                domain, else "map" with locations, else "folds".
            score: Which of several scores to show. By default, the first.
            ax: The matplotlib axes to draw on.
            basemap: For "map", True for web tiles underneath, or a provider, URL or raster file.
        """
        from splitgeo.map_accuracy.error_chart import plot_error_by_distance
        from splitgeo.plotting.diagnostic_charts import draw_fold_scores

        check_choice("kind", kind, ("auto", "distance", "map", "folds", "observed"))
        estimates = self._get_score(score)
        if kind == "observed":
            return self._plot_observed(ax)
        if kind == "distance" or (kind == "auto" and self._map_accuracy is not None):
            return plot_error_by_distance(
                self._out_of_fold, self._map_accuracy, estimates.score, ax
            )
        if kind == "map" or (kind == "auto" and self._out_of_fold.locations is not None):
            return self._plot_error_map(ax, basemap)
        label = estimates.score.label
        fold_scores = self._fold_score_table[label].to_numpy()
        estimate = estimates.score.sign * estimates.estimate
        return draw_fold_scores(self._split_index, fold_scores, estimate, label, ax)

    def __repr__(self) -> str:
        return self._build_report().to_text()

    def _repr_html_(self) -> str:
        return self._build_report().to_html()

    def _plot_observed(self, ax: Axes | None) -> Axes:
        from splitgeo.plotting.decision_charts import draw_confusion
        from splitgeo.plotting.observed_chart import draw_observed_values
        from splitgeo.plotting.style import escape_text

        target = self._out_of_fold.target
        outputs = self._out_of_fold.outputs
        name = self._target_name
        if target.classes is None:
            return draw_observed_values(target.y[outputs.rows], outputs.predicted, name, ax)
        ax = draw_confusion(self.confusion, ax)
        ax.set(xlabel=escape_text(f"Predicted {name}"), ylabel=escape_text(f"Observed {name}"))
        return ax

    def _plot_error_map(self, ax: Axes | None, basemap: Basemap) -> Axes:
        from splitgeo.plotting.canvas import draw_misclassification_map, draw_value_map

        locations = self._out_of_fold.require_locations('plot("map")')
        errors = self._out_of_fold.compute_errors()
        if self._out_of_fold.target.classes is not None:
            return draw_misclassification_map(locations, errors, ax=ax, basemap=basemap)
        label = f"Observed − predicted {self._target_name}"
        return draw_value_map(locations, errors, label=label, ax=ax, basemap=basemap, center=0)

    def _build_report(self) -> ScoreReport:
        scores = list(self._scores.values())
        return build_evaluation_report(scores, self._metrics, self._target_name, self._list_notes())

    def _list_notes(self) -> list[str]:
        """List the notes other than the warnings."""
        state = self._out_of_fold.state
        spec = self._out_of_fold.spec
        notes = []
        first_split = next(state.iter_partitions())
        if len(first_split.validation):
            validation_rows = format_count(len(first_split.validation), "validation row")
            test_rows = format_count(len(first_split.test), "test row")
            notes.append(
                f"These scores are of the {validation_rows}. The {test_rows} stayed locked: once "
                "every choice is made, .on_test_rows() scores them."
            )
        for label, estimates in self._scores.items():
            if estimates.split_count < len(state):
                condition = "hold every class" if estimates.score.is_ranking else "give it a value"
                notes.append(
                    f"{label} is the mean over the {estimates.split_count:,} of {len(state):,} "
                    f"splits whose test rows {condition}. It excludes the rows of the other splits."
                )
        if spec.withheld_columns:
            names = format_values(spec.withheld_columns, 25)
            notes.append(f"These columns of X were withheld from the model: {names}.")
        if spec.nested_cv is not None:
            notes += spec.nested_cv.list_notes(spec.model)
        if self._map_accuracy is not None:
            notes += self._map_accuracy.notes
        return notes

    def _collect(self, get_value: Callable[[ScoreEstimates], object]) -> Any:
        """Return one value for a single scorer, or a Series for a list or dict of scorers."""
        if self._is_multimetric:
            return pd.Series({label: get_value(score) for label, score in self._scores.items()})
        return get_value(self._get_score(None))

    def _collect_values(self, get_value: Callable[[ScoreEstimates], float]) -> Any:
        """Like `_collect`, for values of the scores, which get their public sign."""
        return self._collect(lambda estimates: estimates.score.sign * get_value(estimates))

    def _get_score(self, label: str | None) -> ScoreEstimates:
        """Return the estimates of the score with this label, or of the first score."""
        if label is None:
            return next(iter(self._scores.values()))
        check_choice("score", label, self._scores)
        return self._scores[label]

    @property
    def _split_index(self) -> pd.Index:
        return pd.Index(list(self._out_of_fold.state.split_indices), name="split")

    @cached_property
    def _fold_score_table(self) -> pd.DataFrame:
        columns = {
            label: estimates.score.sign * estimates.fold_scores
            for label, estimates in self._scores.items()
        }
        return pd.DataFrame(columns, self._split_index)
