"""Appearance embeddings, which distinguish instances of one class."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

BANDS = 3  # head, body and legs, or roof, sides and wheels
# Histogram bins along brightness, red against green, and yellow against blue. All three are
# logarithmic, so that dark clothes differ as much as light ones.
BIN_CENTERS = ((-1.6, 1.8, 6), (-1.5, 1.5, 4), (-1.5, 1.5, 4))
BIN_TEMPERATURE = 0.3
# Sample positions relative to a box's center, in its widths and heights: eight columns inside it,
# then four outside.
COLUMNS = 1.9 * ((np.array([*range(8, 16), 0, 2, 21, 23]) + 0.5) / 24 - 0.5)
ROWS = 0.9 * ((np.arange(8 * BANDS) + 0.5) / (8 * BANDS) - 0.5)


def pool_tokens(tokens: Tensor, boxes: Tensor) -> Tensor:
    """Return [N, C] unit vectors: `tokens` [rows, columns, C] pooled over the centers of `boxes`.

    It is RoIAlign with 2 x 2 samples, as one matrix product. `boxes` are [N, 4] normalized corners.
    """
    centers, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    samples = torch.stack([centers - sides / 8, centers + sides / 8], -1)  # [N, 2, 2]
    weights = []
    for axis, length in enumerate(tokens.shape[1::-1]):
        coordinates = (samples[:, axis, :, None] * length - 0.5).clamp(0, length - 1)
        cells = torch.arange(length, device=boxes.device)
        weights.append((1 - (coordinates - cells).abs()).clamp(min=0).sum(1))
    x_weights, y_weights = weights
    pooled = (y_weights[:, :, None] * x_weights[:, None]).flatten(1) @ tokens.flatten(0, 1).float()
    return F.normalize(pooled, dim=1)


def compute_color_histograms(rgb: np.ndarray, boxes: Tensor) -> Tensor:
    """Return [N, 288] unit vectors: the square roots of a color histogram for each band of a box.

    Colors that also occur beside the box are likely background, and are weighted down.
    """
    if len(boxes) == 0:
        return torch.zeros(0, BANDS * 96)
    corners = boxes.numpy(force=True) * (rgb.shape[1::-1] * 2)
    centers, sides = (corners[:, :2] + corners[:, 2:]) / 2 - 0.5, corners[:, 2:] - corners[:, :2]
    x = centers[:, 0, None, None] + sides[:, 0, None, None] * COLUMNS
    y = centers[:, 1, None, None] + sides[:, 1, None, None] * ROWS[:, None]
    coordinates = (
        np.stack(np.broadcast_arrays(x, y), -1).astype(np.float32).reshape(len(boxes), -1, 2)
    )
    samples = cv2.remap(rgb, coordinates, None, cv2.INTER_LINEAR, borderValue=(123, 117, 104))
    pixels = torch.from_numpy(samples).unflatten(1, (len(ROWS), -1)).permute(0, 3, 1, 2).float()
    foreground, background = (
        _compute_band_histograms(pixels[..., :8]),
        _compute_band_histograms(pixels[..., 8:]),
    )
    return F.normalize((foreground / (foreground + 2 * background + 1e-6).sqrt()).flatten(1), dim=1)


def _compute_band_histograms(pixels: Tensor) -> Tensor:
    """Return [N, BANDS, 6, 16] normalized histograms of [N, 3, H, W] `pixels` from 0 to 255."""
    logs = (pixels + 16).log().flatten(2).unflatten(2, (BANDS, -1))
    red, green, blue = logs[..., None, :].unbind(1)
    axes = (1.6 * ((red + green + blue) / 3 - 4.3), 6 * (red - green), 3 * (red + green - 2 * blue))
    brightness, red_green, yellow_blue = (
        (-((axis - torch.linspace(*bins)[:, None]) ** 2) / BIN_TEMPERATURE).softmax(2)
        for axis, bins in zip(axes, BIN_CENTERS, strict=True)
    )
    return (
        brightness
        @ (red_green[:, :, :, None] * yellow_blue[:, :, None]).flatten(2, 3).mT
        / brightness.shape[-1]
    )
