import dask.array
import numpy as np
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from matplotlib import colormaps, pyplot
from matplotlib.colors import ListedColormap, to_rgba, to_rgba_array
from sklearn.linear_model import LinearRegression, LogisticRegression

import splitgeo as sg
from splitgeo.plotting.raster_map import plot_raster
from splitgeo.plotting.style import CLASS_COLORS
from tests.plotting.examples import make_points
from tests.plotting.test_canvas import sample_colors


def make_raster(lon, lat, **layers):
    layers = {name: (("y", "x"), cells) for name, cells in layers.items()}
    return xr.Dataset(layers, {"x": lon, "y": lat}).rio.write_crs(4326)


def sample_lonlat_colors(ax, lon, lat):
    return sample_colors(ax, make_points(lon, lat).to_crs(ax.crs).get_coordinates())


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("lon", [[10.5, 11.5], [179.5, 180.5], [339.5, 340.5]])
@pytest.mark.parametrize("lat", [[50.5, 51.5], [51.5, 50.5]])
def test_cells_have_their_colors_and_nodata_is_transparent(lon, lat):
    ax = plot_raster(make_raster(lon, lat, probability_oak=[[0.2, 0.5], [np.nan, 0.9]]))
    expected = colormaps["viridis"]([0.2, 0.5, 0, 0.9])
    expected[2] = 1
    actual = sample_lonlat_colors(ax, np.tile(lon, 2) + 0.13, np.repeat(lat, 2) + 0.13)
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert get_legend_labels(ax) == ["no data"]


def test_classes_are_named_and_only_the_inapplicable_area_is_hatched():
    mapped = make_raster(
        [0.5, 1.5], [0.5, 1.5], applicable=[[1, 1], [1, 0]], prediction=[[0, 7], [7, 7]]
    )
    mapped["prediction"].attrs = {"flag_values": [0, 3, 7], "flag_meanings": "ash elm oak"}
    ax = plot_raster(mapped)
    assert get_legend_labels(ax) == [
        "ash (25%)",
        "oak (75%)",
        "outside the area of applicability (25%)",
    ]
    transect = sample_lonlat_colors(ax, np.linspace(0.1, 1.9, 400), np.full(400, 1.37))
    is_oak = np.abs(transect - to_rgba(CLASS_COLORS[2])).max(axis=1) < 0.01
    assert is_oak[:190].mean() > 0.95
    assert not is_oak[210:].any()
    assert np.ptp(transect[210:, 1]) > 0.2


def test_global_dask_grid_is_downsampled():
    lon = np.linspace(0, 360, 3000, endpoint=False)
    lat = np.linspace(90, -90, 1501)
    cells = dask.array.broadcast_to(dask.array.from_array(lon > 180, 1000), (1501, 3000))
    ax = plot_raster(make_raster(lon, lat, west=cells.astype("float32")))
    np.testing.assert_allclose(
        sample_lonlat_colors(ax, [95, -95], [7, 7]), colormaps["viridis"]([0.0, 1]), atol=0.01
    )
    assert ax.images[0].get_array().size < 2e6


@pytest.mark.parametrize(
    ("layer", "message"), [("age", "no band named 'age'"), ("a", "all nodata")]
)
def test_invalid_layers_raise(layer, message):
    with pytest.raises(sg.InputError, match=message):
        plot_raster(make_raster([0, 1], [0, 1], a=np.full((2, 2), np.nan)), layer)


def make_class_map():
    mapped = make_raster(
        [0.5, 1.5], [0.5, 1.5], applicable=[[1, 1], [1, 0]], prediction=[[0, 3], [7, 7]]
    )
    mapped["prediction"].attrs = {"flag_values": [0, 3, 7], "flag_meanings": "ash elm oak"}
    return mapped


@pytest.mark.parametrize(
    ("cmap", "expected"),
    [
        ("Set2", colormaps["Set2"].colors[:3]),
        ("viridis", colormaps["viridis"]([0, 0.5, 1])),
        (ListedColormap(["red", "blue", "gold"]), ["red", "blue", "gold"]),
        (["red", "blue", "gold"], ["red", "blue", "gold"]),
        ({"oak": "gold", 0: "red"}, ["red", CLASS_COLORS[1], "gold"]),
    ],
)
def test_classes_take_their_colors_from_cmap_and_hatching_is_optional(cmap, expected):
    ax = plot_raster(make_class_map(), cmap=cmap, hatch=False)
    expected = to_rgba_array(expected)
    actual = sample_lonlat_colors(ax, [0.63, 1.63, 0.63, 1.63], [0.63, 0.63, 1.63, 1.63])
    np.testing.assert_allclose(actual, expected[[0, 1, 2, 2]], atol=0.01)
    np.testing.assert_allclose([p.get_facecolor() for p in ax.get_legend().get_patches()], expected)


def test_a_list_of_colors_is_interpolated_for_a_continuous_layer():
    raster = make_raster([0.5, 1.5], [0.5, 1.5], probability=[[0, 0.5], [1, 1]])
    ax = plot_raster(raster, cmap=["red", "blue"])
    np.testing.assert_allclose(ax.images[0].to_rgba(0.5), (0.5, 0, 0.5, 1), atol=0.01)


@pytest.mark.parametrize(
    ("cmap", "message"),
    [
        ("forest", "not a matplotlib colormap"),
        (["red", "blue"], "2 of 3 classes"),
        ({"fir": "red"}, "key 'fir'.*'ash'"),
        ({"oak": "oaken"}, "'oaken'"),
    ],
)
def test_invalid_cmap_raises_before_a_figure_is_created(cmap, message):
    with pytest.raises(sg.InputError, match=message):
        plot_raster(make_class_map(), cmap=cmap)
    assert not pyplot.get_fignums()


def test_predicted_maps_name_the_target(tmp_path):
    plots = sg.datasets.make_forest(100)
    rasters = sg.datasets.make_forest_rasters(n_across=12)
    X = plots[["greenness", "geometry"]]
    result = sg.evaluate(LinearRegression(), X, plots["biomass"], cv=3)
    mapped = result.predict(rasters, path=tmp_path / "map.tif")
    mapped.to_netcdf(tmp_path / "map.nc")
    for source, layer, expected in (
        (mapped, None, "Predicted biomass"),
        (mapped["lower"], None, "Lower prediction limit of biomass"),
        (tmp_path / "map.tif", "upper", "Upper prediction limit of biomass"),
        (tmp_path / "map.nc", "expected_error", "Expected error of biomass"),
        (mapped, "dissimilarity", "Dissimilarity index"),
    ):
        assert plot_raster(source, layer).figure.axes[1].get_ylabel() == expected

    cover = (plots["biomass"] > 100).map({True: "forest", False: "open"}).rename("cover")
    mapped = sg.evaluate(LogisticRegression(), X, cover, cv=3).predict(rasters)
    assert plot_raster(mapped).get_title("left") == "Predicted cover"
    ax = plot_raster(mapped, "probability: open")
    assert ax.figure.axes[1].get_ylabel() == "Probability of cover = open"
