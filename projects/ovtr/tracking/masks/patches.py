"""One object's mask in the window around its box, and its propagation by optical flow."""

from dataclasses import dataclass

import cv2
import numpy as np

from ovtr.structures.tracks import CompressedRle
from ovtr.tracking.masks.rle import encode_window
from ovtr.tracking.masks.windows import crop_window

BACKGROUND_LOGIT = -8.0  # the logit outside a window
LOGIT_THRESHOLD = -0.5  # on small inputs, a threshold of 0 removes thin structures


@dataclass(frozen=True, eq=False)
class MaskPatch:
    """One object's window of one frame, resized to s x s."""

    time: float  # seconds
    logits: np.ndarray  # [s, s] float32
    gray: np.ndarray  # [s, s] uint8
    center: np.ndarray  # [2] of the track's box, in fractions of the window

    def warp_logits(
        self, gray: np.ndarray, window: np.ndarray, center: np.ndarray, flow: cv2.DISOpticalFlow
    ) -> np.ndarray:
        """Return the [s, s] logits in the object's `window` of another [H, W] frame, `gray`.

        The flow is initialized with the shift of the box's `center`, and estimates the deformation.
        """
        side = len(self.gray)
        initial_flow = np.full((side, side, 2), side * (self.center - center), np.float32)
        shifts = flow.calc(crop_window(gray, window, side), self.gray, initial_flow)
        shifts[..., 0] += np.arange(side)
        shifts[..., 1] += np.arange(side)[:, None]
        return cv2.remap(  # type: ignore[call-overload]
            self.logits, shifts, None, cv2.INTER_LINEAR, borderValue=BACKGROUND_LOGIT
        )


def create_dense_flow() -> cv2.DISOpticalFlow:
    """Return a Dense Inverse Search estimator for small windows. It is not thread-safe."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(0)
    return flow


def blend_logits(logits: list[np.ndarray], time_offsets: list[float]) -> np.ndarray:
    """Average square `logits` of any sizes, weighted by the inverse of their `time_offsets`."""
    side = max(map(len, logits))
    weights = 1 / (np.array(time_offsets) + 1e-6)
    return np.average([cv2.resize(item, (side, side)) for item in logits], 0, weights).astype(
        np.float32
    )


def encode_logits(
    logits: np.ndarray, window: np.ndarray, frame_shape: tuple[int, int]
) -> CompressedRle:
    """Threshold the [s, s] `logits` of a [4] `window`, and encode them as a full-frame mask."""
    x1, y1, x2, y2 = window.tolist()
    resized = cv2.resize(logits, (x2 - x1, y2 - y1))
    # The threshold stays below the maximum, so that no mask is empty.
    return encode_window(resized > min(LOGIT_THRESHOLD, logits.max() - 1), x1, y1, frame_shape)
