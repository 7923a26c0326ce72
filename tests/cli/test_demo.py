import re

import geopandas as gpd
import pytest
import rasterio

import splitgeo as sg
from splitgeo.cli.commands import demo


@pytest.fixture(autouse=True)
def _use_coarse_rasters(monkeypatch):
    monkeypatch.setattr(demo, "CELLS_ACROSS", 50)


def test_demo_shows_optimistic_random_folds_and_writes_a_forest_map(tmp_path, capsys):
    output_directory = tmp_path / "run [1]"
    output_directory.mkdir()
    (output_directory / "biomass.tif").write_text("from an earlier run")
    demo.run_demo(output_directory, overwrite=True)
    printed = capsys.readouterr().out
    random_rmse, spatial_rmse = (
        int(text.replace(",", "")) for text in re.findall(r"\$([\d,]+)", printed)
    )
    assert 20_000 < random_rmse < spatial_rmse < 60_000
    assert printed.endswith("biomass.png\n")
    assert all((output_directory / name).stat().st_size > 5000 for name in demo.OUTPUT_FILES)
    with rasterio.open(output_directory / "biomass.tif") as mapped:
        assert mapped.descriptions[0] == "prediction"
    totals = gpd.read_file(output_directory / "totals.gpkg")
    assert totals["area"].sum() == pytest.approx(1_000_000, rel=0.001)
    assert all(f"{total / 1e6:.1f}" in printed for total in totals["total"])


def test_without_the_raster_extra_there_is_still_a_map(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    monkeypatch.setattr(demo, "_compare_folds", lambda output_directory: None)
    demo.run_demo(tmp_path)
    assert '"raster" extra' in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {"biomass.png", *demo.TOTALS_FILES}


@pytest.mark.parametrize("name", ["split.png", "biomass.tif", "plots.csv"])
def test_existing_files_are_kept_without_overwrite(tmp_path, name):
    (tmp_path / name).write_text("existing")
    with pytest.raises(sg.InputError, match="exists"):
        demo.run_demo(tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["existing"]
