"""Parses the form's lines, zones and boxes into the shapes that the page draws."""

import math
from dataclasses import dataclass, field

from ovtr.analytics.regions import (
    compute_arrow,
    get_region_color,
    parse_regions,
    validate_region_in_frame,
)
from ovtr.app.settings import Settings
from ovtr.errors import InputError
from ovtr.structures.box_prompt import read_boxes

ARROW_RATIO = 1 / 18  # of the square root of the frame's area


@dataclass(frozen=True)
class Shape:
    field_name: str  # lines, zones or boxes
    row_index: int  # in that field's text
    name: str
    points: list[list[float]]
    color: tuple[int, int, int] = (255, 255, 255)
    arrow: list[list[float]] = field(default_factory=list)  # of a line
    frame_index: int | None = None  # of a box


def parse_shapes(settings: Settings, size: tuple[int, int]) -> tuple[list[Shape], list[str]]:
    """Return the shapes of the valid rows, and an error message for each other row."""
    shapes, errors = list[Shape](), list[str]()
    valid_rows: dict[str, list[str]] = dict(lines=[], zones=[], boxes=[])
    for field_name, rows in valid_rows.items():
        for row_index, row in enumerate(getattr(settings, field_name).split("\n")):
            if not row.strip():
                continue
            rows.append(row.strip())
            try:
                shapes.append(_parse_last_row(valid_rows, field_name, row_index, size))
            except InputError as error:
                rows.pop()
                errors.append(f"{field_name.capitalize()}, row {row_index + 1}: {error}")
    return shapes, errors


def _parse_last_row(
    rows: dict[str, list[str]], field_name: str, row_index: int, size: tuple[int, int]
) -> Shape:
    """The earlier rows are parsed too, since they determine default names and duplicates."""
    if field_name == "boxes":
        prompt = read_boxes(rows["boxes"])[-1].clip_to_frame(*size)
        corners = [list(prompt.box[:2]), list(prompt.box[2:])]
        return Shape(field_name, row_index, prompt.name, corners, frame_index=prompt.frame)
    *previous_regions, region = parse_regions(rows["lines"], rows["zones"])
    validate_region_in_frame(region, size)
    arrow_length = ARROW_RATIO * math.sqrt(math.prod(size))
    arrow = [] if region.is_zone else compute_arrow(region, arrow_length).tolist()
    color = get_region_color(len(previous_regions))
    return Shape(field_name, row_index, region.name, region.points.tolist(), color, arrow)
