"""The base class for other libraries' detectors, with pixel boxes and a fixed list of classes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from ovtr.errors import InputError
from ovtr.models.detectors.base import CROSS_CLASS_NMS_IOU, Detector
from ovtr.models.layers.appearance import compute_color_histograms
from ovtr.models.text.base import Prompts, reject_examples
from ovtr.models.text.class_names import find_classes
from ovtr.structures.key_frame import View
from ovtr.structures.vocabulary import Vocabulary, clean_name

logger = logging.getLogger("ovtr")

UNUSED_CLASS_NAME = "n/a"  # DETR's name for the gaps in COCO's ids


@dataclass(frozen=True, eq=False)
class ClassPrompts(Prompts):
    """Class names without embeddings."""

    label_of_class: Tensor = field(kw_only=True)  # [C] index into `names`, or -1 if not requested

    @classmethod
    def from_names(cls, names: Sequence[str], label_of_class: Sequence[int]) -> "ClassPrompts":
        labels = torch.tensor(label_of_class, dtype=torch.long)
        return cls(tuple(names), torch.zeros(len(names), 0), label_of_class=labels)


class DetectorAdapter(Detector):
    """A subclass implements `detect`. If its classes are fixed, it sets `classes`.

    Args:
        calibration: A slope and an offset for the scores' logits (Platt scaling). The track
            queries take a score as the probability that its box is a true positive.
        nms_iou: The IoU threshold of per-class NMS. None disables it.
        colour_embeddings: Return color histograms as `embeddings`, for a tracker that needs them.
        skip_unknown_words: Log a warning, instead of raising, for a name that matches no class.
    """

    classes: Sequence[str]

    def __init__(
        self,
        calibration: tuple[float, float] | None = None,
        nms_iou: float | None = None,
        colour_embeddings: bool = False,
        skip_unknown_words: bool = False,
    ) -> None:
        super().__init__()
        self.nms_iou, self.has_embeddings = nms_iou, colour_embeddings
        self.calibration, self.skip_unknown_words = calibration, skip_unknown_words

    def detect(self, views: Sequence[View], prompts: ClassPrompts) -> list[InstanceData]:
        """Return each view's `bboxes` [N, 4] in its pixels, `scores` [N] and class `labels` [N].

        The fields may be tensors or NumPy arrays.
        """
        raise NotImplementedError

    def embed(self, vocabulary: Vocabulary | None) -> ClassPrompts:
        """Select the classes that `vocabulary` names, or all classes if it is None."""
        classes = [clean_name(name) for name in self.classes]
        all_names = [name for name in dict.fromkeys(classes) if name != UNUSED_CLASS_NAME]
        names = get_class_names(vocabulary) or all_names
        label_of = {name: label for label, name in enumerate(names)}
        labels = [label_of.get(name, -1) for name in classes]
        inexact = {name: self._find_class_indices(name) for name in names if name not in classes}
        for name, indices in inexact.items():
            for index in indices:
                labels[index] = label_of[name] if labels[index] < 0 else labels[index]
        if unknown := [name for name, indices in inexact.items() if not indices]:
            logger.warning("the detector has no class for: %.200s", ", ".join(unknown))
        return ClassPrompts.from_names(names, labels)

    def _find_class_indices(self, name: str) -> list[int]:
        try:
            return find_classes([name], self.classes)
        except InputError as error:
            if self.skip_unknown_words:
                return []
            raise InputError(f"{error}; or set model.detector.skip_unknown_words=True") from error

    @torch.no_grad()
    def forward(self, views: Sequence[View], prompts: Prompts | None) -> list[InstanceData]:
        assert isinstance(prompts, ClassPrompts)
        pairs = zip(self.detect(views, prompts), views, strict=True)
        return [self._postprocess_detections(raw, view, prompts) for raw, view in pairs]

    def _postprocess_detections(
        self, raw: InstanceData, view: View, prompts: ClassPrompts
    ) -> InstanceData:
        boxes = torch.as_tensor(raw.bboxes).cpu().float().reshape(-1, 4)
        boxes = boxes / torch.tensor(view.rgb.shape[1::-1] * 2)
        scores = torch.as_tensor(raw.scores).cpu().float()
        class_indices = torch.as_tensor(raw.labels).cpu().long()
        labels = prompts.label_of_class[class_indices]
        keep = ((labels >= 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)).nonzero()[:, 0]
        if self.nms_iou is not None:
            keep = keep[batched_nms(boxes[keep], scores[keep], labels[keep], self.nms_iou)]
        keep = keep[~_is_cross_class_duplicate(boxes[keep], scores[keep], class_indices[keep])]
        detections = InstanceData(bboxes=boxes[keep], scores=scores[keep], labels=labels[keep])
        if self.calibration is not None:
            slope, offset = self.calibration
            detections.scores = (slope * detections.scores.logit(1e-6) + offset).sigmoid()
        if self.has_embeddings:
            detections.embeddings = compute_color_histograms(view.rgb, detections.bboxes)
        return detections


def _is_cross_class_duplicate(boxes: Tensor, scores: Tensor, class_indices: Tensor) -> Tensor:
    """Return [N] whether a box of another class with a higher score covers the same object.

    Sigmoid heads, as in RT-DETR and RTMDet, return one box once for each plausible class.
    """
    if len(class_indices.unique()) < 2:
        return torch.zeros(len(boxes), dtype=torch.bool)
    ranks = scores.argsort(descending=True, stable=True).argsort()
    is_rival = (ranks < ranks[:, None]) & (class_indices != class_indices[:, None])
    return (is_rival & (box_iou(boxes, boxes) > CROSS_CLASS_NMS_IOU)).any(1)


def get_class_names(vocabulary: Vocabulary | None) -> list[str]:
    """Return the class names of `vocabulary`. Raises `InputError` if it has example images."""
    if vocabulary is None:
        return []
    reject_examples(vocabulary)
    return list(vocabulary.names)
