import html

import geopandas as gpd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import splitgeo as sg

LABEL = "<i>$a^$"
TABLE = pd.DataFrame(
    {
        "first": [LABEL] * 4 + ["total"] * 4,
        "second": [LABEL] * 3 + ["total"] * 5,
        "label": [LABEL] * 3 + ["total", LABEL] + ["total"] * 3,
        "height": np.arange(8.0) + 0.5,
        "predicted": np.arange(8.0) ** 1.1,
    }
)
POINTS = gpd.GeoDataFrame(TABLE, geometry=gpd.points_from_xy(range(8), [0, 1] * 4), crs=4326)
DESIGN = {"strata": "first", "stratum_areas": {LABEL: 9000, "total": 1000}}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_reports_show_the_estimates_and_keep_labels_as_text():
    assessment = sg.assess_map(TABLE, "label", "first", **DESIGN)
    low, high = assessment.areas.loc[LABEL, ["low", "high"]]
    for report in (repr(assessment), html.unescape(assessment._repr_html_())):
        assert f"7,000 ({low:,.0f} to {high:,.0f})" in report
        assert "0.6750" in report
        assert LABEL in report
    assert LABEL not in assessment._repr_html_()


def test_area_plot_shows_mapped_and_adjusted_areas():
    assessment = sg.assess_map(TABLE, "label", "first", **DESIGN)
    ax = assessment.plot()
    np.testing.assert_allclose(ax.lines[0].get_xdata(), [9000, 1000])
    np.testing.assert_allclose(ax.lines[1].get_xdata(), [7000, 3000])
    intervals = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(intervals, assessment.areas[["low", "high"]])


def test_matrix_plot_has_map_classes_in_rows():
    assessment = sg.assess_map(TABLE, "label", {"a": "first", "b": "second"}, **DESIGN)
    ax = assessment.plot("matrix", map_name="b")
    ax.figure.canvas.draw()  # LABEL is invalid mathtext.
    assert [text.get_text() for text in ax.texts] == ["67.50", "0", "2.50", "30.00"]


def test_error_map_counts_the_misclassified_units():
    ax = sg.assess_map(POINTS, "label", "first", **DESIGN).plot("errors")
    assert [text.get_text() for text in ax.get_legend().texts] == [
        "correct (6)",
        "misclassified (2)",
    ]


def test_continuous_map_plots_observed_against_mapped():
    assessment = sg.assess_map(POINTS, "height", "predicted", **DESIGN)
    points = assessment.plot().lines[0].get_xydata()
    np.testing.assert_allclose(np.sort(points, axis=0), TABLE[["predicted", "height"]])
    assert "rmse" in repr(assessment)
    with pytest.raises(sg.InputError, match="observed"):
        assessment.plot("areas")


def test_map_needs_locations():
    with pytest.raises(sg.InputError, match="no locations"):
        sg.assess_map(TABLE, "label", "first", **DESIGN).plot("sample")
