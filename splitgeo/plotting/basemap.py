"""Basemaps from web tiles or a raster file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from splitgeo.base.arrays import Floats
from splitgeo.base.errors import InputError, import_optional
from splitgeo.base.messages import Message, Option
from splitgeo.geo.lengths import SET_CRS_HINT
from splitgeo.plotting.marks import get_units_per_point
from splitgeo.plotting.style import FONT_SIZE, FOREGROUND_COLOR
from splitgeo.plotting.view import MapView

if TYPE_CHECKING:
    from xyzservices import TileProvider

#: True for the default tiles, or a tile provider, a tile URL template or a raster file.
type Basemap = bool | str | os.PathLike[str] | Mapping[str, object] | None

MAX_MERCATOR_LATITUDE = 85.05
#: Half the width of the Web Mercator plane, in meters.
MERCATOR_HALF_WIDTH = 20_037_508.34
PIXELS_PER_POINT = 2
#: Tiles are translucent, so that the rows stand out.
TILE_OPACITY = 0.6
#: Seconds after which a tile request with no response is aborted.
TILE_TIMEOUT = 20
#: EOX Terrain Light (https://maps.eox.at). It needs no API key. OpenStreetMap's servers require a
#: Referer header, which a page opened from disk does not send.
DEFAULT_TILES = {
    "name": "EOX Terrain Light",
    "url": "https://tiles.maps.eox.at/wmts/1.0.0/terrain-light_3857/default/g/{z}/{y}/{x}.jpg",
    "max_zoom": 13,
    "attribution": "Terrain Light { Data © OpenStreetMap contributors and others, "
    "Rendering © EOX }",
    "html_attribution": '<a href="https://maps.eox.at">Terrain Light</a> { Data &copy; '
    '<a href="https://www.openstreetmap.org/copyright">OpenStreetMap</a> contributors and '
    '<a href="https://maps.eox.at/#data">others</a>, Rendering &copy; '
    '<a href="https://eox.at">EOX</a> }',
}
#: A raster basemap is lighter than any row color, and darker than the white of nodata.
GRAY_RANGE = 0.76, 0.94
OMIT_BASEMAP_HINT = Message(t"omit {Option('basemap', python='basemap')}")


def is_tile_source(source: object) -> bool:
    """Return whether `source` is an xyzservices provider or a tile URL template."""
    if isinstance(source, str):
        return source.startswith(("http://", "https://")) and "{z}" in source
    return isinstance(source, Mapping) and "url" in source


def resolve_tile_provider(source: Basemap) -> TileProvider:
    """Convert `source` to a validated provider. If `tms` is set, tile rows count from the south."""
    from xyzservices import TileProvider

    attributes = source if isinstance(source, Mapping) else {"url": source}
    provider = TileProvider({"name": "tiles", "attribution": "", **attributes})
    if "{-y}" in provider.url:
        provider.update(url=provider.url.replace("{-y}", "{y}"), tms=True)
    try:
        provider.build_url()
    except (LookupError, ValueError) as error:
        raise InputError(
            f"The tile URL template {provider.url!r} cannot be formatted: {error}",
            "Valid placeholders are {z}, {x}, {y} or {-y}, {s} and {r}. Put an API key in the "
            "URL, or set it on the provider.",
        ) from error
    return provider


def draw_basemap(ax: Axes, view: MapView, basemap: Basemap) -> None:
    """Draw `basemap` below all other artists."""
    if basemap is False or basemap is None:
        return
    is_tiled = basemap is True or is_tile_source(basemap)
    if not (is_tiled or (isinstance(basemap, str | os.PathLike) and Path(basemap).is_file())):
        raise InputError(
            f"The basemap {basemap!r:.100} is not a tile provider, a tile URL or an existing file.",
            "Pass True, one of contextily.providers, a URL with {z}, {x} and {y}, or a GeoTIFF.",
        )
    if not view.locations.is_georeferenced:
        raise InputError(
            "A basemap needs a CRS that georeferences the data, and the data has none.",
            Message(t"{SET_CRS_HINT}, or {OMIT_BASEMAP_HINT}."),
        )
    x, y, nodes = view.build_lattice(get_units_per_point(ax, view.bounds) / PIXELS_PER_POINT)
    if is_tiled:
        import_optional("contextily", "basemap", "A basemap")
        provider = resolve_tile_provider(DEFAULT_TILES if basemap is True else basemap)
        colors = _sample_tiles(provider, view.to_lonlat(nodes), max(len(x), len(y)))
        credit = ax.text(0.995, 0.003, provider.attribution, transform=ax.transAxes, ha="right")
        credit.set(va="bottom", fontsize=FONT_SIZE - 3.5, color=FOREGROUND_COLOR, parse_math=False)
        credit.set(in_layout=False, clip_on=True)
    else:
        colors = _sample_raster(str(basemap), view, nodes)
    extent = x[0], x[-1], y[0], y[-1]
    ax.imshow(colors.reshape(len(y), len(x), 4), origin="lower", extent=extent, zorder=0)


def _sample_raster(path: str, view: MapView, nodes: Floats) -> Floats:
    """Return gray RGBA at `nodes`: the mean of the first three bands after a contrast stretch."""
    from splitgeo.rasters.stack import open_rasters

    stack = open_rasters(path)
    stack.check_has_crs()
    stack = stack.select(list(stack.bands)[:3])
    bands = np.array(list(stack.sample(nodes, view.crs).values()))
    is_valid = ~np.isnan(bands).any(axis=0)
    if not is_valid.any():
        raise InputError(
            f"The basemap {path} has no data in the map's extent.",
            Message(t"Check its CRS, use another file, or {OMIT_BASEMAP_HINT}."),
        )
    low, high = np.percentile(bands[:, is_valid], [2, 98], axis=1, keepdims=True)
    stretched = (bands[:, is_valid] - low) / np.where(high > low, high - low, 1)
    levels = stretched.clip(0, 1).mean(axis=0)
    colors = np.zeros((len(nodes), 4))
    colors[is_valid, :3] = np.interp(levels, (0, 1), GRAY_RANGE)[:, None]
    colors[is_valid, 3] = 1
    return colors


def _sample_tiles(provider: TileProvider, lonlat: Floats, image_size: int) -> Floats:
    """Return RGBA at `lonlat`, from the zoom level that suits `image_size` pixels.

    contextily's warp assumes one longitude interval, which fails across the antimeridian and
    around a pole. Here each hemisphere is fetched separately and sampled per pixel.
    """
    from scipy.ndimage import map_coordinates

    lon, lat = lonlat.T
    colors = np.zeros((len(lonlat), 4))
    is_covered = np.abs(lat) < MAX_MERCATOR_LATITUDE
    if not is_covered.any():
        return colors
    x = lon.clip(-179.999999, 179.999999) / 180 * MERCATOR_HALF_WIDTH
    y = np.arcsinh(np.tan(np.radians(lat))) / np.pi * MERCATOR_HALF_WIDTH
    hemispheres = [mask for mask in (is_covered & (lon < 0), is_covered & (lon >= 0)) if mask.any()]
    extent = max(sum(np.ptp(x[mask]) for mask in hemispheres), np.ptp(y[is_covered]), 1)
    ideal_zoom = np.round(np.log2(2 * MERCATOR_HALF_WIDTH / extent * image_size / 256))
    zoom = int(np.clip(ideal_zoom, provider.get("min_zoom", 0), provider.get("max_zoom", 19)))
    for mask in hemispheres:
        bounds = x[mask].min(), y[mask].min(), x[mask].max(), y[mask].max()
        mosaic, (left, right, bottom, top) = _fetch_tiles(provider, bounds, zoom)
        rows = (top - y[mask]) / (top - bottom) * mosaic.shape[0] - 0.5
        columns = (x[mask] - left) / (right - left) * mosaic.shape[1] - 0.5
        for band in range(4):
            colors[mask, band] = map_coordinates(
                mosaic[..., band], [rows, columns], order=1, mode="nearest"
            )
    return colors / 255 * (1, 1, 1, TILE_OPACITY)


def _fetch_tiles(
    provider: TileProvider, bounds: tuple[float, ...], zoom: int
) -> tuple[np.ndarray, tuple[float, ...]]:
    """Return the mosaic of the tiles that cover `bounds`, and its extent."""
    import contextily
    from xyzservices import TileProvider

    class TMSProvider(TileProvider):
        def build_url(self, x: int, y: int, z: int) -> str:
            return provider.build_url(x, 2**z - 1 - y, z)

    source = TMSProvider(provider) if provider.get("tms") else provider
    try:
        return contextily.bounds2img(*bounds, zoom, source, timeout=TILE_TIMEOUT)
    except OSError as error:
        raise InputError(
            f"The basemap's tiles could not be fetched: {error}",
            Message(t"Check the connection and the provider, or {OMIT_BASEMAP_HINT}."),
        ) from error
