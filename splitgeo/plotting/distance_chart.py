"""The cumulative distributions of nearest-neighbor distances for test rows and the domain."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from splitgeo.base.arrays import Floats
from splitgeo.plotting import style

QUANTILE_COUNT = 1000


def plot_distances(
    test_distances: Floats,
    domain_distances: Floats | None = None,
    *,
    limit: float | None = None,
    in_meters: bool = True,
    title: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Draw both ECDFs, shade the Wasserstein distance W between them, and mark `limit`."""
    ax = style.ensure_axes(ax, (0.7 * style.PAGE_WIDTH, 3.4))
    levels = np.arange(QUANTILE_COUNT + 1) / QUANTILE_COUNT
    samples = {"test to training": test_distances}
    if domain_distances is not None:
        samples["domain to sample"] = domain_distances
    curves = np.array(
        [np.quantile(sample, levels, method="inverted_cdf") for sample in samples.values()]
    )
    unit, suffix = style.choose_distance_unit(curves.max(), in_meters)
    curves = curves / unit
    line_styles = [(style.RED, "-"), (style.FOREGROUND_COLOR, "--")]
    for curve, label, (color, dashes) in zip(curves, samples, line_styles, strict=False):
        ax.plot(curve, levels, color=color, ls=dashes, lw=1.4, label=label)
    if domain_distances is not None:
        area = ax.fill_betweenx(levels, curves[0], curves[1], color=style.BUFFER_COLOR, lw=0)
        area.set(alpha=style.FILL_OPACITY, label="W")
    if limit is not None:
        ax.axvline(limit / unit, color=style.AXIS_COLOR, ls=":", lw=1.2, label="min_distance")
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.label_chart(ax, f"Nearest-neighbor distance{suffix}", "Cumulative proportion")
    style.set_title(ax, title)
    options = style.LEGEND_OPTIONS | {"handlelength": 2}
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=4, **options)
    return ax
