import numpy as np
import pytest

import splitgeo as sg
from splitgeo.core.draws import BootstrapDraws


def test_in_bag_fraction_is_about_0_632():
    summary = sg.make_splits(range(2000), sg.Bootstrap(30)).summary()
    assert set(summary["train"]) == {2000}
    assert summary["train_share"].mean() == pytest.approx(0.632, abs=0.005)
    np.testing.assert_allclose(summary["train_share"] + summary["test_share"], 1)


def test_strata_keep_their_counts():
    y = np.repeat(["a", "b", "c"], [1, 9, 40])
    for train, _ in sg.Bootstrap(stratify=True).split(y, y):
        assert sorted(y[train]) == list(y)


def test_groups_with_the_same_mode_cannot_be_stratified():
    with pytest.raises(ValueError, match="single stratum"):
        sg.Bootstrap(stratify=True).split(range(30), np.arange(30) == 0, np.arange(30) // 5)


def test_groups_are_drawn_whole():
    groups = np.repeat(np.arange(8), np.arange(1, 9))
    for train, test in sg.Bootstrap().split(groups, groups=groups):
        row_counts = np.bincount(train, minlength=len(groups))
        group_counts = row_counts[np.unique(groups, return_index=True)[1]]
        assert (row_counts == group_counts[groups]).all()
        assert group_counts.sum() == 8
        assert test.tolist() == np.flatnonzero(row_counts == 0).tolist()


def test_resample_with_an_empty_test_set_is_redrawn():
    assert {len(test) for _, test in sg.Bootstrap(50).split(range(2))} == {1}
    with pytest.raises(ValueError, match="single row"):
        sg.Bootstrap(stratify=True).split(range(2), ["a", "b"])


def test_draws_used_by_saved_files_are_unchanged():
    # The Mersenne Twister's first numbers for seed 0 are .549, .715, .603, .545 and .424.
    assert BootstrapDraws(np.zeros(5, dtype=int), np.array([0])).draw_counts(0).tolist() == [
        0,
        0,
        3,
        2,
        0,
    ]
