"""A scheme's behavior depends on its tags, not on its class name."""

import numpy as np
import pytest
from sklearn import clone, model_selection

import splitgeo as sg


class WalkForward(model_selection.TimeSeriesSplit):
    pass


class NotTimeSeries(model_selection.KFold):
    pass


def test_subclass_inherits_tags():
    rows = np.arange(24)
    groups = rows % 4
    for method in model_selection.TimeSeriesSplit(3), WalkForward(3):
        with pytest.raises(sg.InputError, match="orders rows by time"):
            sg.make_splits(rows, method, groups=groups)
        splits = sg.make_splits(rows, sg.SpaceTime(sg.KFold(2), method), groups=groups)
        assert all(train.max() < test.min() for train, test in splits)
    assert len(sg.make_splits(rows, NotTimeSeries(2), groups=groups)) == 2


def test_wrappers_combine_component_tags():
    method = sg.KFold(3, stratify=["soil"], random_state=7)
    space = sg.Spatial(method, blocks=sg.Clusters(4, features=["rain"]), coords=("e", "n"))
    facts = sg.SpaceTime(sg.Grouped(space, by="plot"), sg.TimeHoldout(time="year")).facts()
    assert (facts.follows_time, facts.keeps_groups, facts.seed) == (True, True, 7)
    assert sorted(facts.get_column_names()) == ["e", "n", "plot", "rain", "soil", "year"]
    assert facts.get_column_names("groups", "time") == ["plot", "year"]


@pytest.mark.parametrize("method", [sg.KFold(3), model_selection.KFold(3)])
def test_a_clone_shares_no_nested_splitter(method):
    scheme = sg.Grouped(sg.Spatial(method, blocks=sg.HexGrid("1 km")), by="plot")
    copy = clone(scheme)
    copy.method.method.n_splits = 5
    copy.method.blocks.size = "2 km"
    assert (method.n_splits, scheme.method.blocks.size) == (3, "1 km")


def test_saved_splits_preserve_tags(tmp_path):
    plots = sg.datasets.make_forest(90, n_visits=3)
    scheme = sg.Grouped(sg.SpaceTime(sg.KFold(2), sg.Grouped(sg.KFold(2), by="year")), by="plot_id")
    sg.make_splits(plots, scheme).to_file(tmp_path / "folds.parquet")
    facts = sg.read_splits(tmp_path / "folds.parquet")._state.facts
    assert (facts.separates_times, facts.follows_time) == (True, False)
