"""One box of one track, and the anchor point that represents it."""

import math
from dataclasses import dataclass

from ovtr.errors import InputError

FrameSize = tuple[float, float]  # width, height in pixels; infinite where unknown
UNKNOWN_FRAME_SIZE = math.inf, math.inf

# The position of each anchor in a box, as fractions of its width and height.
ANCHORS = {
    "bottom": (0.5, 1.0),
    "center": (0.5, 0.5),
    "top": (0.5, 0.0),
    "left": (0.0, 0.5),
    "right": (1.0, 0.5),
}
MARGIN_RATIO = 0.2  # of a box's size
MIN_MARGIN = 4.0  # pixels
BORDER_DISTANCE = 1.5  # pixels from the frame's border within which a box is truncated by it


@dataclass(slots=True)
class Observation:
    frame: int
    time: float  # seconds
    track_id: int
    name: str
    x1: float
    y1: float
    x2: float
    y2: float
    is_discontinuous: bool = False  # the box jumped to here without motion of the object

    @property
    def width(self) -> float:
        return self.x2 - self.x1

    @property
    def height(self) -> float:
        return self.y2 - self.y1

    @property
    def size(self) -> float:
        """The square root of the box's area."""
        return math.sqrt((self.x2 - self.x1) * (self.y2 - self.y1))

    @property
    def center(self) -> complex:
        """x + iy, which gives vector arithmetic without the overhead of arrays."""
        return complex(self.x1 + self.x2, self.y1 + self.y2) / 2


@dataclass(slots=True)
class AnchorPoint:
    observation: Observation
    x: float
    y: float
    margin: float  # the hysteresis of lines and zones, in pixels


def validate_anchor(anchor: str) -> None:
    if anchor not in ANCHORS:
        raise InputError(f"anchor={anchor!r} is unknown; expected one of {', '.join(ANCHORS)}")


def compute_anchor_point(box: Observation, anchor: str, frame_size: FrameSize) -> AnchorPoint:
    """Return the `anchor` of `box`, clipped to the frame, with the box's hysteresis margin."""
    x_ratio, y_ratio = ANCHORS[anchor]
    x, y = box.x1 + x_ratio * (box.x2 - box.x1), box.y1 + y_ratio * (box.y2 - box.y1)
    if not (0 <= x <= frame_size[0] and 0 <= y <= frame_size[1]):
        x, y = min(max(x, 0), frame_size[0]), min(max(y, 0), frame_size[1])
    return AnchorPoint(box, x, y, max(MARGIN_RATIO * box.size, MIN_MARGIN))


def compute_iou(a: Observation, b: Observation, offset: complex = 0) -> float:
    """Return the IoU of `a`, translated by `offset`, and `b`."""
    width = min(a.x2 + offset.real, b.x2) - max(a.x1 + offset.real, b.x1)
    height = min(a.y2 + offset.imag, b.y2) - max(a.y1 + offset.imag, b.y1)
    if width <= 0 or height <= 0:
        return 0
    return width * height / (a.width * a.height + b.width * b.height - width * height)
