import numpy as np
import pytest
import torch
from blobs import build_blob_model, collect_ids, draw_blobs, track_images
from PIL import Image

from ovtr import Tracker
from ovtr.structures.key_frame import WHOLE
from ovtr.tracking.merging import is_covered
from ovtr.tracking.zoom import subdivide_window

HD = (1280, 720)


def generate_moving_images(boxes, frames):
    return [np.add(boxes, [2 * frame, 0, 2 * frame, 0]) for frame in range(frames)]


def get_tile_views(model, since=0):
    return [window for frame, window in model.detector.views if window != WHOLE and frame >= since]


@pytest.mark.parametrize("size", [(1920, 1080), (1080, 1920), (6000, 600), (900, 900)])
def test_any_small_box_lies_whole_in_some_tile(size):
    corners = torch.rand(500, 2, generator=torch.Generator().manual_seed(0)) * 0.9
    windows = subdivide_window(WHOLE, size, 290**2)
    assert is_covered(torch.cat([corners, corners + 0.1], 1), windows).all()
    assert len(windows) == (2 if size == (6000, 600) else 4)


def test_small_objects_are_reported_in_every_frame_and_only_their_tiles_are_revisited():
    truth = generate_moving_images(
        [[100, 100, 122, 122], [160, 200, 182, 222], [700, 300, 800, 450]], 75
    )
    images, model = [draw_blobs(boxes, HD) for boxes in truth], build_blob_model()
    results = track_images(model, images)
    assert collect_ids(results) == [0, 1, 2]
    for tracks, boxes in zip(results, truth, strict=True):
        np.testing.assert_allclose(tracks.boxes[tracks.boxes[:, 0].argsort()], boxes, atol=8)
    later = get_tile_views(model, since=1)
    assert len(later) <= 15 and sum(window[:2] != (0, 0) for window in later) <= 1
    assert collect_ids(track_images(build_blob_model(zoom=None), images[:13])) == [0]


def test_a_track_outside_the_views_is_unobserved_and_not_missed():
    model = build_blob_model(look_ahead=None, zoom=dict(type="Zoom", tiles_per_second=1))
    results = track_images(
        model, (draw_blobs([200 - n, 100, 222 - n, 122], HD, pan=n) for n in range(50))
    )
    assert [tracks.ids.tolist() for tracks in results] == [[0]] * 50
    assert len(get_tile_views(model, since=1)) <= 2


def test_few_tiles_are_encoded_where_zoom_detects_nothing():
    model = build_blob_model()
    track_images(
        model, (draw_blobs(box, HD) for box in generate_moving_images([300, 200, 500, 500], 100))
    )
    assert len(get_tile_views(model, since=1)) <= 2


def test_a_photograph_is_covered_whole_and_nothing_is_counted_twice(tmp_path):
    small = [[x, y, x + 24, y + 24] for x in range(40, 2500, 233) for y in range(30, 500, 171)]
    Image.fromarray(draw_blobs([*small, [1200, 700, 1400, 900]], (2560, 1440))).save(
        tmp_path / "a.bmp"
    )
    [tracks] = Tracker("blob", model=build_blob_model()).track(tmp_path / "a.bmp")
    assert len(tracks) == len(small) + 1
