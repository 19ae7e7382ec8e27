"""Stand-in weights for the paper's model, and the official code's outputs with them."""

import atexit
import functools
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from data.ovtr import standin
from mmdet.registry import MODELS
from mmengine.registry import DefaultScope

import ovtr.models  # noqa: F401
from ovtr.apis.configs import load_config
from ovtr.checkpoints.weights import read_weights

DATA = Path(__file__).parent / "data" / "ovtr"


@functools.cache
def load_golden(name):
    return dict(np.load(DATA / f"golden_{name}.npz"))


def load_golden_frames():
    return np.load(DATA / "clip.npz")["frames"]


@functools.cache
def write_standin_files(manifest="full"):
    """The checkpoint, the text embeddings and the image embeddings, as the authors save them."""
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory)
    salt = str(np.load(DATA / "clip.npz")["salt"])
    checkpoint = standin.write_files(DATA / f"manifest_{manifest}.json", directory, salt)
    return checkpoint, directory / standin.TEXT_FILE, directory / standin.IMAGE_FILE


def build_model(config, **options):
    """A model with random weights. Keys of `options` are paths in `model`, with `__` for dots."""
    options = dict(
        text_encoder__embeddings=str(write_standin_files()[1]),
        data_preprocessor__size=None,
        **options,
    )
    cfg = load_config(config, {f"model.{k.replace('__', '.')}": v for k, v in options.items()})
    with DefaultScope.overwrite_default_scope("mmdet"):
        return MODELS.build(cfg.model)


def build_standin_model(config="ovtr_r50_lvis", **options):
    model = build_model(config, **options)
    model.load_weights(read_weights(write_standin_files()[0]))
    return model


def get_golden_settings(name):
    return json.loads(str(load_golden(name)["settings"]))


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(
        torch.as_tensor(actual).detach().cpu(), expected, atol=tolerance, rtol=0
    )
