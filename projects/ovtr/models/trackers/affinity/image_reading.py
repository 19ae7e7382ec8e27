"""Tracks keep their objects where the text fails, by comparing class embeddings with every box."""

from dataclasses import dataclass, field

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

from ovtr.association import motion
from ovtr.association.matcher import ActiveTracks

COSINE_RANGE = (0.72, 0.88)  # over which a box goes from unrelated to the same object as a track
MIN_GIOU = 0.3  # with the track's predicted box
SAME_IOU = 0.45
GIOU_WEIGHT = SCORE_WEIGHT = 0.3  # against the cosine, in the choice of a track's box
SCORE_DECAY = 0.9  # of a transferred score, so that the text must confirm the track now and then
MAX_LOST_SECONDS = 1.0  # after which a lost track no longer transfers its score
MAX_UNCONFIRMED_SECONDS = 4.0  # since the detector's own score last supported the track


@dataclass
class Exemplars:
    """By track id: the class embedding and time of the last detection that the text supported."""

    records: dict[int, tuple[Tensor, float]] = field(default_factory=dict)

    def update_records(self, supported: InstanceData, time: float) -> None:
        rows = zip(supported.instances_id.tolist(), supported.class_embeddings, strict=True)
        for track_id, embedding in rows:
            previous = self.records.get(track_id, (embedding, time))[0]
            mean = torch.nn.functional.normalize(previous + embedding, dim=0)
            self.records[track_id] = mean, time
        earliest = time - MAX_UNCONFIRMED_SECONDS
        self.records = {key: record for key, record in self.records.items() if record[1] > earliest}

    def transfer_scores(
        self, detections: InstanceData, tracks: ActiveTracks, time: float, scale: np.ndarray
    ) -> Tensor:
        """[N] scores, raised for the box that is most like each track's object.

        `scale` [4] converts the detections' fractions to the tracks' pixels.
        """
        is_recent = time - tracks.times < MAX_LOST_SECONDS + 1e-3
        has_record = np.isin(tracks.track_ids, list(self.records))
        tracks = tracks[tracks.is_confirmed & is_recent & has_record]
        if len(tracks) == 0 or len(detections) == 0:
            return detections.scores
        ends = motion.fit_endpoints(tracks.moments, tracks.last)
        predictions = ends.extrapolate_boxes(time - tracks.times)[:, 1] / scale
        overlaps = bbox_overlaps(torch.from_numpy(predictions).float(), detections.bboxes, "giou")
        embeddings = torch.stack([self.records[key][0] for key in tracks.track_ids.tolist()])
        cosines = embeddings @ detections.class_embeddings.T
        gains = cosines + GIOU_WEIGHT * overlaps + SCORE_WEIGHT * detections.scores
        best_gains, indices = (gains * (overlaps > MIN_GIOU)).max(1)
        low, high = COSINE_RANGE
        similarities = ((cosines.gather(1, indices[:, None])[:, 0] - low) / (high - low)).clamp(
            0, 1
        )
        track_scores = torch.from_numpy(motion.get_mean_scores(tracks.moments)).float()
        scores = SCORE_DECAY * track_scores * similarities * (best_gains > 0)
        # Many patches propose each object: the one that survived NMS represents them.
        ious = bbox_overlaps(detections.bboxes[indices], detections.bboxes) * (
            detections.scores > 0
        )
        best_ious, representatives = ious.max(1)
        indices = torch.where(best_ious > SAME_IOU, representatives, indices)
        return detections.scores.scatter_reduce(0, indices, scores, "amax")
