import json
import subprocess
import sys
from pathlib import Path

import pytest

from ovtr.evaluation.scoring import Scorer
from ovtr.evaluation.timing import time_teta
from ovtr.labels.files import read_labels, read_results

DATA = Path(__file__).parents[1] / "data" / "teta"


def score_case(directory, **options):
    labels = read_labels(directory / "gt.json")
    return Scorer(**options).score(labels, read_results(directory / "pred.json", labels))


def assert_official(scores, expected):
    assert scores["per_class"].keys() == expected["per_class"].keys()
    for name, official in expected["per_class"].items():
        official.pop("counts", None)
        actual = {key: scores["per_class"][name][key] for key in official}
        assert actual == pytest.approx(official, abs=1e-8), name
    for split, official in expected["exact"].items():
        if official is None:
            assert scores[split] is None
        else:
            actual = {key: scores[split][key] for key in official}
            assert actual == pytest.approx(official, abs=1e-8), split


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("cases/*/expected*.json")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_equals_the_official_evaluator(path):
    expected = json.loads(path.read_text())
    options = dict(vote="voted" in path.name, max_boxes=expected["max_detections"] or None)
    assert_official(score_case(path.parent, **options), expected)


def test_equals_the_official_evaluator_on_180_000_boxes(tmp_path):
    subprocess.run([sys.executable, DATA / "make_large.py", tmp_path, "--scale", "0.1"], check=True)
    scores = score_case(tmp_path)
    assert_official(scores, json.loads((DATA / "expected_scale_0.1.json").read_text()))
    assert all(
        values["mgReA"] == values["ClsA"] for values in scores["per_class"].values()
    )  # no parents


def test_timing_reports_both_times_and_their_ratio():
    case = DATA / "cases" / "19_random_medium"
    times = time_teta(case / "gt.json", case / "pred.json")
    assert times["ratio"] == times["teta"] / times["json_load"] > 0
