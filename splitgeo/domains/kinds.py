"""The domain classes: points, polygons, bounds and rasters."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyproj
import shapely

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError, format_count
from splitgeo.base.messages import Message, Option
from splitgeo.data.containers import Container
from splitgeo.domains import areas
from splitgeo.geo.crs import transform
from splitgeo.geo.locations import Locations
from splitgeo.geo.neighbors import NeighborSearch
from splitgeo.geo.reproject import reproject
from splitgeo.index.search import PointSets
from splitgeo.rasters.band_features import BandFeatures
from splitgeo.rasters.grid import RasterGrid
from splitgeo.rasters.stack import SET_CRS_HINT, RasterStack, compute_valid_mask

#: A domain that covers a smaller fraction of the samples is reported.
MIN_COVERED_FRACTION = 0.05
#: The numbers of samples in the quick coverage test and in the full one.
QUICK_TEST_SIZE = 20
FULL_TEST_SIZE = 1000
#: Fewer points than this do not delineate an area.
MIN_AREA_POINTS = 10
#: A raster's valid cells are outlined on an overview of at most this many cells a side.
MAX_OVERVIEW_SIZE = 400
#: A raster with more values is too slow to trace, and is outlined by its footprint.
MAX_TRACED_VALUES = 400_000_000


@dataclass(frozen=True, eq=False)
class Domain(ABC):
    """The locations where predictions will be made, relative to a set of samples.

    Attributes:
        samples: The sample locations. Results use their CRS and distance metric.
        crs: The domain's CRS, or that of `samples` if it has none.
        xy: The prediction locations in `crs`: the user's points, or about 10,000 sampled
            uniformly by area from polygons, bounds or a raster's valid cells.
    """

    samples: Locations
    crs: pyproj.CRS | None
    xy: Floats

    def __post_init__(self) -> None:
        if self.crs is not None and self.samples.crs is None:
            raise InputError(
                f"The domain is in {self.crs.name!r}, but the data has no CRS to match it by.",
                SET_CRS_HINT,
            )

    @cached_property
    def prediction_locations(self) -> Locations:
        """`xy`, with the CRS and distance metric of `samples`."""
        if self.crs is None or self.samples.crs is None:
            return self.samples.replace_source(self.xy)
        xy = transform(self.xy, self.crs, self.samples.crs)
        invalid_count = int(np.sum(~np.isfinite(xy[:, 0] + xy[:, 1])))
        if invalid_count:
            raise InputError(
                f"The data's CRS, {self.samples.crs.name!r}, cannot represent "
                f"{format_count(invalid_count, 'point')} of the domain.",
                "Check the domain's CRS, or convert the data to longitude and latitude.",
            )
        return self.samples.replace_source(xy)

    def get_features(self, names: Iterable[Hashable]) -> pd.DataFrame:
        """Return a row for each prediction location, with those of `names` that the domain has."""
        return pd.DataFrame(index=range(len(self.xy)))

    def get_features_like(self, train: pd.DataFrame) -> pd.DataFrame:
        """Return the features of `train`, with categorical bands encoded as they are in `train`."""
        return self.get_features(train.columns)

    @abstractmethod
    def covers(self, locations: Locations) -> Bools:
        """Return whether each of `locations`, in the samples' CRS, lies in the domain."""

    def build_outline(self) -> np.ndarray:
        """Return the polygons that bound the domain, in the samples' CRS. Points have none."""
        polygons = self._get_polygons()
        if self.crs is None or self.samples.crs is None or len(polygons) == 0:
            return polygons
        return reproject(polygons, self.crs, self.samples.crs)

    def describe_mismatch(
        self, locations: Locations | None = None, *, suggest_transfer: bool = True
    ) -> str | None:
        """Return a note if the domain covers almost none of `locations` (default: `samples`)."""
        locations = self.samples if locations is None else locations
        if self.covers(self._subsample(locations, QUICK_TEST_SIZE)).mean() > 0.5:
            return None  # This avoids reading most of a raster.
        tested = self._subsample(locations, FULL_TEST_SIZE)
        covered_fraction = self.covers(tested).mean()
        if covered_fraction >= MIN_COVERED_FRACTION:
            return None
        _, distances = NeighborSearch(self._location_subsample).find_nearest(tested)
        median_distance = locations.format(np.median(distances))
        amount = f"only {covered_fraction:.1%}" if covered_fraction else "none"
        note = Message(
            t"The domain holds {amount} of the samples, and half of them lie over "
            t"{median_distance} from it. Check its CRS (bounds are read in the data's own)."
        )
        if not suggest_transfer:
            return note
        transfer = Option("goal", "transfer", python='recommend(goal="transfer")')
        return Message(t"{note} To predict in a new area, use {transfer}.")

    @abstractmethod
    def _get_polygons(self) -> np.ndarray:
        """Return the outline in the domain's CRS."""

    @cached_property
    def _location_subsample(self) -> Locations:
        return self._subsample(self.prediction_locations, areas.POINT_COUNT)

    def _subsample(self, locations: Locations, max_count: int) -> Locations:
        """Return a seeded sample of at most `max_count` points of `locations`."""
        xy = locations.xy
        if len(xy) > max_count:
            xy = xy[np.random.default_rng(0).choice(len(xy), max_count, replace=False)]
        return self.samples.replace_source(xy)


@dataclass(frozen=True, eq=False)
class PointDomain(Domain):
    """A domain of points. `source_rows` has each point's row in `table`."""

    table: Container | None
    source_rows: Ints

    def get_features(self, names: Iterable[Hashable]) -> pd.DataFrame:
        return _take_columns(self.table, names, self.source_rows)

    def covers(self, locations: Locations) -> Bools:
        """Return whether each is in the points' hull, and within twice their spacing of one."""
        domain_points = self._location_subsample
        point_sets = PointSets(domain_points.tree)
        nearest, sq_distances = point_sets.find_nearest(locations.coordinates)
        neighbors, sq_spacings = point_sets.find_nearest(
            domain_points.coordinates[:, nearest], min_sq_distance=0.0
        )
        max_sq_distances = 4 * np.where(neighbors < 0, 0, sq_spacings)
        if len(domain_points) < MIN_AREA_POINTS:
            sq_diagonal = np.square(np.ptp(locations.coordinates, axis=1)).sum()
            max_sq_distances = np.minimum(max_sq_distances, sq_diagonal)
        hull = shapely.convex_hull(shapely.multipoints(domain_points.positions))
        margin = 0.1 * locations.positions.std(axis=0).max()
        is_in_hull = shapely.dwithin(hull, shapely.points(locations.positions), margin)
        return (sq_distances <= max_sq_distances) & is_in_hull

    def _get_polygons(self) -> np.ndarray:
        return np.empty(0, dtype=object)


@dataclass(frozen=True, eq=False)
class PolygonDomain(Domain):
    """A polygon for each row of `table`. A location has the features of a polygon it lies in."""

    table: Container | None
    polygons: np.ndarray

    def get_features(self, names: Iterable[Hashable]) -> pd.DataFrame:
        available = [name for name in names if self.table is not None and name in self.table]
        if not available:
            return super().get_features(available)
        rows = np.maximum(self._find_containing_polygons(self.xy), 0)
        return _take_columns(self.table, available, rows)

    def covers(self, locations: Locations) -> Bools:
        xy = locations.xy
        x_offsets = [0]
        if self.crs is not None and locations.crs is not None:
            xy = transform(xy, locations.crs, self.crs)
            xy = np.nan_to_num(xy, nan=1e30, posinf=1e30, neginf=1e30)
            if self.crs.is_geographic:
                x_offsets += [-360, 360]
        matches = [self._find_containing_polygons(np.add(xy, (offset, 0))) for offset in x_offsets]
        return np.max(matches, axis=0) >= 0

    def _get_polygons(self) -> np.ndarray:
        return self.polygons

    def _find_containing_polygons(self, xy: Floats) -> Ints:
        """Return the index of a polygon that contains each point, or -1."""
        # The polygons may be the samples' hull, whose vertices must survive rounding.
        tolerance = 1e-9 * np.abs(shapely.total_bounds(self.polygons)).max()
        tree = shapely.STRtree(shapely.points(xy))
        polygon_indices, point_indices = tree.query(self.polygons, "dwithin", tolerance)
        matches = np.full(len(xy), -1)
        matches[point_indices] = polygon_indices
        return matches


class BoundsDomain(PolygonDomain):
    """A bounding box in the samples' CRS."""

    @classmethod
    def from_bounds(cls, bounds: tuple[float, ...], samples: Locations) -> BoundsDomain:
        """Create one from (west, south, east, north). In degrees, `west > east` crosses 180°."""
        west, south, east, north = bounds
        is_valid = bool(np.isfinite(bounds).all())
        rule = "west below east and south below north"
        crosses_antimeridian = False
        if samples.crs is not None and samples.crs.is_geographic:
            crosses_antimeridian = west > east
            if crosses_antimeridian:
                east += 360
            is_valid &= max(abs(south), abs(north)) <= 90
            is_valid &= max(abs(west), east - west) <= 360
            rule = "in degrees, with south below north"
        if not (is_valid and west < east and south < north):
            raise InputError(
                Message(t"{Option('domain', bounds)} does not bound an area in the data's CRS."),
                f"Pass (west, south, east, north), {rule}.",
            )
        xy = areas.sample_bounds(np.array([west, south, east, north]), samples.crs)
        if crosses_antimeridian:
            xy[xy[:, 0] > 360, 0] -= 360
        box = shapely.segmentize(shapely.box(west, south, east, north), (east - west) / 8)
        return cls(samples, samples.crs, xy, None, np.array([box]))


@dataclass(frozen=True, eq=False)
class RasterDomain(Domain):
    """The cells of `grid` that are valid in every band of `stack`."""

    stack: RasterStack
    grid: RasterGrid

    @classmethod
    def from_stack(cls, stack: RasterStack, samples: Locations) -> RasterDomain:
        stack = stack.fill_missing_crs(samples.crs)
        stack.check_crs_compatible(samples.crs)
        xy, grid = areas.sample_valid_cells(stack)
        return cls(samples, grid.crs, xy, stack, grid)

    def get_features(self, names: Iterable[Hashable]) -> pd.DataFrame:
        available = [name for name in names if name in self.stack.bands]
        bands = self.stack.select(available).sample(self.xy, self.crs)
        return pd.DataFrame({name: bands[name] for name in available}, range(len(self.xy)))

    def get_features_like(self, train: pd.DataFrame) -> pd.DataFrame:
        features = self.get_features(train.columns)
        if features.empty:
            return features
        bands = {name: values.to_numpy() for name, values in features.items()}
        converter = BandFeatures.from_stack(self.stack, train[features.columns], is_named=True)
        return converter.build_table(bands)

    def covers(self, locations: Locations) -> Bools:
        return compute_valid_mask(self.stack.sample(locations.xy, locations.crs))

    def _get_polygons(self) -> np.ndarray:
        from rasterio.features import shapes

        height, width = self.grid.shape
        if height * width * len(self.stack.bands) > MAX_TRACED_VALUES:
            return np.array([self.grid.footprint])
        bands, overview_grid = self.stack.read_overview(MAX_OVERVIEW_SIZE, self.grid)
        is_valid = compute_valid_mask(bands)
        regions = shapes(is_valid.view(np.uint8), is_valid, transform=overview_grid.transform)
        return np.array([shapely.geometry.shape(geometry) for geometry, _ in regions])


def _take_columns(table: Container | None, names: Iterable[Hashable], rows: Ints) -> pd.DataFrame:
    """Return those of the columns `names` that `table` has, at the positions `rows`."""
    columns = {
        name: table.column(name, "domain").array[rows]
        for name in names
        if table is not None and name in table
    }
    return pd.DataFrame(columns, range(len(rows)))
