"""The result of `assess_map`."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from splitgeo.base.errors import InputError, format_values
from splitgeo.base.messages import Message, Option
from splitgeo.base.options import check_choice
from splitgeo.data.locate import find_locations
from splitgeo.survey.formatting import format_html, format_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from splitgeo.plotting.basemap import Basemap

CLASS_PLOT_KINDS = ("areas", "matrix", "sample", "errors")
CONTINUOUS_PLOT_KINDS = ("observed", "sample", "errors")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MapAssessment:
    """Design-based estimates of a map's accuracy and class areas, from `assess_map`.

    Each table of estimates has the columns estimate, standard_error, low and high. For a dict of
    maps, `scores`, both accuracies, `error_matrix` and `mapped_areas` have an outer index level
    "map". The attributes that describe classes are None for a continuous map.

    Attributes:
        scores: Overall accuracy; or bias, mae, rmse and r2.
        areas: The area of each reference class, in `area_unit`.
        users_accuracy: For each class, the fraction of its mapped area that is correct.
        producers_accuracy: For each class, the fraction of its reference area that is mapped as it.
        error_matrix: Proportions of area, by map class (rows) and reference class (columns).
        mapped_areas: The area of each map class, in `area_unit`.
        differences: For a dict of maps, the paired differences of `scores`, indexed by first map,
            second map and metric. Otherwise None.
        sample: The units, with `stratum`, `reference` and `mapped`, or a column for each map. It is
            a GeoDataFrame if they have locations.
        level: The confidence level of the intervals.
        interval: The interval method.
        area_unit: The unit of the areas, or None if it is unknown.
        design: A sentence that describes the sampling design.
        notes: Assumptions and limitations that belong in a report.
    """

    scores: pd.DataFrame
    areas: pd.DataFrame | None = None
    users_accuracy: pd.DataFrame | None = None
    producers_accuracy: pd.DataFrame | None = None
    error_matrix: pd.DataFrame | None = None
    mapped_areas: pd.Series | None = None
    differences: pd.DataFrame | None = None
    sample: pd.DataFrame
    level: float
    interval: str
    area_unit: str | None = None
    design: str
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return format_text(self)

    def _repr_html_(self) -> str:
        return format_html(self)

    def plot(
        self,
        kind: str | None = None,
        *,
        map_name: Hashable | None = None,
        ax: Axes | None = None,
        basemap: Basemap = False,
    ) -> Axes:
        """Draw a chart of the estimates, or a map of the sample.

        Args:
            kind: For classes, "areas" (the default: mapped and adjusted areas, with intervals) or
                "matrix" (the error matrix). For a continuous map, "observed" (the default: observed
                against mapped values). For both, "sample" (a map of the units by stratum) or
                "errors" (a map of the misclassified units, or of mapped minus observed values).
            map_name: One key of a dict of maps. By default "areas" and "observed" show all maps,
                and "matrix" and "errors" the first.
            ax: The matplotlib axes to draw on.
            basemap: For "sample" and "errors": True for the default web tiles, or a tile provider,
                tile URL or raster file.

        Returns:
            The axes.
        """
        from splitgeo.plotting import survey_charts

        kinds = self._get_plot_kinds()
        kind = kinds[0] if kind is None else kind
        check_choice("kind", kind, kinds)
        names = self._select_map_names(map_name)
        if kind in ("sample", "errors"):
            return self._draw_map(kind, names[0], ax, basemap)
        if basemap is not False:
            raise InputError(
                Message(t"{Option('basemap')} has no effect on the chart {kind!r}."), "Omit it."
            )
        if kind == "observed":
            return survey_charts.draw_observed(self.sample["reference"], self.sample[names], ax)
        if kind == "matrix":
            name = names[0] if self._has_map_level else None
            title = f"Error matrix{'' if name is None else f' of {name}'} (% of total area)"
            return survey_charts.draw_error_matrix(self._get_error_matrices()[name], title, ax)
        assert self.areas is not None
        mapped_areas = self._get_mapped_areas().iloc[:, list(map(self._map_names.index, names))]
        return survey_charts.draw_areas(self.areas, mapped_areas, self.level, self.area_unit, ax)

    def _draw_map(self, kind: str, name: Hashable, ax: Axes | None, basemap: Basemap) -> Axes:
        from splitgeo.plotting import canvas, style

        locations = find_locations(self.sample)
        if locations is None:
            raise InputError(
                f"The plot {kind!r} is a map, but the sample has no locations.",
                "Assess a sample that has a geometry column, as read_points returns.",
            )
        reference = self.sample["reference"]
        mapped = self.sample[name]
        if kind == "sample":
            codes, strata = pd.factorize(self.sample["stratum"], sort=True)
            prefix = "stratum " if strata.dtype.kind in "iuf" else ""
            names = [f"{prefix}{stratum}" for stratum in strata]
            ax = canvas.draw_class_map(locations, codes, names, ax=ax, basemap=basemap)
            style.set_title(ax, "Sample units by stratum")
            return ax
        if self.areas is None:
            label = "Mapped \N{MINUS SIGN} observed"
            errors = mapped - reference
            ax = canvas.draw_value_map(
                locations, errors, label=label, center=0, ax=ax, basemap=basemap
            )
        else:
            error_rates = (mapped != reference).to_numpy(float)
            ax = canvas.draw_misclassification_map(locations, error_rates, ax=ax, basemap=basemap)
        subject = name if self._has_map_level else "the map"
        style.set_title(ax, f"Errors of {subject} at the sample units")
        return ax

    @property
    def _has_map_level(self) -> bool:
        return self.scores.index.nlevels > 1

    @property
    def _map_names(self) -> list[Hashable]:
        """The columns of `sample` that hold mapped values."""
        return list(self.scores.index.unique(0)) if self._has_map_level else ["mapped"]

    def _get_plot_kinds(self) -> tuple[str, ...]:
        return CONTINUOUS_PLOT_KINDS if self.areas is None else CLASS_PLOT_KINDS

    def _select_map_names(self, map_name: Hashable | None) -> list[Hashable]:
        if map_name is None:
            return self._map_names
        if map_name not in self._map_names:
            raise InputError(
                f"map_name={map_name!r} is not an assessed map.",
                f"Choose from {format_values(self._map_names)}.",
            )
        return [map_name]

    def _get_error_matrices(self) -> dict[Hashable, pd.DataFrame]:
        """Return each map's error matrix by name. A single map has the key None."""
        assert self.error_matrix is not None
        if not self._has_map_level:
            return {None: self.error_matrix}
        return {name: self.error_matrix.xs(name, level=0) for name in self._map_names}

    def _get_mapped_areas(self) -> pd.DataFrame:
        """Return `mapped_areas` with the rows of `areas` and one labeled column per map."""
        assert self.areas is not None and self.mapped_areas is not None
        columns = {"mapped": self.mapped_areas}
        if self._has_map_level:
            columns = {
                f"mapped: {name}": self.mapped_areas.xs(name, level=0) for name in self._map_names
            }
        return pd.DataFrame(columns).reindex(self.areas.index).fillna(0)
