from fractions import Fraction

import numpy as np
import pytest
import torch
from blobs import build_blob_model, collect_ids, draw_blobs, track_images
from squares import BIKES, write_clip

from ovtr.structures.instances import FrameOutput
from ovtr.tracking.interpolation import interpolate_outputs
from ovtr.tracking.sampling import FrameSampler, VideoInfo
from ovtr.tracking.scheduler import KeyFrameSelector, Scheduler
from ovtr.video.reading import open_source


def select_key_frames(path, rate):
    source = open_source(path)
    video = VideoInfo.from_source(source)
    sampler, selector = FrameSampler(video, False), KeyFrameSelector(Scheduler(), video.fps, rate)
    samples = [*(sampler.sample_frame(frame, False) for frame in source), None]
    return [key.index for key in map(selector.push_frame, samples) if key]


def get_key_indices(results):
    return [tracks.frame for tracks in results if not tracks.filled]


@pytest.mark.parametrize(
    ("fps", "rate", "step"),
    [(25, 8, 3), (24, 8, 3), (Fraction(30000, 1001), 10, 3), (10, 8, 1), (15, 8, 1), (7, 8, 1)],
)
def test_steps_are_whole_and_even_and_reach_the_last_frame(tmp_path, fps, rate, step):
    path = write_clip(tmp_path / "a.mkv", 20, fps=fps)
    assert select_key_frames(path, rate) == sorted({*range(0, 20, step), 19})


def test_a_slow_stretch_of_variable_rate_video_is_not_sampled(tmp_path):
    times = [*np.arange(30) / 100, 0.6, 0.9, 1.2, 1.5]
    keys = select_key_frames(write_clip(tmp_path / "a.mkv", 34, fps=100, times=times), 10)
    assert keys[-4:] == [30, 31, 32, 33]


def test_both_sides_of_each_cut_are_key_frames():
    keys = select_key_frames(BIKES, 1)
    assert {29, 30, 75, 76, 136, 137, 186, 187, 241, 242} <= set(keys)
    assert len(keys) < 20


def test_a_still_noisy_scene_gets_a_key_frame_in_two_seconds_unless_a_rate_is_named():
    rng, still = np.random.default_rng(0), draw_blobs([100, 60, 140, 120])
    images = [still + rng.integers(0, 5, still.shape, np.uint8) * (still < 250) for _ in range(126)]
    results = track_images(build_blob_model(), images)
    assert get_key_indices(results) == [0, 50, 100, 125]
    assert [tracks.ids.tolist() for tracks in results] == [[0]] * 126
    assert get_key_indices(track_images(build_blob_model(), images[:26], rate=5)) == [
        0,
        5,
        10,
        15,
        20,
        25,
    ]


@pytest.mark.parametrize("start", [20, 33, 47])
def test_an_object_that_crosses_an_idle_scene_in_half_a_second_is_tracked(start):
    lefts = [-40 + 30 * (frame - start) for frame in range(80)]
    results = track_images(
        build_blob_model(), (draw_blobs([left, 50, left + 40, 130]) for left in lefts)
    )
    nonempty = [tracks for tracks in results if len(tracks)]
    assert len(nonempty) >= 6 and collect_ids(nonempty) == [0]
    assert all(start <= tracks.frame <= start + 13 for tracks in nonempty)


def test_an_extra_key_frame_is_added_between_two_that_do_not_match():
    boxes = [[40 + frame, 60, 80 + frame, 120] for frame in range(25)]
    steady = track_images(build_blob_model(), map(draw_blobs, boxes))
    joined = track_images(
        build_blob_model(),
        (draw_blobs([box, [200, 20, 250, 90]][: 1 + (box[0] > 47)]) for box in boxes),
    )
    assert (get_key_indices(steady), get_key_indices(joined)) == (
        [0, 6, 12, 18, 24],
        [0, 6, 9, 12, 18, 24],
    )


def test_shared_ids_are_interpolated_and_the_others_come_from_the_nearer_key_frame():
    def build_output(ids, lefts, score):
        boxes = torch.tensor([[left, 0.0, left + 10, 10] for left in lefts])
        scores = torch.full([2], score)
        return FrameOutput(instances_id=torch.tensor(ids), bboxes=boxes, scores=scores)

    before, after = build_output([0, 1], [0, 50], 0.4), build_output([2, 1], [20, 90], 0.8)
    early, late = (interpolate_outputs(before, after, ratio) for ratio in (0.25, 0.75))
    assert (early.instances_id.tolist(), early.bboxes[:, 0].tolist()) == ([0, 1], [0, 60])
    assert (late.instances_id.tolist(), late.bboxes[:, 0].tolist()) == ([2, 1], [20, 80])
    assert early.scores.tolist() == pytest.approx([0.4, 0.5])
    assert before.bboxes[1, 0] == 50
