"""Tensors that report a CUDA device but compute on the CPU, to test CUDA branches without a GPU.

It records device mismatches, host synchronizations, and float64 tensors, which `mps` lacks. It
covers no backward pass, kernel or graph. It patches PyTorch irreversibly, so use a subprocess.
"""

import contextlib
import traceback
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
SYNCHRONIZING = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    aten._unique2,
}
PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.convolution}
NORMS = {aten.native_layer_norm, aten.native_group_norm}


@dataclass
class Findings:
    """Counts by location in our source."""

    faults: Counter = field(default_factory=Counter)
    syncs: Counter = field(default_factory=Counter)
    operations: int = 0

    def record_fault(self, message):
        self.faults[f"{message} at {_get_source_location()}"] += 1

    def record_sync(self):
        self.syncs[_get_source_location()] += 1

    def clear_counts(self):
        self.syncs, self.operations = Counter(), 0


findings = Findings()


def _get_source_location():
    for frame, line in traceback.walk_stack(None):
        if "/projects/ovtr/" in (file := frame.f_code.co_filename):
            return f"{file.partition('/projects/ovtr/')[2]}:{line}"
    return "the test"


class SimulatedCudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, real):
        layout = dict(strides=real.stride(), storage_offset=real.storage_offset(), dtype=real.dtype)
        tensor = torch.Tensor._make_wrapper_subclass(cls, real.shape, device="cuda:0", **layout)
        tensor.real_data = real
        return tensor

    def __tensor_flatten__(self):
        return ["real_data"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return SimulatedCudaTensor(inner["real_data"])

    def __repr__(self):
        return f"SimulatedCudaTensor({self.real_data})"

    def tolist(self):
        findings.record_sync()
        return self.real_data.tolist()

    def numpy(self, force=False):
        findings.record_sync() if force else findings.record_fault("numpy() of a GPU tensor")
        return self.real_data.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch_operation(operation, args, kwargs or {})


class _Dispatch(TorchDispatchMode):
    """Also catches the operations that make a GPU tensor out of none."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch_operation(operation, args, kwargs or {})


def _dispatch_operation(operation, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    from_gpu = to_gpu = any(isinstance(x, SimulatedCudaTensor) for x in tensors)
    if kwargs.get("device") is not None:
        to_gpu = torch.device(kwargs["device"]).type == "cuda"
    if not (from_gpu or to_gpu):
        return operation(*args, **kwargs)
    findings.operations += 1
    _check_operation(operation, args, kwargs, tensors, from_gpu, to_gpu)
    result = _compute_on_cpu(
        operation, *tree_map_only(SimulatedCudaTensor, lambda x: x.real_data, (args, kwargs))
    )
    if operation is aten.copy_.default:
        return args[0]
    if not to_gpu:
        return result
    if any(getattr(x, "dtype", None) == torch.float64 for x in tree_leaves(result)):
        findings.record_fault("float64")
    result = tree_map_only(torch.Tensor, SimulatedCudaTensor, result)
    if operation._schema.is_mutable:
        return return_and_correct_aliasing(operation, args, kwargs, result)
    return result


def _check_operation(operation, args, kwargs, tensors, from_gpu, to_gpu):
    packet, on_host = (
        operation.overloadpacket,
        [x for x in tensors if not isinstance(x, SimulatedCudaTensor)],
    )
    if packet in INDEXING:
        if not isinstance(args[0], SimulatedCudaTensor):
            findings.record_fault("a CPU tensor with a GPU index or value")
        if len(args) > 2 and not isinstance(args[2], SimulatedCudaTensor) and args[2].numel() != 1:
            findings.record_fault("CPU values put into a GPU tensor")
        indices = [index for index in args[1] if index is not None]
        if any(
            index.dtype == torch.bool or not isinstance(index, SimulatedCudaTensor)
            for index in indices
        ):
            findings.record_sync()
    elif packet is aten.copy_:
        if on_host:
            findings.record_sync()
    elif packet is aten._to_copy:
        if from_gpu != to_gpu and not kwargs.get("non_blocking"):
            findings.record_sync()
    elif from_gpu and any(x.ndim for x in on_host):
        findings.record_fault(f"{packet} across devices")
    elif operation._schema.is_mutable and not isinstance(args[0], SimulatedCudaTensor):
        findings.record_fault(f"{packet} into a CPU tensor")
    if packet in SYNCHRONIZING or packet.__name__ == "nms":
        findings.record_sync()
    if packet in PRODUCTS | NORMS and len({x.dtype for x in tensors}) > 1:
        findings.record_fault(f"{packet} across types")


def _compute_on_cpu(operation, args, kwargs):
    packet = operation.overloadpacket
    if kwargs.get("device") is not None:
        kwargs = dict(kwargs, device=torch.device("cpu"))
    if packet in (aten._softmax, aten._log_softmax) and args[2]:  # half to float, as only CUDA can
        args = (args[0].float(), args[1], False)
    if packet in PRODUCTS and args[0].dtype == torch.float16:  # which a CPU is very slow at
        return operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs).half()
    return operation(*args, **kwargs)


@contextlib.contextmanager
def simulate_cuda():
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    return_values = dict(
        _lazy_init=None, is_available=True, current_device=0, device_count=1, synchronize=None,
        is_bf16_supported=True, is_current_stream_capturing=False, manual_seed=None,
        manual_seed_all=None,
    )  # fmt: skip
    for name, value in return_values.items():
        setattr(torch.cuda, name, lambda *args, value=value, **kwargs: value)
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # they change their class
    torch.backends.cudnn.enabled = False
    with _Dispatch(), sdpa_kernel(SDPBackend.MATH):
        yield
