import json
import os
import subprocess
import sys

import pytest
from label_files import CASES, build_perfect_tracks, write_json

from ovtr.cli.eval import build_text_encoder_config
from ovtr.cli.main import main

PAIR = [str(CASES / "14_base_novel_split" / name) for name in ("gt.json", "pred.json")]


def test_scores_are_printed_and_written(tmp_path, capsys):
    output_path = tmp_path / "new" / "scores.json"
    assert main(["eval", *PAIR, "--json", str(output_path), "--metrics", "teta", "hota"]) == 0
    scores, lines = json.loads(output_path.read_text()), capsys.readouterr().out.splitlines()
    official = json.loads((CASES / "14_base_novel_split/expected.json").read_text())
    assert list(scores) == [
        "all",
        "base",
        "novel",
        "per_class",
        "per_video",
        "per_source",
        "per_size",
    ]
    assert lines[0].split()[:6] == ["TETA", "LocA", "AssocA", "ClsA", "mgReA", "TRETA"]
    for line, (split, values) in zip(lines[1:], official["exact"].items(), strict=False):
        assert scores[split]["TETA"] == pytest.approx(values["TETA"])
        assert line.split()[:2] == [split, f"{values['TETA']:.2f}"]
    assert scores["all"]["FN"] == sum(values["FN"] for values in scores["per_class"].values())


def test_an_input_is_never_overwritten(tmp_path, capsys):
    results = write_json(tmp_path / "pred.json", "[]")
    assert main(["eval", PAIR[0], str(results), "--json", str(results)]) == 1
    assert "is an input" in capsys.readouterr().err and results.read_text() == "[]"


def test_swapped_arguments_are_reported(capsys):
    assert main(["eval", *reversed(PAIR)]) == 1
    assert "the labels come first" in capsys.readouterr().err


def test_exact_names_import_no_deep_learning_library(tmp_path):
    pair = build_perfect_tracks(
        [dict(id=1, name="dog", synset="dog.n.01")], [(1, ["Domestic dog"])]
    )
    files = [str(write_json(tmp_path / f"{i}.json", content)) for i, content in enumerate(pair)]
    code = f"""import sys; from ovtr.cli.main import main
assert main(["eval", *{files}, "--metrics", "TETA", "HOTA"]) == 0
assert not {{"torch", "mmdet", "mmengine"}} & set(sys.modules)"""
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    subprocess.run([sys.executable, "-c", code], check=True, env=env)


def test_text_encoder_names_map_to_configs():
    assert build_text_encoder_config("open_clip") == dict(type="OpenClipTextEncoder")
    assert build_text_encoder_config("open_clip:RN50:C:/w.pt") == dict(
        type="OpenClipTextEncoder", name="RN50", pretrained="C:/w.pt"
    )
    assert build_text_encoder_config("google/siglip")["type"] == "HubTextEncoder"
    assert build_text_encoder_config("none") is None


def write_case(directory, gt, results):
    paths = write_json(directory / "gt.json", gt), write_json(directory / "res/clip.json", results)
    return [str(path) for path in paths]


@pytest.mark.parametrize(
    "name", ["gt.json", "res/clip.json", "res/../res/clip.json", "other.json", "novel.txt"]
)
def test_json_never_replaces_labels_or_tracks(tmp_path, capsys, name):
    gt, results = build_perfect_tracks([dict(id=1, name="dog")], [(1, [1])])
    gt_path, _ = write_case(tmp_path, gt, results)
    write_json(tmp_path / "other.json", results)
    novel, target = write_json(tmp_path / "novel.txt", "dog"), tmp_path / name
    content = target.read_text()
    options = ["--novel", str(novel), "--json", str(target)]
    assert main(["eval", gt_path, str(tmp_path / "res"), *options]) == 1
    assert target.name in capsys.readouterr().err and target.read_text() == content


def test_scores_and_report_of_an_earlier_run_are_replaced(tmp_path):
    options = ["--json", str(tmp_path / "s.json"), "--report", str(tmp_path / "r.html")]
    for metric in ("TETA", "HOTA"):
        assert main(["eval", *PAIR, *options, "--metrics", metric]) == 0
        assert metric in json.loads((tmp_path / "s.json").read_text())["all"]
        assert f"<button>{metric}" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("other_names", "options", "expected"),
    [
        (None, [], 50),
        (None, ["--text-encoder", "open_clip"], 100),
        (["lorry"], [], 100),
        (["lorry"], ["--text-encoder", "none"], 50),
    ],
)
def test_unknown_name_matches_the_nearest_label_only_if_generated_or_requested(
    tmp_path, monkeypatch, other_names, options, expected
):
    monkeypatch.setattr(
        "ovtr.evaluation.names._find_nearest_categories", lambda names, categories, _: categories
    )
    categories = [dict(id=1, name="car", synonyms=["automobile"])]
    gt, results = build_perfect_tracks(categories, [(1, ["Automobile"]), (1, ["truck"])])
    results = [dict(record, other_names=other_names) for record in results]
    output_path = tmp_path / "scores.json"
    assert (
        main(["eval", *write_case(tmp_path, gt, results), *options, "--json", str(output_path)])
        == 0
    )
    assert json.loads(output_path.read_text())["all"]["ClsA"] == expected


@pytest.mark.parametrize("metric", ["TETA", "HOTA"])
@pytest.mark.parametrize(
    ("box_count", "message"), [(5001, "5,001 labeled and 5,001 predicted"), (2500, "overlapping")]
)
def test_oversized_frame_is_rejected(tmp_path, capsys, metric, box_count, message):
    gt, results = build_perfect_tracks([dict(id=1, name="dog")], [(1, [1])] * box_count)
    for record in gt["annotations"] + results:
        record["bbox"] = [0, 0, 50, 50]
    arguments = ["eval", *write_case(tmp_path, gt, results), "--metrics", metric]
    assert main(arguments) == 1 and message in capsys.readouterr().err
    assert main([*arguments, "--max-boxes", "10"]) == 0
