"""Regional totals of an evaluated model: the implementation of `Evaluation.estimate_totals`."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, warn
from splitgeo.base.options import check_fraction
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.outputs import ModelOutputs, encode_predictions, encode_target
from splitgeo.data.feature_space import FeatureSpace
from splitgeo.data.table import Table
from splitgeo.domains.areas import POINT_COUNT, sample_valid_cells
from splitgeo.geo.locations import Locations
from splitgeo.geostatistics.covariance import Sites
from splitgeo.map_accuracy.estimate import MapAccuracy
from splitgeo.map_accuracy.extra_folds import build_random_run
from splitgeo.map_accuracy.focus import find_focus_mask
from splitgeo.map_accuracy.notes import has_class_polygons
from splitgeo.map_accuracy.validation_runs import ValidationRun
from splitgeo.prediction.intervals import select_validation_runs
from splitgeo.prediction.predict import (
    LayerCalculator,
    Predictor,
    get_predictor,
    match_features,
    open_feature_bands,
    predict,
)
from splitgeo.rasters.band_features import BandFeatures
from splitgeo.rasters.grid import RasterGrid
from splitgeo.rasters.stack import BandArrays, is_rasters, open_rasters
from splitgeo.survey import columns
from splitgeo.survey.design import read_design
from splitgeo.survey.estimator import SurveyEstimator
from splitgeo.survey.model_based import RegionalModel, RegionEstimates, SiteIndex
from splitgeo.survey.region_sums import RegionSums, sum_rasters, sum_table
from splitgeo.survey.regions import RegionSource
from splitgeo.survey.totals import PlotValues, build_totals


def estimate_model_totals(
    result: OutOfFoldResult,
    map_accuracy: MapAccuracy | None,
    new: object,
    regions: object,
    level: float,
) -> pd.DataFrame:
    """Implement `Evaluation.estimate_totals`, which documents the parameters."""
    check_fraction("level", level, "Pass a fraction such as 0.95.")
    result.require_locations("estimate_totals")
    encoder = CellEncoder.from_result(result)
    sum_population = _sum_raster_map if is_rasters(new) else _sum_table_map
    source, model, sums = sum_population(result, map_accuracy, encoder, new, regions)

    rows, estimator, predicted = _read_probability_sample(result)
    target = result.target
    plots = PlotValues(
        observed=encode_target(target.y[rows], target.classes),
        predicted=predicted,
        membership=source.locate_plots(sums, result.source_table)[:, rows],
        estimator=estimator,
        classes=target.classes,
    )

    def estimate_by_model() -> RegionEstimates:
        # The last columns are the probabilities, if the classifier has any.
        predicted_means = sums.value_means[:, -plots.observed.shape[1] :]
        return model.estimate(sums.node_areas, sums.cell_counts, predicted_means, level)

    return build_totals(sums, plots, estimate_by_model, level)


@dataclass(frozen=True, eq=False)
class CellEncoder:
    """Converts features to sites, and predicted layers to the values that are summed.

    Attributes:
        space: The scaling of the model's features, without those that repeat the coordinates.
    """

    predictor: Predictor
    space: FeatureSpace

    @classmethod
    def from_result(cls, result: OutOfFoldResult) -> CellEncoder:
        predictor = get_predictor(result)
        train = pd.DataFrame(predictor.train).drop(columns=list(predictor.implicit_features.axes))
        return cls(predictor, FeatureSpace.fit(train))

    @property
    def layer_names(self) -> list[str]:
        return ["prediction", *self.predictor.probability_names]

    @property
    def value_count(self) -> int:
        classes = self.predictor.classes
        return 1 if classes is None else len(classes) + len(self.predictor.probability_names)

    def build_sites(self, features: pd.DataFrame, locations: Locations) -> Sites:
        return Sites(locations.coordinates.T, self.space.transform(features[self.space.names]))

    def encode_layers(self, layers: pd.DataFrame) -> Floats:
        """Return the prediction, or its indicators and probabilities. NaN is no prediction."""
        predicted = encode_target(layers["prediction"].to_numpy(), self.predictor.classes)
        values = np.hstack([predicted, layers[self.predictor.probability_names].to_numpy(float)])
        values[layers["prediction"].isna()] = np.nan
        return values

    def read_cells(
        self, band_features: BandFeatures, grid: RasterGrid, bands: BandArrays, xy: Floats
    ) -> tuple[pd.DataFrame, Locations]:
        """Return the features of raster cells, and their locations in the training CRS."""
        locations = self.predictor.to_training_crs(Locations(xy, grid.crs))
        assert locations is not None
        features = self.predictor.complete_features(band_features.build_table(bands), locations)
        return features, locations


def _sum_raster_map(
    result: OutOfFoldResult,
    map_accuracy: MapAccuracy | None,
    encoder: CellEncoder,
    rasters: object,
    regions: object,
) -> tuple[RegionSource, RegionalModel, RegionSums]:
    population = open_rasters(rasters).fill_missing_crs(result.source_table.required_locations.crs)
    stack, band_features = open_feature_bands(encoder.predictor, population, result.locations)
    source = RegionSource.from_argument(regions, population)

    xy, grid = sample_valid_cells(stack)
    cells = encoder.read_cells(band_features, grid, stack.sample(xy, grid.crs), xy)
    model = _fit_regional_model(result, map_accuracy, encoder, *cells)
    calculator = LayerCalculator.fit(
        result, None, encoder.layer_names, categorical_bands=band_features.categorical
    )
    function = partial(_predict_cells, encoder, calculator, model.nodes, band_features, grid)
    return (
        source,
        model,
        sum_rasters(stack, source, function, encoder.value_count, model.node_count),
    )


def _predict_cells(
    encoder: CellEncoder,
    calculator: LayerCalculator,
    nodes: SiteIndex,
    band_features: BandFeatures,
    grid: RasterGrid,
    bands: BandArrays,
    xy: Floats,
) -> tuple[Floats, Ints]:
    features, locations = encoder.read_cells(band_features, grid, bands, xy)
    values = encoder.encode_layers(calculator.compute_layers(features, locations))
    return values, nodes.find_nearest(encoder.build_sites(features, locations))


def _sum_table_map(
    result: OutOfFoldResult,
    map_accuracy: MapAccuracy | None,
    encoder: CellEncoder,
    new: object,
    regions: object,
) -> tuple[RegionSource, RegionalModel, RegionSums]:
    table = Table.from_data(new)
    locations = encoder.predictor.to_training_crs(table.locations)
    if locations is None:
        raise InputError(
            "estimate_totals needs the locations of the new data, which has no geometry.",
            "Pass a GeoDataFrame or rasters.",
        )
    source = RegionSource.from_argument(regions, table)
    layers = predict(result, None, new, layers=encoder.layer_names)
    assert isinstance(layers, pd.DataFrame)
    values = encoder.encode_layers(layers)

    features = match_features(encoder.predictor, table.data, locations)
    mapped_rows = np.flatnonzero(np.isfinite(values[:, 0]))
    rows = np.random.default_rng(0).permutation(mapped_rows)[:POINT_COUNT]
    model = _fit_regional_model(result, map_accuracy, encoder, features.iloc[rows], locations[rows])
    nodes = model.assign_nodes(encoder.build_sites(features, locations))
    return source, model, sum_table(table, source, values, nodes, model.node_count)


def _fit_regional_model(
    result: OutOfFoldResult,
    map_accuracy: MapAccuracy | None,
    encoder: CellEncoder,
    cell_features: pd.DataFrame,
    cell_locations: Locations,
) -> RegionalModel:
    """Fit to the final model's training rows, with their predictions at a map's distances."""
    target = result.target
    rows = result.unlocked_rows
    focus_mask = find_focus_mask(result.state, target, rows, cell_locations)
    if focus_mask is not None or has_class_polygons(result):
        warn(
            "The plots seem to have been chosen for their class, as presences and training "
            "polygons are. The class areas then reflect that choice, not the landscape. For "
            "unbiased areas, label a sample from draw_sample."
        )
    run = select_validation_runs(result, map_accuracy)[-1]
    predicted = _average_by_row(
        result, run.outputs, encode_predictions(run.outputs, target.classes)
    )
    locations = result.source_table.required_locations[rows]
    plots = encoder.build_sites(pd.DataFrame(encoder.predictor.train), locations)
    weighted = np.flatnonzero(target.get_weights(rows) > 0)
    return RegionalModel.fit(
        plots.take(weighted),
        encode_target(target.y[rows[weighted]], target.classes),
        predicted[rows[weighted]],
        encoder.build_sites(cell_features, cell_locations),
    )


def _read_probability_sample(
    result: OutOfFoldResult,
) -> tuple[Ints, SurveyEstimator | None, Floats | None]:
    """Return the plots' rows and, for a whole probability sample, its estimator and predictions."""
    rows = result.unlocked_rows
    data = result.source_table.data
    if not all(name in data for name in columns.DESIGN_COLUMNS):
        return rows, None, None
    frame = data.to_frame()
    if not frame[columns.TOTAL_SAMPLE_SIZE].eq(len(rows)).all() or len(rows) < len(frame):
        warn(
            f"The model was fitted on {len(rows):,} rows, which are not exactly the sample that "
            "was drawn, so the totals are model-based. For model-assisted totals, evaluate the "
            "whole sample, or pass the map to splitgeo.estimate_totals."
        )
        return rows, None, None
    outputs = _predict_with_random_folds(result)
    predicted = _average_by_row(
        result, outputs, encode_target(outputs.predicted, result.target.classes)
    )
    if np.isnan(predicted).any():
        return rows, None, None
    design = read_design(frame, None, None, finite_population=False)
    rows = design.select_rows(list(predicted.T), "error")
    return rows, design.build_estimator(rows), predicted[rows]


def _predict_with_random_folds(result: OutOfFoldResult) -> ModelOutputs:
    """Return out-of-fold predictions whose errors resemble the map's, for a probability sample."""
    state = result.state
    user_run = ValidationRun.from_out_of_fold(result)
    tests_all_rows = np.isin(result.unlocked_rows, result.outputs.rows).all()
    if tests_all_rows and state.layout.blocking is None and "NNDM" not in state.scheme:
        return result.outputs
    random_run = build_random_run(user_run, result.unlocked_rows)
    run = (None if random_run is None else random_run.fit(result.spec, None)) or user_run
    return ModelOutputs.concatenate([fold.outputs for fold in run.folds])


def _average_by_row(result: OutOfFoldResult, outputs: ModelOutputs, values: Floats) -> Floats:
    """Return the mean of `values` for each row of the source table, or NaN if it has none."""
    means = pd.DataFrame(values).groupby(outputs.rows).mean()
    return means.reindex(range(result.source_table.n_rows)).to_numpy()
