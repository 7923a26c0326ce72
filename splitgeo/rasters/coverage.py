"""Zonal statistics, with each cell weighted by the ground area of it that a polygon covers."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from exactextract import exact_extract
from exactextract.feature import Feature, FeatureSource
from exactextract.raster import NumPyRasterSource

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.threads import map_chunks
from splitgeo.rasters.cell_areas import compute_cell_areas
from splitgeo.rasters.footprints import Footprints
from splitgeo.rasters.grid import RasterWindow
from splitgeo.rasters.stack import RasterStack

#: Bounds the memory for overlapping polygons, whose cells are listed once for each.
CELLS_PER_BATCH = 1_000_000
#: Classes tie within this relative difference. exactextract's coverage is float32.
TIE_TOLERANCE = 1e-6
#: In square metres. A valid cell at the edge of its projection's domain must still count.
MIN_CELL_AREA = 1e-30


@dataclass(frozen=True, eq=False)
class ZonalSummary:
    """The weighted values of one band in each zone, which is the geometry of a data row.

    Attributes:
        values: A class code or a partial mean for each entry, or NaN for missing cells.
        weights: Each entry's weight.
        zones: Each entry's data row index.
    """

    values: Floats
    weights: Floats
    zones: Ints
    row_count: int

    def compute_means(self) -> Floats:
        valid_weights = self._sum_valid(self.weights)
        totals = self._sum_valid(self.values * self.weights)
        return totals / np.where(valid_weights > 0, valid_weights, np.nan)

    def compute_modes(self) -> Floats:
        """Return each row's mode. Ties go to the highest code, as in exactextract."""
        totals = pd.Series(self.weights).groupby([self.zones, self.values]).sum()
        largest = totals.groupby(level=0).transform("max")
        tied = totals[totals >= largest * (1 - TIE_TOLERANCE)]
        mode_index = tied.groupby(level=0).tail(1).index
        modes = np.full(self.row_count, np.nan)
        modes[mode_index.get_level_values(0)] = mode_index.get_level_values(1)
        return modes

    def list_codes(self) -> Floats:
        return np.unique(self.values[~np.isnan(self.values)])

    def compute_class_fractions(self, code: float) -> Floats:
        """Return the fraction of each row's valid weight that has the class `code`."""
        valid_weights = self._sum_valid(self.weights)
        class_weights = self._sum_valid(self.weights * (self.values == code))
        return class_weights / np.where(valid_weights > 0, valid_weights, np.nan)

    def compute_valid_fractions(self) -> Floats:
        """Return the valid fraction of the part of each row that is on the raster."""
        totals = np.bincount(self.zones, self.weights, self.row_count)
        return self._sum_valid(self.weights) / np.where(totals > 0, totals, 1)

    def _sum_valid(self, addends: Floats) -> Floats:
        is_valid = ~np.isnan(self.values)
        return np.bincount(self.zones[is_valid], addends[is_valid], self.row_count)


def summarize_bands(
    stack: RasterStack, footprints: Footprints, is_polygon: Bools, categorical: Collection[str]
) -> dict[str, ZonalSummary]:
    """Return each band's summary. Only rows with `is_polygon` weight cells by ground area."""
    # Small windows skip the tiles between small polygons, and large ones cut few large polygons.
    window_size = np.clip(8 * np.sqrt(shapely.area(footprints.polygons).mean()), 256, 1024)
    tile_height, tile_width = stack.tile_shape
    tile_rows = math.ceil(window_size / tile_height)
    tile_columns = math.ceil(window_size / tile_width)
    windows = footprints.group_by_window((tile_height * tile_rows, tile_width * tile_columns))
    windows_per_reader = stack.tiles_per_reader // (tile_rows * tile_columns) + 1

    def summarize_windows(start: int, stop: int) -> list[dict[str, Floats]]:
        entries = []
        with stack.open_reader() as read:
            for window, members in windows[start:stop]:
                layers = read(window)
                areas = np.maximum(compute_cell_areas(footprints.grid, window), MIN_CELL_AREA)
                for zones, sizes, cells, weights in iterate_coverage(footprints, members, window):
                    weights *= np.where(np.repeat(is_polygon[zones], sizes), areas.take(cells), 1)
                    batch_entries = {}
                    for name, layer in layers.items():
                        reduce = _reduce_classes if name in categorical else _reduce_continuous
                        batch_entries[name] = reduce(layer.take(cells), weights, zones, sizes)
                    entries.append(batch_entries)
        return entries

    batches = map_chunks(summarize_windows, len(windows), windows_per_reader, "Extracting")
    summaries = {}
    for name in stack.bands:
        band_entries = [entry[name] for batch in batches for entry in batch]
        stacked = np.hstack([np.empty((3, 0)), *band_entries])
        values, weights, zones = stacked[:, stacked[1] > 0]
        summaries[name] = ZonalSummary(values, weights, zones.astype(np.intp), len(is_polygon))
    return summaries


def iterate_coverage(
    footprints: Footprints, members: Ints, window: RasterWindow
) -> Iterator[tuple[Ints, Ints, Ints, Floats]]:
    """Yield batches of polygons' data rows and cell counts, and cells' indices and coverage."""
    rows, columns = window
    height = rows.stop - rows.start
    width = columns.stop - columns.start
    extent = columns.start, rows.start, columns.stop, rows.stop
    template = NumPyRasterSource(np.zeros((height, width), np.uint8), *extent)
    bounds = shapely.bounds(footprints.polygons[members])
    cell_counts = np.minimum(bounds[:, 2:] - bounds[:, :2] + 2, (width, height)).prod(axis=1)
    batch_indices = cell_counts.cumsum() // CELLS_PER_BATCH
    for batch in np.split(members, np.flatnonzero(np.diff(batch_indices)) + 1):
        shapes = _WkbFeatureSource(footprints.polygons[batch])
        features = exact_extract(template, shapes, ["cell_id", "coverage"])
        cell_ids = [feature["properties"]["cell_id"] for feature in features]
        coverage = [feature["properties"]["coverage"] for feature in features]
        sizes = np.array([len(ids) for ids in cell_ids])
        if not sizes.any():
            continue
        # exactextract numbers rows from the maximum y, and grid positions from the minimum.
        flipped_rows, cell_columns = np.divmod(np.concatenate(cell_ids).astype(np.intp), width)
        cells = (height - 1 - flipped_rows) * width + cell_columns
        zones = footprints.row_indices[batch]
        yield zones[sizes > 0], sizes[sizes > 0], cells, np.concatenate(coverage, dtype=float)


def _reduce_continuous(values: Floats, weights: Floats, zones: Ints, sizes: Ints) -> Floats:
    """Return (value, weight, zone) columns: for each polygon, its valid and its missing cells."""
    starts = sizes.cumsum() - sizes
    is_missing = np.isnan(values)
    valid_weights = np.add.reduceat(weights * ~is_missing, starts)
    missing_weights = np.add.reduceat(weights * is_missing, starts)
    totals = np.add.reduceat(np.where(is_missing, 0, values) * weights, starts)
    means = totals / np.where(valid_weights > 0, valid_weights, np.nan)
    missing_values = np.full(len(zones), np.nan)
    return np.hstack([[means, valid_weights, zones], [missing_values, missing_weights, zones]])


def _reduce_classes(values: Floats, weights: Floats, zones: Ints, sizes: Ints) -> Floats:
    """Return (value, weight, zone) columns: one for each class of each polygon."""
    class_indices, codes = pd.factorize(values, use_na_sentinel=False)
    pair_indices, pairs = pd.factorize(np.repeat(zones, sizes) * len(codes) + class_indices)
    pair_zones, pair_classes = np.divmod(pairs, len(codes))
    return np.array([codes[pair_classes], np.bincount(pair_indices, weights), pair_zones])


class _WkbFeatureSource(FeatureSource):
    """Polygons as well-known binary, which exactextract reads far faster than a GeoDataFrame."""

    def __init__(self, polygons: np.ndarray) -> None:
        super().__init__()
        self.wkb = shapely.to_wkb(polygons)

    def __iter__(self) -> Iterator[Feature]:
        return map(_WkbFeature, self.wkb)

    def count(self) -> int:
        return len(self.wkb)

    def srs_wkt(self) -> None:
        return None


class _WkbFeature(Feature):
    def __init__(self, wkb: bytes) -> None:
        Feature.__init__(self)
        self.wkb = wkb

    def geometry(self) -> bytes:
        return self.wkb
