import geopandas
import numpy as np
import pytest
import shapely
from matplotlib import pyplot
from sklearn.model_selection import PredefinedSplit

import splitgeo as sg
from tests.plotting.examples import make_random_points
from tests.plotting.test_canvas import get_paths_by_gid, sample_colors
from tests.plotting.test_split_plots import get_legend_labels

pytestmark = pytest.mark.filterwarnings("error")
PLOTS = make_random_points(-124, 46, -120, 49)
HEXAGONS = {"blocks": sg.HexGrid("60 km"), "buffer": "8 km"}


def get_buffered_dots(ax):
    (dots,) = (dots for dots in ax.collections if dots.get_gid() == "buffered")
    return dots.get_offsets()


def get_map_coordinates(ax, rows):
    return PLOTS.iloc[rows].to_crs(ax.crs).get_coordinates()


@pytest.mark.parametrize("fold_count", [4, 15])
@pytest.mark.parametrize("is_nested", [False, True])
def test_map_of_all_folds_marks_the_rows_that_any_fold_buffers(fold_count, is_nested):
    scheme = sg.Spatial(sg.KFold(fold_count), **HEXAGONS)
    if is_nested:
        folds = sg.initial_split(PLOTS, sg.Holdout()).resplit(scheme)
    else:
        folds = sg.make_splits(PLOTS, scheme)
    rows = np.flatnonzero(np.any([fold.roles == "buffered" for fold in folds], axis=0))
    ax = folds.plot()
    np.testing.assert_allclose(get_buffered_dots(ax), get_map_coordinates(ax, rows), atol=0.01)
    assert {f"buffered in any fold ({len(rows)})", "buffer zone (8 km)"} < {*get_legend_labels(ax)}
    assert get_paths_by_gid(ax, "buffer zone")


def test_buffered_rows_are_black_in_every_panel():
    folds = sg.make_splits(PLOTS, sg.Spatial(sg.KFold(3), **HEXAGONS))
    for ax, fold in zip(folds.plot("panels"), folds, strict=True):
        assert sample_colors(ax, get_map_coordinates(ax, fold.buffered))[:, :3].max() < 0.1


def test_buffered_rows_are_dark_in_an_image():
    xy = np.random.default_rng(0).uniform(0, 100, (200_000, 2))
    folds = sg.make_splits(xy, sg.Spatial(PredefinedSplit(xy[:, 0] > 50), buffer=9), geometry=xy)
    for ax in (folds.plot(), folds[0].plot()):
        y = np.linspace(10, 90)
        near, far = (sample_colors(ax, np.column_stack([0 * y + x, y]))[:, :3] for x in (55, 70))
        assert np.median(near.sum(axis=1)) < 0.5 * np.median(far.sum(axis=1))


@pytest.mark.parametrize("has_polygons", [False, True])
def test_leave_one_out_has_a_detail_map(has_polygons):
    xy = np.argwhere(np.ones((60, 60))) * 1000.0
    shapes = shapely.box(*(xy - 200).T, *(xy + 200).T) if has_polygons else shapely.points(xy)
    data = geopandas.GeoSeries(shapes, crs=32610).translate(500_000, 5_000_000)
    split = sg.make_splits(data, sg.Spatial(sg.LeaveOneOut(), buffer="1.1 km"))[0]
    ax = split.plot()
    _, detail_ax = ax.figure.axes
    centers = data.centroid.get_coordinates().to_numpy()
    assert sample_colors(detail_ax, centers[split.buffered])[:, :3].max() < 0.1
    red, _, blue, _ = sample_colors(detail_ax, centers[split.test])[0]
    assert red > 0.8 > 0.1 > blue
    (zone,) = get_paths_by_gid(detail_ax, "buffer zone")
    assert zone.get_extents().width == pytest.approx(2600 if has_polygons else 2200, rel=0.01)
    user_ax = pyplot.subplots()[1]
    assert split.plot(ax=user_ax).figure.axes == [user_ax]
