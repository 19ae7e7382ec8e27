"""Public detections: boxes that are read from files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import nn

from ovtr.checkpoints.hub import freeze_module
from ovtr.errors import InputError
from ovtr.labels.detections import read_detections
from ovtr.models.detectors.adapter import ClassPrompts, DetectorAdapter, get_class_names
from ovtr.structures.key_frame import WHOLE, View
from ovtr.structures.vocabulary import Vocabulary


@MODELS.register_module()
class PublicDetections(DetectorAdapter):
    """Looks up each view's boxes by video name and frame index.

    Args:
        path: MOTChallenge's det.txt, a directory of sequences or of `VIDEO.txt`, or a JSON file of
            COCO or TAO results. A file of one video serves an input of any name.
        ann_file: The labels whose image and category ids a JSON list of results uses.
        classes: Names for column 8 of text files. By default the lines of a labels.txt.
    """

    def __init__(
        self,
        path: str | None = None,
        ann_file: str | None = None,
        classes: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if path is None:
            raise InputError("name the detections: --cfg-options model.detector.path=FILE")
        self.path = Path(str(path)).expanduser()
        labels = None if ann_file is None else Path(ann_file).expanduser()
        names = [classes] if isinstance(classes, str) else classes
        self.detections = read_detections(self.path, labels, names)
        self.classes = self.detections.classes or ["object"]
        self._validated_videos: set[str] = set()
        # mmdet's `inference_mot` asks a model's first parameter for its device.
        self.placeholder = freeze_module(nn.ParameterList([torch.empty(0)]))

    def embed(self, vocabulary: Vocabulary | None) -> ClassPrompts:
        """Name detections without classes after the single entry of `vocabulary`."""
        if self.detections.classes or not (words := get_class_names(vocabulary)):
            return super().embed(vocabulary)
        if len(words) > 1:
            raise InputError(
                f"{self.path} names no classes: give one word, or set model.detector.classes"
            )
        return ClassPrompts.from_names(words, [0])

    def detect(self, views: Sequence[View], prompts: ClassPrompts) -> list[InstanceData]:
        return [self._crop_detections(view) for view in views]

    def _crop_detections(self, view: View) -> InstanceData:
        """Return the boxes that intersect `view`, in its pixels."""
        height, width = view.rgb.shape[:2]
        if view.window == WHOLE and not view.turns and view.video not in self._validated_videos:
            self.detections.validate_frame_size(view.video, width, height)
            self._validated_videos.add(view.video)
        rows = torch.from_numpy(self.detections.get_frame_detections(view.video, view.frame))
        window, size = torch.tensor(view.window), torch.tensor([width, height])
        origin = (window[:2] * size / (window[2:] - window[:2])).round()
        boxes = rows[:, :4] - origin.repeat(2)
        instances = InstanceData(bboxes=boxes, scores=rows[:, 4], labels=rows[:, 5].long())
        return instances[((boxes[:, 2:] > 0) & (boxes[:, :2] < size)).all(1)]
