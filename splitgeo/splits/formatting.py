"""Text and HTML reprs of splits, and the report layout that other results share."""

import html

import pandas as pd

from splitgeo.base.errors import format_count
from splitgeo.base.messages import Message, Option, join_messages
from splitgeo.split_state import SplitDescription
from splitgeo.splits.summary import drop_share_columns

MAX_SPLITS_SHOWN = 10


def format_text_report(
    title: str, fields: list[tuple[str, str]], table: str, footnotes: list[str]
) -> str:
    """Render a title, (name, value) fields, a table and footnotes, retaining `Option` values."""
    width = max(len(name) for name, _ in fields)
    lines = [Message(t"  {name.ljust(width)}  {value}") for name, value in fields]
    return join_messages([title, *lines, "", table, *footnotes], "\n")


def format_html_report(
    title: str, fields: list[tuple[str, str]], table: str, footnotes: list[str]
) -> str:
    """Render the same report as HTML. The values of `fields` are escaped; `table` is HTML."""
    lines = "".join(f"<br><i>{name}:</i> {html.escape(value)}" for name, value in fields)
    # These CSS classes stop MathJax from interpreting a dollar sign in a column name.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{title}</b>{lines}</p>'
        f"{table}{''.join(footnotes)}</div>"
    )


def format_truncation_note(n_splits: int, member: str) -> list[str]:
    """Return a footnote that points to `member` if `n_splits > MAX_SPLITS_SHOWN`."""
    hidden_count = n_splits - MAX_SPLITS_SHOWN
    if hidden_count <= 0:
        return []
    python_hint = Option("", python=f"; {member} lists them all")
    return [Message(t"... and {hidden_count:,} more{python_hint}")]


def list_scheme_fields(description: SplitDescription) -> list[tuple[str, str]]:
    """List the (name, value) fields that describe a scheme in the repr of its splits."""
    layout = description.layout
    fields = [("scheme", description.scheme)]
    if layout.blocking is not None:
        blocks = str(layout.blocking)
        if layout.blocking.n_strays:
            moved_rows = format_count(layout.blocking.n_strays, "row")
            blocks += f"; {moved_rows} went with their group to another"
        fields.append(("blocks", blocks))
    elif not description.units_are_rows:
        fields.append(("groups", f"{description.unit_count:,}"))
    if description.strata is not None:
        fields.append(("strata", description.strata.description))

    locations = description.locations
    if locations is not None:
        if layout.test_radius is not None:
            fields.append(("test radius", locations.format(layout.test_radius)))
        if layout.buffer is not None:
            subset = "training" if layout.trim == "train" else "test"
            buffer = locations.format(layout.buffer)
            fields.append(("buffer", f"{buffer}, taken from the {subset} rows"))
        if description.is_spatial:
            fields.append(("distance", locations.describe_distance()))
    return fields + [("note", note) for note in description.notes]


def format_role_table(role_table: pd.DataFrame) -> pd.DataFrame:
    """Convert the output of `build_role_table` to strings, omitting roles without rows."""
    role_table = role_table.reset_index()
    optional_roles = ("validation", "buffered", "unused")
    empty_roles = [role for role in optional_roles if not role_table[role].any()]
    formatted = drop_share_columns(role_table).drop(columns=empty_roles).map("{:,}".format)
    formatted["test share"] = role_table["test_share"].map("{:.1%}".format)
    return formatted
