"""The base class of all models: weights and settings, which a `TrackingSession` runs."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ovtr.errors import InputError
from ovtr.models.checkpointed import CheckpointedModel
from ovtr.models.text.base import Prompts
from ovtr.structures.track_state import TrackState
from ovtr.structures.vocabulary import Vocabulary

Part = dict[str, Any]  # the config of a registered module
Clip = Tensor | Sequence[np.ndarray]  # [T, 3, H, W] BGR as mmdet packs it, or [H, W, 3] RGB each


class TrackingModel(CheckpointedModel):
    """A model that detects and tracks in one network implements `embed`, `encode` and `step`.

    Args:
        texts: The texts to track if the caller gives none, as under mmdet's `inference_mot`.
        reset_at_cuts: End every track at a hard cut.
        scheduler: Selects key frames adaptively. Without it, they are evenly spaced.
        look_ahead: Revises the tracks of a file with later frames. Without it, output is causal.
        clip_boxes: Clip the output boxes to the frame.
        weights: The initial weights, as in `CheckpointedModel`.
    """

    needs_thumbnails = False  # of every frame, for optical flow and change detection

    def __init__(
        self,
        data_preprocessor: Part | None = None,
        init_cfg: Part | None = None,
        texts: str | Sequence[str] | None = None,
        reset_at_cuts: bool = False,
        scheduler: Part | None = None,
        look_ahead: Part | None = None,
        clip_boxes: bool = True,
        weights: str | None = None,
    ) -> None:
        super().__init__(data_preprocessor, init_cfg, weights)
        self.texts, self.reset_at_cuts, self.clip_boxes = texts, reset_at_cuts, clip_boxes
        self.dataset_meta = dict(classes=list(Vocabulary.parse(texts).names) if texts else [])
        self.scheduler: Any = MODELS.build(scheduler) if scheduler else None
        self.look_ahead: Any = MODELS.build(look_ahead) if look_ahead else None
        self.sample_predictor: Any = None  # built by the first `predict`

    def embed(self, vocabulary: Vocabulary | None) -> Prompts | None:
        """Encode `vocabulary` once. Raises `InputError` for texts that the model cannot take."""
        raise NotImplementedError

    def encode(self, images: Tensor, prompts: Any) -> Sequence[Any]:
        """Return the input of `step` for each of the [B, 3, H, W] `images`. It uses no state."""
        raise NotImplementedError

    def step(self, encoded: Any, prompts: Any, state: TrackState) -> InstanceData:
        """Advance `state` by one key frame, and return the tracks that are visible in it.

        They have the `instances_id`, `bboxes`, `scores`, `labels` and `names` of `TrackInstances`.
        """
        raise NotImplementedError

    def loss(self, inputs: Any, data_samples: Any) -> dict[str, Tensor]:
        raise InputError(f"{type(self).__name__} has no model.criterion, so it cannot be trained")

    def predict(
        self, inputs: Sequence[Clip], data_samples: list[TrackDataSample]
    ) -> list[TrackDataSample]:
        """mmdet's entry point: set `pred_track_instances` of every frame in `data_samples`."""
        if self.sample_predictor is None:
            self.sample_predictor = MODELS.build(dict(type="SamplePredictor"))
        for clip, sample in zip(inputs, data_samples, strict=True):
            self.sample_predictor.predict_sample(self, clip, sample)
        return data_samples

    @property
    def inference(self) -> Mapping[str, Any]:
        """The `inference` section of the config that `init_model` or mmdet stored as `cfg`."""
        return getattr(self, "cfg", {}).get("inference", {})

    @property
    def device(self) -> torch.device:
        return torch.device(self.data_preprocessor.device)

    @property
    def batch_size(self) -> int:
        """The number of key frames that are encoded at once. Only a GPU gains from several."""
        return 8 if self.device.type == "cuda" else 1

    @property
    def score_thr(self) -> float:
        """The score that an object needs to be tracked."""
        return self.tracker.birth_thr

    def set_score_thr(self, threshold: float) -> None:
        self.tracker.set_score_thr(threshold)

    def set_size(self, size: int | None) -> None:
        """Set the short side of the network's input in pixels. None keeps each frame's size."""
        self.data_preprocessor.size = size

    def with_score_thr(self, threshold: float) -> Self:
        """Return a model that shares this model's weights, and has `threshold` as `score_thr`."""
        model = copy.copy(self)
        # nn.Module keeps its submodules in dictionaries, which a shallow copy would share.
        model.__dict__.update({k: v.copy() for k, v in vars(self).items() if isinstance(v, dict)})
        model.sample_predictor = None
        if hasattr(self, "tracker"):
            model.tracker = copy.deepcopy(self.tracker)
        model.set_score_thr(threshold)
        return model

    def tune_for_inference(self, dtype: torch.dtype) -> None:
        """Fold and cast the weights for inference in `dtype`, in place."""
        prepare_submodules(self, dtype)


def prepare_submodules(root: nn.Module, dtype: torch.dtype) -> None:
    """Call `prepare_inference(dtype)` on every submodule of `root` that defines it."""
    for module in list(root.eval().modules()):
        if prepare_inference := getattr(module, "prepare_inference", None):
            prepare_inference(dtype)
