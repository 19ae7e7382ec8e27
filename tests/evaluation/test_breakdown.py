"""Scores by video, source and size, and comparisons, against scoring each subset separately."""

import json

import numpy as np
import pytest
from label_files import build_perfect_tracks, read_case, score_results, select_videos, write_json
from scipy import stats

from ovtr.cli.main import main
from ovtr.errors import InputError
from ovtr.evaluation.bootstrap import paired_bootstrap
from ovtr.evaluation.scoring import Scorer
from ovtr.labels.files import read_labels, read_results

BOTH_METRICS = dict(metrics=["TETA", "HOTA"])
ANIMALS = [dict(id=1, name="cat"), dict(id=2, name="dog")]


@pytest.fixture
def case():
    gt, results = read_case()
    return select_videos(gt, results, {video["id"] for video in gt["videos"][:6]})


def drop_box_count(scores):
    return {name: value for name, value in scores.items() if name != "boxes"}


def test_a_video_or_source_scores_as_it_would_alone(tmp_path, case):
    videos = case[0]["videos"]
    for index, video in enumerate(videos):
        video["name"] = f"val/{'AVA' if index < 2 else 'BDD'}/{index}"
    videos[5]["metadata"] = dict(dataset="AVA")
    scores = score_results(tmp_path, *case, **BOTH_METRICS)
    groups = [(scores["per_video"][video["name"]], [video]) for video in videos]
    groups += [(scores["per_source"]["AVA"], [*videos[:2], videos[5]])]
    for values, members in groups:
        gt, results = select_videos(*case, {video["id"] for video in members})
        separate_scores = score_results(tmp_path, gt, results, **BOTH_METRICS)
        assert drop_box_count(values) == pytest.approx(separate_scores["all"])
        assert values["boxes"] == len(gt["annotations"])


def test_unlabeled_videos_and_duplicate_names_are_listed(tmp_path):
    gt, results = build_perfect_tracks(ANIMALS, [(1, [1])])
    gt["videos"].append(dict(id=2, name="clip"))
    scores = score_results(tmp_path, gt, results)
    assert {name: values["TETA"] for name, values in scores["per_video"].items()} == {
        "clip #1": 100, "clip #2": None,
    }  # fmt: skip
    assert scores["per_source"] == {}


def test_errors_are_split_by_size(tmp_path):
    gt, results = build_perfect_tracks(ANIMALS, [(1, [1] * 4), (1, [2] * 4), (1, [1] * 4)])
    for box in gt["annotations"]:  # which shares its bbox with the result
        box["bbox"][2:] = [(20, 20), (50, 50), (99, 99)][box["track_id"]]
    results[-1]["track_id"] = results[-2]["track_id"] = 9
    sizes = score_results(tmp_path, gt, results[2:], **BOTH_METRICS, hota_by_size=True)["per_size"]
    rows = {
        size: [values[key] for key in ("LocA", "ClsA", "FN", "IDSW")]
        for size, values in sizes.items()
    }
    assert rows == dict(small=[50, 100, 2, 0], medium=[100, 0, 4, 0], large=[100, 100, 0, 1])
    assert (sizes["large"]["AssocA"], sizes["large"]["AssA"]) == (50, 50)


def test_a_bootstrap_sample_scores_as_a_file_with_repeated_videos(tmp_path, case):
    gt, results = case
    labels = read_labels(write_json(tmp_path / "gt.json", gt))
    pred = read_results(write_json(tmp_path / "pred.json", results), labels)
    weights = np.array([[2.0, 0, 1, 0, 0, 1]])
    sampled = {}
    for metric in Scorer(**BOTH_METRICS).evaluate_predictions(labels, pred).metrics:
        sampled |= {
            name: values[0]
            for name, values in metric.score_samples(weights).average_classes(1).items()
        }

    ids = [video["id"] for video in gt["videos"]]
    gt, results = select_videos(gt, results, {ids[0], ids[2], ids[5]})
    repeated_gt, repeated = select_videos(gt, results, {ids[0]})

    def copy_with_new_ids(entries):
        keys = ("id", "video_id", "image_id")
        return [
            entry | {key: entry[key] + 10**6 for key in keys if key in entry} for entry in entries
        ]

    gt |= {
        section: gt[section] + copy_with_new_ids(repeated_gt[section])
        for section in ("videos", "images", "annotations")
    }
    assert sampled == pytest.approx(
        score_results(tmp_path, gt, results + copy_with_new_ids(repeated), **BOTH_METRICS)["all"]
    )


def test_interval_equals_scipy_bootstrap():
    baseline, differences = np.random.default_rng(1).normal([[50], [1]], [[20], [3]], (2, 30))
    interval = paired_bootstrap(baseline + differences, baseline)
    expected = stats.bootstrap(
        [differences], np.mean, method="percentile", rng=0
    ).confidence_interval
    assert interval == pytest.approx((differences.mean(), *expected), abs=0.1)
    assert paired_bootstrap([3.0], [1.0]) == (2, None, None)


def test_compare_reports_significance(tmp_path, capsys):
    gt, results = read_case()
    paths = write_json(tmp_path / "gt.json", gt), write_json(tmp_path / "pred.json", results)
    first = gt["videos"][0]["id"]
    baselines = dict(no=[r for r in results if r["video_id"] != first], better=results[::2])
    for significance, baseline in baselines.items():
        flags = (
            "--compare",
            write_json(tmp_path / "base.json", baseline),
            "--json",
            tmp_path / "s.json",
        )
        assert main(["eval", *map(str, paths + flags)]) == 0
        [line] = (row for row in capsys.readouterr().out.splitlines() if row.startswith("TETA"))
        scores = json.loads((tmp_path / "s.json").read_text())
        values, separate_scores = (
            scores["comparison"]["all"]["TETA"],
            score_results(tmp_path / "x", gt, baseline),
        )
        assert values["difference"] == pytest.approx(
            scores["all"]["TETA"] - separate_scores["all"]["TETA"]
        )
        assert (
            values["low"] < values["difference"] < values["high"]
            and line.split()[-1] == significance
        )


@pytest.mark.parametrize("novel", [["Dog"], [2], "novel.txt"])
def test_novel_categories_are_configurable(tmp_path, monkeypatch, novel):
    monkeypatch.chdir(tmp_path)
    write_json(tmp_path / "novel.txt", "\ufeffdog\r\n")
    categories = [dict(ANIMALS[0], frequency="r"), ANIMALS[1]]
    pair = build_perfect_tracks(categories, [(1, [1]), (2, [7])])
    scores = score_results(tmp_path, *pair, novel=novel)
    assert (scores["base"]["ClsA"], scores["novel"]["ClsA"]) == (100, 0)
    with pytest.raises(InputError, match='novel category "dgo" is not in'):
        score_results(tmp_path, *pair, novel=["dgo"])


def test_zero_based_category_ids_raise(tmp_path):
    with pytest.raises(InputError, match="category_id 0"):
        score_results(tmp_path, *build_perfect_tracks(ANIMALS, [(1, [0]), (2, [1])]))
