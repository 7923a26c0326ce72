import geopandas as gpd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib import colormaps
from matplotlib.colors import to_rgba

import splitgeo as sg
from splitgeo.plotting import style


def build_table(region_count=5, classes=None):
    """Return totals whose first region has no estimate, and whose second is model-assisted."""
    totals = sg.datasets.make_districts(region_count)
    totals["area"] = totals.geometry.area / 10_000
    totals["method"] = ["none", "model-assisted", *["model-based"] * (region_count - 2)]
    if classes:
        totals = totals.reset_index().merge(pd.DataFrame({"class": classes}), how="cross")
        totals = totals.set_index(["district", "class"])
    means = np.random.default_rng(0).uniform(0.2, 0.8, len(totals)) * (1 if classes else 200)
    totals["mean"] = np.where(totals["method"] == "none", np.nan, means)
    totals["mapped_mean"] = 0.95 * totals["mean"]
    totals["mean_low"] = 0.8 * totals["mean"]
    totals["mean_high"] = 1.1 * totals["mean"]
    for suffix in ("", "_low", "_high"):
        totals[f"total{suffix}"] = totals[f"mean{suffix}"] * totals["area"]
    totals["relative_margin"] = 0.15 * totals["mean"] / totals["mean"].mean()
    return totals[[*totals.columns.drop("geometry"), "geometry"]]


def get_visible_color(ax, point):
    """Return the face color of the top polygon at `point`."""
    [polygons] = [collection for collection in ax.collections if collection.zorder == 3]
    is_hit = [path.contains_point((point.x, point.y)) for path in polygons.get_paths()]
    return polygons.get_facecolors()[is_hit][-1]


def get_intervals(ax, method):
    """Return the low, high and position of each interval of `method`."""
    [lines] = [collection for collection in ax.collections if collection.get_gid() == method]
    return np.array([(start[0], end[0], start[1]) for start, end in lines.get_segments()])


def get_marker_values(ax, gid):
    return next(line.get_xdata() for line in ax.lines if line.get_gid() == gid)


def get_strings(texts):
    return [text.get_text() for text in texts]


@pytest.mark.parametrize("column", ["mean", "total", "relative_margin"])
def test_map_colors_each_region_by_its_value(column):
    totals = build_table()
    original = totals.copy()
    ax = sg.plot_totals(totals, column=column)
    values = totals[column]
    expected = colormaps["viridis"]((values - values.min()) / (values.max() - values.min()))
    expected[0] = to_rgba(style.MISSING_COLOR)
    actual = [get_visible_color(ax, point) for point in totals.centroid]
    np.testing.assert_allclose(actual, expected)
    assert get_strings(ax.get_legend().texts) == ["no estimate (1)"]
    assert set(totals.index) <= set(get_strings(ax.texts))
    assert ax.get_aspect() == 1
    pd.testing.assert_frame_equal(totals, original)


def test_nested_region_is_not_hidden():
    totals = build_table(3).iloc[1:].assign(area=[1, 100], mean=[0, 1])
    totals.geometry = [shapely.box(5e5, 0, 5.1e5, 1e4), shapely.box(5e5, 0, 6e5, 1e5)]
    ax = sg.plot_totals(totals)
    assert tuple(get_visible_color(ax, totals.centroid.iloc[0])) == colormaps["viridis"](0.0)


def test_margin_scale_ends_at_100_percent():
    totals = build_table().assign(relative_margin=[np.nan, 0.1, 0.5, 40, np.inf])
    ax = sg.plot_totals(totals, column="relative_margin")
    assert ax.figure.axes[-1].get_ylim() == (10, 100)
    assert tuple(get_visible_color(ax, totals.centroid.iloc[-1])) == colormaps["viridis"](1.0)


def test_class_maps_share_one_percentage_scale():
    totals = build_table(classes=["oak", "pine"])
    axes = sg.plot_totals(totals)
    assert [ax.get_title("left") for ax in axes] == ["oak", "pine"]
    [colorbar_ax] = axes[0].figure.axes[2:]
    assert colorbar_ax.get_ylim() == pytest.approx(100 * totals["mean"].agg(["min", "max"]))


@pytest.mark.parametrize("column", ["mean", "total"])
def test_intervals_show_estimates_methods_and_mapped_values(column):
    totals = build_table()
    ax = sg.plot_totals(totals, "intervals", column=column)
    expected = np.column_stack([totals[f"{column}_low"], totals[f"{column}_high"], ax.get_yticks()])
    np.testing.assert_allclose(get_intervals(ax, "model-assisted"), expected[1:2])
    np.testing.assert_allclose(get_intervals(ax, "model-based"), expected[2:])
    np.testing.assert_allclose(get_marker_values(ax, "model-based"), totals[column][2:])
    np.testing.assert_allclose(get_marker_values(ax, "mapped"), 0.95 * totals[column])
    assert get_strings(ax.get_yticklabels()) == list(totals.index)
    assert get_strings(ax.texts) == ["no estimate"]
    assert get_strings(ax.get_legend().texts)[:2] == ["model-assisted (1)", "model-based (3)"]


def test_many_regions_are_ranked_in_a_figure_of_page_size():
    ax = sg.plot_totals(build_table(500), "intervals")
    assert (np.diff(get_marker_values(ax, "model-based")) < 0).all()
    assert len(get_intervals(ax, "model-based")) == 498
    assert ax.figure.get_figheight() < 6
    assert "no estimate, not drawn (1)" in get_strings(ax.get_legend().texts)


@pytest.mark.parametrize("suffix", ["csv", "gpkg", "parquet"])
def test_table_from_a_file_keeps_regions_and_classes(tmp_path, suffix):
    totals = build_table(classes=[10, 20])
    write, read = {
        "csv": (totals.to_csv, pd.read_csv),
        "gpkg": (totals.to_file, gpd.read_file),
        "parquet": (totals.to_parquet, gpd.read_parquet),
    }[suffix]
    path = tmp_path / f"totals.{suffix}"
    write(path)
    ax = sg.plot_totals(read(path), "intervals", target_class=20)
    expected = 100 * totals.xs(20, level="class")["mean"]
    np.testing.assert_allclose(get_marker_values(ax, "model-based"), expected[2:])
    assert get_strings(ax.get_yticklabels()) == list(expected.index)


@pytest.mark.parametrize("kind", ["map", "intervals"])
def test_names_are_not_parsed_as_mathtext(kind):
    name = r"$\x$"
    totals = build_table(classes=[name]).rename(index={"D2": name})
    _, ax = plt.subplots()
    assert sg.plot_totals(totals, kind, label=name, ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert style.escape_text(name) in get_strings([*ax.texts, *ax.get_yticklabels()])


def test_default_kind_without_polygons_is_intervals():
    ax = sg.plot_totals(build_table().drop(columns="geometry").assign(mapped_mean=np.nan))
    assert get_strings(ax.get_legend().texts) == ["model-assisted (1)", "model-based (3)"]


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (pd.DataFrame, {"kind": "map"}, "requires polygons"),
        (pd.DataFrame, {"kind": "bars"}, "kind='bars'"),
        (pd.DataFrame, {"column": "relative_margin"}, "column='relative_margin'"),
        (pd.DataFrame, {"target_class": "elm"}, "'oak', 'pine'"),
        (lambda totals: totals.droplevel("class"), {"target_class": "oak"}, "no classes"),
        (lambda totals: totals.drop(columns="mean_low"), {}, "'mean_low'"),
        (lambda totals: totals[:0], {}, "no rows"),
    ],
)
def test_invalid_input_raises_before_a_figure_is_created(transform, options, message):
    figure_numbers = plt.get_fignums()
    with pytest.raises(sg.InputError, match=message):
        sg.plot_totals(transform(build_table(classes=["oak", "pine"])), **options)
    assert plt.get_fignums() == figure_numbers
