"""The correction of OWL-ViT B/32's boxes, which are slightly too large."""

import torch
from torch import Tensor

# Median size ratios of the labeled to the detected box, over 188 objects in 59 COCO images.
WIDTH_RATIO, HEIGHT_RATIO = 0.96, 0.97
EDGE_MARGIN = 0.015  # of the view: a side this close to its edge is truncated, not too far out


def correct_box_bias(boxes: Tensor) -> Tensor:
    """Shrink [N, 4] normalized corners about their centers."""
    insets = (boxes[:, 2:] - boxes[:, :2]) * (1 - boxes.new_tensor([WIDTH_RATIO, HEIGHT_RATIO])) / 2
    is_truncated = (boxes < EDGE_MARGIN) | (boxes > 1 - EDGE_MARGIN)
    return boxes.where(is_truncated, boxes + torch.cat([insets, -insets], 1))
