import numpy as np
import pandas as pd
import pytest

from splitgeo.data.locate import require_locations
from splitgeo.plotting.canvas import draw_value_map
from splitgeo.plotting.decision_charts import draw_models, draw_scales, draw_schemes
from splitgeo.plotting.diagnostic_charts import draw_fold_scores

SCORE = "neg_mean_absolute_error"


def test_negated_errors_are_drawn_as_positive():
    table = pd.DataFrame({"estimate": [-2, -3], "low": [-4, -5], "high": [-1, -2]})
    ax = draw_models(table, SCORE)
    assert (ax.get_xlabel(), list(ax.lines[0].get_xdata())) == ("Mean absolute error", [2, 3])
    assert sorted(ax.collections[0].get_segments()[0][:, 0]) == [1, 4]
    for ax in (
        draw_fold_scores([0, 1], np.array([-2, -3]), -2.5, SCORE, None),
        draw_schemes({"": {"a": (1, -2, -4, -1), "b": (9, -3, -5, -2)}}, None, SCORE, True),
        draw_scales(pd.DataFrame({SCORE: [-2, -3]}), [1, 9], True),
    ):
        assert (ax.get_ylabel(), list(ax.lines[0].get_ydata())) == ("Mean absolute error", [2, 3])
        assert ax.get_ylim()[0] > 0


@pytest.mark.parametrize(("scale", "expected"), [(1e9, "2,000,000,000"), (1e-7, "0.00000020")])
def test_ticks_have_no_exponent_or_offset(scale, expected):
    values = scale * np.array([1.5, 2, 2.5])
    xy = np.column_stack([values, values])
    ax = draw_value_map(require_locations(xy, xy), values, label="")
    chart = draw_fold_scores(range(3), values, values[1], "score", None)
    for axis in (ax.xaxis, ax.figure.axes[1].yaxis, chart.yaxis):
        axis.figure.draw_without_rendering()
        assert axis.get_offset_text().get_text() == ""
        assert expected.rstrip("0") in [
            text.get_text().rstrip("0") for text in axis.get_ticklabels()
        ]
