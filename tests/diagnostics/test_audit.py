from dataclasses import replace

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

import splitgeo as sg
from splitgeo.core.partition import Partition
from splitgeo.core.plan import Plan

PLOTS = sg.datasets.make_forest(300)
VISITS = sg.datasets.make_forest(150, n_visits=2)
CLUSTERED = sg.datasets.make_forest(300, sampling="clustered")
SPACE = {"blocks": sg.SquareGrid("20 km"), "buffer": "2 km"}


def make_splits_from_partitions(data, partitions, **metadata):
    """Splits with any roles, which from_indices cannot give."""
    state = sg.Splits.from_indices(data, [([0], [1])], **metadata)._state
    plan = Plan.of(partitions, state.plan.units)
    return sg.Splits(replace(state, plan=plan, split_indices=range(len(partitions))))


@pytest.mark.parametrize(
    "method",
    [sg.KFold(5), sg.Holdout(0.2, validation_size=0.2), sg.Bootstrap(5), sg.LeaveOneOut()],
    ids=repr,
)
def test_clean_splits_pass(method):
    splits = sg.make_splits(VISITS, sg.Spatial(method, **SPACE), groups="plot_id")
    report = sg.audit(splits, min_distance="2 km")
    assert report.ok
    assert "no leaks" in repr(report)
    assert (report.table["min_distance"] > 2000).all()
    assert not sg.audit(splits, min_distance="8 km").ok
    assert sg.audit(sg.make_splits(PLOTS, method, y="biomass")).findings == []


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("shared_rows", "in another subset too"),
        ("shared_places", "at the same location"),
        ("shared_groups", "in a group"),
        ("too_close", "buffer='1.2345 m'"),
    ],
)
def test_each_injected_leak_is_detected(column, message):
    plots = PLOTS.copy()
    pairs = list(sg.KFold(3, assign="systematic").split(PLOTS))
    if column == "shared_rows":
        pairs[0] = np.append(pairs[0][0], 0), pairs[0][1]
    elif column == "shared_groups":
        plots.loc[1, "plot_id"] = plots.loc[0, "plot_id"]
    else:
        moved = plots.geometry.translate(1.0 * (column == "too_close"))
        plots.loc[1, "geometry"] = moved[0]
    splits = sg.Splits.from_indices(plots, pairs, groups="plot_id")
    report = sg.audit(splits, min_distance=None if column == "shared_places" else "1.2345 m")
    assert not report.ok
    assert report.table[column].tolist() == [1, column != "shared_rows", 0]
    assert len(report.leaks) == 1
    assert message in report.findings[0]
    assert not sg.audit(splits[0], min_distance="2 m").ok
    assert sg.audit(splits[2]).ok


@given(
    st.integers(0, 10**6), st.sampled_from([0.02, 0.3]), st.booleans(), st.booleans(), st.booleans()
)
def test_the_table_equals_brute_force(seed, fraction, three_way, is_listed, as_squares):
    rng = np.random.default_rng(seed)
    xy = rng.integers(25, size=(120, 2))
    groups = rng.integers(100, size=120)
    shapes = (
        shapely.buffer(shapely.points(xy), 0.3, cap_style="square")
        if as_squares
        else shapely.points(xy)
    )
    distances = shapely.distance(shapes[:, None].copy(), shapes)
    partitions = []
    for _ in range(4):
        ends = np.cumsum([1, three_way, 1]) * int(120 * fraction)
        test, validation, buffered, train = map(np.sort, np.split(rng.permutation(120), ends))
        partitions.append(
            Partition(120, test, validation, buffered, train[1::2] if is_listed else None)
        )
    table = sg.audit(
        make_splits_from_partitions(gpd.GeoSeries(shapes), partitions, groups=groups),
        min_distance=1,
    ).table
    for partition, (_, actual) in zip(partitions, table.iterrows(), strict=True):
        comparisons = [
            (row, np.append(partition.train, partition.validation)) for row in partition.test
        ]
        comparisons += [(row, partition.train) for row in partition.validation]
        min_distances = np.array([distances[row, others].min() for row, others in comparisons])
        assert actual["min_distance"] == pytest.approx(min_distances.min())
        assert actual["too_close"] == (min_distances <= 1).sum()
        assert actual["shared_places"] == (min_distances == 0).sum()
        assert actual["shared_groups"] == sum(
            groups[row] in groups[other_rows] for row, other_rows in comparisons
        )


def test_a_geodesic_at_the_limit_leaks_and_one_just_past_it_does_not():
    for meters, is_ok in [(400_000, False), (400_000.001, True)]:
        for azimuth in (0, 90):
            other = pyproj.Geod(ellps="WGS84").fwd(179, 10, azimuth, meters)[:2]
            points = gpd.GeoSeries(shapely.points([(179, 10), other, (0, 0)]), crs=4326)
            assert (
                sg.audit(sg.make_splits(points, sg.LeaveOneOut()), min_distance="400 km").ok
                == is_ok
            )


def test_leave_one_out_lists_no_training_rows(monkeypatch):
    monkeypatch.setattr(Partition, "train", None)
    splits = sg.make_splits(VISITS, sg.LeaveOneOut(), y="forested", groups=np.arange(300) // 3)
    report = sg.audit(splits, domain=VISITS.total_bounds, focus=True, min_distance=0)
    assert report.table["shared_places"].tolist() == [1] * 100


def test_a_time_split_that_revisits_locations_is_advice():
    splits = sg.initial_split(VISITS, sg.TimeHoldout(time="year"))
    report = sg.audit(splits)
    assert report.ok
    assert "SpaceTime" in report.findings[0]
    assert not sg.audit(splits, min_distance="1 km").ok


def test_weaknesses_are_advice():
    def get_advice(splits):
        report = sg.audit(splits)
        assert report.ok
        return " ".join(report.findings)

    rows = np.arange(300)
    ranked = PLOTS.sort_values("biomass")
    uneven = [(rows[10:], rows[:10]), (rows[:10], rows[10:])]
    assert "from 10 to 290 rows" in get_advice(sg.Splits.from_indices(PLOTS, uneven))
    assert "removes 4" in get_advice(
        make_splits_from_partitions(PLOTS, [Partition(300, rows[:50], buffered=rows[50:160])])
    )
    top = [(rows[:250], rows[250:])]
    assert "standard deviations" in get_advice(sg.Splits.from_indices(ranked, top, y="biomass"))
    message = get_advice(sg.Splits.from_indices(PLOTS, top, y=np.where(rows < 250, "oak", "yew")))
    assert "never trained on, such as 'yew'" in message
    assert "missing from the test rows, such as 'oak'" in message
    assert "0.83 off its fraction" in message


def test_near_duplicate_splits_are_reported():
    rows = np.arange(300)
    pairs = [(rows[100:], rows[:100]), (rows[:200], rows[200:]), (rows[100:], rows[2:100])]
    report = sg.audit(sg.Splits.from_indices(PLOTS, pairs))
    assert report.table["repeats_split"].fillna(-1).tolist() == [-1, -1, 0]
    assert "In split 2, the test rows are nearly" in report.findings[0]
    assert sg.audit(sg.make_splits(PLOTS, sg.KFold(5, n_repeats=4))).findings == []


@pytest.mark.parametrize("focus", [None, True])
def test_mismatch_equals_scipy_wasserstein_distance(focus):
    xy = CLUSTERED.get_coordinates().to_numpy()
    domain_xy = PLOTS.get_coordinates().to_numpy()
    counts = CLUSTERED["forested"].to_numpy() | (focus is None)
    folds = sg.make_splits(CLUSTERED, sg.Spatial(sg.KFold(4), **SPACE), y="forested")
    test_distances = [cdist(xy[b[counts[b]]], xy[a[counts[a]]]).min(axis=1) for a, b in folds]
    expected = wasserstein_distance(
        np.concatenate(test_distances), cdist(domain_xy, xy[counts]).min(axis=1)
    )
    assert sg.audit(folds, domain=PLOTS, focus=focus).mismatch == pytest.approx(expected)


def test_mismatch_advice_gives_the_direction_of_the_bias():
    def get_advice(plots, method, domain=PLOTS.total_bounds):
        return " ".join(sg.audit(sg.make_splits(plots, method), domain=domain).advice)

    assert "optimistic" in get_advice(CLUSTERED, sg.KFold(5))
    assert "pessimistic" in get_advice(PLOTS, sg.Spatial(sg.KFold(5), **SPACE))
    assert (
        get_advice(PLOTS, sg.KFold(10))
        == get_advice(CLUSTERED, sg.KNNDM(PLOTS.total_bounds, 5))
        == ""
    )
    assert "holds none" in get_advice(PLOTS, sg.KFold(5), (-124, 45, -120, 49))


def test_the_plot_draws_both_curves_and_html_escapes_labels():
    y = np.where(np.arange(300) < 3, "<b>", "oak")
    report = sg.audit(sg.make_splits(PLOTS, sg.KFold(12), y=y), domain=PLOTS.total_bounds)
    curves = [line.get_xdata().max() * 1000 for line in report.plot().lines]
    assert curves == pytest.approx([report.test_distances.max(), report.domain_distances.max()])
    assert "&#x27;&lt;b&gt;" in report._repr_html_()


def test_invalid_input_raises():
    bare, located = (sg.make_splits(data, sg.KFold(2)) for data in (range(9), PLOTS.to_crs(4326)))
    assert "checked  rows\n" in repr(sg.audit(bare))
    for call, message in [
        (lambda: sg.audit([([0], [1])]), "from_indices"),
        (lambda: sg.audit(bare, min_distance=1), "needs locations"),
        (lambda: sg.audit(bare).plot(), "needs locations"),
        (lambda: sg.audit(bare[:0]), "no splits"),
        (lambda: sg.audit(located, min_distance=500), "no unit"),
        (lambda: sg.audit(located, focus=1), "none was given"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            call()


@pytest.mark.parametrize(("start", "overlapping"), [(10, 0), (9.99, 0), (5, 1)])
def test_overlapping_polygons_leak_but_adjacent_ones_do_not(start, overlapping):
    stands = gpd.GeoSeries([shapely.box(x, 0, x + 10, 10) for x in (0, start, 50)])
    report = sg.audit(sg.Splits.from_indices(stands, [([0], [1, 2])]))
    assert (report.table["shared_areas"].tolist(), report.ok) == ([overlapping], not overlapping)


def test_distances_among_features_equal_brute_force():
    plots = sg.datasets.make_forest(200, sampling="clustered")
    cells = sg.datasets.make_forest(500)
    names = ["elevation", "slope", "temperature"]
    folds = sg.make_splits(plots, sg.KFold(4))
    report = sg.audit(folds, domain=cells[names], features=names)
    mean = plots[names].mean()
    std = plots[names].std(ddof=0)
    plot_points, cell_points = (
        ((table[names] - mean) / std).to_numpy() for table in (plots, cells)
    )
    test_distances = np.concatenate(
        [cdist(plot_points[test], plot_points[train]).min(axis=1) for train, test in folds]
    )
    domain_distances = cdist(cell_points, plot_points).min(axis=1)
    assert report.mismatch == pytest.approx(wasserstein_distance(test_distances, domain_distances))
    assert "among features" in report.plot().get_title("left")

    matched = sg.make_splits(plots, sg.KNNDM(cells[names], 4, features=names))
    assert sg.audit(matched, domain=cells[names]).mismatch < report.mismatch / 2


def test_advice_on_presences_and_background_is_true_and_can_be_followed(shared):
    data_directory = shared / "data" / "australia"
    records = sg.read_points(data_directory / "species_pb.csv", crs=7845)
    domain = data_directory / "bio_4.tif"
    scheme = sg.recommend(records, goal="map", domain=domain, y="occ", focus=1)
    assert "No folds were found that match" in scheme.reason
    assert "folds match the domain" not in scheme.reason
    advice = " ".join(sg.audit(sg.make_splits(records, scheme, y="occ"), domain=domain).advice)
    assert "optimistic" in advice
    assert "KNNDM" not in advice


def test_knndm_advice_quotes_the_achieved_mismatch():
    plots = sg.datasets.make_forest(300, sampling="clustered")
    domain = plots.total_bounds
    (advice,) = sg.audit(sg.make_splits(plots, sg.KFold(5)), domain=domain).advice
    report = sg.audit(sg.make_splits(plots, sg.KNNDM(domain)), domain=domain)
    assert f"a mismatch of {report._match.format_distance(report.mismatch)}." in advice
