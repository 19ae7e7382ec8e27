"""Stage 3: trains the association head on unlabeled video, with MvMHAT's cycle consistency."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ovtr.models.govtracker.detection_loss import Losses, get_detector
from ovtr.models.govtracker.model import GOVTracker

LOGIT_SCALE, MARGIN = 10.0, 0.5


def compute_cycle_losses(embeddings: Sequence[Tensor]) -> Losses:
    """Return the mean losses over frame pairs and triples, from per-frame [n, D] `embeddings`."""
    frames = [F.normalize(frame, dim=1) for frame in embeddings if len(frame)]
    zero = torch.cat(list(embeddings)).sum() * 0
    if len(frames) < 2:
        return dict(loss_pair=zero, loss_triple=zero)
    padded = pad_sequence(frames, batch_first=True)
    counts = torch.tensor(list(map(len, frames)), device=padded.device)
    cosines = torch.einsum("ind,jmd->ijnm", padded, padded)
    i, j = torch.triu_indices(len(frames), len(frames), 1, device=padded.device)
    swap = counts[i] < counts[j]  # a cycle starts in the frame with more detections
    i, j = torch.where(swap, j, i), torch.where(swap, i, j)
    losses = dict(
        loss_pair=_compute_margin_loss(cosines[i, j], counts[i], counts[j]), loss_triple=zero
    )
    if len(frames) > 2:
        middles = torch.arange(len(frames), device=padded.device)
        pair, k = ((middles != i[:, None]) & (middles != j[:, None])).nonzero().T
        i, j = i[pair], j[pair]
        losses["loss_triple"] = _compute_margin_loss(
            cosines[i, k] @ cosines[k, j], counts[i], counts[j]
        )
    return losses


def _compute_margin_loss(similarity: Tensor, row_counts: Tensor, column_counts: Tensor) -> Tensor:
    """Return a margin loss between the round-trip soft matching and the identity.

    `similarity` [P, N, N] is padded beyond `row_counts` [P] and `column_counts` [P].
    """
    indices = torch.arange(similarity.shape[1], device=similarity.device)

    def compute_matching(scores: Tensor, count: Tensor) -> Tensor:
        count = count[:, None, None]
        logits = LOGIT_SCALE * count.to(scores).log() * scores
        return logits.masked_fill(indices >= count, -torch.inf).softmax(2)

    is_valid = indices < row_counts[:, None]
    round_trip = (
        compute_matching(similarity, column_counts)
        @ compute_matching(similarity.mT, row_counts)
        * is_valid[..., None]
    )
    off_diagonal = round_trip * (indices[:, None] != indices)
    slack = MARGIN - round_trip.diagonal(dim1=1, dim2=2)
    errors = (off_diagonal.amax(2) + slack).relu() + (off_diagonal.amax(1) + slack).relu()
    return ((errors * is_valid).sum(1) / (2 * row_counts)).mean()


@MODELS.register_module()
class CycleCriterion(nn.Module):
    """Uses each frame's `max_objects` best detections with a score of at least `score_thr`."""

    def __init__(self, score_thr: float = 0.3, max_objects: int = 20) -> None:
        super().__init__()
        self.score_thr, self.max_objects = score_thr, max_objects

    def forward(
        self, model: GOVTracker, clips: list[Tensor], samples: list[TrackDataSample]
    ) -> Losses:
        losses = [self._compute_clip_losses(model, clip) for clip in clips]
        return {name: torch.stack([clip[name] for clip in losses]).mean() for name in losses[0]}

    def _compute_clip_losses(self, model: GOVTracker, clip: Tensor) -> Losses:
        detector = get_detector(model).eval()
        with torch.no_grad():
            frames, pyramid = detector.predict_queries(detector.preprocessor.normalize_images(clip))
        frames = [detector.suppress_duplicates(frame)[: self.max_objects] for frame in frames]
        embeddings = model.association_head(pyramid, [frame.bboxes for frame in frames])
        pairs = zip(embeddings, frames, strict=True)
        confident = [rows[frame.scores >= self.score_thr] for rows, frame in pairs]
        with torch.autocast(clip.device.type, enabled=False):
            return compute_cycle_losses(confident)
