import pickle

import numpy as np
import pytest

import splitgeo as sg
from splitgeo.core.units import Units
from splitgeo.data.table import Table


@pytest.mark.parametrize("n_splits", [2, 7, 256, 300])
def test_row_folds_equal_the_rows_of_unit_folds(n_splits):
    groups = np.random.default_rng(0).integers(400, size=2000)
    units = Units.from_table(Table.from_data(groups[:, None], None, groups, None))
    method = sg.KFold(n_splits, n_repeats=2, assign="random")
    plan = pickle.loads(pickle.dumps(method.plan_units(units)))
    for actual, unit_fold in zip(plan, method.divide(units), strict=True):
        expected = np.flatnonzero(np.isin(units.of_row, unit_fold.test))
        assert np.array_equal(actual.test, expected)
