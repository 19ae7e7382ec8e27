"""Single-object tracking with SAM 2.1 tiny, on synthetic objects."""

import cv2
import numpy as np
import pytest

from ovtr import Tracker
from ovtr.structures.boxes import compute_iou

SIDE = 36


def draw_scene(*positions, wall=None):
    """Draw identical discs at `positions` (left, top). `wall` is the x range of an occluder."""
    background = np.random.default_rng(0).integers(90, 150, (15, 30, 3), np.uint8)
    rgb = cv2.resize(background, (480, 240), interpolation=cv2.INTER_CUBIC)
    for left, top in positions:
        cv2.circle(rgb, (left + SIDE // 2, top + SIDE // 2), SIDE // 2, (240, 200, 30), -1)
        cv2.circle(rgb, (left + 12, top + 14), 5, (150, 20, 20), -1)
    if wall:
        rgb[:, slice(*wall)] = (30, 40, 90)
    return rgb


def make_box(left, top):
    return np.array([left, top, left + SIDE, top + SIDE], float)


@pytest.fixture(scope="module")
def tracker():
    return Tracker(boxes={"blob": make_box(60, 100)})


def test_object_is_tracked_through_occlusion_beside_distractor(tracker):
    lefts = range(60, 300, 6)
    frames = [draw_scene((left, 100), (100, 145), wall=(150, 230)) for left in lefts]
    for left, tracks in zip(lefts, tracker.track(frames, fps=24), strict=True):
        if 162 <= left <= 186:
            assert not len(tracks), left
        elif not 114 < left < 246:
            assert (tracks.ids.tolist(), tracks.names) == ([0], ["blob"]), left
            assert compute_iou(tracks.boxes[0], make_box(left, 100)) > 0.75, left


def test_distant_object_is_redetected_and_distractor_is_rejected(tracker):
    distractor = (110, 110)
    frames = (
        [draw_scene((60, 100), distractor)] * 2
        + [draw_scene(distractor)] * 4
        + [draw_scene((400, 30), distractor)] * 3
    )
    results = list(tracker.track(frames, fps=8))
    assert [len(tracks) for tracks in results[:6]] == [1, 1, 0, 0, 0, 0]
    assert compute_iou(results[-1].boxes[0], make_box(400, 30)) > 0.75
