"""Detects hard cuts. A false positive resets every id, so the thresholds favor no cut.

Two frames are from different shots if their color distance is too large for their time gap and no
patch of one matches the other. Pans, flashes and fades preserve the patches.
"""

import cv2
import numpy as np

SAMPLE_SIZE = (192, 108)  # a frame at this size gives about the signature of the whole one
SIGNATURE_SIZE = (48, 27)
MAX_COLOR_DRIFT = 7.0  # color distance per second within a shot whose patches do not match

# Directions through Y, Cr, Cb along which colors are compared. Chroma is scaled up.
_AXES = np.array(
    [[1, 0, 0], [0, 4, 0], [0, 0, 4], [0, 2.8, 2.8], [0, 2.8, -2.8]]
    + [[0.7, *chroma] for chroma in ([2.8, 0], [-2.8, 0], [0, 2.8], [0, -2.8])],
    np.float32,
)


class CutDetector:
    """Is called with one video's frames in order, and returns whether each starts a shot."""

    def __init__(self) -> None:
        self.signature: np.ndarray | None = None
        self.time = 0.0

    def __call__(self, rgb: np.ndarray, time: float) -> bool:
        previous, gap = self.signature, time - self.time
        self.signature, self.time = compute_signature(rgb), time
        return is_cut(previous, self.signature, gap)


def compute_signature(rgb: np.ndarray) -> np.ndarray:
    """Return a [27, 48, 3] thumbnail of [H, W, 3] uint8 `rgb`, in constant time."""
    sample = cv2.resize(rgb, SAMPLE_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(sample, SIGNATURE_SIZE, interpolation=cv2.INTER_AREA)


def is_cut(previous: np.ndarray | None, current: np.ndarray, gap_seconds: float) -> bool:
    """Return whether two signatures, `gap_seconds` apart, are from different shots."""
    if previous is None:
        return False
    previous, current = _crop_letterbox(previous, current)
    if np.mean(cv2.inRange(cv2.absdiff(previous, current), (0, 0, 0), (5, 5, 5)) > 0) > 0.25:
        return False  # a quarter of the image is unchanged
    first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb) for image in (previous, current))
    max_distance = MAX_COLOR_DRIFT * np.sqrt(max(gap_seconds, 1 / 30))
    distance = _compute_color_distance(first, second)
    if distance < max_distance or _is_blank(first[..., 0]) or _is_blank(second[..., 0]):
        return False
    similarity = _compute_patch_similarity(first[..., 0], second[..., 0])
    return bool(similarity < 0.8 and distance * (0.9 - similarity) > max_distance)


def _crop_letterbox(previous: np.ndarray, current: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Crop black borders, which are identical in every shot."""
    is_lit = cv2.cvtColor(cv2.max(previous, current), cv2.COLOR_RGB2GRAY) > 8
    borders = [min(line.argmax(), line[::-1].argmax()) for line in (is_lit.any(1), is_lit.any(0))]
    if not any(borders):
        return previous, current
    # One more line, which blends the border with the image.
    margins = [
        min(border + 1, side // 2 - 1) if border else 0
        for border, side in zip(borders, is_lit.shape, strict=True)
    ]
    crop = tuple(slice(margin, -margin or None) for margin in margins)
    return cv2.resize(previous[crop], SIGNATURE_SIZE), cv2.resize(current[crop], SIGNATURE_SIZE)


def _is_blank(luma: np.ndarray) -> bool:
    """Return whether a fade, a flash or an occlusion has left `luma` almost uniform."""
    mode_count = np.convolve(np.bincount(luma.ravel()), [1, 1]).max()
    return bool(luma.std() < 5 or mode_count > 0.4 * luma.size)


def _compute_color_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the sliced Wasserstein distance between the color distributions of two images."""
    a, b = (np.sort(_AXES @ image.reshape(-1, 3).T) for image in (first, second))
    return float(np.abs(a - b).mean())


def _compute_patch_similarity(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean correlation of the four patches that best match the other image."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    matches = [
        cv2.matchTemplate(other_image, patch, cv2.TM_CCOEFF_NORMED).max()
        for image, other_image in ((first, second), (second, first))
        for top in (0, 6, 13)
        for left in (0, 15, 30)
        if (patch := image[top : top + 14, left : left + 18]).std() > 2
    ]
    return float(np.mean(sorted(matches)[-4:] or [1]))
