"""The range of spatial autocorrelation, from fitted variograms."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError, check_limit, format_count
from splitgeo.base.number_format import format_number
from splitgeo.base.progress import track_progress
from splitgeo.base.values import encode_values, validate_no_missing
from splitgeo.core.units import Units
from splitgeo.data.containers import to_container
from splitgeo.data.features import convert_feature
from splitgeo.data.table import read_locations
from splitgeo.geo.lengths import format_length
from splitgeo.geo.locations import Locations
from splitgeo.geostatistics.semivariance import (
    MIN_LOCATION_COUNT,
    LagPairs,
    VariogramFit,
    fit_variogram,
    sample_pairs,
)
from splitgeo.spatial.spacing import group_by_location
from splitgeo.splits.formatting import format_html_report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CLASSES = 100
MAX_VARIABLES_SHOWN = 20
CURVE_POINT_COUNT = 300
UNRELIABLE_HINT = "Do not use it as a buffer or a block size."


class Variogram:
    """The variograms of one or several variables, and their autocorrelation range.

    Attributes:
        range: The distance at which the fitted model reaches 95% of its partial sill, in metres
            (in the coordinates' units with no CRS). For several variables it is the median of the
            reliable ranges. It never exceeds the longest lag.
        reliable: Whether `range` can be used. For several variables, at least half must be.
        doubt: Why `range` is unreliable, or "".

    See also:
        `autocorrelation_range`, and `Evaluation.autocorrelation` for a model's residuals.
    """

    def __init__(
        self, pairs: LagPairs, fits: dict[Hashable, VariogramFit], in_meters: bool
    ) -> None:
        self._lags = pairs.distances
        self._pair_counts = pairs.counts
        self._fits = fits
        self._in_meters = in_meters
        reliable_fits = [fit for fit in fits.values() if not fit.doubt]
        self.reliable = 2 * len(reliable_fits) >= len(fits)
        used_fits = reliable_fits if self.reliable else list(fits.values())
        self.range = float(np.median([fit.range for fit in used_fits]))
        if self.reliable:
            self.doubt = ""
        elif len(fits) == 1:
            self.doubt = used_fits[0].doubt
        else:
            self.doubt = (
                f"only {len(reliable_fits)} of the {len(fits)} variables have a reliable range"
            )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each variable: its `range`, `nugget`, `sill`, `shape`, `reliable`, `doubt`."""
        rows = [
            (fit.range, fit.nugget, fit.sill, fit.shape, not fit.doubt, fit.doubt)
            for fit in self._fits.values()
        ]
        index = pd.Index(list(self._fits), name="variable")
        return pd.DataFrame(rows, index, ["range", "nugget", "sill", "shape", "reliable", "doubt"])

    @property
    def empirical(self) -> pd.DataFrame:
        """The semivariance of each variable, indexed by each lag's `distance` and `pairs`."""
        levels = [self._lags, self._pair_counts]
        index = pd.MultiIndex.from_arrays(levels, names=["distance", "pairs"])
        return pd.DataFrame({name: fit.semivariance for name, fit in self._fits.items()}, index)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the semivariances, the fitted models and the range, and return the axes.

        Args:
            ax: The matplotlib axes to draw on.
        """
        from splitgeo.plotting.diagnostic_charts import draw_variogram

        distances = np.linspace(0, self._lags[-1], CURVE_POINT_COUNT)
        curves = {
            name: (fit.semivariance, fit.predict(distances)) for name, fit in self._fits.items()
        }
        prefix = "Range" if self.reliable else "Unreliable range"
        label = f"{prefix}: {self._format_range(self.range)}"
        return draw_variogram(self._lags, distances, curves, self.range, label, self._in_meters, ax)

    def __repr__(self) -> str:
        lines = [f"Autocorrelation range: {self._format_range(self.range, self.doubt)}"]
        if len(self._fits) > 1:
            for name, fit in list(self._fits.items())[:MAX_VARIABLES_SHOWN]:
                lines.append(f"  {name}: {self._format_range(fit.range, fit.doubt)}")
        if len(self._fits) > MAX_VARIABLES_SHOWN:
            lines.append("  ...")
        if self.doubt:
            lines.append(UNRELIABLE_HINT)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        title = f"Autocorrelation range: {self._format_range(self.range)}"
        fields = [("unreliable", f"{self.doubt}. {UNRELIABLE_HINT}")] if self.doubt else []
        fields.append(("nugget, sill", "the semivariance at distance 0, and beyond the range"))
        formatted = self.table.assign(range=self.table["range"].map(self._format_range))
        table = formatted.to_html(
            border=0, max_rows=MAX_VARIABLES_SHOWN, float_format=format_number
        )
        return format_html_report(title, fields, table, [])

    def _format_range(self, distance: float, doubt: str = "") -> str:
        text = format_length(distance, self._in_meters)
        return f"{text}, unreliable: {doubt}" if doubt else text


def autocorrelation_range(
    data: object, values: object, *, coords: Sequence[Hashable] | None = None, crs: object = None
) -> Variogram:
    """Fit a variogram in ground distance, and report the range of spatial autocorrelation.

    Rows at one location are averaged first. Up to 2,000 locations every pair is used. Beyond that,
    a fixed sample of pairs covers short distances as well as long ones.

    Args:
        data: A GeoDataFrame, a GeoSeries, or an (n, 2) array with x first.
        values: A target, residuals or features: a column name, an array, a list of either, or a
            table. Text and categorical values are classes, whose semivariance is half the
            probability that two locations differ.
        coords: The x and y columns, for data that is not a GeoDataFrame.
        crs: The CRS of `coords` or of an array.

    Returns:
        A `Variogram`. Check `.reliable` before using `.range`.

    See also:
        `recommend`, and `compare` for the score at several block sizes.

    Examples:
        >>> import splitgeo as sg
        >>> plots = sg.datasets.make_forest(1000)
        >>> autocorrelation_range(plots, "slope").reliable
        True
        >>> autocorrelation_range(plots, plots.geometry.x).reliable
        False
    """
    locations = read_locations(data, coords, crs)
    units = group_by_location(locations)
    return compute_variogram(locations, units, resolve_variables(data, values))


def compute_variogram(
    locations: Locations, units: Units, variables: dict[Hashable, pd.Series]
) -> Variogram:
    """Fit a variogram to each of `variables`. `units` groups the rows that share a location."""
    if units.count < 2:
        raise InputError(
            "A variogram needs pairs of locations, but the data has "
            f"{format_count(units.count, 'location')}.",
            f"Pass rows from at least {MIN_LOCATION_COUNT} locations.",
        )
    pairs = sample_pairs(locations if units.are_rows else locations[units.first_rows])
    fits = {}
    for name, values in track_progress(variables.items(), "Fitting variograms"):
        columns = map(units.mean, _encode_variable(name, values))
        fits[name] = fit_variogram(pairs, columns, units.count, locations.format)
    return Variogram(pairs, fits, locations.crs is not None)


def resolve_variables(
    data: object, values: object, parameter_name: str = "values"
) -> dict[Hashable, pd.Series]:
    """Return each variable in `values` by name. Column names are looked up in `data`."""
    if isinstance(values, Mapping):
        sources = list(values.items())
    elif isinstance(values, list | tuple | pd.Index) and _is_variable_list(data, values):
        sources = [(None, source) for source in values]
    else:
        sources = [] if values is None else [(None, values)]

    variables: dict[Hashable, pd.Series] = {}
    for label, source in sources:
        resolved = to_container(data).resolve_values(source, parameter_name)
        is_unnamed = label is None and not hasattr(resolved, "index")
        for column_name, column in to_container(resolved).get_features().items():
            name = column_name if label is None else label
            if is_unnamed or name in variables:
                name = f"{parameter_name} {len(variables) + 1}"
            variables[name] = column
    if not variables:
        raise InputError(
            f"{parameter_name} holds no variable.",
            "Pass a column name, an array or a list of them.",
        )
    return variables


def _is_variable_list(data: object, values: list | tuple | pd.Index) -> bool:
    """Whether `values` holds column names or arrays, rather than one value for each row."""
    container = to_container(data)
    if len(values) != len(container):
        return len(values) == 0 or isinstance(values[0], str) or np.ndim(values[0]) > 0
    return all(isinstance(value, str) and value in container for value in values)


def _encode_variable(name: Hashable, values: pd.Series) -> Iterator[Floats]:
    """Yield the numeric values, or class indicators scaled so that two classes equal 0/1 coding."""
    numbers = convert_feature(values)
    if numbers is not None:
        validate_no_missing(values, ~np.isfinite(numbers), repr(name))
        yield numbers
        return
    codes, classes = encode_values(values, repr(name))
    hint = "Pass numeric values, or merge classes."
    check_limit(len(classes), MAX_CLASSES, f"classes in {name!r}", hint)
    for code in range(len(classes)):
        yield np.where(codes == code, 1 / np.sqrt(2), 0)
