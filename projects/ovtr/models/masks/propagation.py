"""The base class of segmenters, whose masks `MaskStage` propagates between key frames."""

import numpy as np
from torch import nn

from ovtr.errors import InputError


class MaskPropagation(nn.Module):
    """The base of a config's `inference.masks`. A subclass implements `segment`.

    Args:
        rate: The maximum number of segmented frames a second.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not rate > 0:
            raise InputError(f"rate={rate} is invalid; expected more than 0 frames a second")
        self.rate = rate

    def segment(self, rgb: np.ndarray, boxes: np.ndarray, windows: np.ndarray) -> list[np.ndarray]:
        """Return [s, s] float32 logits over the window of each of N > 0 boxes.

        `rgb` is [H, W, 3] uint8. `boxes` and their integer `windows` are [N, 4] corners in pixels.
        """
        raise NotImplementedError
