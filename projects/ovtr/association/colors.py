"""Color histograms of boxes: an appearance embedding that needs no network."""

import cv2
import numpy as np

BAND_COUNT = 3  # head, body and legs, or roof, sides and wheels
# Bins along brightness, red against green, and yellow against blue. All three are logarithmic, so
# that dark colors differ as much as light ones.
BIN_CENTERS = [
    np.linspace(*bins, dtype=np.float32) for bins in ((-1.6, 1.8, 6), *[(-1.5, 1.5, 4)] * 2)
]
BIN_SOFTNESS = 0.3
EMBEDDING_SIZE = BAND_COUNT * 96
# Where a box is sampled, in its widths and heights from its center: eight columns in its middle,
# then four beside it.
COLUMNS = 1.9 * ((np.array([*range(8, 16), 0, 2, 21, 23]) + 0.5) / 24 - 0.5)
ROWS = 0.9 * ((np.arange(8 * BAND_COUNT) + 0.5) / (8 * BAND_COUNT) - 0.5)


def compute_color_embeddings(rgb: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[N, EMBEDDING_SIZE] unit vectors for [N, 4] corners in the pixels of an [H, W, 3] image.

    They are the square roots of a histogram for each horizontal band. A color that also occurs
    beside the box is probably background, and has less weight.
    """
    if len(boxes) == 0:
        return np.zeros((0, EMBEDDING_SIZE), np.float32)
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2 - 0.5, boxes[:, 2:] - boxes[:, :2]
    x = centers[:, 0, None, None] + sizes[:, 0, None, None] * COLUMNS
    y = centers[:, 1, None, None] + sizes[:, 1, None, None] * ROWS[:, None]
    points = np.stack(np.broadcast_arrays(x, y), -1, dtype=np.float32).reshape(len(boxes), -1, 2)
    samples = cv2.remap(rgb, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    pixels = np.moveaxis(samples.reshape(len(boxes), len(ROWS), len(COLUMNS), 3), -1, 0)
    inside, beside = _compute_histograms(pixels[..., :8]), _compute_histograms(pixels[..., 8:])
    vectors = (inside / np.sqrt(inside + 2 * beside + 1e-6)).reshape(len(boxes), -1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _compute_histograms(pixels: np.ndarray) -> np.ndarray:
    """[3, N, H, W] values from 0 to 255, to [N, BAND_COUNT, 6, 16] soft counts that sum to 1."""
    logs = np.log(pixels.astype(np.float32) + 16)
    red, green, blue = logs.reshape(3, pixels.shape[1], BAND_COUNT, 1, -1)
    axes = 1.6 * ((red + green + blue) / 3 - 4.3), 6 * (red - green), 3 * (red + green - 2 * blue)
    memberships = []
    for axis, centers in zip(axes, BIN_CENTERS, strict=True):
        weights = np.exp(-((axis.clip(-3, 3) - centers[:, None]) ** 2) / BIN_SOFTNESS) + 1e-9
        memberships.append(weights / weights.sum(2, keepdims=True))
    brightness, redness, yellowness = memberships
    hues = (redness[:, :, :, None] * yellowness[:, :, None]).reshape(*red.shape[:2], 16, -1)
    return brightness @ hues.swapaxes(2, 3) / red.shape[-1]
