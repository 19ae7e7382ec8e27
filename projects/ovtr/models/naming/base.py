"""The interface of naming modules, and the default that works with any detector."""

from collections import Counter
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import nn

from ovtr.models.text.base import Prompts
from ovtr.structures.instances import TrackInstances
from ovtr.structures.key_frame import KeyFrame


class Naming(nn.Module):
    """Assigns names to tracks, and marks those that the user requested."""

    def forward(
        self, tracks: TrackInstances, frame: KeyFrame, prompts: Any, memory: dict[int, Any]
    ) -> None:
        """Set `names` and `labels` of `tracks`, and clear `is_requested` for unrequested names.

        `memory` holds the module's state by track id. The session removes the entries of ended
        tracks.
        """
        raise NotImplementedError


@MODELS.register_module()
class LabelVoting(Naming):
    """A track takes the name whose detections have the largest sum of scores."""

    def forward(
        self, tracks: TrackInstances, frame: KeyFrame, prompts: Prompts, memory: dict[int, Any]
    ) -> None:
        labels_by_name = {name: label for label, name in enumerate(prompts.names)}
        fields = (tracks.instances_id, tracks.labels, tracks.scores)
        names = []
        for track_id, label, score in zip(*(field.tolist() for field in fields), strict=True):
            votes = memory.setdefault(track_id, Counter())
            votes[prompts.names[label]] += score
            names.append(max(filter(labels_by_name.__contains__, votes), key=votes.get))
        tracks.names = names
        tracks.labels = torch.tensor([labels_by_name[name] for name in names], dtype=torch.long)
        if prompts.is_requested is not None:
            tracks.is_requested = prompts.is_requested.cpu()[tracks.labels]
