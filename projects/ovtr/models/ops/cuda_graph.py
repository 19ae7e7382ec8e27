"""Running a function as one CUDA graph, to avoid the overhead of kernel launches."""

import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
# A function's output tensors, and the cached constants that must outlive its graph.
Outputs = tuple[Tensors, object]
MAX_GRAPHS = 3  # each graph retains the activation memory of one frame


class Graph(NamedTuple):
    """`replay` reads `inputs` and overwrites `outputs`."""

    inputs: Tensors
    replay: Callable[[], None]
    outputs: Outputs


def can_capture(tensor: Tensor) -> bool:
    return tensor.is_cuda


def capture_graph(function: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
    """Capture `function`. Returns the replay function, and the outputs that it overwrites."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(2):  # warm-up: compiles kernels and caches constants
            function()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = function()
    return graph.replay, outputs


class GraphCache:
    """An LRU cache of CUDA graphs. A copied or unpickled cache is empty."""

    def __init__(self) -> None:
        self.graphs: dict[Hashable, Graph] = {}
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def run_graph(
        self, function: Callable[..., Outputs], key: Hashable, **inputs: Tensor
    ) -> Tensors:
        """Return the outputs of `function(**inputs)`, on a GPU by replaying its graph.

        `key` must cover everything other than `inputs` that `function` depends on.
        """
        if not can_capture(first_input := next(iter(inputs.values()))):
            return function(**inputs)[0]
        key = key, tuple((tensor.shape, tensor.device) for tensor in inputs.values())
        with self.lock, torch.cuda.device_of(first_input):
            graph = (
                self.graphs.pop(key) if key in self.graphs else self._build_graph(function, inputs)
            )
            self.graphs[key] = graph  # most recently used
            for name, tensor in inputs.items():
                graph.inputs[name].copy_(tensor)
            graph.replay()
            return {name: tensor.clone() for name, tensor in graph.outputs[0].items()}

    def _build_graph(self, function: Callable[..., Outputs], inputs: Tensors) -> Graph:
        if len(self.graphs) == MAX_GRAPHS:
            del self.graphs[next(iter(self.graphs))]
        static_inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        return Graph(static_inputs, *capture_graph(lambda: function(**static_inputs)))
