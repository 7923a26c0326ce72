"""Formats, layers, coordinate columns and reference systems."""

import json
import struct
import subprocess
import sys
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyproj
import pytest
import shapely

import splitgeo as sg
from splitgeo.io.points.coordinates import to_points

LONG_KEY = 123456789012345679


@pytest.fixture
def plots():
    columns = {
        "plot": ["007", "NA"],
        "cn": pd.array([LONG_KEY, None], "Int64"),
        "name": ["Forêt", "B"],
    }
    points = gpd.points_from_xy([-122.5, -121.0], [47.25, 46.0])
    return gpd.GeoDataFrame(columns | {"trees": [1, 2]}, geometry=points, crs=4326)


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, name="plots.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return sg.read_points(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "zip", "geojson", "fgb", "parquet"])
def test_gis_formats_keep_every_value(plots, tmp_path, suffix):
    path = tmp_path / f"plots.{suffix}"
    if suffix == "parquet":
        plots.to_parquet(path)
        table = pq.read_table(path)  # As R writes it: without pandas metadata.
        pq.write_table(table.replace_schema_metadata({"geo": table.schema.metadata[b"geo"]}), path)
    elif suffix == "zip":
        plots.to_file(tmp_path / "plots.shp")
        with zipfile.ZipFile(path, "w") as archive:
            for part in "shp", "shx", "dbf", "prj", "cpg":
                archive.write(tmp_path / f"plots.{part}", f"my data/plots.{part}")
            archive.writestr("__MACOSX/my data/._plots.shp", "")
    else:
        plots.to_file(path)
    result = sg.read_points(path)
    assert result.index.equals(pd.RangeIndex(2))
    assert result.crs == 4326
    assert isinstance(result["trees"].dtype, np.dtype)
    assert result.sort_values("trees").to_dict("list") == plots.to_dict("list")


def test_shapefile_in_a_windows_code_page_needs_encoding(plots, tmp_path):
    plots.to_file(tmp_path / "plots.shp", encoding="cp1252")
    assert sg.read_points(tmp_path / "plots.shp")["name"][0] == "Forêt"
    (tmp_path / "plots.cpg").unlink()
    with pytest.raises(sg.InputError, match="Shapefile's encoding"):
        sg.read_points(tmp_path / "plots.shp")
    assert sg.read_points(tmp_path / "plots.shp", encoding="cp1252")["name"][0] == "Forêt"


def test_primary_key_and_named_index_become_columns(plots, tmp_path):
    plots.to_file(tmp_path / "plots.gpkg", FID="trees")
    assert sg.read_points(tmp_path / "plots.gpkg")["trees"].tolist() == [1, 2]
    plots.set_index("plot").to_parquet(tmp_path / "plots.parquet")
    assert sg.read_points(tmp_path / "plots.parquet")["plot"].tolist() == ["007", "NA"]


def test_plain_parquet_coordinates_are_detected(tmp_path):
    pd.DataFrame({"lat": [47.0], "lon": [-122.0]}).to_parquet(tmp_path / "plots.parquet")
    assert sg.read_points(tmp_path / "plots.parquet").geometry[0] == shapely.Point(-122, 47)


def test_geoparquet_imports_no_other_reader(plots, tmp_path):
    plots.to_parquet(tmp_path / "plots.parquet")
    code = "import sys, splitgeo; splitgeo.read_points(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "plots.parquet"])
    slow_modules = {"pyogrio", "python_calamine", "numba", "sklearn", "scipy", "matplotlib"}
    assert slow_modules.isdisjoint(loaded.decode().split())


def test_layer_selection(plots, tmp_path):
    path = tmp_path / "plots.gpkg"
    plots.to_file(path, layer="rows")
    pyogrio.write_dataframe(pd.DataFrame({"a": [1]}), path, layer="layer_styles")
    assert len(sg.read_points(path)) == 2
    plots[:1].to_file(path, layer="blocks")
    with pytest.raises(sg.InputError, match="2 layers: 'rows', 'blocks'"):
        sg.read_points(path)
    with pytest.raises(sg.InputError, match="no layer 'roads'"):
        sg.read_points(path, layer="roads")
    pyogrio.write_dataframe(pd.DataFrame({"a": [1]}), path, layer="splitgeo_scheme")
    assert len(sg.read_points(path)) == 2
    assert len(sg.read_points(path, layer="blocks")) == 1


def test_crs_applies_only_if_the_file_has_none(plots, tmp_path):
    path = tmp_path / "plots.shp"
    plots.to_file(path)
    assert sg.read_points(path, crs="EPSG:4326").crs == 4326
    with pytest.raises(sg.InputError, match="WGS 84, which contradicts"):
        sg.read_points(path, crs=32610)
    path.with_suffix(".prj").unlink()
    assert sg.read_points(path).crs is None
    assert sg.read_points(path, crs=4269).crs == 4269


@pytest.mark.parametrize("unit", ['"unknown",0', '"metre",1'])
def test_crs_replaces_an_undefined_crs(plots, tmp_path, unit):
    axes = f'CS[Cartesian,2],AXIS["x",unspecified],AXIS["y",unspecified],LENGTHUNIT[{unit}]'
    undefined = f'ENGCRS["Undefined Cartesian SRS of sf",EDATUM["Unknown"],{axes}]'
    plots.set_crs(undefined, allow_override=True).to_file(tmp_path / "plots.gpkg")
    assert sg.read_points(tmp_path / "plots.gpkg", crs=4326).crs == 4326
    assert (sg.read_points(tmp_path / "plots.gpkg").crs is None) == ("unknown" in unit)


def test_projected_geojson_needs_crs(read_text):
    text = '{"type": "Point", "coordinates": [500000, 5200000]}'
    with pytest.raises(sg.InputError, match="metres or feet"):
        read_text(text, "plots.geojson")
    assert read_text(text, "plots.geojson", crs=32610).crs == 32610


@pytest.mark.parametrize(
    ("change", "message"),
    [({"type": "feature"}, "2 features, but only 1"), ({"geometry": None}, "Row 2 has no value")],
)
def test_no_geojson_feature_is_lost(plots, read_text, change, message):
    collection = json.loads(plots.to_json())
    collection["features"][1] |= change
    with pytest.raises(sg.InputError, match=message):
        read_text(json.dumps(collection), "plots.geojson")


@pytest.mark.parametrize(
    "header",
    [
        "lon,lat",
        "LONG,LAT",
        "lng,Lat",
        "decimalLongitude,decimalLatitude",
        "decimallongitude,decimallatitude",
        "Longitude (°E),Latitude (°N)",
        "LON_WGS84,LAT_WGS84",
        "plot_lon,plot_lat",
        "location.long,location.lat",
    ],
)
def test_degrees_default_to_wgs84(read_text, header):
    result = read_text(f"y,{header}\n1,-122.5,47.25")
    assert (result.crs, result.geometry[0]) == (4326, shapely.Point(-122.5, 47.25))


@pytest.mark.parametrize(
    "header",
    ["x,y", "Easting (m),Northing (m)", "POINT_X,POINT_Y", "xcoord,ycoord", "lon_nad27,lat_nad27"],
)
def test_other_coordinates_need_a_crs(read_text, header):
    with pytest.raises(sg.InputError, match="no coordinate reference system"):
        read_text(f"{header}\n10,20")
    assert read_text(f"{header}\n10,20", crs=4267).geometry[0] == shapely.Point(10, 20)
    assert read_text(f"{header}\n10,20", crs="none").crs is None


def test_coords_is_case_insensitive_below_a_title_row(read_text):
    result = read_text("Made by,me\nN,E\n5200000,500000", coords=("e", "n"), crs=32610)
    assert result.geometry[0] == shapely.Point(500000, 5200000)


def test_wkt_of_any_length_becomes_the_geometry(read_text):
    stand = shapely.Point(0, 0).buffer(1, quad_segs=2000)
    result = read_text(f'id,WKT\n1,"{stand.wkt}"\n2,POINT Z (1 2 3)', crs=4326)
    assert list(result) == ["id", "geometry"]
    assert result.geometry[0].equals_exact(stand, 1e-12)


def test_disagreeing_location_candidates_raise(read_text):
    with pytest.raises(sg.InputError, match=r"\('lon', 'lat'\), \('x', 'y'\)"):
        read_text("lon,lat,x,y\n1,2,300,400")
    assert read_text("lon,lat,x,y\n1,2,300,400", coords=("lon", "lat")).geometry.x[0] == 1
    assert list(read_text("lon,lat,geometry\n1,2,POINT (1 2)")) == ["lon", "lat", "geometry"]
    result = read_text("lon,lat,geometry\n1,2,circular")
    assert (result["geometry"][0], result.geometry.x[0]) == ("circular", 1)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Plots\n\nlon,lat\n1,2\n\n3,47°E", {}, "Row 6 has '47°E' for 'lat'"),
        ("lon,lat\n122.5-,47", {}, "Row 2 has '122.5-'"),
        ("lon,lat\n1,46-47", {}, "Row 2 has '46-47'"),
        ("lon,lat\n1,47 61", {}, "Row 2 has '47 61'"),
        ("lon,lat\n1,-47 N", {}, "Row 2 has '-47 N'"),
        ("lon W,lat\n1,2\n-1,2", {}, "Row 3 has '-1' .* is negative"),
        ("lon,lat,NS\n1,2,S\n1,2,", {}, "Row 3 has no value for 'NS'"),
        ("x,y,utm_zone\n5e5,4e6,10\n5e5,4e6,", {"crs": 32610}, "Row 3 has no value for 'utm_zone'"),
        ("lat,lon,EO\n1,2,O", {}, "Row 2 has 'O' for 'EO'"),
        ("x,y,zone\n5e5,4e6,9\n5.1e5,4e6,10\n5.2e5,4e6,11", {"crs": 32610}, "zone_column='zone'"),
        ("x,y,zone\n5e5,4e6,11", {"crs": 32610}, "may be UTM zones or zones of another kind"),
        ("x,y,EPSG\n5e5,4e6,32610\n5e5,4e6,32611", {"crs": 32610}, "more than one CRS"),
        ("lon,lat\n1,2\n1,north", {"drop_unlocated": True}, "Row 3 has 'north'"),
        ("lon,lat,n\n,,1", {"drop_unlocated": True}, "No row has a location"),
        ("lon,lat\n1,2\nn/a,3", {}, "Row 3 has 'n/a' for 'lon'"),
        ("lon,lat\n1,2\n,3\n,4", {}, "Row 3 has no value for 'lon'.*2 rows"),
        ("lon,lat\n1,inf", {}, "Row 2 has 'inf'"),
        ("lon,lat\n47,-122", {}, "swapped"),
        ("lon,lat\n500000,5200000", {}, "metres or feet"),
        ("lon,lat\n1,2\n-9999,-9999", {}, "Row 3 .*-9999"),
        ("lon,lat\n1,2", {"crs": 32610}, "in the range of degrees"),
        ("lon,lat\n1,2", {"crs": "UTM"}, "not a known"),
        ("lon,lat\n1,2", {"coords": ("lat", "lon")}, "north before east"),
        ("lon,lat\n1,2", {"coords": ("a", "b")}, "columns are 'lon', 'lat'"),
        ("lon,lat\n1,2", {"coords": ("lon",)}, "not one column name or two"),
        ("lon,lat\n1,2", {"layer": "a"}, "no effect"),
        ("slope_x,slope_y\n1,2", {}, "No coordinate columns"),
        ("wkt\nPOINT (1 2)\nPOINT (1)", {"crs": 4326}, r"Row 3 has 'POINT \(1\)'"),
        ("lon,lat", {}, "no rows"),
        (
            '{"type": "Point", "coordinates": [1, 2]}',
            {"name": "plots.geojson", "encoding": "cp1252"},
            "no effect",
        ),
        ("\n\n", {}, "empty"),
        ("lon,lat\n1,2", {"name": "plots.doc"}, "unsupported suffix"),
        *[
            ("Not found", {"name": f"plots.{suffix}"}, "cannot be read")
            for suffix in ("gpkg", "shp", "zip", "geojson", "fgb", "parquet", "xlsx")
        ],
    ],
)
def test_invalid_input_raises(read_text, text, options, message):
    with pytest.raises(sg.InputError, match=message):
        read_text(text, **options)


@pytest.mark.filterwarnings("error")
def test_wide_table_emits_no_warning(read_text):
    header = ",".join(f"band{number}" for number in range(300))
    assert read_text(f"lon,lat,{header}\n1,2" + ",0.5" * 300).shape == (1, 303)


def test_missing_file_raises(tmp_path):
    with pytest.raises(sg.InputError, match="gone.csv does not exist"):
        sg.read_points(tmp_path / "gone.csv")


def test_to_points_does_not_mutate_its_input():
    table = pd.DataFrame({"lon": ["-093.5"], "lat": ["05,25"]})
    assert to_points(table).geometry[0] == shapely.Point(-93.5, 5.25)
    assert table.to_dict("list") == {"lon": ["-093.5"], "lat": ["05,25"]}


def get_lon_lat(table):
    return table.to_crs(4326).get_coordinates().to_numpy()


@pytest.mark.parametrize(
    "text",
    [
        "Longitude (°W),Latitude (°S)\n69.28,12.85",
        "Longitude (°W),Latitude (°S)\n-69.28,-12.85",
        "long_west,lat\n69.28,-12.85",
        "lon,E/W,lat,N/S\n69.28,W,12.85,S",
        "lat,lat_dir,lon,lon_dir,aspect\n12.85,south,69.28,west,N",
        "lat,lon,GPSLatitudeRef,GPSLongitudeRef\n12.85,69.28,S,W",
        "lat,lon,LATNS,londir\n12.85,69.28,S,W",
        "lat,lon,hemisphere\n12.85,69.28,SW",
        "lat,lon,slope N/S\n-12.85,-69.28,N",
        "lat,dir1,lon,dir2\n12.85,S,69.28,W",
        "lon,lat,hemisphere\n-69.28,12.85,S",
        "lon,lat,aspect\n-69.28,-12.85,N",
        "lon,lat\n69°16'48\"W,12°51'00\"S",
        "lon,lat\n69º 16´ 48´´ W,12º 51′ s",
        "lon;lat\nW069 16,8;S12 51,0",
        "lon,lat\n-69:16:48,−12:51:00",
        "lon,lat\n69-16-48W,-12-51-00",
        "lon,lat\n69d16m48sW,-12d51m0s",
        "lon,lat\n69.28° W,12.85S",
        "lat_deg,lat_min,lat_sec,lon_deg,lon_min,lon_sec\n-12,51,0,-69,16,48",
        "lat_d,lat_m,lat_s,NS,lon_d,lon_m,lon_s,EW\n12,51,0,S,69,16,48,W",
        "lon,lat,lon_dms,lat_dms\n-69.28,-12.85,69°16'48.3 W,12°51'S",
        "lon_old,lat_old,lon,lat\n,,-69.28,-12.85",
        "lon_gps,lat_gps,lon_dd,lat_dd\nsee map,see map,-69.28,-12.85",
        "easting,northing,lon,lat\n469616,8579437,-69.28,-12.85",
        '.geo,n\n"{""geodesic"":false,""type"":""Point"",""coordinates"":[-69.28,-12.85]}",1',
    ],
)
def test_coordinate_notations_give_the_same_location(read_text, text):
    assert get_lon_lat(read_text(text)) == pytest.approx(np.array([[-69.28, -12.85]]), abs=1e-9)


@pytest.mark.parametrize(
    "header", ["lon_s,lat_s,lon_e,lat_e", "lon_west,lat_south,lon_east,lat_north"]
)
def test_start_and_bound_columns_do_not_imply_a_hemisphere(read_text, header):
    assert get_lon_lat(read_text(f"{header}\n1,2,3,4", coords=header.split(",")[:2])).tolist() == [
        [1, 2]
    ]


@pytest.mark.parametrize(
    ("name", "crs", "zones"),
    [
        ("utmzone", 26910, {"10": 26910, "11": 26911}),
        ("Zone", 32610, {"10S": 32610, "11 S": 32611, "9T": 32609}),
        ("UTM Zone (NAD83)", 26910, {"11": 26911}),
        ("UTM_Z", 32610, {"11": 32610, "12.5": 32610, "140": 32610}),
        ("UTM zone", 32636, {"36N": 32636, "37M": 32737, "-36": 32736}),
        ("zone", 32736, {"36S": 32736, "37S": 32737, "37N": 32637}),
        ("MGA_Zone", 7855, {"55": 7855, "56": 7856}),
        ("zone", 32610, {"1": 32610, "9": 32610, "11": 32610}),
        ("zone", 32610, {"upland": 32610, "riparian": 32610}),
        ("zone", 32610, {"A10": 32610, "B11": 32610}),
        ("utm_zone", 5070, {"10": 5070, "11": 5070}),
    ],
)
def test_rows_are_transformed_from_their_utm_zones(read_text, name, crs, zones):
    text = f"{name},x,y\n" + "".join(f"{zone},400000,4000000\n" for zone in zones)
    is_ambiguous = name.lower() == "zone" and len(set(zones.values())) > 1
    result = read_text(text, crs=crs, zone_column=name if is_ambiguous else None)
    expected = [pyproj.Proj(code)(400_000, 4_000_000, inverse=True) for code in zones.values()]
    assert result.crs == crs
    assert get_lon_lat(result) == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("name", ["zone", "UTM", "utm_z"])
@pytest.mark.parametrize("uses_row_zones", [True, False])
def test_survey_across_a_utm_zone_boundary(read_text, name, uses_row_zones):
    locations = [(-123.5, 47, 10), (-120.4, 46, 10), (-119.6, 48, 11), (-117.2, 47, 11)]
    text = f"{name},x,y\n"
    for lon, lat, zone in locations:
        x, y = pyproj.Proj(32600 + (zone if uses_row_zones else 10))(lon, lat)
        text += f"{zone},{x},{y}\n"
    table = read_text(text, crs=32610, zone_column=name if uses_row_zones else None)
    assert get_lon_lat(table) == pytest.approx(np.array(locations)[:, :2])


def test_latitude_band_in_a_separate_column(read_text):
    result = read_text("utm_zone,band,x,y\n36,N,500000,0\n36,M,500000,10000000", crs=32636)
    assert get_lon_lat(result) == pytest.approx(np.array([[33, 0]] * 2))


@pytest.mark.parametrize("south", ["-0,30", "0,-30"])
def test_minutes_south_of_the_equator(read_text, south):
    result = read_text(f"lon_deg,lon_min,lat_deg,lat_min\n36,30,{south}\n36,30,1,30")
    assert get_lon_lat(result).tolist() == [[36.5, -0.5], [36.5, 1.5]]


def test_spanish_column_names_give_the_hemisphere(read_text):
    names = "Longitud (°O)", "Latitud (°S)"
    assert get_lon_lat(read_text(",".join(names) + "\n69,12", coords=names, crs=4326)).tolist() == [
        [-69, -12]
    ]


def test_most_complete_candidate_is_selected(read_text):
    assert get_lon_lat(read_text("lon,lat,gps_lon,gps_lat\n1,2,1,2\n,,3,4")).tolist() == [
        [1, 2],
        [3, 4],
    ]
    assert read_text("lon,lat,x,y\n-123,45,5e5,4982950", crs=32610).geometry.x[0] == 5e5
    for missing_value in "", "lost":
        with pytest.raises(sg.InputError, match="(?s)town_lon.*coords="):
            read_text(f"lon,lat,town_lon,town_lat\n1,2,5,6\n{missing_value},,5,6")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "n;lon;lat\n1;1,5;2\n2;n/a;2\n3;1,5;\n4;1,5;2"),
        ("a.csv", "n,wkt\n1,POINT (1.5 2)\n2,\n3,POINT EMPTY\n4,POINT (1.5 2)"),
        (
            "a.geojson",
            gpd.GeoDataFrame(
                {"n": [1, 2, 3, 4]},
                geometry=gpd.GeoSeries.from_wkt(["POINT (1.5 2)", None, None, "POINT (1.5 2)"]),
            ).to_json(),
        ),
    ],
)
def test_rows_with_no_location_are_dropped_on_request(read_text, name, text):
    with pytest.raises(sg.InputError, match="(?s)2 rows.*drop_unlocated=True"):
        read_text(text, name, crs=4326)
    with pytest.warns(sg.SplitWarning, match="Dropped 2 rows"):
        result = read_text(text, name, crs=4326, drop_unlocated=True)
    assert (result["n"].to_dict(), get_lon_lat(result).tolist()) == ({0: 1, 1: 4}, [[1.5, 2]] * 2)


@pytest.mark.parametrize(("id_property", "name"), [({}, "id"), ({"id": "A"}, "feature_id")])
def test_geojson_ids_and_properties_are_preserved(read_text, id_property, name):
    values = id_property | {
        "stand": "11/02/03",
        "at": "10:30",
        "code": "2021-03-04",
        "on": "2021-03-04",
    }
    point = {"type": "Point", "coordinates": [1, 2, 300]}
    features = [
        {"type": "Feature", "id": n, "properties": values, "geometry": point} for n in (7, 0)
    ]
    text = json.dumps({"type": "FeatureCollection", "features": features})
    result = read_text(text, "plots.geojson", crs=4326)
    assert result[name].tolist() == [7, 0]
    assert result.loc[0, list(values)].to_dict() == values | {"on": pd.Timestamp("2021-03-04")}
    assert result.crs == 4326


KML = """<kml xmlns="http://www.opengis.net/kml/2.2"><Document><Folder><name>plots</name><Placemark>
<name>007</name><Point><coordinates>1,2</coordinates></Point></Placemark></Folder></Document></kml>"""
GPX_POINT = 'lat="2" lon="1"><name>007</name>'
TABLE = "Name\tdecimalLongitude\tdecimalLatitude\n007\t1\t2"
CORE_DESCRIPTOR = (
    '<archive xmlns="http://rs.tdwg.org/dwc/text/"><core><files><location>occurrence.txt'
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.kml", KML),
        ("a.kmz", {"doc.kml": KML, "files/icon.png": ""}),
        ("a.gpx", f'<gpx version="1.1"><wpt {GPX_POINT}</wpt></gpx>'),
        (
            "a.gpx",
            f'<gpx version="1.1"><trk><trkseg><trkpt {GPX_POINT}</trkpt></trkseg></trk></gpx>',
        ),
        ("a!.zip", {"0001.csv": TABLE, "README.txt": "Plots", "__MACOSX/._0001.csv": ""}),
        (
            "a.zip",
            {
                "meta.xml": f"{CORE_DESCRIPTOR}</location></files></core></archive>",
                "occurrence.txt": TABLE,
                "verbatim.txt": TABLE.replace("1", "5"),
                "rights.txt": "CC0",
            },
        ),
    ],
)
def test_kml_gpx_and_zipped_tables(tmp_path, name, content):
    if isinstance(content, str):
        (tmp_path / name).write_text(content)
    else:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member, text in content.items():
                archive.writestr(member, text)
    result = sg.read_points(tmp_path / name).rename(columns={"name": "Name"})
    assert (result["Name"].tolist(), get_lon_lat(result).tolist()) == (["007"], [[1, 2]])
    assert result.notna().all(axis=None)


def test_a_darwin_core_file_with_an_unsupported_suffix_raises(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("meta.xml", f"{CORE_DESCRIPTOR}.dat</location></files></core></archive>")
        archive.writestr("occurrence.txt.dat", TABLE)
    with pytest.raises(sg.InputError, match="occurrence.txt.dat in a.zip has an unsupported"):
        sg.read_points(tmp_path / "a.zip")


def test_every_darwin_core_file_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        locations = "</location><location>second.txt</location>"
        archive.writestr("meta.xml", f"{CORE_DESCRIPTOR}{locations}</files></core></archive>")
        archive.writestr("occurrence.txt", TABLE)
        archive.writestr("second.txt", TABLE.replace("007\t1", "12\t1.5"))
    table = sg.read_points(tmp_path / "a.zip")
    assert (table["Name"].tolist(), get_lon_lat(table).tolist()) == (
        ["007", "12"],
        [[1, 2], [1.5, 2]],
    )


@pytest.mark.parametrize(
    ("datum", "code", "location"),
    [
        *[(name, 4301, (139.7, 35.7)) for name in ("Tokyo", "EPSG:4301", "4301", "epsg:6301")],
        *[(name, 4267, (-100, 40)) for name in ("NAD27", "North American Datum 1927")],
        ("European Datum 1950", 4230, (2, 41)),
        *[(name, 4326, (2, 41)) for name in ("", "unknown", "not recorded", "WGS_1984")],
        ("World Geodetic System 1984", 4326, (2, 41)),
    ],
)
def test_each_row_is_transformed_from_its_datum(read_text, datum, code, location):
    header = "decimalLongitude,decimalLatitude,geodeticDatum"
    table = read_text(f"{header}\n{location[0]},{location[1]},{datum}\n10,50,WGS84")
    expected = pyproj.Transformer.from_crs(code, 4326, always_xy=True).transform(*location)
    assert get_lon_lat(table) == pytest.approx(np.array([expected, (10, 50)]), abs=1e-9)


def test_an_unrecognized_datum_needs_crs(read_text):
    text = "lon,lat,geodeticDatum\n1,2,GPS"
    with pytest.raises(sg.InputError, match="Row 2 has 'GPS'"):
        read_text(text)
    assert get_lon_lat(read_text(text, crs=4326)).tolist() == [[1, 2]]


@pytest.mark.parametrize("code", ["0,0", "-88.888888,88.888888", "999.999,99.999"])
def test_no_fix_codes_are_unlocated(read_text, code):
    text = f"lon,lat\n-122.5,47.2\n{code}\n150.1,-33.4"
    with pytest.raises(sg.InputError, match="Row 3 .*no GPS fix"):
        read_text(text)
    with pytest.warns(sg.SplitWarning, match="Dropped 1 row"):
        assert read_text(text, drop_unlocated=True).geometry.x.tolist() == [-122.5, 150.1]


@pytest.mark.parametrize("other_rows", ["0.5,0.4\n1,1", "0,10\n10,0\n10,10"])
def test_the_origin_is_a_location_near_other_rows_or_in_a_grid(read_text, other_rows):
    assert read_text(f"lon,lat\n0,0\n{other_rows}").geometry[0] == shapely.Point(0, 0)


def test_coordinate_errors_list_the_other_candidates(read_text):
    with pytest.raises(sg.InputError, match=r"(?s)coords=.*\('gps_lon', 'gps_lat'\)"):
        read_text("lon,lat,gps_lon,gps_lat\n1,200,1,2", coords=("lon", "lat"))


def test_zone_column_can_be_disabled_and_must_exist(read_text):
    text = "x,y,zone\n5e5,4e6,10\n5.1e5,4e6,11"
    assert read_text(text, crs=32610, zone_column="none").geometry.x.tolist() == [5e5, 5.1e5]
    with pytest.raises(sg.InputError, match="zone_column='fuseau' needs"):
        read_text(text, crs=32610, zone_column="fuseau")


@pytest.mark.parametrize("name", ["visibility", "extrude", "icon"])
def test_kml_data_may_have_the_name_of_a_style_field(read_text, name):
    data = f'<ExtendedData><Data name="{name}"><value>good</value></Data></ExtendedData>'
    table = read_text(KML.replace("<Point>", f"{data}<Point>"), "plots.kml")
    assert table.drop(columns="geometry").to_dict("list") == {"Name": ["007"], name: ["good"]}


def test_archive_with_several_tables_needs_layer(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("plots.csv", TABLE)
        archive.writestr("trees.csv", "dbh\n1")
    with pytest.raises(sg.InputError, match="2 tables: 'plots.csv', 'trees.csv'"):
        sg.read_points(tmp_path / "a.zip")
    assert len(sg.read_points(tmp_path / "a.zip", layer="plots.csv")) == 1


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "fgb"])
@pytest.mark.parametrize(("directory", "stem"), [("done!", "plots"), ("work", "plots;2")])
def test_paths_with_uri_delimiters(plots, tmp_path, suffix, directory, stem):
    (tmp_path / directory).mkdir()
    plots.to_file(tmp_path / f"plots.{suffix}")
    for part in tmp_path.glob("plots.*"):
        part.rename(tmp_path / directory / f"{stem}{part.suffix}")
    result = sg.read_points(tmp_path / directory / f"{stem}.{suffix}")
    assert (sorted(result["trees"]), result.crs) == ([1, 2], 4326)
    saved = tmp_path / directory / f"{stem}-folds.gpkg"
    sg.make_splits(result, sg.KFold(2)).to_file(saved)
    assert len(sg.read_splits(saved, result)) == 2


def test_curves_are_linearized(tmp_path):
    arc = struct.pack("<BII6d", 1, 8, 3, 0, 0, 1, 1, 2, 0)
    table = pa.table({"cn": [LONG_KEY, None], "geometry": [arc, arc]})
    options = {"geometry_name": "geometry", "geometry_type": "Unknown", "crs": "EPSG:32610"}
    pyogrio.write_arrow(table, tmp_path / "roads.gpkg", **options)
    result = sg.read_points(tmp_path / "roads.gpkg")
    assert (result.length[0], result["cn"][0]) == (pytest.approx(np.pi, rel=1e-3), LONG_KEY)


def test_geoarrow_encoding_and_footer_only_metadata(plots, tmp_path):
    path = tmp_path / "plots.parquet"
    plots = plots.to_crs(32610)
    plots.set_index(pd.RangeIndex(5, 7, name="n")).to_parquet(path, geometry_encoding="geoarrow")
    assert sg.read_points(path).to_dict("list") == {"n": [5, 6]} | plots.to_dict("list")
    plots.to_parquet(path)
    table = pq.read_table(path)
    with pq.ParquetWriter(path, table.schema.remove_metadata()) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"geo": table.schema.metadata[b"geo"]})
    assert sg.read_points(path).geometry.equals(plots.geometry)


@pytest.mark.parametrize(("crs", "code"), [("EPSG:32610", 32610), ("OGC:CRS84", "OGC:CRS84")])
def test_native_parquet_geometry_type(tmp_path, crs, code):
    class Wkb(pa.ExtensionType):
        def __arrow_ext_serialize__(self):
            return json.dumps({"crs": crs}).encode()

        @classmethod
        def __arrow_ext_deserialize__(cls, *_):
            return wkb_type

    wkb_type = Wkb(pa.binary(), "geoarrow.wkb")
    table = pa.table({"shape": wkb_type.wrap_array(pa.array([shapely.Point(1, 2).wkb]))})
    pq.write_table(table, tmp_path / "plots.parquet", store_schema=False)
    result = sg.read_points(tmp_path / "plots.parquet")
    assert (result.geometry[0], result.crs) == (shapely.Point(1, 2), code)


@pytest.mark.parametrize(
    ("name", "options", "row", "location"),
    [
        ("utm-zones.csv", {"crs": 26910}, -1, (-119.93, 39.15)),
        ("hemisphere-in-name.csv", {}, 0, (-69.28, -12.85)),
        ("degree-sign-cp1252.csv", {"encoding": "cp1252"}, 0, (-2.51, 41.31)),
        ("spanish-cp1252.csv", {"encoding": "cp1252"}, 0, (-2.51, 41.31)),
        ("degrees-minutes.xlsx", {}, 0, (14.105, 46.26)),
        ("two-sets-of-coordinates.xlsx", {}, 0, (148.255, -19.51)),
        ("earth-engine.csv", {}, 0, (27.1, -15.2)),
        ("geo-key-in-footer.parquet", {}, 0, (8.51, 47.31)),
        ("placemarks.kml", {}, 0, (-47.3, -22.4)),
        ("waypoints.gpx", {}, 0, (24.2, 61.1)),
        ("zipped-table.zip", {}, 0, (-3.45, 40.12)),
    ],
)
def test_shared_files(shared, name, options, row, location):
    result = sg.read_points(shared / "files" / name, **options)
    assert get_lon_lat(result)[row] == pytest.approx(location, abs=1e-4)


def test_values_in_shared_files(shared):
    keys = sg.read_points(shared / "files/linked-keys.csv")
    assert keys["PREV_PLT_CN"].isin(keys["CN"]).sum() == 2
    assert sg.read_points(shared / "files/r-missing.csv", crs=28992)["cover"].isna().sum() == 1
    times = sg.read_points(shared / "files/utc-times.csv")["time_observed_at"]
    assert times[0] == pd.Timestamp("2021-05-01 14:00:30Z")
