"""Template matching against the last frame in which an object was fully visible.

It proposes boxes for a lost object, and detects distractors: similar objects that were visible
at the same time.
"""

import cv2
import numpy as np

OBJECT_SIDE, MAX_FRAME_SIDE = 20, 640  # upper limits after downscaling, in pixels
MIN_CORRELATION = 0.75  # of two patches of the same object
DISTANCE_COST = 0.03  # subtracted from the correlation per object size of displacement
MAX_PROPOSALS = 3


class TemplateMatcher:
    """Holds a downscaled [H, W, 3] reference frame, and the object's [4] box in its pixels."""

    def __init__(self, rgb: np.ndarray, box: np.ndarray) -> None:
        self.box, self.side = box, float(np.sqrt(np.prod(box[2:] - box[:2])))
        scale = min(1.0, OBJECT_SIDE / self.side, MAX_FRAME_SIDE / max(rgb.shape))
        self.size = np.maximum(np.rint(scale * np.array(rgb.shape[1::-1])), 1).astype(int)
        self.scale = self.size / rgb.shape[1::-1]
        self.image = self._resize_frame(rgb)

    def propose_box(self, rgb: np.ndarray) -> np.ndarray | None:
        """Return the [4] box in `rgb` that matches best and is no distractor, or None."""
        image = self._resize_frame(rgb)
        scores, centers = self._match_template(self._extract_patch(self.image, self.box), image)
        half_sides = (self.box[2:] - self.box[:2]) / 2
        for _ in range(MAX_PROPOSALS):
            center = centers[scores.argmax()]
            box = np.concatenate([center - half_sides, center + half_sides])
            if not self._is_distractor(image, box):
                return box
            scores[(np.abs(centers - center) < half_sides).all(1)] = -np.inf
        return None

    def is_distractor(self, rgb: np.ndarray, box: np.ndarray) -> bool:
        """Return whether `box` of `rgb` matches another object of the reference frame."""
        return self._is_distractor(self._resize_frame(rgb), box)

    def _is_distractor(self, image: np.ndarray, box: np.ndarray) -> bool:
        """Require a mutual match, since an identical object that has not moved matches too."""
        reference_box = self._find_matching_box(image, box, self.image)
        if reference_box is None or _contains_center(self.box, reference_box):
            return False
        current_box = self._find_matching_box(self.image, reference_box, image)
        return current_box is not None and _contains_center(box, current_box)

    def _find_matching_box(
        self, source_image: np.ndarray, box: np.ndarray, target_image: np.ndarray
    ) -> np.ndarray | None:
        """Return the best match of `box` in `target_image`, preferring near ones, or None."""
        scores, centers = self._match_template(self._extract_patch(source_image, box), target_image)
        shifts = centers - (box[:2] + box[2:]) / 2
        distances = np.minimum(np.linalg.norm(shifts, axis=1) / self.side, 5)
        best_index = (scores - DISTANCE_COST * distances).argmax()
        return (
            box + np.tile(shifts[best_index], 2) if scores[best_index] > MIN_CORRELATION else None
        )

    def _resize_frame(self, rgb: np.ndarray) -> np.ndarray:
        return cv2.resize(rgb, self.size.tolist(), interpolation=cv2.INTER_AREA)

    def _extract_patch(self, image: np.ndarray, box: np.ndarray) -> np.ndarray:
        """Crop `box` with a margin, so that the patch of a textureless object has edges."""
        sides = np.clip(np.rint(1.2 * (box[2:] - box[:2]) * self.scale), 3, None)
        center = (box[:2] + box[2:]) / 2 * self.scale - 0.5
        sides = np.minimum(sides, self.size).astype(int)
        return cv2.getRectSubPix(image, sides.tolist(), center.tolist())

    def _match_template(
        self, patch: np.ndarray, image: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the correlations [P] at all positions, and their centers [P, 2] in pixels."""
        scores = cv2.matchTemplate(image, patch, cv2.TM_CCOEFF_NORMED)
        corners = np.indices(scores.shape)[::-1].reshape(2, -1).T
        return scores.ravel(), (corners + np.divide(patch.shape[1::-1], 2)) / self.scale


def _contains_center(box: np.ndarray, other_box: np.ndarray) -> bool:
    center = (other_box[:2] + other_box[2:]) / 2
    return bool(((box[:2] <= center) & (center <= box[2:])).all())
