"""The populations of `estimate_totals`: rasters, a table, or the sample alone."""

from dataclasses import dataclass, replace
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import describe_rows
from splitgeo.data.table import Table
from splitgeo.domains.areas import POINT_COUNT, sample_polygons, sample_valid_cells
from splitgeo.geo.crs import transform
from splitgeo.geo.locations import Locations
from splitgeo.geostatistics.covariance import Sites
from splitgeo.rasters.stack import BandArrays, RasterStack, open_rasters
from splitgeo.survey.design import read_sample
from splitgeo.survey.encoding import MapValues, ValueEncoding
from splitgeo.survey.model_based import RegionalModel, RegionEstimates, SiteIndex
from splitgeo.survey.polygon_population import PolygonPopulation
from splitgeo.survey.region_sums import RegionSums, sum_rasters, sum_table
from splitgeo.survey.regions import BandRegions, RegionSource

#: Polygons tile the population if their union's area is within this fraction of the design's.
TILING_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class SiteEncoder:
    """Converts locations and encoded map values to sites in the plots' CRS."""

    crs: pyproj.CRS | None
    center: Floats
    scale: Floats

    def build_sites(self, locations: Locations, values: Floats) -> Sites:
        xy = locations.xy
        if self.crs is not None and locations.crs is not None:
            xy = transform(xy, locations.crs, self.crs)
        features = np.nan_to_num((values - self.center) / self.scale)
        return Sites(Locations(xy, self.crs).coordinates.T, features)


@dataclass(frozen=True, eq=False)
class SpatialPlots:
    """The plots of a `RegionalModel`. `predicted` has no columns if there is no map."""

    locations: Locations
    observed: Floats
    predicted: Floats

    def fit_model(self, cells: Locations, values: Floats) -> tuple[RegionalModel, SiteEncoder]:
        scale = values.std(axis=0)
        encoder = SiteEncoder(self.locations.crs, values.mean(axis=0), np.where(scale, scale, 1))
        model = RegionalModel.fit(
            encoder.build_sites(self.locations, self.predicted),
            self.observed,
            self.predicted if self.predicted.size else None,
            encoder.build_sites(cells, values),
        )
        return model, encoder


class RasterMap:
    """One band of predictions.

    Attributes:
        plot_values: The map at the plots.
        sampled_values: The map at a sample of its cells, with its class names.
    """

    has_located_units = True

    def __init__(self, rasters: object, regions: object, plots: Table) -> None:
        locations = plots.required_locations
        stack = open_rasters(rasters).fill_missing_crs(locations.crs)
        stack.check_crs_compatible(locations.crs)
        self.regions = RegionSource.from_argument(regions, stack)
        names = [name for name in stack.bands if not (isinstance(regions, str) and name == regions)]
        if len(names) != 1:
            raise InputError(
                f"`mapped` has the bands {format_values(stack.bands)}, but a map is one band.",
                "Select one band, and the band that `regions` names if it does.",
            )
        [self.name] = names
        self.stack: RasterStack = stack.select(names)
        classes = stack.bands[self.name].classes
        self.plot_values = pd.Series(self.stack.sample(locations.xy, locations.crs)[self.name])
        if self.plot_values.isna().all():
            raise self.stack.make_no_overlap_error(locations)
        xy, grid = sample_valid_cells(self.stack)
        self.cells = Locations(xy, grid.crs)
        self.sampled_values = MapValues(
            pd.Series(self.stack.sample(xy, grid.crs)[self.name]), classes
        )

    def read_class_codes(self) -> pd.Series:
        """Return the map's distinct values. A sample of its cells could miss a rare class."""
        function = partial(self._encode_cells, ValueEncoding())
        return pd.Series(sum_rasters(self.stack, BandRegions(self.stack), function, 1, 1).codes)

    def sum_regions(self, encoding: ValueEncoding) -> RegionSums:
        function = partial(self._encode_cells, encoding)
        return sum_rasters(self.stack, self.regions, function, encoding.column_count, 1)

    def estimate_by_model(
        self, encoding: ValueEncoding, plots: SpatialPlots, level: float
    ) -> RegionEstimates:
        values = encoding.encode_columns(self.sampled_values.values, "mapped")
        model, encoder = plots.fit_model(self.cells, values)
        function = partial(self._assign_cells, encoding, encoder, model.nodes)
        sums = sum_rasters(self.stack, self.regions, function, values.shape[1], model.node_count)
        return model.estimate(sums.node_areas, sums.cell_counts, sums.value_means, level)

    def _encode_cells(
        self, encoding: ValueEncoding, bands: BandArrays, xy: Floats
    ) -> tuple[Floats, Ints]:
        values = encoding.encode_columns(pd.Series(bands[self.name]), "mapped")
        return values, np.zeros(len(xy), int)

    def _assign_cells(
        self,
        encoding: ValueEncoding,
        encoder: SiteEncoder,
        nodes: SiteIndex,
        bands: BandArrays,
        xy: Floats,
    ) -> tuple[Floats, Ints]:
        values, _ = self._encode_cells(encoding, bands, xy)
        sites = encoder.build_sites(Locations(xy, self.cells.crs), values)
        return values, nodes.find_nearest(sites)


class TableMap:
    """A row for each unit of the population or, with `area_column`, for each part of it."""

    def __init__(
        self, table: object, regions: object, mapped_column: object, area_column: object
    ) -> None:
        if mapped_column is None and area_column is None:
            raise InputError(
                "`mapped` is a table, but none of its columns is named.",
                Message(
                    t"Pass {Option('mapped_column')} for its predictions, "
                    t"{Option('area_column')} for the area of each row, or both."
                ),
            )
        frame = read_sample(table)
        self.table = Table.from_data(frame)
        self.regions = RegionSource.from_argument(regions, self.table)
        self.has_located_units = self.table.locations is not None and area_column is None
        self.values = None
        if mapped_column is not None:
            self.values = self.table.data.column(mapped_column, "mapped_column")
        self.row_areas = None
        if area_column is not None:
            column = self.table.data.column(area_column, "area_column")
            self.row_areas = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
            is_invalid = ~np.isfinite(self.row_areas) | (self.row_areas < 0)
            if is_invalid.any():
                raise InputError(
                    f"{area_column!r} is not a finite, non-negative number in "
                    f"{describe_rows(frame, is_invalid)}.",
                    "Give each row its area, or its count of units.",
                )

    def sum_regions(self, encoding: ValueEncoding) -> RegionSums:
        values = self._encode_rows(encoding)
        is_mapped = np.isfinite(values).all(axis=1)
        columns = np.column_stack([is_mapped, ~is_mapped, np.nan_to_num(values)]).astype(float)
        if self.row_areas is not None:
            columns *= self.row_areas[:, None]
        sums = sum_table(self.table, self.regions, columns, np.zeros(len(columns), int), 1)
        areas, unmapped_areas = sums.value_sums[:, :2].T
        value_sums = sums.value_sums[:, 2:]
        return replace(sums, areas=areas, unmapped_areas=unmapped_areas, value_sums=value_sums)

    def estimate_by_model(
        self, encoding: ValueEncoding, plots: SpatialPlots, level: float
    ) -> RegionEstimates:
        values = self._encode_rows(encoding)
        locations = self.table.required_locations
        mapped_rows = np.flatnonzero(np.isfinite(values).all(axis=1))
        rows = np.random.default_rng(0).permutation(mapped_rows)[:POINT_COUNT]
        model, encoder = plots.fit_model(locations[rows], values[rows])
        nodes = model.assign_nodes(encoder.build_sites(locations, values))
        sums = sum_table(self.table, self.regions, values, nodes, model.node_count)
        return model.estimate(sums.node_areas, sums.cell_counts, sums.value_means, level)

    def _encode_rows(self, encoding: ValueEncoding) -> Floats:
        if self.values is None:
            return np.empty((self.table.n_rows, 0))
        return encoding.encode_columns(self.values, "mapped")


def compute_tiling_areas(polygons: gpd.GeoSeries, population_area: float) -> Floats | None:
    """Return the polygons' hectares if they tile the population, or else None.

    Other polygons may extend beyond the population, so their area in it is unknown.
    """
    table = Table.from_data(polygons.to_frame())
    if not table.required_locations.is_georeferenced:
        return None
    valid_polygons = polygons.make_valid()
    shapes = pd.Series([*valid_polygons, valid_polygons.union_all()])
    strata = PolygonPopulation(table.data, table.required_locations, shapes).strata
    *areas, union_area = strata["area"].reindex(shapes.index, fill_value=0)
    return np.array(areas) if abs(union_area / population_area - 1) <= TILING_TOLERANCE else None


def estimate_polygons_by_model(
    polygons: gpd.GeoSeries, plots: SpatialPlots, level: float
) -> RegionEstimates:
    """Return the polygons' means from the coordinates alone."""
    cells = Locations(sample_polygons(polygons.to_numpy(), polygons.crs), polygons.crs)
    model, encoder = plots.fit_model(cells, np.empty((len(cells), 0)))
    # A polygon may be too small to contain a sampled point.
    points = gpd.GeoSeries([*cells.geometries, *polygons.representative_point()], crs=polygons.crs)
    table = Table.from_data(points.to_frame())
    no_values = np.empty((table.n_rows, 0))
    nodes = model.assign_nodes(encoder.build_sites(table.required_locations, no_values))
    source = RegionSource.from_argument(polygons, table)
    sums = sum_table(table, source, np.ones((table.n_rows, 1)), nodes, model.node_count)
    return model.estimate(sums.node_areas, sums.cell_counts, None, level)
