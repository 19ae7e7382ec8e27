"""Stops a diverged run before it writes a checkpoint with non-finite weights."""

import math
from typing import Any

import torch
from mmengine.dist import all_gather_object, all_reduce
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ovtr.errors import InputError

GRADIENT = "the gradient"


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops all ranks at the first non-finite loss or gradient, and reports the term and images."""

    priority = "HIGHEST"  # before CheckpointHook

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        terms = [] if outputs["loss"].isfinite() else _find_non_finite_terms(outputs)
        if not terms and not _is_gradient_finite(runner):
            terms = [GRADIENT]
        term_count = torch.tensor(len(terms))
        all_reduce(term_count)
        if term_count:
            cause = f"{', '.join(terms[:3])}{_format_image_paths(data_batch)}" if terms else ""
            # A non-finite loss on one rank reaches the gradient of all ranks, so report the loss.
            causes = filter(None, all_gather_object(cause))
            root_cause = min(causes, key=lambda cause: cause.startswith(GRADIENT))
            raise InputError(
                f"stopped at step {runner.iter + 1}, with checkpoints intact: NaN or infinity in "
                f"{root_cause}; check those labels, lower the learning rate, or omit --amp"
            )


def _find_non_finite_terms(losses: dict[str, torch.Tensor]) -> list[str]:
    terms = [name for name, value in losses.items() if name != "loss" and not value.isfinite()]
    return terms or ["the loss"]


def _is_gradient_finite(runner: Runner) -> bool:
    norms = runner.message_hub.log_scalars.get("train/grad_norm")
    # A loss scaler overflows by design, and skips those steps.
    has_loss_scaler = hasattr(runner.optim_wrapper, "loss_scaler")
    return norms is None or has_loss_scaler or math.isfinite(norms.current())


def _format_image_paths(data_batch: Any) -> str:
    clips = [sample.get("video_data_samples") for sample in data_batch.get("data_samples", [])]
    paths = [clip[0].img_path for clip in clips if clip and "img_path" in clip[0]]
    return f", on {', '.join(paths[:8])}" if paths else ""
