"""The stratum of each raster cell, and the totals of the strata in a block of cells."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, InputTypeError
from splitgeo.base.jit import kernel
from splitgeo.geo.locations import Locations
from splitgeo.rasters.footprints import EDGE_OFFSET, Footprints
from splitgeo.rasters.grid import RasterWindow
from splitgeo.rasters.stack import BandArrays, RasterStack, compute_valid_mask
from splitgeo.survey.columns import SINGLE_STRATUM

#: A band with more distinct values is a measurement. The largest legends have a few hundred.
MAX_BAND_STRATA = 1000
POLYGON_TYPES = "Polygon", "MultiPolygon"


class CellStrata:
    """A single stratum. Subclasses divide the cells into several."""

    #: The maximum number of distinct codes.
    max_count = 1

    def compute_codes(self, layers: BandArrays, block: RasterWindow) -> np.ndarray:
        """Return each cell's stratum code as a float, or NaN if it is outside the population."""
        return np.where(compute_valid_mask(layers), np.float32(0), np.float32("nan"))

    def get_labels(self, codes: Ints) -> pd.Index:
        return pd.Index([SINGLE_STRATUM])[codes]

    def validate_codes(self, codes: Floats) -> None:
        """Raise InputError if the distinct `codes` cannot be strata."""


class BandStrata(CellStrata):
    """A stratum for each class code of a band."""

    max_count = MAX_BAND_STRATA

    def __init__(self, stack: RasterStack, name: str) -> None:
        stack.select([name])
        self.name = name

    def compute_codes(self, layers: BandArrays, block: RasterWindow) -> np.ndarray:
        if len(layers) == 1:
            return layers[self.name]
        return np.where(compute_valid_mask(layers), layers[self.name], np.nan)

    def get_labels(self, codes: Ints) -> pd.Index:
        return pd.Index(codes)

    def validate_codes(self, codes: Floats) -> None:
        hint = "Stratify by a band of integer class codes. Bin a continuous band first."
        if len(fractional := codes[codes % 1 != 0]):
            raise InputError(
                f"The strata band {self.name!r} has the non-integer value {fractional[0]:g}.", hint
            )
        if len(codes) > self.max_count:
            raise InputError(
                f"The strata band {self.name!r} has more than {self.max_count:,} distinct values.",
                hint,
            )


class PolygonStrata(CellStrata):
    """A stratum for each index label of the polygons, with the cells whose centers they contain."""

    def __init__(self, stack: RasterStack, polygons: gpd.GeoSeries) -> None:
        if len(other_types := polygons.geom_type[~polygons.geom_type.isin(POLYGON_TYPES)]):
            raise InputError(
                f"strata must be polygons, but row {other_types.index[0]!r} is "
                f"{other_types.fillna('missing').iloc[0]}.",
                "Drop that row, or buffer it.",
            )
        stack.check_crs_compatible(polygons.crs)
        codes, self.labels = polygons.index.to_flat_index().factorize(use_na_sentinel=False)
        self.max_count = len(self.labels)
        locations = Locations(polygons.to_numpy(), polygons.crs, index=polygons.index)
        footprints = Footprints.from_locations(locations, stack.grid)
        if len(footprints.polygons) == 0:
            raise stack.make_no_overlap_error(locations)
        self.grid = stack.grid
        self.codes = codes[footprints.row_indices]
        self.tree = shapely.STRtree(footprints.polygons)

    def compute_codes(self, layers: BandArrays, block: RasterWindow) -> np.ndarray:
        from rasterio import Affine
        from rasterio.features import rasterize

        rows, columns = block
        is_valid = compute_valid_mask(layers)
        bounds = columns.start, rows.start, columns.stop, rows.stop
        members = self.tree.query(shapely.box(*bounds))
        members = members[np.argsort(self.codes[members])]
        clipped = shapely.clip_by_rect(self.tree.geometries[members], *bounds)
        pairs = zip(clipped, self.codes[members].tolist(), strict=True)
        shapes = [(polygon, code) for polygon, code in pairs if not polygon.is_empty]
        highest = np.full(is_valid.shape, np.nan)
        if not shapes:
            return highest
        transform = Affine.translation(*np.add(bounds[:2], EDGE_OFFSET))
        rasterize(shapes, out=highest, transform=transform)
        highest[~is_valid] = np.nan
        if len(shapes) > 1:
            lowest = rasterize(shapes[::-1], out=highest.copy(), transform=transform)
            self._validate_disjoint(lowest, highest, block)
        return highest

    def get_labels(self, codes: Ints) -> pd.Index:
        return self.labels[codes]

    def _validate_disjoint(self, lowest: Floats, highest: Floats, block: RasterWindow) -> None:
        rows, columns = (lowest < highest).nonzero()
        if len(rows):
            cell = rows[0], columns[0]
            first, second = self.labels[[int(lowest[cell]), int(highest[cell])]].tolist()
            x, y = self.grid.compute_centers(rows + block[0].start, columns + block[1].start)[0]
            raise InputError(
                f"The strata {first!r} and {second!r} overlap at the cell centered on "
                f"({x:.10g}, {y:.10g}). Each cell must be in one stratum.",
                "Remove the overlap, with GeoSeries.difference().",
            )


def resolve_strata(stack: RasterStack, strata: Any) -> CellStrata:
    """Return the strata for None, a band's name or polygons."""
    if strata is None:
        return CellStrata()
    if isinstance(strata, str):
        return BandStrata(stack, strata)
    if isinstance(strata, gpd.GeoDataFrame | gpd.GeoSeries):
        return PolygonStrata(stack, strata.geometry)
    raise InputTypeError(
        f"strata is a {type(strata).__name__}, which cannot stratify rasters.",
        "Pass a band's name, or a GeoDataFrame of polygons.",
    )


def tabulate_codes(codes: np.ndarray, areas: Floats, max_count: int) -> Floats:
    """Return the (n, 3) code, cell count and area of each code, ignoring NaN and zero areas.

    Counting stops after `max_count + 1` distinct codes.
    """
    table = np.zeros((1 << (max_count + 1).bit_length(), 3))
    _accumulate_runs(codes.ravel(), areas.ravel(), table, max_count)
    return table[table[:, 1] > 0]


@kernel
def _accumulate_runs(codes: Floats, areas: Floats, table: Floats, max_count: int) -> None:
    """Add each run of equal codes to `table`, a hash table with linear probing."""
    mask = len(table) - 1
    distinct_count = 0
    index = 0
    while index < len(codes) and distinct_count <= max_count:
        code = codes[index]
        start = index
        area = 0.0
        while index < len(codes) and codes[index] == code and areas[index] > 0:
            area += areas[index]
            index += 1
        if index == start:
            index += 1
            continue
        slot = int(code) & mask
        while table[slot, 0] != code and table[slot, 1] > 0:
            slot = (slot + 1) & mask
        distinct_count += table[slot, 1] == 0
        table[slot, 0] = code
        table[slot, 1] += index - start
        table[slot, 2] += area
