"""Linear layers in int8: smoothed input channels (SmoothQuant), and a scale for each output."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, fx, nn

# Without VNNI, x86 adds pairs of products in 16 bits: 2 x 255 x 63 fits, and 2 x 255 x 127
# overflows. Dropping a bit of the weights costs less than one of the activations.
WEIGHT_LIMIT = 63
MIN_OUTPUTS = 8  # a layer with fewer gains nothing from int8

# For each layer to quantize, by name: [2, C] factors that smooth its input, and that input's mean.
Statistics = Mapping[str, Tensor]


@dataclass(frozen=True)
class Int8Weights:
    """`layer(x)` is about `(x * smoothing) @ values * scales + bias`."""

    values: Tensor  # [C, D] int8
    scales: Tensor  # [D]
    bias: Tensor  # [D]


def quantize_linear(layer: nn.Linear, smoothing: Tensor, mean: Tensor) -> Int8Weights:
    """Quantize `layer`. The bias cancels the weights' rounding error at the input `mean` [C]."""
    weight = layer.weight / smoothing
    scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp(min=1e-12) / WEIGHT_LIMIT
    values = weight.div_(scales[:, None]).round_()
    bias = layer.weight @ mean - values @ (mean * smoothing) * scales
    if layer.bias is not None:
        bias += layer.bias
    return Int8Weights(values.to(torch.int8).T.contiguous(), scales, bias)


@torch.no_grad()
def measure_statistics(
    network: nn.Module, graph: fx.Graph, run_network: Callable[[], object]
) -> dict[str, Tensor]:
    """Return the `Statistics` of the linear layers in `graph`, while `run_network` calls `network`.

    Layers with the same input get the same smoothing, so that the input is quantized once.
    """
    layers_by_input: dict[object, dict[str, nn.Linear]] = defaultdict(dict)
    for node in graph.find_nodes(op="call_module"):
        layer = network.get_submodule(node.target)
        if isinstance(layer, nn.Linear) and layer.out_features >= MIN_OUTPUTS:
            layers_by_input[node.args[0]][node.target] = layer
    moments: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record_moments(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        tokens = inputs[0].flatten(0, -2)
        # Each token has its own scale, so only the ratios between its channels matter.
        normalized = nn.functional.normalize(tokens, dim=1)
        moments[layer].append(torch.stack([normalized.pow(4).mean(0), tokens.mean(0)]))

    first_layers = [next(iter(group.values())) for group in layers_by_input.values()]
    hooks = [layer.register_forward_pre_hook(record_moments) for layer in first_layers]
    run_network()
    for hook in hooks:
        hook.remove()
    statistics: dict[str, Tensor] = {}
    for first_layer, group in zip(first_layers, layers_by_input.values(), strict=True):
        fourth_moment, mean = torch.stack(moments[first_layer]).mean(0)
        weights = torch.cat([layer.weight for layer in group.values()]).pow(2).mean(0).sqrt()
        smoothing = (weights.clamp(min=1e-6) / fourth_moment.pow(0.25).clamp(min=1e-5)).sqrt()
        statistics |= {name: torch.stack([smoothing, mean]) for name in group}
    return statistics
