"""Phrases, example images and the calibrator, on the real model."""

import functools

import numpy as np
import pytest
import torch
from owl import read_street_frames
from torchvision.ops import box_iou

from ovtr import Tracker
from ovtr.apis.inference import init_model
from ovtr.checkpoints.migration import migrate_tensors
from ovtr.checkpoints.weights import read_weights
from ovtr.models.detectors.owlvit.calibration import Calibrator
from ovtr.paths import WEIGHTS
from ovtr.structures.key_frame import View
from ovtr.structures.vocabulary import Vocabulary
from ovtr.video.frames import read_image


@functools.cache
def load_model_without_zoom():
    return init_model("ovtr_owlvit", device="cpu", cfg_options={"model.zoom": None})


def track_image(image, texts=None, **options):
    return Tracker(texts, model=load_model_without_zoom(), **options).update(image)


def detect_names(image, texts):
    return sorted(track_image(image, texts).names)


def test_color_attribute_applies_to_the_garment():
    frame, texts = (
        read_street_frames(120)[0].copy(),
        "person in a blue shirt, person in a red shirt",
    )
    assert detect_names(frame, texts) == []
    shirt = frame[58:150, 385:468]
    shirt[shirt.max(2) < 70] += np.uint8([150, 0, 0])
    assert detect_names(frame, texts) == ["person in a red shirt"]


def test_with_and_without_partition_the_objects():
    [frame], texts = read_street_frames(120), "person with an umbrella, person without a bicycle"
    cyclist = track_image(frame, "person with a bicycle and no umbrella")
    others = track_image(frame, texts)
    assert (cyclist.boxes[:, 3] > 250).sum() == 1  # the people behind him are far smaller
    assert (others.boxes[:, 3] > 250).sum() == 0
    assert "person with an umbrella" not in others.names


@pytest.mark.parametrize(
    ("image", "texts", "expected"),
    [
        ("helmet", "person without a helmet, person with a helmet", ["person with a helmet"]),
        ("people", "person in a yellow jacket, person in red", ["person in red"]),
        ("two_flies", "fly", ["fly", "fly"]),
        ("street", "truck, red car", ["truck"]),
    ],
)
def test_phrases_on_images(shared, image, texts, expected):
    assert detect_names(read_image(shared / f"cases/words/{image}.jpg"), texts) == expected


def test_an_example_finds_its_source_object():
    [frame] = read_street_frames(120)
    for box in [(2, 1, 317, 272), (344, 3, 494, 272)]:  # the car and the cyclist
        x1, y1, x2, y2 = box
        tracks = track_image(frame, examples=dict(this=frame[y1:y2, x1:x2]))
        np.testing.assert_allclose(tracks.boxes[tracks.scores.argmax()], box, atol=30)


def test_an_example_of_a_truncated_object_outscores_its_parts():
    [frame] = read_street_frames(120)
    detector, example = load_model_without_zoom().detector, frame[1:272, 2:317]
    [detections] = detector(
        [View(frame)], detector.embed(Vocabulary(("car",), dict(car=[example])))
    )
    ious = box_iou(detections.bboxes, torch.tensor([[2 / 640, 1 / 272, 317 / 640, 1]]))[:, 0]
    assert detections.raw_logits[ious > 0.7].max() > detections.raw_logits[ious <= 0.7].max() + 0.5


def test_an_example_finds_its_object_later():
    source, later = read_street_frames(225, 235)
    x1, y1, x2, y2 = track_image(source, "bicycle").boxes[0].astype(int)
    tracks = track_image(later, examples={"Mine": source[y1:y2, x1:x2]})
    assert list(tracks.names) == ["mine"]
    expected = track_image(later, "bicycle").boxes
    np.testing.assert_allclose(tracks.boxes, expected[:1], atol=25)


def test_foreign_and_unchecked_terms_log_a_warning(caplog):
    load_model_without_zoom().embed(
        Vocabulary.parse("car, smartphone, soccer players, person in a red jacket")
    )
    assert caplog.text == ""
    load_model_without_zoom().embed(
        Vocabulary.parse("car, Fußgänger, personne, 人, dog near the door")
    )
    assert 'English, and may not know "fußgänger", "personne", "人"' in caplog.text
    assert 'without checking "near door"' in caplog.text


def test_a_released_calibrator_ignores_the_newer_features():
    prefix = "detector.calibrator."
    shipped = read_weights(WEIGHTS / "ovtr_owlvit.safetensors").tensors
    old = {f"encoder.{k}": v for k, v in shipped.items() if k.startswith(f"{prefix}mlp")}
    old[f"encoder.{prefix}mlp.layers.0.weight"] = torch.randn(64, 18)
    old |= {f"encoder.{prefix}rivals": torch.ones(1198, 512), "encoder.content.x": torch.ones(1)}
    calibrator, state = Calibrator(), migrate_tensors(old)
    calibrator.load_state_dict({k.removeprefix(prefix): v for k, v in state.items() if prefix in k})
    features = torch.randn(5, 21)
    assert calibrator(features).equal(calibrator(features * (torch.arange(21) < 18)))
