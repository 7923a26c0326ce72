"""The area of applicability: where new data is as similar to the training data as was tested."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, check_limit, format_count
from splitgeo.base.options import check_choice
from splitgeo.data.containers import take_rows
from splitgeo.data.feature_space import MAX_CATEGORIES, FeatureSpace, FeatureWeights
from splitgeo.data.table import Table
from splitgeo.diagnostics.dissimilarity import INDEX_MEASURES, MESS_MEASURES, DissimilarityModel
from splitgeo.prediction.feature_weights import resolve_feature_weights
from splitgeo.prediction.targets import NewRasters, NewTable, wrap_new_data
from splitgeo.rasters.layers import validate_geotiff_path
from splitgeo.rasters.stack import Nodata, apply_nodata
from splitgeo.split_state import get_used_row_mask
from splitgeo.splits.cv import resolve_cv
from splitgeo.splits.results import InMemorySplitResult
from splitgeo.splits.row_validation import match_rows

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from sklearn.base import BaseEstimator

#: The layer that each kind of map shows.
MAP_LAYERS = {
    "map": "applicable",
    "index": "dissimilarity",
    "density": "density",
    "mess": "mess",
    "limiting": "limiting",
}


@dataclass(frozen=True, eq=False, repr=False)
class Applicability:
    """The area of applicability of a model, evaluated on new data. `apply` takes other data.

    For a table, each measure is an array in row order. For rasters, each is a DataArray on their
    grid, computed on first access, and lazily if they are Dask arrays. Where a feature is missing
    the measures are NaN, and `inside` is False.

    See also:
        `applicability`.
    """

    _model: DissimilarityModel
    _new_data: NewTable | NewRasters | None

    @property
    def threshold(self) -> float:
        """The largest dissimilarity that cross-validation tested, excluding outliers."""
        return self._model.threshold

    @property
    def training_index(self) -> Floats:
        """The dissimilarity of each tested row from the training rows of its split.

        It is in row order, and is the mean for a row that was tested more than once.
        """
        return self._model.tested_index

    @property
    def tested_rows(self) -> Ints:
        """The position in the split data of each row of `training_index`."""
        return self._model.tested_rows

    @property
    def index(self) -> Floats | xr.DataArray:
        """The dissimilarity index (Meyer and Pebesma 2021).

        It is the distance to the nearest training row in standardized and weighted feature space,
        over the mean distance between training rows. With `protect_locations`, it is at least the
        median index between neighboring plots, and the lower quartile of `training_index`.
        """
        return self._index_layers["dissimilarity"]

    @property
    def inside(self) -> np.ndarray | xr.DataArray:
        """Whether `index` is at most `threshold`."""
        return self._require_new_data().to_mask(self._index_layers["applicable"])

    @cached_property
    def density(self) -> Floats | xr.DataArray:
        """The local point density (Schumacher et al. 2025): training rows within `threshold`."""
        return self._require_new_data().compute_measures(("density",))["density"]

    @property
    def mess(self) -> Floats | xr.DataArray:
        """The multivariate environmental similarity (Elith et al. 2010), among numeric features.

        It is 100 at the training rows' medians, and negative where a feature is out of their range.
        With `protect_locations`, it and `density` are at most their median among those rows.
        """
        return self._mess_layers["mess"]

    @property
    def limiting(self) -> pd.Categorical | xr.DataArray:
        """The feature that determines `mess`: its name or, for rasters, its index."""
        return self._require_new_data().decode_features(self._mess_layers["limiting"])

    def apply(self, X_new: object) -> Applicability:
        """Return the same measures for other data, without fitting again.

        Args:
            X_new: A table or rasters, as for `applicability`.
        """
        return Applicability(self._model, wrap_new_data(self._model, X_new))

    def to_file(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the measures of rasters to a GeoTIFF, atomically and one window at a time.

        Its bands are dissimilarity, applicable, density, mess and limiting.

        Args:
            path: The file to write.
            overwrite: Whether to replace an existing file.
        """
        rasters = self._require_new_data()
        if not isinstance(rasters, NewRasters):
            raise InputError(
                "to_file writes a GeoTIFF, but the new data is a table.",
                "Add .index and .inside to the table as columns, and save that.",
            )
        output_path = validate_geotiff_path(path, overwrite)
        mapper = rasters.build_mapper((*INDEX_MEASURES, "density", *MESS_MEASURES))
        mapper.write(rasters.stack, output_path, overwrite)

    def plot(self, kind: str = "auto", *, ax: Axes | None = None, basemap: Any = False) -> Axes:
        """Draw the result, and return the axes.

        Args:
            kind: "map" shows `inside`. "index", "density", "mess" and "limiting" map those
                measures. "histogram" compares `index` with `training_index`. "auto" is "map" if
                the new data has locations, and otherwise "histogram".
            ax: The matplotlib axes to draw on.
            basemap: True for web tiles underneath, or a tile provider, URL or raster file.
        """
        from splitgeo.plotting.diagnostic_charts import draw_dissimilarity_index

        check_choice("kind", kind, ("auto", *MAP_LAYERS, "histogram"))
        new_data = self._require_new_data()
        if kind == "auto":
            kind = "map" if new_data.has_locations else "histogram"
        if kind == "histogram":
            index = np.asarray(self.index).ravel()
            index = index[~np.isnan(index)]
            return draw_dissimilarity_index(index, self.training_index, self.threshold, ax)
        if not new_data.has_locations:
            raise InputError(
                f"kind={kind!r} draws a map, but X_new has no geometry.",
                'Pass a GeoDataFrame as X_new, or use kind="histogram".',
            )
        labels = {
            "index": f"Dissimilarity index (threshold {self.threshold:.3g})",
            "density": "Training rows within the threshold",
            "mess": "Environmental similarity (MESS)",
        }
        layer = MAP_LAYERS[kind]
        values = self._index_layers[layer] if layer in INDEX_MEASURES else getattr(self, layer)
        return new_data.draw_map(
            layer, values, self._index_layers, labels.get(kind), ax=ax, basemap=basemap
        )

    def __repr__(self) -> str:
        condition = f"where the dissimilarity index is at most {self.threshold:.3g}"
        if self._new_data is None or not self._new_data.is_small:
            return f"The area of applicability is {condition}."
        inside_count = int(self.inside.sum())
        valid_count = int(np.isfinite(self.index).sum())
        return (
            f"{inside_count:,} of {format_count(valid_count, self._new_data.noun)} "
            f"({inside_count / max(valid_count, 1):.1%}) are in the area of applicability, "
            f"{condition}."
        )

    def _require_new_data(self) -> NewTable | NewRasters:
        if self._new_data is None:
            raise InputError("No new data has been given.", "Pass X_new, or call .apply(X_new).")
        return self._new_data

    @cached_property
    def _index_layers(self) -> Any:
        return self._require_new_data().compute_measures(INDEX_MEASURES)

    @cached_property
    def _mess_layers(self) -> Any:
        return self._require_new_data().compute_measures(MESS_MEASURES)


def applicability(
    X_train: object,
    X_new: object = None,
    *,
    cv: object,
    weights: FeatureWeights | pd.DataFrame | BaseEstimator | None = None,
    y: object = None,
    groups: object = None,
    protect_locations: bool = True,
    nodata: Nodata = None,
) -> Applicability:
    """Find the new rows or cells that are as similar to the training data as the test rows of `cv`.

    Only there can the cross-validated error be expected to hold (Meyer and Pebesma 2021).

    Args:
        X_train: The model's features, and no other column but a geometry. Text and categorical
            columns are one-hot encoded. A constant column is ignored.
        X_new: A table or rasters. Columns and bands are matched to X_train's by name. It may be
            omitted, and passed to `.apply` later.
        cv: The cross-validation scheme that scored the model, as for `evaluate`. Rows that no
            split uses, such as the test set of a `resplit`, are not training data: X_train may
            include or omit them.
        weights: Each feature's importance: in column order, or a dict or Series by name. Or a
            fitted model, an `Evaluation` or the table from its `importance`, to take them from.
        y: The target of each training row, if `cv` is a splitter that needs it.
        groups: The group of each training row, if `cv` is a splitter.
        protect_locations: Whether to clip the measures where they would identify the cells of the
            training rows. False gives the published definitions, with an index of 0 there.
        nodata: A fill value that the rasters in X_new do not declare, or a dict of them by band.

    See also:
        `Evaluation.predict`, which maps the index beside the predictions.

    Examples:
        >>> import splitgeo as sg
        >>> applicability([[0], [1], [2], [3]], [[1.5], [9]], cv=sg.LeaveOneOut()).inside
        array([ True, False])
    """
    has_splits = isinstance(cv, InMemorySplitResult)
    if has_splits and (y is not None or groups is not None):
        raise InputError(
            "y and groups have no effect when cv is a Split or Splits.",
            "Omit them, or pass the splitter itself as cv.",
        )
    X_new = apply_nodata(X_new, nodata)
    state = resolve_cv(cv, replace(Table.from_data(X_train, y, groups), only_features=True))
    source_rows = match_rows(state, X_train) if has_splits else None
    used_rows = np.flatnonzero(get_used_row_mask(state))
    train_rows = used_rows if source_rows is None else np.searchsorted(source_rows, used_rows)
    train = take_rows(X_train, train_rows)

    model = DissimilarityModel.fit(train, state, used_rows, resolve_feature_weights(weights, train))
    validate_features(model.space)
    if not protect_locations:
        model = replace(model, min_index=0.0)
    result = Applicability(model, None)
    return result if X_new is None else result.apply(X_new)


def validate_features(space: FeatureSpace) -> None:
    """Raise InputError if a weighted feature has too many classes, or if none varies."""
    for feature in space.features:
        if feature.classes is not None and not np.any(feature.scale) and feature.weight > 0:
            description = f"classes in {feature.name!r}"
            hint = "Drop identifier columns from X_train."
            check_limit(len(feature.classes), MAX_CATEGORIES, description, hint)
    if not space.used_features:
        raise InputError(
            "No feature with a weight above 0 varies in X_train.",
            "Pass the model's features, and a positive weight for at least one.",
        )
