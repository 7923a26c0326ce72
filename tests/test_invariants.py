"""Invariants of every splitter, alone and with blocks, groups and a buffer."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import clone, model_selection

import splitgeo as sg
from splitgeo.core.splitter import Splitter
from tests.brute_force import assert_no_leak, compute_planar_distances, make_plots, to_lists

pytestmark = pytest.mark.filterwarnings("ignore:The buffer of")

DATA = make_plots(360)
# Stands join neighboring plots, so that some straddle a block's edge.
DATA["stand"] = sg.SquareGrid("7 km").label(DATA)
DISTANCES = compute_planar_distances(DATA.geometry)
DOMAIN = (4.5e5, 4.95e6, 6.5e5, 5.15e6)
BLOCKS = sg.HexGrid("22 km")
FEATURES = ["a", "b"]

METHODS = {
    "Holdout": sg.Holdout(0.2, validation_size=0.2, n_repeats=2, stratify=True),
    "KFold": sg.KFold(3, n_repeats=2, stratify=True),
    "LeaveOneOut": sg.LeaveOneOut(),
    "Bootstrap": sg.Bootstrap(3, stratify=True),
    "MaxDissimilarity": sg.MaxDissimilarity(features=FEATURES, stratify=True),
    "KennardStone": sg.KennardStone(features="geometry"),
    "OptiSim": sg.OptiSim(features=[*FEATURES, "kind"], metric="gower"),
    "Twinning": sg.Twinning(features=FEATURES),
    "TwinningKFold": sg.TwinningKFold(3, features=FEATURES),
    "TimeHoldout": sg.TimeHoldout(time="year"),
    "TimeSlices": sg.TimeSlices(5, 2, time="year"),
    "NNDM": sg.NNDM(DOMAIN),
    "KNNDM": sg.KNNDM(DOMAIN, 3),
    "a scikit-learn splitter": model_selection.ShuffleSplit(2, test_size=0.2, random_state=0),
}
SPLITTERS = [
    *(
        method
        for name, method in METHODS.items()
        if isinstance(method, Splitter) and name != "KennardStone"
    ),
    sg.Grouped(sg.KFold(3), by="plot"),
    sg.Spatial(METHODS["KennardStone"], blocks=BLOCKS),
    sg.Spatial(sg.KFold(3), blocks=sg.Clusters(9), buffer="2 km", test_radius="1 km"),
    sg.Spatial(sg.KFold(2), blocks=sg.Checkerboard("20 km"), buffer="1 km", trim="test"),
    sg.Spatial(sg.Holdout(), blocks=sg.H3Grid("20 km")),
    sg.Spatial(sg.LeaveOneOut(), blocks=sg.Regions(BLOCKS.polygons(DATA))),
    sg.SpaceTime(sg.Spatial(sg.KFold(2), blocks=BLOCKS), sg.TimeHoldout(time="year")),
    sg.SpaceTime(sg.Spatial(sg.KFold(2), blocks=BLOCKS), sg.Grouped(sg.KFold(2), by="year")),
    # Each plot has at most three years, so many pairs of plot and year have no test rows.
    sg.Grouped(sg.SpaceTime(sg.KFold(40), sg.Grouped(sg.KFold(10), by="year")), by="plot"),
    sg.Spatial(sg.KFold(3, stratify=["kind", "a"]), blocks=BLOCKS),
    sg.Holdout(stratify=["kind", "a"]),
    sg.Spatial(sg.LeaveOneOut(focus=DATA["kind"].iloc[0]), buffer="2 km"),
    sg.KNNDM(DOMAIN, 3, stratify=True),
    sg.KNNDM(DOMAIN, test_size=0.2),
    sg.KNNDM(2 * DATA[FEATURES], 3, features=FEATURES),
    sg.NNDM(2 * DATA[FEATURES], features=FEATURES),
]
COMBINATIONS = list(itertools.product([False, True], repeat=3))


def is_unsupported(name, blocks, groups, buffer):
    if name.startswith("Time"):
        return blocks or groups
    return "NNDM" in name and (blocks or buffer)


def test_every_public_splitter_is_tested():
    public = {getattr(sg, name) for name in sg.__all__}
    classes = {item for item in public if isinstance(item, type) and issubclass(item, Splitter)}
    assert classes - {sg.Splitter, sg.Method} <= {
        type(splitter) for splitter in [*SPLITTERS, *METHODS.values()]
    }


@pytest.mark.parametrize("splitter", SPLITTERS, ids=lambda splitter: repr(splitter)[:50])
def test_splitter_invariants(splitter, tmp_path):
    data = DATA.copy()
    y = DATA["kind"]
    pairs = to_lists(splitter.split(data, y))
    folds = sg.make_splits(data, splitter, y="kind")
    assert splitter.get_n_splits(data, y) == len(pairs) == len(folds)
    for copy in (splitter, clone(splitter), pickle.loads(pickle.dumps(splitter))):
        assert to_lists(copy.split(data, y)) == pairs
        assert repr(copy) == repr(splitter)
    assert repr(splitter).startswith(f"{type(splitter).__name__}(")
    assert to_lists(folds) == to_lists(pickle.loads(pickle.dumps(folds))) == pairs
    folds.to_file(tmp_path / "folds.parquet")
    assert list(sg.read_splits(tmp_path / "folds.parquet")) == list(folds)
    for split, (_, row) in zip(folds[:5], folds[:5].summary().iterrows(), strict=True):
        assert_no_leak(split)
        counts = split.roles.value_counts()
        assert counts.sum() == len(data)
        assert counts["train"] == len(np.unique(split.train))
        assert counts.drop("train").to_dict() == row[counts.index.drop("train")].to_dict()
    pd.testing.assert_frame_equal(data, DATA)


@pytest.mark.parametrize("wrapper", [lambda scheme: scheme, sg.Grouped], ids=["bare", "Grouped"])
@pytest.mark.parametrize("splitter", SPLITTERS, ids=lambda splitter: repr(splitter)[:50])
def test_known_n_splits_equals_the_generated_count(splitter, wrapper):
    groups = DATA["plot"] if splitter.facts().keeps_groups else None
    scheme = splitter if groups is None else wrapper(splitter)
    split_count = len(list(scheme.split(DATA, DATA["kind"], groups)))
    assert scheme.known_n_splits() in (None, split_count)
    assert scheme.get_n_splits(DATA, DATA["kind"], groups) == split_count


def test_staggered_panels_count_only_the_pairs_with_test_rows():
    plot = np.repeat(np.arange(6), 2)
    visits = pd.DataFrame({"plot": plot, "year": plot % 2 + np.tile([0, 2], 6)})
    scheme = sg.Grouped(sg.SpaceTime(sg.KFold(6), sg.Grouped(sg.KFold(4), by="year")), by="plot")
    assert scheme.get_n_splits(visits) == len(list(scheme.split(visits))) == 12


SPATIAL_SCHEMES = {
    "grid": lambda data: sg.Spatial(sg.KFold(3), blocks=BLOCKS),
    "validation": lambda data: sg.Spatial(sg.Holdout(validation_size=0.2), blocks=BLOCKS),
    "bootstrap": lambda data: sg.Spatial(sg.Bootstrap(2), blocks=BLOCKS),
    "column": lambda data: sg.Spatial(sg.LeaveOneOut(), blocks="year"),
    "features": lambda data: sg.Spatial(sg.KFold(5), blocks=sg.Clusters(15, features=FEATURES)),
    "buffer": lambda data: sg.Spatial(sg.KFold(5), buffer=0),
    "test_radius": lambda data: sg.Spatial(sg.KFold(5), test_radius="2 km"),
    "KNNDM": lambda data: sg.KNNDM(DOMAIN, 3),
    "NNDM": lambda data: sg.NNDM(DOMAIN),
    "NNDM of features": lambda data: sg.NNDM(2 * DATA[FEATURES], features=FEATURES),
    "map": lambda data: sg.recommend(data, goal="map"),
    "transfer": lambda data: sg.recommend(data, goal="transfer"),
}


@pytest.mark.filterwarnings("ignore:Dropping the rows")
@pytest.mark.parametrize("rows", ["visits", "shapes", "groups that separate visits"])
@pytest.mark.parametrize("name", SPATIAL_SCHEMES)
def test_no_default_of_a_spatial_scheme_leaks(name, rows):
    data = DATA[:150]
    groups = np.arange(len(data)) if rows.startswith("groups") else None
    if rows == "shapes":
        data = data.set_geometry(data.buffer(1500 + 10 * np.arange(len(data)), cap_style="square"))
    folds = sg.make_splits(data, SPATIAL_SCHEMES[name](data), groups=groups)
    assert sg.audit(folds).leaks == []
    distances = compute_planar_distances(data.geometry)
    for split in folds:
        assert_no_leak(split, distances, 0)


@pytest.mark.parametrize("options", [{"buffer": 0}, {"test_radius": 1}])
def test_visits_are_assigned_together_and_none_is_dropped(options):
    for split in sg.make_splits(DATA, sg.Spatial(sg.KFold(4), **options)):
        assert (len(split.train), len(split.test)) == (270, 90)
        assert_no_leak(split, labels=[DATA["plot"]])


@pytest.mark.parametrize(("blocks", "groups", "buffer"), COMBINATIONS)
@pytest.mark.parametrize("name", METHODS)
def test_each_combination_is_leak_free_or_raises(name, blocks, groups, buffer):
    def build_splits():
        scheme = METHODS[name]
        if blocks or buffer:
            scheme = sg.Spatial(
                scheme, blocks=BLOCKS if blocks else None, buffer=1500 if buffer else None
            )
        return sg.make_splits(DATA, scheme, y="kind", groups="stand" if groups else None)

    if is_unsupported(name, blocks, groups, buffer):
        with pytest.raises(sg.InputError, match="SpaceTime|cannot wrap"):
            build_splits()
        return
    labels = []
    if groups:
        labels.append(DATA["stand"])
    if name.startswith("Time"):
        labels.append(DATA["year"])
    if blocks:
        block = pd.Series(BLOCKS.label(DATA))
        if groups:
            block = block.groupby(DATA["stand"]).transform(lambda values: values.mode()[0])
        labels.append(block)
    for split in build_splits():
        assert_no_leak(split, DISTANCES, 1500 if buffer else None, labels)


@pytest.mark.parametrize("name", METHODS)
def test_manual_lists_the_supported_combinations(name):
    page = (Path(__file__).parents[1] / "docs" / "methods.md").read_text(encoding="utf-8")
    cells = ["error" if is_unsupported(name, *options) else "yes" for options in COMBINATIONS]
    assert f"| {name} | {' | '.join(cells)} |" in page.replace("`", "")
