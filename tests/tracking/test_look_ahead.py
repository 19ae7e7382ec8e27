import gc
import sys
import tracemalloc

import numpy as np
import pytest
from blobs import FPS, build_blob_model, collect_ids, draw_blobs, track_images, track_stream

WALK = [[20 + 2 * frame, 60, 60 + 2 * frame, 130] for frame in range(100)]


def track_walk(score, **changes):
    model = build_blob_model(**changes)
    model.detector.score = score
    return track_images(model, map(draw_blobs, WALK))


def get_reported_frames(results):
    return [tracks.frame for tracks in results if len(tracks)]


def test_a_track_is_reported_from_its_weak_start():
    def score(frame, left):
        return 0.45 if frame < 25 else 0.7

    assert get_reported_frames(track_walk(score)) == list(range(100))
    assert get_reported_frames(track_walk(score, look_ahead=None))[0] >= 24


def test_a_track_is_not_reported_on_a_distractor_that_continues_it():
    frames = get_reported_frames(track_walk(lambda frame, left: 0.9 if frame < 40 else 0.2))
    assert frames[0] == 0 and 35 <= frames[-1] <= 70


def test_a_track_is_extended_back_by_its_flow():
    results = track_walk(lambda frame, left: 0.9 * (frame >= 30))
    assert get_reported_frames(results)[0] <= 25
    np.testing.assert_allclose(results[25].boxes[0], WALK[25], atol=3)


def test_a_flicker_and_a_weak_track_are_dropped():
    assert get_reported_frames(track_walk(lambda frame, left: 0.9 * (frame == 48))) == []
    assert get_reported_frames(track_walk(lambda frame, left: 0.33)) == []


@pytest.mark.parametrize(("hidden", "is_bridged"), [(20, True), (70, False)])
def test_an_occlusion_is_bridged_unless_it_is_too_long(hidden, is_bridged):
    boxes = [[] if 20 <= frame < 20 + hidden else box for frame, box in enumerate(WALK)]
    results = track_images(build_blob_model(), map(draw_blobs, boxes))
    assert collect_ids(results) == [0]
    assert [len(tracks) for tracks in results[25 : 15 + hidden]] == [is_bridged] * (hidden - 10)
    if is_bridged:
        np.testing.assert_allclose(results[30].boxes[0], WALK[30], atol=4)


@pytest.mark.parametrize("look_ahead", [dict(type="LookAhead"), None])
def test_score_thr_is_the_same_whatever_the_other_tracks(look_ahead):
    def count_tracks(threshold, other_score):
        model = build_blob_model(look_ahead=look_ahead)
        model.set_score_thr(threshold)
        model.detector.score = lambda frame, left: 0.55 if left < 0.6 else other_score
        images = (draw_blobs([box, [260, 20, 300, 90]]) for box in WALK[:40])
        return len(collect_ids(track_images(model, images)))

    assert [count_tracks(0.54, 0.55), count_tracks(0.54, 0.98)] == [2, 2]
    assert [count_tracks(0.56, 0.55), count_tracks(0.98, 0.94)] == [0, 0]


def test_a_frame_waits_no_longer_than_the_delay():
    model = build_blob_model()
    for tracks in track_stream(model, map(draw_blobs, WALK + WALK[::-1])):
        assert model.detector.views[-1][0] - tracks.frame <= (model.look_ahead.delay + 0.5) * FPS


def test_memory_is_flat_while_tracks_come_and_go():
    used = []
    tracemalloc.start()
    try:
        images = (draw_blobs(WALK[n % 50] if n % 250 < 100 else [], pan=n % 7) for n in range(900))
        for tracks in track_stream(build_blob_model(), images):
            if tracks.frame in (270, 770):
                gc.collect()
                sys._clear_internal_caches()  # they fill slowly with names, up to a limit
                used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert used[1] < 1.25 * used[0]
