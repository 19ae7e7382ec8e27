"""Mixed-precision training. mmengine's wrapper requires a GPU and defaults to float16."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS

from ovtr.errors import InputError
from ovtr.models.ops.devices import select_device


@OPTIM_WRAPPERS.register_module()
class Bfloat16OptimWrapper(OptimWrapper):
    """Runs the forward pass in bfloat16, which has float32's range and needs no loss scaling."""

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        device_type = next(model.parameters()).device.type
        with super().optim_context(model), torch.autocast(device_type, torch.bfloat16):
            yield


def select_amp_wrapper(model_config: Mapping[str, object]) -> str:
    """Return the optimizer wrapper type for `--amp`: float16 only on a GPU without bfloat16."""
    is_cuda = select_device(None).type == "cuda"
    if not is_cuda or torch.cuda.is_bf16_supported(including_emulation=False):
        return "Bfloat16OptimWrapper"
    if model_config.get("generator"):
        raise InputError("T5 overflows float16, and this GPU does not support bfloat16; omit --amp")
    return "AmpOptimWrapper"
