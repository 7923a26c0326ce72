"""A folium map that embeds its scripts and stylesheets, read from installed packages."""

import base64
import re
from importlib.resources import files
from typing import Any

import folium

from splitgeo.base.errors import import_optional

FEATURE_NAME = "An interactive map"
LEAFLET = (
    files(import_optional("js_lib_leaflet", "explore", FEATURE_NAME)) / "static" / "js_lib_leaflet"
)
# folium's popups call jQuery.
JQUERY = files(import_optional("xstatic.pkg.jquery", "explore", FEATURE_NAME)) / "data"

HEADER_TEMPLATE = """
<style>{{ this.stylesheet }}</style>
{% for script in this.scripts %}<script>{{ script }}</script>{% endfor %}
<script>
L.Icon.Default.imagePath = "";
L.Icon.Default.mergeOptions({{ this.marker_urls|tojson }});
</script>"""
MARKER_IMAGES = {
    "iconUrl": "marker-icon.png",
    "iconRetinaUrl": "marker-icon-2x.png",
    "shadowUrl": "marker-shadow.png",
}


class OfflineMap(folium.Map):
    """A `folium.Map` that links to a CDN only for added plugins and `folium.Icon` markers."""

    default_js: list[tuple[str, str]] = []  # noqa: RUF012
    default_css: list[tuple[str, str]] = []  # noqa: RUF012

    def render(self, **kwargs: Any) -> None:  # type: ignore[override]
        figure: Any = self.get_root()
        figure.header.add_child(_build_header(), name="leaflet")
        super().render(**kwargs)
        # Plugins declare their own links, but folium.Icon relies on those of folium.Map.
        if "L.AwesomeMarkers" in figure.script.render():
            for name, url in folium.Map.default_js:
                if name.startswith("awesome"):
                    figure.header.add_child(folium.JavascriptLink(url), name=name)
            for name, url in folium.Map.default_css:
                if name.startswith("awesome"):
                    figure.header.add_child(folium.CssLink(url), name=name)


def _build_header() -> folium.Element:
    """Build the element that embeds Leaflet, its images and jQuery."""
    stylesheet = (LEAFLET / "leaflet.css").read_text("utf-8")
    script_paths = LEAFLET / "leaflet.js", JQUERY / "jquery.min.js"
    header = folium.Element(HEADER_TEMPLATE)
    vars(header).update(
        stylesheet=re.sub(r"images/([\w-]+\.png)", lambda url: _encode_image(url[1]), stylesheet),
        scripts=[path.read_text("utf-8") for path in script_paths],
        marker_urls={option: _encode_image(name) for option, name in MARKER_IMAGES.items()},
    )
    return header


def _encode_image(file_name: str) -> str:
    """Return one of Leaflet's PNG images as a data URL."""
    content = (LEAFLET / "images" / file_name).read_bytes()
    return "data:image/png;base64," + base64.b64encode(content).decode()
