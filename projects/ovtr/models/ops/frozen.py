"""Inference-only forms of network modules, which assume constant weights."""

import math

import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.models.backbones.resnet import Bottleneck, ResNet
from torch import Tensor, nn

from ovtr.models.ops.linear import apply_linear, should_use_onednn

CHUNK_NUMEL = 2**20  # feature-map elements that fit in the CPU cache


class InplaceBottleneck(nn.Module):
    """A ResNet block that overwrites its input, since allocating an output causes page faults."""

    def __init__(self, block: Bottleneck) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = block.conv1, block.conv2, block.conv3
        self.shortcut = block.downsample or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        hidden, output = self.conv2(self.conv1(x).relu_()).relu_(), self.shortcut(x)
        chunk_count = math.ceil(output.numel() / CHUNK_NUMEL) if x.is_cpu else 1
        for output_chunk, hidden_chunk in zip(
            output.chunk(chunk_count, 2), hidden.chunk(chunk_count, 2), strict=True
        ):
            output_chunk.add_(self.conv3(hidden_chunk)).relu_()
        return output


def tune_convolutions(module: nn.Module, dtype: torch.dtype) -> None:
    """Fuse and cast a backbone or neck in place, for channels-last inputs of `dtype`."""
    if isinstance(module, ResNet):  # each batch norm directly follows its convolution
        fuse_conv_bn(module)
    for name, layer in module.requires_grad_(False).named_children():
        tune_convolutions(layer, dtype)
        if type(layer) is nn.Conv2d:
            layer.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
            if layer.kernel_size == layer.stride == (1, 1) and should_use_onednn(layer.weight):
                layer.dilation = (2, 2)  # same result for 1 x 1, but dispatches to oneDNN
        elif _is_plain_bottleneck(layer):
            setattr(module, name, InplaceBottleneck(layer))


def _is_plain_bottleneck(block: nn.Module) -> bool:
    """Return whether `block` has three convolutions with fused norms, and no plugin."""
    child_types = [type(child) for name, child in block.named_children() if name != "downsample"]
    return type(block) is Bottleneck and child_types == [nn.Conv2d, nn.Identity] * 3 + [nn.ReLU]


def compute_dot_products(first: Tensor, second: Tensor) -> Tensor:
    """Return `first @ second.mT` for [B, M, C] and [B, N, C], in float32 even under autocast."""
    first, second = first.float(), second.float()
    with torch.autocast(first.device.type, enabled=False):
        if torch.is_grad_enabled() or len(second) > 1:
            return first @ second.mT
        return apply_linear(first, second[0])


class Memoized(nn.Module):
    """Caches `layer`'s last output on the CPU, for inputs that rarely change, such as the text.

    On a GPU the gain is small, and a CUDA graph would keep reading a replaced output.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.cached: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return self.layer(x)
        cached = self.cached  # read once: another thread may replace it
        if cached is None or not cached[0].is_set_to(x):
            cached = self.cached = (x, self.layer(x))
        return cached[1]
