"""Rendering a config's training clips, for visual inspection of its pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmdet.registry import DATASETS
from mmengine.config import Config
from PIL import Image

from ovtr.engine.hooks.stages import set_clip_length
from ovtr.errors import InputError
from ovtr.files import write_image
from ovtr.models.building import catch_build_errors
from ovtr.structures.tracks import Tracks
from ovtr.visualization.annotator import TrackAnnotator

PANEL_HEIGHT, SEPARATOR_WIDTH = 480, 8  # pixels


def write_clip_previews(cfg: Config, paths: Sequence[Path], clip_length: int | None) -> None:
    """Write one random clip to each of `paths`. `clip_length` defaults to the longest stage's."""
    if cfg.get("train_dataloader") is None:
        raise InputError(f"{cfg.filename} has no training data: train_dataloader is not set")
    with catch_build_errors("the dataset"):
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
    hooks = [*cfg.get("default_hooks", {}).values(), *cfg.get("custom_hooks", ())]
    lengths = [length for hook in hooks if hook for length in hook.get("lengths", ())]
    if clip_length is not None or lengths:
        set_clip_length(dataset, max(lengths) if clip_length is None else clip_length)
    np.random.seed(cfg.get("randomness", {}).get("seed"))
    for path, index in zip(paths, np.random.randint(len(dataset), size=len(paths)), strict=True):
        pixels = draw_clip(dataset[int(index)], dataset.metainfo["classes"])
        write_image(Image.fromarray(pixels), path)


def draw_clip(sample: dict[str, Any], classes: Sequence[str]) -> np.ndarray:
    """Return the annotated frames of `sample` side by side, as [PANEL_HEIGHT, W, 3] RGB."""
    if getattr(sample["inputs"], "ndim", 0) != 4:
        raise InputError("the dataset's samples contain no images; expected inputs [T, 3, H, W]")
    panels = []
    for image, frame in zip(sample["inputs"], sample["data_samples"], strict=True):
        height, width = image.shape[1:]
        size = round(width * PANEL_HEIGHT / height), PANEL_HEIGHT
        panel = cv2.resize(image.permute(1, 2, 0).numpy(), size, interpolation=cv2.INTER_AREA)
        objects = frame.gt_instances.numpy()
        names = [classes[label] for label in objects.labels]
        tracks = Tracks(0, 0.0, objects.instances_ids, objects.bboxes, np.ones(len(names)), names)
        TrackAnnotator().draw([panel], tracks, (width, height))
        panels += [panel, np.full((PANEL_HEIGHT, SEPARATOR_WIDTH, 3), 255, np.uint8)]
    return np.hstack(panels[:-1])
