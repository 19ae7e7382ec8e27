import json

import cv2
import pytest
import torch
from owl import read_street_frames

from ovtr.apis.configs import load_config
from ovtr.checkpoints.weights import read_weights
from ovtr.datasets.caches.calibration import CalibrationBatches
from ovtr.datasets.caches.candidates import project_boxes
from ovtr.engine.training import train_model
from ovtr.paths import WEIGHTS

CAR_BOX, PERSON_BOX = [0, 0, 317, 272], [343, 5, 149, 267]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """`ovtr_owlvit` on a data set of one image, whose boxes are model-labeled."""
    directory = tmp_path_factory.mktemp("images")
    cv2.imwrite(str(directory / "a.png"), read_street_frames(120)[0][..., ::-1])
    labels = dict(
        images=[dict(id=1, file_name="a.png")],
        annotations=[
            dict(image_id=1, category_id=7, bbox=CAR_BOX),
            dict(image_id=1, category_id=3, bbox=PERSON_BOX),
        ],
        categories=[dict(id=7, name="Car"), dict(id=3, name="person"), dict(id=9, name="zebra")],
    )
    (directory / "labels.json").write_text(json.dumps(labels))
    dataset = dict(ann_file=str(directory / "labels.json"), cache_dir=str(directory / "cache"))
    return load_config("ovtr_owlvit", {"train_dataloader.dataset": dataset})


def test_images_are_encoded_once_and_each_object_has_one_correct_box(config, monkeypatch):
    options = {k: v for k, v in config.train_dataloader.dataset.items() if k != "type"}
    table = CalibrationBatches(**options).table
    assert 4 <= table["correct"].sum() <= 8 < len(table["correct"])  # 2 objects in 4 views
    monkeypatch.setattr("ovtr.datasets.caches.feature_cache.encode_view", None)
    torch.testing.assert_close(CalibrationBatches(**options | dict(num_photos=5)).table, table)


def test_calibrator_config_updates_only_the_calibrator(config, tmp_path):
    dataset = {key: config.train_dataloader.dataset[key] for key in ("ann_file", "cache_dir")}
    options = {"train_dataloader.dataset": dataset, "train_cfg.max_iters": 2}
    options |= dict(log_level="ERROR", param_scheduler=None)
    trained = train_model(
        load_config("ovtr_owlvit_calibrator", options), tmp_path
    ).model.state_dict()
    initial = read_weights(WEIGHTS / "ovtr_owlvit.safetensors").tensors
    changed_keys = [key for key in trained if not trained[key].equal(initial[key].float())]
    assert {key.split(".layers")[0] for key in changed_keys} == {"detector.calibrator.mlp"}


def test_boxes_are_projected_into_a_mirrored_crop():
    window = torch.tensor([100.0, 0, 20, 80])
    boxes, visible_ratios = project_boxes(torch.tensor([[10.0, 20, 30, 60]]), window)
    torch.testing.assert_close(boxes, torch.tensor([[0.875, 0.25, 1, 0.75]]))
    torch.testing.assert_close(visible_ratios, torch.tensor([0.5]))
