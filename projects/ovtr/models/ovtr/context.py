"""The data that OVTR's components exchange in one frame."""

from dataclasses import dataclass

import torch
from mmdet.models.layers import inverse_sigmoid
from torch import Tensor
from torch.nn import functional as F

from ovtr.models.layers.deformable_encoder import Proposals
from ovtr.models.ops.grid import TokenGrid
from ovtr.models.ovtr.instances import DecoderOutput, Queries
from ovtr.models.text.base import Prompts
from ovtr.structures.batched_instances import BatchedInstances


@dataclass
class Encoded:
    """The encoder's output for B frames."""

    queries: Queries  # the Q detect queries
    text: Tensor  # [B, K, C]
    memory: Tensor  # [B, S, C]
    grid: TokenGrid
    proposals: Proposals  # with gradients, unlike the detect queries' boxes


@dataclass
class Context:
    """The inputs that a decoder layer's cross-attention and the head can read."""

    encoded: Encoded
    tracks: BatchedInstances | None = None  # the fields of `Queries`, and those of the life cycle
    prompts: Prompts | None = None  # None in training
    depth: int = 0  # the index of the current layer
    previous: DecoderOutput | None = None  # the previous layer's output

    @property
    def num_detect(self) -> int:
        return len(self.encoded.queries)

    def build_queries(self) -> Queries:
        """Return the decoder's input: the detect queries, followed by the track queries."""
        detect, tracks = self.encoded.queries, self.tracks
        if tracks is None:
            return Queries(content=detect.content, boxes=detect.boxes)
        # inverse_sigmoid clamps the coordinates away from 0 and 1.
        return Queries(
            content=torch.cat([detect.content, tracks.content], 1),
            boxes=torch.cat([detect.boxes, inverse_sigmoid(tracks.boxes).sigmoid()], 1),
            valid=F.pad(tracks.valid, (len(detect), 0), value=True),
        )
