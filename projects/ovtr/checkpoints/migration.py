"""Converts the configs and tensors of earlier releases to the present names and structure.

Every step leaves a current file unchanged, so files need no version number.
"""

import logging
import re
from collections.abc import Mapping
from typing import Any

from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from ovtr.paths import WEIGHTS

logger = logging.getLogger("ovtr")

Config = dict[str, Any]

TYPES = {
    "KindAssociation": "Association",
    "OwlDetector": "OwlViTDetector",
    "OwlObjects": "ObjectnessDetector",
    "OwlWords": "OwlViTTextEncoder",
    "PointingCriterion": "DetectorCriterion",
    "PointingLifeCycle": "TrackQueries",
    "TrackQueryCriterion": "DetectorCriterion",
}
# By the present type: each old argument's new name, or None if it was removed.
ARGUMENTS: dict[str, dict[str, str | None]] = {
    "Association": dict(kind_thr=None),
    "Calibrator": dict(num_rivals="num_background"),
    "LookAhead": dict(contrast=None, join_iou=None, keep_share=None),
    "NameChecker": dict(coinage_cost="nonword_cost"),
    "OwlViTDetector": dict(min_score=None),
}
# For `ovtr_owlvit`: each pattern in turn is replaced.
TENSORS = (
    (r"^encoder\.detector\.", "detector."),
    (r"^(encoder|decoder|head|updater)\.", r"tracker.\1."),
)
# The settings of `TrackQueries` that `AffinityTracker` has too, and the former's tensors.
TRACKER_SETTINGS = ("birth_thr", "tentative_share", "keep_share", "memory_seconds", "reads_image")
TRACK_QUERY_PREFIXES = tuple(
    f"tracker.{name}." for name in ("encoder", "decoder", "head", "updater")
)


def migrate_config(config: Any) -> Any:
    """Convert the stored config of a model, or of one of its modules."""
    if isinstance(config, list):
        return [migrate_config(item) for item in config]
    if not isinstance(config, Mapping):
        return config
    module = {key: migrate_config(value) for key, value in config.items()}
    if not isinstance(old_type := module.get("type"), str):
        return module
    module["type"] = TYPES.get(old_type, old_type)
    names = ARGUMENTS.get(module["type"], {})
    module = {new: value for old, value in module.items() if (new := names.get(old, old))}
    if module["type"] == "TrackQueries":
        return dict(type="AffinityTracker") | {
            k: module[k] for k in TRACKER_SETTINGS if k in module
        }
    if _has_module(module, "detector", "DeformableObjects"):
        return _migrate_deformable_objects(module)
    if module["type"] == "GOVTracker":  # only the paper's detector ever read these
        module = {k: v for k, v in module.items() if k not in ("nms_thr", "max_objects")}
    if _has_module(module, "encoder", "ProposalEncoder"):
        return _migrate_ovtr_owlvit(module)
    if _has_module(module, "association_head", "OwlLooks"):
        return _migrate_govtracker_owlvit(module)
    return module


def migrate_tensors(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert a stored state dict."""
    # The paper's model has one tensor `encoder.content`, where `ovtr_owlvit` had a network.
    if any(key.startswith("encoder.content.") for key in state):
        for pattern, replacement in TENSORS:
            state = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
        state = _migrate_calibrator(state)
    if any(key.startswith("tracker.encoder.content.") for key in state):
        logger.info("the checkpoint's TrackQueries are replaced by the shipped AffinityTracker")
        state = {k: v for k, v in state.items() if not k.startswith(TRACK_QUERY_PREFIXES)}
        state |= load_file(WEIGHTS / "affinity_tracker.safetensors")
    return state


def _migrate_calibrator(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Add the shipped objectness head, and zero weights for newer features: scores are the same."""
    prefix = "detector.calibrator"
    if f"{prefix}.rivals" not in state:
        return state
    shipped, key = load_file(WEIGHTS / "ovtr_owlvit.safetensors"), f"{prefix}.mlp.layers.0.weight"
    state[f"{prefix}.background_embeddings"] = state.pop(f"{prefix}.rivals")
    state[key] = F.pad(state[key], (0, shipped[key].shape[1] - state[key].shape[1]))
    return state | {k: v for k, v in shipped.items() if k.startswith(f"{prefix}.objectness.")}


def _has_module(model: Config, name: str, module_type: str) -> bool:
    return isinstance(model.get(name), dict) and model[name].get("type") == module_type


def _migrate_ovtr_owlvit(model: Config) -> Config:
    """Release 0.1.0 stored it as an OVTR whose encoder contained the detector."""
    inputs = dict(
        text_encoder=model.pop("text_encoder"), preprocessor=model.pop("data_preprocessor")
    )
    detector = model.pop("encoder")["detector"] | inputs
    model = {
        key: value for key, value in model.items() if key not in ("decoder", "head", "updater")
    }
    naming = dict(type="EvidenceNaming")
    return model | dict(type="TrackingByDetection", detector=detector, naming=naming)


def _migrate_govtracker_owlvit(model: Config) -> Config:
    """Its association head had no weights, and only scaled the detector's embeddings."""
    model["tracker"]["sharpness"] = model.pop("association_head").get("sharpness", 30.0)
    model["detector"]["preprocessor"] = model.pop("data_preprocessor")
    return model


def _migrate_deformable_objects(model: Config) -> Config:
    """Preprocessing and NMS moved from the model to its detector."""
    names = dict(data_preprocessor="preprocessor", nms_thr="nms_thr", max_objects="max_objects")
    model["detector"] |= {new: model.pop(old) for old, new in names.items() if old in model}
    return model
