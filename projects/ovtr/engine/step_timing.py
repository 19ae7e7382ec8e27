"""Timing the phases of a training step."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper
from torch import Tensor

from ovtr.engine.hooks.stages import set_clip_length
from ovtr.engine.parameters import freeze_modules
from ovtr.errors import InputError
from ovtr.models.building import catch_build_errors
from ovtr.models.ops.devices import select_device
from ovtr.models.ovtr.criterion import OVTRCriterion
from ovtr.models.ovtr.instances import DecoderOutput, FrameOutputs, GroundTruth


@dataclass(frozen=True)
class StepTimes:
    """Seconds for one batch."""

    data: float  # loading, in one process
    step: float  # forward, backward and optimizer
    matcher_and_losses: float  # the criterion's forward and backward, included in `step`


def measure_step(
    cfg: Config,
    steps: int = 5,
    clip_length: int | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> StepTimes:
    """Return the mean times of `steps` steps of an OVTR config, after one warm-up step."""
    with catch_build_errors("the config"):
        model = MODELS.build(cfg.model)
        if not isinstance(criterion := getattr(model, "criterion", None), OVTRCriterion):
            raise InputError(
                f"cannot time model.criterion={type(criterion).__name__}; expected an OVTRCriterion"
            )
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
        model.to(select_device(None)).train().set_classes(dataset.metainfo)
        freeze_modules(model, cfg.get("frozen") or ())
        optim_wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    if clip_length is not None:
        set_clip_length(dataset, clip_length)
    timer, rows = _CriterionTimer(criterion, clock), []
    for _ in range(steps + 1):
        timer.seconds = 0.0
        start_time = timer.read_clock()
        indices = np.random.randint(len(dataset), size=cfg.train_dataloader.get("batch_size", 1))
        batch = pseudo_collate([dataset[int(index)] for index in indices])
        loaded_time = timer.read_clock()
        model.train_step(batch, optim_wrapper)
        step_seconds = timer.read_clock() - loaded_time - timer.seconds  # the timed pass is extra
        rows.append((loaded_time - start_time, step_seconds, timer.seconds))
    return StepTimes(*np.mean(rows[1:], 0).tolist())


class _CriterionTimer:
    """Before each call of the criterion, times its forward and backward pass on detached inputs."""

    def __init__(self, criterion: OVTRCriterion, clock: Callable[[], float]) -> None:
        self.clock, self.seconds = clock, 0.0
        criterion.register_forward_pre_hook(self._time_criterion)

    def read_clock(self) -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return self.clock()

    def _time_criterion(self, criterion: Any, inputs: tuple[FrameOutputs, GroundTruth]) -> None:
        outputs, targets = inputs
        layers = [_detach_fields(layer) for layer in outputs.layers]
        leaves: list[Tensor] = [x for y in layers for x in vars(y).values() if x.requires_grad]
        start_time = self.read_clock()
        losses, _ = criterion.forward(replace(outputs, layers=layers), targets)  # without hooks
        torch.autograd.grad(torch.cat(list(losses.values())).sum(), leaves, allow_unused=True)
        self.seconds += self.read_clock() - start_time


def _detach_fields(layer: DecoderOutput) -> DecoderOutput:
    fields = vars(layer).items()
    return DecoderOutput(**{k: v.detach().requires_grad_(v.requires_grad) for k, v in fields})
