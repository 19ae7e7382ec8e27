import numpy as np
import pytest
import torch
from by_detection import FRAME, build_model, write_detections
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from owl import read_street_frames
from squares import draw_scene, get_red_box

from ovtr import InputError, Tracker
from ovtr.models.trackers.mmdet import MAX_HISTORY

KINDS = ["ByteTracker", "OCSORTTracker", "SORTTracker", "QuasiDenseTracker"]


def simulate_random_walks(seed, frames=25):
    """Five objects that move, are missed now and then, and have any score."""
    rng = np.random.default_rng(seed)
    start, speed = rng.uniform(25, 50, (5, 2)) * [2, 1], rng.uniform(-1, 1, (5, 2))
    return [
        [
            [*(start[i] + frame * speed[i]).round(2), 18, 20, round(rng.uniform(0.2, 1), 3)]
            for i in rng.permutation(5)[: rng.integers(0, 6) if frame else 5]
        ]
        for frame in range(frames)
    ]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_two_videos_share_a_model_and_get_the_tracks_of_the_mmdet_loop(kind, tmp_path):
    frames = simulate_random_walks(0)
    model = build_model(write_detections(tmp_path / "d.txt", frames), dict(type=kind))
    reference = MODELS.build(dict(type=kind, motion=dict(type="KalmanFilter")))
    first, second = Tracker(model=model), Tracker(model=model)
    for index, rows in enumerate(frames):
        table = torch.tensor(rows, dtype=torch.float32).reshape(-1, 5)
        boxes = torch.cat([table[:, :2], table[:, :2] + table[:, 2:4]], 1)
        inputs = InstanceData(bboxes=boxes, scores=table[:, 4], labels=table[:, 4].long() * 0)
        expected = reference.track(
            DetDataSample(pred_instances=inputs, metainfo=dict(frame_id=index))
        )
        expected = expected[expected.instances_id.argsort()]
        for tracks in (first.update(FRAME), second.update(FRAME)):
            assert tracks.ids.tolist() == expected.instances_id.tolist()
            np.testing.assert_allclose(tracks.boxes, expected.bboxes, atol=1e-3)
    assert reference.num_tracks > 4


@pytest.mark.parametrize("kind", KINDS)
def test_the_score_threshold_decides_which_tracks_start(kind, tmp_path):
    frames = [[[*get_red_box(i)[:2], 20, 20, 0.4], [100, 66, 20, 20, 0.95]] for i in range(4)]
    detector = write_detections(tmp_path / "d.txt", frames) | dict(colour_embeddings=True)
    model = build_model(detector, dict(type=kind, birth_thr=0.9))
    for threshold, ids in [(0.39, [0, 1]), (None, [0]), (0.41, [0]), (0.0, [0, 1]), (0.96, [])]:
        tracker = Tracker(model=model, score_thr=threshold)
        assert [tracker.update(draw_scene(i, green=True)).ids.tolist() for i in range(4)] == [
            ids
        ] * 4


def test_a_long_track_takes_bounded_memory_and_a_cut_ends_it(tmp_path):
    detector = write_detections(tmp_path / "d.txt", [[[9, 9, 20, 20, 0.9]]] * 131)
    tracker = Tracker(model=build_model(detector, dict(type="ByteTracker"), reset_at_cuts=False))
    assert {tracker.update(FRAME).ids[0] for _ in range(130)} == {0}
    assert len(tracker.session.state.memory.tracker.tracks[0].bboxes) == MAX_HISTORY + 10
    tracker.session.model_stage.shot.state = tracker.session.state.start_next_shot()
    assert tracker.update(FRAME).ids.tolist() == [1]


def test_quasi_dense_follows_owlvit_s_embeddings():
    tracker = Tracker("car, person", config="by_detection/owlvit_quasi_dense")
    first, second = (tracker.update(rgb) for rgb in read_street_frames(120, 122))
    assert "person" in first.names and set(first.ids) <= set(second.ids)


@pytest.mark.parametrize(
    "tracker", [dict(type="StrongSORTTracker"), dict(type="SORTTracker", reid=dict(num_samples=1))]
)
def test_a_tracker_that_needs_a_network_raises(tracker, tmp_path):
    with pytest.raises(InputError, match="needs a re-identification or mask network"):
        build_model(write_detections(tmp_path / "d.txt", simulate_random_walks(0)), tracker)
