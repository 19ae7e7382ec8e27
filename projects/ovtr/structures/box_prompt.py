"""The boxes that a user gives to select single objects for tracking."""

import math
import operator
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ovtr.errors import InputError

Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in the displayed frame's pixels

FORMAT = "NAME=X1,Y1,X2,Y2[@FRAME], as in cup=120,80,260,240@15"
MAX_NAME_LENGTH = 100  # characters
MAX_BOXES = 100
MIN_SIDE = 2  # pixels


@dataclass(frozen=True)
class BoxPrompt:
    """One object: its name, and its box in one frame."""

    name: str
    box: Box
    frame: int = 0  # counted from 0

    def __post_init__(self) -> None:
        x1, y1, x2, y2 = self.box
        if not 0 < len(self.name) <= MAX_NAME_LENGTH:
            raise InputError(
                f"a box needs a name of 1 to {MAX_NAME_LENGTH} characters: write {FORMAT}"
            )
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in self.name):
            raise InputError(f"the name {self.name!a} is not plain text")
        if not all(map(math.isfinite, self.box)) or x2 <= x1 or y2 <= y1:
            raise InputError(
                f"the box {self} is empty: give its top left and bottom right corners, "
                "not its width and height"
            )
        if min(x2 - x1, y2 - y1) < MIN_SIDE:
            raise InputError(
                f"the box {self} is under {MIN_SIDE} pixels a side: give pixels, not fractions"
            )
        if self.frame < 0:
            raise InputError(f"the box {self} has a negative frame; frames are counted from 0")

    def __str__(self) -> str:
        corners = ",".join(f"{value:g}" for value in self.box)
        return f"{self.name}={corners}" + (f"@{self.frame}" if self.frame else "")

    def clip_to_frame(self, width: int, height: int) -> "BoxPrompt":
        """Return the box clipped to the frame. Raises `InputError` if most of it lies outside."""
        x1, y1, x2, y2 = self.box
        left, top, right, bottom = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        if right - left < (x2 - x1) / 2 or bottom - top < (y2 - y1) / 2:
            raise InputError(
                f"the box {self} lies outside the frame of {width} x {height} pixels: "
                "give X1,Y1,X2,Y2 in the pixels of the video as it is displayed"
            )
        return replace(self, box=(left, top, right, bottom))


Boxes = str | Iterable[str | BoxPrompt] | Mapping[str, Sequence[Any]]


def read_boxes(boxes: Boxes | None) -> tuple[BoxPrompt, ...]:
    """Read `NAME=X1,Y1,X2,Y2[@FRAME]` strings, or a mapping from a name to a box or (box, frame).

    Each box is an individual of its own, also where two have one name.
    """
    if isinstance(boxes, Mapping):
        prompts = tuple(_convert_mapping_item(str(name), value) for name, value in boxes.items())
    else:
        items = [boxes] if isinstance(boxes, str) else () if boxes is None else boxes
        prompts = tuple(item if isinstance(item, BoxPrompt) else _parse_box(item) for item in items)
    if len(prompts) > MAX_BOXES:
        raise InputError(f"{len(prompts)} boxes are past the limit of {MAX_BOXES}: track by words")
    return prompts


def _parse_box(text: object) -> BoxPrompt:
    name, _, location = str(text).rpartition("=")
    corners, separator, frame = location.partition("@")
    try:
        x1, y1, x2, y2 = map(float, corners.strip(" []()").split(","))
        index = int(frame) if separator else 0
    except ValueError:
        raise InputError(f"cannot read the box {str(text)[:80]!r}: write {FORMAT}") from None
    return BoxPrompt(name.strip(), (x1, y1, x2, y2), index)


def _convert_mapping_item(name: str, value: Sequence[Any]) -> BoxPrompt:
    try:
        box, frame = value if len(value) == 2 else (value, 0)
        x1, y1, x2, y2 = map(float, box)
        index = operator.index(frame)
    except (TypeError, ValueError):
        raise InputError(
            f"cannot read the box of {name[:MAX_NAME_LENGTH]!r}: give (x1, y1, x2, y2) or "
            "((x1, y1, x2, y2), frame)"
        ) from None
    return BoxPrompt(name.strip(), (x1, y1, x2, y2), index)
