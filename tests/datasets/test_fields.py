import gstools
import numpy as np
import pytest

import splitgeo as sg
from splitgeo.datasets.fields import GaussianField


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        ("exponential", gstools.Exponential(dim=2, len_scale=20, rescale=3)),
        ("gaussian", gstools.Gaussian(dim=2, len_scale=20, rescale=3**0.5)),
        ("spherical", gstools.Spherical(dim=2, len_scale=20)),
    ],
)
def test_covariance_matches_gstools(model, reference):
    x, y = np.random.default_rng(0).uniform(0, 70, (2, 2000))
    lags = np.array([0, 3, 10, 20, 30])
    fields = (GaussianField(20, 100, model=model, random_state=seed) for seed in range(40))
    covariances = [
        [np.mean(field(x, y) * field(x + 0.6 * h, y + 0.8 * h)) for h in lags] for field in fields
    ]
    np.testing.assert_allclose(np.mean(covariances, axis=0), reference.covariance(lags), atol=0.08)


def test_opposite_edges_are_uncorrelated():
    y = np.linspace(0, 100, 200)
    fields = (GaussianField(30, 100, random_state=seed) for seed in range(30))
    assert abs(np.mean([field(0 * y, y) * field(0 * y + 100, y) for field in fields])) < 0.2


@pytest.mark.parametrize("correlation_range", [0.01, 1e6])
def test_any_range_has_a_grid_of_bounded_size(correlation_range):
    field = GaussianField(correlation_range, 100)
    assert len(field.grid) < 1200
    assert np.isfinite(field(np.array([0, 100]), np.array([100, 0]))).all()


def test_coordinates_outside_the_extent_raise():
    with pytest.raises(sg.InputError, match="between 0 and 100"):
        GaussianField(50, 100)(np.array([-1.0]), np.array([5.0]))
