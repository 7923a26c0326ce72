import numpy as np
import pandas as pd
import pytest
import twinning
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import splitgeo as sg


def compute_by_brute_force(X, Y):
    return 2 * cdist(X, Y).mean() - cdist(X, X).mean() - cdist(Y, Y).mean()


@given(st.sampled_from([2, 64, 1100]), st.integers(1, 200), st.integers(1, 4))
def test_energy_distance_equals_its_definition(n, m, width):
    rng = np.random.default_rng(m)
    X = rng.random((n, width)) * 50
    Y = rng.random((m, width))
    rows = rng.integers(n, size=m)
    assert sg.energy_distance(X, Y, scale=False) == pytest.approx(compute_by_brute_force(X, Y))
    assert sg.energy_distance(X, Y) == pytest.approx(
        compute_by_brute_force(X / X.std(0), Y / X.std(0))
    )
    assert sg.energy_distance(X, rows) == pytest.approx(sg.energy_distance(X, X[rows]))


def test_energy_distance_equals_twinning_package_up_to_a_constant():
    X = np.random.default_rng(0).normal(size=(400, 3))
    scaled = X / X.std(axis=0)
    expected = twinning.energy(X, X[:50]) - cdist(scaled, scaled).mean()
    assert sg.energy_distance(X, X[:50]) == pytest.approx(expected)


def test_columns_match_by_name_and_categories_are_encoded():
    frame = pd.DataFrame({"ph": [1.0, 2, 1, 2], "soil": list("aabb")})
    assert sg.energy_distance(frame, frame[["soil", "ph"]][::-1]) == pytest.approx(0)
    coded = frame.assign(soil=[0, 0, 1, 1])
    assert sg.energy_distance(frame, frame[:2]) == pytest.approx(sg.energy_distance(coded, [0, 1]))


@pytest.mark.parametrize(
    ("subset", "message"),
    [(np.eye(2), "same columns"), ([0, 3], "outside"), (np.empty((0, 3)), "no rows")],
)
def test_invalid_input_raises(subset, message):
    with pytest.raises(sg.InputError, match=message):
        sg.energy_distance(np.eye(3), subset)


def test_positions_in_one_dimensional_data():
    values = np.random.default_rng(0).normal(size=50)
    rows = np.arange(0, 50, 5)
    assert sg.energy_distance(values, rows) == pytest.approx(
        sg.energy_distance(values, values[rows])
    )
    with pytest.raises(ValueError, match="values or row positions"):
        sg.energy_distance(np.arange(50) * 2, rows)
