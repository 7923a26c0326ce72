"""The bands of a DataArray: names, packing and missing values, from its attributes and encoding."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from netCDF4 import default_fillvals

from splitgeo.base.errors import InputError
from splitgeo.rasters.classes import has_flags, parse_class_tags
from splitgeo.rasters.source import Band, parse_numbers

#: The attributes that decode stored values. xarray moves them to `encoding` once it applies them.
NODATA_ATTRIBUTES = ("_FillValue", "missing_value", "nodata")
SCALING_DEFAULTS = {"scale_factor": 1, "scales": 1, "add_offset": 0, "offsets": 0}
PACKING_ATTRIBUTES = (*NODATA_ATTRIBUTES, *SCALING_DEFAULTS)
#: GDAL's ARE_REAL_EQUAL, by which it compares floats with the nodata value.
GDAL_TOLERANCE = 4 * float(np.finfo("float32").eps)


def build_bands(
    array: xr.DataArray, band_labels: pd.Index, key: str | None, file_stem: str, source_label: str
) -> tuple[Band, ...]:
    """Return a band for each of `band_labels`. `key` is the band name or prefix, if any."""
    _validate_attributes(array, source_label)
    attributes = array.attrs
    template = _build_template_band(array)
    # rioxarray gives a multiband file the attributes of its first band.
    if array.sizes.get("band", 1) == 1:
        classes = parse_class_tags(attributes)
        template = replace(template, classes=classes, has_flags=has_flags(attributes))
    scale = attributes.get("scales", attributes.get("scale_factor", 1))
    offset = attributes.get("offsets", attributes.get("add_offset", 0))
    scales = align_attribute(array, band_labels, scale)
    offsets = align_attribute(array, band_labels, offset)
    if scales is None or offsets is None:
        raise InputError(
            f"The raster {source_label} has a scale or offset for each band of its file, but has "
            "lost the band coordinate that matches them to its bands.",
            "Open it with rioxarray.open_rasterio(path, mask_and_scale=True).",
        )
    return tuple(
        replace(template, name=name, position=index, scale=scales[index], offset=offsets[index])
        for index, name in enumerate(_build_band_names(array, band_labels, key, file_stem))
    )


def get_band_labels(array: xr.DataArray, band_dims: list[Hashable]) -> pd.Index:
    """Return the band coordinate if its values are unique, or else a range from 1."""
    coordinate = array.coords.get(band_dims[0] if band_dims else "band")
    if coordinate is not None:
        labels = pd.Index(np.atleast_1d(coordinate))
        if labels.is_unique:
            return labels
    band_count = array.sizes[band_dims[0]] if band_dims else 1
    return pd.RangeIndex(1, band_count + 1)


def align_attribute(array: xr.DataArray, labels: pd.Index, attribute: Any) -> list[Any] | None:
    """Return an attribute's value for each band in `labels`, or None if that is ambiguous.

    An attribute holds one value for all bands, or one for each band of the file, even after a
    selection.
    """
    values = np.atleast_1d(attribute).tolist()
    if len(set(values)) == 1:
        return values[:1] * len(labels)
    if _has_scalar_band(array):
        labels = pd.Index([array["band"].item()] * len(labels))
    descriptions = np.atleast_1d(array.attrs.get("long_name", ())).tolist()
    if not isinstance(labels, pd.RangeIndex):
        for keys in (range(1, len(values) + 1), descriptions):
            by_label = dict(zip(keys, values, strict=False))
            if len(by_label) == len(values) and all(label in by_label for label in labels):
                return [by_label[label] for label in labels]
    return values if len(values) == len(labels) else None


def _has_scalar_band(array: xr.DataArray) -> bool:
    """Return whether one band of a file was selected, so that any layers are, say, its dates."""
    return "band" in array.coords and array["band"].ndim == 0


def _build_band_names(
    array: xr.DataArray, labels: pd.Index, key: str | None, file_stem: str
) -> list[str]:
    # xarray names every GeoTIFF's variable "band_data".
    array_name = None if array.name == "band_data" else array.name
    long_name = array.attrs.get("long_name", ())
    nonempty_names = [name for name in np.atleast_1d(long_name).tolist() if name]
    if len(set(nonempty_names)) < len(nonempty_names):
        long_name = ()
    if len(labels) == 1:
        uses_long_name = np.size(long_name) > 1 or array_name is None
    else:
        uses_long_name = np.size(long_name) > 1 and not _has_scalar_band(array)
    descriptions = align_attribute(array, labels, long_name) if uses_long_name else None
    if labels.inferred_type == "string":
        names = labels.tolist()
    elif descriptions:
        names = [
            description or f"{file_stem or 'band'}_{label}"
            for description, label in zip(descriptions, labels.astype(str), strict=True)
        ]
    elif len(labels) == 1:
        names = [str(array_name or file_stem or "band_1")]
    else:
        prefix = key or array_name or file_stem or "band"
        return [f"{prefix}_{label}" for label in labels.astype(str)]
    if key:
        return [key] if len(labels) == 1 else [f"{key}_{name}" for name in names]
    return names


def _is_computed(array: xr.DataArray) -> bool:
    """xarray's arithmetic keeps the attributes of a file's variable, but drops its encoding."""
    return not array.encoding.keys() & {"dtype", "rasterio_dtype"}


def _validate_attributes(array: xr.DataArray, source_label: str) -> None:
    """Raise InputError if a computed array has attributes that may describe only its inputs."""
    if not _is_computed(array):
        return
    attributes = array.attrs
    is_from_gdal = "AREA_OR_POINT" in attributes or np.all(attributes.get("scale_factor") == 1)
    ambiguous = []
    if is_from_gdal or array.dtype.kind == "f":
        ambiguous += [
            name
            for name, default in SCALING_DEFAULTS.items()
            if np.any(np.asarray(attributes.get(name, default)) != default)
        ]
    if is_from_gdal and attributes.get("_FillValue") in (0, 1):  # Common results of arithmetic.
        ambiguous.append("_FillValue")
    if ambiguous:
        name = ambiguous[0]
        raise InputError(
            f"The raster {source_label} was computed in xarray, but has the attribute "
            f"{name}={attributes[name]}, which may describe only the values it was computed from.",
            "Open its inputs with mask_and_scale=True. Or, if its values are final, "
            "call .drop_attrs(deep=False).",
        )


def _build_template_band(array: xr.DataArray) -> Band:
    """Return an unnamed band with the missing-value rules common to all the layers of `array`."""
    encoding = array.encoding
    metadata = encoding | array.attrs
    dtype = np.dtype(encoding.get("dtype", array.dtype))
    is_unsigned = dtype.kind == "i" and str(metadata.get("_Unsigned")).lower() == "true"
    is_from_gdal = "rasterio_dtype" in encoding

    def parse_stored(value: Any) -> list[float]:
        numbers = parse_numbers(value)
        return [n % 256**dtype.itemsize if is_unsigned and n < 0 else n for n in numbers]

    declared = metadata if is_from_gdal else array.attrs
    nodata = [number for name in NODATA_ATTRIBUTES for number in parse_stored(declared.get(name))]
    is_netcdf = "original_shape" in encoding and not is_from_gdal
    if "_FillValue" not in metadata and (is_netcdf or dtype.kind == "f"):
        nodata += parse_numbers(default_fillvals.get(dtype.str[1:]))

    low = -np.inf
    high = np.inf
    # GDAL applies a valid range itself, in the formats that define one.
    if not is_from_gdal and not (_is_computed(array) and dtype.kind == "f"):
        limits = parse_numbers(metadata.get("valid_range"))
        if len(limits) != 2:
            limits = [metadata.get("valid_min", low), metadata.get("valid_max", high)]
        # As in netCDF4, a limit that the stored type cannot hold is not in stored units.
        if _is_storable(limits[0], dtype):
            low = parse_stored(limits[0])[0]
        if _is_storable(limits[1], dtype):
            high = parse_stored(limits[1])[0]
    applied_scale = float(encoding.get("scale_factor", 1))
    applied_offset = float(encoding.get("add_offset", 0))
    return Band(
        name="",
        position=0,
        nodata=tuple(nodata),
        target_name=array.attrs.get("target_name"),
        valid_range=(low, high),
        nodata_tolerance=GDAL_TOLERANCE if is_from_gdal and dtype.kind == "f" else 0.0,
        applied_packing=(applied_scale, applied_offset),
        stored_dtype=np.dtype(f"u{dtype.itemsize}") if is_unsigned else dtype,
    )


def _is_storable(limit: Any, dtype: np.dtype) -> bool:
    numbers = parse_numbers(limit)
    return len(numbers) == 1 and (dtype.kind == "f" or numbers[0].is_integer())
