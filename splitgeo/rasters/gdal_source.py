"""Rasters that GDAL reads, such as GeoTIFFs, COGs and VRTs."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader, MemoryFile
from rasterio.vrt import WarpedVRT

from splitgeo.base.errors import InputError, format_values
from splitgeo.geo.crs import read_crs
from splitgeo.rasters.classes import has_flags, is_color_ramp, parse_class_tags, parse_vrt_classes
from splitgeo.rasters.grid import RasterGrid, RasterWindow
from splitgeo.rasters.source import Band, RasterSource, WindowReader, get_file_name

HDF4_SIGNATURE = b"\x0e\x03\x13\x01"
#: Files in memory or behind an `opener=` cannot be reopened once the user closes them.
TRANSIENT_PREFIXES = ("/vsimem/", "/vsiriopener")


@dataclass(frozen=True, eq=False)
class GdalSource(RasterSource):
    """A raster that is reopened for each batch of reads.

    Attributes:
        address: A path, the XML of a VRT, or the bytes of a file that existed only in memory.
        options: The keyword arguments for `rasterio.open`.
        has_mask: Whether GDAL's mask must be read, because it is not an integer nodata value.
        alpha_index: The one-based index of the alpha band. GDAL's mask includes it only for
            rasters with 2 or 4 bands.
    """

    address: str | bytes
    options: Mapping[str, object]
    has_mask: bool
    alpha_index: int | None

    @contextmanager
    def open_reader(self) -> Iterator[WindowReader]:
        try:
            with ExitStack() as resources:
                address = self.address
                if isinstance(address, bytes):
                    address = resources.enter_context(MemoryFile(address)).name
                raster = resources.enter_context(rasterio.open(address, **self.options))
                yield partial(self._read_window, raster)
        except rasterio.RasterioIOError as error:
            raise InputError(
                f"The raster {self.label} cannot be read: {error.__cause__ or error}",
                "The file may be truncated, or may have moved. Copy or create it again.",
            ) from error

    def _read_window(self, raster: DatasetReader, window: RasterWindow) -> np.ndarray:
        indexes = [band.position + 1 for band in self.bands]
        if len(set(raster.dtypes)) == 1:
            stored = raster.read(indexes, window=window)
        else:
            stored = np.stack([raster.read(index, window=window) for index in indexes])
        if self.has_mask:
            stored = np.where(raster.read_masks(indexes, window=window), stored, np.float32("nan"))
        if self.alpha_index:
            is_visible = raster.read(self.alpha_index, window=window) != 0
            is_alpha = np.equal(indexes, self.alpha_index)[:, None, None]
            stored = np.where(is_visible | is_alpha, stored, np.float32("nan"))
        return stored


def open_file(path: str, key: str | None) -> GdalSource:
    """Return a source for a path or GDAL address. `key` is the band name or prefix, if any."""
    try:
        raster = rasterio.open(path)
    except rasterio.RasterioIOError as error:
        _reject_hdf4(Path(path))
        hint = "Check the path. Open a file of points or polygons with read_points(path)."
        if Path(path).is_dir():
            hint = f"For the rasters in a directory, pass a pattern: {str(Path(path, '*.tif'))!r}."
        raise InputError(f"{path!r} cannot be opened as a raster: {error}", hint) from error
    with raster:
        return _build_source(raster, path, key)


def open_dataset(raster: DatasetReader, key: str | None) -> GdalSource:
    """Return a source for an open dataset. It remains readable after the dataset is closed."""
    if raster.closed:
        raise InputError(f"The raster {raster.name!r} is closed.", "Pass its path instead.")
    if isinstance(raster, WarpedVRT):
        return _build_source(raster, _serialize_dataset(raster, "VRT").decode(), key)
    if raster.mode != "r" or raster.name.startswith(TRANSIENT_PREFIXES):
        return _build_source(raster, _serialize_dataset(raster, "GTiff"), key)
    path = Path(raster.name)
    address = str(path.absolute()) if path.exists() else raster.name
    source = _build_source(raster, address, key, raster.options)
    options = {k: v for k, v in raster.options.items() if k.lower() != "overview_level"}
    if options == raster.options:
        return source
    # An overview has no scale, band names or classes.
    with rasterio.open(address, **options) as full_resolution:
        return replace(source, bands=_build_source(full_resolution, address, key).bands)


def _reject_hdf4(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(HDF4_SIGNATURE)) == HDF4_SIGNATURE:
            raise InputError(
                f"{path.name} is an HDF4 file, and this build of GDAL has no HDF4 driver.",
                "Convert it to GeoTIFF with a gdal_translate that has one, such as conda-forge's "
                "with libgdal-hdf4.",
            )


def _build_source(
    raster: DatasetReader,
    address: str | bytes,
    key: str | None,
    options: Mapping[str, object] | None = None,
) -> GdalSource:
    path = Path(get_file_name(getattr(raster, "src_dataset", raster).name))
    if raster.count == 0 or any("complex" in dtype for dtype in raster.dtypes):
        hint = "Convert it, for example to amplitudes."
        if raster.subdatasets:
            hint = f"Pass one of its subdatasets: {format_values(raster.subdatasets)}."
        raise InputError(f"The raster {path.name} has no bands of real numbers.", hint)
    # rasterio exposes category names and attribute tables only through a VRT of the raster.
    elements = ElementTree.XML(_serialize_dataset(raster, "VRT")).findall("VRTRasterBand")
    descriptions = [description for description in raster.descriptions if description]
    are_distinct = len(set(descriptions)) == len(descriptions)
    bands = []
    for position, description in enumerate(raster.descriptions):
        if raster.count == 1:
            name = key or description or path.stem
        elif description and are_distinct:
            name = f"{key}_{description}" if key else description
        else:
            name = f"{key or path.stem}_{position + 1}"
        bands.append(_build_band(raster, position, name, parse_vrt_classes(elements[position])))
    crs = read_crs(raster.crs.to_wkt()) if raster.crs else None
    return GdalSource(
        label=path.name,
        grid=RasterGrid(raster.transform, raster.shape, crs),
        bands=tuple(bands),
        block_shape=raster.block_shapes[0],
        address=address,
        options=options or {},
        has_mask=_has_mask(raster),
        alpha_index=_find_alpha_index(raster),
    )


def _build_band(
    raster: DatasetReader, position: int, name: str, vrt_classes: dict[int, str]
) -> Band:
    tags = (raster.tags() if raster.count == 1 else {}) | raster.tags(position + 1)
    classes = parse_class_tags(tags)
    if vrt_classes and not classes:
        classes = vrt_classes
    if classes is None and raster.colorinterp[position] == ColorInterp.palette:
        classes = None if is_color_ramp(raster.colormap(position + 1)) else {}
    # A mask band replaces the nodata value in GDAL's mask, but both mark missing cells.
    nodata = () if raster.nodatavals[position] is None else (raster.nodatavals[position],)
    scale = raster.scales[position]
    offset = raster.offsets[position]
    target_name = tags.get("target_name")
    return Band(name, position, nodata, scale, offset, classes, has_flags(tags), target_name)


def _has_mask(raster: DatasetReader) -> bool:
    return any(
        flags in ([], [MaskFlags.per_dataset], [MaskFlags.per_dataset, MaskFlags.nodata])
        or (flags == [MaskFlags.nodata] and dtype.startswith("float") and not np.isnan(nodata))
        for flags, dtype, nodata in zip(
            map(list, raster.mask_flag_enums), raster.dtypes, raster.nodatavals, strict=True
        )
    )


def _find_alpha_index(raster: DatasetReader) -> int | None:
    # GDAL treats any fourth band of bytes as alpha, even one described as near infrared.
    is_alpha = (raster.descriptions[-1] or "alpha").lower() == "alpha"
    return raster.count if is_alpha and raster.colorinterp[-1] == ColorInterp.alpha else None


def _serialize_dataset(raster: DatasetReader, driver: str) -> bytes:
    with MemoryFile() as file:
        rasterio.shutil.copy(raster, file.name, driver=driver)
        return file.read()
