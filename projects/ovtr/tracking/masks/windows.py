"""Crop windows around boxes, and conversions between frame and window coordinates."""

import cv2
import numpy as np

MIN_WINDOW_SIDE = 32  # pixels


def compute_windows(boxes: np.ndarray, context: float, frame_size: tuple[int, int]) -> np.ndarray:
    """Return [..., 4] integer corners, `context` times as large as `boxes`, within the frame.

    A window's aspect ratio is closer to 1 than its box's, which limits distortion in a square crop.
    """
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 1)
    sides = np.maximum(sides, sides**0.75 * sides.prod(-1, keepdims=True) ** 0.125)
    sides = np.minimum(np.maximum(context * sides, MIN_WINDOW_SIDE), frame_size).round()
    start = np.clip((boxes[..., :2] + boxes[..., 2:] - sides) / 2, 0, frame_size - sides).round()
    return np.concatenate([start, start + sides], -1).astype(int)


def crop_window(image: np.ndarray, window: np.ndarray, side: int) -> np.ndarray:
    """Return the [4] `window` of an [H, W, ...] `image`, resized to [side, side, ...]."""
    x1, y1, x2, y2 = window
    interpolation = cv2.INTER_AREA if min(x2 - x1, y2 - y1) > side else cv2.INTER_LINEAR
    return cv2.resize(image[y1:y2, x1:x2], (side, side), interpolation=interpolation)


def normalize_to_window(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Convert [..., 4] corners from pixels to fractions of their `windows`."""
    return (boxes - np.tile(windows[..., :2], 2)) / np.tile(windows[..., 2:] - windows[..., :2], 2)


def denormalize_from_window(fractions: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Convert [..., 4] corners from `fractions` of their `windows` to pixels."""
    return np.tile(windows[..., :2], 2) + fractions * np.tile(
        windows[..., 2:] - windows[..., :2], 2
    )
