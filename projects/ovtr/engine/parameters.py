"""Access to a Runner's model and its parameters."""

from collections.abc import Sequence

from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch import nn

from ovtr.checkpoints.weights import is_in_modules
from ovtr.errors import InputError
from ovtr.models.base import TrackingModel


def unwrap_model(runner: Runner) -> TrackingModel:
    """Return the Runner's model without its DDP wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def select_parameters(model: nn.Module, module_patterns: Sequence[str]) -> list[nn.Parameter]:
    """Return the parameters in the glob `module_patterns`, each of which must match some."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for pattern in module_patterns:
        if not any(is_in_modules(name, [pattern]) for name in parameters):
            raise InputError(f"the module {pattern} in the config matches no model parameter")
    return [value for name, value in parameters.items() if is_in_modules(name, module_patterns)]


def freeze_modules(model: nn.Module, module_patterns: Sequence[str]) -> None:
    """Disable gradients in `module_patterns`. Optimizers skip parameters without a gradient."""
    for parameter in select_parameters(model, module_patterns):
        parameter.requires_grad_(False)
