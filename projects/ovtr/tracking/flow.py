"""Propagating boxes from frame to frame by sparse optical flow, as Median Flow does."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from ovtr.structures.motion import Motion, warp_boxes

GRID = np.stack(np.meshgrid(*[np.linspace(-0.5, 0.5, 4)] * 2), -1).reshape(-1, 2)
INNER_RATIO = 0.55  # of a box's sides: its border is mostly background
BACKGROUND = np.stack(np.meshgrid(np.linspace(0.04, 0.96, 8), np.linspace(0.06, 0.94, 5)), -1)
WINDOW, LEVELS = 8, 4  # of the Lucas-Kanade pyramid; OpenCV vectorizes rows of 8 pixels
MAX_ROUND_TRIP_ERROR = 1.0  # pixels: the largest forward-backward error of a valid point
IDENTITY = np.eye(2, 3)


def get_thumbnail_size(width: int, height: int) -> tuple[int, int]:
    """The size at which flow is computed: half the frame's, but from 480 to 960 pixels long."""
    longest = max(width, height)
    scale = min(1.0, np.clip(longest / 2, 480, 960) / longest)
    return max(1, round(width * scale)), max(1, round(height * scale))


def estimate_motion(thumbnails: Sequence[np.ndarray], ids: list[int], boxes: np.ndarray) -> Motion:
    """Propagate [T, 4] `boxes` from the first of the `thumbnails` to the last."""
    path, quality, camera = [boxes], [], []
    for before, after in pairwise(thumbnails):
        moved, inlier_ratios, affine = _propagate_one_frame(before, after, path[-1])
        path.append(moved)
        quality.append(inlier_ratios)
        camera.append(affine)
    return Motion(ids, np.stack(path), np.stack(quality), np.stack(camera))


def propagate_boxes(
    before: np.ndarray, after: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[N, 4] boxes in fractions, moved from one [h, w] uint8 thumbnail to the next.

    Also returns the [N] ratio of inliers among each box's points. A box without inliers moves
    with the camera.
    """
    return _propagate_one_frame(before, after, boxes)[:2]


def _propagate_one_frame(
    before: np.ndarray, after: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if before is after or len(boxes) == 0 or before.shape != after.shape:
        return boxes, np.full(len(boxes), float(before is after)), IDENTITY
    size = np.array(before.shape[::-1], float)
    visible = boxes.clip(0, 1) * np.tile(size, 2)
    centers, sides = (visible[:, :2] + visible[:, 2:]) / 2, visible[:, 2:] - visible[:, :2]
    offsets = INNER_RATIO * GRID * sides[:, None]  # [N, P, 2]
    background = BACKGROUND.reshape(-1, 2) * size
    starts = np.concatenate([background, (centers[:, None] + offsets).reshape(-1, 2)])
    shifts, is_valid = _compute_point_shifts(before, after, starts)
    count = len(background)
    affine = _estimate_camera_motion(
        background[is_valid[:count]], shifts[:count][is_valid[:count]], size
    )
    shift, growth, inlier_ratios = _fit_box_motion(
        offsets, shifts[count:].reshape(offsets.shape), is_valid[count:].reshape(len(boxes), -1)
    )
    anchors = np.tile(centers / size, 2)
    moved = anchors + (boxes - anchors) * (1 + growth[:, None]) + np.tile(shift / size, 2)
    return (
        np.where(inlier_ratios[:, None] > 0, moved, warp_boxes(boxes, affine)),
        inlier_ratios,
        affine,
    )


def _compute_point_shifts(
    before: np.ndarray, after: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The [P, 2] shifts of points, and which of them pass the forward-backward check."""

    def track_points(
        first: np.ndarray, second: np.ndarray, origins: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
        return cv2.calcOpticalFlowPyrLK(
            first, second, origins, None, winSize=(WINDOW, WINDOW), maxLevel=LEVELS, criteria=stop
        )

    starts = points.astype(np.float32)
    ends, forward_status, _ = track_points(before, after, starts)
    returns, backward_status, _ = track_points(after, before, ends)
    is_valid = (forward_status & backward_status)[:, 0].astype(bool)
    return ends - starts, is_valid & (
        np.linalg.norm(returns - starts, axis=1) < MAX_ROUND_TRIP_ERROR
    )


def _estimate_camera_motion(points: np.ndarray, shifts: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The [2, 3] similarity, in fractions, that most of the frame follows."""
    if len(points) < 8:
        return IDENTITY
    affine, inliers = cv2.estimateAffinePartial2D(
        points, points + shifts, ransacReprojThreshold=1.5, maxIters=50, refineIters=3
    )
    if affine is None or inliers.sum() < 6:
        return IDENTITY
    return affine * np.append(size, 1) / size[:, None]


def _fit_box_motion(
    offsets: np.ndarray, shifts: np.ndarray, is_valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each box's [N, 2] shift, [N] relative growth and [N] ratio of inliers, from [N, P] points."""
    count = is_valid.sum(1)
    ordered = np.sort(np.where(is_valid[..., None], shifts, 1e6), 1)
    middle = np.stack([(count - 1).clip(0) // 2, count // 2], 1)[..., None]
    median = np.take_along_axis(ordered, middle, 1).mean(1, keepdims=True)
    errors = np.linalg.norm(shifts - median, axis=2)
    tolerance = 0.7 + 0.06 * np.linalg.norm(offsets, axis=2).max(1, keepdims=True)
    weights = (is_valid * (1 - (errors / tolerance) ** 2).clip(0))[..., None]
    total = weights.sum(1, keepdims=True) + 1e-9
    shift, center = ((weights * x).sum(1, keepdims=True) / total for x in (shifts, offsets))
    spread = offsets - center
    # The prior keeps a few close points from implying a large change of size.
    prior = 0.1 * (offsets**2).sum((1, 2)) + 30
    growth = (weights * spread * (shifts - shift)).sum((1, 2))
    growth /= (weights * spread**2).sum((1, 2)) + prior
    inliers = (weights[..., 0] > 0).mean(1)
    return shift[:, 0] - growth[:, None] * center[:, 0], growth, inliers * (inliers > 0.15)
