import json

import numpy as np
import pytest
import torch
from by_detection import FRAME, build_model, write_detections
from squares import get_red_box, read_lines, write_clip

from ovtr import InputError, Tracker
from ovtr.cli.main import main
from ovtr.models.detectors.public import PublicDetections
from ovtr.structures.key_frame import KeyFrame
from ovtr.structures.vocabulary import Vocabulary

CATEGORIES = [dict(id=7, name="car_(automobile)"), dict(id=3, name="dog")]


def detect_boxes(detector, video="", frame=0, texts=None, window=(0, 0, 1, 1)):
    """Each box as its name, its corners in the view's pixels, and its score."""
    view = KeyFrame(frame, 0.0, rgb=FRAME, video=video).get_view(window)
    prompts = detector.embed(texts and Vocabulary.parse(texts))
    [detections] = detector([view], prompts)
    corners = (detections.bboxes * torch.tensor(view.rgb.shape[1::-1] * 2)).round().tolist()
    rows = zip(detections.labels, corners, detections.scores.tolist(), strict=True)
    return [(prompts.names[label], box, round(score, 3)) for label, box, score in rows]


def write_json(path, content):
    path.write_text(json.dumps(content))
    return str(path)


def test_the_command_tracks_the_boxes_of_a_det_txt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip("a.mp4", 6)
    write_detections(tmp_path / "det.txt", [[[*get_red_box(i)[:2], 20, 20, 0.9]] for i in range(6)])
    line = "track a.mp4 --config by_detection/public_queries --texts box --tracks t.jsonl"
    assert main([*line.split(), "--cfg-options", "model.detector.path=det.txt"]) == 0
    records = read_lines("t.jsonl")
    assert [(r["frame"], r["id"], r["name"]) for r in records] == [(i, 0, "box") for i in range(6)]
    assert (
        np.abs(np.array([r["box"] for r in records]) - list(map(get_red_box, range(6)))).max() < 2
    )


def test_the_default_config_takes_another_detector(tmp_path):
    detector = write_detections(
        tmp_path / "d.txt", [[[*get_red_box(i)[:2], 20, 20, 0.9]] for i in range(12)]
    )
    options = {"model.detector": dict(detector, _delete_=True)}
    frames = Tracker("box", cfg_options=options).track(write_clip(tmp_path / "a.mp4", 12))
    assert [(tracks.ids.tolist(), tracks.names) for tracks in frames] == [([0], ["box"])] * 12


def test_directory_of_sequences_is_keyed_by_name_and_frame(tmp_path):
    write_detections(tmp_path / "MOT17-02/det/det.txt", [[], [[10, 20, 30, 40, 0.8]]])
    write_detections(tmp_path / "MOT17-04/det/det.txt", [[[1, 2, 3, 4, 0.7]]])
    detector = PublicDetections(tmp_path)
    assert detect_boxes(detector, "MOT17-02", 0) == detect_boxes(detector, "MOT17-04", 9) == []
    assert detect_boxes(detector, "train/MOT17-02", 1) == [("object", [10, 20, 40, 60], 0.8)]
    assert detect_boxes(detector, "MOT17-04", 0, "person") == [("person", [1, 2, 4, 6], 0.7)]
    with pytest.raises(InputError, match='no videos named "MOT17-05"'):
        detect_boxes(detector, "MOT17-05")
    with pytest.raises(InputError, match="names no classes"):
        detect_boxes(detector, texts="person, car")


def test_a_tile_gets_the_boxes_that_it_shows(tmp_path):
    write_detections(tmp_path / "d.txt", [[[100, 60, 10, 10, 0.9], [0, 0, 10, 10, 0.9]]])
    detections = detect_boxes(PublicDetections(tmp_path / "d.txt"), window=(0.5, 0.5, 1, 1))
    assert detections == [("object", [20, 12, 30, 22], 0.9)]


def test_spreadsheet_file_with_classes_and_logits(tmp_path, caplog):
    rows = ["1;-1;1,5;2;3;4;-0,4;1;-1;-1", "1;-1;9;9;3;4;3,1;2;-1;-1"]
    (tmp_path / "d.txt").write_bytes("\r\n".join(rows).encode("utf-8-sig"))
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    detector = PublicDetections(tmp_path / "d.txt")
    assert [(name, score) for name, _, score in detect_boxes(detector)] == [
        ("cat", 0.401),
        ("dog", 0.957),
    ]
    assert detect_boxes(detector, texts="dog") == [("dog", [9, 9, 12, 13], 0.957)]
    assert "taken as logits" in caplog.text


def test_tao_results_with_their_labels_or_in_one_document(tmp_path):
    videos = [dict(id=1, name="val/BDD/a"), dict(id=2, name="val/BDD/b")]
    images = [dict(id=50, video_id=1, frame_index=30), dict(id=60, video_id=2, frame_index=30)]
    labels = dict(videos=videos, images=images, categories=CATEGORIES, annotations=[])
    results = [dict(image_id=60, category_id=7, bbox=[1, 2, 3, 4], score=0.6)]
    results += [dict(image_id=50, category_id=3, bbox=[5, 6, 7, 8], score=0.4)]
    path, ann_file = (
        write_json(tmp_path / "r.json", results),
        write_json(tmp_path / "l.json", labels),
    )
    document = write_json(tmp_path / "whole.json", dict(labels, annotations=results))
    for detector in (PublicDetections(path, ann_file), PublicDetections(document)):
        assert detect_boxes(detector, "b", 30) == [("car", [1, 2, 4, 6], 0.6)]
        assert detect_boxes(detector, "val/BDD/a", 30, "dog") == [("dog", [5, 6, 12, 14], 0.4)]
        assert detect_boxes(detector, "a", 30, "car") == detect_boxes(detector, "a", 0) == []
    with pytest.raises(InputError, match=r"set model\.detector\.ann_file"):
        PublicDetections(path)
    with pytest.raises(InputError, match="record 1 has a category that"):
        PublicDetections(
            write_json(tmp_path / "x.json", [dict(results[0], category_id=9)]), ann_file
        )


def test_coco_images_are_the_frames_of_their_directory(tmp_path):
    images = [dict(id=n, file_name=f"cam/{n}.jpg") for n in (10, 2, 1)]
    results = [dict(image_id=10, category_id=3, bbox=[1, 2, 3, 4], score=0.6)]
    content = dict(images=images, categories=CATEGORIES, annotations=results)
    detector = PublicDetections(write_json(tmp_path / "r.json", content))
    assert [len(detect_boxes(detector, "cam", frame)) for frame in range(3)] == [0, 0, 1]


def test_unknown_words_can_be_skipped(tmp_path, caplog):
    detector = write_detections(tmp_path / "d.txt", [[[1, 2, 30, 40, 0.9, 1]]])
    model = build_model(dict(detector, classes=["dog"], skip_unknown_words=True), "queries")
    assert Tracker("camel, dog", model=model).update(FRAME).labels.tolist() == [1]
    assert "no class for: camel" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "holds no detections"), ("0,-1,1,2,3,4,1", "counts from 1"), ("1,-1,1,2", "column 5")],
)
def test_invalid_file_is_rejected(tmp_path, text, cause):
    (tmp_path / "d.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        PublicDetections(tmp_path / "d.txt")


def test_boxes_beyond_the_frame_are_rejected(tmp_path):
    write_detections(tmp_path / "d.txt", [[[400, 300, 40, 90, 0.9]]])
    with pytest.raises(InputError, match="another size or video"):
        detect_boxes(PublicDetections(tmp_path / "d.txt"))
