"""A random sample of the domain's cells, with those model features that the domain provides."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from splitgeo.base.arrays import Bools, Ints, merge_indices
from splitgeo.base.errors import InputError, format_values
from splitgeo.cross_validation.model_input import (
    ImplicitFeatures,
    ModelInput,
    predict_supported_rows,
)
from splitgeo.cross_validation.out_of_fold import OutOfFoldResult
from splitgeo.cross_validation.outputs import ModelOutputs
from splitgeo.data.containers import to_container
from splitgeo.data.feature_space import FeatureSpace
from splitgeo.data.training_classes import TrainingClasses
from splitgeo.domains.kinds import Domain
from splitgeo.geo.locations import Locations
from splitgeo.geostatistics.covariance import Sites
from splitgeo.index.kdtree import build_tree, sample_points
from splitgeo.map_accuracy.validation_runs import to_standard_points

#: A computational limit.
MAX_SAMPLED_CELLS = 4000


@dataclass(frozen=True, eq=False)
class DomainSample:
    """The sampled cells of a domain.

    Attributes:
        sites: The cells' coordinates and standardized features.
        row_sites: The rows of the source table, on the same axes as `sites`.
        features: The model features that the domain holds or that its coordinates supply.
        missing_features: The other model features. It is empty if the domain holds no features.
        outputs: The model's predictions, if no feature is missing. Cells that the model rejects
            are dropped from the sample.
        has_unseen_class: Whether each cell has a class that no training row has.
    """

    locations: Locations
    sites: Sites
    row_sites: Sites
    features: pd.DataFrame
    missing_features: list[Hashable]
    outputs: ModelOutputs | None
    has_unseen_class: Bools

    @classmethod
    def from_domain(cls, domain: Domain, result: OutOfFoldResult, rows: Ints) -> DomainSample:
        """Sample `domain`. Features are matched by name, and standardized on `rows`."""
        samples = domain.samples
        model_input = get_model_input(result)
        if model_input is None:
            row_features = pd.DataFrame(index=range(len(samples)))
        else:
            row_features = pd.DataFrame(model_input.select_features(result.spec.X), copy=False)
        train = row_features.iloc[rows]

        cells = domain.get_features_like(train).reset_index(drop=True)
        implicit_features = ImplicitFeatures.from_table(train, samples.xy[rows])
        shared_names = [name for name in cells if name not in implicit_features.axes]
        space = FeatureSpace.fit(train[shared_names])
        sampled_indices = _sample_complete_cells(
            cells[shared_names], space, domain.prediction_locations
        )
        locations = domain.prediction_locations[sampled_indices]
        cells = cells.iloc[sampled_indices].reset_index(drop=True)
        cells = implicit_features.add_missing(cells, locations)
        missing_features = [name for name in row_features if name not in cells]

        categorical = () if model_input is None else model_input.categorical
        training_classes = TrainingClasses.from_table(train[shared_names], space, categorical)
        unseen_labels = training_classes.label_unseen(cells)
        unseen_count = int(np.count_nonzero(unseen_labels))

        outputs = None
        if model_input is not None and not missing_features:
            features = cells[list(row_features)]
            outputs = _predict_cells(result, model_input, features, locations, unseen_labels)
            locations = locations[outputs.rows]
            cells = cells.iloc[outputs.rows].reset_index(drop=True)
            unseen_labels = unseen_labels[outputs.rows]
            outputs = replace(outputs, rows=np.arange(len(cells)))
        rejected_count = len(sampled_indices) - len(cells)
        training_classes.warn_unseen("sampled domain cell", unseen_count, rejected_count)

        return cls(
            locations=locations,
            sites=Sites(locations.coordinates.T, space.transform(cells[shared_names])),
            row_sites=Sites(samples.coordinates.T, space.transform(row_features[shared_names])),
            features=cells[[name for name in row_features if name in cells]],
            missing_features=missing_features if shared_names else [],
            outputs=outputs,
            has_unseen_class=unseen_labels > 0,
        )

    @property
    def cache_key(self) -> Hashable:
        """The features and locations. Models with equal features may reject different cells."""
        return (self.locations.xy.tobytes(), *self.features)


def get_model_input(result: OutOfFoldResult) -> ModelInput | None:
    """Return the named columns that the model reads, or None if X has no named features.

    The final model is not fitted if the first fold's model reads every column.
    """
    X = result.spec.X
    if not to_container(X).names or result.spec.has_precomputed_kernel:
        return None
    fold_model = result.folds[0].model
    if fold_model is not None:
        model_input = ModelInput.from_models(fold_model, X)
        column_count = to_container(model_input.example_row).get_features().shape[1]
        if len(model_input.features) == column_count:
            return model_input
        if len(result.state) == 1:
            # The split's model predicts the cells here, and the final model does in `predict`.
            return ModelInput.from_models(result.model, X, fold_model)
    # A feature selector may keep different columns in each fit.
    return ModelInput.from_models(result.model, X)


def predict_training_rows(result: OutOfFoldResult, rows: Ints) -> ModelOutputs:
    """Predict `rows` with the model that makes the map, which was fitted on them."""
    model, train = _get_mapping_model(result)
    X = result.spec.get_features(rows, train)
    return ModelOutputs.from_model(model, X, rows, result.target.classes, with_decisions=False)


def _get_mapping_model(result: OutOfFoldResult) -> tuple[BaseEstimator, Ints]:
    """Return the final model and its training rows. A single split's test rows stay unseen."""
    state = result.state
    if len(state) > 1:
        return result.model, result.unlocked_rows
    return result.folds[0].model, state.get_source_partition(state.split_indices[0]).train


def _predict_cells(
    result: OutOfFoldResult,
    model_input: ModelInput,
    features: pd.DataFrame,
    locations: Locations,
    unseen_labels: Ints,
) -> ModelOutputs:
    """Predict the cells that the model accepts. The outputs' `rows` are their indices."""
    model, _ = _get_mapping_model(result)
    with_decisions = result.outputs.decisions is not None

    def predict_rows(rows: Ints) -> ModelOutputs:
        X = model_input.build_input(features.iloc[rows], locations[rows])
        return ModelOutputs.from_model(model, X, rows, result.target.classes, with_decisions)

    outputs = predict_supported_rows(predict_rows, unseen_labels)
    if outputs is None:
        raise InputError(
            f"All {len(features):,} sampled domain cells have a class that no training row has, "
            "and the model rejects them.",
            "Check that the domain and X use the same class codes.",
        )
    return outputs


def _sample_complete_cells(cells: pd.DataFrame, space: FeatureSpace, locations: Locations) -> Ints:
    """Return the indices of up to MAX_SAMPLED_CELLS evenly spread cells with no missing feature."""
    if cells.columns.empty:
        complete_indices = np.arange(len(cells))
    else:
        complete_indices = np.flatnonzero(space.find_complete_rows(cells))
    if len(complete_indices) == 0:
        raise InputError(
            f"No location in the domain has a value for each of {format_values(list(cells), 25)}.",
            "Impute the missing values, or pass the domain without those features.",
        )
    if len(complete_indices) <= MAX_SAMPLED_CELLS:
        return complete_indices
    tree = build_tree(to_standard_points(locations[complete_indices]).coordinates, 1)
    return merge_indices(complete_indices[sample_points(tree, MAX_SAMPLED_CELLS, seed=0)])
