"""Names tracks from their summed OWL-ViT evidence, and from their classified attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_area

from ovtr.models.naming.base import Naming
from ovtr.models.text.prompts import PhrasePrompts
from ovtr.structures.key_frame import KeyFrame

MIN_INTERVAL, MAX_INTERVAL = 0.5, 16.0  # seconds between a track's classifications; it doubles
AREA_GROWTH = 2.5  # a box that grows by this factor is classified again at once
MARGIN_DECAY = 0.7  # at each classification, since attributes can change


@dataclass
class TrackRecord:
    """The naming state of one track."""

    evidence: Tensor  # [D + 2] a weighted sum
    margins: dict[int, Tensor] = field(default_factory=dict)  # by label: [num_attributes] sums
    next_time: float = 0.0  # of the next classification, in seconds
    interval: float = MIN_INTERVAL
    area: float = 0.0  # of the box at the last classification

    def get_min_margin(self, label: int) -> float:
        """Return the margin of the weakest attribute of `label`, or 0 if it is unclassified."""
        return float(self.margins[label].min()) if label in self.margins else 0.0

    def update_margins(
        self, labels: list[int], box: Tensor, frame: KeyFrame, prompts: PhrasePrompts
    ) -> None:
        """Classify the attributes of `labels`, if scheduled or if one label has no margins."""
        area = float((box[2:] - box[:2]).clamp(min=1e-4).prod())
        is_scheduled = frame.time >= self.next_time or area >= AREA_GROWTH * self.area
        if not is_scheduled and all(label in self.margins for label in labels):
            return
        assert prompts.attribute_classifier is not None
        results = prompts.attribute_classifier(labels, frame, box, self.evidence)
        for label, margins in zip(labels, results, strict=True):
            self.margins[label] = MARGIN_DECAY * self.margins.get(label, 0) + area**0.5 * margins
        self.next_time, self.area = frame.time + self.interval, area
        self.interval = min(2 * self.interval, MAX_INTERVAL)

    def select_label(self, candidates: Sequence[int], prompts: PhrasePrompts) -> int | None:
        """Return the most specific of `candidates` whose attributes all hold, if there is one."""
        plain = [label for label in candidates if label not in prompts.attribute_labels]
        valid = [label for label in candidates if label in plain or self.get_min_margin(label) > 0]
        if not valid or valid[0] in plain:
            return next(iter(valid), None)
        # Equally specific names can both hold, such as "red car" and "brown car".
        attribute_count = len(self.margins[valid[0]])
        tied = [label for label in valid if len(self.margins.get(label, ())) == attribute_count]
        return max(tied, key=self.get_min_margin)


@MODELS.register_module()
class EvidenceNaming(Naming):
    """A track takes the noun with the highest mean logit over its detections.

    Detections are weighted by score and area, since small boxes confuse similar classes. If names
    with that noun have attributes, the track takes the most specific name that holds. If none
    holds, it is not requested.

    Args:
        test_thr: The score from which the attributes of a tentative track are classified.
    """

    def __init__(self, test_thr: float = 0.3) -> None:
        super().__init__()
        self.test_thr = test_thr

    def forward(
        self, tracks: InstanceData, frame: KeyFrame, prompts: PhrasePrompts, memory: dict[int, Any]
    ) -> None:
        areas = box_area(tracks.bboxes).clamp(min=1e-6)
        weighted, records = tracks.evidence * (tracks.scores * areas)[:, None], []
        for track_id, row in zip(tracks.instances_id.tolist(), weighted, strict=True):
            records.append(memory.setdefault(track_id, TrackRecord(torch.zeros_like(row))))
            records[-1].evidence += row
        sums = torch.stack([record.evidence for record in records]) if records else weighted
        tracks.labels = prompts.compute_name_logits(sums.to(prompts.phrases.device)).argmax(1).cpu()
        if prompts.attribute_labels:
            self._apply_attributes(tracks, records, frame, prompts)
        tracks.names = [prompts.names[label] for label in tracks.labels.tolist()]

    def _apply_attributes(
        self,
        tracks: InstanceData,
        records: list[TrackRecord],
        frame: KeyFrame,
        prompts: PhrasePrompts,
    ) -> None:
        should_classify = (tracks.confirmed | (tracks.scores >= self.test_thr)).tolist()
        tracks.is_requested = torch.zeros(len(tracks), dtype=torch.bool)
        for row, record in enumerate(records):
            candidates = prompts.candidate_labels[int(tracks.labels[row])]
            with_attributes = [label for label in candidates if label in prompts.attribute_labels]
            if with_attributes and should_classify[row]:
                record.update_margins(with_attributes, tracks.bboxes[row], frame, prompts)
            if (label := record.select_label(candidates, prompts)) is not None:
                tracks.labels[row], tracks.is_requested[row] = label, True
