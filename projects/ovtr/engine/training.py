"""Building and running a stock Runner from a config and command-line options."""

import copy
import itertools
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmengine.config import Config
from mmengine.runner import Runner

from ovtr.engine.distributed import join_processes
from ovtr.engine.hooks.resuming import find_latest_checkpoint
from ovtr.engine.mixed_precision import select_amp_wrapper
from ovtr.errors import InputError
from ovtr.models.building import BUILD_ERRORS, to_input_error
from ovtr.paths import CONFIGS

# For error messages: the config section that each method of the Runner builds.
SECTION_BY_METHOD = dict(
    build_model="the model",
    register_hooks="the hooks",
    build_train_loop="the training data",
    build_val_loop="the validation set",
    build_test_loop="the test set",
    build_optim_wrapper="optim_wrapper",
    build_param_scheduler="param_scheduler",
    from_cfg="the config",
)
MMENGINE_HOOKS = (
    "runtime_info",
    "timer",
    "sampler_seed",
    "logger",
    "param_scheduler",
    "checkpoint",
)
_RUN_COUNTER = itertools.count()


def train_model(
    cfg: Config,
    work_dir: str | Path | None = None,
    launcher: str = "none",
    *,
    resume: str | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
) -> Runner:
    """Train `cfg`. `resume` is a checkpoint, or `auto` for the latest one in `work_dir`."""
    cfg = build_runner_config(cfg, work_dir, launcher)
    if cfg.get("train_cfg") is None:
        raise InputError(f"{cfg.filename} has nothing to train: train_cfg is not set")
    if amp:
        cfg.optim_wrapper.type = select_amp_wrapper(cfg.model)
    if auto_scale_lr:
        if "base_batch_size" not in (cfg.get("auto_scale_lr") or {}):
            raise InputError("--auto-scale-lr requires auto_scale_lr.base_batch_size in the config")
        cfg.auto_scale_lr.enable = True
    _configure_resume(cfg, resume)
    with open_runner(cfg) as runner:
        runner.train()
    return runner


def _configure_resume(cfg: Config, resume: str | None) -> None:
    """Set `cfg.load_from` and `cfg.resume`. Raises if an earlier run would be overwritten."""
    latest_path = find_latest_checkpoint(cfg.work_dir)
    if resume is None and cfg.get("resume"):
        resume = cfg.get("load_from") or "auto"
    if resume is None and latest_path is not None:
        raise InputError(
            f"work_dir={cfg.work_dir} contains checkpoints of an earlier run; "
            "add --resume, or choose another --work-dir"
        )
    source = latest_path if resume == "auto" else resume
    cfg.resume = source is not None
    if source is not None:
        cfg.load_from = str(source)


def build_runner_config(cfg: Config, work_dir: str | Path | None, launcher: str) -> Config:
    """Return a copy of `cfg` with `work_dir`, `launcher` and our default hooks filled in."""
    defaults = Config.fromfile(CONFIGS / "_base_" / "hooks.py")
    settings = defaults.to_dict() | dict(default_scope="mmdet") | copy.deepcopy(cfg.to_dict())
    hooks = defaults.default_hooks.to_dict()
    for name, hook in (settings["default_hooks"] or {}).items():
        hooks[name] = hook if hook is None or "type" in hook else hooks.get(name, {}) | hook
    # None removes a hook, but mmengine accepts None only for its built-in hooks.
    settings["default_hooks"] = {k: v for k, v in hooks.items() if v or k in MMENGINE_HOOKS}
    # Formatting takes seconds, at startup and for each checkpoint.
    cfg = Config(settings, cfg_text=cfg.text, filename=cfg.filename, format_python_code=False)
    default_work_dir = f"work_dirs/{Path(cfg.filename or 'run').stem}"
    cfg.work_dir, cfg.launcher = str(work_dir or cfg.get("work_dir") or default_work_dir), launcher
    # Loggers and visualizers are singletons by name, and the default names have 1 s resolution.
    cfg.setdefault("experiment_name", f"{Path(cfg.work_dir).name}_{next(_RUN_COUNTER)}")
    if cfg.get("visualizer"):
        cfg.visualizer.name = f"visualizer_{next(_RUN_COUNTER)}"
    return cfg


@contextmanager
def open_runner(cfg: Config) -> Iterator[Runner]:
    """Yield `Runner.from_cfg(cfg)`, and convert config and data errors to one-line `InputError`."""
    join_processes(cfg.launcher)
    try:
        yield Runner.from_cfg(cfg)
    except InputError as error:
        # A data loader prepends its worker's traceback to the message.
        raise InputError(str(error).rpartition("InputError: ")[2].strip()) from error
    except BUILD_ERRORS as error:
        function_names = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
        for method, section in SECTION_BY_METHOD.items():
            if method in function_names:
                raise to_input_error(error, section) from error
        raise
