import json

import cv2
import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

from ovtr.apis.configs import load_config
from ovtr.checkpoints.weights import read_weights
from ovtr.datasets.caches.nouns import choose_nouns, to_plain_name
from ovtr.datasets.caches.regions import assign_patch_targets
from ovtr.engine.training import train_model


def test_withheld_names_are_in_no_training_text():
    settings = load_config("govtracker_owlvit").train_dataloader.dataset.nouns
    nouns = choose_nouns(["hot dog"], **settings)
    text = " | ".join(["", *nouns.taught, ""])
    assert len(nouns.withheld) == 500
    assert [name for name in nouns.withheld if f" {name} " in text] == []
    assert {"hot dog", "person", "swan", "tree"} <= set(nouns.memory_names)
    assert not {"rapist", "german", "nude"} & set(nouns.memory_names + nouns.others)


def test_labels_become_plain_names():
    labels = ["Car_(automobile)", "cellular_telephone", "hot-air_balloon"]
    assert list(map(to_plain_name, labels)) == ["car", "cell phone", "hot air balloon"]


@pytest.mark.parametrize(("label", "is_part"), [("car", True), ("dining table", False)])
def test_objectness_is_for_whole_objects(label, is_part):
    names, texts = [label, "wheel", "kite"], torch.eye(3)
    boxes = [[0, 0, 0.5, 0.45], [0, 0, 0.5, 0.3], [0.1, 0.3, 0.2, 0.4], [0.7, 0.7, 0.9, 0.9]]
    patches = InstanceData(
        boxes=torch.tensor([*boxes, [0.6, 0, 0.7, 0.1]]),
        embeddings=torch.cat([texts[[0, 0, 1, 2]], torch.zeros(1, 3)]),
        features=torch.zeros(5, 1),
        shift=torch.full((5, 1), -0.5),
        scale=torch.full((5, 1), 20.0),
    )
    gt = InstanceData(bboxes=torch.tensor([[0, 0, 0.5, 0.5]]), labels=torch.tensor([0]))
    targets = assign_patch_targets(patches, gt, names, texts, torch.zeros(3))
    expected = [0.9, 0.6 * (0.6 / 0.9) ** 2, 0 if is_part else 0.8, 0.8, 0]
    assert targets.objectness.tolist() == pytest.approx(expected, abs=1e-3)
    assert targets.labels.tolist() == [0, -1, 1, 2, -1]


def test_owlvit_config_trains_on_a_coco_directory(tmp_path):
    image = np.full((96, 512, 3), 230, np.uint8)
    cv2.circle(image, (200, 48), 40, (0, 120, 255), -1)
    cv2.imwrite(str(tmp_path / "a.png"), image)
    content = dict(
        images=[dict(id=1, file_name="a.png", width=512, height=96)],
        annotations=[dict(image_id=1, category_id=1, bbox=[160, 8, 80, 80])],
        categories=[dict(id=1, name="Orange_Ball")],
    )
    (tmp_path / "labels.json").write_text(json.dumps(content))
    dataset = dict(
        ann_file=str(tmp_path / "labels.json"),
        cache=str(tmp_path / "cache"),
        nouns=dict(memory_size=40, others=60, withheld=5, compounds=20),
    )
    options = {
        "model.generator.memory_size": 40,
        "model.weights": "ovtr_owlvit.safetensors",
        "train_cfg.max_iters": 1,
    }
    cfg = load_config("govtracker_owlvit", options | {"train_dataloader.dataset": dataset})
    train_model(cfg, tmp_path / "run")
    tensors = read_weights(tmp_path / "run/iter_1.pth").tensors
    assert tensors["generator.keys"].norm(dim=1).tolist() == pytest.approx([1] * 40, abs=1e-2)
    assert tensors["generator.updates.up.0"].any()
    assert not any("generator.decoder" in key or "backbone" in key for key in tensors)
