import numpy as np
import pytest
import torch
from blobs import BlobDetector, build_blob_model, collect_ids, draw_blobs, track_images
from owl import load_model

from ovtr import Tracker
from ovtr.tracking.rotation import rotate_boxes

LYING = [[20 + 2 * frame, 60, 100 + 2 * frame, 100] for frame in range(100)]


def build_upright_only_model(score=0.9, unknown=True):
    """A model that is sure of a blob only where it stands taller than wide, and its views."""
    model, turns = build_blob_model(zoom=None), []

    def detect(view):
        detections = BlobDetector.detect(model.detector, view)
        sides = (detections.bboxes[:, 2:] - detections.bboxes[:, :2]) * torch.tensor(
            view.rgb.shape[1::-1]
        )
        detections.scores = torch.where(sides[:, 1] > sides[:, 0], score, 0.1)
        detections.unknown = torch.full((len(detections),), unknown)
        turns.append(view.turns)
        return detections

    model.detector.detect = detect
    return model, turns


@pytest.mark.parametrize("turns", range(-3, 5))
def test_boxes_rotate_as_images_do(turns):
    image = np.zeros((40, 100), bool)
    image[4:12, 20:70] = True
    turned = np.rot90(image, turns)
    rows, columns = turned.nonzero()
    pixels = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    [box] = rotate_boxes(torch.tensor([[0.2, 0.1, 0.7, 0.3]]), turns)
    np.testing.assert_allclose(box, np.divide(pixels, turned.shape[::-1] * 2), atol=1e-6)


def test_an_object_on_its_side_is_tracked():
    model, _ = build_upright_only_model()
    results = track_images(model, map(draw_blobs, LYING))
    np.testing.assert_allclose([tracks.boxes[0] for tracks in results], LYING, atol=4)
    assert collect_ids(results) == [0]
    model.rotation = None
    assert collect_ids(track_images(model, map(draw_blobs, LYING))) == []


def test_failed_searches_back_off_and_a_known_object_triggers_none():
    model, turns = build_upright_only_model(score=0.1)
    track_images(model, map(draw_blobs, 2 * (LYING + LYING[::-1])))
    assert 0 < turns.count(1) == turns.count(3) <= 5  # in 16 seconds
    model, turns = build_upright_only_model(unknown=False)
    track_images(model, map(draw_blobs, LYING))
    assert set(turns) == {0}


def test_every_car_under_an_overhead_camera_gets_one_track(shared):
    tracker = Tracker("car", model=load_model("ovtr_owlvit"))
    results = list(tracker.track(shared / "cases/words/overhead_cars.avi"))
    sides = {}
    for tracks in results:
        for track_id, box in zip(tracks.ids.tolist(), tracks.boxes, strict=True):
            sides.setdefault(track_id, []).append(box[0] + box[2] > 320)
    assert sum(not track_rows[0] and track_rows[-1] for track_rows in sides.values()) == 5
