import numpy as np
import pandas as pd
import pytest

import splitgeo as sg
from splitgeo.diagnostics.dissimilarity import estimate_applicable_fractions


@pytest.mark.parametrize(
    ("row_count", "scheme", "tolerance"),
    [
        (400, sg.KFold(5), 0),
        (400, sg.Bootstrap(25), 0),
        (4000, sg.Holdout(0.1), 0),
        (8000, sg.KFold(5), 0.03),
    ],
)
def test_estimated_fraction_agrees_with_applicability(row_count, scheme, tolerance):
    rng = np.random.default_rng(0)
    train = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    new = pd.DataFrame(rng.normal(0.5, 1.3, (1000, 3)), columns=list("abc"))
    splits = sg.make_splits(train, scheme)
    expected = sg.applicability(train, new, cv=splits).inside.mean()
    (fraction,) = estimate_applicable_fractions(
        train, [splits._state], np.arange(row_count), new, np.zeros(len(new), dtype=bool)
    )
    assert 0.3 < expected < 0.9
    assert fraction == pytest.approx(expected, abs=tolerance)
