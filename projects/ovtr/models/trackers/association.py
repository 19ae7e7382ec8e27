"""OVTrack's association: bi-softmax and cosine similarity, matched greedily."""

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from ovtr.models.layers.appearance import compute_color_histograms
from ovtr.models.text.base import Prompts
from ovtr.models.trackers.base import DetectionTracker
from ovtr.structures.key_frame import KeyFrame
from ovtr.structures.track_state import TrackState


@MODELS.register_module()
class Association(DetectionTracker):
    """Gives detections the ids of the tracks that they resemble. The defaults are OVTrack's.

    A track is removed once it has been missing for `memory_frames` and for `memory_seconds`.
    With `motion_weight`, a match loses that much for each box size of distance from the track,
    less as the time since its last match grows. With `sharpness`, embeddings are normalized,
    concatenated with color histograms, and scaled so that a dot product is that many times a
    cosine: this suits embeddings that were not trained for the bi-softmax.
    """

    needs_embeddings = True

    def __init__(
        self,
        birth_thr: float = 1e-4,
        keep_thr: float = 1e-4,
        match_thr: float = 0.5,
        confident_thr: float = 0.5,
        overlap_thr: float = 0.3,
        momentum: float = 0.8,
        memory_frames: int = 10,
        memory_seconds: float = 0.0,
        motion_weight: float = 0.0,
        sharpness: float | None = None,
    ) -> None:
        super().__init__(birth_thr)
        self.keep_thr, self.match_thr, self.sharpness = keep_thr, match_thr, sharpness
        self.keep_share = keep_thr / birth_thr if birth_thr else 0.0
        self.confident_thr, self.overlap_thr = confident_thr, overlap_thr
        self.memory_frames, self.memory_seconds = memory_frames, memory_seconds
        self.momentum, self.motion_weight = momentum, motion_weight

    def set_score_thr(self, threshold: float) -> None:
        self.birth_thr, self.keep_thr = threshold, threshold * self.keep_share

    def update(
        self, detections: InstanceData, frame: KeyFrame, prompts: Prompts | None, state: TrackState
    ) -> InstanceData:
        detections = self._remove_overlaps(detections)
        candidates = self._create_tracks(detections, frame, state)
        tracks = state.tracks if len(state.tracks) else candidates[:0]

        rows = match_greedily(
            self._compute_similarity(candidates, tracks, state.time), self.match_thr
        )
        matched, is_new = rows >= 0, (rows < 0) & (candidates.scores > self.birth_thr)
        self._update_tracks(tracks, rows[matched], candidates[matched])
        candidates.instances_id[matched] = tracks.instances_id[rows[matched]]
        candidates.instances_id[is_new] = state.next_id + is_new.cumsum(0)[is_new] - 1
        state.next_id += int(is_new.sum())

        tracks = InstanceData.cat([tracks, candidates[is_new]])
        state.tracks = tracks[
            (state.frame - tracks.last_frame < self.memory_frames)
            | (state.time - tracks.last_time <= self.memory_seconds) & (self.memory_seconds > 0)
        ]
        detections.instances_id = candidates.instances_id
        return detections[matched | is_new]

    def _create_tracks(
        self, candidates: InstanceData, frame: KeyFrame, state: TrackState
    ) -> InstanceData:
        """The fields that a track keeps, with -1 for the id."""
        embeddings = candidates.embeddings
        if self.sharpness is not None:
            features = [
                F.normalize(embeddings, dim=1),
                compute_color_histograms(frame.rgb, candidates.bboxes),
            ]
            embeddings = torch.cat(features, 1) * (self.sharpness / 2) ** 0.5
        return InstanceData(
            bboxes=candidates.bboxes,
            scores=candidates.scores,
            embeddings=embeddings,
            instances_id=torch.full((len(candidates),), -1),
            last_frame=torch.full((len(candidates),), state.frame),
            last_time=torch.full((len(candidates),), state.time, dtype=torch.float64),
        )

    def _remove_overlaps(self, detections: InstanceData) -> InstanceData:
        candidates = detections[detections.scores >= self.keep_thr]
        candidates = candidates[candidates.scores.argsort(descending=True, stable=True)]
        is_overlapped = (
            (box_iou(candidates.bboxes, candidates.bboxes) > self.overlap_thr).tril(-1).any(1)
        )
        is_duplicate = is_overlapped & (candidates.scores < self.confident_thr)
        return candidates[~is_duplicate]

    def _compute_similarity(
        self, candidates: InstanceData, tracks: InstanceData, time: float
    ) -> Tensor:
        """[detections, tracks]"""
        dots = candidates.embeddings @ tracks.embeddings.T
        cosines = (
            F.normalize(candidates.embeddings, dim=1) @ F.normalize(tracks.embeddings, dim=1).T
        )
        if self.motion_weight:
            sizes = (tracks.bboxes[:, 2:] - tracks.bboxes[:, :2]).prod(1).sqrt().clamp_min(1e-3)
            shifts = torch.cdist(candidates.bboxes, tracks.bboxes) / sizes
            cost = self.motion_weight * shifts / (1 + 4 * (time - tracks.last_time).to(dots))
            dots, cosines = (
                dots - cost * candidates.embeddings.square().sum(1, True),
                cosines - cost,
            )
        return (_compute_softmax(dots, 1) + _compute_softmax(dots, 0)) / 4 + cosines / 2

    def _update_tracks(self, tracks: InstanceData, rows: Tensor, candidates: InstanceData) -> None:
        tracks.embeddings[rows] = tracks.embeddings[rows].lerp(candidates.embeddings, self.momentum)
        for field in ("bboxes", "scores", "last_frame", "last_time"):
            tracks.get(field)[rows] = candidates.get(field)


def _compute_softmax(dots: Tensor, dim: int) -> Tensor:
    """exp(dots) / (their sum + 1e-6), without overflow."""
    total = torch.logaddexp(dots.logsumexp(dim, keepdim=True), dots.new_tensor(1e-6).log())
    return (dots - total).exp()


def match_greedily(similarity: Tensor, threshold: float) -> Tensor:
    """Each row in turn takes its best free column above `threshold`, or -1.

    All rows choose at once, and those that lose to an earlier row choose again.
    """
    open_pairs = F.pad(similarity, (1, 0), value=threshold)  # column 0 is "no match"
    earlier = torch.ones(len(similarity), len(similarity), device=similarity.device).tril(-1) > 0
    while True:
        choice = open_pairs.argmax(1)
        is_outbid = ((choice[:, None] == choice) & earlier).any(1) & (choice > 0)
        if not is_outbid.any():
            return choice - 1
        open_pairs[is_outbid, choice[is_outbid]] = -torch.inf
