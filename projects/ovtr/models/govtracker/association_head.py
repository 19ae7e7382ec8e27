"""The association head: appearance embeddings from the detector's feature maps."""

from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.models.base import Part
from ovtr.models.govtracker.detector import Pyramid
from ovtr.models.layers.transformer import MLP

POOLED_NORM = 30**0.5  # the norm of untrained embeddings, which sets the bi-softmax temperature


def build_conv_head(
    channels: int, size: int, num_convs: int, num_groups: int, hidden_dims: int, embed_dims: int
) -> nn.Module:
    """Return a network from [N, channels, size, size] to unnormalized [N, embed_dims]."""
    norm = dict(type="GN", num_groups=num_groups)
    convs = [ConvModule(channels, channels, 3, padding=1, norm_cfg=norm) for _ in range(num_convs)]
    return nn.Sequential(*convs, nn.Flatten(), MLP(channels * size**2, hidden_dims, embed_dims))


@MODELS.register_module()
class RoIEmbedder(nn.Module):
    """OVTrack's association head: RoIAlign on the maps with these `strides`, then convolutions.

    With `head=None`, as before stage 2, a box's embedding is the mean of its RoI features.
    """

    def __init__(
        self, channels: int, strides: Sequence[int], head: Part | None, roi_size: int = 7
    ) -> None:
        super().__init__()
        layer = dict(type="RoIAlign", output_size=roi_size, sampling_ratio=0, use_torchvision=True)
        self.pool = MODELS.build(
            dict(
                type="SingleRoIExtractor",
                roi_layer=layer,
                out_channels=channels,
                featmap_strides=strides,
            )
        )
        with torch.random.fork_rng(
            []
        ):  # stage 1 gets the same random numbers with or without a head
            self.head = None if head is None else build_conv_head(channels, roi_size, **head)

    def forward(self, pyramid: Pyramid, boxes: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return [N, D] for each image's normalized xyxy `boxes` [N, 4]. Not all may be empty."""
        rois = bbox2roi(
            [image_boxes * size for image_boxes, size in zip(boxes, pyramid.sizes, strict=True)]
        )
        pooled = self.pool(pyramid.maps[: self.pool.num_inputs], rois)
        if self.head is None:
            embeddings = POOLED_NORM * F.normalize(pooled.mean((2, 3)), dim=1)
        else:
            embeddings = self.head(pooled).float()
        return embeddings.split([len(image_boxes) for image_boxes in boxes])
