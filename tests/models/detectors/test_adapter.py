"""`DetectorAdapter`, through a subclass that returns fixed boxes."""

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

from ovtr.models.detectors.adapter import DetectorAdapter
from ovtr.structures.key_frame import View
from ovtr.structures.vocabulary import Vocabulary

VIEW = View(np.zeros((100, 200, 3), np.uint8))
BOX, OVERLAPPING_BOX = (20, 10, 120, 60), (40, 10, 140, 60)  # their IoU is 2/3


class FixedDetector(DetectorAdapter):
    classes = ("car", "truck")

    def __init__(self, rows, to_array=torch.tensor):
        super().__init__()
        self.rows, self.to_array = rows, to_array

    def detect(self, views, prompts):
        boxes, scores, labels = (self.to_array([row[i] for row in self.rows]) for i in range(3))
        return [InstanceData(bboxes=boxes, scores=scores, labels=labels) for _ in views]


def detect_names(rows, texts="car, truck"):
    detector = FixedDetector(rows)
    [detections] = detector([VIEW], prompts := detector.embed(Vocabulary.parse(texts)))
    return [prompts.names[label] for label in detections.labels]


@pytest.mark.parametrize("row_count", [0, 1])
def test_numpy_fields_are_accepted(row_count):
    detector = FixedDetector([(BOX, 0.5, 1)] * row_count, np.array)
    [detections] = detector([VIEW], detector.embed(None))
    expected = torch.tensor([[0.1, 0.1, 0.6, 0.6]])[:row_count]
    torch.testing.assert_close(detections.bboxes, expected)
    assert detections.labels.tolist() == [1] * row_count


def test_one_box_with_two_classes_keeps_the_best_requested_class():
    rows = [(BOX, 0.60, 1), (BOX, 0.72, 0)]
    assert detect_names(rows) == ["car"]
    assert detect_names(rows, "truck") == ["truck"]
    assert detect_names([(BOX, 0.5, 1), (BOX, 0.5, 0)]) == ["truck"]


def test_overlapping_objects_of_two_classes_are_both_kept():
    assert detect_names([(BOX, 0.72, 0), (OVERLAPPING_BOX, 0.60, 1)]) == ["car", "truck"]
