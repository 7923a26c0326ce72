"""Area-weighted sums of a map by region, in memory that does not grow with the map."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import import_optional
from splitgeo.data.table import Table
from splitgeo.rasters.block_areas import BLOCK_SIZE, BlockAreas
from splitgeo.rasters.block_map import iterate_blocks
from splitgeo.rasters.footprints import Footprints, clip_to_grid
from splitgeo.rasters.grid import RasterWindow
from splitgeo.rasters.stack import BandArrays, RasterStack, compute_valid_mask
from splitgeo.survey.raster_population import SQUARE_METERS_PER_HECTARE
from splitgeo.survey.regions import BandRegions, PolygonRegions, RegionSource, to_region_codes

#: Takes the bands and center coordinates of valid cells. Returns their (cells, value_count) values,
#: with NaN for no prediction, and their node indices. It must be thread-safe and picklable.
type CellFunction = Callable[[BandArrays, Floats], tuple[Floats, Ints]]
#: Region codes, and the (codes, cells) fraction of each cell that is in each region.
type Coverage = tuple[Ints, sparse.sparray]

#: The key of the regions band, which no feature has.
REGION_BAND = "\0region"
#: The columns of partial sums before the values: mapped area, unmapped area and cell count.
AREA_COLUMN_COUNT = 3
#: Partial sums are merged when this many have accumulated.
PARTS_PER_MERGE = 128
EXACTEXTRACT_HINT = "It has no wheel for Python 3.15: build it there, or pass regions as a raster."


@dataclass(frozen=True, eq=False)
class RegionSums:
    """The sums over each region. Areas are hectares on the ellipsoid, or row counts for a table.

    Attributes:
        frame: A row for each region, indexed by label. For polygons, a GeoDataFrame.
        areas: The area with a prediction.
        unmapped_areas: The area without one: nodata, NaN values, or outside the rasters.
        cell_counts: The number of cells with a prediction. Partly covered cells count in part.
        value_sums: (regions, value_count) sums of area times value.
        node_areas: (regions, node_count) parts of `areas`.
        codes: Each region's code in its `RegionSource`.
    """

    frame: pd.DataFrame
    areas: Floats
    unmapped_areas: Floats
    cell_counts: Floats
    value_sums: Floats
    node_areas: sparse.csr_array
    codes: Ints | None = None

    @property
    def value_means(self) -> Floats:
        """The area-weighted means of the values, or NaN for a region with no area."""
        return self.value_sums / np.where(self.areas > 0, self.areas, np.nan)[:, None]


class _PartialSums(NamedTuple):
    """A row of `sums` and of `node_areas` for each of `codes`, which may repeat."""

    codes: Ints
    sums: Floats
    node_areas: sparse.csr_array


def sum_rasters(
    stack: RasterStack,
    regions: RegionSource,
    function: CellFunction,
    value_count: int,
    node_count: int,
) -> RegionSums:
    """Sum `function` of the bands in `stack`. It is called once for each valid cell in a region."""
    grid = stack.grid
    blocks = grid.list_windows((BLOCK_SIZE, BLOCK_SIZE))
    summer = _BlockSummer(function, value_count, node_count, BlockAreas(grid))
    outside_areas: Floats | float = 0.0
    if isinstance(regions, BandRegions):
        [source] = regions.stack.sources
        source = replace(source, bands=(replace(source.bands[0], name=REGION_BAND),))
        stack = RasterStack((*stack.sources, source))
        stack.check_common_grid()
    elif isinstance(regions, PolygonRegions):
        import_optional("exactextract", "raster", "Summing over polygons", EXACTEXTRACT_HINT)
        footprints, outside_areas = clip_to_grid(regions.locations, grid)
        footprints = footprints.subdivide(BLOCK_SIZE)
        tree = shapely.STRtree(footprints.polygons)
        block_indices, _ = tree.query([_build_box(block) for block in blocks], "intersects")
        blocks = [blocks[index] for index in np.unique(block_indices)]
        summer = replace(summer, polygons=(footprints, tree))
    results = iterate_blocks(stack, summer.sum_block, blocks, "Summing regions")
    parts = (part for _, block_parts in results for part in block_parts)
    sums = _build_region_sums(regions, parts, value_count, node_count)
    outside_hectares = outside_areas / SQUARE_METERS_PER_HECTARE
    return replace(sums, unmapped_areas=sums.unmapped_areas + outside_hectares)


def sum_table(
    table: Table, regions: RegionSource, values: Floats, nodes: Ints, node_count: int
) -> RegionSums:
    """Sum the (rows, value_count) `values` of `table`, each row with an area of 1."""
    member_codes, rows = regions.find_members(table)
    coverage = _build_coverage(member_codes, rows, table.n_rows)
    part = _sum_cells(coverage, np.ones(table.n_rows), values, nodes, node_count)
    return _build_region_sums(regions, [part], values.shape[1], node_count)


@dataclass(frozen=True, eq=False)
class _BlockSummer:
    """The inputs common to all blocks, which Dask sends to its workers."""

    function: CellFunction
    value_count: int
    node_count: int
    block_areas: BlockAreas
    polygons: tuple[Footprints, shapely.STRtree] | None = None

    def sum_block(self, layers: BandArrays, block: RasterWindow) -> list[_PartialSums]:
        bands = {name: layer.ravel() for name, layer in layers.items()}
        region_values = bands.pop(REGION_BAND, None)
        areas = self.block_areas.compute_areas(block).ravel() / SQUARE_METERS_PER_HECTARE
        values = np.full((len(areas), self.value_count), np.nan)
        nodes = np.zeros(len(areas), np.intp)
        is_pending = compute_valid_mask(bands)
        parts = []
        for coverage, repeat_codes in self._iterate_coverage(region_values, block, len(areas)):
            cells = np.flatnonzero(is_pending & (coverage[1].sum(axis=0) > 0))
            if len(cells):
                rows, columns = np.divmod(cells, block[1].stop - block[1].start)
                grid = self.block_areas.grid
                xy = grid.compute_centers(rows + block[0].start, columns + block[1].start)
                cell_bands = {name: band[cells] for name, band in bands.items()}
                values[cells], nodes[cells] = self.function(cell_bands, xy)
                is_pending[cells] = False
            part = _sum_cells(coverage, areas, values, nodes, self.node_count)
            if repeat_codes is not None:
                indices = np.zeros(len(repeat_codes), np.intp)
                part = _PartialSums(repeat_codes, part.sums[indices], part.node_areas[indices])
            parts.append(part)
        return parts

    def _iterate_coverage(
        self, region_values: Floats | None, block: RasterWindow, cell_count: int
    ) -> Iterator[tuple[Coverage, Ints | None]]:
        """Yield batches of regions. The whole block is one row, with the codes that contain it."""
        if region_values is not None:
            cells = np.flatnonzero(~np.isnan(region_values))
            distinct_values, fractions = _build_coverage(region_values[cells], cells, cell_count)
            yield (to_region_codes(distinct_values), fractions), None
            return
        entries = np.ones(cell_count), np.arange(cell_count), [0, cell_count]
        whole_block = np.zeros(1, np.intp), sparse.csr_array(entries, shape=(1, cell_count))
        if self.polygons is None:
            yield whole_block, None
            return
        from splitgeo.rasters.coverage import iterate_coverage

        footprints, tree = self.polygons
        box = _build_box(block)
        members = np.sort(tree.query(box, "intersects"))
        contains_block = shapely.covers(footprints.polygons[members], box)
        if contains_block.any():
            yield whole_block, footprints.row_indices[members[contains_block]]
        if contains_block.all():
            return
        batches = iterate_coverage(footprints, members[~contains_block], block)
        for codes, sizes, indices, weights in batches:
            offsets = np.append(0, sizes.cumsum())
            shape = len(codes), cell_count
            yield (codes, sparse.csr_array((weights, indices, offsets), shape=shape)), None


def _build_box(block: RasterWindow) -> shapely.Polygon:
    rows, columns = block
    return shapely.box(columns.start, rows.start, columns.stop, rows.stop)


def _build_coverage(codes: np.ndarray, cells: Ints, cell_count: int) -> Coverage:
    """Return the coverage in which each of `cells` is wholly in the region of its code."""
    indices, distinct_codes = pd.factorize(codes)
    shape = len(distinct_codes), cell_count
    return distinct_codes, sparse.csr_array((np.ones(len(cells)), (indices, cells)), shape=shape)


def _sum_cells(
    coverage: Coverage, areas: Floats, values: Floats, nodes: Ints, node_count: int
) -> _PartialSums:
    codes, fractions = coverage
    is_mapped = ~np.isnan(values).any(axis=1)
    mapped_areas = areas * is_mapped
    weighted_values = np.where(is_mapped[:, None], values, 0) * areas[:, None]
    addends = mapped_areas, areas - mapped_areas, is_mapped.astype(float), weighted_values
    sums = np.column_stack([fractions @ addend for addend in addends])
    entries = mapped_areas, np.where(is_mapped, nodes, 0), np.arange(len(areas) + 1)
    node_areas = sparse.csr_array(entries, shape=(len(areas), node_count))
    return _PartialSums(codes, sums, fractions @ node_areas)


def _merge_parts(parts: list[_PartialSums]) -> _PartialSums:
    """Return one row for each distinct code, in sorted order."""
    codes, indices = np.unique(np.concatenate([part.codes for part in parts]), return_inverse=True)
    entries = np.ones(len(indices)), (indices, np.arange(len(indices)))
    grouping = sparse.csr_array(entries, shape=(len(codes), len(indices)))
    sums = np.vstack([part.sums for part in parts])
    node_areas = sparse.vstack([part.node_areas for part in parts], format="csr")
    return _PartialSums(codes, grouping @ sums, grouping @ node_areas)


def _build_region_sums(
    regions: RegionSource, parts: Iterable[_PartialSums], value_count: int, node_count: int
) -> RegionSums:
    def build_zeros(codes: Ints) -> _PartialSums:
        sums = np.zeros((len(codes), AREA_COLUMN_COUNT + value_count))
        return _PartialSums(codes, sums, sparse.csr_array((len(codes), node_count)))

    pending = [build_zeros(np.arange(0))]
    for part in parts:
        pending.append(part)
        if len(pending) > PARTS_PER_MERGE:
            pending = [_merge_parts(pending)]
    frame, codes = regions.build_frame(np.unique(np.concatenate([part.codes for part in pending])))
    _, sums, node_areas = _merge_parts([*pending, build_zeros(codes)])
    node_areas.sort_indices()
    areas, unmapped_areas, cell_counts = sums[:, :AREA_COLUMN_COUNT].T
    value_sums = sums[:, AREA_COLUMN_COUNT:]
    return RegionSums(frame, areas, unmapped_areas, cell_counts, value_sums, node_areas, codes)
