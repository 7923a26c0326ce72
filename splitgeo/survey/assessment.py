"""`assess_map`: design-based estimates of a map's accuracy and class areas."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from splitgeo.base.errors import InputError, format_values
from splitgeo.base.options import check_choice, check_fraction
from splitgeo.data.locate import find_locations, require_locations
from splitgeo.rasters.stack import is_rasters, open_rasters
from splitgeo.survey import metrics
from splitgeo.survey.design import (
    NONRESPONSE_CHOICES,
    StratumAreas,
    get_column,
    read_design,
    read_sample,
    validate_response,
)
from splitgeo.survey.encoding import MapValues, ValueEncoding
from splitgeo.survey.intervals import INTERVALS, IntervalEstimator
from splitgeo.survey.result import MapAssessment

RESERVED_MAP_NAMES = ("stratum", "reference", "geometry")


def assess_map(
    sample: object,
    reference: object,
    mapped: object,
    *,
    strata: object = None,
    stratum_areas: StratumAreas | None = None,
    finite_population: bool = False,
    kind: str | None = None,
    classes: Iterable[Hashable] | Mapping[Hashable, Hashable] | None = None,
    nonresponse: str = "error",
    level: float = 0.95,
    interval: str = "score",
) -> MapAssessment:
    """Estimate a map's accuracy and class areas from a probability sample.

    Labels match regardless of case, spacing and number format, and row order has no effect.

    Args:
        sample: The labelled table from `draw_sample`, a sample drawn elsewhere, or a file's path.
        reference: The true class or value of each unit: a column name or an array.
        mapped: The map's: a column name, an array or a raster with one band. A dict of these by
            name assesses each map, and compares them in pairs.
        strata: For a sample drawn elsewhere, each unit's stratum: a column name or an array.
            Units must have been drawn with equal probability within each stratum.
        stratum_areas: For a sample drawn elsewhere, the area of each stratum, in the unit of the
            results. For a simple random sample, omit `strata` and pass the total area.
        finite_population: Treat `stratum_areas` as counts of units, and apply the finite
            population correction. A sample from `draw_sample` always has it.
        kind: "classes" or "continuous". The default is "classes" if `classes` is passed, a map
            is categorical or boolean, or the strata are a map's values. Otherwise it is
            "continuous" if a map has a non-integer number, and "classes" if a label is text.
            Other maps of integers need this argument.
        classes: Classes in addition to the map's, such as one that only the reference has. A dict
            of names by code also lets labels be either, as a categorical band's names do.
        nonresponse: "error" rejects missing values and deleted rows. "drop" assumes that they
            are missing at random within strata, and reweights the remaining units.
        level: The confidence level.
        interval: "score" keeps its coverage for rare classes. "wald" is the published form: the
            estimate plus or minus a normal quantile times the standard error.

    See also:
        `draw_sample`, `plan_sample`.

    Examples:
        >>> import pandas as pd
        >>> sample = pd.DataFrame({"map": ["forest"] * 50 + ["other"] * 50})
        >>> sample["truth"] = ["forest"] * 45 + ["other"] * 55
        >>> areas = {"forest": 2000, "other": 8000}
        >>> result = assess_map(sample, "truth", "map", strata="map", stratum_areas=areas)
        >>> round(result.areas.loc["forest", "estimate"])
        1800
    """
    check_choice("interval", interval, INTERVALS)
    check_choice("nonresponse", nonresponse, NONRESPONSE_CHOICES)
    check_fraction("level", level, "For 95%, pass 0.95.")
    frame = read_sample(sample)
    design = read_design(frame, strata, stratum_areas, finite_population)
    reference_column = get_column(frame, reference, "reference")
    maps = _read_maps(frame, mapped)
    encoding = ValueEncoding.from_columns(reference_column, maps, design, kind, classes)
    input_columns = {"reference": reference_column} | {name: m.values for name, m in maps.items()}
    values = {name: encoding.encode(column, name) for name, column in input_columns.items()}
    validate_response(frame, values, nonresponse)
    rows = design.select_rows(list(values.values()), nonresponse)
    intervals = IntervalEstimator(design.build_estimator(rows), level, interval)
    notes = design.list_notes(rows)
    units: dict[Hashable, Any] = {name: column[rows] for name, column in values.items()}
    compare: Any = metrics.compare_continuous
    attributes: dict[str, Any] = {}
    if encoding.class_names is not None:
        compare = metrics.compare_classes
        labels = list(encoding.class_names.values())
        units = {name: column.astype(int) for name, column in units.items()}
        sample_columns = {name: pd.Index(labels)[codes] for name, codes in units.items()}
        stratum_classes = encoding.get_class_indices(design.labels)
        attributes["areas"] = metrics.estimate_areas(intervals, units["reference"], labels)
        tables = {
            name: metrics.assess_classes(
                intervals, units["reference"], units[name], labels, stratum_classes
            )
            for name in maps
        }
        unit_strata = stratum_classes[design.strata[rows]]
        if not all(np.array_equal(unit_strata, units[name]) for name in maps):
            notes.append(
                "Where the strata are not a map's classes, its mapped areas are estimates."
            )
    else:
        sample_columns = units
        tables = {
            name: metrics.assess_continuous(intervals, units["reference"], units[name])
            for name in maps
        }
    if isinstance(mapped, Mapping):
        for attribute in next(iter(tables.values())):
            tables_by_map = {name: tables[name][attribute] for name in maps}
            attributes[attribute] = pd.concat(tables_by_map, names=["map"])
        differences = {
            (first, second): compare(intervals, units["reference"], units[first], units[second])
            for first, second in combinations(maps, 2)
        }
        if differences:
            attributes["differences"] = pd.concat(differences, names=["first", "second"])
    else:
        attributes |= tables["mapped"]
    unit_table = pd.DataFrame(
        {"stratum": design.labels[design.strata[rows]]} | sample_columns, frame.index[rows]
    )
    if (locations := find_locations(frame)) is not None:
        import geopandas as gpd

        geometry = locations.geometries[rows]
        unit_table = gpd.GeoDataFrame(unit_table, geometry=geometry, crs=locations.crs)
    return MapAssessment(
        **attributes,
        sample=unit_table,
        level=level,
        interval=interval,
        area_unit=design.area_unit,
        design=design.describe(),
        notes=notes,
    )


def _read_maps(frame: pd.DataFrame, mapped: object) -> dict[Hashable, MapValues]:
    sources = mapped if isinstance(mapped, Mapping) else {"mapped": mapped}
    if not sources or any(name in RESERVED_MAP_NAMES for name in sources):
        raise InputError(
            f"`mapped` has the map names {list(sources)}.",
            f"Pass at least one map, with a name other than {format_values(RESERVED_MAP_NAMES)}.",
        )
    return {name: _read_map(frame, source) for name, source in sources.items()}


def _read_map(frame: pd.DataFrame, source: Any) -> MapValues:
    if isinstance(source, str):
        is_raster = source not in frame and (Path(source).suffix or Path(source).exists())
    else:
        is_raster = not isinstance(source, list | tuple) and is_rasters(source)
    if not is_raster:
        return MapValues.from_column(get_column(frame, source, "mapped"))
    stack = open_rasters(source)
    if len(stack.bands) != 1:
        raise InputError(
            f"`mapped` has the bands {format_values(stack.bands)}, but a map is one band.",
            "Select a band, or pass a dict with one band for each map.",
        )
    [band] = stack.bands.values()
    locations = require_locations(frame)
    stack.check_crs_compatible(locations.crs)
    values = stack.sample(locations.xy, locations.crs)[band.name]
    return MapValues(pd.Series(values, frame.index), band.classes)
