"""Selects and crops the best box of each track."""

import numpy as np
from PIL import Image

CROP_MARGIN_RATIO = 0.1  # of the box's size, on each side
BORDER_PIXELS = 2  # a box this close to the frame's border is probably truncated


def compute_overlaps(frames: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return, for each of [N, 4] `boxes`, the largest ratio that another in its frame covers."""
    overlaps, order = np.zeros(len(frames)), frames.argsort()
    for rows in np.split(order, np.flatnonzero(np.diff(frames[order])) + 1):
        top_left, bottom_right = boxes[rows, :2], boxes[rows, 2:]
        sizes = np.minimum(bottom_right[:, None], bottom_right)
        sizes -= np.maximum(top_left[:, None], top_left)
        intersections = sizes.clip(0).prod(2)  # [n, n]
        areas = intersections.diagonal().clip(1)
        np.fill_diagonal(intersections, 0)
        overlaps[rows] = intersections.max(1, initial=0) / areas
    return overlaps


def select_best_rows(
    ids: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    is_filled: np.ndarray,
    overlaps: np.ndarray,
    frame_size: tuple[int, int],
) -> np.ndarray:
    """Return the index of the best of N boxes for each id. `boxes` is [N, 4], the others [N].

    Quality is the score times the square root of the visible area. It is halved for a box at the
    frame's border and for an interpolated one, and falls to a quarter as its overlap rises to 1.
    """
    top_left, bottom_right = boxes[:, :2].clip(0, frame_size), boxes[:, 2:].clip(0, frame_size)
    areas = (bottom_right - top_left).clip(0).prod(1)
    border_distances = np.minimum(top_left, np.subtract(frame_size, bottom_right)).min(1)
    penalties = (1 + (border_distances < BORDER_PIXELS)) * (1 + is_filled) * (1 + 3 * overlaps)
    qualities = scores.clip(1e-3) * np.sqrt(areas) / penalties
    rows = np.lexsort((-qualities, ids))
    rows = rows[areas[rows] > 0]
    return rows[np.unique(ids[rows], return_index=True)[1]]


def crop_box(rgb: np.ndarray, box: np.ndarray) -> Image.Image:
    """Return the region of [H, W, 3] `rgb` around the [4] `box`, at least one pixel in size."""
    size, margin = np.array(rgb.shape[1::-1]), CROP_MARGIN_RATIO * (box[2:] - box[:2])
    left, top = np.floor(box[:2] - margin).clip(0, size - 1).astype(int).tolist()
    right, bottom = np.ceil(box[2:] + margin).clip(0, size).astype(int).tolist()
    return Image.fromarray(rgb[top : max(bottom, top + 1), left : max(right, left + 1)])
