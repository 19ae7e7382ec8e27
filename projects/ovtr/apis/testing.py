"""Evaluating a config on its test set, with the same model as `ovtr track` would build."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ovtr.apis.configs import apply_options, load_config
from ovtr.errors import InputError
from ovtr.paths import CONFIGS

if TYPE_CHECKING:
    from mmengine.config import Config

DATASET_CONFIGS = CONFIGS / "_base_" / "datasets"


def load_test_config(
    config: str | Path, data: str | Path | None = None, options: Mapping[str, Any] | None = None
) -> "Config":
    """Read `config` and apply `options`. `data`, a name or a config file, replaces its test set."""
    if data is not None:
        data = Path(data) if Path(data).is_file() else DATASET_CONFIGS / f"{data}.py"
        if not data.is_file():
            raise InputError(
                f"unknown test set {data.stem}; expected a file or one of {_format_test_sets()}"
            )
    cfg = load_config(config)
    if data is not None:
        test_set = load_config(data)
        # `trained_on` describes the model, so it applies to any test set.
        if "trained_on" in (evaluator := cfg.get("test_evaluator") or {}):
            test_set.test_evaluator.trained_on = evaluator["trained_on"]
        for key, value in test_set.items():
            cfg[key] = value
    if not cfg.get("test_dataloader"):
        raise InputError(f"{config} has no test set; add --data with one of {_format_test_sets()}")
    return apply_options(cfg, options)


def _format_test_sets() -> str:
    paths = sorted(DATASET_CONFIGS.glob("*.py"))
    return ", ".join(path.stem for path in paths if "test_dataloader" in path.read_text())


def run_test(
    cfg: "Config",
    checkpoint: str | Path | None = None,
    work_dir: str | Path | None = None,
    launcher: str = "none",
    **model_options: Any,
) -> dict[str, float]:
    """Track, write the results and return the metrics. `model_options` are `init_model`'s."""
    from ovtr.apis.inference import resolve_config
    from ovtr.engine.training import build_runner_config, open_runner

    if model_options.get("score_thr") is not None and cfg.test_cfg.get("per_source"):
        raise InputError("test_cfg.per_source sets a threshold for each source; omit --score-thr")
    cfg, _ = resolve_config(cfg, checkpoint, **model_options)
    cfg = build_runner_config(cfg, work_dir, launcher)
    cfg.load_from, cfg.resume = checkpoint and str(checkpoint), False
    cfg.setdefault("randomness", dict(seed=0))  # makes random weights reproducible
    with open_runner(cfg) as runner:
        return runner.test()
