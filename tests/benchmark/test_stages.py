import json

import pytest
from color_stages import compute_color_mask
from squares import draw_scene, get_red_box, write_clip, write_config

from ovtr.benchmark.masks import measure_masks
from ovtr.benchmark.single_object import measure_single_object_tracking
from ovtr.labels.masks import encode_mask


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """The red square is labeled on 9 frames, but has left on the last 4."""
    directory = tmp_path_factory.mktemp("labeled")
    frames = [draw_scene(i) if i < 5 else draw_scene(0) * 0 + 110 for i in range(9)]
    write_clip(directory / "a.mp4", frames)
    size = dict(width=160, height=96)
    boxes = [
        dict(id=i, image_id=i, track_id=1, category_id=1, bbox=[*get_red_box(i)[:2], 20, 20])
        | dict(segmentation=encode_mask(compute_color_mask(draw_scene(i))))
        for i in range(9)
    ]
    labels = dict(
        videos=[dict(id=1, name="a", **size)],
        images=[dict(id=i, video_id=1, frame_index=i, **size) for i in range(9)],
        categories=[dict(id=1, name="red")],
        annotations=boxes,
    )
    (directory / "annotations.json").write_text(json.dumps(labels))
    return directory


def test_single_object_iou_counts_miss_as_0_and_excludes_prompt(directory):
    options = {"inference.follower.type": "ColorFollower"}
    (_, [video]), (_, [mean]) = measure_single_object_tracking(directory, cfg_options=options)
    assert video["IoU"] == mean["over tracks"] == pytest.approx(4 / 8, abs=0.05)


def test_mask_iou_counts_miss_as_0(directory, tmp_path, monkeypatch):
    monkeypatch.setattr("ovtr.benchmark.masks.time_video_model", lambda *_: 60.0)
    options = {"inference.masks": dict(type="ColorMasks", rate=25)}
    tables = measure_masks(directory, config=write_config(tmp_path), cfg_options=options)
    (_, [video]), (_, clip) = tables
    assert video["mask IoU"] == pytest.approx(100 * 5 / 9, abs=5)
    assert [row["objects"] for row in clip] == [1, 1]
