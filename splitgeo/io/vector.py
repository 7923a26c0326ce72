"""The reader of GDAL vector formats, through pyogrio."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import shapely

from splitgeo.base.arrow import NULLABLE_DTYPES, to_pandas
from splitgeo.base.column_names import is_id
from splitgeo.base.errors import InputError, format_count
from splitgeo.base.messages import Message, Option
from splitgeo.io import parsing
from splitgeo.io.arrow_table import make_read_error, to_arrow
from splitgeo.io.formats import (
    INTERNAL_PREFIX,
    ROWS_LAYER,
    InputFile,
    is_internal_column,
    select_layer,
)

GEOJSON_SUFFIXES = (".geojson", ".json")
#: GDAL reports every layer and column in the schema of these formats, even if it is empty.
FIXED_SCHEMA_SUFFIXES = (".gpx", ".kml")
#: GDAL maps the GPX extension element <ogr:x> to the field ogr_x.
GPX_EXTENSION_PREFIX = "ogr_"
GPX_LAYERS_BY_PRIORITY = ("waypoints", "track_points", "route_points")
KML_STYLE_FIELDS = ("tessellate", "extrude", "visibility", "altitudeMode", "drawOrder", "icon")
OPEN_OPTIONS = {
    # Wide integer fields are otherwise read as floats.
    ".shp": {"ADJUST_TYPE": "YES"},
    # GDAL would parse a label such as 11/02/03 as a date.
    **{suffix: {"DATE_AS_STRING": "YES"} for suffix in GEOJSON_SUFFIXES},
}


def read_vector(
    file_name: str,
    files: Sequence[InputFile],
    layer: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read one layer of `files`, as a GeoDataFrame if it has geometry. Errors name `file_name`."""
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with _rename_kml_style_fields():
            file, layer_name = _find_layer(file_name, files, layer)
            return _read_layer(file, layer_name, encoding)
    except (DataSourceError, DataLayerError, pa.ArrowException, OSError, UnicodeError) as error:
        hint = ""
        if re.search("(?i)utf-?8|wrapping", str(error)):  # Arrow's messages for undecodable text.
            hint = Message(
                t"Save it as UTF-8, or pass a Shapefile's encoding, as in "
                t"{Option('encoding', 'cp1252')}."
            )
        elif files[0].suffix.lower() == ".shp":
            hint = "Check that the .shp, .shx and .dbf files all exist and are complete."
        raise make_read_error(file_name, error, hint) from error


def has_uri_delimiters(path: Path) -> bool:
    """Whether pyogrio would parse `path` as a URI and truncate it."""
    return "!" in str(path) or ";" in path.name


def to_gdal_path(file: InputFile) -> str:
    """Return a path to `file` that pyogrio passes to GDAL unchanged."""
    if not isinstance(file, Path):
        archive_path = Path(str(file.root.filename)).resolve()
        return f"/vsizip/{{{archive_path.as_posix()}}}/{file.at}"
    path = file.resolve()
    return f"/vsisubfile/0,{path}" if has_uri_delimiters(path) else str(path)


def add_geometry(table: pd.DataFrame, geometries: gpd.array.GeometryArray) -> gpd.GeoDataFrame:
    """Add `geometries` as the active geometry, under a name that `table` does not use."""
    name = "geometry"
    while name in table:
        name += "_"
    return gpd.GeoDataFrame(table.assign(**{name: geometries}), geometry=name, copy=False)


@contextmanager
def _rename_kml_style_fields() -> Iterator[None]:
    """Prefix GDAL's built-in KML fields, which would otherwise replace data of the same name."""
    import pyogrio

    options = {f"LIBKML_{name.upper()}_FIELD": INTERNAL_PREFIX + name for name in KML_STYLE_FIELDS}
    previous_options = {key: pyogrio.get_gdal_config_option(key) for key in options}
    pyogrio.set_gdal_config_options(options)
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options(previous_options)


def _find_layer(
    file_name: str, files: Sequence[InputFile], layer: str | None
) -> tuple[InputFile, str]:
    """Return the file and name of `layer`. The default is the only layer with geometry."""
    import pyogrio

    entries = [
        (file, name, geometry_type)
        for file in files
        for name, geometry_type in pyogrio.list_layers(to_gdal_path(file))
    ]
    # Directories of one archive may contain layers of the same name.
    has_duplicates = len({name for _, name, _ in entries}) < len(entries)
    layers: dict[str, tuple[InputFile, str]] = {}
    spatial_labels = []
    for file, name, geometry_type in entries:
        label = f"{getattr(file, 'at', file.name)}:{name}" if has_duplicates else name
        layers[label] = file, name
        is_spatial = bool(geometry_type)
        if file.suffix.lower() in FIXED_SCHEMA_SUFFIXES:
            _, head = pyogrio.read_arrow(to_gdal_path(file), layer=name, max_features=1)
            is_spatial = len(head) > 0
        if is_spatial:
            spatial_labels.append(label)
    if layer or not spatial_labels:
        return layers[select_layer(file_name, list(layers), layer)]

    default_labels = list(GPX_LAYERS_BY_PRIORITY) if files[0].suffix.lower() == ".gpx" else []
    if any(label.startswith(INTERNAL_PREFIX) for label in layers):
        default_labels.append(ROWS_LAYER)
    choices = [label for label in default_labels if label in spatial_labels][:1] or spatial_labels
    return layers[select_layer(file_name, choices, layer)]


def _read_layer(file: InputFile, layer: str, encoding: str | None) -> pd.DataFrame:
    import pyogrio

    gdal_path = to_gdal_path(file)
    suffix = file.suffix.lower()
    if encoding and suffix != ".shp":
        raise InputError(
            Message(
                t"{Option('encoding', encoding)} has no effect on a {suffix} file, which is "
                t"always UTF-8."
            ),
            "Omit it.",
        )
    # GDAL hides a GeoPackage's primary key, which is user data unless it has the default name.
    key_name = pyogrio.read_info(gdal_path, layer=layer)["fid_column"] if suffix == ".gpkg" else ""
    has_custom_key = key_name.lower() not in ("", "fid", f"{INTERNAL_PREFIX}fid")
    options: dict[str, object] = {
        "layer": layer,
        "encoding": encoding,
        "fid_as_index": has_custom_key,
        "use_arrow": True,
        "arrow_to_pandas_kwargs": {"types_mapper": NULLABLE_DTYPES.get},
        **OPEN_OPTIONS.get(suffix, {}),
    }
    try:
        table = pyogrio.read_dataframe(gdal_path, **options)
    except NotImplementedError, shapely.errors.GEOSException:
        # Only pyogrio's non-Arrow reader linearizes curves.
        metadata, _, geometries, _ = pyogrio.raw.read(gdal_path, layer=layer, columns=[])
        table = pyogrio.read_dataframe(gdal_path, read_geometry=False, **options)
        table = add_geometry(table, gpd.array.from_wkb(geometries, metadata["crs"]))
    if has_custom_key:
        table = table.rename_axis(key_name).reset_index()
    for name, values in table.items():
        if isinstance(values.dtype, pd.StringDtype):
            pa.array(values).validate(full=True)  # GDAL returns text that it could not decode.
        if values.dtype in NULLABLE_DTYPES.values() and not values.hasnans:
            table[name] = values.to_numpy(values.dtype.numpy_dtype)
    if suffix in FIXED_SCHEMA_SUFFIXES:
        unused = [name for name in table if is_internal_column(name) or table[name].count() == 0]
        table = table.drop(columns=unused)
    if suffix == ".gpx":
        names = {name: name.removeprefix(GPX_EXTENSION_PREFIX) for name in table}
        return table.rename(columns={old: new for old, new in names.items() if new not in table})
    if suffix in GEOJSON_SUFFIXES:
        _add_feature_ids(file, table)
        _parse_iso_dates(table)
    return table


def _parse_iso_dates(table: pd.DataFrame) -> None:
    """Convert ISO 8601 text columns to dates in place, since JSON has no date type."""
    for name, values in table.items():
        if is_id(name) or not pd.api.types.is_string_dtype(values.dropna()) or not values.count():
            continue
        text = to_arrow(values)
        if parsing.matches_all(text, r"\d{4}-\d\d-\d\d(T.*)?"):
            parses = parsing.parse_dates(text, None)
            table[name] = to_pandas(parses[0]) if parses else values


def _add_feature_ids(file: InputFile, table: pd.DataFrame) -> None:
    """Insert the integer feature ids that GDAL hides, and raise if it skipped a feature."""
    data = file.read_bytes()
    has_id_column = "id" in table and len(table) > 0
    id_count = len(table) if has_id_column else 0
    if data.count(b'"geometry"') <= len(table) and data.count(b'"id"') <= id_count:
        return
    try:
        document = json.loads(data.decode("utf-8-sig", "replace"))
    except ValueError as error:
        raise make_read_error(file.name, error) from error
    features = document.get("features", [document])
    if len(features) > len(table):
        raise InputError(
            f"{file.name} has {format_count(len(features), 'feature')}, but only "
            f"{len(table):,} valid.",
            'Check that each has "type": "Feature", which is case-sensitive.',
        )
    ids = to_pandas(to_arrow(pd.Series([feature.get("id") for feature in features], dtype=object)))
    if not ids.count():
        return
    if not has_id_column:
        table.insert(0, "id", ids)
    elif not ids.astype(str).equals(table["id"].astype(str)):
        table.insert(0, "feature_id", ids)
