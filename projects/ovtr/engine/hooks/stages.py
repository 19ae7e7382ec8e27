"""Hooks that switch training stages. The stage depends only on the step, so runs can resume."""

import bisect
from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ovtr.engine.hooks.memory_check import check_batch_memory
from ovtr.engine.parameters import select_parameters, unwrap_model
from ovtr.errors import InputError


class StageHook(Hook):
    """Stage i + 1 starts at `milestones[i]`, a zero-based epoch or iteration."""

    def __init__(self, stages: Sequence[Any], milestones: Sequence[int], by_epoch: bool) -> None:
        if len(stages) != len(milestones) + 1 or list(milestones) != sorted(milestones):
            raise InputError(
                f"{type(self).__name__} has milestones={list(milestones)}; expected "
                f"{len(stages) - 1} ascending values for its {len(stages)} stages"
            )
        self.stages, self.milestones, self.by_epoch = stages, milestones, by_epoch
        self.stage_index: int | None = None

    def start_stage(self, runner: Runner, stage: Any) -> None:
        raise NotImplementedError

    def before_train_epoch(self, runner: Runner) -> None:
        index = bisect.bisect(self.milestones, runner.epoch if self.by_epoch else runner.iter)
        if index != self.stage_index:
            self.stage_index = index
            self.start_stage(runner, self.stages[index])

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.before_train_epoch(runner)


@HOOKS.register_module()
class ClipLengthHook(StageHook):
    """Sets each stage's clip length, and checks at startup that the longest fits in memory."""

    def __init__(
        self, lengths: Sequence[int], milestones: Sequence[int] = (), by_epoch: bool = True
    ) -> None:
        super().__init__(lengths, milestones, by_epoch)

    def before_train(self, runner: Runner) -> None:
        end = runner.max_epochs if self.by_epoch else runner.max_iters
        max_length = max(self.stages[: bisect.bisect_left(self.milestones, end) + 1])
        set_clip_length(runner.train_dataloader.dataset, max_length)
        check_batch_memory(runner, max_length)

    def start_stage(self, runner: Runner, stage: int) -> None:
        set_clip_length(runner.train_dataloader.dataset, stage)
        runner.logger.info(f"Clips have {stage} frames")


@HOOKS.register_module()
class StagedUnfreezingHook(StageHook):
    """Trains only `modules` before the milestone `until`, and then all that is not `frozen`."""

    def __init__(self, modules: Sequence[str], until: int = 1, by_epoch: bool = True) -> None:
        super().__init__([modules, ["*"]], [until], by_epoch)

    def before_train(self, runner: Runner) -> None:
        model = unwrap_model(runner)
        self.trainable = [p for p in model.parameters() if p.requires_grad]
        select_parameters(model, self.stages[0])  # validates the names in a resumed run too

    def start_stage(self, runner: Runner, stage: Sequence[str]) -> None:
        stage_parameters = set(select_parameters(unwrap_model(runner), stage))
        for parameter in self.trainable:
            parameter.requires_grad_(parameter in stage_parameters)
            if not parameter.requires_grad:
                parameter.grad = None
        count = sum(p.numel() for p in self.trainable if p.requires_grad)
        runner.logger.info(f"Training {count:,} parameters")


def set_clip_length(dataset: Any, length: int) -> None:
    """Set `clip_length` on `dataset`, also inside wrappers such as ConcatDataset."""
    wrapped = [value for name, value in vars(dataset).items() if name in ("dataset", "_dataset")]
    for child in vars(dataset).get("datasets", wrapped):
        set_clip_length(child, length)
    if hasattr(type(dataset), "clip_length"):
        dataset.clip_length = length
