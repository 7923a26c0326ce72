"""The `regions` argument of `estimate_totals`: the regions' labels, and the points in each."""

from collections.abc import Hashable
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely
from scipy import sparse

from splitgeo.base.arrays import Floats, Ints
from splitgeo.base.errors import InputError, InputTypeError, format_count, format_values, warn
from splitgeo.data.table import Table
from splitgeo.geo.antimeridian import get_longitude_origin
from splitgeo.geo.crs import transform
from splitgeo.geo.locations import Locations
from splitgeo.io.formats import READABLE_SUFFIXES
from splitgeo.prediction.clipping import read_polygons
from splitgeo.rasters.stack import RasterStack, is_rasters, open_rasters
from splitgeo.survey.labels import normalize_labels
from splitgeo.survey.vector_strata import merge_polygons

if TYPE_CHECKING:
    from splitgeo.survey.region_sums import RegionSums

INDEX_NAME = "region"
#: Points are shifted by this fraction of the largest coordinate, which far exceeds rounding error.
EDGE_TOLERANCE = 1e-12
#: The first is southeast, the cell to which a north-up raster assigns a point on an edge. The
#: slope is irrational, so that it is parallel to no edge of a lattice.
EDGE_DIRECTIONS = np.array([(1, -1), (-1, 1), (1, 1), (-1, -1)]) * (1, 1 / np.pi)
POINTS_PER_BATCH = 500_000


class RegionSource:
    """A single region, "all". Subclasses define several, and identify each by an integer code."""

    @classmethod
    def from_argument(cls, regions: object, population: RasterStack | Table) -> RegionSource:
        """Validate `regions`: None, polygons, the name of a band or column, or a raster."""
        if regions is None:
            return RegionSource()
        if isinstance(population, RasterStack):
            crs = population.sources[0].grid.crs
            if isinstance(regions, str) and (regions in population.bands or not _is_path(regions)):
                return BandRegions(population.select([regions]))
        else:
            if isinstance(regions, str) and (regions in population.data or not _is_path(regions)):
                return ColumnRegions.from_table(population, regions)
            crs = _require_locations(population).crs
        is_geometry = isinstance(regions, shapely.Geometry | gpd.GeoSeries | gpd.GeoDataFrame)
        if is_geometry or _is_vector_path(regions):
            return PolygonRegions.from_polygons(regions, crs)
        if not is_rasters(regions):
            raise InputTypeError(
                f"regions is a {type(regions).__name__}.",
                "Pass polygons (a GeoDataFrame, a GeoSeries, a shapely geometry or a file's path), "
                "the name of a band or column, or a raster of region codes.",
            )
        stack = open_rasters(regions).fill_missing_crs(crs)
        if len(stack.bands) > 1:
            raise InputError(
                f"regions has {len(stack.bands)} bands: {format_values(stack.bands)}.",
                "Pass a raster with one band, of integer region codes.",
            )
        return BandRegions(stack)

    def locate_plots(self, sums: RegionSums, plots: Table) -> sparse.csr_array:
        """Return the (regions, plots) indicators of the plots in each row of `sums`."""
        codes, rows = self.find_members(plots)
        region_indices = pd.Index(sums.codes).get_indexer(codes)
        is_listed = region_indices >= 0
        indices = region_indices[is_listed], rows[is_listed]
        shape = len(sums.frame), plots.n_rows
        return sparse.csr_array((np.ones(is_listed.sum()), indices), shape=shape)

    def find_members(self, table: Table) -> tuple[Ints, Ints]:
        """Return the region code and the row index of each pair of a region and a row in it."""
        return np.zeros(table.n_rows, np.intp), np.arange(table.n_rows)

    def build_frame(self, observed_codes: Ints) -> tuple[pd.DataFrame, Ints]:
        """Return a row and a code for each region, given the sorted codes in the population."""
        return pd.DataFrame(index=pd.Index(["all"], name=INDEX_NAME)), np.arange(1)


@dataclass(frozen=True, eq=False)
class PolygonRegions(RegionSource):
    """A region for each index label of polygons, which may overlap. Its code is its row index."""

    frame: gpd.GeoDataFrame
    locations: Locations

    @classmethod
    def from_polygons(cls, polygons: object, crs: pyproj.CRS | None) -> PolygonRegions:
        table, locations = read_polygons(polygons, crs, "regions")
        if isinstance(table, gpd.GeoSeries):
            table = gpd.GeoDataFrame(geometry=table.rename("geometry"))
        frame = table.set_crs(locations.crs, allow_override=True)
        frame.index = frame.index.to_flat_index().rename(frame.index.name or INDEX_NAME)
        if frame.index.has_duplicates:
            frame = _dissolve_labels(frame, locations.wrapped_shapes)
            locations = Locations(frame.geometry.to_numpy(), locations.crs, index=frame.index)
        return cls(frame, locations)

    def find_members(self, table: Table) -> tuple[Ints, Ints]:
        """A row on an edge is in the polygons on one side of it, so adjacent regions add up."""
        points = _require_locations(table)
        xy = points.xy
        crs = self.locations.crs
        if crs is not None and points.crs is not None:
            xy = transform(xy, points.crs, crs)
        polygons = self.locations.wrapped_shapes.copy()
        is_invalid = ~shapely.is_valid(polygons)
        polygons[is_invalid] = shapely.make_valid(
            polygons[is_invalid], method="structure", keep_collapsed=False
        )
        scale = np.nanmax(np.abs(shapely.bounds(polygons)), initial=180)
        pairs = [np.empty((2, 0), np.intp)]
        for start in range(0, len(xy), POINTS_PER_BATCH):
            rows = start + np.flatnonzero(np.isfinite(xy[start : start + POINTS_PER_BATCH]).all(1))
            # The later directions find the rows on an outer boundary.
            for offset in EDGE_DIRECTIONS * EDGE_TOLERANCE * scale:
                tree = shapely.STRtree(self._build_points(xy[rows] + offset))
                codes, indices = tree.query(polygons, "contains")
                pairs.append(np.array([codes, rows[indices]]))
                rows = np.delete(rows, indices)
        codes, rows = np.hstack(pairs)
        return codes, rows

    def build_frame(self, observed_codes: Ints) -> tuple[pd.DataFrame, Ints]:
        return self.frame, np.arange(len(self.frame))

    def _build_points(self, xy: Floats) -> np.ndarray:
        """Return points in the longitude range of `wrapped_shapes`."""
        x, y = xy.T
        if self.locations.crs is not None and self.locations.crs.is_geographic:
            x = x - 360 * np.floor((x - get_longitude_origin(*self.locations.bounds[::2])) / 360)
        return shapely.points(x, y)


@dataclass(frozen=True, eq=False)
class BandRegions(RegionSource):
    """A region for each value of the one band of `stack`. A nodata cell is in no region."""

    stack: RasterStack

    def find_members(self, table: Table) -> tuple[Ints, Ints]:
        points = _require_locations(table)
        [values] = self.stack.sample(points.xy, points.crs).values()
        rows = np.flatnonzero(~np.isnan(values))
        return to_region_codes(values[rows]), rows

    def build_frame(self, observed_codes: Ints) -> tuple[pd.DataFrame, Ints]:
        """The labels are the band's category names, if those identify the regions."""
        [band] = self.stack.bands.values()
        codes = observed_codes.tolist()
        names = [(band.classes or {}).get(code) or str(code) for code in codes]
        has_names = len(set(names)) == len(names) and names != list(map(str, codes))
        index = pd.Index(names if has_names else codes, name=INDEX_NAME)
        return pd.DataFrame(index=index), observed_codes


@dataclass(frozen=True, eq=False)
class ColumnRegions(RegionSource):
    """A region for each value of a column. The rows with no value form a region labelled NaN."""

    population: Table
    name: Hashable
    labels: pd.Index
    codes: Ints

    @classmethod
    def from_table(cls, population: Table, name: Hashable) -> ColumnRegions:
        column = population.data.column(name, "regions")
        codes, labels = pd.factorize(column, sort=True, use_na_sentinel=False)
        return cls(population, name, pd.Index(labels.tolist(), name=INDEX_NAME), codes)

    def find_members(self, table: Table) -> tuple[Ints, Ints]:
        if table is self.population:
            return self.codes, np.arange(table.n_rows)
        has_column = self.name in table.data or self.name in getattr(table.data.index, "names", ())
        if not has_column and table.locations is not None and self.population.locations is not None:
            return self._find_nearest_codes(table.locations), np.arange(table.n_rows)
        column = table.data.column(self.name, "regions")
        indices, labels = pd.factorize(column, use_na_sentinel=False)
        # The two tables may store a label differently, as 7 and "07". An exact match comes first.
        exact_codes = {label: code for code, label in enumerate(self.labels)}
        key_codes = {key: code for code, key in enumerate(normalize_labels(self.labels))}
        pairs = zip(labels, normalize_labels(labels), strict=True)
        codes = np.array([exact_codes.get(label, key_codes.get(key, -1)) for label, key in pairs])
        if unmatched_count := int((codes[indices] < 0).sum()):
            warn(
                f"No region contains {format_count(unmatched_count, 'plot')}, whose {self.name!r} "
                f"is {format_values(labels[codes < 0])}. The regions are "
                f"{format_values(self.labels)}."
            )
        rows = np.flatnonzero(codes[indices] >= 0)
        return codes[indices[rows]], rows

    def build_frame(self, observed_codes: Ints) -> tuple[pd.DataFrame, Ints]:
        return pd.DataFrame(index=self.labels), np.arange(len(self.labels))

    def _find_nearest_codes(self, plots: Locations) -> Ints:
        warn(
            f"The plots have no column {self.name!r}, so each is assigned to the region of the "
            "nearest row of the new data. For exact regions, add that column, or pass polygons."
        )
        population = self.population.required_locations
        xy = plots.xy
        if plots.crs is not None and population.crs is not None:
            xy = transform(xy, plots.crs, population.crs)
        return self.codes[shapely.STRtree(population.geometries).nearest(shapely.points(xy))]


def to_region_codes(values: np.ndarray) -> Ints:
    """Convert the values of a band to integers. Raise InputError if any has a fractional part."""
    if len(fractional := values[values % 1 != 0]):
        raise InputError(
            f"The regions band has the non-integer value {fractional[0]:g}.",
            "Pass a band of integer region codes. Bin a continuous band first.",
        )
    return values.astype(np.int64)


def _dissolve_labels(frame: gpd.GeoDataFrame, shapes: np.ndarray) -> gpd.GeoDataFrame:
    """Return the union of each label's polygons. A value on which they differ becomes missing."""
    codes, _ = frame.index.factorize(use_na_sentinel=False)
    dissolved = frame[~frame.index.duplicated()].copy()
    for name in frame.columns.drop(frame.geometry.name):
        value_counts = frame[name].astype(str).groupby(codes).nunique(dropna=False)
        dissolved[name] = dissolved[name].where(value_counts.to_numpy() == 1)
    unions = [merge_polygons(shapes[rows]) for rows in frame.groupby(codes).indices.values()]
    dissolved[frame.geometry.name] = gpd.array.from_shapely(unions, frame.crs)
    return dissolved


def _require_locations(table: Table) -> Locations:
    if table.locations is None:
        raise InputError(
            "regions selects rows by location, but the table has no geometry.",
            "Pass a GeoDataFrame, or set regions to the name of a column.",
        )
    return table.locations


def _is_path(text: str) -> bool:
    has_suffix = text.lower().endswith((*READABLE_SUFFIXES, ".tif", ".tiff", ".vrt"))
    return has_suffix or "/" in text or Path(text).exists()


def _is_vector_path(regions: object) -> bool:
    if not isinstance(regions, str | PathLike):
        return False
    return Path(fspath(regions)).suffix.lower() in (*READABLE_SUFFIXES, ".gdb", ".gml")
