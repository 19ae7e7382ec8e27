"""What counting reports: events, and each region's running totals."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Event:
    """One crossing of a line, which starts and ends at once, or one visit to a zone."""

    region: str
    type: Literal["in", "out", "visit"]
    id: int  # of the track, at the event's start
    name: str
    start: float  # seconds
    end: float
    start_frame: int
    end_frame: int  # of a visit: the first frame after it
    is_ongoing: bool = False  # a visit that lasts to the last frame, and so has no `out`

    @property
    def dwell(self) -> float:
        return round(self.end - self.start, 4)

    @property
    def is_in(self) -> bool:
        return self.type != "out"

    @property
    def is_out(self) -> bool:
        return self.type != "in" and not self.is_ongoing


@dataclass(slots=True)
class Totals:
    """For a zone, `in_count - out_count` objects are inside."""

    in_count: int = 0
    out_count: int = 0
