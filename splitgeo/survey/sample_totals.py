"""`estimate_totals`: regional means and totals from a probability sample."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import sparse

from splitgeo.base.errors import InputError, warn
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice, check_fraction
from splitgeo.data.table import Table
from splitgeo.survey.design import (
    NONRESPONSE_CHOICES,
    StratumAreas,
    get_column,
    read_design,
    read_sample,
    validate_response,
)
from splitgeo.survey.encoding import MapValues, ValueEncoding, resolve_kind
from splitgeo.survey.estimator import SurveyEstimator
from splitgeo.survey.model_based import RegionEstimates
from splitgeo.survey.nested_error import estimate_nested_error
from splitgeo.survey.region_sums import RegionSums, sum_table
from splitgeo.survey.regional_means import RegionalEstimator
from splitgeo.survey.regions import RegionSource
from splitgeo.survey.total_populations import (
    RasterMap,
    SpatialPlots,
    TableMap,
    compute_tiling_areas,
    estimate_polygons_by_model,
)
from splitgeo.survey.totals import MAX_UNMAPPED_FRACTION, PlotValues, build_totals

#: A sampling error of this many standard errors has a probability under 1 in 10,000.
MAX_AREA_Z_SCORE = 4


def estimate_totals(
    sample: object,
    observed: object,
    *,
    mapped: object = None,
    regions: object = None,
    level: float = 0.95,
    mapped_column: Hashable | None = None,
    area_column: Hashable | None = None,
    strata: object = None,
    stratum_areas: StratumAreas | None = None,
    finite_population: bool = False,
    kind: str | None = None,
    classes: Iterable[Hashable] | Mapping[Hashable, Hashable] | None = None,
    nonresponse: str = "error",
) -> pd.DataFrame:
    """Estimate each region's mean and total, or class areas, from a probability sample.

    The estimate is design-based, or model-assisted if there is a map. In a region with under six
    plots it is model-based. For other plots, use `Evaluation.estimate_totals`.

    Args:
        sample: The measured table from `draw_sample`, a sample drawn elsewhere, or a file's path.
        observed: Each plot's value or class: a column name or an array.
        mapped: Predictions for the population: one raster band or, with `mapped_column` or
            `area_column`, a table. A map fitted to these plots gives intervals that are too narrow.
        regions: Polygons, a raster, or the name of a band of `mapped`. Or the name of a column of
            `sample`, which a `mapped` table has too. None is the whole population. Without
            `mapped`, areas are estimated from the design weights, unless polygons tile the
            population.
        level: The confidence level.
        mapped_column: The column of predictions in both `sample` and a `mapped` table.
        area_column: The column of a `mapped` table with each row's area, which is otherwise 1. So
            a row can be a whole region, with its size and its mean prediction.
        strata: As for `assess_map`.
        stratum_areas: As for `assess_map`. With rasters they are hectares.
        finite_population: As for `assess_map`.
        kind: "classes" or "continuous", with the default of `assess_map`.
        classes: As for `assess_map`.
        nonresponse: As for `assess_map`, for missing values of `observed`.

    Returns:
        A row for each region, or region and class, with the regions' polygons if there are any.
        The columns are `area` (with a prediction), `unmapped_area`, `plot_count`, `mapped_mean`,
        `mean`, `mean_low`, `mean_high`, `total` (the mean times the area), `total_low`,
        `total_high`, `relative_margin` (of the total), `method` and the mean's `standard_error`.

    See also:
        `draw_sample`, `assess_map`, `plot_totals`.

    Examples:
        >>> import pandas as pd
        >>> sample = pd.DataFrame({"volume": [80.5, 120.5] * 20, "map": [70.5, 115.5] * 20})
        >>> forest = pd.DataFrame({"map": [90.0], "hectares": [1000]})
        >>> columns = {"mapped_column": "map", "area_column": "hectares"}
        >>> totals = estimate_totals(sample, "volume", mapped=forest, stratum_areas=1000, **columns)
        >>> round(totals.loc["all", "total"])
        97500
    """
    check_choice("nonresponse", nonresponse, NONRESPONSE_CHOICES)
    check_fraction("level", level, "For 95%, pass 0.95.")
    frame = read_sample(sample)
    design = read_design(frame, strata, stratum_areas, finite_population)
    observed_column = get_column(frame, observed, "observed")
    table = Table.from_data(frame)

    population: RasterMap | TableMap | None = None
    predicted_column = None
    maps: dict[Hashable, MapValues] = {"observed": MapValues.from_column(observed_column)}
    if isinstance(mapped, pd.DataFrame) or (mapped_column, area_column) != (None, None):
        if mapped is None:
            raise InputError(
                Message(t"{Option('mapped_column')} and {Option('area_column')} need a table."),
                Message(t"Pass the population's table as {Option('mapped')}."),
            )
        population = TableMap(mapped, regions, mapped_column, area_column)
        if population.values is not None:
            predicted_column = get_column(frame, mapped_column, "mapped_column")
            maps = {
                "mapped": MapValues.from_column(predicted_column),
                "population": MapValues.from_column(population.values.drop_duplicates()),
            }
    elif mapped is not None:
        population = RasterMap(mapped, regions, table)
        predicted_column = population.plot_values
        maps = {"mapped": MapValues(predicted_column, None), "cells": population.sampled_values}
        kind = resolve_kind(observed_column, maps, design, kind, classes)
        if kind == "classes":
            maps["codes"] = MapValues(population.read_class_codes(), None)
    encoding = ValueEncoding.from_columns(observed_column, maps, design, kind, classes)

    observed_values = encoding.encode_columns(observed_column, "observed")
    validate_response(frame, {"observed": observed_values[:, 0]}, nonresponse)
    rows = design.select_rows(list(observed_values.T), nonresponse)
    observed_values = observed_values[rows]
    estimator = design.build_estimator(rows)
    predicted = np.empty((len(rows), 0))
    if predicted_column is not None:
        predicted = encoding.encode_columns(predicted_column, "mapped")[rows]

    if population is None:
        source = RegionSource.from_argument(regions, table)
        sums = sum_table(table, source, np.ones((len(frame), 1)), np.zeros(len(frame), int), 1)
    else:
        source = population.regions
        sums = population.sum_regions(encoding)
    is_mapped = np.isfinite(predicted).all(axis=1)
    membership = source.locate_plots(sums, table)[:, rows] @ sparse.diags_array(1.0 * is_mapped)
    polygons = sums.frame.geometry if isinstance(sums.frame, gpd.GeoDataFrame) else None
    has_estimated_areas = False
    if population is None:
        areas = None if polygons is None else compute_tiling_areas(polygons, design.areas.sum())
        has_estimated_areas = areas is None
        if areas is None:
            areas = membership @ estimator.weights
        sums = replace(sums, areas=areas, value_sums=np.empty((len(areas), 0)))
    else:
        _warn_about_area_mismatch(sums, membership, estimator)

    def estimate_by_model() -> RegionEstimates:
        if table.locations is not None:
            plots = SpatialPlots(table.locations[rows], observed_values, predicted)
            if population is None and polygons is not None:
                return estimate_polygons_by_model(polygons, plots, level)
            if population is not None and population.has_located_units:
                return population.estimate_by_model(encoding, plots, level)
        regional = RegionalEstimator(estimator, membership, level)
        map_means = sums.value_means
        return estimate_nested_error(regional, observed_values, predicted, map_means, sums.areas)

    plots = PlotValues(
        observed=observed_values,
        predicted=None if predicted_column is None else predicted,
        membership=membership,
        estimator=estimator,
        classes=encoding.class_labels,
    )
    return build_totals(
        sums, plots, estimate_by_model, level, has_estimated_areas=has_estimated_areas
    )


def _warn_about_area_mismatch(
    sums: RegionSums, membership: sparse.csr_array, estimator: SurveyEstimator
) -> None:
    """Warn if the regions' mapped area is not what the plots in them represent."""
    region_counts = membership.sum(axis=0)
    sampled_area = estimator.estimate_total(region_counts)
    mapped_area = sums.areas.sum()
    variance = estimator.compute_standard_error(sampled_area) ** 2
    if not region_counts.all():
        # Small regions may have no plots by chance, and then the estimated variance is 0.
        unsampled_fraction = np.mean(region_counts == 0)
        variance = max(variance, unsampled_fraction * mapped_area * estimator.weights.max())
    tolerance = MAX_UNMAPPED_FRACTION * mapped_area + MAX_AREA_Z_SCORE * np.sqrt(variance)
    if abs(sampled_area.value - mapped_area) > tolerance:
        warn(
            f"`mapped` has an area of {mapped_area:,.6g} in the regions, but the plots there "
            f"represent {sampled_area.value:,.6g}. Unless only the units differ, the sample is of "
            "another population and the totals are biased. Mask `mapped` to the sampled population."
        )
