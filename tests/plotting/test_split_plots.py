import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.colors import to_hex
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import splitgeo as sg
from splitgeo.plotting.style import CLASS_COLORS, ROLE_COLORS
from tests.plotting.examples import make_random_points

pytestmark = pytest.mark.filterwarnings("error")
HEXAGONS = {"blocks": sg.HexGrid("60 km"), "buffer": "8 km"}


@pytest.fixture(scope="module")
def plots():
    rng = np.random.default_rng(1)
    data = make_random_points(-124, 46, -120, 49, 400)
    return data.assign(a=rng.normal(size=400), b=rng.random(400), year=2000 + data.index % 8)


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_dot_colors(ax, data):
    """Return the color of the dot at each row's location."""
    dots = max(ax.collections, key=lambda collection: len(collection.get_offsets()))
    xy = data.to_crs(ax.crs).get_coordinates().to_numpy()
    distances = np.linalg.norm(xy[:, None] - np.asarray(dots.get_offsets()), axis=2)
    assert distances.min(axis=1).max() < 0.01
    return [to_hex(color).upper() for color in dots.get_facecolors()[distances.argmin(axis=1)]]


def test_washington_as_published(washington, shared):
    hexagons = pd.read_csv(shared / "reference" / "wa_folds.csv")["hexagon"].to_numpy()
    scheme = sg.Spatial(sg.KFold(5, assign="systematic"), blocks=hexagons, buffer="6.4 km")
    assert get_legend_labels(sg.make_splits(washington, scheme)[2].plot())[:4] == [
        *("train (4,834)", "test (1,379)", "buffered (894)", "buffer zone (6.4 km)")
    ]


def test_rows_have_role_colors_before_and_after_resplit(plots):
    split = sg.initial_split(plots, sg.Spatial(sg.Holdout(0.1, validation_size=0.1), **HEXAGONS))
    for result in (split, split.resplit(sg.Spatial(sg.KFold(4), **HEXAGONS))[1]):
        ax = pyplot.subplots()[1]
        assert result.plot(ax=ax) is ax
        assert get_dot_colors(ax, plots) == [ROLE_COLORS[role] for role in result.roles]


@pytest.mark.parametrize(
    ("selection", "split_indices", "title"),
    [
        (slice(None), [0, 1, 2, 3], "4 folds, repeat 0 of 2"),
        (slice(5, None), [5, 6, 7], "3 of 4 folds, repeat 1 of 2"),
        (slice(None, None, -2), [7, 5], "2 of 4 folds, repeat 1 of 2"),
    ],
)
def test_sliced_folds_keep_their_indices(plots, selection, split_indices, title):
    folds = sg.make_splits(plots, sg.Spatial(sg.KFold(4, n_repeats=2), **HEXAGONS))
    ax = folds[selection].plot()
    colors = np.array(get_dot_colors(ax, plots))
    assert ax.get_title("left") == title
    for index, color, entry in zip(
        split_indices, CLASS_COLORS, get_legend_labels(ax), strict=False
    ):
        assert np.array_equal(np.flatnonzero(colors == color), folds[index].test)
        assert entry == f"fold {index} ({len(folds[index].test)})"


def test_panels_show_one_split_each(plots):
    folds = sg.make_splits(plots, sg.Spatial(sg.KFold(3), **HEXAGONS))
    user_axes = pyplot.subplots(2, 2)[1]
    assert folds.plot(ax=user_axes).tolist() == user_axes.ravel()[:3].tolist()
    for index, ax in enumerate(folds.plot("panels")):
        assert ax.get_title("left") == f"Fold {index}"
        assert f"buffered {len(folds[index].buffered)}" in ax.get_xlabel()
        assert get_dot_colors(ax, plots) == [ROLE_COLORS[role] for role in folds[index].roles]


@pytest.mark.parametrize(
    ("method", "located", "unlocated"),
    [
        (sg.Holdout(), "test (100)", "Row"),
        (sg.Holdout(n_repeats=2), "Split 1", "Row"),
        (ShuffleSplit(13, random_state=0), "Times tested", "Row"),
        (sg.KFold(3), "fold 2 (133)", "Row"),
        (sg.KFold(20), "20 folds", "Row"),
        (sg.LeaveOneOut(), "Split 0 of 400", "40 evenly spaced of 400 splits"),
        (sg.Bootstrap(), "Times the row was drawn", "Row"),
        (sg.Grouped(sg.LeaveOneOut(), by="year"), "fold 7 (50)", "Rows in order of group"),
        (sg.TimeSlices(3, time="year"), "2003", "2003"),
        (TimeSeriesSplit(3), "3 splits", "Row"),
        (sg.SpaceTime(sg.KFold(2), sg.TimeHoldout(time="year")), "Split 1", "2003"),
        (sg.KennardStone(features=["a", "b"]), "test (100)", "Row"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_auto_kind_depends_on_the_scheme(plots, method, located, unlocated):
    for data, expected in ((plots, located), (plots.drop(columns="geometry"), unlocated)):
        figure = np.ravel(sg.make_splits(data, method).plot())[0].figure
        figure.draw_without_rendering()
        assert expected in [text.get_text() for text in figure.findobj(pyplot.Text)]


@pytest.mark.parametrize("kind", ["auto", "rows", "outcome"])
def test_leave_one_out_builds_few_splits(kind):
    xy = np.random.default_rng(0).random((100_000, 2))
    folds = sg.make_splits(xy, sg.LeaveOneOut(), y=xy[:, 0], geometry=xy)
    plan = folds._state.plan
    built = []
    plan.build = lambda index, build=plan.build: built.append(index) or build(index)
    folds.plot(kind)
    assert 1 <= len(built) <= 60


def test_row_chart_shows_each_role():
    folds = sg.make_splits(range(30), sg.Holdout(validation_size=0.2, n_repeats=3))
    for split, band in zip(folds, folds.plot().images, strict=True):
        for line in band.get_array()[[0, -1]]:
            assert [to_hex(c).upper() for c in line.data] == [ROLE_COLORS[r] for r in split.roles]


@pytest.mark.parametrize("zone", [None, "America/Los_Angeles"])
def test_the_timeline_spans_each_window(zone):
    days = pd.date_range("2020-01-01", periods=20, tz=zone)
    data = pd.DataFrame({"day": days.repeat(2)}).sample(frac=1, random_state=0)
    ax = sg.make_splits(data, sg.TimeSlices(5, 2, time="day", gap=1, step=4)).plot()
    spans = [bars.get_paths()[0].get_extents().intervalx for bars in ax.collections]
    expected = [np.add(window, start) for start in (0, 4, 8, 12) for window in ((0, 5), (6, 8))]
    np.testing.assert_allclose(spans - dates.date2num(days[0]) + 0.5, expected, atol=1e-6)


@pytest.mark.parametrize(
    "times",
    [
        pd.period_range("2020", periods=9),
        pd.to_timedelta(range(9), "D"),
        pd.date_range("2020", periods=9).date,
    ],
)
def test_timeline_accepts_periods_timedeltas_and_dates(times):
    ax = sg.make_splits(pd.DataFrame({"t": times}), sg.TimeHoldout(3, time="t")).plot()
    ax.figure.draw_without_rendering()
    train, test = (bars.get_paths()[0].get_extents().width for bars in ax.collections)
    assert train == pytest.approx(2 * test)


def test_timeline_shows_the_periods_of_leave_location_and_time_out(plots, tmp_path):
    data = plots.assign(year=2000 + np.arange(len(plots)) % 3)
    space = sg.Spatial(sg.KFold(2), blocks=sg.Clusters(4))
    splits = sg.make_splits(data, sg.SpaceTime(space, sg.Grouped(sg.KFold(3), by="year")))
    splits.to_file(tmp_path / "splits.parquet")
    expected = [data["year"].iloc[split.test[0]] for split in splits]
    for source in (splits, sg.read_splits(tmp_path / "splits.parquet")):
        test_bars = source.plot("timeline").collections[1::2]
        centers = [bars.get_paths()[0].get_extents().intervalx.mean() for bars in test_bars]
        assert centers == expected


@pytest.mark.parametrize("kind", ["map", "panels"])
def test_revisited_plots_have_sector_dots_and_a_mixed_legend_entry(plots, kind):
    revisited = plots[:12].assign(year=2000)
    visited_once = plots[12:17].assign(year=2000)
    visits = [visited_once, revisited, revisited.assign(year=2001), revisited.assign(year=2002)]
    split = sg.initial_split(pd.concat(visits, ignore_index=True), sg.TimeHoldout(1, time="year"))
    [ax] = np.ravel(split.plot(kind))

    sectors = [dots for dots in ax.collections if dots.get_gid() == "mixed"]
    expected_xy = revisited.to_crs(ax.crs).get_coordinates().to_numpy()
    for sector, role in zip(sectors, ("train", "test"), strict=True):
        np.testing.assert_allclose(sector.get_offsets(), expected_xy, atol=0.01)
        assert {to_hex(color).upper() for color in sector.get_facecolors()} == {ROLE_COLORS[role]}
    left, right = (sector.get_paths()[0].get_extents().intervalx for sector in sectors)
    assert left.mean() < 0 < right.mean()
    assert get_dot_colors(ax, visited_once) == [ROLE_COLORS["train"]] * 5

    if kind == "map":
        assert get_legend_labels(ax) == ["train (29)", "test (12)", "mixed roles (12 locations)"]
    else:
        labels = [text.get_text() for text in ax.figure.legends[0].get_texts()]
        assert labels == ["train", "test", "mixed roles"]


def test_picks_are_numbered_in_order(plots):
    split = sg.initial_split(plots, sg.MaxDissimilarity(0.9, features=["a", "b"], start=7))
    picks = plots.iloc[sg.max_dissimilarity(plots[["a", "b"]], 10, start=7)]
    on_map = split.plot("picks")
    on_features = split.plot(features=["b", "a"])
    no_geometry = sg.initial_split(plots[["a", "b"]], split._state.method).plot("picks")
    for ax, expected in (
        (on_map, picks.to_crs(on_map.crs).get_coordinates()),
        (on_features, picks[["b", "a"]]),
        (no_geometry, picks[["a", "b"]]),
    ):
        positions = {text.get_text(): text.xy for text in ax.texts}
        np.testing.assert_allclose([positions[str(n)] for n in range(1, 11)], expected, atol=0.01)
        assert get_legend_labels(ax) == ["not selected (360)"]


def test_draws_count_every_resample(plots):
    resamples = sg.make_splits(plots, sg.Spatial(sg.Bootstrap(9), blocks=HEXAGONS["blocks"]))
    counts = sum(np.bincount(split.train, minlength=400) for split in resamples)
    expected = pyplot.cm.viridis((counts - counts.min()) / np.ptp(counts))
    assert get_dot_colors(resamples.plot(), plots) == [to_hex(c).upper() for c in expected]
    split = sg.make_splits(range(99), sg.Bootstrap())[0]
    heights = [bar.get_height() for bar in split.plot("draws").patches]
    assert (
        heights == np.unique(np.bincount(split.train, minlength=99), return_counts=True)[1].tolist()
    )


def test_outcome_chart_shows_each_subset(plots):
    split = sg.initial_split(plots, sg.Holdout(), y="a")
    for line, subset in zip(
        split.plot("outcome").lines, (split.train_data, split.test_data), strict=True
    ):
        values, fractions = line.get_xydata()[1:].T
        np.testing.assert_allclose(fractions, [(subset["a"] <= value).mean() for value in values])
    split = sg.initial_split(plots, sg.Holdout(), y="year")
    fractions = [
        s["year"].value_counts(normalize=True).sort_index()
        for s in (split.train_data, split.test_data)
    ]
    np.testing.assert_allclose(
        [bar.get_width() for bar in split.plot("outcome").patches], np.ravel(fractions)
    )


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda folds: folds.plot("panels"), r"30 panels.*25(?s:.*)folds\[:12\]"),
        (lambda folds: folds[:3].plot("panels", ax=pyplot.subplots(2)[1]), "3 panels.*holds 2"),
        (lambda folds: folds.plot("map", ax=pyplot.figure()), "ax is a Figure"),
        (lambda folds: folds[40:].plot(), "no splits"),
        (lambda folds: folds.plot("pie"), "kind='pie'"),
        (lambda folds: folds.plot("timeline"), "TimeSlices"),
        (lambda folds: folds.plot("picks"), "KennardStone"),
        (lambda folds: folds.plot("draws"), "Bootstrap"),
        (lambda folds: folds.plot("outcome"), "without y"),
        (lambda folds: folds.plot("rows", basemap=True), "basemap has no effect"),
        (lambda folds: folds.plot("map", features=["a", "b"]), "features has no effect"),
        (lambda folds: sg.make_splits(range(9), sg.KFold(3)).plot("map"), "needs locations"),
        (lambda folds: sg.plot_blocks(folds.data, sg.HexGrid("1 km")), "blocks come first"),
    ],
)
def test_invalid_arguments_raise(plots, draw, message):
    with pytest.raises(sg.InputError, match=message):
        draw(sg.make_splits(plots, sg.KFold(30)))
