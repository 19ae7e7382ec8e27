"""The motion of tracks and camera between two key frames, as optical flow measures it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Motion:
    """The motion of T tracks and the camera over the F frames that lead to a key frame."""

    ids: list[int]
    boxes: np.ndarray  # [F + 1, T, 4] normalized corners, starting at the previous key frame
    quality: np.ndarray  # [F, T] the ratio of a box's points that were inliers in each step
    camera: np.ndarray  # [F, 2, 3] affine transforms of normalized coordinates


def warp_boxes(boxes: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """Apply a [2, 3] `affine` transform to [N, 4] normalized `boxes`, keeping them axis-aligned."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2 @ affine[:, :2].T + affine[:, 2]
    half_sizes = (boxes[:, 2:] - boxes[:, :2]) / 2 * np.sqrt(abs(np.linalg.det(affine[:, :2])))
    return np.concatenate([centers - half_sizes, centers + half_sizes], 1)
