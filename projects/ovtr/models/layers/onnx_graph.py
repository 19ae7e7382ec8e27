"""Translates a network of CLIP's layers to a graph for ONNX Runtime, one layer at a time.

For OWL-ViT this takes 0.9 s with quantization. `torch.onnx.export` takes 7 s, before the first
frame, and its graph would still need rewriting for int8 with per-token scales.
"""

import operator
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import onnx
import torch
from onnx import TensorProto, external_data_helper, helper, numpy_helper
from torch import Tensor, fx, nn

from ovtr.models.layers.clip import HeadAttention, QuickGELU, gather_tokens
from ovtr.models.ops.quantization import Statistics, quantize_linear

RUNTIME_DOMAIN = "com.microsoft"  # of the operators that only ONNX Runtime has
OPSETS = {"": 21, RUNTIME_DOMAIN: 1}
ELEMENT_TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.int64: TensorProto.INT64,
}
PAGE_SIZE = 2**16  # tensors of at least this many bytes are page-aligned in an external file
ONE = np.array(1, np.float32)
ZERO_POINT = np.array(128, np.uint8)  # x86 multiplies unsigned activations by signed weights


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, HeadAttention | QuickGELU) or super().is_leaf_module(module, name)


def trace_network(network: nn.Module, method: str = "forward") -> fx.Graph:
    """Return the graph of a `method` of `network`, down to the layers that can be translated."""
    tracer = _Tracer(autowrap_functions=(gather_tokens,))
    tracer.traced_func_name = method
    return tracer.trace(network)


@torch.no_grad()
def write_onnx(
    network: nn.Module,
    method: str,
    input_dtypes: Sequence[torch.dtype],
    statistics: Statistics,
    path: Path,
    release_pages: Callable[[], None],
) -> None:
    """Write a `method` of `network` to `path`, with its large tensors in a file beside it.

    Args:
        statistics: Those of the linear layers to run in int8. Their inputs must be [B, N, C].
        release_pages: Called after each layer, whose weights are then no longer needed.
    """
    path.parent.mkdir(exist_ok=True)
    with path.with_suffix(".weights").open("wb") as weights:
        translator = _Translator(network, input_dtypes, statistics, weights)
        for node in trace_network(network, method).nodes:
            translator.translate_node(node)
            release_pages()
        weights.flush()
        os.fsync(weights.fileno())
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    onnx.save(helper.make_model(translator.graph, ir_version=10, opset_imports=opsets), path)


class _Translator:
    """Builds `graph`. Its methods take and return the names of ONNX values."""

    def __init__(
        self,
        network: nn.Module,
        input_dtypes: Sequence[torch.dtype],
        statistics: Statistics,
        weights: BinaryIO,
    ) -> None:
        self.network, self.input_dtypes = network, input_dtypes
        self.statistics, self.weights = statistics, weights
        self.graph = onnx.GraphProto(name=type(network).__name__)
        self.output_names: dict[fx.Node, str] = {}
        self.quantized_inputs: dict[str, tuple[str, str]] = {}

    def translate_node(self, node: fx.Node) -> None:
        args = cast(tuple, fx.map_arg(node.args, self.output_names.__getitem__))
        if node.op == "placeholder":
            self.output_names[node] = node.name
            dtype = self.input_dtypes[len(self.graph.input)]
            self.graph.input.append(_describe_value(node.name, dtype))
        elif node.op == "output":
            self.graph.output.extend(_describe_value(name, torch.float32) for name in args[0])
        elif node.op == "call_module":
            self.output_names[node] = self.translate_layer(str(node.target), *args)
        else:
            self.output_names[node] = self.translate_function(node.target, *args)

    def translate_function(self, target: object, x: str, *args: Any) -> str:
        if target in (operator.add, operator.mul):
            return self.add_node("Add" if target is operator.add else "Mul", x, args[0])
        if target == "narrow":
            dim, start, length = args
            return self.add_node("Slice", x, *np.array([[start], [start + length], [dim]]))
        if target is gather_tokens:
            index, new, source_indices = args
            cached = self.add_node("Gather", x, np.array(index))
            cached = self.add_node("Cast", cached, to=TensorProto.FLOAT)
            rows = self.add_node("Concat", cached, self.add_node("Flatten", new, axis=2), axis=0)
            return self.add_node("Gather", rows, source_indices)
        raise NotImplementedError(f"{target} has no translation to ONNX")

    def translate_layer(self, name: str, x: str, *args: str) -> str:
        match layer := self.network.get_submodule(name):
            case nn.Linear() if name in self.statistics:
                return self.add_int8_linear(layer, x, *self.statistics[name].float())
            case nn.Linear():
                x = self.add_node("MatMul", x, layer.weight.T)
                return x if layer.bias is None else self.add_node("Add", x, layer.bias)
            case nn.LayerNorm():
                affine = layer.weight, layer.bias
                return self.add_node("LayerNormalization", x, *affine, epsilon=layer.eps)
            case nn.GELU():
                return self.add_node("Gelu", x, approximate=layer.approximate)
            case QuickGELU():
                return self.add_node("QuickGelu", x, alpha=layer.alpha)
            case HeadAttention() if args[2] is None:
                return self.add_node("MultiHeadAttention", x, *args[:2], num_heads=layer.num_heads)
        raise NotImplementedError(f"{type(layer).__name__} has no translation to ONNX")

    def add_int8_linear(self, layer: nn.Linear, x: str, smoothing: Tensor, mean: Tensor) -> str:
        if x not in self.quantized_inputs:
            smoothed = self.add_node("Mul", x, smoothing)
            self.quantized_inputs[x] = self.quantize_tokens(smoothed, len(mean))
        tokens, scales = self.quantized_inputs[x]
        weights = quantize_linear(layer, smoothing, mean)
        x = self.add_node(
            "MatMulIntegerToFloat", tokens, weights.values, ONE, weights.scales, ZERO_POINT
        )
        return self.add_node("Add", self.add_node("Mul", x, scales), weights.bias)

    def quantize_tokens(self, x: str, width: int) -> tuple[str, str]:
        """Return `x` [B, N, C] as uint8, and [B, N, 1] scales: a few tokens are outliers."""
        maxima = self.add_node("ReduceMax", self.add_node("Abs", x), np.array([-1]))
        maxima = self.add_node("Max", maxima, np.array(1e-12, np.float32))
        scales = self.add_node("Div", maxima, np.array(127, np.float32))
        zeros = self.add_node("Expand", ZERO_POINT, self.add_node("Shape", scales))
        return self.add_node("QuantizeLinear", x, scales, zeros, axis=2, block_size=width), scales

    def add_node(self, op_type: str, *inputs: str | Tensor | np.ndarray, **attributes: Any) -> str:
        """Add a node, and a constant for each input that is an array. Returns its output's name."""
        output = f"{op_type}_{len(self.graph.node)}"
        names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
        domain = "" if onnx.defs.has(op_type) else RUNTIME_DOMAIN
        self.graph.node.append(
            helper.make_node(op_type, names, [output], domain=domain, **attributes)
        )
        return output

    def add_constant(self, values: Tensor | np.ndarray) -> str:
        array = values.detach().numpy() if isinstance(values, Tensor) else values
        tensor = numpy_helper.from_array(array, f"constant_{len(self.graph.initializer)}")
        if array.nbytes >= PAGE_SIZE:
            offset = self.weights.seek(-self.weights.tell() % PAGE_SIZE, os.SEEK_CUR)
            length = self.weights.write(tensor.raw_data)
            file_name = Path(self.weights.name).name
            external_data_helper.set_external_data(tensor, file_name, offset, length)
            tensor.ClearField("raw_data")
        self.graph.initializer.append(tensor)
        return tensor.name


def _describe_value(name: str, dtype: torch.dtype) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], None)
