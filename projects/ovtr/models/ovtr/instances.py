"""The fields of OVTR's queries, tracks and ground truth. Boxes are normalized (cx, cy, w, h)."""

from dataclasses import dataclass

from torch import Tensor

from ovtr.structures.batched_instances import BatchedInstances


class Queries(BatchedInstances):
    """The decoder's input."""

    content: Tensor  # [B, N, C]
    boxes: Tensor  # [B, N, 4]


class DecoderOutput(BatchedInstances):
    """One layer's output for the detect queries and then the tracks. A head may add fields."""

    content: Tensor  # [B, N, C] the decoder's input
    reference: Tensor  # [B, N, 4] this layer's input box
    position: Tensor  # [B, N, C] the embedding of `reference`
    ofa: Tensor  # [B, N, C] the object feature alignment branch, independent of the text
    cti: Tensor  # [B, N, C] the category-text interaction branch
    boxes: Tensor  # [B, N, 4]
    logits: Tensor  # [B, N, K]
    loss_boxes: Tensor  # [B, N, 4] in training: `boxes`, with gradients to the previous layer
    align_features: Tensor  # [B, N, align_dims] in training, if the head has an alignment layer


class QueryTracks(Queries):
    """The track queries that are propagated to the next frame."""

    ids: Tensor  # [B, T]; in training, -1 for a false track
    row: Tensor  # [B, T] the row in the decoder's output that each track comes from
    labels: Tensor  # [B, T]; this and the fields below exist only at inference
    scores: Tensor
    misses: Tensor  # consecutive missed frames


@dataclass(frozen=True)
class FrameOutputs:
    """The model's outputs for one training frame of each clip, as the criterion reads them."""

    layers: list[DecoderOutput]
    tracks: QueryTracks | None  # those that entered the frame, as the last T of the N queries
    text: Tensor  # [B, K, C] the encoded embeddings of the sampled categories
    proposal_logits: Tensor  # [B, Q, K] of the encoder's proposals
    proposal_boxes: Tensor  # [B, Q, 4]


class GroundTruth(BatchedInstances):
    """The objects of one training frame of each clip."""

    boxes: Tensor  # [B, G, 4]
    classes: Tensor  # [B, G] indices into the dataset's classes
    labels: Tensor  # [B, G] indices into the frame's sampled categories
    ids: Tensor  # [B, G]
