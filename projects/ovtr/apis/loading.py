"""Loading the model of a `Tracker`. Options are validated before PyTorch is imported."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ovtr.apis.configs import (
    DEFAULT_GENERATIVE_CONFIG,
    DEFAULT_TEXT_CONFIG,
    apply_options,
    find_config,
    load_config,
)
from ovtr.checkpoints.downloads import is_url
from ovtr.errors import InputError

if TYPE_CHECKING:
    from ovtr.models.base import TrackingModel


def load_model(
    shared_model: "TrackingModel | None", options: Mapping[str, Any], has_texts: bool
) -> "TrackingModel":
    """Return `shared_model`, or a new model. `options` are the user's arguments of `init_model`."""
    _validate_options(shared_model, options)
    if shared_model is not None:
        return shared_model.with_score_thr(options["score_thr"]) if options else shared_model
    from ovtr.apis.inference import init_model

    default_config = DEFAULT_TEXT_CONFIG if has_texts else DEFAULT_GENERATIVE_CONFIG
    return init_model(**{"config": None if "checkpoint" in options else default_config, **options})


def load_inference_settings(
    shared_model: "TrackingModel | None", options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the config's `inference` with `options` applied, for tracking without a model."""
    _validate_options(shared_model, options)
    if shared_model is not None:
        return dict(shared_model.inference)
    config = load_config(options.get("config", DEFAULT_TEXT_CONFIG), for_runner=False)
    inference = apply_options(config, options.get("cfg_options")).inference.to_dict()
    return inference | {key: options[key] for key in ("device", "precision") if key in options}


def _validate_options(shared_model: "TrackingModel | None", options: Mapping[str, Any]) -> None:
    if shared_model is not None and (conflicts := sorted(options.keys() - {"score_thr"})):
        raise InputError(f"a shared model is already configured; leave out {', '.join(conflicts)}")
    if not 0 <= options.get("score_thr", 0) <= 1:
        raise InputError(f"score_thr={options['score_thr']} must be from 0 to 1")
    if "config" in options:
        find_config(options["config"])
    for key in ("checkpoint", "text_embeddings"):
        if key in options and not (is_url(options[key]) or Path(options[key]).is_file()):
            raise InputError(f"{key}={options[key]} is not a file")
    size = str(options.get("size", "original"))
    if size != "original" and not (size.isdecimal() and 32 <= int(size) <= 4096):
        raise InputError(f"size={size} must be from 32 to 4096 pixels, or original")
