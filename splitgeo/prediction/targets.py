"""The new data to which a dissimilarity model is applied: a table, or rasters.

`NewTable` and `NewRasters` have the same methods, so `Applicability` does not branch on the type.
`predict` selects and validates bands with the same `select_feature_bands`.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats
from splitgeo.base.threads import map_chunks
from splitgeo.data.table import Table
from splitgeo.data.training_classes import TrainingClasses
from splitgeo.diagnostics.dissimilarity import DissimilarityModel
from splitgeo.geo.locations import Locations
from splitgeo.rasters.band_features import BandFeatures
from splitgeo.rasters.cellwise import CellwiseMapper
from splitgeo.rasters.layers import OutputLayer
from splitgeo.rasters.stack import BandArrays, RasterStack, is_rasters, open_rasters

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

TABLE_BATCH_SIZE = 65_536
#: This many rows of a table are converted at once, so that a wrong dtype raises early.
VALIDATED_ROW_COUNT = 1000
#: A larger raster is not read just to print a summary.
MAX_SUMMARIZED_CELLS = 25_000_000
#: The name of the counter of rows or cells that have a class that no training row has.
UNSEEN_CLASS = "unseen_class"


@dataclass(frozen=True, eq=False)
class NewTable:
    """A table, whose measures are arrays."""

    model: DissimilarityModel
    features: pd.DataFrame
    locations: Locations | None

    noun = "new row"
    is_small = True

    @classmethod
    def from_data(cls, model: DissimilarityModel, data: object) -> NewTable:
        table = Table.from_data(data)
        features = model.space.align_features(table.data)
        model.space.transform(features[:VALIDATED_ROW_COUNT])
        return cls(model, features.copy(), table.locations)

    @property
    def has_locations(self) -> bool:
        return self.locations is not None

    def compute_measures(self, names: tuple[str, ...]) -> BandArrays:
        """Return the measures in `names`, which are NaN in rows with a missing feature."""
        training_classes = self.model.get_training_classes()

        def compute_batch(start: int, stop: int) -> Floats:
            features = self.features.iloc[start:stop]
            measures = _compute_row_measures(self.model, training_classes, features, names)
            is_complete = self.model.space.find_complete_rows(features)
            values = [measures[name] for name in (*names, UNSEEN_CLASS)]
            return np.where(is_complete, values, np.nan)

        batches = map_chunks(compute_batch, len(self.features), TABLE_BATCH_SIZE, "Comparing")
        *values, is_unseen = np.hstack(batches)
        if "applicable" in names:
            training_classes.warn_unseen("row", int(np.nansum(is_unseen)))
        return dict(zip(names, values, strict=True))

    def to_mask(self, values: Floats) -> np.ndarray:
        return values == 1

    def decode_features(self, indices: Floats) -> pd.Categorical:
        codes = np.nan_to_num(indices, nan=-1).astype(int)
        return pd.Categorical.from_codes(codes, self.model.space.names)

    def draw_map(
        self, layer: str, values: Any, index_layers: BandArrays, label: str | None, **options: Any
    ) -> Axes:
        from splitgeo.plotting import canvas
        from splitgeo.plotting.style import BLUE, RED

        assert self.locations is not None
        rows = np.flatnonzero(pd.notna(values))
        locations = self.locations[rows]
        values = values[rows]
        if layer == "applicable":
            names = ["applicable", "unlike the training data"]
            colors = [BLUE, RED]
            return canvas.draw_class_map(locations, values == 0, names, colors=colors, **options)
        if layer == "limiting":
            names = list(map(str, values.categories))
            return canvas.draw_class_map(locations, values.codes, names, **options)
        return canvas.draw_value_map(locations, values, label=label or layer, **options)


@dataclass(frozen=True, eq=False)
class NewRasters:
    """Rasters, whose measures are DataArrays."""

    model: DissimilarityModel
    stack: RasterStack
    band_features: BandFeatures

    noun = "valid cell"
    has_locations = True

    @classmethod
    def from_data(cls, model: DissimilarityModel, data: Any) -> NewRasters:
        stack = open_rasters(data)
        return cls(model, *select_feature_bands(stack, model.train, model.space.is_named))

    @property
    def is_small(self) -> bool:
        return not self.stack.is_lazy and math.prod(self.stack.grid.shape) <= MAX_SUMMARIZED_CELLS

    def build_mapper(self, names: tuple[str, ...]) -> CellwiseMapper:
        """Return a mapper that computes the measures in `names` for each cell."""
        feature_names = dict(enumerate(self.band_features.band_names))
        layers = [
            OutputLayer(name, feature_names if name == "limiting" else None) for name in names
        ]
        training_classes = self.model.get_training_classes(self.band_features.categorical)
        function = partial(
            _compute_cell_measures, self.model, training_classes, self.band_features, names
        )
        report = partial(training_classes.warn_unseen, "cell") if "applicable" in names else None
        return CellwiseMapper(
            self.stack.grid, layers, function, counters=(UNSEEN_CLASS,), report_counts=report
        )

    def compute_measures(self, names: tuple[str, ...]) -> xr.Dataset:
        return self.build_mapper(names).compute_dataset(self.stack)

    def to_mask(self, values: xr.DataArray) -> xr.DataArray:
        mask = values.copy(data=values.data == 1)
        del mask.attrs["_FillValue"]
        return mask

    def decode_features(self, indices: xr.DataArray) -> xr.DataArray:
        return indices  # The layer's attributes hold the names.

    def draw_map(
        self, layer: str, values: Any, index_layers: Any, label: str | None, **options: Any
    ) -> Axes:
        from splitgeo.plotting.raster_map import plot_raster

        return plot_raster(index_layers.assign({layer: values}), layer, label=label, **options)


def wrap_new_data(model: DissimilarityModel, data: object) -> NewTable | NewRasters:
    """Validate `data` against the features of `model`, and wrap it according to its type."""
    wrapper = NewRasters if is_rasters(data) else NewTable
    return wrapper.from_data(model, data)


def select_feature_bands(
    stack: RasterStack, train: pd.DataFrame, is_named: bool, samples: Locations | None = None
) -> tuple[RasterStack, BandFeatures]:
    """Select the bands for the columns of `train`, and validate their grid and CRS.

    The CRS must be compatible with that of `samples`, if they are given.
    """
    band_features = BandFeatures.from_stack(stack, train, is_named)
    if band_features.band_names:
        stack = stack.select(band_features.band_names)
    if samples is None:
        stack.check_has_crs()
    else:
        stack.check_crs_compatible(samples.crs)
    stack.check_common_grid()
    return stack, band_features


def _compute_row_measures(
    model: DissimilarityModel,
    training_classes: TrainingClasses,
    features: pd.DataFrame,
    names: tuple[str, ...],
) -> BandArrays:
    """Return the measures in `names`, and the mask UNSEEN_CLASS."""
    has_unseen_class = training_classes.label_unseen(features) > 0
    measures = model.compute_measures(features, names, has_unseen_class)
    return measures | {UNSEEN_CLASS: has_unseen_class}


def _compute_cell_measures(
    model: DissimilarityModel,
    training_classes: TrainingClasses,
    band_features: BandFeatures,
    names: tuple[str, ...],
    cells: BandArrays,
    xy: Floats,
) -> BandArrays:
    return _compute_row_measures(model, training_classes, band_features.build_table(cells), names)
