"""The simulated landscape as rasters, in memory or as the files that a mapping job starts from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from splitgeo.base.atomic import validate_output_path, write_atomically
from splitgeo.base.errors import InputError, import_optional
from splitgeo.base.options import check_choice, check_count, resolve_seed
from splitgeo.datasets import forest
from splitgeo.rasters.layers import create_geotiff

if TYPE_CHECKING:
    import xarray as xr

GROUND_TRUTH_LAYERS = ("biomass", "forested", "forest_type", "suitability")
#: Cells of nodata on each side. They lie outside the square, so that no plot falls on one.
BORDER_WIDTH = 4
MAX_CELLS_ACROSS = 4000


def make_forest_rasters(
    layers: str | Sequence[str] = forest.PREDICTORS, *, n_across: int = 500, random_state: int = 0
) -> xr.Dataset:
    """The simulated landscape of `make_forest` and `make_species`, as rasters.

    A cell holds the value at its center. So a plot made with the same `random_state` has its cell's
    predictors exactly if it is at the center, and nearly so elsewhere.

    Args:
        layers: By default the five predictors. The ground truth layers are `"biomass"`
            (in the middle year of the first visits, without the plots' noise), `"forested"`,
            `"forest_type"` (as category codes) and the species' `"suitability"`.
        n_across: The number of cells across the 100 km square. The default gives 200 m cells.
        random_state: The seed.

    Returns:
        A variable of single-precision numbers for each layer, north up in EPSG:32610. A border of
        four cells around the square is nodata (NaN).

    See also:
        `write_forest`, which saves them as GeoTIFFs.

    Examples:
        >>> truth = make_forest_rasters("biomass", n_across=100)
        >>> truth["biomass"].shape, truth.rio.resolution()
        ((108, 108), (1000.0, -1000.0))
    """
    layers = [layers] if isinstance(layers, str) else layers
    for layer in layers:
        check_choice("layers", layer, (*forest.PREDICTORS, *GROUND_TRUTH_LAYERS))
    check_count("n_across", n_across, maximum=MAX_CELLS_ACROSS)
    import_optional("rioxarray", "raster", "Simulated rasters")
    import xarray as xr

    centers = (np.arange(-BORDER_WIDTH, n_across + BORDER_WIDTH) + 0.5) * (forest.EXTENT / n_across)
    x, y = np.meshgrid(
        centers[BORDER_WIDTH:-BORDER_WIDTH], centers[BORDER_WIDTH:-BORDER_WIDTH][::-1]
    )
    landscape = forest.simulate_landscape(x.ravel(), y.ravel(), resolve_seed(random_state))
    landscape = landscape.assign(
        suitability=forest.compute_suitability(landscape),
        biomass=landscape["biomass"] * (1 + forest.YEARLY_GROWTH * (forest.CYCLE_YEARS // 2)),
        forest_type=landscape["forest_type"].cat.codes,
    )
    rasters = xr.Dataset(coords={"y": forest.SOUTH + centers[::-1], "x": forest.WEST + centers})
    for layer in layers:
        cells = landscape[layer].to_numpy(np.float32).reshape(x.shape)
        rasters[layer] = ("y", "x"), np.pad(cells, BORDER_WIDTH, constant_values=np.nan)
        rasters[layer].rio.write_nodata(np.nan, inplace=True)
    rasters.rio.write_crs(forest.CRS, inplace=True)
    rasters.rio.write_transform(inplace=True)
    rasters.rio.write_coordinate_system(inplace=True)
    return rasters


def write_forest(
    folder: str | os.PathLike[str] = ".",
    n_plots: int = 500,
    *,
    sampling: str = "clustered",
    n_across: int = 500,
    random_state: int = 0,
    overwrite: bool = False,
) -> Path:
    """Write the files of a simulated mapping job, and return their directory.

    They are `plots.csv` (`plot_id`, `lon`, `lat`, `forest_type` and `biomass`), a GeoTIFF for each
    predictor in `predictors/`, and `true_biomass.tif` to check a map against.

    Args:
        folder: The output directory. It is created if needed.
        n_plots: As for `make_forest`.
        sampling: As for `make_forest`.
        n_across: As for `make_forest_rasters`.
        random_state: The seed.
        overwrite: Whether existing files may be replaced.

    See also:
        `read_points` and `extract`, which open them.
    """
    directory = Path(folder).expanduser()
    seed = resolve_seed(random_state)
    plots_path = directory / "plots.csv"
    band_paths = {name: directory / "predictors" / f"{name}.tif" for name in forest.PREDICTORS}
    band_paths["biomass"] = directory / "true_biomass.tif"
    plots = forest.make_forest(n_plots, sampling=sampling, random_state=seed).to_crs(4326)
    plots = plots.assign(lon=plots.geometry.x, lat=plots.geometry.y)
    plots = plots[["plot_id", "lon", "lat", "forest_type", "biomass"]]
    rasters = make_forest_rasters(list(band_paths), n_across=n_across, random_state=seed)

    if directory.is_file():
        raise InputError(f"{directory} is a file.", "Pass the path of a directory.")
    (directory / "predictors").mkdir(parents=True, exist_ok=True)
    for path in (plots_path, *band_paths.values()):
        validate_output_path(path, [path.suffix], overwrite)
    with write_atomically(plots_path, overwrite) as temporary_path:
        plots.round({"lon": 7, "lat": 7, "biomass": 1}).to_csv(temporary_path, index=False)
    for name, path in band_paths.items():
        with create_geotiff(path, overwrite, has_crs=True) as temporary_path:
            rasters[name].rio.to_raster(temporary_path, tiled=True, compress="deflate")
    return directory
