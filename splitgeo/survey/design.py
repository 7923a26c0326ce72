"""Reading and validating a sample's design, from its columns or from `stratum_areas`."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
import pyproj

from splitgeo.base.arrays import Bools, Floats, Ints
from splitgeo.base.errors import InputError, format_count, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.values import describe_rows, to_column, validate_no_missing
from splitgeo.data.containers import to_container
from splitgeo.data.locate import find_locations
from splitgeo.io.points.coordinates import to_points
from splitgeo.io.points.read import read_frame
from splitgeo.survey import columns
from splitgeo.survey.estimator import SurveyEstimator
from splitgeo.survey.labels import find_spellings, normalize_labels, sort_keys

type StratumAreas = Mapping[Hashable, float] | pd.Series | float

NONRESPONSE_CHOICES = ("error", "drop")
NONRESPONSE_HINT = Message(
    t"Complete the sample, or pass {Option('nonresponse', 'drop')} to assume that such units are "
    t"missing at random within their strata."
)
RESTORE_HINT = "Restore the design columns and rows from the file that draw_sample wrote."
METHOD_NAMES = {"pivotal": "spatially balanced", "random": "random", "systematic": "systematic"}


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleDesign:
    """The design of a sample. `labels`, `areas` and `drawn_counts` have a value for each stratum,
    and the other arrays for each row. `weights` are relative within a stratum."""

    labels: pd.Index
    areas: Floats
    drawn_counts: Ints
    strata: Ints
    weights: Floats
    probabilities: Floats
    sample_ids: Floats
    method: str = "random"
    area_unit: str | None = None
    coordinates: Floats | None = None

    def select_rows(self, values: list[Floats], nonresponse: str) -> Ints:
        """Return the rows with no NaN in `values`, in an order independent of the input's."""
        is_complete = ~np.isnan(values).any(axis=0)
        counts = np.bincount(self.strata, minlength=len(self.labels))
        if nonresponse == "error" and (counts < self.drawn_counts).any():
            raise InputError(
                f"The sample has {counts.sum():,} of the {self.drawn_counts.sum():,} rows drawn: "
                f"rows were deleted from the strata {self._format(counts < self.drawn_counts)}.",
                NONRESPONSE_HINT,
            )
        counts = np.bincount(self.strata[is_complete], minlength=len(self.labels))
        for count, description in enumerate(["no labelled unit", "only one labelled unit"]):
            if (counts == count).any():
                raise InputError(
                    f"The strata {self._format(counts == count)} have {description}. "
                    "A variance needs at least two in every stratum.",
                    "Label more units there, or merge similar strata and pass their areas.",
                )
        order = np.lexsort([*values, self.sample_ids, self.strata])
        return order[is_complete[order]]

    def build_estimator(self, rows: Ints) -> SurveyEstimator:
        """Return the estimator for `rows`, whose weights sum to each stratum's area."""
        strata = self.strata[rows]
        weights = self.weights[rows] / self.weights[rows].max()
        weights *= (self.areas / np.bincount(strata, weights))[strata]
        response_rates = np.bincount(strata) / self.drawn_counts
        corrections = 1 - self.probabilities[rows] * response_rates[strata]
        coordinates = None if self.coordinates is None else self.coordinates[rows]
        return SurveyEstimator(strata, weights, corrections, coordinates)

    def describe(self) -> str:
        strata = f" in {len(self.labels):,} strata" if len(self.labels) > 1 else ""
        variance = "stratified" if strata else "simple random"
        if self.coordinates is not None:
            variance = "local"
        correction = "with" if self.probabilities.any() else "without"
        return (
            f"A {METHOD_NAMES[self.method]} sample of {self.drawn_counts.sum():,} units{strata}; "
            f"{variance} variance estimator, {correction} finite population correction."
        )

    def list_notes(self, rows: Ints) -> list[str]:
        notes = []
        if missing_count := int(self.drawn_counts.sum()) - len(rows):
            notes.append(
                f"Nonresponse: {format_count(missing_count, 'unit')} of "
                f"{self.drawn_counts.sum():,}, assumed missing at random within strata."
            )
        if self.method != "random" and self.coordinates is None:
            notes.append(
                "The sample has no geometry, so the variance is that of a random sample, which "
                "is usually larger. Pass a GeoDataFrame or the file's path for the local variance."
            )
        return notes

    def _format(self, is_selected: Bools) -> str:
        return format_values(self.labels[is_selected])


def read_sample(sample: object) -> pd.DataFrame:
    """Return a table, or the file at a path, as a DataFrame with geometry if it has locations."""
    if isinstance(sample, str | os.PathLike):
        frame = read_frame(sample)
    else:
        frame = to_container(sample).to_frame()
    # These are the columns of write_sample's CSV. Other coordinates need read_points and a CRS.
    if find_locations(frame) is None and {"longitude", "latitude"} <= set(frame.columns):
        return to_points(frame, ("longitude", "latitude"))
    return frame


def get_column(frame: pd.DataFrame, values: object, argument: str) -> pd.Series:
    """Return the column that `values` names, or `values` itself with the index of `frame`."""
    if np.ndim(values) == 0:  # type: ignore[arg-type]
        if values not in frame.columns:
            raise InputError(
                Message(t"{Option(argument, values)} is not a column of the sample."),
                f"Its columns are {format_values(frame.columns, 25)}.",
            )
        return frame[values]
    column = pd.Series(
        to_column(values if hasattr(values, "shape") else pd.Series(values), argument)
    )
    if len(column) != len(frame):
        raise InputError(
            f"`{argument}` has {len(column):,} values, but the sample has {len(frame):,} rows.",
            "Pass one value for each row, or a column name.",
        )
    has_unique_indices = frame.index.is_unique and column.index.is_unique
    if (
        isinstance(values, pd.Series)
        and has_unique_indices
        and frame.index.isin(values.index).all()
    ):
        return values.reindex(frame.index)
    return column.set_axis(frame.index)


def validate_response(
    frame: pd.DataFrame, values: Mapping[Hashable, Floats], nonresponse: str
) -> None:
    """Raise InputError if a column of `values` has NaN and `nonresponse` is "error"."""
    for name, column in values.items():
        if nonresponse == "error" and np.isnan(column).any():
            raise InputError(
                f"{name!r} has no value in {describe_rows(frame, np.isnan(column))}.",
                NONRESPONSE_HINT,
            )


def read_design(
    frame: pd.DataFrame, strata: object, stratum_areas: StratumAreas | None, finite_population: bool
) -> SampleDesign:
    """Return the design in `stratum_areas` if it is not None, or else in the design columns."""
    if stratum_areas is not None:
        return _build_external_design(frame, strata, stratum_areas, finite_population)
    missing = [name for name in columns.DESIGN_COLUMNS if name not in frame]
    if missing:
        raise InputError(
            f"The table has no sampling design: it lacks the columns {format_values(missing, 9)}. "
            "Training data is not a probability sample.",
            Message(
                t"Draw one with draw_sample. For a probability sample drawn elsewhere, pass "
                t"{Option('strata')} and {Option('stratum_areas')}. For regional totals from "
                t"other plots, use evaluate(...).estimate_totals."
            ),
        )
    if finite_population or not (strata is None or str(strata) == columns.STRATUM):
        raise InputError(
            Message(
                t"{Option('strata')} and {Option('finite_population')} need "
                t"{Option('stratum_areas')}, and are for a sample drawn elsewhere."
            ),
            "Omit them: this sample's columns hold its design.",
        )
    return _read_design_columns(frame)


def _read_design_columns(frame: pd.DataFrame) -> SampleDesign:
    if frame.empty:
        raise InputError("The sample has no rows.", RESTORE_HINT)
    keys = _read_stratum_keys(frame[columns.STRATUM])
    distinct_keys = sort_keys(keys)
    strata = pd.Index(distinct_keys, dtype=object).get_indexer(keys)
    sample_ids = _read_numbers(frame, columns.SAMPLE_ID)
    is_duplicate = pd.Index(sample_ids).duplicated(keep=False)
    if is_duplicate.any():
        raise InputError(
            f"{columns.SAMPLE_ID!r} is repeated in {describe_rows(frame, is_duplicate)}.",
            "Keep one row for each unit, from one sample.",
        )
    drawn_counts = _read_stratum_values(frame, columns.STRATUM_SAMPLE_SIZE, strata).astype(int)
    areas = _read_stratum_values(frame, columns.STRATUM_AREA, strata)
    total_count = int(_read_numbers(frame, columns.TOTAL_SAMPLE_SIZE).max())
    if drawn_counts.sum() < total_count:
        raise InputError(
            f"A stratum has no units: {total_count:,} were drawn, but the strata in the table "
            f"account for {drawn_counts.sum():,}. Its area cannot be estimated from the others.",
            RESTORE_HINT,
        )
    if drawn_counts.sum() > total_count or (np.bincount(strata) > drawn_counts).any():
        raise InputError("The table has more rows or strata than were drawn.", RESTORE_HINT)
    methods = sort_keys(normalize_labels(frame[columns.SAMPLING_METHOD]))
    if len(methods) != 1 or methods[0] not in METHOD_NAMES:
        raise InputError(
            f"{columns.SAMPLING_METHOD!r} holds {methods}, not one of {list(METHOD_NAMES)}.",
            RESTORE_HINT,
        )
    spellings = find_spellings(frame[columns.STRATUM])
    return SampleDesign(
        labels=pd.Index([spellings[key] for key in distinct_keys]),
        areas=areas,
        drawn_counts=drawn_counts,
        strata=strata,
        weights=_read_numbers(frame, columns.DESIGN_WEIGHT),
        probabilities=_read_numbers(frame, columns.INCLUSION_PROBABILITY, maximum=1),
        sample_ids=sample_ids,
        method=str(methods[0]),
        area_unit=str(normalize_labels(frame[columns.AREA_UNIT])[0]),
        coordinates=None if methods[0] == "random" else _compute_coordinates(frame),
    )


def _build_external_design(
    frame: pd.DataFrame, strata: object, stratum_areas: StratumAreas, finite_population: bool
) -> SampleDesign:
    if isinstance(stratum_areas, Real | float) != (strata is None):
        raise InputError(
            Message(t"{Option('stratum_areas')} does not match {Option('strata')}."),
            "Pass each unit's stratum and a dict of areas by stratum; or, for a simple random "
            "sample, no strata and one number.",
        )
    if strata is None:
        strata = [columns.SINGLE_STRATUM] * len(frame)
        stratum_areas = {columns.SINGLE_STRATUM: stratum_areas}
    area_series = pd.to_numeric(pd.Series(stratum_areas), errors="coerce").astype(float)
    area_keys = pd.Index(normalize_labels(area_series.index), dtype=object)
    if not (np.isfinite(area_series) & (area_series > 0)).all() or (
        len(sort_keys(area_keys)) < len(area_keys)
    ):
        raise InputError(
            Message(t"{Option('stratum_areas', stratum_areas)} is invalid."),
            "Pass one positive, finite area for each distinct stratum.",
        )
    order = area_keys.get_indexer(sort_keys(area_keys))
    area_series = area_series.iloc[order]
    stratum_column = get_column(frame, strata, "strata")
    indices = area_keys[order].get_indexer(_read_stratum_keys(stratum_column))
    if (indices < 0).any():
        unknown = format_values(stratum_column[indices < 0].unique())
        raise InputError(
            Message(t"{Option('stratum_areas')} has no area for the strata {unknown}."),
            f"It has {format_values(area_series.index, 25)}. Add the areas, or correct the labels.",
        )
    areas = area_series.to_numpy()
    counts = np.bincount(indices, minlength=len(areas))
    if not counts.all():
        raise InputError(
            f"The strata {format_values(area_series.index[counts == 0])} have no units.",
            "Sample them, or omit their areas to leave them out of the population.",
        )
    if finite_population and ((areas < counts) | (areas % 1 != 0)).any():
        raise InputError(
            Message(t"{Option('finite_population', True)} needs each stratum's count of units."),
            "Pass integers that are at least the sample sizes as the stratum areas, or omit it.",
        )
    return SampleDesign(
        labels=area_series.index,
        areas=areas,
        drawn_counts=counts,
        strata=indices,
        weights=np.ones(len(frame)),
        probabilities=(counts / areas)[indices] if finite_population else np.zeros(len(frame)),
        sample_ids=np.zeros(len(frame)),
    )


def _read_stratum_keys(column: pd.Series) -> pd.Index:
    keys = normalize_labels(column)
    validate_no_missing(column, pd.isna(keys), "strata")
    return pd.Index(keys, dtype=object)


def _read_numbers(frame: pd.DataFrame, name: str, maximum: float | None = None) -> Floats:
    """Return a design column, which must be positive, or from 0 to `maximum`."""
    values = pd.to_numeric(frame[name], errors="coerce").to_numpy(float, na_value=np.nan)
    is_valid = values > 0 if maximum is None else (values >= 0) & (values <= maximum)
    is_valid &= np.isfinite(values)
    if not is_valid.all():
        raise InputError(
            f"{name!r} is missing or out of range in {describe_rows(frame, ~is_valid)}.",
            RESTORE_HINT,
        )
    return values


def _read_stratum_values(frame: pd.DataFrame, name: str, strata: Ints) -> Floats:
    groups = pd.Series(_read_numbers(frame, name)).groupby(strata)
    if (groups.nunique() > 1).any():
        raise InputError(
            f"{name!r} varies within a stratum: it or {columns.STRATUM!r} was edited.", RESTORE_HINT
        )
    return groups.first().to_numpy()


def _compute_coordinates(frame: pd.DataFrame) -> Floats | None:
    """Return geocentric coordinates, which do not depend on the file's CRS, or else planar ones."""
    locations = find_locations(frame)
    if locations is None:
        return None
    if not locations.is_georeferenced:
        return locations.xy
    transformer = pyproj.Transformer.from_crs("EPSG:4979", "EPSG:4978", always_xy=True)
    longitudes, latitudes = locations.lonlat.T
    return np.column_stack(transformer.transform(longitudes, latitudes, np.zeros(len(frame))))
