"""The resolved geometry of a spatial scheme, for summaries, maps and saved files."""

from dataclasses import dataclass

from splitgeo.core.blocking import Blocking
from splitgeo.geo.locations import Locations


@dataclass(frozen=True, eq=False)
class SpatialLayout:
    """A scheme's locations, blocks and lengths (in meters, or coordinate units with no CRS).

    With `overlap` there is no buffer, but rows that overlap another subset are dropped.
    """

    locations: Locations | None
    blocking: Blocking | None = None
    buffer: float | None = None
    test_radius: float | None = None
    trim: str = "train"
    overlap: bool = False
