"""The interface and construction of the stages that follow the model, such as masks."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import torch
from mmdet.registry import MODELS

from ovtr.models.base import prepare_submodules
from ovtr.models.building import catch_build_errors
from ovtr.models.ops.devices import select_dtype
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame

TrackedFrame = tuple[Frame, Tracks]

# By key of `inference`.
DEFAULT_TYPES = dict(reid="ReIdentifier", masks="Sam2Masks", follower="Sam2Follower")


class Stage(Protocol):
    """The state of one stage in one video. It returns every frame once, in order."""

    def push_frame(self, frame: Frame, tracks: Tracks) -> Iterable[TrackedFrame]:
        """Take the next frame, and return those that this stage has finished."""

    def flush_frames(self) -> Iterable[TrackedFrame]:
        """Return the frames that are still buffered at the end of the video."""


def build_stage_module(key: str, inference: Mapping[str, Any], device: torch.device) -> Any:
    """Build the module that `inference[key]` configures, or the default one, on `device`."""
    settings = inference[key] if isinstance(inference.get(key), Mapping) else {}
    with catch_build_errors(f"inference.{key}"):
        module = MODELS.build({"type": DEFAULT_TYPES[key], **settings})
    prepare_submodules(module.to(device), select_dtype(inference.get("precision", "fp32"), device))
    return module


def get_max_buffered_frames(size: tuple[int, int]) -> int:
    """Return how many frames of `size` (width, height) a stage may buffer between key frames."""
    return min(60, 250_000_000 // math.prod(size))
