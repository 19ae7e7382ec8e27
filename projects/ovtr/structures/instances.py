"""The fields that the stages of a tracking session hand to each other, one row per object.

Boxes are corners (x1, y1, x2, y2), normalized to [0, 1] by the size of the frame. Both classes
are `InstanceData`, so indexing one selects the same rows of every field.
"""

from typing import Self

import torch
from mmengine.structures import InstanceData
from torch import Tensor


class Detections(InstanceData):
    """The N candidate boxes of one key frame. Undeclared fields reach the naming stage as is."""

    # From every detector.
    bboxes: Tensor  # [N, 4]
    scores: Tensor  # [N] in [0, 1]; 0 marks a box that matches no text, or a duplicate
    labels: Tensor  # [N] int64 index into `Prompts.names`; 0 where there are no prompts
    unknown: Tensor  # [N] bool: an object that matches neither a text nor a background class

    # From some detectors. A stage that can do without one tests `name in detections`.
    embeddings: Tensor  # [N, D] appearance, which separates individuals
    class_embeddings: Tensor  # [N, E] unit vectors, which separate categories
    evidence: Tensor  # [N, E + 2] OWL-ViT's terms, from which the logit of any text follows
    features: Tensor  # [N, C] the input of a name generator

    # From zoom and optical flow.
    depth: Tensor  # [N] int64 quadtree level of the view that gave the box; 0 is the frame
    needs_zoom: Tensor  # [N] bool: no coarser view detects the object
    is_propagated: Tensor  # [N] bool: an earlier detection that optical flow moved here

    @classmethod
    def from_detector(cls, output: InstanceData) -> Self:
        """Complete a detector's `output`, which needs only `bboxes` and `scores`."""
        count = len(output)
        integers = {name: torch.zeros(count, dtype=torch.long) for name in ("labels", "depth")}
        flags = ("unknown", "needs_zoom", "is_propagated")
        booleans = {name: torch.zeros(count, dtype=torch.bool) for name in flags}
        return cls(**integers | booleans | dict(output.items()))


class TrackInstances(Detections):
    """The N tracks that are visible in one key frame, each with the fields of its detection."""

    # From the tracker.
    instances_id: Tensor  # [N] int64, unique within the video
    confirmed: Tensor  # [N] bool; false for a tentative track
    track_bboxes: Tensor  # [N, 4] the tracker's causal estimate
    track_scores: Tensor  # [N] the tracker's confidence, which is reported
    observation_rows: Tensor  # [N] int64 index among the detections that the tracker matched

    # From the naming stage, which also overwrites `labels`.
    names: list[str]
    is_requested: Tensor  # [N] bool: the name is one of the user's texts, or is generated
    other_names: list[dict[str, float]]  # runner-up names and scores; generated names only

    @classmethod
    def from_tracker(cls, output: InstanceData) -> Self:
        """Complete a tracker's `output`, which needs only `instances_id`, `bboxes` and `scores`."""
        defaults = dict(
            confirmed=torch.ones(len(output), dtype=torch.bool),
            is_requested=torch.ones(len(output), dtype=torch.bool),
            track_bboxes=output.bboxes,
            track_scores=output.scores,
            observation_rows=torch.arange(len(output)),
        )
        return cls.from_detector(InstanceData(**defaults | dict(output.items())))

    def select_detection_fields(self) -> Detections:
        """Return the same rows without the fields that tracking and naming added."""
        track_fields = TrackInstances.__annotations__
        return Detections(**{k: v for k, v in self.items() if k not in track_fields})


class FrameOutput(InstanceData):
    """The N objects that are reported for one frame, before their conversion to `Tracks`."""

    instances_id: Tensor  # [N] int64, counted from 0 in the order of first output
    bboxes: Tensor  # [N, 4]; they may extend beyond the frame
    scores: Tensor  # [N]
    labels: Tensor  # [N] int64
    names: list[str]
    other_names: list[dict[str, float]]  # generated names only
