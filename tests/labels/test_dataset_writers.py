import json

import cv2
import numpy as np
import pytest
import yaml
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from squares import SIZE, get_red_box, measure_red_extent, read_lines, write_clip

from ovtr.labels.coco import CocoWriter
from ovtr.labels.jsonl import JsonLinesWriter
from ovtr.labels.tao import TaoWriter
from ovtr.labels.yolo import YoloWriter
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import read_image
from ovtr.video.reading import open_source
from ovtr.visualization.annotator import get_track_color
from ovtr.visualization.writers import FramesWriter, VideoWriter

CLASS_NAMES = [
    "never seen",
    "no",
    "犬: #1",
]  # YAML would read the last two as False and as a mapping
MASKS = np.zeros((2, SIZE[1], SIZE[0]), np.uint8)  # a disc with an island; the second is empty
cv2.circle(MASKS[0], (100, 60), 22, 1, -1)
MASKS[0, 70:90, 135:155] = 1


@pytest.fixture
def export(tmp_path):
    """Four frames: two key frames with two objects, a filled one, and an empty key frame."""

    def write_frames(writer_class, name, masks=False):
        source = open_source(write_clip(tmp_path / "clip.mp4", 4))
        rles = coco.encode(np.asfortranarray(MASKS.transpose(1, 2, 0)))
        rles = [dict(rle, counts=rle["counts"].decode()) for rle in rles]
        writer = writer_class(tmp_path / name, source, CLASS_NAMES)
        for frame in source:
            n = 2 * (frame.index < 3)
            boxes = np.array([get_red_box(frame.index), [8, 72, 40, 96]], np.float32)[:n]
            results = np.arange(n), boxes, np.ones(n), [CLASS_NAMES[2], "generated"][:n]
            options = dict(filled=frame.index == 1, rles=rles[:n] if masks else None)
            writer.write(frame, Tracks(frame.index, frame.time, *results, **options))
        writer.close()
        return writer.path

    return write_frames


def test_yolo_boxes_match_their_images(export, tmp_path):
    config = yaml.safe_load(export(YoloWriter, "data.yaml").read_text("utf-8"))
    assert config["names"] == dict(enumerate([*CLASS_NAMES, "generated"]))
    # CVAT requires images/SPLIT/NAME, and reads an image once for each split that lists it.
    assert (config["train"], config["val"]) == ("images/train", "images/val")
    stems = ["train/clip_000000", "val/clip_000002", "train/clip_000003"]
    images = [tmp_path / f"images/{stem}.jpg" for stem in stems]
    assert set(tmp_path.rglob("*.jpg")) == set(images)
    labels = [(tmp_path / f"labels/{stem}.txt").read_text() for stem in stems]
    (number, *box), _ = np.loadtxt(labels[1].splitlines())
    center, size = np.reshape(box, (2, 2)) * SIZE
    expected = measure_red_extent(read_image(images[1]))
    assert [*(center - size / 2), *(center + size / 2)] == pytest.approx(expected, abs=1)
    assert (number, labels[2]) == (2, "")


def test_yolo_polygons_cover_every_component_of_a_mask(export, tmp_path):
    export(YoloWriter, "data.yaml", masks=True)
    lines = (tmp_path / "labels/train/clip_000000.txt").read_text().splitlines()
    outline, box = (np.array(line.split()[1:], float).reshape(-1, 2) * SIZE for line in lines)
    (filled,) = coco.frPyObjects([outline.ravel().tolist()], *SIZE[::-1])
    assert coco.iou([filled], [coco.encode(np.asfortranarray(MASKS[0]))], [0]) > 0.93
    assert box.round().tolist() == [[8, 72], [40, 72], [40, 96], [8, 96]]


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_pycocotools_scores_the_coco_set_against_itself(export, tmp_path, iou_type):
    labels = COCO(export(CocoWriter, "x.coco.json", masks=iou_type == "segm"))
    assert [category["name"] for category in labels.cats.values()] == [*CLASS_NAMES, "generated"]
    assert [image["frame_index"] for image in labels.imgs.values()] == [0, 2, 3]
    results = [dict(each) for each in labels.anns.values() if each["category_id"] == 3]
    x, y, width, height = results[1]["bbox"]
    image = read_image(tmp_path / labels.imgs[results[1]["image_id"]]["file_name"])
    assert measure_red_extent(image) == pytest.approx([x, y, x + width, y + height], abs=1)
    if iou_type == "segm":
        assert (labels.annToMask(results[0]) == MASKS[0]).all() and results[0]["area"] == MASKS[
            0
        ].sum()
    scores = COCOeval(labels, labels.loadRes(results), iou_type)
    scores.params.catIds = [3]
    scores.evaluate(), scores.accumulate(), scores.summarize()
    assert scores.stats[0] == pytest.approx(1)


def test_track_files_hold_the_masks(export):
    line = read_lines(export(JsonLinesWriter, "t.jsonl", masks=True))[2]
    annotation = json.loads(export(TaoWriter, "t.json", masks=True).read_text())["annotations"][2]
    assert line["mask"] == annotation["segmentation"]
    assert (coco.decode(line["mask"]) == MASKS[0]).all()


@pytest.mark.parametrize(
    ("writer_class", "name"), [(VideoWriter, "v.mp4"), (FramesWriter, "{frame}.png")]
)
def test_masks_are_drawn_in_their_track_color(export, writer_class, name):
    path = export(writer_class, name, masks=True)
    rgb = next(iter(open_source(str(path).replace("{frame}", "000000")))).rgb()
    tinted = 0.55 * 110 + 0.45 * np.array(get_track_color(0))
    assert np.abs(rgb[[60, 80], [100, 145]] - tinted).max() < 8
    assert np.abs(rgb[[50, 86], [145, 120]] - 110.0).max() < 8


@pytest.mark.parametrize(
    ("writer_class", "name"), [(YoloWriter, "data.yaml"), (CocoWriter, "x.coco.json")]
)
def test_short_image_write_is_an_error_that_names_the_file(tmp_path, writer_class, name):
    resource = pytest.importorskip("resource")
    source = open_source(write_clip(tmp_path / "clip.mp4", 1))
    writer, limits = (
        writer_class(tmp_path / name, source),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    frame, tracks = next(iter(source)), Tracks(0, 0, np.zeros(0), np.zeros((0, 4)), np.zeros(0), [])
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match=r"clip_000000\.jpg"):
            writer.write(frame, tracks)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        writer.close()
    assert not list(tmp_path.rglob("*.jpg"))
