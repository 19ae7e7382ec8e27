"""Track-aware label assignment, and the selection of the next frame's tracks in training."""

from dataclasses import dataclass

import numpy as np
import torch
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ovtr.models.ovtr.instances import GroundTruth, QueryTracks
from ovtr.models.ovtr.life_cycle import compute_center_iou

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2


def compute_giou(first: Tensor, second: Tensor, aligned: bool = False) -> Tensor:
    """Return the GIoU of (cx, cy, w, h) boxes: for all pairs, or row by row if `aligned`."""
    corners = bbox_cxcywh_to_xyxy(first), bbox_cxcywh_to_xyxy(second)
    return bbox_overlaps(*corners, mode="giou", is_aligned=aligned)


@dataclass
class Assignment:
    """The targets of N queries in each of L decoder layers."""

    objects: Tensor  # [L, B, N]: the index of the query's object, or -1 for background
    counted: Tensor  # [L, B, N]: false for queries that the losses ignore
    ids: Tensor  # [B, N]: the instance id of a track query, or -1
    valid: Tensor  # [B, N]: false for padding

    @property
    def num_vanished(self) -> Tensor:
        return ((self.ids >= 0) & (self.objects[-1] < 0)).sum()


@TASK_UTILS.register_module()
@dataclass
class TrackAssigner:
    """A track query keeps its object. Hungarian matching assigns the other objects."""

    class_cost: float = 3.0
    box_cost: float = 5.0
    giou_cost: float = 2.0
    shield_iou: float = 0.8  # a detect query above this IoU with a track is ignored
    carry_iou: float = 0.5  # the minimum IoU with its object for a query to become a track
    drop_prob: float = 0.1  # of dropping a track, so that its object must be detected again
    false_prob: float = 0.3  # of adding a false track beside a true one

    @torch.no_grad()
    def assign_targets(
        self,
        logits: Tensor,
        boxes: Tensor,
        tracks: QueryTracks | None,
        targets: GroundTruth,
    ) -> Assignment:
        """Assign `targets` to `logits` [L, B, N, K] and `boxes` [L, B, N, 4].

        The last of the N queries are the `tracks`.
        """
        is_ignored = torch.zeros_like(boxes[..., 0], dtype=torch.bool)
        valid, ids = ~is_ignored[0], torch.full_like(is_ignored[0], -1, dtype=torch.long)
        if tracks is not None:
            num_detect = boxes.shape[2] - len(tracks)
            iou = compute_center_iou(boxes[:, :, :num_detect], boxes[:, :, num_detect:])
            overlaps = iou > self.shield_iou
            is_ignored[..., :num_detect] = (overlaps & tracks.valid[:, None]).any(-1)
            valid[:, num_detect:], ids[:, num_detect:] = tracks.valid, tracks.ids
        counted = valid & ~is_ignored
        is_tracked = (ids[..., None] == targets.ids[:, None]) & targets.valid[:, None]  # [B, N, G]
        matches = _match_queries(
            self.compute_cost(logits, boxes, targets),
            counted & (ids < 0),
            targets.valid & ~is_tracked.any(1),
        )
        objects = torch.where(is_tracked.any(-1), is_tracked.int().argmax(-1), matches)
        return Assignment(objects, counted, ids, valid)

    def compute_cost(self, logits: Tensor, boxes: Tensor, targets: GroundTruth) -> Tensor:
        """Return the [L, B, N, G] matching cost of N queries and G targets."""
        p = logits.take_along_dim(targets.labels[None, :, None], -1).sigmoid()
        positive = FOCAL_ALPHA * (1 - p) ** FOCAL_GAMMA * -(p + 1e-8).log()
        negative = (1 - FOCAL_ALPHA) * p**FOCAL_GAMMA * -(1 - p + 1e-8).log()
        target_boxes = targets.boxes.expand(len(boxes), -1, -1, -1)
        distance = torch.cdist(boxes, target_boxes, p=1)
        return (
            self.class_cost * (positive - negative)
            + self.box_cost * distance
            - self.giou_cost * compute_giou(boxes, target_boxes)
        )

    @torch.no_grad()
    def select_next_tracks(
        self, boxes: Tensor, assignment: Assignment, targets: GroundTruth
    ) -> QueryTracks | None:
        """Return the next tracks from the last layer's `boxes` [B, N, 4], false ones last."""
        is_visible = assignment.objects[-1] >= 0
        objects = targets.gather_rows(assignment.objects[-1])
        ids = torch.where(is_visible, objects.ids, assignment.ids)
        iou = compute_center_iou(boxes[:, :, None], objects.boxes[:, :, None])[..., 0, 0]
        is_propagated = (ids >= 0) & (~is_visible | (iou > self.carry_iou))
        is_propagated &= torch.rand_like(iou) >= self.drop_prob

        is_unassigned = (ids < 0) & assignment.valid
        image, row = (is_propagated & (torch.rand_like(iou) < self.false_prob)).nonzero().T
        neighbor_iou = compute_center_iou(boxes[image, row][:, None], boxes[image])[:, 0]
        is_false_track = torch.zeros_like(is_propagated)
        is_false_track[image, neighbor_iou.masked_fill(~is_unassigned[image], -1).argmax(1)] = True
        is_false_track &= is_unassigned

        valid = is_propagated | is_false_track
        order = (2 * is_propagated + is_false_track).argsort(dim=1, descending=True, stable=True)
        rows = order[:, : int(valid.sum(1).max())]
        tracks = QueryTracks(
            ids=ids.masked_fill(~is_propagated, -1), boxes=boxes.detach(), valid=valid
        ).gather_rows(rows)
        tracks.row = rows
        return tracks if len(tracks) else None


def _match_queries(cost: Tensor, queries: Tensor, objects: Tensor) -> Tensor:
    """Match the masks `queries` [L, B, N] and `objects` [B, G] at minimum `cost` [L, B, N, G].

    Returns each query's object index [L, B, N], or -1.
    """
    # Divergence should be reported as a non-finite loss, not as an exception in SciPy.
    costs = cost.nan_to_num(0, 0, 0).cpu().numpy()
    free_queries, free_objects = queries.cpu().numpy(), objects.cpu().numpy()
    matches = np.full(queries.shape, -1)
    for layer, image in np.ndindex(*queries.shape[:2]):
        rows, columns = free_queries[layer, image].nonzero()[0], free_objects[image].nonzero()[0]
        i, j = linear_sum_assignment(costs[layer, image][np.ix_(rows, columns)])
        matches[layer, image, rows[i]] = columns[j]
    return torch.from_numpy(matches).to(cost.device)
