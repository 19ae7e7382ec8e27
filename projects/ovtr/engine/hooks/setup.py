"""Preparing a Runner's model: its classes, its frozen modules and its weights."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.optim import BaseOptimWrapper
from mmengine.runner import Runner

from ovtr.checkpoints.downloads import resolve_local_file
from ovtr.checkpoints.weights import Weights, is_in_modules, read_weights
from ovtr.engine.hooks import resuming
from ovtr.engine.hooks.saving import build_checkpoint_info
from ovtr.engine.parameters import freeze_modules, unwrap_model
from ovtr.errors import InputError
from ovtr.models.ops.devices import select_device


@HOOKS.register_module()
class ModelSetupHook(Hook):
    """Validates and loads `load_from`, or resumes from it, before the Runner would.

    It also reads two top-level config keys. `frozen` lists modules that are not trained, and so
    must have weights. `new_modules` lists modules that may be missing from `load_from`.
    """

    priority = "HIGHEST"

    def __init__(self) -> None:
        self._is_loaded = self._is_prepared = self._is_resuming = False
        self._weights: Weights | None = None  # set while this hook loads a file

    def before_run(self, runner: Runner) -> None:
        unwrap_model(runner).cfg = runner.cfg
        if _is_training(runner) and not self._is_prepared:
            self._is_prepared = True
            _prepare_training(runner)
        if not self._is_loaded:
            self._load_checkpoint(runner)

    def before_train(self, runner: Runner) -> None:
        frozen = runner.cfg.get("frozen") or ()
        if any(is_in_modules(key, frozen) for key in unwrap_model(runner).get_missing_weights()):
            raise InputError(f"frozen={frozen} requires pretrained weights; {_get_hint(runner)}")

    def _load_checkpoint(self, runner: Runner) -> None:
        source, resume = runner.cfg.get("load_from"), runner.cfg.get("resume")
        if resume and source is None:
            source = resuming.find_latest_checkpoint(runner.work_dir)
        if source is None:
            return
        if not (path := resolve_local_file(source)).is_file():
            raise InputError(f"load_from={path} not found; {_get_hint(runner)}")
        # mmengine would unpickle a download unrestricted, and ignores safetensors metadata.
        self._weights = read_weights(path)
        self._is_resuming = bool(resume) and _is_training(runner)
        if self._is_resuming:
            resuming.check_resumable(runner, self._weights)
            runner.resume(str(path), map_location="cpu")
            resuming.restore_data_order(runner)
        else:
            runner.load_checkpoint(str(path))
        unwrap_model(runner).weight_files.append(path)
        self._weights, self._is_resuming = None, False

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._is_loaded = True
        weights = self._weights or Weights.from_content(checkpoint)
        # A direct call of `Runner.load_checkpoint` may also be followed by training.
        is_new_run = self._weights is None or (_is_training(runner) and not self._is_resuming)
        new_modules = runner.cfg.get("new_modules", ()) if is_new_run else ()
        state = unwrap_model(runner).validate_weights(weights, new_modules)
        checkpoint.get("meta", {}).pop("config", None)  # `Runner.resume` would execute this text
        if self._is_resuming:
            resuming.adapt_checkpoint(runner, checkpoint, weights)
        checkpoint["state_dict"] = state


def _is_training(runner: Runner) -> bool:
    """`Runner.train` builds the optimizer before it calls any hook."""
    return isinstance(runner.optim_wrapper, BaseOptimWrapper)


def _prepare_training(runner: Runner) -> None:
    model = unwrap_model(runner)
    build_checkpoint_info(runner)  # fails early if the config cannot be stored
    model.to(select_device(None))  # mmengine also selects mps, and GPUs without kernels
    freeze_modules(model, runner.cfg.get("frozen") or ())
    if hasattr(model, "set_classes"):
        model.set_classes(getattr(runner.train_dataloader.dataset, "metainfo", {}))
    model.init_weights()  # the Runner would call it after the checkpoint is loaded


def _get_hint(runner: Runner) -> str:
    return runner.cfg.get("load_from_help", "set load_from to a checkpoint with --cfg-options")
