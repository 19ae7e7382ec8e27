import gc
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from squares import draw_scene, get_red_box, write_clip, write_config

from ovtr import InputError, Tracker
from ovtr.video import prefetch
from ovtr.video.reading import open_source


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="module")
def model(config):
    return Tracker("red", config=config, cfg_options={"inference.rate": 8}).model


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "a.mp4", 20)


def to_rows(results):
    return [(t.frame, t.time, t.ids.tolist(), t.boxes.tolist(), t.names, t.filled) for t in results]


def test_key_frames_follow_the_config_rate_and_the_others_are_interpolated(model, clip):
    results = list(Tracker("red", model=model).track(clip))
    assert [t.frame for t in results if not t.filled] == [0, 3, 6, 9, 12, 15, 18, 19]
    for index, tracks in enumerate(results):
        assert (tracks.frame, tracks.time) == (index, pytest.approx(index / 25))
        assert (tracks.ids.tolist(), tracks.names) == ([0], ["red"])
        assert tracks.boxes[0] == pytest.approx(get_red_box(index), abs=1)


def test_results_share_no_memory_with_the_session(model, clip):
    for tracks in Tracker("red", model=model).track(clip):
        assert tracks.boxes[0] == pytest.approx(get_red_box(tracks.frame), abs=1)
        assert (tracks.ids[0], tracks.labels[0], tracks.names) == (0, 0, ["red"])
        assert tracks.scores[0] < 1
        tracks.boxes[:] = tracks.ids[:] = tracks.labels[:] = tracks.scores[:] = 7
        tracks.names[0] = "blue"


def test_update_equals_tracking_the_file(model, clip):
    tracker = Tracker("red", model=model, rate="all")
    pushed = [tracker.update(frame.rgb(), time=frame.time) for frame in open_source(clip)]
    assert to_rows(pushed) == to_rows(tracker.track(clip)) == to_rows(tracker.track(clip))


def test_every_image_of_a_directory_is_a_key_frame(model, tmp_path):
    for index in range(5):
        Image.fromarray(draw_scene(index)).save(tmp_path / f"{index}.png")
    assert [t.filled for t in Tracker("red", model=model, rate=1).track(tmp_path)] == [False] * 5


def test_batch_size_does_not_change_the_tracks_before_a_decode_error(model, tmp_path, monkeypatch):
    path = write_clip(tmp_path / "a.avi", 40, codec="mjpeg", pixels="yuvj420p")
    path.write_bytes(path.read_bytes()[:-8000])
    runs = [[], []]
    for size, results in zip([1, 8], runs, strict=True):
        monkeypatch.setattr(type(model), "batch_size", size)
        with pytest.raises(InputError, match="near frame"):
            results.extend(Tracker("red", model=model).track(path))
    assert 25 < len(runs[0]) < 40
    assert not runs[0][-1].filled
    assert to_rows(runs[0]) == to_rows(runs[1])


def test_too_many_skipped_frames_are_decoded_again_and_not_held(model, clip, monkeypatch):
    monkeypatch.setattr("ovtr.tracking.session.MAX_BUFFERED_PIXELS", 0)
    tracker = Tracker("red", model=model)
    frames, results = zip(*tracker.follow(clip), strict=True)
    assert [frame.index for frame in frames] == list(range(20))
    assert to_rows(results) == to_rows(tracker.track(clip))


def test_tracking_is_lazy_and_leaves_no_thread(model, tmp_path):
    source = open_source(write_clip(tmp_path / "a.mp4", 60))
    session = Tracker("red", model=model).start_session(source)
    results = session.track_frames(source)
    next(results)
    assert session.state.frame == 1
    del results
    for thread in threading.enumerate():
        if thread.name.startswith("ovtr"):
            thread.join(5)
            assert not thread.is_alive()


def test_words_change_in_mid_stream(model, clip):
    tracker = Tracker("red", model=model, rate="all")
    results = tracker.track(clip)
    assert next(results).names == ["red"]
    tracker.set_texts("Crimson, green")
    assert (next(results).names, next(results).ids.tolist()) == (["crimson"], [0])


def test_empty_frames_reach_the_model_and_reset_starts_again(model):
    tracker, blank = Tracker(["red"], model=model), np.zeros_like(draw_scene(0))
    results = [tracker.update(rgb) for rgb in (draw_scene(0), blank, draw_scene(0))]
    assert [t.ids.tolist() for t in results] == [[0], [], [1]]
    assert (results[1].boxes.shape, results[2].time) == ((0, 4), pytest.approx(2 / 30))
    with pytest.raises(InputError, match="reset"):
        tracker.update(draw_scene(0), time=0)
    tracker.reset()
    assert to_rows([tracker.update(draw_scene(0), time=0)]) == to_rows(results[:1])


@pytest.mark.parametrize(
    "frame", [None, draw_scene(0) / 255, draw_scene(0)[..., 0], draw_scene(0).T]
)
def test_a_frame_of_the_wrong_type_is_rejected(model, frame):
    with pytest.raises(InputError, match="uint8 RGB"):
        Tracker("red", model=model).update(frame)


@pytest.mark.parametrize(
    "setting", [dict(rate=0), dict(rate="fast"), dict(score_thr=30), dict(size="big"), dict(size=0)]
)
def test_an_invalid_setting_is_rejected(config, setting):
    with pytest.raises(InputError, match="must be"):
        Tracker("red", config=config, **setting)


def test_a_shared_model_accepts_only_score_thr(model):
    with pytest.raises(InputError, match="leave out size"):
        Tracker("red", model=model, size=64)
    strict, usual = Tracker("red", model=model, score_thr=0.9), Tracker("red", model=model)
    assert (len(strict.update(draw_scene(0))), len(usual.update(draw_scene(0)))) == (0, 1)


@pytest.mark.parametrize("pack", [list, iter, np.stack])
def test_arrays_are_tracked_as_pushed_frames_are(model, pack):
    tracker, frames = Tracker("red", model=model), [draw_scene(index) for index in range(5)]
    rows = [(t.frame, t.boxes.tolist()) for t in tracker.track(pack(frames))]
    assert rows == [(t.frame, t.boxes.tolist()) for t in map(tracker.update, frames)]
    assert any(t.filled for t in tracker.track(pack(frames), fps=25))


@pytest.mark.parametrize("source", [[], [draw_scene(0), draw_scene(1) / 255], 2.5, None])
def test_an_invalid_source_is_rejected(model, source):
    with pytest.raises(InputError):
        list(Tracker("red", model=model).track(source))


def test_examples_come_from_files_or_arrays(model, tmp_path):
    Image.fromarray(draw_scene(1)).save(tmp_path / "crop.png")
    examples = {"Mug": tmp_path / "crop.png", "cup": [draw_scene(2), draw_scene(3)]}
    vocabulary = Tracker(examples=examples, model=model).vocabulary
    assert vocabulary.names == ("mug", "cup")
    assert (vocabulary.examples["mug"][0] == draw_scene(1)).all()
    assert len(vocabulary.examples["cup"]) == 2


def test_concurrent_trackers_equal_separate_runs(model, tmp_path):
    def track_texts(words):
        return to_rows(Tracker(words, model=model).track(path))

    path = write_clip(tmp_path / "a.mp4", [draw_scene(i, green=i % 20 < 9) for i in range(60)])
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(track_texts, ["a, b", "c"])) == [track_texts("a, b"), track_texts("c")]


def test_memory_is_flat(model, tmp_path, monkeypatch):
    executor = ThreadPoolExecutor(1)
    monkeypatch.setattr(prefetch, "ThreadPoolExecutor", lambda *_: executor)
    path = write_clip(tmp_path / "a.mp4", [draw_scene(i, green=i % 12 < 6) for i in range(420)])
    traced_bytes = []
    tracemalloc.start()
    try:
        for tracks in Tracker("red, green", model=model).track(path):
            if tracks.frame in (60, 384):
                executor.submit(int).result()  # a busy prefetch thread holds temporary arrays
                gc.collect()
                sys._clear_internal_caches()  # they fill slowly with names, up to a limit
                traced_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert traced_bytes[1] - traced_bytes[0] < 30_000
