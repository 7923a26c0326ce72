import pickle

import numpy as np
import pandas as pd
import pytest
import shapely

import splitgeo as sg
from tests.brute_force import assert_no_leak, compute_planar_distances, make_plots, to_lists

SPATIAL_OPTIONS = {"blocks": sg.HexGrid("20 km"), "buffer": "3 km"}
SCHEME = sg.Spatial(sg.KFold(4, stratify=True), **SPATIAL_OPTIONS)


def test_split_returns_rows_and_roles_with_data_index():
    data = make_plots().set_axis([f"p{i}" for i in range(240)])
    split = sg.initial_split(data, sg.Spatial(sg.Holdout(validation_size=0.2), **SPATIAL_OPTIONS))
    assert list(split.roles.cat.categories) == ["train", "test", "validation", "buffered", "unused"]
    for role in ("train", "test", "validation"):
        pd.testing.assert_frame_equal(getattr(split, f"{role}_data"), data[split.roles == role])
    assert split.buffered.tolist() == np.flatnonzero(split.roles == "buffered").tolist()
    tested = split.blocks.query("role == 'test'").union_all()
    assert data.within(tested).equals(split.roles == "test")


def test_splits_are_a_sequence():
    folds = sg.make_splits(make_plots(), SCHEME, y="kind")
    assert to_lists(folds[1:3]) == to_lists(folds)[1:3]
    assert to_lists([folds[-1]]) == to_lists(folds)[3:]
    assert folds[1:3].summary().index.tolist() == [1, 2]
    assert folds.blocks.groupby("fold")["rows"].sum().tolist() == folds.summary()["test"].tolist()
    assert folds.index(folds[2]) == 2
    with pytest.raises(ValueError, match="no splits"):
        folds[:0]
    with pytest.raises(IndexError, match="0 to 3"):
        folds[4]
    with pytest.raises(ValueError, match="gives 4"):
        sg.initial_split(make_plots(), SCHEME, y="kind")


@pytest.mark.parametrize("shapes", [False, True])
@pytest.mark.parametrize("method", [sg.KFold(3), sg.Bootstrap(3), sg.LeaveOneOut()], ids=repr)
def test_the_summary_equals_brute_force(method, shapes):
    data = make_plots(1500)
    if shapes:
        data = data.set_geometry(shapely.buffer(data.geometry.array, 300, quad_segs=1))
    distances = compute_planar_distances(data.geometry)
    folds = sg.make_splits(
        data, sg.Spatial(method, blocks=sg.HexGrid("9 km"), buffer="1 km"), y="a"
    )
    for split, (_, row) in zip(folds, folds.summary().iterrows(), strict=True):
        train, test = split
        assert row[["train", "test", "buffered"]].tolist() == [
            len(train),
            len(test),
            len(split.buffered),
        ]
        target_statistics = [
            getattr(data["a"].iloc[rows], name)() for name in ("mean", "std") for rows in split
        ]
        assert row[["train_mean", "test_mean", "train_sd", "test_sd"]].tolist() == pytest.approx(
            target_statistics
        )
        assert row["min_distance"] == pytest.approx(distances[np.ix_(train, test)].min())


def test_resplit_splits_training_rows_with_original_indices():
    data = make_plots(600)
    table = data.drop(columns="geometry")
    xy = shapely.get_coordinates(data.geometry)
    outer = sg.Spatial(sg.Holdout(), crs=32610, **SPATIAL_OPTIONS)
    split = sg.initial_split(table, outer, y="kind", groups="plot", geometry=xy)
    inner = split.resplit(SCHEME)
    standalone = sg.make_splits(data.iloc[split.train], SCHEME, y="kind", groups="plot")
    assert to_lists(inner) == to_lists((split.train[a], split.train[b]) for a, b in standalone)
    assert (inner[0].roles.iloc[split.test] == "unused").all()
    nested = inner[0].resplit(sg.Holdout())[0]
    assert sorted([*nested.train, *nested.test]) == inner[0].train.tolist()
    assert_no_leak(nested, labels=[data["plot"]])


def test_resplit_of_bootstrap_keeps_duplicates_in_one_subset():
    for split in sg.make_splits(range(50), sg.Bootstrap(1))[0].resplit(sg.KFold(3)):
        assert_no_leak(split)


def test_leave_one_out_builds_splits_lazily():
    xy = np.random.default_rng(0).uniform(size=(100_000, 2))
    folds = sg.make_splits(xy, sg.Spatial(sg.LeaveOneOut(), buffer=0.01), geometry=xy)
    assert len(pickle.dumps(folds)) < 3 * xy.nbytes
    neighbors = np.flatnonzero(np.hypot(*(xy - xy[77_777]).T) <= 0.01)
    assert folds[77_777].buffered.tolist() == [row for row in neighbors if row != 77_777]
    assert "99,990 more" in repr(folds)


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data.set_axis(np.random.default_rng(0).permutation(len(data))),
        lambda data: data.set_axis(["same"] * len(data)),
        lambda data: data.convert_dtypes(),
        lambda data: data.astype(
            {"kind": "large_string[pyarrow]", "a": "double[pyarrow]", "plot": "int32[pyarrow]"}
        ),
        lambda data: data.astype(
            {"kind": pd.CategoricalDtype(["oak", "yew", "fir"]), "plot": "category"}
        ),
        lambda data: data.astype({"kind": object, "a": object, "plot": float}),
        lambda data: data.rename_geometry("site"),
        lambda data: data.set_index("plot"),
    ],
)
@pytest.mark.parametrize("y", ["kind", "a"])
def test_index_and_dtypes_do_not_affect_splits(transform, y):
    expected, actual = (
        sg.make_splits(data, SCHEME, y=y, groups="plot")
        for data in (make_plots(), transform(make_plots()))
    )
    assert to_lists(actual) == to_lists(expected)
    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), check_like=True)


def test_mutating_inputs_or_outputs_does_not_change_split():
    data = make_plots()
    y = data["kind"].to_numpy(object, copy=True)
    split = sg.make_splits(data, SCHEME, y=y)[0]
    before = split.test_data
    summary = split.summary()
    y.sort()
    data["a"] = data["a"].sort_values().to_numpy()
    for rows in (split.test, *split):
        rows[:] = 0
    pd.testing.assert_frame_equal(split.test_data, before)
    pd.testing.assert_frame_equal(split.summary(), summary)


def test_split_raises_for_other_rows():
    data = make_plots().set_axis(np.arange(240)[::-1])
    folds = sg.make_splits(data, sg.KFold(3))
    X = data[["a", "b"]]
    for valid_X in (X, X.to_numpy(), X.reset_index(drop=True), X * 2, data.geometry):
        assert to_lists(folds.split(valid_X)) == to_lists(folds)
    shuffled = data.sample(frac=1, random_state=0)
    for other, message in [
        (X[:-1], "239"),
        (shuffled[["a"]] * 2, "column 'a'"),
        ((shuffled[["a"]] * 2).set_axis(data.index), "column 'a'"),
        (np.exp(shuffled[["a"]]), "index"),
        (make_plots(480, seed=1)[240:][["a"]], "index"),
        (shuffled[["a"]].astype("float32").set_axis(data.index), "column 'a'"),
        (shuffled[["a"]].set_axis(data.index), "column 'a'"),
        (shuffled[["geometry"]].set_axis(data.index), "content"),
    ]:
        with pytest.raises(ValueError, match=message):
            folds.split(other)


def test_reordered_series_raises_for_every_argument():
    data = make_plots()
    permuted = data["plot"].sample(frac=1, random_state=0)
    for method, options in [
        (sg.KFold(3), {"y": permuted}),
        (sg.KFold(3), {"groups": permuted}),
        (sg.Grouped(sg.KFold(3), by=permuted), {}),
        (sg.Spatial(sg.KFold(3), blocks=permuted), {}),
        (sg.TimeHoldout(time=permuted), {}),
    ]:
        with pytest.raises(ValueError, match="another order"):
            sg.make_splits(data, method, **options)


def test_from_indices():
    folds = sg.Splits.from_indices(range(4), [([3, 0], [1]), (np.arange(4) > 1, [0, 2])])
    assert to_lists(folds) == [([0, 3], [1]), ([2, 3], [0, 2])]
    assert folds[0].roles.tolist() == ["train", "test", "unused", "train"]
    for pairs, message in [
        ([([1, 2], [4])], "made in R"),
        ([([], [1])], "empty"),
        ([], "No splits"),
    ]:
        with pytest.raises(ValueError, match=message):
            sg.Splits.from_indices(range(4), pairs)


def test_html_repr_escapes_user_text():
    data = make_plots().rename(columns={"plot": "<b>x"})
    html = sg.make_splits(data, sg.Spatial(sg.KFold(2), blocks="<b>x"))._repr_html_()
    assert "&lt;b&gt;x" in html
    assert "<b>x" not in html


@pytest.mark.parametrize(
    ("function", "method_name"), [(sg.make_splits, "KFold"), (sg.initial_split, "Holdout")]
)
def test_blocks_as_method_raise_with_the_correct_call(function, method_name):
    with pytest.raises(TypeError, match=rf"Spatial\({method_name}\(.*blocks=HexGrid"):
        function(range(9), sg.HexGrid("25 km"))
