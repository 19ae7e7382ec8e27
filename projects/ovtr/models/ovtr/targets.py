"""Converting mmdet's `gt_instances` to padded training targets."""

from collections.abc import Sequence

import torch
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh, get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ovtr.models.ovtr.instances import GroundTruth


def build_targets(
    gt_instances: Sequence[InstanceData], images: Sequence[Tensor], categories: Tensor
) -> GroundTruth:
    """Pad the `gt_instances` of B `images` [3, h, w]. `categories` [B, K] are the sampled ones."""

    def pad_field(fields: list[Tensor]) -> Tensor:
        return pad_rows(fields).to(categories.device)

    corners = pad_field([get_box_tensor(frame.bboxes).float() for frame in gt_instances])
    sizes = corners.new_tensor([(image.shape[2], image.shape[1]) * 2 for image in images])
    classes = pad_field([frame.labels.long() for frame in gt_instances])
    return GroundTruth(
        boxes=bbox_xyxy_to_cxcywh(corners / sizes[:, None]),
        classes=classes,
        labels=(classes[..., None] == categories[:, None]).int().argmax(-1),
        ids=pad_field([frame.instances_ids.long() for frame in gt_instances]),
        valid=pad_field([torch.ones(len(frame), dtype=torch.bool) for frame in gt_instances]),
    )


def pad_rows(tensors: Sequence[Tensor]) -> Tensor:
    """Stack B tensors [n, ...] as [B, G, ...], padded with zeros to G >= 1."""
    one_row = tensors[0].new_zeros(1, *tensors[0].shape[1:])
    return pad_sequence([*tensors, one_row], batch_first=True)[:-1]
