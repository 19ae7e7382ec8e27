"""Selecting the device and the numeric precision for inference."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ovtr.errors import InputError
from ovtr.models.ops.onnx_engine import require_onnxruntime

PRECISIONS = ("auto", "int8", "half", "fp32")


def select_device(name: str | None) -> torch.device:
    """Return the device `name`. None or `auto` selects a working CUDA GPU, or else the CPU."""
    if name not in (None, "auto"):
        return _probe_device(name)
    if torch.cuda.is_available():
        try:
            return _probe_device("cuda")
        except InputError as error:
            logging.getLogger("ovtr").warning("%s; using the CPU", error)
    return torch.device("cpu")


def _probe_device(name: str) -> torch.device:
    """Run a kernel on the device `name`: PyTorch also lists GPUs that it has no kernels for."""
    try:
        probe = torch.ones(1, device=name)
        probe.add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        if "no kernel image" in cause:
            cause = "the installed PyTorch has no kernels for this GPU"
        raise InputError(f"cannot use device={name}: {cause}") from error
    return probe.device


def select_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype of matrix products. `auto` is int8 on a CPU and float16 on a GPU."""
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision={precision}; expected one of {', '.join(PRECISIONS)}")
    if precision == "fp32":
        return torch.float32
    if device.type == "cpu":
        if precision == "int8":
            require_onnxruntime("--precision int8")
        return get_float_dtype(torch.int8) if precision == "half" else torch.int8
    if precision == "int8":
        raise InputError(f"precision=int8 requires a CPU; on {device.type}, use half, fp32 or auto")
    return torch.float16


def get_float_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return `dtype`, with int8 replaced by bfloat16 if the CPU supports it, or else by float32."""
    if dtype != torch.int8:
        return dtype
    return torch.bfloat16 if _has_bfloat16() else torch.float32


@contextmanager
def set_convolution_precision(dtype: torch.dtype | None, device: torch.device) -> Iterator[None]:
    """Run convolutions in exactly `dtype`. None keeps the caller's settings, as in training."""
    if dtype == torch.float32 and device.type == "cuda":
        # The rounding error of TF32, cuDNN's default, changes which proposals are selected.
        settings = torch.backends.cudnn.conv  # type: ignore[attr-defined]
        previous_precision, settings.fp32_precision = settings.fp32_precision, "ieee"
        try:
            yield
        finally:
            settings.fp32_precision = previous_precision
    elif dtype in (None, torch.float32):
        yield
    else:
        with torch.autocast(device.type, dtype):
            yield


def _has_bfloat16() -> bool:
    is_isa_limited = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith(("SSE", "AVX2"))
    if is_isa_limited or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
