"""A DataFrame with a default chart."""

from typing import Any, ClassVar

import pandas as pd


class PlottableFrame(pd.DataFrame):
    """A DataFrame whose `plot()` or `plot(ax=ax)` draws a specific chart.

    Any other use of `plot` goes to pandas, and every derived table is a plain DataFrame.
    """

    _metadata: ClassVar[list[str]] = ["_chart_name", "_chart_arguments"]
    _chart_name: str
    _chart_arguments: tuple[object, ...]

    @classmethod
    def from_frame(cls, table: pd.DataFrame, chart_name: str, *arguments: object) -> PlottableFrame:
        """Attach the call `decision_charts.<chart_name>(table, *arguments, ax=ax)`.

        The function is stored by name, so that matplotlib is imported only by `plot()`.
        """
        frame = cls(table)
        frame._chart_name = chart_name
        frame._chart_arguments = arguments
        return frame

    @property
    def plot(self) -> _ChartAccessor:
        return _ChartAccessor(self)


class _ChartAccessor(pd.plotting.PlotAccessor):
    def __init__(self, frame: PlottableFrame) -> None:
        super().__init__(pd.DataFrame(frame))
        self._frame = frame

    def __call__(self, *args: Any, **options: Any) -> Any:
        if args or set(options) - {"ax"}:
            return super().__call__(*args, **options)
        from splitgeo.plotting import decision_charts

        draw_chart = getattr(decision_charts, self._frame._chart_name)
        return draw_chart(self._frame, *self._frame._chart_arguments, ax=options.get("ax"))
