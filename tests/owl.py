"""OWL-ViT for tests: the real model, loaded once, and tiny random ones in directories."""

import functools

import av
import numpy as np
import torch
from squares import BIKES

from ovtr.apis.inference import init_model
from ovtr.checkpoints.hub import load_pretrained

NAME = "google/owlvit-base-patch32"
TOWER = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=4, num_attention_heads=2)


@functools.cache
def load_model(config):
    return init_model(config, device="cpu")


@functools.cache
def read_street_frames(*indices):
    """Frames of the demo clip. 120 shows a car and a cyclist in traffic."""
    with av.open(BIKES) as file:
        frames = [frame for index, frame in enumerate(file.decode(video=0)) if index in indices]
    return [frame.to_ndarray(format="rgb24") for frame in frames]


def write_tiny(directory, model_class="OwlViT", patch_size=16, image_size=96, tokenizer=True):
    """Save a tiny random detector of transformers to `directory`, and return it."""
    import transformers

    torch.manual_seed(0)
    vision = dict(TOWER, patch_size=patch_size, image_size=image_size)
    config = getattr(transformers, f"{model_class}Config")(
        text_config=TOWER, vision_config=vision, projection_dim=32
    )
    model = getattr(transformers, f"{model_class}ForObjectDetection")(config).eval()
    for weight in [*model.class_head.parameters(), *model.box_head.parameters()]:
        torch.nn.init.normal_(weight, std=0.1)
    model.save_pretrained(directory)
    if tokenizer:
        load_pretrained(transformers.AutoTokenizer, NAME).save_pretrained(directory)
    return model


def generate_noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
