"""Real data: one table that ships with the package, and two that are downloaded."""

import os
import warnings
from pathlib import Path

import geopandas as gpd
import pandas as pd

from splitgeo.base.options import check_choice

FORESTED_URL = (
    "https://raw.githubusercontent.com/simonpcouch/forested/"
    "e6b87745281bb61f6f2dff66ceff98a004cf5766/data/"
)
FORESTED_SHA256 = {
    "WA": "6e50235e4d26b40cb59c7ccda993d06d8ec9b57a3b57b551cb05b5396b698a13",
    "GA": "29d6d77cdd4d6714d99c625ac50845ff83be54e0f61a969129552ae3a3dab08d",
}


def load_ames() -> gpd.GeoDataFrame:
    """2,930 house sales in Ames, Iowa (De Cock 2011, from the R package modeldata).

    Returns:
        Points in EPSG:4326, with `Sale_Price`, ten columns that describe the house and the sale,
        and `Longitude` and `Latitude`.

    See also:
        `fetch_forested` for forest plots, and `make_forest` for data with known ground truth.

    Examples:
        >>> load_ames().shape
        (2930, 14)
    """
    module_directory = Path(__file__).resolve().parent
    # A wheel installs the file beside this module; an editable install leaves it in the checkout.
    directory = (
        module_directory
        if (module_directory / "ames.csv").exists()
        else module_directory.parents[1] / "data"
    )
    return _to_geodataframe(pd.read_csv(directory / "ames.csv"), "Longitude", "Latitude")


def fetch_forested(state: str = "WA") -> gpd.GeoDataFrame:
    """Forest Inventory and Analysis plots, from the R package forested.

    The file is downloaded once, verified by its SHA-256 and stored in the user's cache directory,
    or in the directory that the environment variable `SPLITGEO_DATA` names. A directory that
    already contains the file may be read-only.

    Args:
        state: `"WA"` for 7,107 plots in Washington, or `"GA"` for 10,937 in Georgia.

    Returns:
        Points in EPSG:4326, with the target `forested` (`"Yes"` or `"No"`), predictors of terrain,
        climate and cover, and `lon` and `lat`.

    Raises:
        OSError: If the file is not in the directory and cannot be downloaded. The message gives
            its URL and its expected path.

    See also:
        `load_ames`, which needs no download.
    """
    import rdata

    check_choice("state", state, FORESTED_SHA256)
    name = f"forested_{state.lower()}"
    path = _fetch_file(f"{name}.rda", FORESTED_SHA256[state])
    with warnings.catch_warnings():
        # rdata reads a tibble correctly as a data frame, but warns.
        warnings.filterwarnings("ignore", "Missing constructor for R class")
        plots = rdata.read_rda(path)[name]
    plots = plots.reset_index(drop=True).rename(columns=str).astype({"year": "int64"})
    return _to_geodataframe(plots, "lon", "lat")


def _fetch_file(name: str, sha256: str) -> Path:
    with warnings.catch_warnings():
        # In a notebook, pooch's import of tqdm asks for widgets that the download does not use.
        warnings.filterwarnings("ignore", "IProgress not found")
        import pooch

    directory = Path(os.environ.get("SPLITGEO_DATA") or pooch.os_cache("splitgeo")).expanduser()
    url = FORESTED_URL + name
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", fname=name, path=directory))
    except (OSError, ValueError) as error:
        if isinstance(error, ValueError):
            cause = f"the download is corrupt (its SHA-256 is not {sha256})"
        elif isinstance(error, PermissionError):
            cause = "that directory is not writable"
        else:
            cause = f"the download failed ({type(error).__name__})"
        status = "is corrupt in" if os.access(directory / name, os.F_OK) else "is not in"
        raise OSError(
            f"{name} {status} {directory}, and {cause}.\n"
            f"Save {url} as {directory / name}, or set SPLITGEO_DATA to a directory that has it."
        ) from error


def _to_geodataframe(table: pd.DataFrame, lon: str, lat: str) -> gpd.GeoDataFrame:
    return gpd.GeoDataFrame(table, geometry=gpd.points_from_xy(table[lon], table[lat], crs=4326))
