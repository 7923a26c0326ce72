"""The text and HTML reports of a map assessment."""

import html
from typing import TYPE_CHECKING

import pandas as pd

from splitgeo.base.messages import Message, join_messages
from splitgeo.base.number_format import count_decimals, format_decimals, format_interval
from splitgeo.splits.formatting import format_html_report, format_text_report

if TYPE_CHECKING:
    from splitgeo.survey.result import MapAssessment

TITLE = "Map accuracy assessment"
LINE_WIDTH = 100


def format_text(assessment: MapAssessment) -> str:
    """Render `assessment` for a terminal."""
    sections = [
        f"{caption}\n{table.to_string(line_width=LINE_WIDTH)}"
        for caption, table in _build_tables(assessment).items()
    ]
    notes = [Message(t"Note: {note}") for note in assessment.notes]
    footnotes = ["", join_messages(notes, "\n")] if notes else []
    return format_text_report(TITLE, _list_fields(assessment), "\n\n".join(sections), footnotes)


def format_html(assessment: MapAssessment) -> str:
    """Render `assessment` as an HTML fragment, with all labels escaped."""
    sections = [
        f"<p><b>{html.escape(caption)}</b></p>{table.to_html(border=0)}"
        for caption, table in _build_tables(assessment).items()
    ]
    footnotes = [f"<p><i>Note:</i> {html.escape(note)}</p>" for note in assessment.notes]
    return format_html_report(TITLE, _list_fields(assessment), "".join(sections), footnotes)


def _list_fields(assessment: MapAssessment) -> list[tuple[str, str]]:
    level = f"{100 * assessment.level:g}%"
    return [
        ("design", assessment.design),
        ("intervals", f"{level} confidence ({assessment.interval}), in parentheses"),
    ]


def _build_tables(assessment: MapAssessment) -> dict[str, pd.DataFrame]:
    """Return the report's tables of strings, by caption."""
    tables = {"Overall": _format_scores(assessment.scores)}
    if assessment.differences is not None:
        tables["Paired differences between maps"] = _format_scores(assessment.differences)
    if assessment.areas is None:
        return tables
    unit_suffix = f" ({assessment.area_unit})" if assessment.area_unit else ""
    tables[f"Area{unit_suffix}"] = _format_areas(assessment)
    accuracies = {"user's": assessment.users_accuracy, "producer's": assessment.producers_accuracy}
    tables["Accuracy by class"] = pd.DataFrame(
        {
            name: _format_intervals(table, 3)
            for name, table in accuracies.items()
            if table is not None
        }
    )
    for name, matrix in assessment._get_error_matrices().items():
        subject = "" if name is None else f" of {name}"
        tables[f"Error matrix{subject} (proportions of area)"] = _format_error_matrix(matrix)
    return tables


def _format_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Format each row to two significant digits of its standard error, or at least 3 decimals."""
    rows = []
    for estimate, error, low, high in scores[["estimate", "standard_error", "low", "high"]].values:
        decimals = count_decimals(error, 2) if error > 0 else 3
        if abs(estimate) <= 1 and not error > 1:
            decimals = max(decimals, 3)
        rows.append(
            (format_interval(estimate, low, high, decimals), format_decimals(error, decimals))
        )
    return pd.DataFrame(rows, scores.index, ["estimate", "standard error"])


def _format_areas(assessment: MapAssessment) -> pd.DataFrame:
    areas = assessment.areas
    assert areas is not None
    decimals = count_decimals(areas["estimate"].sum(), 5)
    mapped_areas = assessment._get_mapped_areas()
    table = mapped_areas.map(format_decimals, decimals=decimals)
    table["adjusted"] = _format_intervals(areas, decimals)
    table["standard error"] = areas["standard_error"].map(lambda x: format_decimals(x, decimals))
    return table


def _format_error_matrix(matrix: pd.DataFrame) -> pd.DataFrame:
    # Concatenation keeps a class that is itself named "total".
    table = pd.concat([matrix, matrix.sum(axis=1).rename("total")], axis=1)
    table = pd.concat([table, table.sum().to_frame("total").T])
    table = table.map(lambda value: "0" if value == 0 else f"{value:.4f}")
    return table.rename_axis(index="map", columns="reference")


def _format_intervals(table: pd.DataFrame, decimals: int) -> pd.Series:
    rows = table[["estimate", "low", "high"]].to_numpy()
    texts = [format_interval(estimate, low, high, decimals) for estimate, low, high in rows]
    return pd.Series(texts, table.index)
