import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import splitgeo as sg
from splitgeo.data.locate import require_locations
from splitgeo.geo.lengths import parse_length
from tests.brute_force import compute_geodesic_distances, make_plots, make_points, to_lists


def list_buffered_rows(data, buffer, row=0, **options):
    scheme = sg.Spatial(sg.LeaveOneOut(), buffer=buffer, **options)
    # A group for each row, since rows at one location are otherwise tested together.
    folds = sg.make_splits(data, scheme, groups=range(len(data)))
    return folds[row].buffered.tolist()


@pytest.mark.parametrize(
    ("text", "meters"),
    [("6.4 km", 6400), ("500m", 500), ("2 mi", 3218.688), ("300 ft", 91.44), (" 1e3 M ", 1000)],
)
def test_parse_length(text, meters):
    assert parse_length("buffer", text) == (pytest.approx(meters), True)


@pytest.mark.parametrize("length", ["6,4 km", "5 parsecs", "-1 km", np.nan, np.inf, True, [5], ""])
def test_invalid_lengths_raise(length):
    with pytest.raises(ValueError, match="6.4 km"):
        sg.Spatial(sg.KFold(2), buffer=length)


@pytest.mark.parametrize(
    ("crs", "buffer", "suggestion"),
    [(4326, 0.05, "5.56 km"), (4326, 6400, "6.4 km"), (2285, 300, "300 ft")],
)
def test_ambiguous_bare_number_raises(crs, buffer, suggestion):
    with pytest.raises(ValueError, match=f'"{suggestion}"'):
        list_buffered_rows(make_plots().to_crs(crs), buffer)
    assert list_buffered_rows(make_plots().to_crs(crs), 0) == [1, 2]


def test_lengths_without_a_crs_are_in_coordinate_units():
    line = make_points([(x, 0) for x in range(9)])
    assert list_buffered_rows(line, 2) == [1, 2]
    with pytest.raises(ValueError, match="no CRS"):
        list_buffered_rows(line, "2 m")


@pytest.mark.parametrize("origin", [(0, 0), (500000.1, 5000000.7), (612345.678, 4987654.321)])
def test_pixel_sized_buffer_drops_only_edge_neighbors(origin):
    pixels = make_points(
        [(origin[0] + 30 * i, origin[1] + 30 * j) for j in range(9) for i in range(9)], 32610
    )
    folds = sg.make_splits(pixels, sg.Spatial(sg.LeaveOneOut(), buffer="30 m"))
    for row in (j * 9 + i for j in range(1, 8) for i in range(1, 8)):
        assert folds[row].buffered.tolist() == [row - 9, row - 1, row + 1, row + 9]


@pytest.mark.parametrize(
    ("crs", "distance"),
    [(4326, "geodesic"), (3857, "geodesic"), (32610, "planar"), (2285, "planar")],
)
def test_buffer_has_the_same_ground_length_in_any_crs(washington, crs, distance):
    sample = washington.iloc[::10]
    scheme = sg.Spatial(sg.KFold(20, assign="systematic"), buffer="12 km")
    split = sg.make_splits(sample.to_crs(crs), scheme)[0]
    lonlat = shapely.get_coordinates(sample.geometry)
    distances = compute_geodesic_distances(lonlat, lonlat[split.test]).min(axis=1)
    tolerance = 0.02 if distance == "planar" else 1e-9
    assert distances[split.train].min() > 12_000
    assert distances[split.buffered].max() < 12_000 * (1 + tolerance)
    assert distance in repr(split)


def test_distance_can_be_overridden():
    pair = make_points([(0, 8.4e6), (1500, 8.4e6), (9e4, 8.4e6), (9e4, 8.5e6)], 3857)  # Scale 2.
    assert list_buffered_rows(pair, "1 km") == [1]
    assert list_buffered_rows(pair, "1 km", distance="planar") == []
    assert require_locations(make_plots(), distance="geodesic").is_geodesic
    with pytest.raises(ValueError, match="to_crs"):
        list_buffered_rows(make_plots().to_crs(4326), "1 km", distance="planar")
    with pytest.raises(ValueError, match="needs a CRS"):
        list_buffered_rows(make_points([(0, 0), (1, 1)]), 0, distance="geodesic")


def test_equivalent_longitudes_are_one_location():
    lonlat = [(180, 10), (-180, 10), (0, 90), (77, 90), (350.1, 5), (-9.9, 5), (1, 1)]
    assert [list_buffered_rows(make_points(lonlat, 4326), 0, row) for row in (0, 2, 4)] == [
        [1],
        [3],
        [5],
    ]


@pytest.mark.parametrize(
    ("xy", "hint"),
    [
        ([(5e5, 5e6), (6e5, 5e6)], "metres or feet"),
        ([(47, -122), (48, -121)], "swapped"),
        ([(-122, 47), (-121, 48), (-9999, -9999)], "no-data"),
    ],
)
def test_out_of_range_degrees_raise(xy, hint):
    with pytest.raises(ValueError, match=hint):
        list_buffered_rows(make_points(xy, 4326), "1 km")
    if hint == "metres or feet":
        with pytest.raises(ValueError, match=hint):
            list_buffered_rows(
                make_points(xy).buffer(170, cap_style="square").set_crs(4326), "1 km"
            )


@pytest.mark.parametrize(
    "invalid_geometry",
    [None, shapely.Point(), shapely.Polygon(), shapely.Point(np.nan, 1), shapely.Point(1, np.inf)],
)
def test_error_lists_rows_with_missing_geometry(invalid_geometry):
    data = gpd.GeoSeries(
        [shapely.Point(0, 0), invalid_geometry, shapely.Point(5, 5), invalid_geometry],
        index=list("abcd"),
    )
    with pytest.raises(ValueError, match=r"2 rows \(index 'b', 'd'\)"):
        list_buffered_rows(data, 1)


def test_the_undefined_crs_of_sf_is_no_crs(tmp_path):
    undefined = (
        'ENGCRS["Undefined Cartesian SRS with unknown unit",EDATUM["Unknown engineering datum"],'
        'CS[Cartesian,2],AXIS["x",unspecified,ORDER[1],LENGTHUNIT["unknown",0]],'
        'AXIS["y",unspecified,ORDER[2],LENGTHUNIT["unknown",0]]]'
    )
    make_points([(x, 0) for x in range(9)], undefined).to_file(tmp_path / "sf.gpkg")
    for line in (gpd.read_file(tmp_path / "sf.gpkg"), sg.read_points(tmp_path / "sf.gpkg")):
        assert list_buffered_rows(line, 2) == list_buffered_rows(line, "2 m", crs=32610) == [1, 2]
        assert len(sg.SquareGrid(3).polygons(line)) == 3
        with pytest.raises(ValueError, match="no CRS"):
            list_buffered_rows(line, "2 m")


@pytest.mark.parametrize("names", [("lat", "lon"), ("Northing", "Easting"), ("y", "x")])
def test_swapped_axis_order_raises(names):
    table = pd.DataFrame([(50, 10), (51, 11)], columns=names)
    blocks = sg.HexGrid("9 km")
    with pytest.raises(ValueError, match=rf"use coords=\('{names[1]}', '{names[0]}'\)"):
        sg.Spatial(sg.KFold(2), blocks=blocks, coords=names, crs=4326)
    with pytest.raises(ValueError, match="north before east"):
        sg.make_splits(table, sg.Spatial(sg.KFold(2), blocks=blocks, crs=4326), geometry=table)


def test_z_is_ignored_and_multipoints_work():
    far = [shapely.Point(50 + x, 0) for x in range(4)]
    data = gpd.GeoSeries([shapely.Point(0, 0, 0), shapely.Point(1, 0, 999), *far])
    assert list_buffered_rows(data, 1) == [1]
    data[1] = shapely.MultiPoint([(0, 1), (30, 30), (31, 31)])
    assert list_buffered_rows(data, 1) == [1]


def test_all_location_inputs_give_equal_splits():
    data = make_plots()
    xy = shapely.get_coordinates(data.geometry)
    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1]})

    def list_folds(data, geometry=None, **options):
        scheme = sg.Spatial(sg.KFold(4), blocks=sg.HexGrid("20 km"), buffer="3 km", **options)
        return to_lists(sg.make_splits(data, scheme, geometry=geometry))

    expected = list_folds(data)
    assert list_folds(data.geometry) == expected
    assert list_folds(data.rename_geometry("site")) == expected
    assert list_folds(table, coords=("x", "y"), crs=32610) == expected
    assert list_folds(xy, coords=(0, 1), crs="EPSG:32610") == expected
    assert list_folds(table, data.geometry) == expected
    assert list_folds(table, xy, crs=32610) == expected
    assert list_folds(table, table, crs=32610) == expected
    assert list_folds(table, list(data.geometry), crs=32610) == expected
    with pytest.raises(ValueError, match="No locations"):
        list_folds(xy)
    with pytest.raises(ValueError, match="contradicts"):
        list_folds(data, crs=4326)
    with pytest.raises(ValueError, match="Did you mean 'x'"):
        list_folds(table, coords=("X", "y"))
