"""Rasters that xarray reads: arrays in memory or on Dask, and NetCDF files."""

import re
import warnings
import zipfile
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pyproj
import xarray as xr
from rasterio.errors import NotGeoreferencedWarning

from splitgeo.base.errors import InputError
from splitgeo.rasters.gdal_source import GdalSource, open_file
from splitgeo.rasters.grid import RasterWindow
from splitgeo.rasters.source import Band, RasterSource, WindowReader, get_file_name
from splitgeo.rasters.xarray_bands import (
    PACKING_ATTRIBUTES,
    align_attribute,
    build_bands,
    get_band_labels,
)
from splitgeo.rasters.xarray_grid import build_grid, find_crs, find_spatial_dims, index_spatial_dims

DEFAULT_BLOCK_SIZE = 512
TIMEOUT_SECONDS = 60
ZIP_MEMBER = re.compile(r"(?:zip://|zip\+file://|/vsizip/)(.+?\.zip)(?:!/?|/)(.+)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class XarraySource(RasterSource):
    """A variable with two spatial dimensions and an optional band dimension.

    Attributes:
        dims: The names of the band dimension, if any, and then the y and x dimensions.
    """

    array: xr.DataArray
    dims: tuple[Hashable, ...]

    @property
    def is_lazy(self) -> bool:
        return self.array.chunks is not None

    def open_reader(self) -> AbstractContextManager[WindowReader]:
        return nullcontext(self.read_window)

    def crop(self, window: RasterWindow) -> RasterSource:
        """Slice the array, so that a Dask array remains part of one graph."""
        array = self.array.isel(dict(zip(self.dims[-2:], window, strict=True)))
        return replace(self, grid=self.grid.crop(window), array=array)

    def read_window(self, window: RasterWindow) -> np.ndarray:
        indexers: dict[Hashable, Any] = dict(zip(self.dims[-2:], window, strict=True))
        if len(self.dims) == 3 and len(self.bands) < self.array.sizes[self.dims[0]]:
            indexers[self.dims[0]] = [band.position for band in self.bands]
        # Load before transposing, or xarray indexes the file cell by cell.
        stored = self.array.variable.isel(indexers).load().transpose(*self.dims).to_numpy()
        return stored if stored.ndim == 3 else stored[None]


@dataclass(frozen=True, eq=False)
class MaskedSource(RasterSource):
    """An array combined with the mask or alpha band of its file, which rioxarray drops.

    Attributes:
        file_bands: The band of `file_source` for each layer of `array_source`.
    """

    array_source: XarraySource
    file_source: GdalSource
    file_bands: tuple[Band, ...]

    @property
    def is_lazy(self) -> bool:
        return self.array_source.is_lazy

    def open_reader(self) -> AbstractContextManager[WindowReader]:
        return nullcontext(self._read_window)

    def _read_window(self, window: RasterWindow) -> np.ndarray:
        stored = replace(self.array_source, bands=self.bands).read_window(window)
        file_bands = tuple(self.file_bands[band.position] for band in self.bands)
        file_source = replace(self.file_source, bands=file_bands)
        centers = self.grid.compute_centers(*np.mgrid[window].reshape(2, -1))
        indices, rows, columns = file_source.grid.find_cells(centers, self.grid.crs)
        is_masked = np.zeros((len(stored), stored[0].size), dtype=bool)
        is_masked[:, indices] = np.isnan(file_source.read_cells(rows, columns))
        return np.where(is_masked.reshape(stored.shape), np.float32("nan"), stored)


def open_xarray(
    raster: xr.DataArray | xr.Dataset, key: str | None, *, is_only_group: bool = True
) -> list[RasterSource]:
    """Return a source for a DataArray, or for each gridded variable of a Dataset.

    `key` is the band name or prefix, if any. It is always a prefix unless `is_only_group`.
    """
    raster = index_spatial_dims(raster)  # type: ignore[type-var]
    spatial_dims = find_spatial_dims(raster)
    crs = find_crs(raster, spatial_dims)
    if isinstance(raster, xr.DataArray):
        return [_build_source(raster, spatial_dims, crs, key)]
    names = [name for name, array in raster.items() if set(spatial_dims) <= set(array.dims)]
    if len(names) == 1 and (is_only_group or key is None):
        return [_build_source(_get_variable(raster, names[0]), spatial_dims, crs, key)]
    sources = []
    for name in names:
        variable_key = f"{key}_{name}" if key else str(name)
        sources.append(_build_source(_get_variable(raster, name), spatial_dims, crs, variable_key))
    return sources


def _get_variable(dataset: xr.Dataset, name: Hashable) -> xr.DataArray:
    """Return a variable with the packing attributes that `to_dataset("band")` moves off it."""
    array = dataset[name]
    if array.attrs:
        return array
    unapplied = (dataset.attrs.keys() & PACKING_ATTRIBUTES) - array.encoding.keys()
    return array.assign_attrs({key: dataset.attrs[key] for key in unapplied})


def _build_source(
    array: xr.DataArray, spatial_dims: tuple[Hashable, ...], crs: pyproj.CRS | None, key: str | None
) -> RasterSource:
    path = Path(get_file_name(str(array.encoding.get("source", ""))))
    label = path.name or repr(key or array.name or "DataArray")
    other_dims = [dim for dim in array.dims if dim not in spatial_dims]
    band_dims = [dim for dim in other_dims if array.sizes[dim] > 1] or other_dims[:1]
    if len(band_dims) > 1 or array.dtype.kind not in "biuf" or array.size == 0:
        raise InputError(
            f"The raster {label} has dtype {array.dtype} and dimensions {dict(array.sizes)}.",
            "Pass a numeric array with at most one dimension besides x and y. Select with .sel().",
        )
    array = array.squeeze([dim for dim in other_dims if dim not in band_dims])
    if array.dtype.kind == "b":  # A comparison inherits attributes that describe its operands.
        array = array.drop_attrs(deep=False).assign_attrs(
            {name: array.attrs[name] for name in array.attrs.keys() & {"long_name", "transform"}}
        )
    band_labels = get_band_labels(array, band_dims)
    bands = build_bands(array, band_labels, key, path.stem, label)
    chunks = {dim: max(sizes) for dim, sizes in array.variable.chunksizes.items()}
    chunks = chunks or array.encoding.get("preferred_chunks", {})
    height, width = (chunks.get(dim, DEFAULT_BLOCK_SIZE) for dim in spatial_dims)
    grid = build_grid(array, spatial_dims, crs, label)
    source = XarraySource(label, grid, bands, (height, width), array, (*band_dims, *spatial_dims))
    return _add_file_metadata(source, band_labels)


def _add_file_metadata(source: XarraySource, band_labels: pd.Index) -> RasterSource:
    """Return `source` with what rioxarray drops: classes, masks, and the scale of an overview."""
    array = source.array
    file_source = _open_backing_file(array)
    if file_source is None:
        return source
    positions = align_attribute(array, band_labels, range(len(file_source.bands)))
    if not positions:
        return source
    file_bands = tuple(file_source.bands[position] for position in positions)
    metadata = array.encoding | array.attrs
    is_unscaled = np.all(metadata.get("scale_factor") == 1) and not metadata.get("add_offset")
    is_overview = is_unscaled and source.grid.cell_area > 1.5 * file_source.grid.cell_area
    bands = []
    for band, file_band in zip(source.bands, file_bands, strict=True):
        if band.classes is None:
            band = replace(band, classes=file_band.classes, has_flags=file_band.has_flags)
        if is_overview:
            band = replace(band, scale=file_band.scale, offset=file_band.offset)
        bands.append(band)
    source = replace(source, bands=tuple(bands))
    matches_float_nodata = bands[0].nodata_tolerance and file_source.bands[0].nodata
    if file_source.alpha_index or (file_source.has_mask and not matches_float_nodata):
        fields = source.label, source.grid, source.bands, source.block_shape
        return MaskedSource(*fields, source, file_source, file_bands)
    return source


def _open_backing_file(array: xr.DataArray) -> GdalSource | None:
    """Return the file from which rioxarray opened `array`, if it can be reopened."""
    address = str(array.encoding.get("source", ""))
    if "rasterio_dtype" not in array.encoding or address.startswith("/vsiriopener"):
        return None
    # A loaded array may outlive its file, and a container of subdatasets has no grid.
    with (
        suppress(InputError),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
    ):
        return open_file(address, None)
    return None


def open_netcdf(path: str, key: str | None) -> list[RasterSource]:
    """Return a source for each gridded variable of the root group, or else of the other groups.

    `path` may also be a member of a zip archive or a URL.
    """
    file_name = get_file_name(path)
    try:
        groups = _open_groups(_fetch_content(path))
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file_name!r} cannot be opened as a raster: {error}", "Check the path."
        ) from error
    for dataset in groups.values():
        for variable in dataset.variables.values():
            variable.encoding["source"] = file_name
    gridded = [name for name, group in groups.items() if any(v.ndim > 1 for v in group.values())]
    if "/" in gridded or not gridded:
        return open_xarray(groups["/"], key)
    sources = []
    for name in gridded:
        dataset = _inherit_coordinates(groups, name)
        if len(gridded) > 1:
            prefix = name.strip("/").replace("/", "_")
            layers = [layer for layer, array in dataset.items() if array.ndim > 1]
            dataset = dataset.rename_vars({layer: f"{prefix}_{layer}" for layer in layers})
        sources += open_xarray(dataset, key, is_only_group=len(gridded) == 1)
    return sources


def _fetch_content(path: str) -> str | bytes:
    """Return the bytes of a zip member or a download, or a path that netCDF4 opens itself."""
    if match := ZIP_MEMBER.fullmatch(path):
        with zipfile.ZipFile(match[1]) as archive:
            return archive.read(match[2])
    url = path.removeprefix("/vsicurl/")
    if not url.startswith(("http://", "https://")) or "#mode=" in url:
        return path
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return response.read()
    except HTTPError as error:
        error.close()
        if error.code == HTTPStatus.BAD_REQUEST:  # An OPeNDAP endpoint's response to a plain GET.
            return url
        raise


def _open_groups(content: str | bytes) -> dict[str, xr.Dataset]:
    options: dict[str, Any] = {"engine": "netcdf4", "decode_coords": "all"}
    with warnings.catch_warnings():
        # A group's grid mapping may be in its parent.
        warnings.filterwarnings("ignore", r"Variable\(s\) referenced in")
        try:
            return xr.open_groups(content, decode_timedelta=False, **options)
        except ValueError:  # "months since" has no fixed length, so the numbers label the bands.
            return xr.open_groups(content, decode_times=False, **options)


def _inherit_coordinates(groups: dict[str, xr.Dataset], name: str) -> xr.Dataset:
    """Return a group with the coordinates and grid mappings of its ancestors, as CF scopes them."""
    dataset = groups[name]
    for parent in PurePosixPath(name).parents:
        inherited = {
            label: variable
            for label, variable in groups[str(parent)].variables.items()
            if label not in dataset.variables and variable.sizes.items() <= dataset.sizes.items()
        }
        dataset = dataset.assign_coords(inherited)
    return dataset
