"""The interface of raster readers: bands on one grid, read by window or by cell."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError
from splitgeo.base.threads import map_chunks
from splitgeo.rasters.grid import RasterGrid, RasterShape, RasterWindow

#: Returns a window's stored values as (bands, rows, columns). Masked cells are NaN.
type WindowReader = Callable[[RasterWindow], np.ndarray]

#: Smaller storage blocks are combined into one read, and larger ones are subdivided.
MIN_TILE_CELLS = 256**2
MAX_TILE_CELLS = 2048**2
#: A file is reopened after this many values, because GDAL caches blocks until it is closed.
VALUES_PER_READER = 4_000_000
#: The extremes of the float types are overflow or fill values, like the infinities.
FLOAT_LIMITS = np.finfo("float32").max, np.finfo("float64").max


@dataclass(frozen=True)
class Band:
    """The name and decoding rules of one band of a source.

    Attributes:
        position: The zero-based index of the band among the stored bands.
        nodata: The stored values that mark missing cells.
        classes: None for a continuous band. For a categorical band, the names by code, if any.
        has_flags: Whether `classes` are CF `flag_values`, which may instead mark missing values.
        target_name: The name of the target, if the band is a layer of a predicted map.
        valid_range: The minimum and maximum valid stored values.
        nodata_tolerance: The relative tolerance with which `nodata` is matched.
        applied_packing: The scale and offset that xarray has already applied to the stored values.
        stored_dtype: The type of the stored values, if the reader may return another.
    """

    name: str
    position: int
    nodata: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    classes: Mapping[int, str] | None = None
    has_flags: bool = False
    target_name: str | None = None
    valid_range: tuple[float, float] = (-np.inf, np.inf)
    nodata_tolerance: float = 0.0
    applied_packing: tuple[float, float] = (1.0, 0.0)
    stored_dtype: np.dtype | None = None

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Convert stored values to floats of sufficient precision, with NaN for missing cells."""
        if stored.dtype.kind == "i" and self.stored_dtype and self.stored_dtype.kind == "u":
            stored = stored.astype(self.stored_dtype)
        is_scaled = self.scale != 1 or self.offset != 0
        values = stored.astype(np.result_type(stored.dtype, float if is_scaled else np.float32))
        with np.errstate(over="ignore", invalid="ignore"):
            values[self._find_missing(stored)] = np.nan
        return values * self.scale + self.offset if is_scaled else values

    def _find_missing(self, stored: np.ndarray) -> np.ndarray:
        tolerance = self.nodata_tolerance
        if self.applied_packing != (1, 0):
            scale, offset = self.applied_packing
            stored = (stored.astype(float) - offset) / scale
            if self.stored_dtype is not None and self.stored_dtype.kind in "iu":
                stored = np.rint(stored)
            else:
                tolerance = 1e-6  # The rounding error of float32 scaling.
        missing = ~np.isfinite(stored)
        if stored.dtype.kind == "f":
            magnitudes = np.abs(stored)
            missing |= (magnitudes == FLOAT_LIMITS[0]) | (magnitudes == FLOAT_LIMITS[1])
        for value in self.nodata:
            if stored.dtype.kind in "iu" and stored.itemsize < 8 and float(value).is_integer():
                value = int(value)  # Comparing with a float would convert every cell.
            missing |= np.isclose(stored, value, tolerance, 0) if tolerance else stored == value
        if self.valid_range != (-np.inf, np.inf):
            missing |= (stored < self.valid_range[0]) | (stored > self.valid_range[1])
        return missing


@dataclass(frozen=True, eq=False)
class RasterSource(ABC):
    """Bands on one grid. A source holds no open file, so it is picklable and thread-safe.

    Attributes:
        label: The name of the source in messages.
        block_shape: The shape of its storage blocks or Dask chunks.
    """

    label: str
    grid: RasterGrid
    bands: tuple[Band, ...]
    block_shape: RasterShape

    @abstractmethod
    def open_reader(self) -> AbstractContextManager[WindowReader]:
        """Open a reader for use in one thread."""

    @property
    def is_lazy(self) -> bool:
        """Whether the source is a Dask array, in which case derived rasters are lazy too."""
        return False

    @property
    def tile_shape(self) -> RasterShape:
        """The window shape for reads: whole blocks, from MIN_TILE_CELLS to MAX_TILE_CELLS."""
        height, width = self.block_shape
        width *= math.ceil(math.isqrt(MIN_TILE_CELLS) / width)
        width = min(width, self.grid.shape[1])
        height *= math.ceil(MIN_TILE_CELLS / (height * width))
        height = min(height, MAX_TILE_CELLS // width)
        return max(height, 1), width

    def add_nodata(self, nodata: Mapping[str, float]) -> RasterSource:
        """Return the source with an additional nodata value for each band named in `nodata`."""
        bands = [
            replace(band, nodata=(*band.nodata, float(nodata[band.name])))
            if band.name in nodata
            else band
            for band in self.bands
        ]
        return replace(self, bands=tuple(bands))

    def crop(self, window: RasterWindow) -> RasterSource:
        """Return a source for the cells in `window`. No cell is read."""
        grid = self.grid.crop(window)
        return CroppedSource(self.label, grid, self.bands, self.block_shape, self, window)

    def decode(self, stored: np.ndarray) -> list[np.ndarray]:
        return [band.decode(layer) for band, layer in zip(self.bands, stored, strict=True)]

    def read_cells(self, rows: Ints, columns: Ints) -> Floats:
        """Return the (bands, n) decoded values of cells, reading only the tiles that hold them."""
        values = np.empty((len(self.bands), len(rows)))
        if len(rows) == 0:
            return values
        height, width = self.tile_shape
        tile_ids = rows // height * self.grid.shape[1] + columns // width
        order = np.argsort(tile_ids)
        indices_by_tile = np.split(order, np.flatnonzero(np.diff(tile_ids[order])) + 1)

        def read_tiles(start: int, stop: int) -> None:
            batch = indices_by_tile[start:stop]
            with self.open_reader() as read:
                stored = [_read_stored(read, rows[indices], columns[indices]) for indices in batch]
            values[:, np.concatenate(batch)] = self.decode(np.hstack(stored))

        tiles_per_reader = VALUES_PER_READER // (height * width * len(self.bands)) + 1
        map_chunks(read_tiles, len(indices_by_tile), tiles_per_reader, f"Reading {self.label}")
        return values


@dataclass(frozen=True, eq=False)
class ConstantSource(RasterSource):
    """A band with one `value` in every cell, such as a year, on the grid of another source."""

    value: float

    @classmethod
    def from_value(cls, name: str, value: float, template: RasterSource) -> ConstantSource:
        if not np.isfinite(value):
            raise InputError(f"The constant band {name!r} is {value}.", "Pass a finite number.")
        return cls(name, template.grid, (Band(name, 0),), template.block_shape, value)

    def add_nodata(self, nodata: Mapping[str, float]) -> RasterSource:
        """A constant is not stored data, so `nodata=0` leaves a constant of 0 valid."""
        return self

    def open_reader(self) -> AbstractContextManager[WindowReader]:
        return nullcontext(self._read_window)

    def _read_window(self, window: RasterWindow) -> np.ndarray:
        cells = np.broadcast_to(self.value, self.grid.shape)[window]
        return cells[None].copy()


@dataclass(frozen=True, eq=False)
class CroppedSource(RasterSource):
    """The cells of `source` that are in `window`."""

    source: RasterSource
    window: RasterWindow

    @property
    def is_lazy(self) -> bool:
        return self.source.is_lazy

    @contextmanager
    def open_reader(self) -> Iterator[WindowReader]:
        with replace(self.source, bands=self.bands).open_reader() as read:
            yield lambda window: read(self._to_source_window(window))

    def _to_source_window(self, window: RasterWindow) -> RasterWindow:
        rows, columns = (
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(self.window, window, strict=True)
        )
        return rows, columns


def _read_stored(read: WindowReader, rows: Ints, columns: Ints) -> np.ndarray:
    """Read the cells' bounding window, and return their (bands, n) stored values."""
    top = int(rows.min())
    left = int(columns.min())
    stored = read((slice(top, int(rows.max()) + 1), slice(left, int(columns.max()) + 1)))
    return stored[:, rows - top, columns - left]


def parse_numbers(attribute: Any) -> list[float]:
    """Return the numbers in an attribute, which GDAL gives as text such as "{0,100}"."""
    if isinstance(attribute, str):
        attribute = re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", attribute)
    return [] if attribute is None else np.array(attribute, float).ravel().tolist()


def get_file_name(address: str) -> str:
    """Return the last component of a path or URL, without a query, which may hold a signature."""
    if "://" in address:
        address = unquote(re.split("[?#]", address)[0]).replace("!", "/")
    return Path(address).name
