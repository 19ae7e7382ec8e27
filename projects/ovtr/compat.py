"""What mmengine 0.10, mmcv-lite 2.1 and mmdet 3.3 need to run on a current PyTorch."""

import functools
import importlib
import importlib.util
import pkgutil
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from ovtr.paths import CONFIGS

MAX_TIMEOUT = 86_400  # seconds


def prepare_openmmlab() -> None:
    """Apply all process-wide fixes. Each only makes something work that would fail."""
    import_mmcv_ops()
    allow_mmengine_pickles()
    enable_package_bases()
    limit_hub_timeouts()
    vars(pkgutil)["find_loader"] = importlib.util.find_spec  # removed in Python 3.14


def limit_hub_timeouts() -> None:
    """Cap the hub's timeouts. A socket overflows on the huge values that stand for no timeout."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT)


@functools.cache
def has_mmcv_kernels() -> bool:
    """Return whether the compiled mmcv is installed rather than mmcv-lite."""
    return importlib.util.find_spec("mmcv._ext") is not None


def import_mmcv_ops() -> None:
    """Let `mmcv.ops`, and so mmdet, import without compiled kernels. Calling one raises."""
    if has_mmcv_kernels() or "mmcv.ops" in sys.modules:
        return

    def get_kernel(name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def raise_missing_kernel(*args: Any, **kwargs: Any) -> NoReturn:
            raise RuntimeError(f"{name} is a compiled operator: it needs mmcv, not mmcv-lite")

        return raise_missing_kernel

    stub = types.ModuleType("mmcv._ext")
    vars(stub)["__getattr__"] = get_kernel
    sys.modules["mmcv._ext"] = stub
    try:
        importlib.import_module("mmcv.ops")
    finally:
        del sys.modules["mmcv._ext"]  # mmengine looks for it to tell mmcv from mmcv-lite
    # mmdet's own deformable models then take mmcv's PyTorch path on a GPU too.
    vars(sys.modules["mmcv.ops.multi_scale_deform_attn"])["IS_CUDA_AVAILABLE"] = False


@functools.cache
def allow_mmengine_pickles() -> None:
    """Let `torch.load` read the Runner's and the authors' checkpoints with `weights_only` on."""
    import argparse

    import numpy as np
    import torch
    from mmengine.logging import HistoryBuffer

    def get_statistic(owner: type, name: str) -> Any:
        # Pickle stores HistoryBuffer's methods as getattr calls; allow those calls alone.
        if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
            raise ValueError(f"the checkpoint asks for attribute {name!r} of {owner!r}")
        return getattr(owner, name)

    builders: list[Any] = [np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    allowed: list[Any] = [argparse.Namespace, HistoryBuffer, np.ndarray, np.dtype]
    allowed += [(get_statistic, "builtins.getattr")]
    allowed += [type(np.dtype(code)) for code in ("f4", "f8", "i4", "i8", "?")]
    allowed += [
        (builder, f"numpy.{core}.multiarray.{builder.__name__}")
        for builder in builders
        for core in ("core", "_core")
    ]
    torch.serialization.add_safe_globals(allowed)


@functools.cache
def enable_package_bases() -> None:
    """Let `_base_` name `ovtr::` and `mmdet::` configs. mmengine's look-up needs pkg_resources."""
    from mmengine.config import Config

    def locate_base(base: str, child: str) -> tuple[str, str | None]:
        package, _, name = base.rpartition("::")
        if not package:
            if (Path(child).parent / name).resolve() == Path(child).resolve():
                raise ValueError(f'it inherits from itself: for ours, write "ovtr::{name}"')
            return str(Path(child).parent / name), None
        if package == "ovtr":
            return str(CONFIGS / name), None
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"{base} needs the package {package}")
        return str(Path(spec.origin).parent / ".mim" / "configs" / name), package

    Config._get_cfg_path = staticmethod(locate_base)


@contextmanager
def allow_byte_order_marks() -> Iterator[None]:
    """Let mmengine read configs as Windows editors save them, as Python itself does."""
    from mmengine.config import config

    def open_config(file: str, mode: str = "r", **options: Any) -> Any:
        return open(file, mode, **(dict(options, encoding="utf-8-sig") if mode == "r" else options))

    vars(config)["open"] = open_config
    try:
        yield
    finally:
        vars(config).pop("open", None)
