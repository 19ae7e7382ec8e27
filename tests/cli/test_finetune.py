"""The procedure of docs/finetune.md, and labels that cannot be used."""

import json
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import torch
import yaml
from owl import generate_noise, load_model, read_street_frames
from squares import write_clip
from torchvision.ops import box_iou

from ovtr import Tracker
from ovtr.cli.main import main
from ovtr.datasets.caches.labeled_frames import count_unlabeled_images, read_frames, select_frames
from ovtr.labels.files import read_labels

QUICK = ["--cfg-options", "train_dataloader.dataset.views=6"]


def write_cvat_export(directory):
    """Write the first box of each YOLO file as "CVAT for images 1.1" does, under a new name."""
    root = ElementTree.Element("annotations")
    ElementTree.SubElement(root, "version").text = "1.1"
    for index, image_path in enumerate(sorted(directory.glob("images/*/*.jpg"))):
        height, width = cv2.imread(str(image_path)).shape[:2]
        size = dict(width=str(width), height=str(height))
        name = image_path.relative_to(directory / "images")
        image = ElementTree.SubElement(root, "image", size, id=str(index), name=name.name)
        row = np.loadtxt(directory / "labels" / name.with_suffix(".txt"), ndmin=2)[0, 1:]
        corners = np.r_[row[:2] - row[2:] / 2, row[:2] + row[2:] / 2] * ([width, height] * 2)
        box = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, corners), strict=True))
        ElementTree.SubElement(image, "box", box, label="Unit_7")
    ElementTree.ElementTree(root).write(directory / "annotations.xml")
    return directory / "annotations.xml"


def test_export_correct_finetune_and_track(tmp_path, capsys):
    video, out = str(tmp_path / "street.mp4"), str(tmp_path / "my.safetensors")
    write_clip(tmp_path / "street.mp4", read_street_frames(120, 121, 122))
    tracks = ["--tracks", str(tmp_path / "set/data.yaml"), "--rate", "all"]
    assert main(["track", video, "--texts", "person", *tracks]) == 0
    assert yaml.safe_load((tmp_path / "set/data.yaml").read_text())["names"] == {0: "person"}
    assert main(["finetune", str(write_cvat_export(tmp_path / "set")), "--out", out, *QUICK]) == 0
    assert "Learned unit 7 from 3 frames" in capsys.readouterr().out

    later_frame, other_frame = read_street_frames(124, 235)
    tuned = Tracker(checkpoint=out, device="cpu")
    tuned_tracks, person = (
        tuned.update(later_frame),
        Tracker("person", model=tuned.model).update(later_frame),
    )
    assert list(tuned_tracks.names) == ["unit 7"]
    assert box_iou(*map(torch.tensor, (tuned_tracks.boxes, person.boxes))).max() > 0.7
    assert len(Tracker(model=tuned.model).update(other_frame)) == 0
    before = Tracker("person", model=load_model("ovtr_owlvit")).update(later_frame)
    np.testing.assert_array_equal(person.scores, before.scores)


def write_labels(directory, boxes, size=(64, 48), name="{}.png"):
    for index in range(3):
        cv2.imwrite(str(directory / f"{index}.png"), generate_noise(48, 64))
    images = [dict(id=i, file_name=name.format(i), width=size[0], height=size[1]) for i in range(3)]
    annotations = [dict(id=i, image_id=i, category_id=1, bbox=box) for i, box in enumerate(boxes)]
    labels = dict(images=images, annotations=annotations, categories=[dict(id=1, name="part")])
    (directory / "labels.json").write_text(json.dumps(labels))
    return str(directory / "labels.json")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (dict(boxes=[]), "no boxes"),
        (dict(boxes=[[1, 1, 20, 20]] * 2), '3 boxes, and "part" has 2'),
        (dict(boxes=[[1, 1, 20, 20]] * 3, size=(128, 96)), "its labels are for 128 x 96"),
        (dict(boxes=[[70, 1, 20, 20]] * 3), "a box outside"),
        (dict(boxes=[[1, 1, 20, 20]] * 3, name="gone{}.png"), "gone0.png"),
    ],
)
def test_unusable_labels_get_one_line(tmp_path, capsys, labels, cause):
    out = tmp_path / "my.safetensors"
    assert main(["finetune", write_labels(tmp_path, **labels), "--out", str(out)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not out.exists()


def test_only_the_labeled_frames_of_a_video_are_read(tmp_path):
    write_clip(tmp_path / "clip.mp4", [np.full((48, 64, 3), 20 * i, np.uint8) for i in range(9)])
    (tmp_path / "gt").mkdir()
    (tmp_path / "gt/labels.txt").write_text("part\n")
    (tmp_path / "gt/gt.txt").write_text("".join(f"{n},1,5,5,20,20,1,1,1\n" for n in (2, 5, 8)))
    labels = read_labels(tmp_path)
    frames = list(read_frames(labels, select_frames(labels, 40), tmp_path, ["part"]))
    assert [round(frame.rgb.mean() / 20) for frame in frames] == [1, 4, 7]
    assert [frame.labels.tolist() for frame in frames] == [[0]] * 3


@pytest.mark.parametrize(
    ("image_count", "expected"), [(5, ([0, 1, 2, 3, 4], 0)), (20, ([0, 1, 2], 17))]
)
def test_coco_images_without_boxes_are_background_only_as_a_minority(
    tmp_path, image_count, expected
):
    path = Path(write_labels(tmp_path, [[1, 1, 20, 20]] * 3))
    content = json.loads(path.read_text())
    content["images"] += [dict(id=i, file_name=f"{i}.png") for i in range(3, image_count)]
    path.write_text(json.dumps(content))
    labels = read_labels(path)
    assert (select_frames(labels, 40), count_unlabeled_images(labels)) == expected


def test_yolo_images_are_background_only_with_an_empty_label_file(tmp_path):
    (tmp_path / "classes.txt").write_text("part\n")
    for index in range(9):
        cv2.imwrite(str(tmp_path / f"{index}.png"), generate_noise(48, 64))
    for index, text in enumerate(["0 0.5 0.5 0.2 0.2", "", ""]):
        (tmp_path / f"{index}.txt").write_text(text)
    labels = read_labels(tmp_path)
    assert (select_frames(labels, 40), count_unlabeled_images(labels)) == ([0, 1, 2], 6)
