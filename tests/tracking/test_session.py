import numpy as np
import pytest
import torch
from blobs import FPS, build_blob_model, create_frames, draw_blobs
from mmengine.structures import InstanceData

from ovtr.structures.instances import Detections, TrackInstances
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.session import TrackingSession


@pytest.fixture(scope="module")
def model():
    return build_blob_model()


def start_session(model, **video):
    prompts = model.embed(None)
    return TrackingSession(model, lambda: prompts, VideoInfo(fps=FPS, **video))


def generate_frames(count, top=60):
    boxes = ([20 + 2 * index, top, 60 + 2 * index, top + 60] for index in range(count))
    return list(create_frames(map(draw_blobs, boxes)))


def to_rows(results):
    return [(frame.index, t.frame, t.ids.tolist(), t.boxes.tolist()) for frame, t in results]


def test_interleaved_sessions_of_one_model_equal_separate_runs(model):
    videos = generate_frames(30), generate_frames(30, top=20)
    sessions, results = [start_session(model), start_session(model)], ([], [])
    for frames in zip(*videos, strict=True):
        for session, frame, pushed in zip(sessions, frames, results, strict=True):
            pushed += session.push_frame(frame)
    for session, frames, pushed in zip(sessions, videos, results, strict=True):
        expected = to_rows(start_session(model).track_frames(frames))
        assert to_rows(pushed + session.flush_frames()) == expected
        assert [row[:3] for row in expected] == [(index, index, [0]) for index in range(30)]


def test_a_stop_request_keeps_every_frame_that_was_tracked(model):
    session, frames = start_session(model), generate_frames(120)
    results = session.track_frames(frames)
    first = next(results)  # the look-ahead has buffered about 3 s by now
    session.request_stop()
    rows = to_rows([first, *results])
    assert 3 * FPS <= len(rows) < len(frames)
    assert [row[:3] for row in rows] == [(index, index, [0]) for index in range(len(rows))]


def test_a_causal_session_returns_each_frame_at_once(model):
    session = start_session(model, is_causal=True)
    for frame in generate_frames(5):
        [(returned_frame, tracks)] = session.push_frame(frame)
        assert returned_frame is frame and not tracks.filled and tracks.frame_size == (320, 180)
    assert session.flush_frames() == []


def test_no_stage_keeps_its_state_across_a_cut(model):
    image = draw_blobs([100, 60, 140, 120])
    other_scene = np.random.default_rng(0).integers(120, 256, (18, 32, 3), np.uint8)
    other_scene = other_scene.repeat(10, 0).repeat(10, 1)
    other_scene[60:120, 100:140] = image[60:120, 100:140]
    session, frames = (
        start_session(model, is_causal=True),
        create_frames([image] * 3 + [other_scene]),
    )
    for _ in range(3):
        [(_, before)] = session.push_frame(next(frames))
    old_state = vars(session.model_stage.shot).copy()
    [(_, after)] = session.push_frame(next(frames))
    shared = [k for k, value in vars(session.model_stage.shot).items() if value is old_state[k]]
    assert shared == ["model"]
    assert before.ids.tolist() == [0] and 0 not in after.ids


def test_declared_fields_get_defaults_and_custom_fields_are_kept():
    output = InstanceData(bboxes=torch.rand(2, 4), scores=torch.rand(2), masks=torch.ones(2, 3))
    detections = Detections.from_detector(output)
    detections.instances_id = torch.tensor([4, 7])
    tracks = TrackInstances.from_tracker(detections)[torch.tensor([False, True])]
    assert (tracks.depth.tolist(), tracks.confirmed.tolist()) == ([0], [True])
    assert torch.equal(tracks.track_bboxes, output.bboxes[1:])
    assert set(tracks.select_detection_fields().keys()) == {*detections.keys()} - {"instances_id"}
