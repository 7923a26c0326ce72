"""Output layers on a grid, as an xarray Dataset or a GeoTIFF."""

import atexit
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet
from xml.etree import ElementTree

import numpy as np

from splitgeo.base.atomic import validate_output_path, write_atomically
from splitgeo.base.errors import import_optional
from splitgeo.rasters.classes import build_class_tags
from splitgeo.rasters.grid import RasterGrid, RasterShape, RasterWindow

if TYPE_CHECKING:
    import xarray as xr
    from xarray.backends import CachingFileManager

#: The height and width of a GeoTIFF tile. Written windows consist of whole tiles.
TILE_SIZE = 256
GEOTIFF_PROFILE = {
    "driver": "GTiff",
    "dtype": "float32",
    "nodata": np.nan,
    "bigtiff": "if_safer",
    "tiled": True,
    "blockxsize": TILE_SIZE,
    "blockysize": TILE_SIZE,
    "interleave": "band",
    "compress": "deflate",
    "predictor": 3,
    "zlevel": 1,
    # GDAL's compression threads are a process-wide pool, on which a forked child waits forever.
    "num_threads": 1,
}
#: A GeoTIFF color table needs uint8 or uint16. The largest uint16 is reserved for nodata.
MAX_PALETTE_CODE = 2**16 - 2
#: By default, GDAL caches finished tiles until they fill 5% of the machine's memory.
CACHE_BYTES = 64 << 20
#: The first holds category names, and a CRS that GeoTIFF cannot encode. A GIS adds the others.
SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk")

_file_managers: WeakSet[CachingFileManager] = WeakSet()


@atexit.register
def _close_files() -> None:
    """rasterio raises if a file is closed later, during the interpreter's finalization."""
    for file_manager in _file_managers:
        file_manager.close()


@dataclass(frozen=True, eq=False)
class OutputLayer:
    """A band of an output map. It holds continuous values, or the codes of `classes`.

    Attributes:
        colors: RGBA bytes by class code, from 0 to MAX_PALETTE_CODE. Only a file's sole layer may
            have them. It is then written as integers, with a color table and category names.
    """

    name: str
    classes: Mapping[int, str] | None = None
    nodata: float = np.nan
    colors: Mapping[int, tuple[int, ...]] | None = None
    target_name: str | None = None

    @property
    def tags(self) -> dict[str, object]:
        tags: dict[str, object] = {"target_name": self.target_name} if self.target_name else {}
        return tags if self.classes is None else tags | build_class_tags(self.classes)


def build_dataset(grid: RasterGrid, values: Mapping[OutputLayer, object]) -> xr.Dataset:
    """Wrap arrays, lazy or not, with the coordinates, CRS and nodata that rioxarray reads."""
    import_optional("rioxarray", "raster", "A raster as a result")
    import xarray as xr

    axes = grid.axes
    variables = {}
    for layer, array in values.items():
        # An existing Variable is modified, because rebuilding it would load it from its file.
        variable = array if isinstance(array, xr.Variable) else xr.Variable(tuple(axes), array)
        variable.dims = tuple(axes)
        variable.attrs = {"_FillValue": layer.nodata} | layer.tags
        variable.encoding = {}
        variables[layer.name] = variable
    coordinates = {dim: centers for dim, centers in axes.items() if centers is not None}
    dataset = xr.Dataset(variables, coordinates)
    y, x = axes
    dataset.rio.set_spatial_dims(str(x), str(y), inplace=True)
    if grid.crs is not None:
        dataset.rio.write_crs(grid.crs, inplace=True)
    if axes[x] is not None:
        dataset.rio.write_coordinate_system(inplace=True)
    dataset.rio.write_transform(grid.transform, inplace=True)
    return dataset


def open_geotiff(
    path: Path, grid: RasterGrid, layers: list[OutputLayer], chunks: RasterShape | None
) -> xr.Dataset:
    """Open a file from `write_geotiff` as a Dataset whose cells are read on access."""
    rioxarray = import_optional("rioxarray", "raster", "A raster as a result")
    bands = rioxarray.open_rasterio(
        path.resolve(),
        chunks=chunks and dict(zip(("band", "y", "x"), (1, *chunks), strict=True)),
        parse_coordinates=False,
        cache=False,
        masked=layers[0].colors is not None,
    )
    # Every read reopens the file, and the public `bands.close` works only once. This private
    # attribute is pinned by tests/rasters/test_layers.py.
    file_manager = bands.rio._manager
    file_manager.close()
    _file_managers.add(file_manager)
    dataset = build_dataset(grid, dict(zip(layers, bands.variable, strict=True)))
    dataset.set_close(file_manager.close)
    return dataset


def validate_geotiff_path(path: str | PathLike[str], overwrite: bool) -> Path:
    return validate_output_path(path, [".tif", ".tiff"], overwrite)


def write_geotiff(
    path: Path,
    grid: RasterGrid,
    layers: list[OutputLayer],
    window_values: Iterable[tuple[RasterWindow, np.ndarray]],
    overwrite: bool,
) -> None:
    """Atomically write (layers, rows, columns) float32 arrays by window. NaN is nodata."""
    import rasterio

    colors = layers[0].colors
    profile: dict[str, Any] = GEOTIFF_PROFILE | {
        "height": grid.shape[0],
        "width": grid.shape[1],
        "count": len(layers),
        "crs": grid.crs,
        "transform": grid.transform,
    }
    if colors is not None:
        dtype = np.min_scalar_type(max(colors) + 1)
        profile |= {"dtype": dtype, "nodata": np.iinfo(dtype).max, "predictor": 1}
    with create_geotiff(path, overwrite, has_crs=grid.crs is not None) as temporary_path:
        with rasterio.open(temporary_path, "w", **profile) as file:
            file.descriptions = [layer.name for layer in layers]
            for index, layer in enumerate(layers, start=1):
                file.update_tags(index, **layer.tags)
            if colors is not None:
                file.write_colormap(1, colors)
            for window, values in window_values:
                if colors is not None:
                    values = np.nan_to_num(values, nan=profile["nodata"]).astype(profile["dtype"])
                file.write(values, window=window)
        if colors is not None:
            _write_category_names(temporary_path, layers[0].classes or {})


def _write_category_names(path: Path, names: Mapping[int, str]) -> None:
    """Add the first band's category names to GDAL's sidecar file. rasterio has no call for it."""
    sidecar = Path(f"{path}.aux.xml")
    root = ElementTree.XML(sidecar.read_bytes() if sidecar.exists() else "<PAMDataset/>")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for code in range(max(names) + 1):
        ElementTree.SubElement(categories, "Category").text = names.get(code)
    ElementTree.ElementTree(root).write(sidecar, encoding="utf-8")


@contextmanager
def create_geotiff(path: Path, overwrite: bool, *, has_crs: bool) -> Iterator[Path]:
    """Yield a temporary path. If the file written there is complete, it replaces `path`.

    Its sidecar files are moved with it.
    """
    import rasterio

    with (
        write_atomically(path, overwrite, SIDECAR_SUFFIXES) as temporary_path,
        rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_PAM_ENABLED=True),
    ):
        yield temporary_path
        _validate_complete(temporary_path, has_crs)


def _validate_complete(path: Path, has_crs: bool) -> None:
    """Raise OSError for a missing CRS or tile. GDAL raises nothing if a write fails on closing."""
    import rasterio

    file_size = path.stat().st_size
    with rasterio.open(path) as file:
        if has_crs and file.crs is None:
            raise OSError("its CRS is missing")
        for band in file.indexes:
            for (row, column), _ in file.block_windows(band):
                offset, size = (
                    int(file.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", band) or 0)
                    for item in ("OFFSET", "SIZE")
                )
                if size == 0 or offset + size > file_size:
                    raise OSError("some of its tiles are missing")
