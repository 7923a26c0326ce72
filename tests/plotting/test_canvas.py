import io
from xml.etree import ElementTree

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.colors import to_rgba

import splitgeo as sg
from splitgeo.data.locate import require_locations
from splitgeo.plotting import marks
from splitgeo.plotting.buffer_zone import build_buffer_zone
from splitgeo.plotting.canvas import draw_class_map, draw_misclassification_map, draw_value_map
from splitgeo.plotting.style import MISSING_COLOR
from splitgeo.plotting.view import MapView
from tests.plotting.examples import REGIONS, make_points, make_random_points

GEOD = pyproj.Geod(ellps="WGS84")
LABELS = ["<b>", "{{ 7*6 }}", "</script>", "_x", "$x$", r"\$ $\nothing$"]


def to_degrees(ax, xy):
    return pyproj.Transformer.from_crs(ax.crs, 4326, always_xy=True).transform(*np.transpose(xy))


def sample_colors(ax, xy):
    ax.figure.canvas.draw()
    image = np.asarray(ax.figure.canvas.buffer_rgba())[::-1] / 255
    x, y = ax.transData.transform(xy).astype(int).T
    return image[y, x]


def get_paths_by_gid(ax, gid):
    (collection,) = (c for c in ax.collections if c.get_gid() == gid)
    return collection.get_paths()


@pytest.mark.parametrize("region", REGIONS)
def test_buffer_zone_matches_geodesic_distances(region):
    bounds, meters = REGIONS[region]
    data = make_random_points(*bounds)
    split = sg.initial_split(data, sg.Spatial(sg.Holdout(12), buffer=f"{meters} m"))
    ax = split.plot()
    paths = get_paths_by_gid(ax, "buffer zone")
    starts = [np.flatnonzero(path.codes == path.MOVETO)[1:] for path in paths]
    rings = [
        shapely.polygons(ring)
        for path, offsets in zip(paths, starts, strict=True)
        for ring in np.split(path.vertices, offsets)
    ]
    probes = make_random_points(*bounds[:4], 4000)
    inside = sum(shapely.contains(r, probes.to_crs(ax.crs).geometry.array) for r in rings) % 2 == 1
    lon, lat = probes.get_coordinates().to_numpy().T
    tests = split.test_data.to_crs(4326).get_coordinates().to_numpy()
    nearest = np.min([GEOD.inv(lon, lat, lon * 0 + x, lat * 0 + y)[2] for x, y in tests], axis=0)
    assert inside[nearest < 0.96 * meters].all()
    assert not inside[nearest > 1.04 * meters].any()
    assert inside.sum() > 50


@given(st.integers(0, 1000), st.floats(1, 15))
def test_buffer_zone_of_shapes_matches_shapely(seed, radius):
    corners = np.random.default_rng(seed).uniform(0, 100, (3, 3, 2))
    shapes = np.array([shapely.Polygon(corners[0]), *shapely.linestrings(corners[1:])])
    view = MapView(require_locations(shapes), padding=radius)
    is_held_out = np.array([True, True, False])
    zone = shapely.union_all(build_buffer_zone(view, is_held_out - 1, radius, 0.4))
    expected = shapely.union_all(shapes[is_held_out])
    assert zone.contains(expected.buffer(radius - 0.35))
    assert expected.buffer(radius + 0.35).contains(zone)


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("kind", ["hexagons", "H3"])
def test_block_outlines_cover_the_data_without_overlap(region, kind):
    bounds, meters = REGIONS[region]
    data = make_random_points(*bounds)
    ax = sg.plot_blocks((sg.H3Grid if kind == "H3" else sg.HexGrid)(f"{3 * meters} m"), data)
    outlines = [shapely.Polygon(path.to_polygons()[0]) for path in get_paths_by_gid(ax, "blocks")]
    union = shapely.union_all(shapely.make_valid(outlines))
    assert shapely.area(outlines).sum() == pytest.approx(union.area, rel=0.01)
    assert shapely.dwithin(union, data.to_crs(ax.crs).geometry.array, meters / 10).all()
    assert ax.get_aspect() == 1


@pytest.mark.parametrize("region", REGIONS)
def test_scale_bar_and_graticule_are_accurate(region):
    ax = draw_value_map(
        require_locations(make_random_points(*REGIONS[region][0])), np.zeros(300), label=""
    )
    (bar,) = (line for line in ax.lines if line.get_gid() == "scale bar")
    (text,) = (t.get_text() for t in ax.texts if " km" in t.get_text())
    y = np.mean(ax.get_ylim())
    if region == "globe":
        y = pyproj.Proj(ax.crs)(0, 30)[1]
    lon, lat = to_degrees(
        ax, [(np.mean(ax.get_xlim()) + x, y) for x in np.linspace(0, np.ptp(bar.get_xdata()))]
    )
    assert GEOD.line_length(lon, lat) == pytest.approx(1000 * float(text.split()[0]), rel=0.005)
    assert len(ax.get_yticks()) + len(ax.get_xticks()) >= 3
    for y, label in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True):
        degrees, hemisphere = label.get_text().split("°")
        (lat,) = to_degrees(ax, [(ax.get_xlim()[0], y)] * 2)[1][:1]
        assert lat == pytest.approx(float(degrees) * (-1 if hemisphere == "S" else 1), abs=0.05)


@pytest.mark.parametrize("row_count", [30, 60_000])
def test_rows_have_their_class_colors(row_count):
    xy = np.random.default_rng(0).uniform(-1, 1, (row_count, 2))
    xy = xy[np.abs(xy).min(axis=1) > 0.05]
    codes = np.where(xy[:, 1] < 0, -1, xy[:, 0] > 0)
    ax = draw_class_map(require_locations(xy, xy), codes, ["a", "b"], colors=["red", "blue"])
    expected = np.array([to_rgba(color) for color in ("red", "blue", MISSING_COLOR)])[codes]
    assert (np.abs(sample_colors(ax, xy) - expected).max(axis=1) < 0.05).mean() > 0.8
    names = {0: "a", 1: "b", -1: "no value"}
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == [f"{name} ({np.sum(codes == code):,})" for code, name in names.items()]


def test_color_scale_is_centered_and_nan_is_gray():
    xy = np.array([(0.0, 0), (1, 0), (0, 1), (1, 1)])
    ax = draw_value_map(
        require_locations(xy, xy), [-1, 0, 4, np.nan], label="", cmap="bwr", center=0
    )
    expected = [(0.75, 0.75, 1, 1), (1, 1, 1, 1), (1, 0, 0, 1), to_rgba(MISSING_COLOR)]
    np.testing.assert_allclose(sample_colors(ax, xy), expected, atol=0.02)


def test_rasterization_is_unbiased_by_row_order():
    xy = np.tile(np.random.default_rng(0).random((20_000, 2)), (4, 1))
    index_image = marks.rasterize_points(xy, np.array([0.0, 0, 1, 1]), 0.01)
    rows, columns = np.nonzero(index_image >= 0)
    assert (xy[index_image[rows, columns]] // 0.01 == np.column_stack([columns, rows])).all()
    np.testing.assert_allclose(
        np.bincount(index_image[index_image >= 0] // 20_000) / len(rows), 0.25, atol=0.02
    )


def test_holes_are_empty_and_tiny_shapes_are_visible():
    ring = shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2)
    mixed = shapely.GeometryCollection(
        [shapely.MultiPoint([(4, 2), (4, 3)]), shapely.box(5, 0, 6, 1)]
    )
    ax = draw_class_map(
        require_locations([ring, shapely.box(4, 0, 4.0001, 1e-4), mixed]),
        [0, 0, 0],
        ["a"],
        colors=["red"],
    )
    green = sample_colors(ax, [(0.5, 0.5), (1.5, 1.5), (4, 0), (4, 3), (5.5, 0.5)])[:, 1]
    assert green.round().tolist() == [0, 1, 0, 0, 0]


def test_polygon_across_the_antimeridian_is_not_split():
    across = shapely.Polygon([(179, 0), (-179, 0), (-179, 1), (179, 1)])
    view = MapView(
        require_locations(geopandas.GeoSeries([across, shapely.box(177, 0, 178, 1)], crs=4326))
    )
    assert view.shapes[0].area == pytest.approx(2 * view.shapes[1].area, rel=1e-3)
    assert view.size[0] < 600_000


@pytest.mark.parametrize("crs", [4326, 32610, None])
@pytest.mark.parametrize("x", [[5], [5, 5, 5], [5, 6, 7], [5, 5 + 1e-9, 5]])
def test_coincident_and_collinear_points(x, crs):
    data = make_points(x, np.full(len(x), 5), crs)
    ax = draw_class_map(require_locations(data), np.zeros(len(x)), ["a"], colors=["red"])
    xy = (data.to_crs(ax.crs) if crs else data).get_coordinates()
    assert (sample_colors(ax, xy)[:, 1] < 0.1).all()


@given(st.integers(0, 1000), st.integers(2, 9))
@settings(max_examples=10)
def test_buffer_zone_of_folds_is_the_area_near_two_folds(seed, fold_count):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 100, (40, 2))
    row_folds = np.arange(40) % (fold_count + 1) - 1
    view = MapView(require_locations(xy, xy), padding=10)
    zone = shapely.union_all(build_buffer_zone(view, row_folds, 10, 0.5))
    probes = rng.uniform(0, 100, (2000, 2))
    distances = np.linalg.norm(probes[:, None] - xy, axis=2)
    fold_distances = [distances[:, row_folds == fold].min(axis=1) for fold in range(fold_count)]
    second_nearest = np.sort(fold_distances, axis=0)[1]
    is_inside = shapely.contains_xy(zone, *probes.T)
    assert is_inside[second_nearest < 9.5].all()
    assert not is_inside[second_nearest > 10.5].any()


def test_labels_are_rendered_literally():
    data = make_points(range(6), range(6), None, name=LABELS).rename(columns={"name": "$n$"})
    split = sg.make_splits(data, sg.Holdout(), y="$n$")
    for ax, suffix in ((sg.plot_blocks("$n$", data), " (1)"), (split.plot("outcome"), "")):
        with pyplot.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(svg := io.BytesIO(), format="svg")
        texts = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
        rendered_texts = {text.text.strip("\N{ZERO WIDTH SPACE}") for text in texts}
        assert {label + suffix for label in LABELS} < rendered_texts
        assert rendered_texts & {"$n$", "6 blocks from '$n$'"}


@pytest.mark.parametrize("layout", ["default", None, "constrained"])
def test_legend_is_inside_the_figure_and_outside_the_axes(ames, layout):
    ax = None if layout == "default" else pyplot.subplots(layout=layout)[1]
    ax = sg.make_splits(ames, sg.Spatial(sg.KFold(10), blocks=sg.HexGrid("1 km"))).plot(ax=ax)
    ax.figure.canvas.draw()
    legend = ax.get_legend().get_window_extent()
    assert not legend.overlaps(ax.get_window_extent())
    assert all(ax.figure.bbox.contains(*corner) for corner in legend.corners())


def test_a_million_points_make_a_small_pdf():
    xy = np.random.default_rng(0).uniform(0, 100, (1_000_000, 2))
    scheme = sg.Spatial(sg.Holdout(), blocks=sg.HexGrid(10), buffer=1)
    sg.initial_split(xy, scheme, geometry=xy).plot().figure.savefig(
        pdf := io.BytesIO(), format="pdf"
    )
    assert pdf.tell() < 500_000


@pytest.mark.parametrize(
    "bounds", [(-3, 50, 3, 54), (175, -21, 185, -14), (-180, 70, 180, 90), (-180, -90, 180, 90)]
)
def test_tiles_are_georeferenced(tile_url, bounds):
    ax = draw_class_map(
        require_locations(make_random_points(*bounds)), np.zeros(300), ["a"], basemap=tile_url
    )
    ax.collections[-1].remove()
    probes = make_random_points(*bounds, 200).cx[:, -70:83]
    probes = probes[np.abs(np.sin(np.radians(probes.geometry.x))) > (bounds[2] - bounds[0]) / 3000]
    red, _, blue, _ = sample_colors(ax, probes.to_crs(ax.crs).get_coordinates()).T
    assert (np.sign(blue - red) == np.sign(probes.geometry.x)).all()


def test_tms_row_order(tile_url):
    url = tile_url.replace("tiles", "rows")
    data = make_points([0, 20], [-10, 10])
    for basemap_url, expected in ((url, [2, 0]), (url.replace("{y}", "{-y}"), [0, 2])):
        ax = draw_class_map(require_locations(data), [0, 0], ["a"], basemap=basemap_url)
        probes = make_points([11, 11], [-6, 6]).to_crs(ax.crs).get_coordinates()
        assert sample_colors(ax, probes)[:, :3].argmax(axis=1).tolist() == expected


def write_raster(path, band_count=1, west=-25, crs="EPSG:4326"):
    """Write a 10° square raster: low in the west, high in the east, and nodata in the north."""
    bands = np.full((band_count, 100, 100), 2000, dtype=np.int16)
    bands[:, :, :50] = 1000
    bands[:, :40] = -9999
    profile = {"crs": crs, "transform": rasterio.Affine(0.1, 0, west, 0, -0.1, 57), "nodata": -9999}
    with rasterio.open(path, "w", "GTiff", 100, 100, band_count, dtype="int16", **profile) as file:
        file.write(bands)
    return path


@pytest.mark.parametrize(("band_count", "west"), [(1, -25), (2, 335), (3, -25), (7, 335)])
def test_raster_basemap_is_light_gray_with_transparent_nodata(tmp_path, band_count, west):
    data = make_points([-22, -18], [50, 54])
    blocks = sg.HexGrid("10 km")
    ax = sg.plot_blocks(blocks, data, basemap=write_raster(tmp_path / "a.tif", band_count, west))
    probes = make_points([-21.1, -18.9, -20.3], [52.3, 52.3, 53.6]).to_crs(ax.crs).get_coordinates()
    colors = sample_colors(ax, probes)[:, :3]
    assert np.ptp(colors, axis=1).max() == 0
    assert 0.7 < colors[0, 0] < colors[1, 0] < 0.96 < colors[2, 0]
    assert ax.axis() == sg.plot_blocks(blocks, data).axis()


def test_invalid_basemaps_raise(tile_url, tmp_path):
    data = make_random_points(*REGIONS["degrees"][0])
    for samples, basemap, message in [
        (data, "absent.tif", "not a tile provider"),
        (data.set_crs(None, allow_override=True), tile_url, "needs a CRS"),
        (data, tile_url.replace("tiles", "absent"), "could not be fetched"),
        (data, tile_url + "?key={key}", "cannot be formatted"),
        (data, __file__, "cannot be opened as a raster"),
        (data, write_raster(tmp_path / "far.tif"), "no data in the map's extent"),
        (data, write_raster(tmp_path / "bare.tif", crs=None), "has no CRS"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.plot_blocks(sg.HexGrid(n_across=4), samples, basemap=basemap)
    assert not pyplot.get_fignums()


def test_outlier_and_dense_cluster_are_both_visible():
    xy = np.append(np.random.default_rng(0).random((40_000, 2)), [(5000, 3000)], axis=0)
    ax = draw_value_map(require_locations(xy, xy), np.zeros(len(xy)), label="")
    (dots,) = ax.collections
    assert dots.get_sizes()[0] >= 9
    assert (sample_colors(ax, xy[-2:])[:, 0] < 0.5).all()


@pytest.mark.parametrize("n_clusters", [6, 20])
def test_overlapping_hulls_are_omitted(n_clusters):
    data = make_random_points(*REGIONS["degrees"][0]).assign(soil=np.arange(300) % 40)
    blocks = sg.Clusters(n_clusters, features=["soil"])
    folds = sg.make_splits(data, sg.Spatial(sg.KFold(3), blocks=blocks))
    for ax in (sg.plot_blocks(blocks, data), folds.plot()):
        assert "blocks" not in [collection.get_gid() for collection in ax.collections]


@pytest.mark.parametrize(("cells_across", "crs"), [(110, 4326), (190, 3035), (300, 4326)])
def test_gridded_rows_cover_their_cells_evenly(cells_across, crs):
    lon, lat = np.meshgrid(np.linspace(5, 25, cells_across), np.linspace(50, 65, cells_across))
    data = make_points(lon.ravel(), lat.ravel())
    data = data[(data.geometry.x - 15) ** 2 + (data.geometry.y - 57) ** 2 > 4].to_crs(crs)
    ax = draw_class_map(require_locations(data), np.zeros(len(data)), ["a"], colors=["red"])
    probes = pd.concat(
        [
            make_random_points(6, 51, 24, 54),
            make_random_points(6, 60, 24, 64),
            make_points([15.3], [57]),
        ]
    )
    green = sample_colors(ax, probes.to_crs(ax.crs).get_coordinates())[:, 1]
    assert green[:-1].max() == 0
    assert green[-1] > 0.9


def test_small_polygons_stay_small():
    corners = np.random.default_rng(0).uniform(0, 1000, (2, 300))
    ax = draw_class_map(
        require_locations(shapely.box(*corners, *corners + 1)), np.arange(300) == 0, ["a", "b"]
    )
    assert [dots.get_sizes().tolist() for dots in ax.collections] == [[4], [4]]


def test_residual_colors_are_visible_near_zero_and_robust_to_outliers():
    xy = np.argwhere(np.ones((10, 10))).astype(float)
    ax = draw_value_map(
        require_locations(xy, xy), [1000, *np.linspace(-1, 1, 99)], label="", center=0
    )
    low, zero, high = sample_colors(ax, xy[[1, 50, 99]])[:, :3]
    assert zero.max() < 0.7
    assert low[2] - low[0] > 0.3 < high[0] - high[2]


def test_misclassification_map_has_two_classes():
    xy = np.argwhere(np.ones((2, 2))).astype(float)
    ax = draw_misclassification_map(require_locations(xy, xy), np.array([0, 1, 0, np.nan]))
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == ["correct (2)", "misclassified (1)", "no value (1)"]
    assert ax.figure.axes == [ax]


@pytest.mark.parametrize("kind", ["stands", "points"])
def test_folds_for_a_domain_show_its_outline(kind):
    squares = [shapely.box(x, 46, x + 1, 47) for x in (-124, -123, -120)]
    areas = geopandas.GeoSeries(squares, crs=4326)
    domain = areas if kind == "stands" else areas.sample_points(1500, rng=0).explode()
    ax = sg.make_splits(make_random_points(-124, 46, -123.5, 47, 60), sg.KNNDM(domain, 3)).plot()
    outlines = [shapely.Polygon(path.to_polygons()[0]) for path in get_paths_by_gid(ax, "domain")]
    expected = areas.to_crs(ax.crs).union_all()
    assert len(outlines) == 2
    assert (shapely.union_all(outlines) ^ expected).area < 0.05 * expected.area
    assert ax.get_xlim()[1] > expected.bounds[2]


def test_minority_class_is_highlighted():
    data = make_random_points(*REGIONS["degrees"][0], 3000).assign(
        found=lambda rows: rows.index % 50 == 0
    )
    ax = sg.initial_split(data, sg.Holdout(), y="found").plot()
    *_, background, presences = ax.collections
    expected = data[data["found"]].to_crs(ax.crs).get_coordinates()
    np.testing.assert_allclose(presences.get_offsets(), expected, atol=0.01)
    assert presences.get_sizes()[0] > 1.5 * background.get_sizes()[0]
    assert "found = True (60)" in [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(("east", "count"), [(-123.5, 2), (-123.5, 10), (-120, 12), (-100, 5)])
def test_panel_text_is_inside_the_figure(east, count):
    folds = sg.make_splits(
        make_random_points(-124, 46, east, 49), sg.Spatial(sg.KFold(count), buffer="1 km")
    )
    figure = folds.plot("panels")[0].figure
    figure.draw_without_rendering()
    boxes = [artist.get_tightbbox() for artist in (*figure.axes, *figure.legends)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
