"""The state of one tracked object, and the search regions that follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ovtr.structures.boxes import compute_area
from ovtr.tracking.single_object.memory import MemoryBank
from ovtr.tracking.single_object.template import TemplateMatcher

MIN_VISIBLE_RATIO = 0.5  # of its area; below this, an object counts as occluded
VELOCITY_HALF_LIFE = 0.1  # seconds
MAX_PREDICTION_SECONDS = 2.0  # a lost object's motion is extrapolated for this long


@dataclass(eq=False)
class Target:
    """Boxes are the extents of the object's masks, as [4] corners in pixels."""

    bank: MemoryBank
    matcher: TemplateMatcher
    margins: np.ndarray  # [4] the user's box in fractions of the first mask's extent
    box: np.ndarray  # at the last observation, including any occluded region
    sides: np.ndarray  # [2] its size, which shrinks only slowly while it is occluded
    max_sides: np.ndarray  # [2] as `sides` with a slower decay; bounds the extent of a split mask
    time: float  # of the last observation
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # pixels a second
    miss_count: int = 0  # consecutive key frames without an observation
    is_occluded: bool = False  # at the last observation

    @property
    def is_visible(self) -> bool:
        return not (self.miss_count or self.is_occluded)

    def compute_visible_ratio(self, box: np.ndarray) -> float:
        """Return the area of `box` divided by the object's estimated full area."""
        return float(compute_area(box) / self.sides.prod())

    def predict_box(self, time: float) -> np.ndarray:
        """Return the [4] box at `time`, at constant velocity."""
        elapsed = min(abs(time - self.time), MAX_PREDICTION_SECONDS)
        return self.box + np.tile(self.velocity * elapsed, 2)

    def update_motion(self, box: np.ndarray, time: float) -> None:
        """Update the size, position and velocity with the visible extent `box` at `time`."""
        elapsed = max(abs(time - self.time), 1e-3)
        self.is_occluded = self.compute_visible_ratio(box) < MIN_VISIBLE_RATIO
        self.sides = np.maximum(0.5 ** min(elapsed, 0.25) * self.sides, box[2:] - box[:2])
        self.max_sides = np.maximum(0.9 ** min(elapsed, 0.25) * self.max_sides, self.sides)
        if self.is_occluded:  # use the prediction, shifted to contain the visible extent
            predicted_corner = self.predict_box(time).reshape(2, 2).mean(0) - self.sides / 2
            corner = np.clip(predicted_corner, box[2:] - self.sides, box[:2])
            box = np.append(corner, corner + self.sides)
        shifts = (box - self.box).reshape(2, 2)
        # Of two opposite edges, use the one closer to the prediction; the other may be occluded.
        edge_indices = np.abs(shifts / elapsed - self.velocity).argmin(0)
        decay = 0.5 ** (elapsed / VELOCITY_HALF_LIFE)
        self.velocity = decay * self.velocity + (1 - decay) * shifts[edge_indices, [0, 1]] / elapsed
        self.box, self.time, self.miss_count = box, time, 0

    def iter_search_boxes(
        self, rgb: np.ndarray, predicted_box: np.ndarray, time: float
    ) -> Iterator[np.ndarray]:
        """Yield the predicted search box, then a wider or a proposed one, by `miss_count`."""
        sides = np.maximum(self.sides, predicted_box[2:] - predicted_box[:2])
        if not self.miss_count or abs(time - self.time) < MAX_PREDICTION_SECONDS:
            yield compute_search_box(predicted_box, sides)
        if self.miss_count % 2 and (proposal := self.matcher.propose_box(rgb)) is not None:
            yield compute_search_box(proposal, sides)
        else:
            scale = 4 if self.miss_count % 4 == 2 else 1.8
            yield compute_search_box(predicted_box, sides * scale)


def compute_search_box(box: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return a box of [2] `sides` at the center of `box`, with an aspect ratio of at most 2."""
    center, half_sides = (box[:2] + box[2:]) / 2, np.maximum(sides, sides.max() / 2) / 2
    return np.append(center - half_sides, center + half_sides)
