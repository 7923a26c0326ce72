"""Predictions for new data, with prediction intervals, expected errors and applicability."""

import threading
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError, format_values, warn
from splitgeo.base.options import check_fraction
from splitgeo.base.progress import track_progress
from splitgeo.base.values import describe_rows
from splitgeo.cross_validation.model_input import (
    ImplicitFeatures,
    ModelInput,
    predict_supported_rows,
)
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.outputs import Classes, ModelOutputs
from splitgeo.data.containers import Container, take_rows, to_container
from splitgeo.data.feature_space import FeatureSpace
from splitgeo.data.table import Table
from splitgeo.data.training_classes import TrainingClasses
from splitgeo.diagnostics.dissimilarity import INDEX_MEASURES, DissimilarityModel
from splitgeo.geo.crs import transform
from splitgeo.geo.locations import Locations
from splitgeo.map_accuracy.estimate import MapAccuracy
from splitgeo.prediction.applicability import validate_features
from splitgeo.prediction.clipping import crop_rasters, find_rows_inside
from splitgeo.prediction.feature_weights import select_feature_weights
from splitgeo.prediction.forests import cache_probabilities, is_forest
from splitgeo.prediction.intervals import ErrorModel
from splitgeo.prediction.targets import UNSEEN_CLASS, select_feature_bands
from splitgeo.rasters.band_features import BandFeatures
from splitgeo.rasters.cellwise import CellwiseMapper
from splitgeo.rasters.grid import RasterGrid
from splitgeo.rasters.layers import MAX_PALETTE_CODE, OutputLayer, validate_geotiff_path
from splitgeo.rasters.stack import (
    SET_CRS_HINT,
    BandArrays,
    Rasters,
    RasterStack,
    is_rasters,
    open_rasters,
)

if TYPE_CHECKING:
    import xarray as xr

DEFAULT_LEVEL = 0.9
#: It is small because a kernel method's memory is the batch size times its training rows.
BATCH_SIZE = 16_384
#: A forest needs little memory per cell, and each call has a fixed cost for every tree.
FOREST_BATCH_SIZE = 65_536
#: Cost policy: of more test rows, a sample of this size sets the threshold of `applicable`.
THRESHOLD_SAMPLE_SIZE = 10_000
#: The name of the counter of rows or cells that the model rejects.
UNPREDICTED = "unpredicted"
#: Integers up to this are exact in a map's float32 bands.
MAX_EXACT_CODE = 2**24
#: The layers that need the error model.
ERROR_LAYERS = ("lower", "upper", "expected_error")
#: A user's model may not be thread-safe. It has its own `n_jobs` for parallelism.
_MODEL_LOCK = threading.Lock()
_PREDICTOR_CACHE: WeakKeyDictionary[OutOfFoldResult, Predictor] = WeakKeyDictionary()
_DISSIMILARITY_CACHE: WeakKeyDictionary[OutOfFoldResult, DissimilarityModel] = WeakKeyDictionary()
_ERROR_MODEL_CACHE: WeakKeyDictionary[OutOfFoldResult, ErrorModel] = WeakKeyDictionary()


def predict(
    result: OutOfFoldResult,
    map_accuracy: MapAccuracy | None,
    new: object,
    *,
    level: float = DEFAULT_LEVEL,
    path: str | PathLike[str] | None = None,
    layers: str | Sequence[str] | None = None,
    clip: object = None,
    weights: object = None,
    target_range: tuple[float, float] | None = None,
    overwrite: bool = False,
) -> pd.DataFrame | xr.Dataset:
    """Implement `Evaluation.predict`, which documents the parameters."""
    check_fraction("level", level, "Pass a fraction such as 0.9.")
    if result.spec.has_precomputed_kernel:
        raise InputError(
            "The model takes a precomputed kernel, so new data has no features to compare.",
            "Call result.model.predict on the kernel of the new data.",
        )
    if path is not None and not is_rasters(new):
        raise InputError(
            "path names a GeoTIFF, but the new data is a table.",
            "Omit path, and save the table that is returned.",
        )
    output_path = None if path is None else validate_geotiff_path(path, overwrite)
    predictor = get_predictor(result)
    names = predictor.select_layers(layers)
    # It may fit more folds, so it is called after the new data and `clip` have been validated.
    build_calculator = partial(
        LayerCalculator.fit, result, map_accuracy, names, weights, level, target_range
    )
    if not is_rasters(new):
        table = Table.from_data(new)
        is_inside = None if clip is None else find_rows_inside(clip, table.locations)
        return _predict_table(build_calculator(), table, is_inside)

    stack, band_features = open_feature_bands(predictor, new, result.locations)
    compute_mask = None
    if clip is not None:
        stack, footprints = crop_rasters(clip, stack)
        compute_mask = footprints.compute_mask
    calculator = build_calculator(band_features.categorical)
    has_palette = output_path is not None and names == ["prediction"]
    prediction_layer = _build_prediction_layer(predictor.classes, has_palette)
    bands = [prediction_layer if name == "prediction" else OutputLayer(name) for name in names]
    mapper = CellwiseMapper(
        stack.grid,
        [replace(band, target_name=result.target.name) for band in bands],
        partial(_predict_cells, calculator, stack.grid, band_features, prediction_layer),
        FOREST_BATCH_SIZE if is_forest(predictor.model) else BATCH_SIZE,
        counters=(UNSEEN_CLASS, UNPREDICTED),
        report_counts=partial(calculator.training_classes.warn_unseen, "cell"),
        compute_mask=compute_mask,
    )
    if output_path is None:
        return mapper.compute_dataset(stack)
    return mapper.write(stack, output_path, overwrite)


@dataclass(frozen=True, eq=False)
class Predictor:
    """An evaluation's final model and its features. It is picklable and thread-safe.

    Attributes:
        train: The training values of the features that the model reads.
        reference_location: One training location, which carries their CRS and distance metric.
    """

    model: BaseEstimator
    model_input: ModelInput
    train: pd.DataFrame | np.ndarray
    space: FeatureSpace
    implicit_features: ImplicitFeatures
    classes: Classes
    reference_location: Locations | None

    @classmethod
    def from_result(cls, result: OutOfFoldResult) -> Predictor:
        rows = result.unlocked_rows
        model_input = ModelInput.from_models(result.model, result.spec.X)
        train = model_input.select_features(take_rows(result.spec.X, rows))
        xy = None
        reference_location = None
        if result.locations is not None:
            xy = result.locations.xy[rows]
            reference_location = result.locations.replace_source(result.locations.xy[:1])
        # Unnamed features are matched by position, so new data may omit none.
        named_features = pd.DataFrame(train if model_input.is_named else train[:, :0])
        return cls(
            model=result.model,
            model_input=model_input,
            train=train,
            space=FeatureSpace.fit(train),
            implicit_features=ImplicitFeatures.from_table(named_features, xy),
            classes=result.target.classes,
            reference_location=reference_location,
        )

    @cached_property
    def probability_names(self) -> list[str]:
        if self.classes is None or not hasattr(self.model, "predict_proba"):
            return []
        return [f"probability: {label}" for label in self.classes]

    def select_layers(self, layers: str | Sequence[str] | None) -> list[str]:
        """Validate `layers`, and return the distinct names in its order. None selects all."""
        distribution_names = ["lower", "upper"] if self.classes is None else self.probability_names
        valid_names = ["prediction", *distribution_names, "expected_error", *INDEX_MEASURES]
        if layers is None:
            return valid_names
        names = list(layers) if pd.api.types.is_list_like(layers) else [layers]
        unknown_names = [name for name in names if name not in valid_names]
        if unknown_names or not names:
            problem = f"has the unknown {format_values(unknown_names)}" if names else "is empty"
            raise InputError(
                f"layers {problem}.",
                f"Choose from {format_values(valid_names, len(valid_names))}.",
            )
        return list(dict.fromkeys(map(str, names)))

    def complete_features(self, table: pd.DataFrame, locations: Locations | None) -> pd.DataFrame:
        """Return the model's features from `table`, adding the implicit ones that it omits."""
        return self.space.align_features(self.implicit_features.add_missing(table, locations))

    def to_training_crs(self, locations: Locations | None) -> Locations | None:
        """Return `locations` in the training CRS, or None if either data has no locations."""
        reference = self.reference_location
        if locations is None or reference is None:
            return None
        if locations.crs is None or locations.crs == reference.crs:
            return reference.replace_source(locations.source)
        if reference.crs is None:
            raise InputError(
                "The new data has a CRS, but the training data has none to transform it to.",
                SET_CRS_HINT,
            )
        return reference.replace_source(transform(locations.xy, locations.crs, reference.crs))


@dataclass(frozen=True, eq=False)
class LayerCalculator:
    """Computes the layers `names` for one `predict` call. It is picklable and thread-safe.

    A model is None if no layer in `names` needs it.

    Attributes:
        dissimilarity: The unweighted index, which is a covariate of `error_model`.
        applicability: The index for INDEX_MEASURES. Without weights, it is `dissimilarity`.
        training_classes: The classes of every categorical feature.
        weighted_classes: Those of the features with a positive weight in `applicability`.
        sklearn_config: The caller's. It is thread-local, so worker threads do not inherit it.
    """

    predictor: Predictor
    names: list[str]
    dissimilarity: DissimilarityModel | None
    applicability: DissimilarityModel | None
    error_model: ErrorModel | None
    training_classes: TrainingClasses
    weighted_classes: TrainingClasses
    level: float
    target_range: tuple[float, float] | None
    sklearn_config: dict[str, Any]

    @classmethod
    def fit(
        cls,
        result: OutOfFoldResult,
        map_accuracy: MapAccuracy | None,
        names: list[str],
        weights: object = None,
        level: float = DEFAULT_LEVEL,
        target_range: tuple[float, float] | None = None,
        categorical_bands: Collection[Hashable] = (),
    ) -> LayerCalculator:
        predictor = get_predictor(result)
        categorical = [*predictor.model_input.categorical, *categorical_bands]
        train = pd.DataFrame(predictor.train)
        training_classes = TrainingClasses.from_table(train, predictor.space, categorical)
        weighted_classes = training_classes
        applicability = None
        if not set(names).isdisjoint(INDEX_MEASURES):
            applicability = _get_dissimilarity(result, weights)
            weighted_classes = applicability.get_training_classes(categorical)
        dissimilarity = None
        error_model = None
        if not set(names).isdisjoint(ERROR_LAYERS):
            dissimilarity = _get_dissimilarity(result)
            error_model = _get_error_model(result, map_accuracy)
            error_model.validate_options(level, target_range)  # A lazy map would raise too late.
        return cls(
            predictor=predictor,
            names=names,
            dissimilarity=dissimilarity,
            applicability=applicability,
            error_model=error_model,
            training_classes=training_classes,
            weighted_classes=weighted_classes,
            level=level,
            target_range=target_range,
            sklearn_config=get_config(),
        )

    def transform_locations(self, locations: Locations | None) -> Locations | None:
        """Return `locations` in the training CRS, or None if no layer depends on them."""
        predictor = self.predictor
        is_model_input = predictor.implicit_features.axes or predictor.model_input.geometry
        if self.error_model is None and not is_model_input:
            return None
        return predictor.to_training_crs(locations)

    def compute_layers(
        self, features: pd.DataFrame, locations: Locations | None, array: Container | None = None
    ) -> pd.DataFrame:
        """Return the layers and counters of rows that have every feature, on a RangeIndex.

        A row that the model rejects for an unseen class has only `dissimilarity` and `applicable`.
        `array`, if given, is passed to the model in place of `features`.
        """
        has_unseen_class = self.weighted_classes.label_unseen(features) > 0
        measures = {}
        if self.applicability is not None:
            measures = self.applicability.compute_measures(features, self.names, has_unseen_class)
        layers = pd.DataFrame()
        is_unpredicted = np.zeros(len(features), dtype=bool)
        if not set(self.names) <= set(INDEX_MEASURES):
            outputs = self._predict_outputs(features, locations, array)
            if outputs is not None:
                layers = self._compute_model_layers(outputs, features, locations, measures)
            is_unpredicted[:] = True
            is_unpredicted[layers.index] = False
        layers = layers.reindex(index=range(len(features)), columns=self.names)
        counters = {UNSEEN_CLASS: has_unseen_class | is_unpredicted, UNPREDICTED: is_unpredicted}
        return layers.assign(**measures, **counters)

    def _predict_outputs(
        self, features: pd.DataFrame, locations: Locations | None, array: Container | None
    ) -> ModelOutputs | None:
        predictor = self.predictor
        # Without classes, `from_model` does not call `predict_proba`.
        classes = None if set(self.names) <= {"prediction", *INDEX_MEASURES} else predictor.classes

        def predict_rows(rows: Ints) -> ModelOutputs:
            if array is None:
                row_locations = _take_locations(locations, rows)
                X = predictor.model_input.build_input(features.iloc[rows], row_locations)
            else:
                X = array.take(rows).original
            model = predictor.model if classes is None else cache_probabilities(predictor.model)
            with _MODEL_LOCK, config_context(**self.sklearn_config):
                return ModelOutputs.from_model(model, X, rows, classes, with_decisions=False)

        return predict_supported_rows(predict_rows, self.training_classes.label_unseen(features))

    def _compute_model_layers(
        self,
        outputs: ModelOutputs,
        features: pd.DataFrame,
        locations: Locations | None,
        measures: dict[str, np.ndarray],
    ) -> pd.DataFrame:
        """Return the layers that depend on the model's outputs, indexed by `outputs.rows`."""
        rows = outputs.rows
        layers = {"prediction": outputs.predicted}
        if outputs.probabilities is not None:
            names = self.predictor.probability_names
            layers |= dict(zip(names, outputs.probabilities.T, strict=True))
        if self.error_model is not None and self.dissimilarity is not None:
            if self.dissimilarity is self.applicability:
                index = measures["dissimilarity"]
            else:
                index = self.dissimilarity.compute_index(features)
            layers |= self.error_model.compute_layers(
                outputs,
                _take_locations(locations, rows),
                index[rows],
                self.level,
                self.target_range,
            )
        return pd.DataFrame(layers, rows)


def get_predictor(result: OutOfFoldResult) -> Predictor:
    if result not in _PREDICTOR_CACHE:
        _PREDICTOR_CACHE[result] = Predictor.from_result(result)
    return _PREDICTOR_CACHE[result]


def _get_dissimilarity(result: OutOfFoldResult, weights: object = None) -> DissimilarityModel:
    """Return the dissimilarity model of `result` with `weights`. The unweighted one is cached."""
    predictor = get_predictor(result)
    rows = result.unlocked_rows
    fit_model = partial(
        DissimilarityModel.fit,
        predictor.train,
        result.state,
        rows,
        sample_size=THRESHOLD_SAMPLE_SIZE,
    )
    if weights is not None:
        X = take_rows(result.spec.X, rows)
        feature_weights = select_feature_weights(weights, X, list(predictor.space.names))
        model = fit_model(feature_weights)
        validate_features(model.space)
        return model
    if result not in _DISSIMILARITY_CACHE:
        _DISSIMILARITY_CACHE[result] = fit_model()
    return _DISSIMILARITY_CACHE[result]


def _get_error_model(result: OutOfFoldResult, map_accuracy: MapAccuracy | None) -> ErrorModel:
    """Return the error model of `result`. It is cached, since it may fit more folds."""
    if result not in _ERROR_MODEL_CACHE:
        dissimilarity = _get_dissimilarity(result)
        _ERROR_MODEL_CACHE[result] = ErrorModel.fit(result, map_accuracy, dissimilarity)
    return _ERROR_MODEL_CACHE[result]


def _take_locations(locations: Locations | None, rows: Ints) -> Locations | None:
    return None if locations is None else locations[rows]


def _predict_table(
    calculator: LayerCalculator, new: Table, is_inside: Bools | None
) -> pd.DataFrame:
    space = calculator.predictor.space
    locations = calculator.transform_locations(new.locations)
    features = match_features(calculator.predictor, new.data, locations)
    if is_inside is None:
        is_inside = np.ones(len(features), dtype=bool)
    is_complete = space.find_complete_rows(features)
    rows = np.flatnonzero(is_inside & is_complete)
    is_skipped = is_inside & ~is_complete
    if is_skipped.any():
        problem = f"A feature is missing or infinite in {describe_rows(features, is_skipped)}"
        if len(rows) == 0:
            raise InputError(f"{problem}, which is all of them.", "Impute the missing values.")
        warn(f"{problem} of {is_inside.sum():,}, where there is no prediction.")

    # An array may be sparse or have more dimensions, so the model receives it unconverted.
    is_array = not (space.is_named or new.data.names)
    batches = []
    for start in track_progress(range(0, len(rows), BATCH_SIZE), "Predicting"):
        batch_rows = rows[start : start + BATCH_SIZE]
        layers = calculator.compute_layers(
            features.iloc[batch_rows],
            _take_locations(locations, batch_rows),
            new.data.take(batch_rows) if is_array else None,
        )
        batches.append(layers.set_axis(batch_rows))
    table = pd.concat(batches)
    counts = table[UNSEEN_CLASS].sum(), table[UNPREDICTED].sum()
    calculator.training_classes.warn_unseen("row", *counts)

    table = table[calculator.names].reindex(range(len(features)))
    if "applicable" in table:
        table["applicable"] = table["applicable"].eq(True)
    table.index = features.index
    if new.locations is None:
        return table
    import geopandas

    return geopandas.GeoDataFrame(table, geometry=new.locations.geometries, crs=new.locations.crs)


def match_features(
    predictor: Predictor, new: Container, locations: Locations | None
) -> pd.DataFrame:
    """Return the model's features from `new`, adding any implicit ones that it omits."""
    space = predictor.space
    if not space.is_named:
        return space.align_features(new)
    features = new.get_features()
    if new.names:
        return predictor.complete_features(features, locations)
    # An array may have all the columns of X, including those that the model drops.
    training_columns = to_container(predictor.model_input.example_row).get_features().columns
    if features.shape[1] == len(training_columns):
        return space.align_features(features.set_axis(training_columns, axis=1))
    return space.align_features(new)


def open_feature_bands(
    predictor: Predictor, rasters: Rasters, samples: Locations | None
) -> tuple[RasterStack, BandFeatures]:
    """Open the bands that the final model reads. A fold's model may have selected others."""
    stack = open_rasters(rasters)
    train = pd.DataFrame(predictor.train)
    implicit_features = predictor.implicit_features
    required = [name for name in train if str(name) in stack.bands or name not in implicit_features]
    return select_feature_bands(stack, train[required], predictor.model_input.is_named, samples)


def _predict_cells(
    calculator: LayerCalculator,
    grid: RasterGrid,
    band_features: BandFeatures,
    prediction_layer: OutputLayer,
    cells: BandArrays,
    xy: Floats,
) -> BandArrays:
    predictor = calculator.predictor
    locations = calculator.transform_locations(Locations(xy, grid.crs))
    features = predictor.complete_features(band_features.build_table(cells), locations)
    layers = calculator.compute_layers(features, locations)
    if prediction_layer.classes is not None and "prediction" in layers:
        codes = np.array([*prediction_layer.classes, np.nan])  # Index -1 is no prediction.
        layers["prediction"] = codes[pd.Index(predictor.classes).get_indexer(layers["prediction"])]
    return {str(name): values.to_numpy() for name, values in layers.items()}


def _build_prediction_layer(classes: Classes, has_palette: bool) -> OutputLayer:
    """Return the `prediction` band. Integer classes are their own codes, if the band holds all."""
    if classes is None:
        return OutputLayer("prediction")
    low, high = (0, MAX_PALETTE_CODE) if has_palette else (-MAX_EXACT_CODE, MAX_EXACT_CODE)
    numbers = pd.Series(classes).infer_objects().to_numpy()
    codes = list(range(len(classes)))
    if numbers.dtype.kind in "biuf" and all(low <= number <= high for number in numbers.tolist()):
        codes = list(map(int, numbers))
    names = dict(zip(codes, map(str, classes), strict=True))
    if not has_palette:
        return OutputLayer("prediction", names)
    from matplotlib.colors import to_rgba_array

    from splitgeo.plotting.style import get_class_colors

    colors = np.rint(255 * to_rgba_array(get_class_colors(len(codes)))).astype(int).tolist()
    palette = dict(zip(codes, map(tuple, colors), strict=True))
    return OutputLayer("prediction", names, colors=palette)
