"""Linear layers for inference, on PyTorch's fastest matrix product for the device."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.models.ops.devices import get_float_dtype

HAS_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX")
MIN_ROWS = 64  # for fewer, reordering the weight costs oneDNN more time than it saves


def should_use_onednn(weight: Tensor) -> bool:
    """Return whether products with `weight` would run in MKL, which is slow on AMD processors.

    PyTorch runs dilated convolutions in oneDNN, up to twice as fast, and dilating a 1 x 1 kernel
    does not change its result.
    """
    return HAS_ONEDNN and weight.is_cpu and weight.dtype == torch.float32


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.linear` of `x` [..., C] and `weight` [D, C]."""
    if not should_use_onednn(weight) or x.numel() < MIN_ROWS * x.shape[-1]:
        return F.linear(x, weight, bias)
    image = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)  # channels last
    product = F.conv2d(image, weight[..., None, None], bias, dilation=2)
    return product.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class CastLinear(nn.Module):
    """A frozen linear layer that casts its input to `dtype`. Checkpoints omit it."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        for name, tensor in dict(weight=weight, bias=bias).items():
            cast = (
                None if tensor is None else tensor.detach().to(get_float_dtype(dtype)).contiguous()
            )
            self.register_buffer(name, cast, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return apply_linear(x.to(self.weight.dtype), self.weight, self.bias)


def cast_linears(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace each plain `nn.Linear` below `module` by a `CastLinear`."""
    for name, child in module.named_children():
        if type(child) is nn.Linear:
            setattr(module, name, CastLinear(child.weight, child.bias, dtype))
        else:
            cast_linears(child, dtype)
