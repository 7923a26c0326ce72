import io
import os
import re
import shutil

import folium
import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from matplotlib.colors import to_rgb
from PIL import Image
from sklearn.model_selection import PredefinedSplit

import splitgeo as sg
from splitgeo.plotting import basemap
from splitgeo.plotting.style import BUFFER_COLOR, ROLE_COLORS
from tests.plotting.examples import REGIONS, make_points, make_random_points

LABELS = ["<b>", "{{ 7*6 }}", "</script>", "_x", "$x$", "{% raw %}", "`${1}` \\ \"é' &amp;"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        reason = "Needs chromium"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def open_map(browser, tmp_path):
    """Saves a map and opens it. Requests to hosts other than loopback are aborted."""
    size = {"width": 1000, "height": 700}
    page = browser.new_page(viewport=size, has_touch=True)
    errors = []
    page.on("pageerror", lambda error: errors.append(error))

    def handle_route(route):
        url = route.request.url
        if url.startswith(("http://127.0.0.1:", "file:")):
            return route.continue_()
        return route.abort()

    def save_and_open(web_map, in_notebook=False, width=1000):
        page.set_viewport_size(size | {"width": width})
        path = tmp_path / "map.html"
        if in_notebook:
            path.write_text(web_map._repr_html_(), "utf-8")
        else:
            web_map.save(path)
        page.goto(path.as_uri())
        if not in_notebook:
            page.evaluate(f"window.leafletMap = {web_map.get_name()}; null")
        return page

    page.route("**/*", handle_route)
    yield save_and_open
    page.close()
    assert not errors


def take_screenshot(page):
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)


def has_role_color(image, role):
    return np.abs(image - 255 * np.array(to_rgb(ROLE_COLORS[role]))).max(axis=-1) < 12


def to_screen_pixels(page, lonlat):
    """Return Leaflet's pixel for each location, in the visible copy of the world."""
    script = """points => points.map(([lon, lat]) => {
        lon += 360 * Math.round((leafletMap.getCenter().lng - lon) / 360);
        const pixel = leafletMap.latLngToContainerPoint([lat, lon]);
        return [pixel.x, pixel.y];
    })"""
    return np.array(page.evaluate(script, np.asarray(lonlat).tolist())).round().astype(int)


def read_tooltip(page, x, y):
    page.mouse.move(float(x), float(y))
    cells = (page.locator(f".leaflet-tooltip {tag}").all_text_contents() for tag in ("th", "td"))
    return dict(zip(*cells, strict=True))


def test_switching_folds_changes_the_roles_and_the_legend(open_map, tile_url):
    data = make_random_points(*REGIONS["degrees"][0])
    folds = sg.make_splits(data, sg.Spatial(sg.KFold(3), blocks=sg.HexGrid("80 km"), buffer="9 km"))
    page = open_map(folds.explore(tiles=tile_url))
    assert page.locator("option").all_text_contents() == ["3 folds", "Fold 0", "Fold 1", "Fold 2"]
    assert page.locator("img.leaflet-tile-loaded").count() > 4
    x, y = to_screen_pixels(page, data.get_coordinates()).T
    for number in (0, 2):
        page.select_option("select", f"Fold {number}")
        image = take_screenshot(page)
        legend = page.inner_text(".splitgeo-legend")
        for role in ("train", "test", "buffered"):
            rows = getattr(folds[number], role)
            assert has_role_color(image[y[rows], x[rows]], role).mean() > 0.9
            assert f"{role} ({len(rows)})" in legend
        assert "buffer zone (9 km)" in legend


@pytest.mark.parametrize(
    ("lon", "lat", "meters"), [(10, 65, 20e3), (179.95, -17, 20e3), (170, 55, 1200e3)]
)
def test_buffer_zone_matches_geodesic_distances(open_map, lon, lat, meters):
    geod = pyproj.Geod(ellps="WGS84")
    bearings = np.arange(0, 360, 30.0)

    def build_ring(factor):
        return np.transpose(geod.fwd(*np.broadcast_arrays(lon, lat, bearings, factor * meters))[:2])

    data = make_points(*np.vstack([(lon, lat), build_ring(1.5)]).T)
    page = open_map(
        sg.make_splits(data, sg.Spatial(sg.LeaveOneOut(), buffer=f"{meters} m"))[0].explore(
            tiles=False
        )
    )
    image = take_screenshot(page)
    for factor, is_white in ((0.97, False), (1.03, True)):
        x, y = to_screen_pixels(page, build_ring(factor)).T
        assert ((image[y, x].min(axis=1) > 250) == is_white).all()


def test_the_map_of_all_folds_shows_buffered_rows_and_their_zone(open_map):
    data = make_points([0, 1, 1.5, 2.5], [0, 0, 0, 0])
    folds = sg.make_splits(data, sg.Spatial(PredefinedSplit([0, 0, 1, 1]), buffer="60 km"))
    page = open_map(folds.explore(tiles=False))
    legend = page.inner_text(".splitgeo-legend")
    assert "buffered in any fold (2)" in legend
    assert "buffer zone (60 km)" in legend
    image = take_screenshot(page)
    x, y = to_screen_pixels(page, data.get_coordinates()).T
    assert has_role_color(image[y, x], "buffered").tolist() == [False, True, True, False]
    x, y = to_screen_pixels(page, [(1.25, 0), (0.7, 0), (1.8, 0)]).T
    assert (image[y, x].min(axis=1) > 250).tolist() == [False, True, True]


def test_labels_are_rendered_literally(open_map):
    columns = dict.fromkeys(LABELS, LABELS) | {"id": 10**17 + np.arange(7)}
    data = make_points(np.arange(7), np.zeros(7), **columns).set_axis(LABELS)
    split = sg.initial_split(data, sg.Spatial(sg.Holdout(), blocks="{{ 7*6 }}"))
    page = open_map(split.explore(tooltip=list(columns), tiles=False))
    assert "7 blocks from '{{ 7*6 }}'" in page.inner_text(".splitgeo-legend")
    for row, pixel in enumerate(to_screen_pixels(page, data.get_coordinates())):
        expected = dict.fromkeys([*LABELS, "block", "index"], LABELS[row])
        expected |= {"row": str(row), "role": split.roles.iloc[row], "id": str(10**17 + row)}
        assert read_tooltip(page, *pixel) == expected


def test_polygons_have_holes_and_tooltips(open_map):
    ring = shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2)
    data = geopandas.GeoSeries([ring, shapely.LineString([(4, 0), (4, 3)])], crs=4326)
    page = open_map(sg.Splits.from_indices(data, [([1], [0])]).explore(tiles=False))
    inside, hole, line = to_screen_pixels(page, [(0.5, 0.5), (1.5, 1.5), (4, 1)])
    image = take_screenshot(page)
    assert has_role_color(image[inside[1], inside[0]], "test")
    assert image[hole[1], hole[0]].min() == 255
    roles = [read_tooltip(page, *pixel).get("role") for pixel in (hole, inside, line)]
    assert roles == [None, "test", "train"]


@pytest.mark.parametrize("region", ["antimeridian", "south pole", "globe", "feet", "no CRS"])
def test_initial_view_fits_the_data(open_map, region):
    bounds, meters = REGIONS.get(region, REGIONS["feet"])
    data = make_random_points(*bounds)
    buffer = f"{meters / 2} m"
    if region == "no CRS":
        data = data.set_crs(None, allow_override=True)
        buffer = meters
    split = sg.initial_split(
        data, sg.Spatial(sg.Holdout(), blocks=sg.HexGrid(n_across=6), buffer=buffer)
    )
    image = take_screenshot(open_map(split.explore(tiles=False)))[:, :780]
    rows, columns = np.nonzero(has_role_color(image, "train") | has_role_color(image, "test"))
    assert min(np.ptp(rows), np.ptp(columns)) > 400


def test_100_000_points_in_a_notebook(open_map):
    data = make_random_points(-124, 46, -120, 49, 100_000)
    folds = sg.make_splits(
        data, sg.Spatial(sg.KFold(10), blocks=sg.HexGrid("40 km"), buffer="3 km")
    )
    web_map = folds.explore(tiles=False)
    assert len(web_map._repr_html_()) < 8e6
    page = open_map(web_map, in_notebook=True)
    page.frames[1].select_option("select", "Fold 3")
    assert f"test ({len(folds[3].test):,})" in page.frames[1].inner_text(".splitgeo-legend")
    page.wait_for_timeout(400)
    image = take_screenshot(page)
    assert has_role_color(image, "train").sum() > 5 * has_role_color(image, "test").sum() > 25_000


@pytest.mark.parametrize(
    ("n_rows", "method", "options", "message"),
    [
        (300, sg.LeaveOneOut(), {}, r"300 splits.*200(?s:.*)folds\[:12\]"),
        (500_001, sg.KFold(2), {}, "500,001 rows"),
        (200_000, sg.KFold(101), {}, "20,200,000 pairs"),
        (9, sg.KFold(2), {"tooltip": "height"}, "tooltip='height'"),
        (9, sg.KFold(2), {"tiles": "satellite"}, "not a tile provider"),
        (9, sg.KFold(2), {"tiles": "http://127.0.0.1/{z}/{x}/{y}"}, "has no CRS"),
    ],
)
def test_invalid_arguments_raise(n_rows, method, options, message):
    xy = np.random.default_rng(0).random((n_rows, 2))
    with pytest.raises(sg.InputError, match=message):
        sg.make_splits(xy, method, geometry=xy).explore(**options)


def test_tooltip_menu_and_map_stay_synchronized(open_map, tile_server_url):
    data = make_points(np.arange(8), np.zeros(8))
    folds = sg.make_splits(data, sg.LeaveOneOut())
    page = open_map(folds.explore(tiles=False))
    page.select_option("select", "Split 7")
    assert read_tooltip(page, *to_screen_pixels(page, [(7, 0)])[0])["role"] == "test"
    page.focus("select")
    page.keyboard.press("ArrowUp")
    assert page.locator(".leaflet-tooltip td").all_text_contents() == ["7", "train"]

    page.goto(tile_server_url + "/tiles/0/0/0.png")
    page.go_back()
    page.wait_for_timeout(200)
    shows_folds = "fold 0" in page.inner_text(".splitgeo-legend")
    assert shows_folds == (page.input_value("select") == "8 folds")


def split_revisited_plots(geometries, visit_count=10):
    """Hold out the last visit to each geometry."""
    years = np.tile(2000 + np.arange(visit_count), len(geometries))
    geometry = np.repeat(geometries, visit_count)
    data = geopandas.GeoDataFrame({"year": years}, geometry=geometry, crs=4326)
    return sg.initial_split(data, sg.TimeHoldout(1, time="year"))


def test_revisited_plots_show_and_count_every_role(open_map):
    sites = np.argwhere(np.ones((4, 3)))
    page = open_map(
        split_revisited_plots(shapely.points(sites)).explore(tooltip="year", tiles=False)
    )
    assert "mixed roles (12 locations)" in page.inner_text(".splitgeo-legend")
    image = take_screenshot(page)
    for site, (x, y) in enumerate(to_screen_pixels(page, sites)):
        assert has_role_color(image[y, x - 3], "train")
        assert has_role_color(image[y, x + 3], "test")
        fields = read_tooltip(page, x, y)
        assert fields["rows here"] == "train (9), test (1)"
        assert (fields["row"], fields["role"], fields["year"]) == (
            str(10 * site + 9),
            "test",
            "2009",
        )
        expected = [f"row {10 * site + visit}: train · {2000 + visit}" for visit in range(6)]
        assert fields["also here"].splitlines() == [*expected, "and 3 more"]


def test_revisited_polygons_are_striped(open_map):
    stands = [shapely.box(0, 0, 1, 1), shapely.box(2, 0, 3, 1)]
    page = open_map(split_revisited_plots(stands).explore(tiles=False))
    ((x, y),) = to_screen_pixels(page, [(0.5, 0.5)])
    patch = take_screenshot(page)[y - 20 : y + 20, x - 20 : x + 20]
    assert has_role_color(patch, "train").mean() > 0.25
    assert has_role_color(patch, "test").mean() > 0.25
    assert read_tooltip(page, x, y)["rows here"] == "train (9), test (1)"


@pytest.mark.parametrize("bounds", [None, [(10, 10), (11, 11)]])
def test_a_map_loaded_while_hidden_is_fitted_when_displayed(open_map, tmp_path, bounds):
    web_map = sg.initial_split(make_points([0, 1], [0, 1]), sg.Holdout()).explore(tiles=False)
    if bounds:
        web_map.fit_bounds(bounds)
    page = open_map(web_map)
    get_view = f"[{web_map.get_name()}.getZoom(), {web_map.get_name()}.getCenter().lat]"
    expected = page.evaluate(get_view)
    notebook = tmp_path / "notebook.html"
    notebook.write_text('<iframe hidden src="map.html" width="1000" height="700"></iframe>')
    page.goto(notebook.as_uri())
    page.evaluate("document.querySelector('iframe').hidden = false")
    page.frames[1].wait_for_selector("canvas.leaflet-tile-loaded")
    page.wait_for_timeout(400)
    assert page.frames[1].evaluate(get_view) == pytest.approx(expected, abs=0.01)
    assert page.frames[1].is_visible(".splitgeo-legend .dot")


def test_rapid_zooms_leave_no_stale_tiles(open_map):
    split = sg.initial_split(make_random_points(*REGIONS["degrees"][0]), sg.Holdout())
    page = open_map(split.explore(tiles=False))
    # Blocking the main thread for longer than the 200 ms fade simulates slow tiles.
    page.evaluate("""async () => {
        const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
        leafletMap.eachLayer((layer) => layer.on("load", () => {
            const deadline = Date.now() + 260;
            while (Date.now() < deadline);
        }));
        for (const step of [1, 1, -1, 1]) {
            leafletMap.setZoom(leafletMap.getZoom() + step);
            await sleep(300);
        }
        await sleep(700);
    }""")
    assert page.locator(".leaflet-tile-container:has(canvas)").count() == 1


def test_layout_and_touch_on_a_narrow_viewport(open_map):
    notes = ["A long note, " * 200, "x" * 300, None, np.nan]
    data = make_points([0, 4, 0, 4], [0, 0, 6, 6], note=notes, size=[1, 2, np.nan, 4])
    scheme = sg.Spatial(sg.KFold(2), blocks=np.arange(4), buffer="10 km")
    web_map = sg.make_splits(data, scheme).explore(tooltip=["note", "size"], tiles=False)
    page = open_map(web_map, width=390)
    pixels = to_screen_pixels(page, data.get_coordinates())
    assert np.ptp(pixels[:, 0]) > 290
    assert not page.is_visible(".splitgeo-legend .dot")
    for row in (0, 1, 2):
        page.wait_for_timeout(300)  # Faster taps would be a double tap, which zooms.
        page.touchscreen.tap(*map(float, pixels[row] + (0, 15)))
        cells = page.locator(".leaflet-tooltip td").all_text_contents()
        assert cells[0] == str(row)
        box = page.locator(".leaflet-tooltip").bounding_box()
        assert 0 <= box["x"] <= 390 - box["width"]
        assert 0 <= box["y"] <= 700 - box["height"]
    assert cells[-2:] == ["", ""]
    page.click(".splitgeo-legend summary")
    assert page.is_visible(".splitgeo-legend .dot")
    legend, zoom = map(page.locator, (".splitgeo-legend", ".leaflet-control-zoom"))
    assert legend.bounding_box()["x"] > zoom.bounding_box()["x"] + zoom.bounding_box()["width"]


def test_buffer_zone_is_visible_over_adjacent_polygons(open_map):
    stands = geopandas.GeoSeries([shapely.box(x, 0, x + 1, 1) for x in range(4)], crs=4326)
    split = sg.make_splits(stands, sg.Spatial(PredefinedSplit([0, -1, -1, -1]), buffer="55.66 km"))
    page = open_map(split.explore(tiles=False))
    ((x, y),) = to_screen_pixels(page, [(1.5, 0.5)])
    offsets = np.abs(take_screenshot(page)[y, x - 3 : x + 3] - 255 * np.array(to_rgb(BUFFER_COLOR)))
    assert offsets.max(axis=1).min() < 30


@pytest.mark.parametrize(("lat", "bearing"), [(0, 90), (0, 0), (70, 0), (70, 180), (-50, 130)])
def test_buffer_boundary_is_accurate_to_meters(open_map, lat, bearing):
    lengths = np.array([0, 49_975, 50_002])
    lon, lats, _ = pyproj.Geod(ellps="WGS84").fwd(*np.broadcast_arrays(10, lat, bearing, lengths))
    split = sg.make_splits(
        make_points([10, 20], [lat, lat]), sg.Spatial(sg.LeaveOneOut(), buffer="50 km")
    )
    page = open_map(split[0].explore(tiles=False))
    page.evaluate(f"leafletMap.setView([{lats[2]}, {lon[2]}], 18, {{animate: false}}); null")
    x, y = to_screen_pixels(page, np.column_stack([lon, lats])[1:]).T
    page.wait_for_timeout(300)
    assert (take_screenshot(page)[y, x].min(axis=1) > 250).tolist() == [False, True]


@pytest.mark.parametrize(("crs", "y", "step"), [(32610, 5e6, 1e4), (3031, 0, 1e5), (None, 0, 0.03)])
def test_page_has_a_title_and_an_accurate_scale_bar(open_map, crs, y, step):
    data = make_points([(3e5 if crs == 32610 else 0) + x for x in (0, step)], [y, y], crs)
    page = open_map(sg.Splits.from_indices(data, [([0], [1])]).explore(tiles=False))
    assert page.title() == "1 split of 2 rows"
    image = take_screenshot(page)[200:]
    train, test = (
        np.argwhere(has_role_color(image, role)).mean(axis=0) for role in ("train", "test")
    )
    bar = page.locator(".leaflet-control-scale-line").first
    number, unit = bar.inner_text().split()
    length = float(number) * {"km": 1000, "units": 1}[unit]
    measured = np.linalg.norm(train - test) * length / bar.bounding_box()["width"]
    assert measured == pytest.approx(step / (0.973 if crs == 3031 else 1), rel=0.02)


def test_the_page_and_added_layers_need_no_connection(open_map):
    web_map = sg.initial_split(make_points([0, 1], [0, 1]), sg.Holdout()).explore(tiles=False)
    assert isinstance(web_map, folium.Map)
    folium.Marker((0.5, 0.5), popup="Camp").add_to(web_map)
    folium.GeoJson(shapely.box(0.1, 0.1, 0.2, 0.2), name="Reserve").add_to(web_map)
    folium.LayerControl().add_to(web_map)
    page = open_map(web_map)
    assert page.locator("script[src], link").count() == 0
    assert has_role_color(take_screenshot(page), "train").any()
    assert page.locator(".leaflet-marker-icon").evaluate("image => image.naturalWidth") == 25
    page.click(".leaflet-marker-icon")
    assert "Camp" in page.inner_text(".leaflet-popup")
    assert "Reserve" in page.text_content(".leaflet-control-layers")


def test_icon_markers_get_the_links_that_they_need():
    web_map = sg.initial_split(make_points([0, 1], [0, 1]), sg.Holdout()).explore(tiles=False)
    folium.Marker((0, 0), icon=folium.Icon(color="red")).add_to(web_map)
    (script_url,) = re.findall(r'<script src="(.*?)"', web_map.get_root().render())
    assert script_url.endswith("leaflet.awesome-markers.js")


def test_unresponsive_tile_requests_time_out(open_map, unresponsive_tile_url):
    split = sg.initial_split(make_points([0, 1], [0, 1]), sg.Holdout())
    page = open_map(split.explore(tiles=unresponsive_tile_url))
    page.wait_for_function("[...document.images].every((image) => image.complete)", timeout=5000)
    assert has_role_color(take_screenshot(page), "train").any()
    with pytest.raises(sg.InputError, match="timed out"):
        split.plot(basemap=unresponsive_tile_url)


def test_the_default_tiles_are_attributed(open_map, tile_url, monkeypatch):
    monkeypatch.setitem(basemap.DEFAULT_TILES, "url", tile_url)
    split = sg.initial_split(make_points([0, 1], [0, 1]), sg.Holdout())
    expected = "Terrain Light { Data © OpenStreetMap contributors and others, Rendering © EOX }"
    assert open_map(split.explore()).inner_text(".leaflet-control-attribution") == expected
    assert expected in [text.get_text() for text in split.plot(basemap=True).texts]


def test_tms_row_order(open_map, tile_url):
    split = sg.initial_split(make_points([0, 20], [-10, 10]), sg.Holdout())
    page = open_map(split.explore(tiles=tile_url.replace("tiles", "rows").replace("{y}", "{-y}")))
    x, y = to_screen_pixels(page, [(11, -6), (11, 6)]).T
    assert take_screenshot(page)[y, x].argmax(axis=1).tolist() == [0, 2]
