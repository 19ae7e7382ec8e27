"""The interface of every input."""

import math
from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction

from ovtr.errors import InputError
from ovtr.video.addresses import get_stem, redact_address
from ovtr.video.frames import Frame

DEFAULT_FPS = 30  # for frames whose times are unknown
MIN_FPS, MAX_FPS = 0.001, 10000
TIME_TOLERANCE = 1e-4  # seconds; absorbs the rounding of time stamps


class CorruptInputError(InputError):
    """Raised after the last frame that could be decoded."""


class Source:
    """A validated input. Iterating over it yields its frames from `start_time` to `end_time`."""

    fps: Fraction  # the average frame rate
    size: tuple[int, int]  # width and height of the first frame
    length: int | None = None  # the whole input's frame count, if its header states one
    is_timed = True  # False if the frame times are assumed, as for a plain image directory
    is_retimed = False  # the frame times come from an `fps` argument
    is_sparse = False  # separate images, each of which should be a key frame
    is_replayable = True  # False if the frames can be read only once
    is_live = False
    start_time, end_time = 0.0, math.inf  # seconds; the end is exclusive
    start_index = 0  # of the first frame at or after `start_time`

    def __init__(self, address: str) -> None:
        self._address = address  # may contain credentials
        self.name, self.stem = redact_address(address), get_stem(address)

    def __iter__(self) -> Iterator[Frame]:
        for frame in self._read_frames():
            if frame.time >= self.end_time - TIME_TOLERANCE:
                return
            if frame.time >= self.start_time - TIME_TOLERANCE:
                yield frame

    def select_range(self, start_time: float = 0.0, end_time: float = math.inf) -> None:
        """Restrict iteration to a time range. Frames keep their indices and times."""
        if not self.is_replayable:
            raise InputError(f"{self.name} is a live input; --start and --end expect a file")
        self.start_time, self.end_time = start_time, end_time
        if (first_frame := next(iter(self), None)) is None:
            end = f" to {end_time:g} s" if math.isfinite(end_time) else " on"
            duration = f"; it lasts {self.length / self.fps:.2f} s" if self.length else ""
            raise InputError(f"{self.name} has no frame from {start_time:g} s{end}{duration}")
        self.start_index = first_frame.index

    def estimate_frame_count(self) -> int | None:
        """Return the approximate number of frames in the selected range, if it is known."""
        stop_index = min(self.length or math.inf, self.end_time * self.fps)
        return max(1, round(stop_index) - self.start_index) if math.isfinite(stop_index) else None

    def get_clock_time(self, time: float) -> datetime | None:
        """Return the UTC time at which a live input received the frame at `time`, else None."""
        return None

    def _read_frames(self) -> Iterator[Frame]:
        """Yield the frames in order. Those before `start_time` may be left out."""
        raise NotImplementedError


def as_frame_rate(fps: float | Fraction) -> Fraction:
    """Return `fps` as a fraction that containers accept, such as 30000/1001."""
    return Fraction(max(fps, MIN_FPS)).limit_denominator(1001)
