"""Class metadata of categorical bands: CF flags, attribute tables and color tables."""

import json
from collections.abc import Mapping
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from splitgeo.rasters.source import Band, RasterSource, parse_numbers

#: GDAL's GFT_String, GFU_Generic, GFU_Name, GFU_Min and GFU_MinMax.
TEXT_TYPE = "2"
GENERIC_USAGE = "0"
NAME_USAGE = "2"
MIN_USAGE = "3"
CODE_USAGE = "5"
#: A color ramp has at least this many color changes.
MIN_RAMP_STEPS = 8
#: Its median change is at most a tenth of a channel's range.
MAX_RAMP_STEP = 25
#: Flags are compared with a regular sample of at most this many rows and columns.
SAMPLE_GRID_SIZE = 12


def build_class_tags(names: Mapping[int, str]) -> dict[str, object]:
    """Return CF flag attributes, which allow no spaces in names, and the exact names as JSON."""
    return {
        "flag_values": list(names),
        "flag_meanings": " ".join("_".join(name.split()) for name in names.values()),
        "class_names": json.dumps(list(names.values()), ensure_ascii=False),
    }


def parse_class_tags(tags: Mapping[str, object]) -> dict[int, str] | None:
    """Return the class names by code, or None if `tags` do not declare a categorical band."""
    if "flag_values" not in tags:
        return {} if tags.get("LAYER_TYPE") == "thematic" else None
    codes = [int(code) for code in parse_numbers(tags["flag_values"])]
    names = str(tags.get("flag_meanings", "")).split()
    if "class_names" in tags:
        names = json.loads(str(tags["class_names"]))
    return {code: str(code) for code in codes} | dict(zip(codes, names, strict=False))


def has_flags(tags: Mapping[str, object]) -> bool:
    """Return whether `tags` has `flag_values` that no other tag confirms as classes."""
    return "flag_values" in tags and "class_names" not in tags


def parse_vrt_classes(band: Element) -> dict[int, str]:
    """Return the class names by code in a VRT band's category list or attribute table."""
    names = {code: item.text for code, item in enumerate(band.iter("Category")) if item.text}
    fields = list(band.iter("FieldDefn"))
    usages = [field.findtext("Usage") for field in fields]
    text_columns = [i for i, field in enumerate(fields) if field.findtext("Type") == TEXT_TYPE]
    # With a GFU_Min field, the table's rows are bins of a continuous variable.
    if names or not text_columns or MIN_USAGE in usages:
        return names
    name_column = usages.index(NAME_USAGE) if NAME_USAGE in usages else text_columns[0]
    code_columns = [i for i, usage in enumerate(usages) if usage == CODE_USAGE]
    code_columns += [i for i, field in enumerate(fields) if field.findtext("Name") == "Value"]
    if usages[0] == GENERIC_USAGE and 0 not in text_columns:
        code_columns.append(0)
    for index, row in enumerate(band.iter("Row")):
        code = float(row[code_columns[0]].text or 0) if code_columns else index
        names[int(code)] = row[name_column].text or ""
    return names


def is_color_ramp(colors: Mapping[int, tuple[int, ...]]) -> bool:
    """Return whether consecutive codes of a color table have similar colors."""
    steps = np.abs(np.diff(list(colors.values()), axis=0)).max(axis=1, initial=0)
    steps = steps[steps > 0]
    return len(steps) >= MIN_RAMP_STEPS and bool(np.median(steps) <= MAX_RAMP_STEP)


def resolve_flags(source: RasterSource) -> RasterSource:
    """Return the source with the `flag_values` of its continuous bands as nodata values."""
    bands = [
        replace(band, classes=None, nodata=(*band.nodata, *(band.classes or ())))
        if band.has_flags and _is_continuous(band, source)
        else band
        for band in source.bands
    ]
    return replace(source, bands=tuple(bands))


def _is_continuous(band: Band, source: RasterSource) -> bool:
    flags = np.array(list(band.classes or ()))
    low, high = band.valid_range
    if (band.scale, band.offset) != (1, 0) or band.applied_packing != (1, 0):
        return True
    if ((flags < low) | (flags > high)).all():
        return True
    sample_xy = source.grid.coarsen(SAMPLE_GRID_SIZE).compute_all_centers()
    _, rows, columns = source.grid.find_cells(sample_xy, None)
    values = replace(source, bands=(band,)).read_cells(rows, columns)[0]
    # Class maps often have an undeclared background of 0, or an undeclared code.
    values = values[~np.isnan(values) & (values != 0)]
    unflagged = values[~np.isin(values, flags)]
    return 2 * len(unflagged) > len(values) or len(np.unique(unflagged)) > len(flags)
