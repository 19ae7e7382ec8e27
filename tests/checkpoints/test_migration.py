"""Checkpoints as release 0.1.0 described and named them, filled with random numbers."""

import json
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS
from safetensors.torch import save_file

from ovtr.apis.configs import load_config
from ovtr.apis.inference import read_stored_config
from ovtr.checkpoints.description import to_plain_data
from ovtr.checkpoints.embedding_file import Embeddings, read_embeddings
from ovtr.checkpoints.migration import migrate_config, migrate_tensors
from ovtr.checkpoints.weights import read_weights
from ovtr.paths import CONFIGS, WEIGHTS

RELEASED = json.loads((Path(__file__).parents[1] / "data/released_checkpoints.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_checkpoint_loads_alone_and_under_current_config(tmp_path, name):
    old = {key: torch.rand(shape) for key, shape in RELEASED[name]["shapes"].items()}
    old = {key: tensor.round() if "token" in key else tensor for key, tensor in old.items()}
    save_file(old, tmp_path / "old.safetensors", dict(ovtr=json.dumps(RELEASED[name]["ovtr"])))
    weights = read_weights(tmp_path / "old.safetensors")
    for cfg in (read_stored_config(weights), load_config(name)):
        model = MODELS.build(cfg.model)
        model.load_weights(weights)
        model.require_weights()
        key = next(key for key in weights.tensors if key.endswith("layers.0.weight"))
        assert model.state_dict()[key].equal(weights.tensors[key])


def test_a_released_embedding_file_names_current_encoder(tmp_path):
    path = tmp_path / "old.safetensors"
    tensors, about = Embeddings(
        path, ("a",), torch.ones(1, 4), None, dict(type="OwlWords")
    ).to_file_content()
    load_config("ovtr_owlvit")
    save_file(tensors, path, about)
    assert read_embeddings(path).encoder == dict(type="OwlViTTextEncoder")


def test_renamed_arguments_keep_their_values():
    old = [dict(type="Calibrator", num_rivals=5), dict(type="NameChecker", coinage_cost=2)]
    assert migrate_config(old) == [
        dict(type="Calibrator", num_background=5),
        dict(type="NameChecker", nonword_cost=2),
    ]


def test_track_queries_become_the_affinity_tracker_with_their_common_settings():
    tracker = dict(type="TrackQueries", embed_dims=48, head={}, birth_thr=0.4, doubt=0.1)
    look_ahead = dict(type="LookAhead", contrast=0.0, delay=2)
    assert migrate_config([tracker, look_ahead]) == [
        dict(type="AffinityTracker", birth_thr=0.4),
        dict(type="LookAhead", delay=2),
    ]
    names = ("tracker.encoder.content.0.weight", "tracker.head.box_mlp.bias", "detector.weight")
    shipped = read_weights(WEIGHTS / "affinity_tracker.safetensors").tensors
    assert migrate_tensors(dict.fromkeys(names, torch.ones(1))).keys() == {*shipped, names[2]}


def test_current_files_pass_unchanged():
    for path in CONFIGS.glob("*.py"):
        model = to_plain_data(load_config(path).model)
        assert migrate_config(model) == model, path
    for path in WEIGHTS.glob("*.safetensors"):
        tensors = read_weights(path).tensors
        assert migrate_tensors(tensors).keys() == tensors.keys()
