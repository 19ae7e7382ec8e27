import json

import numpy as np
import pytest
import squares
from mot_sequences import write_mot_sequence

from ovtr.benchmark import peers, quality
from ovtr.benchmark.scenes import Scene, write_scene
from ovtr.cli.main import main


def run_benchmark(directory, *arguments):
    assert main(["benchmark", *map(str, arguments), f"--json={directory / 'tables.json'}"]) == 0
    return list(json.loads((directory / "tables.json").read_text()).values())


def test_every_tracker_tracks_the_balls_and_the_score_is_that_of_the_command(tmp_path, monkeypatch):
    for _, grid in peers.PEERS.values():
        for name, values in grid.items():
            monkeypatch.setitem(grid, name, values[:2])
    video = write_scene(tmp_path, Scene(320, 180, words=3, objects=2), frames=25)
    rows, [details] = run_benchmark(tmp_path, tmp_path)
    scores = {row[""]: row["many"] for row in rows}
    assert len(scores) == len(quality.VARIANTS) + 1 + len(peers.PEERS)
    assert min(scores.values()) > 60
    assert details["HOTA"] == scores["default"]

    results = tmp_path / "results" / "scene.json"
    assert main(["track", str(video), "--texts=ball", f"--tracks={results}"]) == 0
    scoring = ["eval", str(tmp_path / "annotations.json"), str(results), "--metrics=HOTA"]
    assert main([*scoring, f"--json={tmp_path / 'scores.json'}"]) == 0
    official = json.loads((tmp_path / "scores.json").read_text())["all"]["HOTA"]
    assert details["HOTA"] == pytest.approx(official, abs=0.1)


def test_single_class_names_are_scored_on_photographs(tmp_path, shared):
    labels = json.loads((shared / "data/images/val.json").read_text())
    # In a single image, one false class moves the rate by more than a point.
    images = sorted(labels["images"][:20], key=lambda image: -len(image["neg_category_ids"]))[:4]
    image_ids = {image["id"] for image in images}
    boxes = [box for box in labels["annotations"] if box["image_id"] in image_ids]
    for image in images:
        image["file_name"] = str(shared / "data/images" / image["file_name"])
    path = tmp_path / "photos.json"
    path.write_text(json.dumps(labels | dict(images=images, annotations=boxes)))
    words, recall = run_benchmark(tmp_path, "--photos", path)
    assert [(row["scores"], row["objects"]) for row in words] == [
        ("calibrated", len(boxes)),
        ("raw", len(boxes)),
    ]
    assert words[0]["absent words"] == sum(len(image["neg_category_ids"]) for image in images)
    assert words[0]["with a track, %"] < 5 and words[0]["missed, %"] < 100
    assert recall[0]["all, %"] > 0


def test_mot_sequences_are_scored_as_the_commands_score_them(tmp_path):
    sequence = write_mot_sequence(tmp_path / "set" / "walk", seed=3)
    [rows] = run_benchmark(tmp_path, tmp_path / "set")
    scores = {row[""]: row["HOTA"] for row in rows}
    assert list(scores) == ["default", "causal: no look-ahead", *peers.PEERS]
    assert min(scores.values()) > 30 and all(row["ms a frame"] > 0 for row in rows)

    video, results = tmp_path / "walk.mp4", tmp_path / "results" / "walk.txt"
    squares.write_clip(video, [np.zeros((180, 320, 3), np.uint8)] * 60, fps=10)
    options = ["--config=by_detection/public_queries", "--texts=pedestrian", f"--tracks={results}"]
    path_option = f"model.detector.path={sequence / 'det/det.txt'}"
    assert main(["track", str(video), *options, "--cfg-options", path_option]) == 0
    scoring = ["eval", str(sequence), str(results), "--metrics=HOTA"]
    assert main([*scoring, f"--json={tmp_path / 'scores.json'}"]) == 0
    expected = json.loads((tmp_path / "scores.json").read_text())["all"]["HOTA"]
    assert scores["default"] == pytest.approx(expected, abs=0.5)


def test_tuning_finds_the_best_settings_and_tries_each_once():
    tried = []

    def score(settings):
        tried.append(tuple(settings.values()))
        return -abs(settings["a"] - 3) - abs(settings["b"] - settings["a"]) / 2

    assert peers.tune_settings(dict(b=(1, 2, 3), a=(1, 2, 3, 4)), score) == dict(b=3, a=3)
    assert len(tried) == len(set(tried))
