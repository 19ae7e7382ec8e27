import subprocess
import sys

import numpy as np
import pytest
import supervision
import torch

from ovtr import BoxTracker, InputError
from ovtr.association import matcher
from ovtr.association.network import SHIPPED_WEIGHTS

RED, BLUE = (220, 20, 20), (20, 20, 220)


def make_row(left, top=100, score=0.9, size=(40, 100)):
    return [left, top, left + size[0], top + size[1], score]


def collect_ids(frames, fps=30, **options):
    tracker = BoxTracker(fps, **options)
    return [tracker.update(rows).ids.tolist() for rows in frames]


def test_boxes_are_unchanged_and_indices_point_at_their_rows():
    tracker, rng = BoxTracker(), np.random.default_rng(0)
    for frame in range(20):
        rows = [[*make_row(200 * k + 2.3 * frame), k] for k in range(4)]
        rows = rng.permutation(np.float32([*rows, [*make_row(900, score=0.02), 7]]))
        tracks = tracker.update(rows)
        assert len(tracks) == 4 and tracks.frame == frame
        np.testing.assert_array_equal(tracks.boxes, rows[tracks.detection_indices, :4])
        if frame == 0:
            label_by_id = dict(zip(tracks.ids, tracks.labels, strict=True))
        assert [label_by_id[track_id] for track_id in tracks.ids] == tracks.labels.tolist()
    assert sorted(label_by_id) == [0, 1, 2, 3] and tracks.time == pytest.approx(19 / 30)


def test_supervision_detections_tensors_and_empty_frames_are_accepted():
    tracker, rows = BoxTracker(), np.array([make_row(10)])
    detections = supervision.Detections(
        rows[:, :4], confidence=rows[:, 4], class_id=np.array([3]), data={"class_name": ["cat"]}
    )
    for _ in range(10):
        tracks = tracker.update(detections)
    assert (tracks.names, tracks.to_supervision().tracker_id.tolist()) == (["cat"], [0])
    for empty in ([], np.zeros((0, 6)), supervision.Detections.empty()):
        assert len(tracker.update(empty)) == 0
    assert tracker.update(torch.tensor([[*make_row(10), 3]])).ids.tolist() == [0]


@pytest.mark.parametrize("fps", [2, 4, 30, 60])
def test_two_objects_keep_their_ids_through_a_crossing(fps):
    times = np.arange(6 * fps) / fps
    frames = [[make_row(50 + 50 * t), make_row(350 - 50 * t, 95, 0.8, (44, 120))] for t in times]
    assert collect_ids(frames, fps)[-1] == [0, 1]


def test_a_stationary_object_keeps_its_id_after_five_hidden_seconds():
    frames = [[make_row(250)]] * 25 + [[]] * 50 + [[make_row(250)]] * 5
    assert collect_ids(frames, 10)[-1] == [0]
    assert collect_ids(frames, 10, memory_seconds=1)[-1] == [1]


def test_an_object_that_enters_where_another_left_gets_a_new_id():
    tracker, image = BoxTracker(10), np.zeros((300, 400, 3), np.uint8)
    lefts = [*range(200, 390, 10), *[None] * 5, *range(380, 300, -10)]
    for left in lefts:
        rows = [] if left is None else [[left, 100, min(left + 40, 400), 200, 0.9]]
        tracks = tracker.update(rows, image)
    assert tracks.ids.tolist() == [1]


def test_a_track_is_reported_only_once_a_detection_reaches_score_thr():
    frames = [[make_row(100, score=score)] for score in [0.94] * 5 + [0.99] + [0.7] * 2]
    assert collect_ids(frames, score_thr=0.98) == [[]] * 5 + [[0]] * 3


@pytest.mark.parametrize(("colors", "expected"), [((RED, BLUE), [0, 1]), ((BLUE, RED), [1, 0])])
def test_colors_decide_between_equally_probable_positions(colors, expected):
    tracker = BoxTracker(1)
    frames = [([(105, 120), (135, 120)], (RED, BLUE))] * 3 + [([(120, 105), (120, 135)], colors)]
    for corners, frame_colors in frames:
        image = np.full((300, 300, 3), 120, np.uint8)
        for (left, top), color in zip(corners, frame_colors, strict=True):
            image[top + 5 : top + 35, left + 5 : left + 35] = color
        tracks = tracker.update([make_row(*corner, size=(40, 40)) for corner in corners], image)
    assert tracks.ids.tolist() == expected


def test_images_may_come_and_go():
    tracker, image = BoxTracker(), np.zeros((300, 400, 3), np.uint8)
    for frame in range(9):
        tracks = tracker.update([make_row(100), make_row(160)], image if frame % 3 else None)
        assert tracks.ids.tolist() == [0, 1]


def test_a_thousand_boxes_are_tracked_with_a_linear_number_of_pairs(monkeypatch):
    pair_counts, solve = [], matcher.geometry.solve_assignment
    monkeypatch.setattr(
        matcher.geometry, "solve_assignment", lambda *a: pair_counts.append(len(a[0])) or solve(*a)
    )
    grid = [(30 * column, 30 * row) for column in range(40) for row in range(25)]
    frames = [[make_row(x + frame, y, size=(20, 20)) for x, y in grid] for frame in range(5)]
    assert collect_ids(frames)[-1] == list(range(1000))
    assert max(pair_counts) <= 8000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(detections=np.zeros((2, 4))), r"shape \[2, 4\]"),
        (dict(detections="boxes"), "is a str"),
        (dict(detections=[[0, 0, 5, 5, 90]]), "score 90"),
        (dict(detections=[[50, 50, 5, 5, 0.9]]), "not a width"),
        (dict(detections=[[0, 0, np.nan, 5, 0.9]]), "NaN"),
        (dict(detections=[], image=np.zeros((4, 4))), "expected .H, W, 3. uint8"),
        (dict(detections=[], time=0.5), "time=0.5 is less than the previous time=1.0"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    tracker = BoxTracker()
    tracker.update([], time=1.0)
    with pytest.raises(InputError, match=message):
        tracker.update(**arguments)


def test_a_checkpoint_gives_the_weights():
    assert collect_ids([[make_row(10)]] * 3, checkpoint=SHIPPED_WEIGHTS) == [[0]] * 3


def test_it_imports_neither_torch_nor_mmdet():
    code = (
        "import sys, ovtr; ovtr.BoxTracker().update([]); print({'torch', 'mmdet'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
