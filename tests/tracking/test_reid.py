"""Re-identification, on scenes of colored rectangles and on photographs."""

import av
import numpy as np
import pytest
import torch
from squares import BIKES, MODELS, write_config
from torch import nn

from ovtr import Tracker
from ovtr.errors import InputError
from ovtr.structures.tracks import Tracks
from ovtr.tracking.reid import stage as reid_stage
from ovtr.tracking.reid.matching import compute_match_scores
from ovtr.tracking.reid.stage import ReIdentifier
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.stages import build_stage_module
from ovtr.video.frames import Frame

RED, GREEN, BLUE, YELLOW = (250, 0, 0), (0, 250, 0), (0, 0, 250), (250, 250, 0)
FPS = 4
EMBEDDER = dict(type="MeanColorEmbedder")


@MODELS.register_module(force=True)
class MeanColorEmbedder(nn.Module):
    crop_count = 0

    def forward(self, crops):
        self.crop_count += len(crops)
        colors = np.array([crop.mean((0, 1)) + 1 for crop in crops], np.float32)
        return colors / np.linalg.norm(colors, axis=1, keepdims=True)


def make_object(track_id, content, column, name="cat", score=0.9):
    """`content` is a color or a [64, 32, 3] image. Columns are 48 pixels apart."""
    return track_id, content, [8 + 48 * column, 8, 40 + 48 * column, 72], name, score


def make_frame(index, objects, width=320):
    rgb = np.full((80, width, 3), 128, np.uint8)
    for _, content, (x1, y1, x2, y2), *_ in objects:
        rgb[y1:y2, int(x1) : int(x2)] = content
    ids, _, boxes, names, scores = zip(*objects, strict=True) if objects else [()] * 5
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    tracks = Tracks(index, index / FPS, np.array(ids, np.int64), boxes, np.array(scores), [*names])
    return Frame(index, tracks.time, 1 / FPS, av.VideoFrame.from_ndarray(rgb, "rgb24")), tracks


def start_stage(is_causal=False, **settings):
    return ReIdentifier(EMBEDDER, **settings).start_video(VideoInfo(is_causal=is_causal))


def run_stage(stage, scene):
    """Return the output ids of each frame. `scene` lists the objects of each frame."""
    outputs = [out for pair in enumerate(scene) for out in stage.push_frame(*make_frame(*pair))]
    outputs += stage.flush_frames()
    assert [frame.index for frame, _ in outputs] == list(range(len(scene)))
    return [tracks.ids.tolist() for _, tracks in outputs]


def make_return_scene(color, name="cat"):
    """A green object stays. A red one leaves, and 25 s later one of `color` enters elsewhere."""
    green = make_object(0, GREEN, 0)
    before, after = [green, make_object(1, RED, 1)], [green, make_object(2, color, 5, name)]
    return [before] * 8 + [[green]] * 100 + [after] * 30


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("color", "name", "expected_id"), [(RED, "cat", 1), (BLUE, "cat", 2), (RED, "dog", 2)]
)
def test_only_same_appearance_and_class_gets_previous_id(is_causal, color, name, expected_id):
    ids = run_stage(start_stage(is_causal), make_return_scene(color, name))
    assert ids[:8] == [[0, 1]] * 8
    assert ids[-30:] == [[0, expected_id]] * 30


def test_all_objects_are_matched_after_cut():
    colors = [RED, GREEN, BLUE]
    before = [make_object(index, color, index) for index, color in enumerate(colors)]
    after = [make_object(3 + index, colors[index - 1], index) for index in range(3)]
    assert run_stage(start_stage(), [before] * 8 + [after] * 8)[8:] == [[2, 0, 1]] * 8


def test_late_match_is_retroactive_unless_causal():
    occluded = [[make_object(0, GREEN, 0), make_object(2, BLUE, 5)]]
    scene = make_return_scene(RED)
    scene[-30:-29] = occluded
    assert run_stage(start_stage(), scene)[-30:] == [[0, 1]] * 30
    causal_ids = run_stage(start_stage(is_causal=True), scene)
    assert (causal_ids[-30], causal_ids[-1]) == ([0, 2], [0, 1])


def test_identical_objects_in_one_frame_have_different_ids():
    first, second = make_object(0, RED, 0), make_object(1, RED, 1)
    ids = run_stage(start_stage(), [[first]] * 8 + [[first, second]] + [[second]] * 8)
    assert ids == [[0]] * 8 + [[0, 1]] + [[1]] * 8


def test_identical_objects_are_matched_only_with_max_objects():
    staying = [make_object(0, RED, 0), make_object(1, RED, 1)]
    scene = [[*staying, make_object(2, RED, 2)]] * 8 + [staying] * 40
    scene += [[*staying, make_object(3, RED, 5)]] * 8
    assert run_stage(start_stage(), scene)[-1] == [0, 1, 3]
    assert run_stage(start_stage(max_objects=3), scene)[-8:] == [[0, 1, 2]] * 8


def test_max_objects_assigns_identical_objects_by_position():
    before = [make_object(0, RED, 0), make_object(1, RED, 4)]
    after = [make_object(2, RED, 4), make_object(3, RED, 0)]
    assert run_stage(start_stage(max_objects=2), [before] * 8 + [[]] + [after] * 8)[-1] == [1, 0]


def test_jump_lowers_match_score_only_within_shot():
    def compute_score(third_id):
        stage = start_stage()
        before = [make_object(0, GREEN, 0), make_object(1, RED, 1)]
        after = [make_object(third_id, GREEN, 0), make_object(2, RED, 5)]
        run_stage(stage, [before] * 8 + [after])
        identities = stage.gallery.identities
        gallery = [identities[track_id] for track_id in (1, third_id, 2)]
        return compute_match_scores([identities[2]], gallery, 0.25)[0, 0]

    assert compute_score(third_id=0) < compute_score(third_id=3) - 0.2


def test_resumed_track_keeps_its_id():
    first, second = make_object(0, RED, 0), make_object(1, RED, 3)
    ids = run_stage(start_stage(), [[first]] * 8 + [[second]] * 4 + [[first, second]] * 4)
    assert ids == [[0]] * 8 + [[1]] * 4 + [[0, 1]] * 4


def test_max_objects_drops_lowest_scores_and_warns_once(caplog):
    objects = [make_object(0, RED, 0, score=0.5), make_object(1, GREEN, 1), make_object(2, BLUE, 2)]
    stage = start_stage(is_causal=True, max_objects=2)
    for index in range(3):
        [(_, tracks)] = stage.push_frame(*make_frame(index, objects))
        assert (tracks.ids.tolist(), tracks.boxes[:, 0].tolist()) == ([0, 1], [56, 104])
    assert caplog.text.count("has 3 boxes but max_objects=2") == 1


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("max_objects", [None, 1, 3, 5])
@pytest.mark.parametrize("joint_count", [1, 24])
def test_ids_are_unique_and_bounded_in_random_scenes(
    is_causal, max_objects, joint_count, monkeypatch
):
    monkeypatch.setattr("ovtr.tracking.reid.gallery.MAX_JOINT_TRACKS", joint_count)
    rng, track_ids, scene = np.random.default_rng(0), np.arange(6), []
    colors, is_visible = [RED, RED, GREEN, BLUE, YELLOW, BLUE], np.zeros(6, bool)
    for _ in range(250):
        is_visible ^= rng.random(6) < np.where(is_visible, 0.12, 0.08)
        track_ids += 6 * (rng.random(6) < 0.05)
        columns = np.flatnonzero(is_visible).tolist()
        scene.append(
            [make_object(track_ids[c], colors[c], c, "ab"[c == 5], rng.random()) for c in columns]
        )
    stage = start_stage(is_causal, max_objects=max_objects, gallery_size=3)
    for objects, ids in zip(scene, run_stage(stage, scene), strict=True):
        assert len(set(ids)) == len(ids) == len(objects[:max_objects])
        assert max_objects is None or all(track_id < max_objects for track_id in ids)


@pytest.mark.parametrize(("gallery_size", "expected_id"), [(1, 3), (3, 0)])
def test_gallery_evicts_least_recently_visible(gallery_size, expected_id):
    colors = [RED, GREEN, BLUE, RED]
    scene = [[make_object(i, color, i)] for i, color in enumerate(colors) for _ in range(8)]
    stage = start_stage(gallery_size=gallery_size)
    assert run_stage(stage, scene)[-1] == [expected_id]
    assert len(stage.gallery.identities) <= gallery_size + 1


def test_delay_is_bounded_by_time_and_pixels(monkeypatch):
    def count_outputs(stage):
        return sum(len(stage.push_frame(*make_frame(index, []))) for index in range(20))

    assert count_outputs(start_stage(delay=2)) == 20 - 2 * FPS
    assert count_outputs(start_stage(is_causal=True)) == 20
    monkeypatch.setattr(reid_stage, "MAX_BUFFERED_PIXELS", 3 * 80 * 320)
    assert count_outputs(start_stage()) == 17


def test_crop_count_is_bounded_and_covers_every_track():
    stage, objects = start_stage(crops_per_frame=4), [make_object(i, RED, i) for i in range(40)]
    for index in range(10):
        stage.push_frame(*make_frame(index, objects, width=2000))
    assert stage.module.embedder.crop_count == 40
    assert all(identity.weight > 0 for identity in stage.gallery.identities.values())


def test_boxes_without_pixels_are_not_embedded():
    outside, empty = (0, RED, [400, 8, 420, 72], "a", 1), (1, RED, [8, 8, 8, 72], "a", 1)
    stage = start_stage()
    assert run_stage(stage, [[outside, empty]] * 3) == [[0, 1]] * 3
    assert stage.module.embedder.crop_count == 0


def test_dinov2_matches_photographs_from_later_frame():
    with av.open(str(BIKES)) as container:
        frames = container.decode(video=0)
        images = [next(frames).to_ndarray(format="rgb24") for _ in range(122)][120:]
    corners = [(20, 60), (120, 200), (60, 330), (130, 500)]
    before, after = (
        [image[y + shift :: 2, x + shift :: 2][:64, :32] for y, x in corners]
        for shift, image in zip((0, 3), images, strict=True)
    )
    scene = [[make_object(i, before[i], i) for i in (0, 1, 2)]] * 3 + [[]] * 40
    scene += [[make_object(3 + column, after[i], column) for column, i in enumerate((2, 3, 0))]] * 3
    module = build_stage_module("reid", {}, torch.device("cpu"))
    assert run_stage(module.start_video(VideoInfo()), scene)[-1] == [2, 3, 0]


def test_tracker_reidentifies_in_update_and_track(tmp_path):
    options = dict(config=write_config(tmp_path), cfg_options={"inference.reid.embedder": EMBEDDER})
    scene = [[make_object(0, RED, 0)]] * 10 + [[]] * 5 + [[make_object(0, RED, 3)]] * 10
    images = [make_frame(0, objects)[0].rgb() for objects in scene]

    def get_last_ids(**arguments):
        tracker = Tracker("red", **options, **arguments)
        *_, updated = [tracker.update(image) for image in images]
        *_, tracked = tracker.track(images)
        return updated.ids.tolist() + tracked.ids.tolist()

    assert get_last_ids(reid=False) == [1, 1]
    assert get_last_ids(reid=True) == get_last_ids(max_objects=1) == get_last_ids() == [0, 0]


@pytest.mark.parametrize(
    "arguments",
    [dict(max_objects=0), dict(max_objects=2.5), dict(max_objects=2, reid=False)],
)
def test_tracker_rejects_invalid_max_objects(arguments):
    with pytest.raises(InputError, match=f"max_objects={arguments['max_objects']}"):
        Tracker("cat", **arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [("similarity_thr", 2), ("delay", -1), ("gallery_size", 0), ("crops_per_frame", 0.5)],
)
def test_invalid_setting_is_named(name, value):
    with pytest.raises(InputError, match=f"{name}={value}"):
        ReIdentifier(EMBEDDER, **{name: value})
