"""Locates one object in each key frame, with SAM 2's memory on a crop around it."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.errors import InputError
from ovtr.models.sam2 import CANVAS_SIDE, SAM2_TINY, Features
from ovtr.structures.boxes import compute_area, compute_intersection, compute_iou
from ovtr.tracking.masks.windows import (
    compute_windows,
    crop_window,
    denormalize_from_window,
    normalize_to_window,
)
from ovtr.tracking.single_object.memory import MemoryBank, Sam2WithMemory
from ovtr.tracking.single_object.target import MIN_VISIBLE_RATIO, Target, compute_search_box
from ovtr.tracking.single_object.template import TemplateMatcher

BOX_PROMPT_PENALTY = 0.1  # a box prompt biases its mask toward the prediction
# The minimum presence logit and predicted IoU of a candidate: near the predicted box, far from
# it, and to enter the memory or to be accepted as partly occluded.
NEAR_THRESHOLDS, FAR_THRESHOLDS, RELIABLE_THRESHOLDS = (0.0, 0.2), (2.0, 0.6), (0.0, 0.5)
MIN_COMPONENT_RATIO = 0.03  # of the main component's area; smaller components are dropped
MAX_EXTENT_RATIO = 1.3  # the extent of a mask's components, divided by the object's sides

# Limits of the prompt's corners, in fractions of its mask's extent.
MIN_MARGINS, MAX_MARGINS = (-0.5, -0.5, 0.75, 0.75), (0.25, 0.25, 1.5, 1.5)


class Candidate(NamedTuple):
    box: np.ndarray  # [4] the mask's extent, in the frame's pixels
    presence: float
    quality: float
    logits: Tensor  # [side, side]
    token: Tensor  # [256]
    features: Features

    def exceeds_thresholds(self, thresholds: tuple[float, float]) -> bool:
        return self.presence > thresholds[0] and self.quality > thresholds[1]


@MODELS.register_module()
class Sam2Follower(nn.Module):
    """A config's `inference.follower`. A replacement needs `rate`, `start` and `locate`.

    Args:
        name: A SAM 2 model on the Hugging Face hub, or its directory.
        rate: Key frames a second, unless the tracker is given a rate.
        side: The crop is scaled to this many pixels, a multiple of 32.
        context: The ratio of the crop's sides to the object's.
        memories: The number of recent key frames in the memory besides the prompt's, up to 6.
    """

    def __init__(
        self,
        name: str = SAM2_TINY,
        rate: float = 8.0,
        side: int = 224,
        context: float = 2.5,
        memories: int = 2,
    ) -> None:
        super().__init__()
        if side % 32 or not 64 <= side <= CANVAS_SIDE:
            raise InputError(f"side={side} is invalid; expected 64, 96, ... {CANVAS_SIDE}")
        if not 0 <= memories <= 6:
            raise InputError(f"memories={memories} is invalid; expected 0 to 6")
        if not rate > 0:
            raise InputError(f"rate={rate} is invalid; expected more than 0 key frames a second")
        if not context > 1:
            raise InputError(f"context={context} is invalid; expected more than 1")
        self.sam = Sam2WithMemory(name, side)
        self.rate, self.side, self.context, self.memories = rate, side, context, memories

    @torch.no_grad()
    def start(self, rgb: np.ndarray, box: np.ndarray, time: float) -> Target:
        """Return the state of the object in the [4] `box` of an [H, W, 3] frame."""
        sides = box[2:] - box[:2]
        window = compute_windows(compute_search_box(box, sides), self.context, rgb.shape[1::-1])
        features = self.sam.encode_image(crop_window(rgb, window, self.side))
        prompt = self._compute_box_prompt(box, window)
        decoded = self.sam.decode_masks(self.sam.add_no_memory_embedding(features), prompt)
        logits = self._upsample_logits(decoded.logits)[0]
        logits -= min(0, float(logits.max()) - 1)  # so that the mask is never empty
        extent, logits = _filter_components(logits, window, box, sides)
        memory = self.sam.encode_memory(features, (logits > 0).float(), decoded.tokens[0, 0])
        margins = normalize_to_window(box, extent).clip(MIN_MARGINS, MAX_MARGINS)
        bank, matcher = MemoryBank(memory, self.memories), TemplateMatcher(rgb, extent)
        return Target(bank, matcher, margins, extent, extent[2:] - extent[:2], sides, time)

    @torch.no_grad()
    def locate(
        self,
        target: Target,
        rgb: np.ndarray,
        propagated_box: np.ndarray | None,
        time: float,
        is_strict: bool,
    ) -> tuple[np.ndarray, float] | None:
        """Return the object's [4] box and score in the next key frame, or None if not found.

        Args:
            target: The result of `start`, which is updated.
            propagated_box: The previous result, if any, moved to this frame by optical flow.
            is_strict: Accept only a box that overlaps the prediction. If there is none, leave
                `target` unchanged, so that the caller can retry with an earlier frame.
        """
        if is_strict and not target.is_visible:
            return None
        if propagated_box is None or target.is_occluded:  # flow would track the occluder
            predicted_box = target.predict_box(time)
        else:
            relative_extent = normalize_to_window(np.array([0, 0, 1, 1]), target.margins)
            predicted_box = denormalize_from_window(relative_extent, propagated_box)
        distractors: list[Candidate] = []
        for attempt, search_box in enumerate(target.iter_search_boxes(rgb, predicted_box, time)):
            window = compute_windows(search_box, self.context, rgb.shape[1::-1])
            image = _erase_candidates(crop_window(rgb, window, self.side), window, distractors)
            use_box_prompt = target.is_visible and not attempt
            candidate = self._find_best_candidate(
                target, image, window, predicted_box, use_box_prompt
            )
            if candidate and _is_confident(candidate, target, predicted_box, attempt > 0):
                iou = compute_iou(candidate.box, predicted_box)
                if (target.is_visible and iou > 0.5) or not (
                    is_strict or target.matcher.is_distractor(rgb, candidate.box)
                ):
                    self._update_target(target, candidate, rgb, time)
                    box = denormalize_from_window(target.margins, candidate.box)
                    return box, min(candidate.quality, 1.0)
                distractors.append(candidate)
            if is_strict:
                return None
        target.miss_count += 1
        return None

    def _find_best_candidate(
        self,
        target: Target,
        image: np.ndarray,
        window: np.ndarray,
        predicted_box: np.ndarray,
        use_box_prompt: bool,
    ) -> Candidate | None:
        """Return the mask with the best sum of predicted IoU and IoU with `predicted_box`."""
        features = self.sam.encode_image(image)
        attended = self.sam.attend_to_memory(features, target.bank)
        unprompted = self.sam.decode_masks(attended, None)
        if (presence := float(unprompted.presence)) <= 0:
            return None
        outputs, scored_candidates = [(unprompted, 0.0)], []
        if use_box_prompt:
            prompt = self._compute_box_prompt(predicted_box, window)
            outputs.append((self.sam.decode_masks(attended, prompt), BOX_PROMPT_PENALTY))
        for decoded, penalty in outputs:
            masks, qualities = self._upsample_logits(decoded.logits), decoded.quality[0].tolist()
            for logits, quality, token in zip(masks, qualities, decoded.tokens[0], strict=True):
                if not logits.max() > 0:
                    continue
                box, logits = _filter_components(logits, window, predicted_box, target.max_sides)
                candidate = Candidate(box, presence, quality, logits, token, features)
                score = quality - penalty + float(compute_iou(box, predicted_box))
                scored_candidates.append((score, candidate))
        return max(scored_candidates, key=lambda pair: pair[0])[1] if scored_candidates else None

    def _update_target(
        self, target: Target, candidate: Candidate, rgb: np.ndarray, time: float
    ) -> None:
        target.update_motion(candidate.box, time)
        if candidate.exceeds_thresholds(RELIABLE_THRESHOLDS) and not target.is_occluded:
            mask = candidate.logits.sigmoid()
            memory = self.sam.encode_memory(candidate.features, mask, candidate.token)
            target.bank.add_memory(memory)
            if target.compute_visible_ratio(candidate.box) > 0.9:
                target.matcher = TemplateMatcher(rgb, candidate.box)

    def _compute_box_prompt(self, box: np.ndarray, window: np.ndarray) -> np.ndarray:
        return self.side * normalize_to_window(box, window).clip(0, 1)[None]

    def _upsample_logits(self, logits: Tensor) -> Tensor:
        """Resize [1, M, h, w] to [M, side, side]."""
        return F.interpolate(logits, (self.side, self.side), mode="bilinear")[0]


def _is_confident(
    candidate: Candidate, target: Target, predicted_box: np.ndarray, is_wide_search: bool
) -> bool:
    """Return whether `candidate` exceeds the thresholds for its position and visible ratio."""
    min_area = min(compute_area(candidate.box), compute_area(predicted_box))
    if is_wide_search or compute_intersection(candidate.box, predicted_box) < 0.2 * min_area:
        return candidate.exceeds_thresholds(FAR_THRESHOLDS)
    is_occluded = target.compute_visible_ratio(candidate.box) < MIN_VISIBLE_RATIO
    return candidate.exceeds_thresholds(RELIABLE_THRESHOLDS if is_occluded else NEAR_THRESHOLDS)


def _filter_components(
    logits: Tensor, window: np.ndarray, predicted_box: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, Tensor]:
    """Remove a mask's small and distant components, and return its [4] extent and logits.

    SAM 2 tends to include an adjacent similar object in the mask.
    """
    mask = (logits > 0).to("cpu", torch.uint8).numpy()
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    areas, corners = stats[1:, cv2.CC_STAT_AREA], stats[1:, :4].reshape(-1, 2, 2).cumsum(1)
    boxes = denormalize_from_window(corners.reshape(-1, 4) / len(mask), window)
    order = np.argsort(
        -areas * (0.1 + compute_intersection(boxes, predicted_box) / compute_area(boxes))
    )
    extent, selected_indices = boxes[order[0]], [order[0]]
    for index in order[1:]:
        union = np.append(
            np.minimum(extent, boxes[index])[:2], np.maximum(extent, boxes[index])[2:]
        )
        max_extent = MAX_EXTENT_RATIO * np.maximum(sides, extent[2:] - extent[:2])
        if (
            areas[index] >= MIN_COMPONENT_RATIO * areas[order[0]]
            and (union[2:] - union[:2] <= max_extent).all()
        ):
            extent, selected_indices = union, [*selected_indices, index]
    is_dropped = torch.from_numpy((labels > 0) & ~np.isin(labels - 1, selected_indices)).to(
        logits.device
    )
    return extent, logits.masked_fill(is_dropped, -10)


def _erase_candidates(
    image: np.ndarray, window: np.ndarray, candidates: list[Candidate]
) -> np.ndarray:
    """Fill the boxes of `candidates` with the mean color, in place, so SAM 2 ignores them."""
    for candidate in candidates:
        x1, y1, x2, y2 = np.rint(
            len(image) * normalize_to_window(candidate.box, window).clip(0, 1)
        ).astype(int)
        image[y1:y2, x1:x2] = image.mean((0, 1))
    return image
