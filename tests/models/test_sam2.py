"""Masks with SAM 2.1 tiny."""

import itertools
import json

import cv2
import numpy as np
import pytest
import torch
from pycocotools import mask as coco

from ovtr import InputError
from ovtr.structures.tracks import Tracks
from ovtr.tracking.masks.propagation import MaskStage
from ovtr.tracking.masks.segmenter import Sam2Masks
from ovtr.tracking.sampling import VideoInfo
from ovtr.video.reading import open_source


@pytest.fixture(scope="module")
def segmenter():
    segmenter = Sam2Masks()
    segmenter.sam.prepare_inference(torch.int8)
    return segmenter


def make_tracked_frame(frame, boxes):
    boxes = np.array(boxes, np.float32)
    ids, scores = np.arange(len(boxes)), np.ones(len(boxes))
    return frame, Tracks(frame.index, frame.time, ids, boxes, scores, ["thing"] * len(boxes))


def run_mask_stage(segmenter, tracked_frames):
    stage = MaskStage(segmenter, VideoInfo())
    outputs = [output for pair in tracked_frames for output in stage.push_frame(*pair)]
    return [*outputs, *stage.flush_frames()]


@pytest.mark.parametrize(("count", "images"), [(1, 1), (7, 1), (27, 2)])
def test_tiled_boxes_get_their_masks_from_few_encoder_calls(segmenter, monkeypatch, count, images):
    rgb, ground_truth = np.full((300, 420, 3), 120, np.uint8), np.zeros((count, 300, 420), np.uint8)
    for index, mask in enumerate(ground_truth):
        corner = np.array([10 + 58 * (index % 7), 10 + 70 * (index // 7)])
        triangle = np.delete([[0, 0], [44, 0], [44, 50], [0, 50]], index % 4, 0)
        rgb[cv2.fillPoly(mask, [corner + triangle], 1) > 0] = (240, 8 * index, 30)
    boxes = [(x, y, x + w, y + h) for x, y, w, h in map(cv2.boundingRect, ground_truth)]
    encoded, encode = [], segmenter.sam.encode_image
    monkeypatch.setattr(
        segmenter.sam, "encode_image", lambda rgb: encoded.append(rgb) or encode(rgb)
    )
    [(_, tracks)] = run_mask_stage(
        segmenter, [make_tracked_frame(next(iter(open_source(rgb))), boxes)]
    )
    ious = (tracks.masks & ground_truth).sum((1, 2)) / (tracks.masks | ground_truth).sum((1, 2))
    assert ious.min() > 0.75  # the box itself has 0.5
    assert len(encoded) == images
    assert all(image.size <= 512 * 512 * 3 for image in encoded)


def test_propagated_masks_match_labels(segmenter, shared):
    labels = json.loads((shared / "data/more_videos/annotations.json").read_text())
    images = {i["id"]: i["frame_index"] for i in labels["images"] if "flamingo" in i["file_name"]}
    ground_truth = {
        images[a["image_id"]]: a for a in labels["annotations"] if a["image_id"] in images
    }
    frames = itertools.islice(open_source(shared / "data/more_videos/flamingo.mp4"), 7)
    corners = {
        i: np.cumsum(np.reshape(a["bbox"], (2, 2)), 0).ravel() for i, a in ground_truth.items()
    }
    inputs = [make_tracked_frame(frame, [corners[frame.index]]) for frame in frames]
    outputs = run_mask_stage(segmenter, inputs)
    assert len(outputs) == 7
    for frame, tracks in outputs:
        assert coco.iou(tracks.rles, [ground_truth[frame.index]["segmentation"]], [0]).item() > 0.75


@pytest.mark.parametrize("setting", [dict(tile_sides=[200]), dict(tile_sides=[]), dict(rate=0)])
def test_invalid_setting_raises(setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))}=.* is invalid"):
        Sam2Masks(**setting)
