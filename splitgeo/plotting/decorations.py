"""The frame, graticule and scale bar of a map."""

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from splitgeo.base.arrays import Floats
from splitgeo.geo.crs import to_lonlat, transform
from splitgeo.geo.locations import get_plane
from splitgeo.plotting.style import (
    AXIS_COLOR,
    FONT_SIZE,
    FOREGROUND_COLOR,
    ArtistOptions,
    DecimalFormatter,
    get_axes_size,
)
from splitgeo.plotting.view import MapView

TEXT_HALO = [withStroke(linewidth=1.8, foreground="white")]
LABEL_OPTIONS: ArtistOptions = {
    "fontsize": FONT_SIZE - 1,
    "color": FOREGROUND_COLOR,
    "path_effects": TEXT_HALO,
}
#: The candidate spacings of graticule lines, in degrees.
GRATICULE_STEPS = np.array([*np.outer(10.0 ** np.arange(-6, 1), (1, 2, 5)).flat, 10, 20, 30, 60])


def draw_frame(ax: Axes, view: MapView, *, show_ticks: bool = True) -> None:
    """Set `ax` to the bounds of `view` at equal aspect, with coordinates on two edges."""
    west, south, east, north = view.bounds
    ax.set(xlim=(west, east), ylim=(south, north), aspect="equal")
    ax.grid(False)
    ax.spines[:].set(color=AXIS_COLOR, linewidth=0.5)
    ax.tick_params(color=AXIS_COLOR, length=2.5, width=0.5)
    ax.tick_params(labelsize=FONT_SIZE - 1, labelcolor=FOREGROUND_COLOR)
    if not show_ticks:
        ax.set(xticks=[], yticks=[])
    elif view.locations.is_georeferenced:
        _draw_graticule(ax, view)
        # geopandas would label empty axes "Easting [metre]" when the user adds a layer.
        ax.set(xlabel=ax.get_xlabel() or " ", ylabel=ax.get_ylabel() or " ")
    else:
        ax.locator_params(nbins=5)
        ax.xaxis.set_major_formatter(DecimalFormatter())
        ax.yaxis.set_major_formatter(DecimalFormatter())


def draw_scale_bar(ax: Axes, view: MapView, units_per_point: float) -> None:
    """Draw a bar of a round ground length. If the scale varies, its label says where it holds."""
    plane = get_plane(view.locations)
    meters_per_unit = plane.meters_per_unit
    suffix = ""
    if view.locations.is_georeferenced:
        center = view.bounds[:2] + view.size / 2
        sample_points = center + view.size * [(0, 0), (0, 0.4), (0.4, 0), (-0.4, -0.4)]
        scales = view.compute_ground_scale(sample_points)
        if plane.standard_parallel:
            suffix = f" at {plane.standard_parallel:g}°N/S"
        elif np.isfinite(scales[0]):
            meters_per_unit = scales[0]
            suffix = "" if np.allclose(scales, meters_per_unit, rtol=0.05) else " at the centre"
    max_length = view.size[0] * meters_per_unit / 5
    candidates = 10 ** np.floor(np.log10(max_length)) * np.array([1, 2, 5])
    length = candidates[candidates <= max_length].max()
    x, y = view.bounds[:2] + units_per_point * np.array([7, 6.5])
    end = x + length / meters_per_unit
    [bar] = ax.plot([x, end], [y, y], color=FOREGROUND_COLOR, lw=1.5, solid_capstyle="butt")
    bar.set(zorder=9, gid="scale bar")
    label = ax.annotate(
        view.locations.format(length) + suffix,
        (end, y),
        xytext=(3, 0),
        textcoords="offset points",
        va="center_baseline",
        zorder=9,
        **LABEL_OPTIONS,
    )
    label.set_in_layout(False)


def _draw_graticule(ax: Axes, view: MapView) -> None:
    """Draw meridians and parallels, labeled where they cross the bottom and left edges."""
    lonlat = view.to_lonlat(view.build_lattice(view.size.max() / 60)[2])
    lon, lat = lonlat[np.isfinite(lonlat[:, 0])].T
    if len(lon) < 2:
        return
    if np.ptp(lon % 360) < min(np.ptp(lon), 180):
        lon = lon % 360
    spans_all_longitudes = np.ptp(lon) > 270
    lon_range = (-180.0, 180.0) if spans_all_longitudes else (lon.min(), lon.max())
    lat_range = lat.min(), lat.max()
    edges = view.bounds[:2]
    if get_plane(view.locations).standard_parallel:  # The bounds may extend past the South Pole.
        edges = np.maximum(edges, shapely.bounds(view.world_outline)[:2])
        lat_range = (-90.0, 90.0)
    edges = edges + 1e-3 * view.size
    width, height = view.size * np.min(get_axes_size(ax) / view.size)
    lines = []
    for axis, limits, line_limits, max_labels in (
        (0, lon_range, lat_range, max(width / 62, 2)),
        (1, lat_range, lon_range, max(height / 46, 2)),
    ):
        step_index = np.searchsorted(GRATICULE_STEPS, np.ptp(limits) / (max_labels + 1))
        step = GRATICULE_STEPS[min(step_index, len(GRATICULE_STEPS) - 1)]
        digits = max(-int(np.floor(np.log10(step) + 1e-9)), 0)
        ticks = {}
        for degrees in np.arange(np.ceil(limits[0] / step), np.floor(limits[1] / step) + 1) * step:
            vertices = np.empty((361, 2))
            vertices[:, axis] = degrees
            vertices[:, 1 - axis] = np.linspace(line_limits[0], line_limits[1], 361)
            line = _project_line(view, vertices)
            lines.append(line)
            label = _format_degrees(degrees, axis, digits)
            crossings = _find_crossings(line, axis, edges[1 - axis])
            for position in crossings:
                if view.bounds[axis] <= position <= view.bounds[axis + 2]:
                    ticks[position] = label
            if axis == 1 and spans_all_longitudes and not crossings:  # It encircles a pole.
                x, y = line[np.argmax(np.nan_to_num(line.sum(axis=1), nan=-np.inf))]
                if shapely.contains_xy(shapely.box(*view.bounds), x, y):
                    ax.text(x, y, label, ha="center", zorder=8, **LABEL_OPTIONS)
        _set_ticks(ax.yaxis if axis else ax.xaxis, ticks, view.size[axis] / max_labels / 2.2)
    graticule = LineCollection(lines, colors="#00000018", linewidths=0.4, zorder=0.5)
    ax.add_collection(graticule, autolim=False)


def _find_crossings(line: Floats, axis: int, edge: float) -> list[float]:
    """Return the positions along `axis` at which the other coordinate of `line` equals `edge`."""
    offsets = line[:, 1 - axis] - edge
    positions = []
    for index in np.flatnonzero(offsets[:-1] * offsets[1:] <= 0):
        fraction = offsets[index] / (offsets[index] - offsets[index + 1] or 1)
        start, end = line[index : index + 2, axis]
        positions.append(start + fraction * (end - start))
    return positions


def _set_ticks(axis: Axis, labels: dict[float, str], min_spacing: float) -> None:
    """Set a tick at each key of `labels`, skipping any within `min_spacing` of the previous one."""
    positions: list[float] = []
    for position in sorted(labels):
        if not positions or position - positions[-1] >= min_spacing:
            positions.append(position)
    axis.set_ticks(positions, [labels[position] for position in positions])


def _project_line(view: MapView, lonlat: Floats) -> Floats:
    """Project a line from degrees to map coordinates, with NaN at discontinuities."""
    assert view.crs is not None and view.crs.geodetic_crs is not None
    geodetic_crs = view.crs.geodetic_crs
    # The geodetic CRS may use grads or the Paris meridian.
    zero, one = to_lonlat(np.array([[0.0, 0], [1, 1]]), geodetic_crs)
    xy = transform((lonlat - zero) / (one - zero), geodetic_crs, view.crs)
    xy = np.where(np.isfinite(xy), xy, np.nan)
    is_jump = np.abs(np.diff(xy, axis=0)).max(axis=1) > view.size.max() / 4
    xy[1:][is_jump] = np.nan
    return xy


def _format_degrees(degrees: float, axis: int, digits: int = 0) -> str:
    """Format a longitude (axis 0) or latitude (axis 1) as a tick label.

    >>> _format_degrees(190, 0), _format_degrees(180, 0), _format_degrees(-0.5, 1, 1)
    ('170°W', '180°', '0.5°S')
    """
    degrees = round((degrees + 180) % 360 - 180, 7)
    positive, negative = ("EW", "NS")[axis]
    hemisphere = negative if degrees < 0 else positive
    if degrees in (0, -180):
        hemisphere = ""
    return f"{abs(degrees):.{digits}f}°{hemisphere}"
