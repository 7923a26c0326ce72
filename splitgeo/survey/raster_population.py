"""Stratified samples of raster cells, with probabilities proportional to ground area.

The first pass totals each stratum in fixed blocks. A stratum's sample size n is allocated to its
blocks at random, so that a block of area B expects n B / A of it, where A is the stratum's area.
The second pass reads the selected blocks. In a block that was allocated m cells, it draws a cell
of area a with probability m a / B. So the cell's inclusion probability is exactly n a / A.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, format_values
from splitgeo.rasters.block_areas import BLOCK_SIZE, BlockAreas
from splitgeo.rasters.block_map import BlockOrigin, get_origin, map_blocks
from splitgeo.rasters.grid import RasterWindow
from splitgeo.rasters.stack import BandArrays, Rasters, open_rasters
from splitgeo.survey.cell_selection import (
    ROUNDING_GUARD,
    CellRequest,
    compute_capped_probabilities,
    draw_proportional,
    draw_stratum_cells,
)
from splitgeo.survey.columns import DESIGN_COLUMNS, DESIGN_WEIGHT, INCLUSION_PROBABILITY, STRATUM
from splitgeo.survey.raster_strata import CellStrata, resolve_strata, tabulate_codes

SQUARE_METERS_PER_HECTARE = 10_000
#: Blocks compete with this many slots for each expected cell. The variance between blocks is then
#: at least 1 - 1/32 of a simple random sample's.
SLOTS_PER_CELL = 32


class RasterPopulation:
    """The cells that have a value in every band, and are in a stratum.

    Args:
        rasters: Rasters on one grid, with a CRS.
        strata: None, the name of a band of class codes, or polygons labelled by their index.

    Attributes:
        strata: The `area` in hectares and `unit_count` of each stratum that has cells.
    """

    def __init__(self, rasters: Rasters, strata: Any = None) -> None:
        self.stack = open_rasters(rasters)
        self.stack.check_has_crs()
        reserved = {*DESIGN_COLUMNS, "geometry"}.intersection(self.stack.bands)
        if isinstance(strata, str) and strata == STRATUM:
            reserved.discard(STRATUM)
        if reserved:
            raise InputError(
                f"The band name {format_values(sorted(reserved))} is a column of the design.",
                'Rename the band with a dict, as in {"map": "a.tif"}.',
            )
        cell_strata = resolve_strata(self.stack, strata)
        self._reader = _BlockReader(cell_strata, BlockAreas(self.stack.grid))
        self._blocks = self.stack.grid.list_windows((BLOCK_SIZE, BLOCK_SIZE))
        tables = map_blocks(self.stack, self._reader.tabulate, self._blocks, "Counting cells")
        totals = pd.DataFrame(np.vstack(tables), columns=["code", "unit_count", "area", "max_area"])
        if totals.empty:
            raise InputError(
                f"No cell of {self.stack.sources[0].label} has a value in every band"
                f"{'' if strata is None else ' and a stratum'}.",
                "Check the nodata values, and that the inputs cover the same region.",
            )
        cell_strata.validate_codes(totals["code"].unique())
        totals = totals.astype({"code": int, "unit_count": int})
        totals["block"] = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        self._totals = totals.groupby("code")
        table = self._totals[["area", "unit_count"]].sum().reset_index()
        table["area"] /= SQUARE_METERS_PER_HECTARE
        table.index = cell_strata.get_labels(table["code"].to_numpy()).rename(STRATUM)
        self.strata = table.sort_index()
        self._codes = self.strata.pop("code")

    def draw_candidates(self, counts: Mapping[Hashable, int], seed: int) -> gpd.GeoDataFrame:
        """Draw `min(count, unit_count)` distinct cells in each stratum, in proportion to area.

        Args:
            counts: The number of cells by stratum label.
            seed: The seed, which alone determines the sample of a given grid of values.

        Returns:
            Cell centers in row-major order, with the bands, `stratum`, `inclusion_probability`
            and `design_weight` in hectares.
        """
        rng = np.random.default_rng(seed)
        requests = defaultdict(list)
        plans = []
        for label, code in self._codes.items():
            count = min(int(counts.get(label, 0)), self.strata.at[label, "unit_count"])
            if count == 0:
                continue
            totals = self._totals.get_group(code)
            area = totals["area"].sum()
            # A dense sample could exceed a block's capacity. Its stratum is small, so read it all.
            is_dense = count * totals["max_area"].max() / area > ROUNDING_GUARD / 2
            allocation = totals["unit_count"] if is_dense else _allocate_cells(totals, count, rng)
            allocated = totals[["block", "area", "max_area"]].assign(count=allocation)
            for row in allocated[allocation > 0].itertuples(index=False, name=None):
                block_index, block_area, max_area, cell_count = row
                requests[block_index].append(CellRequest(code, cell_count, block_area, max_area))
            plans.append((code, count, area, is_dense))
        cells, values = self._read_cells(requests, int(rng.integers(2**63)))
        probabilities = np.zeros(len(cells))
        areas = cells["area"].to_numpy()
        indices_by_code = cells.groupby("code").indices
        for code, count, area, is_dense in plans:
            indices = indices_by_code[code]
            if is_dense:
                capped = compute_capped_probabilities(areas[indices], count)
                selected = draw_proportional(capped, count, rng)
                probabilities[indices[selected]] = capped[selected]
            else:
                probabilities[indices] = count * areas[indices] / area
        values[STRATUM] = self._reader.strata.get_labels(cells["code"].to_numpy(int))
        values[INCLUSION_PROBABILITY] = probabilities
        order = np.lexsort((cells["column"], cells["row"]))
        order = order[probabilities[order] > 0]
        sample = values.iloc[order].reset_index(drop=True)
        sample[DESIGN_WEIGHT] = areas[order] / probabilities[order] / SQUARE_METERS_PER_HECTARE
        grid = self.stack.grid
        centers = grid.compute_centers(*cells[["row", "column"]].to_numpy(int)[order].T)
        return gpd.GeoDataFrame(sample, geometry=gpd.points_from_xy(*centers.T), crs=grid.crs)

    def _read_cells(
        self, requests: Mapping[int, list[CellRequest]], seed: int
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw the requests of each block. Return the cells and their bands."""
        blocks = [self._blocks[index] for index in sorted(requests)]
        by_origin = {get_origin(self._blocks[index]): pairs for index, pairs in requests.items()}
        draw_cells = partial(self._reader.draw_cells, by_origin, seed)
        tables = map_blocks(self.stack, draw_cells, blocks, "Drawing cells")
        table = np.vstack([np.empty((0, 4 + len(self.stack.bands))), *tables])
        cells = pd.DataFrame(table[:, :4], columns=["row", "column", "code", "area"])
        values = pd.DataFrame(table[:, 4:], columns=list(self.stack.bands))
        strata_band = getattr(self._reader.strata, "name", None)
        for name, band in self.stack.bands.items():
            if name == strata_band or (band.classes is not None and (values[name] % 1 == 0).all()):
                values[name] = values[name].astype(int)
        return cells, values


@dataclass(frozen=True, eq=False)
class _BlockReader:
    """The work on one block. It holds no raster, so Dask sends only this object to workers."""

    strata: CellStrata
    areas: BlockAreas

    def tabulate(self, layers: BandArrays, block: RasterWindow) -> Floats:
        """Return each stratum's code, cell count and area, and the block's largest cell area."""
        areas = self.areas.compute_areas(block)
        codes = self.strata.compute_codes(layers, block)
        table = tabulate_codes(codes, areas, self.strata.max_count)
        self.strata.validate_codes(table[:, 0])
        return np.column_stack([table, np.full(len(table), areas.max())])

    def draw_cells(
        self,
        requests: Mapping[BlockOrigin, list[CellRequest]],
        seed: int,
        layers: BandArrays,
        block: RasterWindow,
    ) -> Floats:
        """Return the row, column, code, area and band values of each cell drawn in `block`."""
        top, left = get_origin(block)
        rng = np.random.default_rng([seed, top, left])
        areas = self.areas.compute_areas(block)
        codes = self.strata.compute_codes(layers, block)
        flat_codes = codes.ravel()
        selected = [
            draw_stratum_cells(flat_codes, areas.ravel(), request, rng)
            for request in requests[top, left]
        ]
        rows, columns = np.unravel_index(np.concatenate(selected), codes.shape)
        values = [layer[rows, columns] for layer in (codes, areas, *layers.values())]
        return np.column_stack([rows + top, columns + left, *values])


def _allocate_cells(totals: pd.DataFrame, count: int, rng: np.random.Generator) -> Ints:
    """Divide `count` among blocks at random, with expectations proportional to their areas.

    No block gets so many that one of its cells would need a probability above 1.
    """
    areas = totals["area"].to_numpy()
    capacities = np.floor(areas / totals["max_area"].to_numpy() * ROUNDING_GUARD)
    expected_counts = count * areas / areas.sum()
    slot_counts = np.ceil(SLOTS_PER_CELL * expected_counts * ROUNDING_GUARD)
    slot_counts = np.minimum(slot_counts, np.maximum(capacities, 1)).astype(int)
    slot_blocks = np.repeat(np.arange(len(areas)), slot_counts)
    selected = draw_proportional((areas / slot_counts)[slot_blocks], count, rng)
    return np.bincount(slot_blocks[selected], minlength=len(areas))
