"""The geometry of boxes, as [..., 4] corners x1, y1, x2, y2."""

import numpy as np

EPS = float(np.finfo(np.float64).eps)


def compute_area(corners: np.ndarray) -> np.ndarray:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def compute_intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the IoU of `a` and `b`, which broadcast. It is 0 for an empty box."""
    intersection, area_a, area_b = compute_intersection(a, b), compute_area(a), compute_area(b)
    union = area_a + area_b - intersection
    is_valid = (area_a > EPS) & (area_b > EPS) & (union > EPS)
    return np.divide(intersection, union, out=np.zeros_like(intersection), where=is_valid)
