"""Classifies an object's color from its pixels and OWL-ViT's logits."""

import cv2
import numpy as np
import torch
from torch import Tensor

ANY_HUE = (0, 360)
# Ranges of hue in degrees, saturation and value. They overlap, as the color names do.
HSV_RANGES = {
    "black": (ANY_HUE, (0, 1), (0, 0.25)),
    "grey": (ANY_HUE, (0, 0.25), (0.25, 0.8)),
    "white": (ANY_HUE, (0, 0.25), (0.6, 1)),
    "red": ((335, 374), (0.4, 1), (0.15, 1)),
    "orange": ((12, 40), (0.5, 1), (0.5, 1)),
    "brown": ((8, 48), (0.25, 1), (0.12, 0.75)),
    "yellow": ((38, 72), (0.25, 1), (0.5, 1)),
    "green": ((68, 185), (0.15, 1), (0.15, 1)),
    "blue": ((180, 255), (0.27, 1), (0.2, 1)),
    "purple": ((255, 320), (0.25, 1), (0.15, 1)),
    "pink": ((305, 368), (0.18, 0.75), (0.55, 1)),
}
COLORS = tuple(HSV_RANGES)
# Windows, tires and shadows are black or gray on an object of any color.
LOG_PRIORS = dict(black=-1.0, grey=-0.7, white=-0.4, brown=-0.4)
LOGIT_WEIGHT = 2.0
MIN_CHROMA = 0.08  # below it, a hue is noise
SAMPLES = 24  # along each side
MARGIN = 0.15  # of each side of a box, where the background is


def compute_color_scores(logits: Tensor, rgb: np.ndarray, box: Tensor) -> Tensor:
    """Return [len(COLORS)] scores from OWL-ViT's color `logits` and the pixels in `box`."""
    prior = torch.tensor([LOG_PRIORS.get(color, 0.0) for color in COLORS])
    return LOGIT_WEIGHT * logits.cpu() + (compute_color_ratios(rgb, box) + 0.03).log() + prior


def compute_color_ratios(rgb: np.ndarray, box: Tensor) -> Tensor:
    """Return the [len(COLORS)] fractions of the pixels at the center of the normalized `box`."""
    x1, y1, x2, y2 = box.tolist()
    steps, (height, width) = np.linspace(MARGIN, 1 - MARGIN, SAMPLES), rgb.shape[:2]
    rows = ((y1 + steps * (y2 - y1)) * height).astype(int).clip(0, height - 1)
    columns = ((x1 + steps * (x2 - x1)) * width).astype(int).clip(0, width - 1)
    pixels = rgb[rows[:, None], columns].astype(np.float32) / 255
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV).reshape(-1, 1, 3)
    hsv[..., 1] *= hsv[..., 1] * hsv[..., 2] >= MIN_CHROMA
    low, high = np.array(list(HSV_RANGES.values())).transpose(2, 0, 1)
    in_range = [((low <= x) & (x <= high)).all(2) for x in (hsv, hsv + np.array([360, 0, 0]))]
    return torch.from_numpy(np.logical_or(*in_range).mean(0)).float()
