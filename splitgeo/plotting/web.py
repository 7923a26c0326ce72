"""The interactive map: a folium page with a JSON payload that web.js renders on canvas tiles."""

import base64
import html
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pyproj
import shapely

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError, check_limit, import_optional
from splitgeo.geo.crs import transform
from splitgeo.geo.lengths import METERS_PER_DEGREE
from splitgeo.geo.shapes import explode_parts
from splitgeo.plotting import basemap, style
from splitgeo.plotting.basemap import Basemap
from splitgeo.plotting.scene import ClassLayer, MapScene, format_buffered_label
from splitgeo.plotting.view import MapView, transform_shapes

if TYPE_CHECKING:
    import folium

MAX_ROWS = 500_000
MAX_SPLITS = 200
MAX_CELLS = 20_000_000
MAX_VERTICES = 3_000_000
WGS84 = pyproj.CRS.from_epsg(4326)

type Payload = dict[str, object]

# User text is embedded only as base64, so it is never parsed as Jinja or HTML.
_TEMPLATE = """
{% macro header(this, kwargs) %}<style>{{ this.css }}</style>{% endmacro %}
{% macro html(this, kwargs) %}
<noscript class="splitgeo-noscript">This map needs JavaScript. Enable it and reload.</noscript>
{% endmacro %}
{% macro script(this, kwargs) %}
({{ this.code }})({{ this._parent.get_name() }}, JSON.parse(atob("{{ this.payload }}")));
{% endmacro %}"""


def check_size(row_count: int, split_count: int) -> None:
    """Raise if the page would exceed MAX_ROWS, MAX_SPLITS or MAX_CELLS."""
    row_hint = "Draw a static map instead, or split a sample."
    split_hint = "Explore a slice, as in folds[:12].explore()."
    check_limit(row_count, MAX_ROWS, "rows on an interactive map", row_hint)
    check_limit(split_count, MAX_SPLITS, "splits on an interactive map", split_hint)
    check_limit(row_count * split_count, MAX_CELLS, "pairs of row and split", split_hint)


def build_interactive_map(
    scene: MapScene,
    layers: Sequence[ClassLayer],
    columns: Sequence[tuple[object, pd.Series | pd.Index]],
    tiles: Basemap,
    title: str,
) -> folium.Map:
    """Build a folium map with a selector for `layers`, and `columns` in each row's tooltip."""
    import_optional("folium", "explore", "An interactive map")
    import folium.template

    payload = _serialize_geometry(scene)
    page = _create_page(str(payload["projection"]), tiles)
    page.get_root().title = html.escape(title)  # type: ignore[attr-defined]
    payload |= {
        "zone": {"label": scene.buffer_label, "color": style.BUFFER_COLOR},
        "locations": scene.location_codes.tolist() if scene.has_shared_locations else None,
        "tileTimeout": basemap.TILE_TIMEOUT,
        "layers": [_serialize_layer(scene, layer) for layer in layers],
        "columns": [_serialize_column(name, values) for name, values in columns],
    }
    if scene.blocking is not None:
        payload["blocks"] = {
            "label": str(scene.blocking),
            "names": list(map(str, scene.blocking.names)),
            "codes": scene.blocking.codes.tolist(),
        }
    if scene.highlight is not None:
        flags = _encode_as_letters(scene.highlight.mask)
        payload["highlight"] = {"label": scene.highlight.label, "flags": flags}
    resources = files(__package__)
    element = folium.MacroElement()
    vars(element).update(
        _template=folium.template.Template(_TEMPLATE),
        css=resources.joinpath("web.css").read_text("utf-8"),
        code=resources.joinpath("web.js").read_text("utf-8"),
        payload=base64.b64encode(json.dumps(payload, separators=(",", ":")).encode()).decode(),
    )
    page.add_child(element)
    return page


def _create_page(projection: str, tiles: Basemap) -> folium.Map:
    import folium

    from splitgeo.plotting.offline_map import OfflineMap

    has_custom_tiles = not (tiles is None or isinstance(tiles, bool))
    if has_custom_tiles and not basemap.is_tile_source(tiles):
        raise InputError(
            f"tiles={tiles!r:.100} is not a tile provider or a tile URL.",
            "Pass True, False, one of xyzservices.providers, or a URL with {z}, {x} and {y}.",
        )
    # With the fade animation, Leaflet can keep a previous zoom level's tiles after rapid zooms.
    options: dict[str, Any] = {"tiles": None, "zoom_snap": 0.25, "fade_animation": False}
    if projection != "mercator":
        if has_custom_tiles:
            cause = "has no CRS" if projection == "flat" else "is too near a pole for Web Mercator"
            raise InputError(f"tiles cannot be used with data that {cause}.", "Omit tiles.")
        return OfflineMap(crs="Simple", **options)
    page = OfflineMap(**options)
    if tiles:
        provider = basemap.resolve_tile_provider(
            tiles if has_custom_tiles else basemap.DEFAULT_TILES
        )
        attribution = html.escape(provider.attribution or urlsplit(provider.url).hostname or "")
        tile_layer = folium.TileLayer(
            provider,
            attr=provider.get("html_attribution", attribution),
            opacity=basemap.TILE_OPACITY,
            max_native_zoom=provider.get("max_zoom", 19),
            tms=provider.get("tms", False),
        )
        tile_layer.options |= {"max_zoom": 24}
        tile_layer.add_to(page)
    return page


def _serialize_geometry(scene: MapScene) -> Payload:
    """Serialize rows and outlines in degrees or, if not georeferenced, in a 256-unit square."""
    view = scene.view
    locations = view.locations
    radius = scene.buffer or 0
    payload: Payload
    if locations.crs is None or not locations.is_georeferenced:
        scale = 256 / view.size.max()

        def to_square(xy: Floats) -> Floats:
            return (xy - view.bounds[[0, 3]]) * (scale, -scale)

        xy = to_square(view.xy)
        shapes, outlines, domain = (
            None if projected is None else shapely.transform(projected, to_square)
            for projected in (view.shapes, view.block_outlines, view.domain_outline)
        )
        unit = locations.meters_per_unit / scale
        payload = {"projection": "flat", "radius": radius / unit, "unit": unit}
    else:
        xy = transform(locations.xy, locations.crs, WGS84)
        south = xy[:, 1].min()
        north = xy[:, 1].max()
        projection = "mercator"
        if max(-south, north) > basemap.MAX_MERCATOR_LATITUDE and south * north > 0:
            projection = "north" if north > 0 else "south"
        if locations.distance == "planar":
            radius = _compute_min_ground_length(view, radius)
        shapes = _to_wgs84(locations.shapes, locations.crs, radius)
        outlines = None
        if view.blocks is not None and view.block_outlines is not None:
            outlines = _to_wgs84(*view.blocks, np.inf)
        domain = None if view.domain is None else _to_wgs84(*view.domain, np.inf)
        payload = {
            "projection": projection,
            "radius": radius,
            "semiMajor": view.geod.a,
            "flattening": view.geod.f,
        }
    return payload | {
        "hasUnits": locations.crs is not None,
        "rows": _serialize_shapes(shapes) or {"xy": _flatten_coordinates(xy)},
        "outlines": _serialize_shapes(outlines),
        "domain": _serialize_shapes(domain),
    }


def _compute_min_ground_length(view: MapView, length: float) -> float:
    """Return the minimum geodesic length of a planar `length`, over the view and all directions."""
    angles = np.linspace(0, 2 * np.pi, 72)
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) / view.locations.meters_per_unit
    nodes = view.build_lattice(view.size.max() / 10)[2][:, None]
    starts, ends = np.broadcast_arrays(nodes, nodes + length * directions)
    start_lonlat = view.to_lonlat(starts.reshape(-1, 2))
    end_lonlat = view.to_lonlat(ends.reshape(-1, 2))
    return float(np.nanmin(view.geod.inv(*start_lonlat.T, *end_lonlat.T)[2]))


def _to_wgs84(
    shapes: np.ndarray | None, crs: pyproj.CRS | None, radius: float
) -> np.ndarray | None:
    """Transform and densify `shapes`, so that discs of `radius` at the vertices form a buffer."""
    if shapes is None or crs is None:
        return None
    if crs != WGS84:
        shapes = transform_shapes(shapes, crs, WGS84, 0.5)
    return shapely.segmentize(shapes, np.clip(radius / METERS_PER_DEGREE / 3, 0.2, 1))


def _serialize_shapes(shapes: np.ndarray | None) -> Payload | None:
    """Serialize the single parts of `shapes` as flat lists of ring vertices."""
    if shapes is None:
        return None
    vertex_count = int(shapely.get_num_coordinates(shapes).sum())
    hint = "Draw a static map instead, or simplify the shapes."
    check_limit(vertex_count, MAX_VERTICES, "vertices on an interactive map", hint)
    parts, shape_indices = explode_parts(shapes)
    dimensions = shapely.get_dimensions(parts)
    rings, part_indices = shapely.get_rings(shapely.orient_polygons(parts), return_index=True)
    non_polygons = np.flatnonzero(dimensions < 2)
    rings = np.append(rings, parts[non_polygons])
    return {
        "shapeIndices": shape_indices.tolist(),
        "dimensions": dimensions.tolist(),
        "partIndices": np.append(part_indices, non_polygons).tolist(),
        "lengths": shapely.get_num_coordinates(rings).tolist(),
        "xy": _flatten_coordinates(shapely.get_coordinates(rings)),
    }


def _flatten_coordinates(xy: Floats) -> list[float]:
    return np.nan_to_num(xy, posinf=0, neginf=0).round(7).ravel().tolist()


def _serialize_layer(scene: MapScene, layer: ClassLayer) -> Payload:
    values = list(layer.names)
    if layer.block_labels:
        values = [
            label or name for label, name in zip(layer.block_labels, layer.names, strict=True)
        ]
    return {
        "title": layer.title,
        "codes": _encode_as_letters(layer.codes),
        "entries": layer.list_legend_entries(),
        "mixedLabel": scene.format_mixed_label(layer),
        "blockClasses": scene.blocking and layer.compute_block_classes(scene.blocking).tolist(),
        "key": "fold" if layer.block_labels else "role",
        "values": values,
        "names": list(layer.names),
        "colors": list(layer.colors),
        "inactiveClasses": list(layer.inactive_classes),
        "buffered": _encode_as_letters(layer.is_buffered) if layer.block_labels else "",
        "bufferedLabel": format_buffered_label(layer.is_buffered) if layer.block_labels else "",
        "heldOutClasses": list(layer.held_out_classes),
    }


def _encode_as_letters(codes: np.ndarray) -> str:
    """Encode small integers as one character each, with "A" for 0."""
    return (codes + ord("A")).astype(np.uint8).tobytes().decode()


def _serialize_column(name: object, values: pd.Series | pd.Index) -> Payload:
    """Dictionary-encode `values` as strings, because JavaScript would round large integers."""
    # Iterating over a pandas object would upcast float32 and expose its rounding error.
    scalars = values.to_numpy() if values.dtype.kind == "f" else values
    texts = np.array([str(value) for value in scalars], dtype=object)
    texts[pd.isna(values.to_numpy())] = ""
    codes, unique_texts = pd.factorize(texts)
    return {"name": str(name), "codes": codes.tolist(), "texts": unique_texts.tolist()}
