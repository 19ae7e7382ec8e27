"""Extends `Runner.resume` to moved directories, changed schedules and the data order."""

import re
import warnings
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from mmengine.dataset import InfiniteSampler
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner, set_random_seed
from torch.optim import Optimizer

from ovtr.checkpoints.tensor_files import read_torch_file
from ovtr.checkpoints.weights import Weights
from ovtr.engine.hooks.saving import build_checkpoint_info, describe_schedule
from ovtr.errors import InputError


def find_latest_checkpoint(work_dir: str | Path) -> Path | None:
    """Return the last checkpoint in `work_dir`, even if that was moved or its run was killed."""
    directory = Path(work_dir)
    marker = directory / "last_checkpoint"
    marked_path = Path(marker.read_text().strip() if marker.is_file() else "")
    for path in (directory / marked_path.name, marked_path):
        if path.is_file():
            return path
    path_by_step = {
        int(match[1]): path
        for path in directory.glob("*.pth")
        if (match := re.fullmatch(r"(?:epoch|iter)_(\d+)", path.stem))
    }
    return path_by_step[max(path_by_step)] if path_by_step else None


def check_resumable(runner: Runner, weights: Weights) -> None:
    """Raise `InputError` unless `weights` have an optimizer state and this run's classes."""
    hint = f"to load only its weights, use --cfg-options load_from={weights.path}"
    if weights.info is None or "optimizer" not in read_torch_file(weights.path):
        raise InputError(f"cannot resume {weights.path}: it has no ovtr training state; {hint}")
    if weights.info.vocabulary != build_checkpoint_info(runner).vocabulary:
        raise InputError(f"cannot resume {weights.path}: it was trained on other classes; {hint}")


def adapt_checkpoint(runner: Runner, checkpoint: dict[str, Any], weights: Weights) -> None:
    """Modify `checkpoint` in place, so that `Runner.resume` continues this config's schedule."""
    meta, optimizer = checkpoint["meta"], runner.optim_wrapper.optimizer
    saved_progress = meta.get("schedule"), meta["iter"]
    if isinstance(runner.train_loop, EpochBasedTrainLoop):  # the batch size may have changed
        meta["iter"] = meta["epoch"] * len(runner.train_dataloader)
    if not weights.tensors.keys() <= checkpoint["state_dict"].keys():
        # The optimizer state is indexed by parameter position, which a migration changes.
        runner.logger.warning("The checkpoint's keys were migrated, so the optimizer is reset")
        del checkpoint["optimizer"]
    elif _get_group_sizes(checkpoint["optimizer"]) != _get_group_sizes(optimizer.state_dict()):
        _insert_frozen_parameters(checkpoint["optimizer"], optimizer, weights.path)
    elif saved_progress == (describe_schedule(runner), meta["iter"]):
        return
    checkpoint.pop("param_schedulers", None)
    _replay_schedule(runner, meta["iter"])
    if saved := checkpoint.get("optimizer"):
        saved_groups = [*saved["param_groups"], saved.get("base_param_settings", {})]
        for old_group, group in zip(saved_groups, runner.optim_wrapper.param_groups, strict=False):
            old_group.update((key, value) for key, value in group.items() if key != "params")


def _get_group_sizes(optimizer_state: dict[str, Any]) -> list[int]:
    return [len(group["params"]) for group in optimizer_state["param_groups"]]


def _insert_frozen_parameters(saved: dict[str, Any], optimizer: Optimizer, path: Path) -> None:
    """Reindex the optimizer state `saved` by release 0.2.0, which omits the frozen parameters."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    indices = [index for index, parameter in enumerate(parameters) if parameter.requires_grad]
    if (saved_count := sum(_get_group_sizes(saved))) != len(indices):
        raise InputError(
            f"cannot resume {path}: its optimizer has {saved_count} parameters, "
            f"but this config trains {len(indices)}"
        )
    saved["state"] = {indices[index]: state for index, state in saved["state"].items()}
    saved["param_groups"] = optimizer.state_dict()["param_groups"]


def _replay_schedule(runner: Runner, step_count: int) -> None:
    is_epoch_based = isinstance(runner.train_loop, EpochBasedTrainLoop)
    with warnings.catch_warnings(action="ignore"):  # "scheduler.step() before optimizer.step()"
        for step in range(1, step_count + 1):
            is_epoch_end = is_epoch_based and step % len(runner.train_dataloader) == 0
            for scheduler in runner.param_schedulers or ():
                if is_epoch_end or not scheduler.by_epoch:
                    scheduler.step()


def restore_data_order(runner: Runner) -> None:
    """Reseed, and advance the sampler: mmengine would load and discard every earlier batch."""
    set_random_seed((runner.seed + runner.iter) % 2**32)
    loop, loader = runner.train_loop, runner.train_dataloader
    if isinstance(loop, IterBasedTrainLoop) and type(loader.sampler) is InfiniteSampler:
        sampler = InfiniteSampler(loader.dataset, loader.sampler.shuffle, runner.seed)
        loader.sampler.indices = islice(sampler, loop.iter * loader.batch_size, None)
        loop.dataloader_iterator = chain(repeat(None, loop.iter), loader)
