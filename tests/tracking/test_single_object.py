"""The single-object stage, with a tracker that thresholds colors."""

import gc
import tracemalloc

import pytest
from color_stages import ColorFollower
from squares import draw_scene, get_red_box, write_clip, write_config

from ovtr import InputError, Tracker

GREEN_BOX = [100, 66, 120, 86]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    options = {"inference.rate": 8, "inference.follower.type": ColorFollower.__name__}
    config = write_config(tmp_path_factory.mktemp("config"))
    return Tracker("red", config=config, cfg_options=options).model


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    frames = [draw_scene(index, green=not 8 <= index < 17) for index in range(25)]
    return write_clip(tmp_path_factory.mktemp("clip") / "a.mp4", frames)


@pytest.mark.parametrize("start", [0, 10, 24])
def test_prompt_is_tracked_forward_and_backward(model, clip, start, monkeypatch):
    monkeypatch.setattr("ovtr.tracking.single_object.reverse_reader.MAX_BLOCK_PIXELS", 7 * 160 * 96)
    tracker = Tracker(boxes={"Ann": (get_red_box(start), start)}, model=model)
    results = list(tracker.track(clip))
    assert tracker.model is None
    assert [(t.frame, t.ids.tolist(), t.names) for t in results] == [
        (index, [0], ["Ann"]) for index in range(25)
    ]
    assert results[start].boxes.tolist() == [get_red_box(start)]
    for tracks in results:
        assert tracks.boxes[0] == pytest.approx(get_red_box(tracks.frame), abs=2)


def test_absent_object_is_not_reported(model, clip):
    boxes = ["a={},{},{},{}@20".format(*GREEN_BOX), "b={},{},{},{}@2".format(*get_red_box(2))]
    results = list(Tracker(boxes=boxes, model=model).track(clip))
    assert [t.ids.tolist() for t in results] == [[1] if 8 <= i < 17 else [0, 1] for i in range(25)]
    assert results[0].labels.tolist() == [0, 1]


def test_model_duplicates_are_removed_and_ids_are_distinct(model, clip):
    results = list(Tracker("red, green", boxes={"Ann": get_red_box(0)}, model=model).track(clip))
    assert {(*t.ids.tolist(), *t.names, *t.labels.tolist()) for t in results} == {
        (0, 2, "Ann", "green", 2, 1),
        (0, "Ann", 2),
        (0, 3, "Ann", "green", 2, 1),
    }


def test_non_replayable_input_is_tracked_forward_only(model):
    tracker = Tracker(boxes={"a": (get_red_box(2), 2)}, model=model)
    frames, expected = (
        [draw_scene(i) for i in range(4)],
        [[], [], [get_red_box(2)], [get_red_box(3)]],
    )
    assert [t.boxes.tolist() for t in tracker.track(iter(frames))] == expected
    for _ in range(2):
        assert [tracker.update(rgb).boxes.tolist() for rgb in frames] == expected
        tracker.reset()
    with pytest.raises(InputError, match="last frame index is 1"):
        list(tracker.track(iter(frames[:2])))


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ("a=200,10,260,50", "outside the frame of 160 x 96"),
        ("a=10,10,60,50@25", "last frame index is 24"),
        ("a=10,10,60,50@9999999999", "last frame index is 24"),
    ],
)
def test_prompt_outside_video_raises_before_first_frame(model, clip, box, cause):
    with pytest.raises(InputError, match=cause):
        next(Tracker(boxes=box, model=model).track(clip))


def test_backward_pass_does_not_buffer_frames_in_memory(model, tmp_path):
    path, peaks = write_clip(tmp_path / "a.mp4", 181), []
    for start in 30, 180:
        tracker = Tracker(boxes={"a": (get_red_box(start), start)}, model=model, rate=4)
        gc.collect()
        tracemalloc.start()
        next(tracker.track(path))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 10 * draw_scene(0).size
