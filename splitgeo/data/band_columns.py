"""Recording which columns of a table came from rasters.

The names are stored in `DataFrame.attrs`, which survives selection of rows and columns.
"""

from collections.abc import Hashable, Iterable

import pandas as pd

from splitgeo.data.containers import Container, to_container

BANDS_ATTRIBUTE = "splitgeo_bands"


def record_band_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Add `names` to the frame's band columns, in place."""
    frame.attrs[BANDS_ATTRIBUTE] = [*list_band_columns(to_container(frame)), *names]


def list_band_columns(data: Container) -> list[Hashable]:
    """List the recorded band columns, which may since have been dropped."""
    if not isinstance(data.original, pd.DataFrame):
        return []
    return list(data.original.attrs.get(BANDS_ATTRIBUTE, ()))
