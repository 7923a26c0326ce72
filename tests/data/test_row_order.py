"""Unrelated columns are never reported as a permutation, and permuted ones are."""

import numpy as np
import pandas as pd
import pytest

import splitgeo as sg


@pytest.mark.parametrize("nodata", [-3.4e38, -9999.0, 1e20])
def test_unrelated_columns_with_the_same_nodata_value_are_accepted(nodata):
    original, unrelated = np.random.default_rng(0).normal(size=(2, 200, 1))
    original[7] = nodata
    unrelated[7] = nodata
    splits = sg.make_splits(original, sg.KFold(3))
    assert len(list(splits.split(unrelated))) == 3
    with pytest.raises(sg.InputError, match="order"):
        splits.split(original[::-1])


def test_default_column_labels_do_not_identify_columns_with_equal_class_counts():
    rng = np.random.default_rng(0)
    original = pd.DataFrame(rng.permutation(200) % 2)
    unrelated = pd.DataFrame(rng.permutation(200) % 2)
    assert len(list(sg.make_splits(original, sg.KFold(3)).split(unrelated))) == 3
    splits = sg.make_splits(original.set_axis(["burned"], axis=1), sg.KFold(3))
    with pytest.raises(sg.InputError, match="order"):
        splits.split(unrelated.set_axis(["burned"], axis=1))
