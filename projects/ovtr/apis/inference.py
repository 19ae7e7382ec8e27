"""Building a model for tracking from a config and weights."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config

import ovtr.tracking  # noqa: F401  (registers the stages)
from ovtr.apis.configs import apply_options, load_config
from ovtr.checkpoints.description import validate_stored_config
from ovtr.checkpoints.weights import Weights, read_weights
from ovtr.errors import InputError
from ovtr.models.base import TrackingModel
from ovtr.models.building import catch_build_errors, prepare_for_tracking
from ovtr.models.detectors.base import Detector
from ovtr.models.text.base import TextEncoder


def init_model(
    config: str | Path | Config | None = None,
    checkpoint: str | Path | None = None,
    **options: Any,
) -> TrackingModel:
    """Build a model, load its weights and tune it for its device. The config becomes its `cfg`.

    Without `config`, the config in `checkpoint` is used. `options` go to `resolve_config`.
    """
    cfg, weights = resolve_config(config, checkpoint, **options)
    with catch_build_errors("the model"):
        model = MODELS.build(cfg.model)
    if weights is not None:
        model.load_weights(weights)
        _load_class_names(model, weights)
    model.cfg = cfg
    return prepare_for_tracking(model, cfg.inference)


def _load_class_names(model: TrackingModel, weights: Weights) -> None:
    """Make the checkpoint's classes the default vocabulary of `model`."""
    detector = getattr(model, "detector", model)
    encoder = getattr(detector, "text_encoder", None)
    if weights.info is not None and isinstance(encoder, TextEncoder):
        encoder.trained_names = tuple(weights.info.vocabulary)
    elif weights.info is None and isinstance(detector, Detector):
        detector.load_class_names(weights.path)


def resolve_config(
    config: str | Path | Config | None,
    checkpoint: str | Path | None,
    *,
    text_embeddings: str | Path | None = None,
    device: str | None = None,
    score_thr: float | None = None,
    size: int | str | None = None,
    precision: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> tuple[Config, Weights | None]:
    """Return the config with the user's options applied, and the weights of `checkpoint`."""
    cfg = (
        _load_inference_config(config) if isinstance(config, str | Path) else copy.deepcopy(config)
    )
    weights = None if checkpoint is None else read_weights(checkpoint)
    cfg = apply_options(read_stored_config(weights) if cfg is None else cfg, cfg_options)
    overrides = dict(device=device, score_thr=score_thr, size=size, precision=precision)
    cfg.merge_from_dict(dict(inference={k: v for k, v in overrides.items() if v is not None}))
    has_weights = weights is not None or cfg.model.get("weights")
    if not has_weights and (hint := cfg.inference.get("weights_help")):
        raise InputError(f"this config needs --checkpoint: {hint}")
    _resolve_embeddings(cfg, weights, text_embeddings)
    return cfg, weights


def read_stored_config(weights: Weights | None) -> Config:
    """Return the config stored in `weights`, completed with the current defaults."""
    if weights is None:
        raise InputError("config and checkpoint are both None; expected at least one")
    if weights.info is None:
        raise InputError(
            f"{weights.path} does not carry its config: pass --config, such as ovtr_r50_lvis"
        )
    validate_stored_config(
        dict(model=weights.info.model, inference=weights.info.inference), weights.path
    )
    defaults = _load_inference_config("_base_/default_runtime.py").inference
    inference = {**defaults, **weights.info.inference}
    return Config(dict(model=dict(weights.info.model, weights=None), inference=inference))


def _load_inference_config(config: str | Path) -> Config:
    return load_config(config, for_runner=False)


def _resolve_embeddings(cfg: Config, weights: Weights | None, path: str | Path | None) -> None:
    """Set the file of a model's embedding table: `path`, the checkpoint, or the config's file."""
    settings = cfg.model.get("text_encoder") or {}
    if "embeddings" not in settings:
        if path is not None:
            raise InputError("this model has a text encoder; leave out --text-embeddings")
    elif path is not None:
        settings["embeddings"] = str(path)
    elif weights is not None and weights.embeddings is not None:
        settings["embeddings"] = str(weights.path)
    elif not Path(settings["embeddings"] or "").is_file():
        hint = cfg.inference.get("weights_help") or "those that it was trained with"
        raise InputError(f"the checkpoint has no embeddings; pass --text-embeddings: {hint}")
