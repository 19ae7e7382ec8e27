"""A segmenter and a single-object tracker that threshold colors, as fast substitutes for SAM 2."""

import cv2
import numpy as np
from squares import MODELS
from torch import nn

from ovtr.models.masks.propagation import MaskPropagation
from ovtr.tracking.masks.windows import crop_window


def compute_color_mask(rgb):
    return np.ptp(rgb, axis=2) > 100


@MODELS.register_module(force=True)
class ColorMasks(MaskPropagation):
    call_count = 0

    def segment(self, rgb, boxes, windows):
        type(self).call_count += 1
        logits = np.where(compute_color_mask(rgb), 8, -8).astype(np.float32)
        return [crop_window(logits, window, 32) for window in windows]


@MODELS.register_module(force=True)
class ColorFollower(nn.Module):
    rate = 8.0

    def start(self, rgb, box, time):
        x, y = ((box[:2] + box[2:]) / 2).astype(int)
        return rgb[y, x].astype(int)

    def locate(self, color, rgb, propagated_box, time, is_strict):
        x, y, width, height = cv2.boundingRect((abs(rgb - color).max(2) < 70).view(np.uint8))
        return (np.array([x, y, x + width, y + height], float), 0.9) if width else None
