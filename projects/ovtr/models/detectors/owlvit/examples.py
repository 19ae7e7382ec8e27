"""Embeds example images, which replace the text of a class name."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from ovtr.models.detectors.owlvit.backbone import Patches
from ovtr.models.detectors.owlvit.base import PatchDetector
from ovtr.models.detectors.owlvit.calibration import Calibrator
from ovtr.models.detectors.owlvit.evidence import get_evidence
from ovtr.models.detectors.owlvit.learned import fit_discriminant, require_background_negatives

CANVAS_SIDE = 10  # in patches
# The example's longer side in patches, and the canvas's gray level; None is its border's color.
PLACEMENTS = ((9.5, None), (7.5, 128), (2, 128), (4, None), (2, None), (4, 40))
UNPADDED_PATCH_COUNT = 64
EXAMPLE_LOGIT = 4.0  # high, since an object in a scene scores less than its crop


def embed_examples(
    images: Sequence[np.ndarray], detector: PatchDetector, calibrator: Calibrator | None
) -> Tensor:
    """Return [P, D] vectors that score like text embeddings, one for each [H, W, 3] image."""
    require_background_negatives(detector.backbone, "--example")
    vectors = []
    for image in images:
        # A canvas shows where a whole object ends. But on one, an object that the frame's border
        # truncates looks like another object, so the example is also encoded without padding.
        views = [(detector.encode_crop(image, UNPADDED_PATCH_COUNT), torch.tensor([[0, 0, 1, 1]]))]
        for size, gray in PLACEMENTS:
            canvas, box = _paste_on_canvas(image, size, gray, detector.backbone.patch_size)
            views.append((detector.encode_crop(canvas, CANVAS_SIDE**2), box))
        evidence = [_select_object_evidence(patches, box, calibrator) for patches, box in views]
        vectors.append(fit_discriminant(torch.stack(evidence), EXAMPLE_LOGIT))
    return torch.stack(vectors)


def _select_object_evidence(patches: Patches, box: Tensor, calibrator: Calibrator | None) -> Tensor:
    """Return the [D + 2] evidence of the patch that best predicts the object in `box` [1, 4]."""
    quality = box_iou(patches.boxes, box.to(patches.boxes))[:, 0] ** 2
    if calibrator is not None:
        class_scores = patches.compute_logits(calibrator.background_embeddings).amax(1).sigmoid()
        quality *= class_scores + calibrator.predict_objectness(patches)
    return get_evidence(patches)[quality.argmax()].cpu()


def _paste_on_canvas(
    image: np.ndarray, size: float, gray: int | None, patch_size: int
) -> tuple[np.ndarray, Tensor]:
    """Return a square with `image` at its center, and the image's [1, 4] normalized corners."""
    side, shape = CANVAS_SIDE * patch_size, np.array(image.shape[:2])
    height, width = (shape * size * patch_size / shape.max()).round().clip(1).astype(int)
    top, left = (side - height) // 2, (side - width) // 2
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    canvas = np.full((side, side, 3), np.median(border, 0) if gray is None else gray, np.uint8)
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    canvas[top : top + height, left : left + width] = resized
    return canvas, torch.tensor([[left, top, left + width, top + height]]) / side
