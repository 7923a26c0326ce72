import numpy as np
import pytest
import rasterio

import splitgeo as sg
from splitgeo.datasets import make_forest, make_forest_rasters, make_species, write_forest
from splitgeo.datasets.forest import PREDICTORS


def sample_cells(rasters, points):
    xy = points.get_coordinates().to_xarray()
    return rasters.sel(x=xy["x"], y=xy["y"], method="nearest").to_dataframe()


def test_plots_at_cell_centers_have_their_cells_values():
    plots = make_forest(400, sampling="regular", random_state=3)
    layers = [*PREDICTORS, "biomass", "forest_type"]
    cells = sample_cells(make_forest_rasters(layers, n_across=100, random_state=3), plots)
    np.testing.assert_allclose(cells[list(PREDICTORS)], plots[list(PREDICTORS)], rtol=1e-6)
    np.testing.assert_array_equal(cells["forest_type"], plots["forest_type"].cat.codes)
    assert cells["biomass"].mean() == pytest.approx(plots["biomass"].mean(), rel=0.015)


def test_the_files_contain_the_plots_and_their_predictors(tmp_path):
    directory = write_forest(tmp_path / "job", 300)
    plots = make_forest(300, sampling="clustered")
    xy = sg.read_points(directory / "plots.csv").to_crs(plots.crs).get_coordinates()
    np.testing.assert_allclose(xy, plots.get_coordinates(), atol=0.02, rtol=0)
    for name in PREDICTORS:
        with rasterio.open(directory / "predictors" / f"{name}.tif") as file:
            assert (file.descriptions, file.crs, file.res) == ((name,), plots.crs, (200, 200))
            assert np.count_nonzero(file.read_masks()) == 500**2 < file.width * file.height
            assert np.corrcoef(np.ravel(list(file.sample(xy.values))), plots[name])[0, 1] > 0.995


def test_no_file_is_replaced_without_overwrite(tmp_path):
    (tmp_path / "true_biomass.tif").write_text("existing")
    with pytest.raises(sg.InputError, match="exists"):
        write_forest(tmp_path, n_across=10)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["existing"]


def test_the_species_is_recorded_in_its_habitat():
    records = make_species(400, 1000)
    habitat = make_forest_rasters("suitability", n_across=200)["suitability"]
    means = sample_cells(habitat, records)["suitability"].groupby(records["present"]).mean()
    assert means[0] == pytest.approx(np.nanmean(habitat), abs=0.03)
    assert means[1] == pytest.approx(np.nansum(habitat**2) / np.nansum(habitat), abs=0.05)
