"""Lines and zones: parsing, validation, and fitting to the frame's borders."""

import collections
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike

from ovtr.analytics.observations import FrameSize
from ovtr.errors import InputError
from ovtr.visualization.annotator import truncate_text

BORDER_RATIO = 0.02  # of the frame's side: a point this near a border is meant to be on it
MAX_COORDINATE = 1e7
REGION_COLORS = (255, 214, 0), (0, 229, 255), (255, 92, 170), (118, 255, 3), (255, 145, 0)

# Option values (`NAME=X1,Y1,...`), or points by name.
RegionSpecs = str | Iterable[str] | Mapping[str, ArrayLike]

_EXPECTED_FORMS = {
    "line": "NAME=X1,Y1,X2,Y2 in pixels, such as door=320,0,320,480",
    "zone": "NAME= and three or more corners in pixels, such as till=0,0,200,0,200,100,0,100",
}


@dataclass(frozen=True, eq=False)
class Region:
    name: str
    points: np.ndarray  # [P, 2] x and y in the frame's pixels: a line's ends, or a zone's corners

    @property
    def is_zone(self) -> bool:
        return len(self.points) > 2

    def __str__(self) -> str:
        coordinates = ",".join(f"{value:g}" for value in self.points.flat)
        return truncate_text(f"{'zone' if self.is_zone else 'line'} {self.name}={coordinates}", 100)


def parse_regions(lines: RegionSpecs, zones: RegionSpecs) -> list[Region]:
    """Return the lines, then the zones. Unnamed ones are called line1, zone1 and so on."""
    regions = [
        _parse_region(region_type, text, f"{region_type}{index}")
        for region_type, specs in (("line", lines), ("zone", zones))
        for index, text in enumerate(_format_specs(specs), 1)
    ]
    for name, count in collections.Counter(region.name for region in regions).most_common(1):
        if count > 1:
            raise InputError(f"{count} lines or zones are named {name}; expected distinct names")
    return regions


def parse_numbers(text: str) -> list[float]:
    """Return the numbers in `text`, with any brackets and separators; [] if it has other text."""
    tokens = re.findall(r"[^\s,;()\[\]]+", unicodedata.normalize("NFKC", text))
    try:
        numbers = [float(token) for token in tokens]
    except ValueError:
        return []
    return numbers if all(abs(number) <= MAX_COORDINATE for number in numbers) else []


def validate_region_in_frame(region: Region, frame_size: FrameSize) -> None:
    """Raise InputError if no part of `region` lies in a frame of `frame_size`."""
    frame = shapely.box(0, 0, *np.minimum(frame_size, MAX_COORDINATE))
    if not frame.intersects(
        (shapely.Polygon if region.is_zone else shapely.LineString)(region.points)
    ):
        size = " of {:g} x {:g}".format(*frame_size) if math.isfinite(sum(frame_size)) else ""
        raise InputError(f"{region} lies outside the frame{size}; expected the frame's pixels")


def extend_to_borders(region: Region, frame_size: FrameSize) -> Region:
    """Return `region`, extended to the borders of the frame that it almost reaches.

    The anchors of truncated boxes lie on the border, so they would otherwise pass around it.
    """
    size = np.array(frame_size, float)
    tolerance = np.where(np.isfinite(size), BORDER_RATIO * size, 0).clip(min=1)
    # Where the size is unknown, the region's lowest pixel row may be the frame's last.
    size[1] = size[1] if math.isfinite(size[1]) else region.points[:, 1].max() + 1
    borders = np.where(region.points > size / 2, size, 0)
    is_near = abs(region.points - borders) <= tolerance
    extend = _extend_zone if region.is_zone else _extend_line
    return Region(region.name, extend(region.points, np.where(is_near, borders, region.points)))


def get_region_color(index: int) -> tuple[int, int, int]:
    return REGION_COLORS[index % len(REGION_COLORS)]


def compute_arrow(line: Region, length: float) -> np.ndarray:
    """Return a [5, 2] polyline from the middle of `line` in the direction that counts as `in`."""
    along = (line.points[1] - line.points[0]) * length / math.dist(*line.points)
    right, middle = np.array([-along[1], along[0]]), line.points.mean(0)
    tip, base = middle + right, middle + 0.65 * right
    return np.array([middle, tip, base + 0.25 * along, tip, base - 0.25 * along])


def _extend_zone(points: np.ndarray, snapped_points: np.ndarray) -> np.ndarray:
    """Apply each snap that enlarges the polygon, so that a thin zone does not collapse."""
    for index in map(tuple, np.argwhere(points != snapped_points)):
        candidate = points.copy()
        candidate[index] = snapped_points[index]
        polygon = shapely.Polygon(candidate)
        if polygon.is_valid and polygon.area > shapely.Polygon(points).area:
            points = candidate
    return points


def _extend_line(points: np.ndarray, snapped_points: np.ndarray) -> np.ndarray:
    """Lengthen the line in its own direction, at each end that points at a nearby border."""
    directions = (points - points[::-1]) / math.dist(*points)  # [2, 2] outward unit vectors
    is_pointing = abs(directions) > 0.2
    lengths = (snapped_points - points) / np.where(is_pointing, directions, np.inf)
    return points + directions * (lengths.max(1, keepdims=True).clip(min=0) + 1e-6)


def _format_specs(specs: RegionSpecs) -> Iterable[str]:
    if isinstance(specs, Mapping):
        return [f"{name}={np.asarray(points, object).tolist()}" for name, points in specs.items()]
    return [specs] if isinstance(specs, str) else map(str, specs)


def _parse_region(region_type: str, text: str, default_name: str) -> Region:
    name, _, coordinates = text.rpartition("=" if "=" in text else ":")
    numbers = parse_numbers(coordinates)
    has_point_count = len(numbers) == 4 if region_type == "line" else len(numbers) >= 6
    has_several_regions = re.search(r"=\W*\d+\W+\d|\n", name.strip())
    if has_several_regions or len(numbers) % 2 or not has_point_count:
        raise InputError(
            f"{region_type} {truncate_text(text, 80)!r} is invalid; "
            f"expected one {_EXPECTED_FORMS[region_type]}"
        )
    region = Region(name.strip() or default_name, np.reshape(numbers, (-1, 2)))
    if not region.is_zone and (region.points[0] == region.points[1]).all():
        raise InputError(f"{region} has no length; expected two different points")
    if abs(region.points).max() <= 1:
        raise InputError(f"{region} is in fractions of the frame; expected pixels")
    if region.is_zone and not shapely.Polygon(region.points).is_valid:
        raise InputError(
            f"{region} has no area, or its edges cross; expected its corners in order around it"
        )
    return region
