"""Boxes, labels and ids follow their pixels through every transform."""

import numpy as np
import pytest
from blocks import write_blocks
from mmengine.registry import DefaultScope

from ovtr.apis.configs import load_config
from ovtr.datasets.clips import split_clip
from ovtr.datasets.images.image_clips import ImageClips
from ovtr.datasets.transforms.motion import AffineMotion
from ovtr.datasets.transforms.occlusion import find_isolated_boxes

MOSAIC = dict(type="DynamicMosaic", prob=1, size=(192, 256), swap_prob=0.5, flip_prob=0.5)
UPRIGHT = dict(type="AffineMotion", max_rotation=0, max_shear=0)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    files = {n: write_blocks(tmp_path_factory.mktemp("blocks"), objects=n) for n in (4, 12)}

    def sample_clips(pipeline, count=25, length=4, objects=4):
        np.random.seed(0)
        with DefaultScope.overwrite_default_scope("mmdet"):
            dataset = ImageClips(
                files[objects], pipeline=pipeline, clip_length=length, serialize_data=False
            )
        return [split_clip(dataset[index % len(dataset)]) for index in range(count)]

    return sample_clips


def iter_objects(frame):
    return zip(
        frame["gt_bboxes"], frame["gt_bboxes_labels"], frame["gt_instances_ids"], strict=True
    )


def crop_box(frame, box):
    left, top, right, bottom = box.round().astype(int)
    return frame["img"][top:bottom, left:right]


def find_dominant_color(frame, box):
    pixels = crop_box(frame, box).reshape(-1, 3)
    colors, counts = np.unique(pixels[pixels[:, 0] == 250], axis=0, return_counts=True)
    return tuple(colors[counts.argmax()].tolist()), counts.max() / len(pixels)


@pytest.mark.parametrize(
    ("pipeline", "min_fill_ratio"),
    [
        ([dict(type="ClipFlip")], 1),
        ([MOSAIC], 0.6),
        ([UPRIGHT], 0.55),
        ([dict(type="AffineMotion")], 0.25),
        ([MOSAIC, dict(type="ClipFlip"), dict(type="AffineMotion")], 0.15),
    ],
)
def test_an_id_keeps_its_object_and_its_label(clips, pipeline, min_fill_ratio):
    for clip in clips(pipeline, count=12):
        colors_by_id = {}
        for frame in clip:
            assert len(set(frame["gt_instances_ids"])) == len(frame["gt_instances_ids"])
            for box, label, id_ in iter_objects(frame):
                color, fill_ratio = find_dominant_color(frame, box)
                assert fill_ratio >= min_fill_ratio
                assert colors_by_id.setdefault(id_, color) == color
                assert color[2] // 20 % 4 == label


@pytest.mark.parametrize(
    ("transform", "tolerance"), [(UPRIGHT, 0.8), (dict(type="AffineMotion"), 2.5)]
)
def test_a_warped_box_is_the_hull_of_its_pixels(clips, transform, tolerance):
    errors = []
    for frame in (frame for clip in clips([transform]) for frame in clip):
        for box, _, _ in iter_objects(frame):
            if box[:2].min() > 0 and (box[2:] < frame["img"].shape[1::-1]).all():
                is_object_color = (
                    np.abs(frame["img"].astype(int) - find_dominant_color(frame, box)[0]).max(2)
                    < 125
                )
                (left, top), (right, bottom) = (box[:2] - 2).clip(0), box[2:] + 2
                ys, xs = np.nonzero(is_object_color)
                is_inside = (xs >= left) & (xs < right) & (ys >= top) & (ys < bottom)
                hull = [
                    xs[is_inside].min(),
                    ys[is_inside].min(),
                    xs[is_inside].max() + 1,
                    ys[is_inside].max() + 1,
                ]
                errors.append(hull - box)
    assert np.abs(errors).max() < tolerance
    assert abs(np.mean(errors)) < 0.05


def test_mostly_visible_object_is_labeled(clips):
    for frame in (frame for clip in clips([dict(UPRIGHT, scale=(1, 1))]) for frame in clip):
        rows, counts = np.unique(frame["img"][frame["img"][..., 0] == 250, 2], return_counts=True)
        assert set(rows[counts > 0.4 * 24 * 24] // 20) <= set(frame["gt_instances_ids"])


def test_the_images_of_a_mosaic_move_against_each_other(clips):
    for first, second in clips([dict(MOSAIC, swap_prob=0, scale=(0.7, 0.7))], length=2):
        assert len(first["gt_bboxes"]) == len(second["gt_bboxes"]) == 16
        shifts = (second["gt_bboxes"] - first["gt_bboxes"])[:, :2].reshape(4, 4, 2).round()
        assert (shifts == shifts[:, :1]).all()
        assert np.abs(shifts.sum((0, 1))).max() <= 8 and np.abs(shifts).max() <= 64


def test_mosaic_is_skipped_above_max_boxes(clips):
    [clip] = clips([dict(MOSAIC, max_boxes=48)], count=1, objects=12)
    assert len(clip[0]["gt_bboxes"]) == 12


def test_only_erased_objects_lose_their_label(clips):
    erased_ids = set()
    for clip in clips([dict(type="RandomOcclusion", patches=(0, 0))], objects=12):
        for frame in clip:
            visible_ids = np.unique(frame["img"][frame["img"][..., 0] == 250, 2]) // 20
            assert visible_ids.tolist() == frame["gt_instances_ids"].tolist()
            assert len(visible_ids) == 11
            erased_ids |= set(range(12)) - set(visible_ids)
    assert len(erased_ids) == 12


def test_patches_differ_between_frames_and_keep_labels(clips):
    for first, second in clips([dict(type="RandomOcclusion")], length=2):
        assert (first["img"] != second["img"]).any()
        assert len(first["gt_bboxes"]) == 4


def test_box_that_covers_another_is_not_isolated():
    large, within, separate = [0, 0, 100, 100], [10, 10, 30, 30], [200, 0, 220, 20]
    assert find_isolated_boxes(np.array([large, within, separate], np.float32)).tolist() == [1, 2]


def test_frames_flip_together_where_a_class_is_crowded(clips):
    def count_differing_clips(crowd):
        sampled_clips = clips([dict(type="ClipFlip", crowd=crowd)], length=2, objects=12)
        return sum((first["img"] != second["img"]).any() for first, second in sampled_clips)

    assert count_differing_clips(crowd=2) == 0 < count_differing_clips(crowd=3)


@pytest.mark.parametrize(("length", "reach"), [(1, 0), (2, 0.1), (3, 0.25), (4, 0.4), (5, 0.55)])
def test_maximum_shift_grows_with_clip_length(length, reach):
    np.random.seed(0)
    spans = [np.abs(AffineMotion().sample_path(length)).max() for _ in range(200)]
    assert reach / 3 <= min(spans) and 0.95 * reach <= max(spans) <= reach


@pytest.mark.parametrize("base", ["lvis_clips", "lvis_detection"])
def test_the_benchmark_pipelines_keep_boxes_on_their_objects(clips, base):
    pipeline = load_config(f"_base_/datasets/{base}.py").train_pipeline[:-1]
    pipeline = [step for step in pipeline if step.type != "RandomOcclusion"]
    for clip in clips(pipeline, count=3, length=2 if base == "lvis_clips" else 1):
        assert len({frame["img"].shape for frame in clip}) == 1
        for frame in clip:
            assert all(
                (crop_box(frame, box)[..., 0] > 200).mean() > 0.2 for box in frame["gt_bboxes"]
            )
