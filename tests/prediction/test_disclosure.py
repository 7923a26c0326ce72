"""No threshold on a derived layer selects cells of which over a fifth hold plots."""

import numpy as np
import pandas as pd
import pytest
import rasterio
from scipy.spatial.distance import cdist, pdist
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

import splitgeo as sg

BANDS = ["elevation", "slope", "greenness"]


def compute_max_plot_fraction(values, has_plot):
    """The largest fraction of plot cells among those below, or above, any threshold."""
    cells = pd.DataFrame({"value": values.ravel(), "has_plot": has_plot.ravel()})
    counts = cells.groupby("value")["has_plot"].agg(["sum", "size"])
    totals = pd.concat([counts.cumsum(), counts[::-1].cumsum()])
    return (totals["sum"] / totals["size"]).max()


def read_layers(path):
    with rasterio.open(path) as file:
        assert set(file.tags()) <= {"AREA_OR_POINT"}
        for band in file.indexes:
            tags = file.tags(band)
            assert tags.pop("target_name", "biomass") == "biomass"
            assert set(tags) <= {"flag_values", "flag_meanings", "class_names"}
        return dict(zip(file.descriptions, file.read(), strict=True))


def sample_plots(rasters, plot_count, sampling):
    """Simulated plots with their cells' values, and a mask of those cells."""
    plots = sg.datasets.make_forest(plot_count, sampling=sampling)
    plots = sg.extract(rasters, plots[["biomass", "forested", "geometry"]]).dropna()
    cells = rasterio.transform.rowcol(rasters.rio.transform(), plots.geometry.x, plots.geometry.y)
    has_plot = np.zeros(rasters.rio.shape, dtype=bool)
    has_plot[cells] = True
    return plots, has_plot


@pytest.mark.parametrize("is_revisited", [False, True])
@pytest.mark.parametrize("sampling", ["random", "clustered"])
@pytest.mark.parametrize(("cells_across", "plot_count"), [(60, 30), (200, 30), (200, 400)])
def test_no_threshold_selects_plots(tmp_path, cells_across, plot_count, sampling, is_revisited):
    rasters = sg.datasets.make_forest_rasters(n_across=cells_across)[BANDS]
    plots, has_plot = sample_plots(rasters, plot_count, sampling)
    scheme = sg.KFold(5)
    if is_revisited:
        plots = pd.concat([plots.assign(year=year) for year in range(3)], ignore_index=True)
        scheme = sg.TimeHoldout(test_size=1 / 3, time="year")
    cv = sg.make_splits(plots, scheme)
    # Extra trees reproduce their training values, which is the worst case.
    model = ExtraTreesRegressor(5, random_state=0)
    result = sg.evaluate(model, plots[BANDS], plots["biomass"], cv=cv)
    result.predict(rasters, path=tmp_path / "map.tif")
    sg.applicability(plots[BANDS], rasters, cv=cv).to_file(tmp_path / "area.tif")

    mapped, area = read_layers(tmp_path / "map.tif"), read_layers(tmp_path / "area.tif")
    np.testing.assert_array_equal(mapped["dissimilarity"], area["dissimilarity"])
    layers = {name: area[name] for name in ["dissimilarity", "applicable", "density", "mess"]}
    layers["expected_error"] = mapped["expected_error"]
    layers["width"] = (mapped["upper"] - mapped["lower"]).round(2)
    fractions = {name: compute_max_plot_fraction(layers[name], has_plot) for name in layers}
    assert max(fractions.values()) <= 0.2, fractions
    assert not (area["mess"][has_plot] == 0).any()


def test_a_classifiers_expected_error_selects_no_plots():
    rasters = sg.datasets.make_forest_rasters(n_across=150)[BANDS]
    plots, has_plot = sample_plots(rasters, 200, "clustered")
    model = ExtraTreesClassifier(10, random_state=0)
    result = sg.evaluate(model, plots[[*BANDS, "geometry"]], plots["forested"], cv=5)
    expected_error = result.predict(rasters)["expected_error"].to_numpy()
    assert compute_max_plot_fraction(expected_error, has_plot) <= 0.2


def test_clipped_measures_equal_the_published_ones_within_their_limits():
    train, others = np.random.default_rng(0).normal(size=(2, 80, 3))
    new = np.vstack([train, 2 * others])
    clipped = sg.applicability(train, new, cv=4)
    exact = sg.applicability(train, new, cv=4, protect_locations=False)
    scaled = train / train.std(axis=0)
    spacing = np.median(np.sort(cdist(scaled, scaled))[:, 1]) / pdist(scaled).mean()
    min_index = max(spacing, np.quantile(exact.training_index, 0.25))
    np.testing.assert_allclose(clipped.index, np.maximum(exact.index, min_index))
    np.testing.assert_array_equal(clipped.inside, exact.inside)
    max_density = int(np.median(exact.density[:80]))
    np.testing.assert_array_equal(clipped.density, np.minimum(exact.density, max_density))
    max_mess = np.median(exact.mess[:80])
    np.testing.assert_allclose(clipped.mess[80:], np.minimum(exact.mess[80:], max_mess))
