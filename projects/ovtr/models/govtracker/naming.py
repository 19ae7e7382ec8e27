"""When names are generated: once per track or, as in the paper, in every frame."""

from dataclasses import dataclass

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from ovtr.models.govtracker.generator import Names
from ovtr.models.govtracker.model import GOVTracker


@dataclass
class NamedTrack:
    features: Tensor  # [C] the score-weighted sum over its detections
    weight: float = 0.0
    next_check_weight: float = 0.0  # the name is checked again at this `weight`
    retrieved: Tensor | None = None  # [D] the retrieved embedding when it was last named
    names: Names | None = None


@MODELS.register_module()
class FrameNaming:
    """Names each box from its features in that frame, as the paper does."""

    def __call__(
        self, tracks: InstanceData, memory: dict[int, NamedTrack], model: GOVTracker
    ) -> list[Names]:
        return model.generate_names(tracks.features)


@MODELS.register_module()
class TrackNaming:
    """Names a track from the score-weighted mean of its features, initially and after changes.

    The mean is checked each time its weight has grown by the factor `growth`. It has changed if its
    retrieved embedding has a cosine below `rename_thr` with that of the last naming.
    """

    def __init__(self, rename_thr: float = 0.7, growth: float = 2.0) -> None:
        self.rename_thr, self.growth = rename_thr, growth

    def __call__(
        self, tracks: InstanceData, memory: dict[int, NamedTrack], model: GOVTracker
    ) -> list[Names]:
        rows = zip(
            tracks.instances_id.tolist(), tracks.features, tracks.scores.tolist(), strict=True
        )
        visible_tracks = []
        for track_id, features, score in rows:
            track = memory.setdefault(track_id, NamedTrack(torch.zeros_like(features)))
            track.features, track.weight = track.features + score * features, track.weight + score
            visible_tracks.append(track)
        if tracks_to_check := [
            track for track in visible_tracks if track.weight >= track.next_check_weight
        ]:
            self._rename_tracks(tracks_to_check, model)
        return [track.names or {} for track in visible_tracks]

    def _rename_tracks(self, tracks: list[NamedTrack], model: GOVTracker) -> None:
        means = torch.stack([track.features / max(track.weight, 1e-9) for track in tracks])
        changed_rows = []
        for row, retrieved in enumerate(model.retrieve_embeddings(means)):
            track = tracks[row]
            track.next_check_weight = self.growth * track.weight
            if track.retrieved is None or retrieved @ track.retrieved < self.rename_thr:
                track.retrieved = retrieved
                changed_rows.append(row)
        for row, names in zip(changed_rows, model.generate_names(means[changed_rows]), strict=True):
            tracks[row].names = names
