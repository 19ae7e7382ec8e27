"""The life cycle of OVTR's track queries: initialization, misses, duplicates and removal."""

import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from ovtr.models.ovtr.context import Context
from ovtr.models.ovtr.instances import DecoderOutput, QueryTracks
from ovtr.models.text.base import Prompts
from ovtr.structures.batched_instances import BatchedInstances, sort_selected_first
from ovtr.structures.track_state import TrackState


def compute_center_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU [..., M, N] of (cx, cy, w, h) boxes. mmdet's would synchronize a GPU."""
    first_corners = bbox_cxcywh_to_xyxy(first).unsqueeze(-2)
    second_corners = bbox_cxcywh_to_xyxy(second).unsqueeze(-3)
    top_left = first_corners[..., :2].maximum(second_corners[..., :2])
    sides = (first_corners[..., 2:].minimum(second_corners[..., 2:]) - top_left).clamp(min=0)
    intersection = sides[..., 0] * sides[..., 1]
    areas = [boxes[..., 2] * boxes[..., 3] for boxes in (first, second)]
    union = areas[0][..., None] + areas[1][..., None, :] - intersection
    return intersection / union.clamp(min=1e-6)


@MODELS.register_module()
class QueryLifeCycle:
    """Selects the queries that are propagated as tracks.

    A detect query starts a track at `birth_thr`, unless its IoU with a track exceeds `iou_thr`. A
    track counts a miss below `keep_thr`, or if it overlaps a higher-scoring track, and is removed
    at `max_misses`. At most `max_tracks` are retained.
    """

    def __init__(
        self,
        birth_thr: float = 0.2,
        keep_thr: float = 0.2,
        iou_thr: float = 0.5,
        max_misses: int = 5,
        max_tracks: int = 160,
    ) -> None:
        self.birth_thr, self.keep_thr, self.iou_thr = birth_thr, keep_thr, iou_thr
        self.max_misses, self.max_tracks = max_misses, max_tracks

    def set_score_thr(self, threshold: float) -> None:
        self.birth_thr = self.keep_thr = threshold

    def update(self, output: DecoderOutput, context: Context, state: TrackState) -> QueryTracks:
        """Return the next tracks, each with its `row` in `output`. Updates `state`'s counters."""
        tracks, new_count = self.update_slots(
            output, context.tracks, state.next_id, state.frame == 0
        )
        state.next_id += int(new_count)
        state.best_score = max(state.best_score, float(compute_best_score(output, context.prompts)))
        return tracks[:, : int(tracks.valid.sum())]

    def update_slots(
        self,
        output: DecoderOutput,
        tracks: BatchedInstances | None,
        next_id: Tensor | int,
        is_first: Tensor | bool,
    ) -> tuple[QueryTracks, Tensor]:
        """Return the next tracks, padded to `max_tracks`, and the number of new ones.

        It never synchronizes with the host, so `next_id` and `is_first` may be tensors.
        """
        logits, best_labels = output.logits.max(-1)
        scores = logits.sigmoid()
        rows = _build_row_state(tracks, best_labels)
        is_duplicate, is_suppressed = self._find_overlaps(
            output.boxes, scores, rows.is_track, tracks
        )
        is_confident, is_detected = scores >= self.birth_thr, scores >= self.keep_thr

        misses = (rows.misses + is_duplicate).masked_fill(is_confident & ~is_duplicate, 0)
        is_removed = is_duplicate & (misses >= self.max_misses)
        candidates = rows.is_track | (rows.is_detect & is_confident & ~is_suppressed)
        ranks = _compute_ranks(scores.masked_fill(~candidates, -1))
        is_selected = candidates & (ranks < self.max_tracks)  # includes removed tracks
        is_new, is_missed = is_selected & rows.is_detect, rows.is_track & ~is_detected
        misses = misses + is_missed
        is_active = is_selected & ~is_removed & ~(is_missed & (misses >= self.max_misses))

        index = sort_selected_first(is_active)[:, : self.max_tracks]
        next_tracks = QueryTracks(
            ids=torch.where(is_new, next_id + is_new.cumsum(1) - 1, rows.ids),
            labels=torch.where(is_detected | is_first, best_labels, rows.labels),
            misses=misses,
            scores=scores,
            boxes=output.boxes,
            valid=is_active,
        ).gather_rows(index)
        next_tracks.row = index
        return next_tracks, is_new.sum()

    def _find_overlaps(
        self, boxes: Tensor, scores: Tensor, is_track: Tensor, tracks: BatchedInstances | None
    ) -> tuple[Tensor, Tensor]:
        """Return masks [B, N] of the duplicate tracks, and of the rows that overlap a track."""
        track_rows = slice(boxes.shape[1] - (0 if tracks is None else len(tracks)), None)
        overlaps = compute_center_iou(boxes, boxes[:, track_rows]) > self.iou_thr  # [B, N, T]
        overlaps = overlaps & is_track[:, None, track_rows]
        ranks = _compute_ranks(scores)
        is_outranked = ranks[:, None, track_rows] < ranks[..., None]
        is_duplicate = is_track & (overlaps & is_outranked).any(-1)
        return is_duplicate, (overlaps & ~is_duplicate[:, None, track_rows]).any(-1)

    def select_visible_tracks(self, tracks: InstanceData, prompts: Prompts) -> InstanceData:
        """Return the `tracks` that were detected in this frame and have a requested class."""
        fields = {name: tracks[name] for name in ("ids", "boxes", "scores", "labels")}
        is_visible = (tracks.scores > self.birth_thr) & (tracks.misses == 0) & (tracks.labels >= 0)
        if prompts.is_requested is not None:
            is_visible &= prompts.is_requested[tracks.labels]
        tracks = InstanceData(**fields).cpu()[(is_visible & tracks.valid).cpu()]
        return InstanceData(
            instances_id=tracks.ids,
            bboxes=bbox_cxcywh_to_xyxy(tracks.boxes),
            scores=tracks.scores,
            labels=tracks.labels,
            names=[prompts.names[label] for label in tracks.labels.tolist()],
        )


def compute_best_score(output: DecoderOutput, prompts: Prompts | None) -> Tensor:
    """Return the highest score among the queries whose class is requested."""
    logits, labels = output.logits.max(-1)
    scores = logits.sigmoid() * vars(output).get("valid", 1)
    if prompts is not None and prompts.is_requested is not None:
        scores = scores * prompts.is_requested[labels]
    return scores.max()


class _RowState(BatchedInstances):
    """The state [B, N] of each query before this frame. Detect queries have the id -1."""

    ids: Tensor
    labels: Tensor
    misses: Tensor
    is_track: Tensor
    is_detect: Tensor


def _build_row_state(tracks: BatchedInstances | None, reference: Tensor) -> _RowState:

    def pad_field(name: str, fill: int) -> Tensor:
        values = reference[:, :0] if tracks is None else getattr(tracks, name).long()
        return F.pad(values, (reference.shape[1] - values.shape[1], 0), value=fill)

    row_type = pad_field("valid", -1)
    ids, labels, misses = pad_field("ids", -1), pad_field("labels", -1), pad_field("misses", 0)
    return _RowState(
        ids=ids, labels=labels, misses=misses, is_track=row_type == 1, is_detect=row_type == -1
    )


def _compute_ranks(scores: Tensor) -> Tensor:
    """Return the descending rank of `scores` [B, N]. The earlier row wins a tie."""
    return scores.argsort(dim=1, descending=True, stable=True).argsort(1)
