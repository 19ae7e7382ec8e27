"""The paper's detector: a class-agnostic, two-stage Deformable DETR."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from mmdet.models.layers import inverse_sigmoid
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from ovtr.models.base import Part
from ovtr.models.detectors.base import Detector
from ovtr.models.layers.deformable_encoder import ProposalSelector, pad_batch
from ovtr.models.layers.transformer import (
    Attention,
    BoxMLP,
    FeedForward,
    encode_sine_positions,
    run_layer,
)
from ovtr.models.ops.deformable_attention import DeformableAttention
from ovtr.models.ops.grid import TokenGrid
from ovtr.structures.batched_instances import BatchedInstances
from ovtr.structures.key_frame import View

PRIOR_PROBABILITY = 0.01  # of an object, at initialization


@dataclass(frozen=True)
class Pyramid:
    """A batch's multi-scale features, for the decoder and the association head."""

    maps: list[Tensor]  # the neck's [B, C, h, w], finest first
    sizes: Tensor  # [B, 4] each image's width, height, width and height, without padding
    memory: Tensor  # [B, S, C]
    grid: TokenGrid


BoxEmbedder = Callable[[Pyramid, Sequence[Tensor]], Sequence[Tensor]]


class QueryLayer(nn.Module):
    """A decoder layer with its own box, IoU and text-alignment heads."""

    def __init__(self, dims: int, feedforward_dims: int, text_dims: int, *layout: int) -> None:
        super().__init__()
        self.self_attn = Attention(dims, layout[0])
        self.cross_attn, self.cross_norm = DeformableAttention(dims, *layout), nn.LayerNorm(dims)
        self.ffn = FeedForward(dims, feedforward_dims)
        self.box_mlp, self.iou = BoxMLP(dims), nn.Linear(dims, 1)
        self.align = nn.Linear(dims, text_dims)  # for training only

    def forward(
        self, queries: BatchedInstances, position: Tensor, pyramid: Pyramid
    ) -> BatchedInstances:
        boxes = queries.boxes.detach()
        x = self.self_attn(queries.features, position)
        attended = self.cross_attn(x + position, boxes, pyramid.memory, pyramid.grid)
        x = self.ffn(self.cross_norm(x + attended)).float()
        refined = (self.box_mlp(x) + inverse_sigmoid(boxes)).sigmoid()
        return BatchedInstances(features=x, boxes=refined, iou=self.iou(x)[..., 0].float())


@MODELS.register_module()
class DeformableObjects(Detector, BaseModule):
    """Returns the `max_objects` best boxes of each view after NMS at `nms_thr`, with `features`.

    The decoder takes its width and its attention layout from the `encoder`.
    """

    default_naming = "FrameNaming"

    def __init__(
        self,
        encoder: Part,
        preprocessor: Part | None = None,
        num_queries: int = 300,
        num_layers: int = 6,
        feedforward_dims: int = 2048,
        text_dims: int = 768,
        size_divisor: int = 32,
        nms_thr: float = 0.5,
        max_objects: int = 50,
    ) -> None:
        super().__init__()
        self.encoder, self.size_divisor = MODELS.build(encoder), size_divisor
        self.preprocessor = MODELS.build(preprocessor or dict(type="FramePreprocessor"))
        self.nms_thr, self.max_objects = nms_thr, max_objects
        dims, layout = self.encoder.level_embed.shape[1], self.encoder.layers[0].self_attn.layout
        self.selector = ProposalSelector(dims, num_queries)
        self.query = nn.Sequential(nn.Linear(2 * dims, 2 * dims), nn.LayerNorm(2 * dims))
        self.layers = nn.ModuleList(
            QueryLayer(dims, feedforward_dims, text_dims, *layout) for _ in range(num_layers)
        )
        self.proposal_score, self.objectness = nn.Linear(dims, 1), nn.Linear(dims, 1)
        for head in (self.proposal_score, self.objectness):
            nn.init.constant_(head.bias, math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY)))

    @property
    def align_heads(self) -> list[nn.Linear]:
        """Each decoder layer's projection into the space of the text embeddings."""
        return [layer.align for layer in self.layers if isinstance(layer, QueryLayer)]

    def set_size(self, size: int | None) -> None:
        self.preprocessor.size = size

    def encode_images(self, images: Sequence[Tensor]) -> Pyramid:
        """Encode normalized [3, h, w] `images`, whose sizes may differ."""
        batch, padding = pad_batch(images)
        margins = (0, -batch.shape[3] % self.size_divisor, 0, -batch.shape[2] % self.size_divisor)
        if any(margins):
            padding = (
                torch.zeros_like(batch[:, 0], dtype=torch.bool) if padding is None else padding
            )
            batch, padding = F.pad(batch, margins), F.pad(padding, margins, value=True)
        tokens, position, grid = self.encoder.tokenize_images(batch, padding)
        levels = zip(tokens.mT.split(grid.counts, 2), grid.shapes, strict=True)
        maps = [level.unflatten(2, shape) for level, shape in levels]
        for layer in self.encoder.layers:
            tokens = run_layer(layer, tokens, position, grid, with_cp=self.encoder.with_cp)
        sizes = tokens.new_tensor([image.shape[:0:-1] * 2 for image in images], dtype=torch.float32)
        return Pyramid(maps, sizes, tokens, grid)

    def decode_queries(self, pyramid: Pyramid) -> list[BatchedInstances]:
        """Return each layer's `features`, `boxes` as (cx, cy, w, h), and `iou` logits."""
        memory, grid = pyramid.memory, pyramid.grid
        boxes = self.selector(memory, grid, lambda x: self.proposal_score(x)[..., 0]).boxes.detach()
        box_embeddings = encode_sine_positions(boxes, memory.shape[2] // 2)
        position, content = self.query(box_embeddings).chunk(2, -1)
        outputs = [BatchedInstances(features=content, boxes=boxes)]
        for layer in self.layers:
            outputs.append(layer(outputs[-1], position, pyramid))
        return outputs[1:]

    def predict_queries(self, images: Sequence[Tensor]) -> tuple[list[InstanceData], Pyramid]:
        """Return each image's normalized `bboxes` [Q, 4], `scores` [Q] and `features` [Q, C]."""
        pyramid = self.encode_images(images)
        last = self.decode_queries(pyramid)[-1]
        scores = self.objectness(last.features)[..., 0].sigmoid() * last.iou.sigmoid()
        frames = zip(bbox_cxcywh_to_xyxy(last.boxes), scores, last.features, strict=True)
        return [InstanceData(bboxes=b, scores=s, features=f) for b, s, f in frames], pyramid

    def suppress_duplicates(self, detections: InstanceData) -> InstanceData:
        """Return the `max_objects` best `detections` after NMS, best first."""
        return detections[
            nms(detections.bboxes, detections.scores, self.nms_thr)[: self.max_objects]
        ]

    def forward(
        self, views: Sequence[View], prompts: object, embed_boxes: BoxEmbedder | None = None
    ) -> list[InstanceData]:
        """Detect in `views`. If `embed_boxes` is set, it computes the boxes' `embeddings`."""
        view_detections = []
        for view in views:
            [queries], pyramid = self.predict_queries(self.preprocessor.prepare_frames([view.rgb]))
            detections = self.suppress_duplicates(queries)
            if embed_boxes is not None:
                [detections.embeddings] = embed_boxes(pyramid, [detections.bboxes])
            view_detections.append(detections.cpu())
        return view_detections
