import csv
import json
import zipfile

import numpy as np
import pytest
from squares import read_lines, write_clip

from ovtr.labels.track_files import TRACK_FORMATS
from ovtr.structures.tracks import Tracks
from ovtr.video.reading import open_source

BOXES = np.array([[10.25, 20.5, 30.75, 60], [100, 5, 150, 45]], np.float32)
NAMES = ["=cmd|' /c calc'!a1", 'café, "犬"']


@pytest.fixture
def export(tmp_path):
    """Writes an empty frame, then two frames of two tracks. The first track changes its name."""

    def write_frames(name):
        path, ids, scores = tmp_path / name, np.array([0, 4]), np.array([0.123456, 1], np.float32)
        path.parent.mkdir(parents=True, exist_ok=True)
        writer = TRACK_FORMATS[path.suffix](path, open_source(write_clip(tmp_path / "clip.mp4", 3)))
        writer.write(None, Tracks(0, 0.0, ids[:0], BOXES[:0], scores[:0], []))
        writer.write(None, Tracks(1, 0.04, ids, BOXES, scores, ["dog", NAMES[1]], filled=True))
        writer.write(None, Tracks(2, 0.08, ids, BOXES, scores, NAMES, [{}, {"cat": 0.25}]))
        writer.close()
        return path

    return write_frames


def test_json_lines(export):
    filled, _, plain, named = read_lines(export("t.jsonl"))
    box = [10.25, 20.5, 30.75, 60]
    assert plain == dict(frame=2, time=0.08, id=0, name=NAMES[0], score=0.123456, box=box)
    assert filled["filled"] is True
    assert (named["name"], named["other_names"]) == (NAMES[1], {"cat": 0.25})


def test_csv_keeps_names_as_text(export):
    with export("t.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows[2:]] == ["'" + NAMES[0], NAMES[1]]
    assert " ".join(rows[0].values()) == "1 0.04 0 dog 0.123456 10.25 20.5 30.75 60.0 1"
    assert rows[2]["filled"] == "0"


def test_trackeval_reads_mot_text_as_results_and_the_cvat_archive_as_labels(export, tmp_path):
    from trackeval.datasets import MotChallenge2DBox

    export("results/ours/data/clip.txt")
    with zipfile.ZipFile(export("t.zip")) as archive:
        archive.extractall(tmp_path / "labels/clip")
    settings = dict(GT_FOLDER=str(tmp_path / "labels"), TRACKERS_FOLDER=str(tmp_path / "results"))
    settings.update(SEQ_INFO={"clip": 3}, SKIP_SPLIT_FOL=True, PRINT_CONFIG=False)
    data = MotChallenge2DBox(settings).get_raw_seq_data("ours", "clip")
    for side in ("gt", "tracker"):
        assert [ids.tolist() for ids in data[f"{side}_ids"]] == [[], [1, 5], [1, 5]]
        assert data[f"{side}_dets"][1][0].tolist() == [10.25, 20.5, 20.5, 39.5]
    assert data["tracker_confidences"][1].tolist() == [0.123456, 1]
    labels = (tmp_path / "labels/clip/gt/labels.txt").read_text(encoding="utf-8").splitlines()
    assert [labels[number - 1] for number in data["gt_classes"][1]] == NAMES
    assert data["gt_extras"][1]["zero_marked"].tolist() == [1, 1]


def test_trackeval_reads_the_tao_document(export, tmp_path):
    from trackeval.datasets import TAO

    document = json.loads(export("labels/clip.json").read_text())
    (tmp_path / "results/ours/data").mkdir(parents=True)
    (tmp_path / "results/ours/data/r.json").write_text(json.dumps(document["annotations"]))
    settings = dict(GT_FOLDER=str(tmp_path / "labels"), TRACKERS_FOLDER=str(tmp_path / "results"))
    data = TAO(dict(settings, PRINT_CONFIG=False)).get_raw_seq_data("ours", "clip")
    assert [ids.tolist() for ids in data["tracker_ids"]] == [
        [0, 4],
        [0, 4],
        [],
    ]  # empty ones go last
    assert data["gt_dets"][0][0].tolist() == [10.25, 20.5, 20.5, 39.5]
    assert [image["frame_index"] for image in document["images"]] == [0, 1, 2]


def test_supervision_takes_tracks():
    import supervision

    tracks = Tracks(0, 0.0, np.array([0, 4]), BOXES, np.array([0.5, 1]), ["dog", "cat"])
    detections = tracks.to_supervision()
    cat = detections[detections["class_name"] == "cat"]
    assert (cat.tracker_id.tolist(), cat.area.tolist(), cat.confidence[0]) == ([4], [2000], 1)
    assert supervision.BoxAnnotator().annotate(np.zeros((96, 160, 3), np.uint8), detections).any()
    none = Tracks(0, 0.0, np.zeros(0, int), BOXES[:0], np.zeros(0), [])
    assert len(none.to_supervision()) == 0
