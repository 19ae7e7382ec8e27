"""The mask stage, with a segmenter that thresholds colors."""

import numpy as np
import pytest
from color_stages import ColorMasks, compute_color_mask
from pycocotools import mask as coco
from squares import draw_scene, write_clip, write_config

from ovtr import InputError, Tracker
from ovtr.tracking.masks.rle import encode_window


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    options = {"inference.rate": 8, "inference.masks": dict(type="ColorMasks", rate=4)}
    config = write_config(tmp_path_factory.mktemp("config"))
    return Tracker("red", config=config, cfg_options=options).model


def compute_mask_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_window_encoding_equals_full_frame_encoding():
    rng = np.random.default_rng(0)
    for _ in range(300):
        height, width = rng.integers(1, 7, 2).tolist()
        top, left = rng.integers(height), rng.integers(width)
        shape = rng.integers(height - top) + 1, rng.integers(width - left) + 1
        window = rng.random(shape) < rng.choice([0, 0.5, 1])
        full_mask = np.zeros((height, width), np.uint8, order="F")
        full_mask[top : top + shape[0], left : left + shape[1]] = window
        expected = dict(size=[height, width], counts=coco.encode(full_mask)["counts"].decode())
        assert encode_window(window, left, top, (height, width)) == expected


def test_key_frame_masks_are_propagated_to_every_frame(model, tmp_path):
    # The green square is visible only between two segmented frames.
    frames = [draw_scene(index, green=index == 9) for index in range(25)]
    ColorMasks.call_count = 0
    results = list(Tracker("red, green", model=model).track(write_clip(tmp_path / "a.mp4", frames)))
    assert ColorMasks.call_count == 6
    assert [len(tracks.rles) for tracks in results] == [len(tracks) for tracks in results]
    assert results[9].masks.shape == (2, 96, 160)
    for tracks in results:
        assert compute_mask_iou(tracks.masks[0], compute_color_mask(draw_scene(tracks.frame))) > 0.8
    assert compute_mask_iou(results[9].masks.any(0), compute_color_mask(frames[9])) > 0.8


def test_flow_propagates_deformation_within_box(model, tmp_path):
    def draw_notched_square(index):
        rgb = np.full((96, 160, 3), 110, np.uint8)
        rgb[16:80, 40:104] = (250, 60, 60)
        rgb[16:60, 50 + 2 * index : 66 + 2 * index] = 40
        return rgb

    frames = [draw_notched_square(index) for index in range(7)]
    middle = list(Tracker("red", model=model).track(frames, fps=25))[3]
    assert compute_mask_iou(middle.masks[0], compute_color_mask(frames[3])) > 0.93
    assert compute_mask_iou(compute_color_mask(frames[0]), compute_color_mask(frames[3])) < 0.87


def test_update_and_to_supervision_return_masks(model):
    tracker = Tracker("red", model=model)
    tracks, empty_tracks = (
        tracker.update(draw_scene(3)),
        tracker.update(np.zeros_like(draw_scene(0))),
    )
    assert (
        compute_mask_iou(tracks.to_supervision().mask[0], compute_color_mask(draw_scene(3))) > 0.9
    )
    assert (empty_tracks.masks.shape, empty_tracks.masks.dtype, empty_tracks.rles) == (
        (0, 96, 160),
        bool,
        [],
    )
    assert len(empty_tracks.to_supervision()) == 0
    assert Tracker("red", model=model, masks=False).update(draw_scene(0)).masks is None


def test_frames_before_decode_error_have_masks(model, tmp_path):
    path = write_clip(tmp_path / "a.avi", 40, codec="mjpeg", pixels="yuvj420p")
    path.write_bytes(path.read_bytes()[:-8000])
    runs = {True: [], False: []}
    for masks, results in runs.items():
        with pytest.raises(InputError, match="near frame"):
            results.extend(Tracker("red", model=model, masks=masks).track(path))
    assert [len(tracks.rles) for tracks in runs[True]] == [len(tracks) for tracks in runs[False]]
