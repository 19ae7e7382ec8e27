"""A tiny GOVTracker with random weights."""

import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope

from ovtr.apis.configs import load_config


def build_component(settings, registry=MODELS):
    with DefaultScope.overwrite_default_scope("mmdet"):
        return registry.build(settings)


def load_tiny_config(stage, options=None):
    return load_config(f"govtracker/shapes_stage{stage}.py", options)


def build_tiny_model(stage=1, options=None):
    torch.manual_seed(0)
    return build_component(dict(load_tiny_config(stage, options).model, weights="random"))


def build_tiny_batch(model, stage, size=2):
    """Return the keyword arguments of `model.loss`."""
    dataset = build_component(load_tiny_config(stage).train_dataloader.dataset, DATASETS)
    model.set_classes(dataset.metainfo)
    return model.data_preprocessor(pseudo_collate([dataset[i] for i in range(size)]), True)
