import re

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection
from sklearn.dummy import DummyRegressor

import splitgeo as sg
from tests.brute_force import (
    assert_no_leak,
    compute_geodesic_distances,
    compute_planar_distances,
    make_plots,
    make_points,
    to_lists,
)
from tests.distributed.tables import shuffle_to_dask

ignore_split_warnings = pytest.mark.filterwarnings("ignore::splitgeo.base.errors.SplitWarning")


@pytest.fixture(scope="module")
def reference(shared):
    return pd.read_csv(shared / "reference" / "wa_folds.csv")


def test_the_published_washington_split(washington, reference):
    data = washington.assign(hexagon=reference["hexagon"])
    scheme = sg.Spatial(sg.KFold(5, assign="systematic"), blocks="hexagon", buffer="6.4 km")
    folds = sg.make_splits(data, scheme, y="forested")
    third_fold = folds.summary().loc[2]
    assert third_fold[["train", "test", "buffered"]].tolist() == [4834, 1379, 894]
    assert third_fold[["train: Yes", "test: Yes"]].round(3).tolist() == [0.562, 0.527]
    lonlat = shapely.get_coordinates(data.geometry)
    for number, split in enumerate(folds, start=1):
        differing = np.flatnonzero(split.roles.astype(str) != reference[f"fold{number}"])
        assert len(differing) <= 2
        for row in differing:
            assert (
                abs(compute_geodesic_distances(lonlat[[row]], lonlat[split.test]).min() - 6400) < 15
            )


@pytest.mark.parametrize("seed", range(10))
def test_washington_hexagon_folds_are_balanced(washington, reference, seed):
    scheme = sg.Spatial(sg.KFold(10, stratify=True, random_state=seed), blocks="hexagon")
    summary = sg.make_splits(
        washington.assign(hexagon=reference["hexagon"]), scheme, y="forested"
    ).summary()
    assert np.ptp(summary["test"]) <= 5
    assert np.ptp(summary["test: Yes"]) <= 0.0025


@ignore_split_warnings
@given(st.integers(0, 999), st.floats(0, 6000), st.sampled_from(["train", "test"]))
def test_three_way_buffer_drops_the_minimum(seed, buffer, trim):
    data = make_plots(seed=seed)
    method = sg.Holdout(0.2, validation_size=0.2, random_state=seed)
    distances = compute_planar_distances(data.geometry)
    blocks = sg.SquareGrid("20 km")
    before = sg.initial_split(data, sg.Spatial(method, blocks=blocks))
    after = sg.initial_split(data, sg.Spatial(method, blocks=blocks, buffer=buffer, trim=trim))
    kept = []
    for subset in ["test", "validation", "train"][:: 1 if trim == "train" else -1]:
        rows = [r for r in getattr(before, subset) if not (distances[r, kept] <= buffer).any()]
        assert getattr(after, subset).tolist() == rows
        kept += rows
    assert after.buffered.tolist() == sorted(set(range(len(data))) - set(kept))


@pytest.mark.parametrize("grouped", [False, True])
def test_leave_one_disc_out(grouped):
    data = make_plots()
    groups = data["plot"].to_numpy() // (2 if grouped else 1)
    distances = compute_planar_distances(data.geometry)
    scheme = sg.Spatial(sg.LeaveOneOut(), test_radius="7 km", buffer="4 km")
    folds = sg.make_splits(data, scheme, groups=groups if grouped else None)
    for unit, split in enumerate(folds):
        is_test = np.isin(groups, groups[distances[groups == unit].min(axis=0) <= 7000])
        assert split.test.tolist() == np.flatnonzero(is_test).tolist()
        assert (
            split.train.tolist() == np.flatnonzero(distances[is_test].min(axis=0) > 4000).tolist()
        )


def test_group_is_assigned_to_its_majority_block():
    data = make_points([(x, 0) for x in (1, 2, 11, 12, 13, 21)], stand=list("aaabbc"))
    scheme = sg.Spatial(sg.LeaveOneOut(), blocks=sg.SquareGrid(10, origin=(0, 0)))
    for folds in (
        sg.make_splits(data, scheme, groups="stand"),
        sg.make_splits(data, sg.Grouped(scheme, by="stand")),
        sg.make_splits(
            data, sg.Spatial(sg.Grouped(scheme.method, by="stand"), blocks=scheme.blocks)
        ),
    ):
        assert [split.test.tolist() for split in folds] == [[0, 1, 2], [3, 4], [5]]
        assert folds.summary()["rows_outside_block"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("n_crews", [2, 6, 100])
@pytest.mark.parametrize(
    "blocks",
    [sg.HexGrid("15 km"), sg.SquareGrid(n_across=2), sg.Checkerboard("20 km"), sg.Clusters(5)],
    ids=repr,
)
def test_groups_that_span_the_map_raise(blocks, n_crews):
    data = make_plots(900)
    data["crew"] = "crew " + (data["plot"] % n_crews).astype(str)
    with pytest.raises(ValueError, match=r"groups \('crew \d+', .* span the map"):
        sg.make_splits(data, sg.Spatial(sg.KFold(2), blocks=blocks), groups="crew")
    if n_crews < 100:
        table = pd.DataFrame({"crew": data["crew"], "block": blocks.label(data)})
        with pytest.raises(ValueError, match="the map"):
            sg.make_splits(table, sg.Spatial(sg.KFold(2), blocks="block"), groups="crew")


@pytest.mark.parametrize("size", [1, 3, 8, 20, 50])
@pytest.mark.parametrize("grid", [sg.HexGrid, sg.Checkerboard])
def test_compact_groups_are_accepted_at_any_block_size(grid, size):
    pixels = np.mgrid[:100, :100].reshape(2, -1).T
    seeds = np.random.default_rng(0).uniform(0, 100, (40, 2))
    stands = np.linalg.norm(pixels[:, None] - seeds, axis=2).argmin(axis=1)
    folds = sg.make_splits(
        make_points(pixels), sg.Spatial(sg.KFold(2), blocks=grid(size)), groups=stands
    )
    assert_no_leak(folds[0], labels=[stands])


def test_interleaved_groups_raise_but_counties_do_not(washington):
    scheme = sg.Spatial(sg.KFold(2), blocks=sg.HexGrid("25 km"))
    assert len(sg.make_splits(washington, scheme, groups="county")) == 2
    regions = sg.SquareGrid("200 km").label(washington)
    with pytest.raises(ValueError, match="span the map"):
        sg.make_splits(washington, scheme, groups=3 * regions + np.arange(len(regions)) % 3)


def test_thousands_of_rows_at_one_location():
    xy = np.repeat(np.random.default_rng(0).uniform(0, 100, (12, 2)), 5000, axis=0)
    scheme = sg.Spatial(sg.Holdout(2, assign="systematic"), buffer=0)
    split = sg.initial_split(xy, scheme, geometry=xy, groups=np.arange(len(xy)))
    assert len(split.buffered) == 2 * 4999
    assert split.summary()["min_distance"].item() > 0


@pytest.mark.parametrize(
    "blocks",
    [sg.HexGrid("200 km"), sg.SquareGrid(n_across=2), sg.H3Grid("200 km"), sg.Clusters(4)],
    ids=repr,
)
def test_too_few_blocks_error_suggests_sufficient_blocks(blocks):
    with pytest.raises(
        ValueError, match=r"10 folds need at least 10 blocks, .* falls in \d"
    ) as error:
        sg.make_splits(make_plots(), sg.Spatial(sg.KFold(10), blocks=blocks))
    suggestion = eval("sg." + re.search(r"Use (\w+\(.*?\))", str(error.value))[1])
    assert len(sg.make_splits(make_plots(), sg.Spatial(sg.KFold(10), blocks=suggestion))) == 10


def test_no_block_size_is_suggested_for_too_few_locations():
    with pytest.raises(ValueError, match="Use n_splits=2"):
        sg.make_splits(
            make_points([(0, 0), (9, 9)] * 9), sg.Spatial(sg.KFold(3), blocks=sg.HexGrid(1))
        )


@ignore_split_warnings
@pytest.mark.parametrize("method", [sg.KFold(4), sg.LeaveOneOut(), sg.Bootstrap(3)], ids=repr)
@pytest.mark.parametrize("trim", ["train", "test"])
def test_oversized_buffer_error_suggests_the_largest_feasible_buffer(method, trim):
    def make_buffered_splits(buffer):
        return sg.make_splits(
            make_plots(), sg.Spatial(method, buffer=buffer, trim=trim), groups="plot"
        )

    with pytest.raises(ValueError, match="500 km.* no (training|test) rows") as error:
        make_buffered_splits("500 km")
    number, unit = re.search(r'Use buffer="(\S+) (\w+)"', str(error.value)).groups()
    make_buffered_splits(f"{number} {unit}")
    with pytest.raises(ValueError, match="leaves split"):
        make_buffered_splits(f"{float(number) * 1.11} {unit}")


def test_buffer_loss_warning_suggests_blocks_that_avoid_it(washington):
    with pytest.warns(sg.SplitWarning, match="removes up to") as caught:
        sg.make_splits(washington, sg.Spatial(sg.KFold(5), buffer="10 km"))
    assert caught[0].filename == __file__
    size = re.search(r'HexGrid\("(.*?)"', str(caught[0].message))[1]
    sg.make_splits(washington, sg.Spatial(sg.KFold(5), blocks=sg.HexGrid(size), buffer="10 km"))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (sg.KFold(2), {}, "no blocks, buffer or test_radius"),
        (sg.TimeHoldout(), {"blocks": "a"}, "SpaceTime"),
        (model_selection.TimeSeriesSplit(), {"blocks": "a"}, "SpaceTime"),
        (sg.KFold(2), {"test_radius": 1, "buffer": 1, "trim": "test"}, "one or the other"),
        (sg.Holdout(), {"test_radius": 1}, "LeaveOneOut and KFold"),
        (sg.KFold(2), {"blocks": "a", "trim": "test"}, "no buffer"),
        (sg.KFold(2), {"blocks": 25}, "HexGrid"),
        (sg.KFold(2), {"buffer": 1, "crs": "nowhere"}, "EPSG"),
        (sg.KFold, {"buffer": 1}, "not a splitter"),
        (sg.Spatial(sg.KFold(2), buffer=1), {"buffer": 1}, "cannot wrap Spatial"),
    ],
)
def test_invalid_option_combinations_raise(method, options, message):
    with pytest.raises(ValueError, match=message):
        sg.Spatial(method, **options)


def test_scikit_learn_splitters_receive_one_row_per_block():
    data = make_plots()
    blocks = sg.SquareGrid("25 km")
    labels = blocks.label(data)
    modes = data.groupby(labels)["kind"].agg(lambda kinds: kinds.mode()[0])
    splitter = model_selection.StratifiedKFold(3, shuffle=True, random_state=1)
    folds = sg.make_splits(data, sg.Spatial(splitter, blocks=blocks), y="kind")
    for split, (_, test) in zip(folds, splitter.split(modes, modes), strict=True):
        assert split.test.tolist() == np.flatnonzero(np.isin(labels, test)).tolist()


def test_space_time_tests_new_locations_in_later_years():
    data = make_plots(900)
    space = sg.Spatial(sg.KFold(3), blocks=sg.HexGrid("25 km"), buffer="3 km")
    time = sg.TimeSlices(6, 2, time="year", step=2)
    folds = sg.make_splits(data, sg.SpaceTime(space, time), groups="plot")
    expected = [
        (
            np.intersect1d(space_split[0], time_split[0]),
            np.intersect1d(space_split[1], time_split[1]),
        )
        for space_split in space.split(data, groups="plot")
        for time_split in time.split(data)
    ]
    assert to_lists(folds) == to_lists(expected)
    assert len(folds) == 6
    assert_no_leak(
        folds[4], compute_planar_distances(data.geometry), 3000, [data["plot"], data["year"]]
    )
    with pytest.raises(ValueError, match="spatial splitter and then a temporal one"):
        sg.SpaceTime(time, space)


def test_length_as_blocks_suggests_a_grid():
    data = make_plots()
    scheme = sg.Spatial(sg.KFold(5), blocks="25 km")
    message = r'blocks="25 km" is a length.*\s.*blocks=HexGrid\("25 km"\)'
    with pytest.raises(sg.InputError, match=message):
        sg.make_splits(data, scheme)
    with pytest.raises(sg.InputError, match=message):
        sg.make_splits(data.get_coordinates().to_numpy(), scheme)
    with pytest.raises(sg.InputError, match=message):
        sg.make_splits(shuffle_to_dask(data), scheme)
    with pytest.raises(sg.InputError, match=message):
        sg.evaluate(DummyRegressor(), data[["plot", "geometry"]], data["year"], cv=scheme)
    with pytest.raises(sg.InputError, match="Did you mean 'plot'"):
        sg.make_splits(data, sg.Spatial(sg.KFold(5), blocks="plots"))


def test_column_or_index_level_named_like_a_length_is_used_as_blocks():
    grid = sg.HexGrid("25 km")
    data = make_plots()
    data["25 km"] = grid.label(data)
    expected = to_lists(sg.make_splits(data, sg.Spatial(sg.KFold(5), blocks=grid)))
    for table in (data, data.set_index("25 km")):
        assert to_lists(sg.make_splits(table, sg.Spatial(sg.KFold(5), blocks="25 km"))) == expected


def test_blocks_as_the_method_suggest_the_correct_call():
    with pytest.raises(
        sg.InputTypeError, match=r"Use Spatial\(KFold\(5\), blocks=HexGrid\(.*25 km"
    ):
        sg.Spatial(sg.HexGrid("25 km"))
