"""Converts CVAT's shapes to axis-aligned boxes and COCO masks."""

from xml.etree.ElementTree import Element

import numpy as np

from ovtr.labels.masks import Mask, encode_mask
from ovtr.video.limits import validate_frame_size

SHAPE_TAGS = ("box", "ellipse", "polygon", "polyline", "points", "mask", "cuboid", "skeleton")


def is_visible(shape: Element) -> bool:
    return shape.get("outside", "0") == "0"


def compute_corners(shape: Element) -> np.ndarray:
    """Return [4] left, top, right and bottom of the axis-aligned box around `shape`."""
    points = _get_extreme_points(shape)
    if not np.isfinite(points).all():
        raise ValueError("it has a NaN or infinite coordinate")
    if shape.tag != "box" and not (len(points) and np.ptp(points, axis=0).all()):
        raise ValueError(f"its <{shape.tag}> spans no area, so no box can match it")
    return np.append(points.min(0), points.max(0))


def compute_rotated_size(width: float, height: float, degrees: float) -> np.ndarray:
    """Return [2] width and height of the axis-aligned box around a rotated box."""
    return _compute_abs_rotation(degrees) @ [width, height]


def extract_mask(shape: Element, width: int | None, height: int | None) -> Mask | None:
    """Return the mask of a polygon, or of a painted mask if the frame size is known."""
    if shape.tag == "polygon":
        return [_parse_points(shape).ravel().tolist()]
    if shape.tag != "mask" or not (width and height):
        return None
    left, top, columns, rows = _parse_attributes(shape, "left top width height").astype(int)
    runs = np.array(shape.attrib["rle"].split(","), int)  # row by row, within the mask's box
    if runs.sum() != rows * columns or min(left, top) < 0 or rows > height or columns > width:
        raise ValueError("its mask does not fit its box or the frame")
    validate_frame_size("the frame", width, height)
    pixels = np.zeros((height, width), bool)
    region = pixels[top : top + rows, left : left + columns]
    patch = np.repeat(np.arange(len(runs)) % 2, runs).reshape(rows, columns)
    region[:] = patch[: len(region), : region.shape[1]]
    return encode_mask(pixels)


def _get_extreme_points(shape: Element) -> np.ndarray:
    """Return [N, 2] points with the same extent as `shape`."""
    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        corners = _parse_attributes(shape, "xtl ytl xbr ybr").reshape(2, 2)
        if not degrees:
            return corners
        width, height = np.ptp(corners, axis=0)
        return corners.mean(0) + np.outer([-0.5, 0.5], compute_rotated_size(width, height, degrees))
    if shape.tag == "ellipse":
        radii = np.linalg.norm(
            _compute_abs_rotation(degrees) * _parse_attributes(shape, "rx ry"), axis=1
        )
        return _parse_attributes(shape, "cx cy") + np.outer([-1, 1], radii)
    if shape.tag == "mask":
        return _parse_attributes(shape, "left top width height").reshape(2, 2).cumsum(0)
    if shape.tag == "cuboid":
        keys = (corner + face for face in "12" for corner in ("tl", "bl", "tr", "br"))
        return np.array([_parse_attributes(shape, f"x{key} y{key}") for key in keys])
    joints = filter(is_visible, shape.iter("points")) if shape.tag == "skeleton" else [shape]
    return np.vstack([np.zeros((0, 2)), *map(_parse_points, joints)])


def _compute_abs_rotation(degrees: float) -> np.ndarray:
    """Return the absolute values of the [2, 2] rotation matrix."""
    cos, sin = np.abs([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]).round(12)
    return np.array([[cos, sin], [sin, cos]])


def _parse_attributes(shape: Element, keys: str) -> np.ndarray:
    return np.array([shape.attrib[key] for key in keys.split()], float)


def _parse_points(shape: Element) -> np.ndarray:
    return np.array(shape.attrib["points"].replace(";", ",").split(","), float).reshape(-1, 2)
