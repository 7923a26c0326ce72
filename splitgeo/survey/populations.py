"""Converting the `population` and `strata` arguments to a population that can be sampled."""

from collections.abc import Hashable, Mapping
from typing import Protocol

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from splitgeo.base.arrays import Ints
from splitgeo.base.errors import InputError, InputTypeError, format_values
from splitgeo.base.values import describe_rows
from splitgeo.data.containers import Container, to_container
from splitgeo.data.locate import find_locations, validate_polygons
from splitgeo.geo.locations import Locations
from splitgeo.rasters.stack import is_rasters
from splitgeo.survey import columns
from splitgeo.survey.polygon_population import PolygonPopulation
from splitgeo.survey.raster_population import RasterPopulation
from splitgeo.survey.vector_strata import (
    assign_points,
    dissolve_polygons,
    intersect_strata,
)

POPULATION_HINT = "Pass rasters, or a GeoDataFrame of points or of polygons."


class Population(Protocol):
    """The units that can be sampled. `strata` has each stratum's `area` and `unit_count`."""

    strata: pd.DataFrame

    def draw_candidates(self, counts: Mapping[Hashable, int], seed: int) -> gpd.GeoDataFrame:
        """Draw `min(count, unit_count)` distinct units in each stratum, in proportion to area."""


class PointPopulation:
    """The rows of a table. `codes` holds each row's index in `labels`, or -1 to exclude it."""

    def __init__(
        self, table: Container, locations: Locations, codes: Ints, labels: pd.Index
    ) -> None:
        self.table = table
        self.locations = locations
        self._rows = pd.Series(codes).groupby(codes).indices
        self._rows.pop(-1, None)
        row_counts = [len(rows) for rows in self._rows.values()]
        index = labels[list(self._rows)].rename(columns.STRATUM)
        self.strata = pd.DataFrame({"area": row_counts, "unit_count": row_counts}, index)

    def draw_candidates(self, counts: Mapping[Hashable, int], seed: int) -> gpd.GeoDataFrame:
        """Draw a simple random sample of rows in each stratum. The table's index is kept."""
        rng = np.random.default_rng(seed)
        selections = [
            rng.choice(rows, min(counts[label], len(rows)), replace=False)
            for label, rows in zip(self.strata.index, self._rows.values(), strict=True)
        ]
        sizes = np.array([len(selection) for selection in selections])
        rows = np.concatenate(selections)
        sample = self.table.take(rows).get_features()
        sample.index = pd.Index(rows) if self.table.index is None else self.table.index[rows]
        sample = sample.rename_axis(index={columns.STRATUM: None})
        weights = np.repeat(self.strata["unit_count"].to_numpy() / sizes, sizes)
        sample[columns.STRATUM] = self.strata.index.repeat(sizes)
        sample[columns.INCLUSION_PROBABILITY] = 1 / weights
        sample[columns.DESIGN_WEIGHT] = weights
        geometries = self.locations[rows].geometries
        return gpd.GeoDataFrame(sample, geometry=geometries, crs=self.locations.crs)


def open_population(population: object, strata: object) -> Population:
    """Return the population for rasters, polygons or a table of points."""
    if is_rasters(population):
        return RasterPopulation(population, strata)
    table = to_container([population] if isinstance(population, shapely.Geometry) else population)
    if len(table) == 0:
        raise InputError("The population has no rows.", POPULATION_HINT)
    locations = find_locations(table)
    if locations is None:
        raise InputTypeError(
            f"The population is a {type(population).__name__} with no geometry.",
            f"{POPULATION_HINT} geopandas.points_from_xy converts coordinate columns.",
        )
    _validate_column_names(table, strata)
    is_points = locations.shapes is None
    if not is_points:
        validate_polygons(locations, "population")
    polygons = strata.geometry if isinstance(strata, gpd.GeoDataFrame | gpd.GeoSeries) else None
    codes, labels = _encode_strata(table, locations, strata if polygons is None else None)
    result: Population
    if is_points:
        if polygons is not None:
            codes, labels = assign_points(locations, polygons)
        result = PointPopulation(table, locations, codes, labels)
    else:
        regions = dissolve_polygons(locations, codes, labels)
        if polygons is not None:
            regions = intersect_strata(regions.iloc[0], locations, polygons)
        result = PolygonPopulation(table, locations, regions)
    if result.strata.empty:
        raise InputError(
            "The population has no points or area in any stratum.",
            "Check the CRS of each input, and that they cover the same region.",
        )
    return result


def _validate_column_names(table: Container, strata: object) -> None:
    reserved_names = [name for name in columns.DESIGN_COLUMNS if name in table]
    if isinstance(strata, str) and strata == columns.STRATUM and strata in reserved_names:
        reserved_names.remove(strata)
    if reserved_names:
        raise InputError(
            f"The population has the columns {format_values(reserved_names)}, which the sample's "
            "design would overwrite.",
            "Rename or drop them.",
        )


def _encode_strata(table: Container, locations: Locations, strata: object) -> tuple[Ints, pd.Index]:
    """Return each row's index in the sorted labels of the column `strata`, and those labels."""
    if strata is None:
        return np.zeros(len(table), dtype=np.int8), pd.Index([columns.SINGLE_STRATUM])
    if not np.isscalar(strata):
        raise InputTypeError(
            f"strata is a {type(strata).__name__}, which cannot stratify a table.",
            "Pass a column's name, or a GeoDataFrame of polygons.",
        )
    codes, labels = pd.factorize(table.column(strata, "strata"), sort=True)
    if (codes < 0).any():
        raise InputError(
            f"The strata column {strata!r} is missing in {describe_rows(locations, codes < 0)}.",
            "Fill in a label, or drop those rows from the population.",
        )
    return codes, pd.Index(labels.tolist())
