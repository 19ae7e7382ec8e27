"""The exported file under ONNX Runtime alone, against our own detector."""

import json
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch
from owl import generate_noise, load_model, read_street_frames

from ovtr.cli.main import main
from ovtr.models.layers.onnx_resizing import build_resize_graph
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.models.ops.onnx_engine import import_onnxruntime
from ovtr.structures.key_frame import View
from ovtr.structures.vocabulary import Vocabulary

TEXTS = "person, car, bicycle"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "detector.onnx"
    assert main(["export", "--texts", TEXTS, "--out", str(path)]) == 0
    return path, import_onnxruntime().InferenceSession(path)


@pytest.mark.parametrize("size", [(768, 448), (1536, 896), (512, 672)])
def test_exported_detections_match_the_detector(exported, size):
    """At sizes that need no cubic filter: int8 would amplify a pixel that rounds the other way."""
    detector, rgb = load_model("ovtr_owlvit").detector, cv2.resize(read_street_frames(120)[0], size)
    boxes, scores, labels = exported[1].run(["boxes", "scores", "labels"], {"image": rgb})
    with torch.no_grad():
        [expected] = detector([View(rgb)], detector.embed(Vocabulary.parse(TEXTS)))
    expected = expected[
        expected.scores.argsort(descending=True)[: int((expected.scores >= 0.1).sum())]
    ]
    assert scores[0] > 0.5 and labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(scores, expected.scores, atol=1e-3)
    np.testing.assert_allclose(boxes, expected.bboxes.numpy() * (size * 2), atol=0.1)


@pytest.mark.parametrize("shape", [(272, 640), (1079, 1921), (3001, 2203), (7, 900), (1, 1)])
def test_images_of_any_size_are_resized_as_in_tracking(shape):
    preprocessor, rgb = PatchPreprocessor(), generate_noise(*shape)
    opsets = [onnx.helper.make_opsetid("", 21)]
    model = onnx.helper.make_model(
        build_resize_graph(preprocessor), opset_imports=opsets, ir_version=10
    )
    session = import_onnxruntime().InferenceSession(model.SerializeToString())
    [resized], extent = session.run(None, {"image": rgb})
    errors = np.abs(resized.transpose(1, 2, 0) - preprocessor.resize_frame(rgb))
    assert errors.max() <= 2 and errors.mean() < 0.5 and tuple(extent) == shape[::-1] * 2


def test_exported_file_is_self_contained(exported):
    path, session = exported
    onnx.checker.check_model(path)
    assert [file.name for file in path.parent.iterdir()] == [path.name]
    assert json.loads(session.get_modelmeta().custom_metadata_map["names"]) == TEXTS.split(", ")
    assert b"site-packages" not in path.read_bytes()
    boxes, scores, _ = session.run(None, {"image": np.zeros((5, 900, 3), np.uint8)})
    assert boxes.shape == (len(scores), 4) and not (scores > 0.5).any()


def test_int8_export_without_onnxruntime_names_the_package(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["export", "--texts=dog", f"--out={tmp_path / 'detector.onnx'}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "needs onnxruntime" in line and "--precision fp32" in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs class names"),
        (["--texts=dog", "--out=weights.pth"], "end in .onnx"),
        (["--texts=red car"], "pass its noun"),
        (["--texts=dog", "--score-thr=7"], "from 0 to 1"),
    ],
)
def test_invalid_arguments_name_the_cause(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["export", *arguments]) == 1
    assert cause in capsys.readouterr().err and not any(tmp_path.iterdir())
