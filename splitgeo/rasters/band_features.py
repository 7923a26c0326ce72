"""Raster bands as model features, with the names, order and classes of the training data."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.rasters.source import Band
from splitgeo.rasters.stack import BandArrays, RasterStack, compute_valid_mask

USE_NAMES_HINT = "Train on a DataFrame, so that features are matched by name."
#: The band order is checked on a regular sample of at most this many rows and columns.
SAMPLE_GRID_SIZE = 12


@dataclass(frozen=True, eq=False)
class BandFeatures:
    """The mapping from features to bands.

    Attributes:
        columns: The columns of the training data.
        bands: The band for each of those columns.
        class_dtypes: The training dtype of each non-numeric feature.
    """

    columns: pd.Index
    bands: dict[Hashable, Band]
    class_dtypes: dict[Hashable, object]

    @classmethod
    def from_stack(cls, stack: RasterStack, train: pd.DataFrame, is_named: bool) -> BandFeatures:
        """Match bands to the columns of `train` by name if `is_named`, or else by position."""
        if is_named:
            selected = stack.select([str(name) for name in train.columns]).bands
            bands = {name: selected[str(name)] for name in train.columns}
        elif len(stack.bands) == train.shape[1]:
            _validate_band_order(stack, train)
            bands = dict(zip(train.columns, stack.bands.values(), strict=True))
        else:
            raise InputError(
                f"The rasters have {format_count(len(stack.bands), 'band')} "
                f"({format_values(stack.bands)}), but the training data has "
                f"{format_count(train.shape[1], 'unnamed column')}.",
                USE_NAMES_HINT,
            )
        class_dtypes = {}
        for name, dtype in train.infer_objects().dtypes.items():
            if dtype.kind in "biuf":
                continue
            class_dtypes[name] = dtype
            train_classes = pd.Series(np.asarray(train[name].dropna().unique()))
            band_classes = (bands[name].classes or {}).values()
            if train_classes.dtype.kind in "biuf" or train_classes.isin(band_classes).any():
                continue
            raise InputError(
                f"The feature {name!r} held {format_values(train_classes)} in training, but its "
                "band holds numbers, and names no such classes.",
                "Train on the band's class codes, as returned by extract.",
            )
        return cls(train.columns, bands, class_dtypes)

    @property
    def band_names(self) -> list[str]:
        return [band.name for band in self.bands.values()]

    @property
    def categorical(self) -> list[Hashable]:
        """The features whose bands declare classes."""
        return [name for name, band in self.bands.items() if band.classes is not None]

    def build_table(self, cells: BandArrays) -> pd.DataFrame:
        """Return the feature table for one-dimensional arrays of cell values."""
        if not self.band_names:
            return pd.DataFrame(index=range(len(next(iter(cells.values())))))
        # pandas converts one block to an array far faster than separate columns.
        matrix = np.array([cells[name] for name in self.band_names], dtype=float, ndmin=2).T
        table = pd.DataFrame(matrix, columns=self.columns, copy=False)
        for name, dtype in self.class_dtypes.items():
            table[name] = _decode_classes(table[name].to_numpy(), self.bands[name], dtype)
        return table


def _validate_band_order(stack: RasterStack, train: pd.DataFrame) -> None:
    """Raise InputError if the bands match the columns' ranges only in a different order."""
    from scipy.optimize import linear_sum_assignment

    if stack.is_lazy or any(dtype.kind not in "iuf" for dtype in train.dtypes):
        return
    layers, _ = stack.read_overview(SAMPLE_GRID_SIZE)
    is_valid = compute_valid_mask(layers)
    cells = np.array([layers[name][is_valid] for name in stack.bands])
    if cells.size == 0:
        return
    ranges = zip(train.min(), train.max(), strict=True)
    # (columns, bands): the fraction of each band's cells that is within each column's range.
    in_range = np.array([((cells >= low) & (cells <= high)).mean(axis=1) for low, high in ranges])
    columns, order = linear_sum_assignment(in_range, maximize=True)
    if in_range.diagonal().min() < 0.05 and in_range[columns, order].min() > 0.5:
        names = list(stack.bands)
        worst = int(in_range.diagonal().argmin())
        raise InputError(
            f"The training columns have no names, so the bands are matched by position: "
            f"{format_values(names, 25)}. But the values of {names[worst]!r} lie outside those of "
            f"column {worst}, which {names[order[worst]]!r} fits.",
            f"{USE_NAMES_HINT} Or list the rasters in the columns' order.",
        )


def _decode_classes(values: np.ndarray, band: Band, dtype: object) -> np.ndarray | pd.Categorical:
    """Convert a band's codes to class names, or to the categories of `dtype` and any new ones."""
    categories = pd.Index([], dtype=str)
    if isinstance(dtype, pd.CategoricalDtype):
        categories = dtype.categories
    indices, codes = pd.factorize(values)
    classes = pd.Index(codes.astype(int) if (codes % 1 == 0).all() else codes)
    if categories.dtype.kind not in "biuf":
        classes = pd.Index([(band.classes or {}).get(code, str(code)) for code in classes])
    if not isinstance(dtype, pd.CategoricalDtype):
        return classes.to_numpy(object)[indices]
    if not classes.isin(categories).all():
        categories = categories.append(classes.difference(categories))
    return pd.Categorical.from_codes(categories.get_indexer(classes)[indices], categories)
