"""Runs a converted network on the CPU with ONNX Runtime, and caches the conversion."""

import importlib.util
import os
import platform
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import platformdirs
import torch
from torch import Tensor

from ovtr.errors import InputError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

GRAPH_FILE_NAME = "model.onnx"
_SESSION_LOCK = threading.Lock()


class OnnxEngine:
    """Runs the graph that `write_graph` writes to a path. Each copy opens its own session.

    With a `key`, the graph is cached under that name in the user's cache directory.
    """

    def __init__(self, write_graph: Callable[[Path], None], key: str | None = None) -> None:
        self.write_graph, self.key = write_graph, key
        self._session: InferenceSession | None = None
        self._thread_count = 0

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.write_graph, self.key)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        session = self.get_session()
        pairs = zip(session.get_inputs(), inputs, strict=True)
        outputs = session.run(None, {info.name: x.numpy() for info, x in pairs})
        return [torch.from_numpy(output) for output in outputs]

    def get_session(self) -> "InferenceSession":
        """Return the session. It is opened on first use, and if PyTorch's thread count changes."""
        with _SESSION_LOCK:
            if self._session is None or self._thread_count != torch.get_num_threads():
                self._session, self._thread_count = None, torch.get_num_threads()
                self._session = self._open_session()
            return self._session

    def _open_session(self) -> "InferenceSession":
        if self.key is not None:
            with suppress(OSError):  # the cache is read-only or full
                return self._open_cached_session(get_cache_directory() / self.key)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            self.write_graph(Path(directory, GRAPH_FILE_NAME))
            return open_session(Path(directory, GRAPH_FILE_NAME))

    def _open_cached_session(self, entry: Path) -> "InferenceSession":
        if entry.exists():
            with suppress(Exception):  # ONNX Runtime's errors have no base class
                return open_session(entry / GRAPH_FILE_NAME)
            shutil.rmtree(entry)
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".partial") as directory:
            self.write_graph(Path(directory, entry.name, GRAPH_FILE_NAME))
            try:
                Path(directory, entry.name).rename(entry)
            except OSError:
                if not entry.exists():  # otherwise another process has just written it
                    raise
        return open_session(entry / GRAPH_FILE_NAME)


def get_cache_directory() -> Path:
    return Path(os.environ.get("OVTR_CACHE") or platformdirs.user_cache_dir("ovtr"))


def has_onnxruntime() -> bool:
    """Return whether ONNX Runtime is installed. It has no build for some Python versions."""
    return importlib.util.find_spec("onnxruntime") is not None


def require_onnxruntime(feature: str) -> None:
    """Raise `InputError`, naming `feature`, unless ONNX Runtime is installed."""
    if not has_onnxruntime():
        raise InputError(
            f"{feature} needs onnxruntime, which is not installed (Python "
            f"{platform.python_version()}): use Python 3.14, or pass --precision fp32"
        )


def import_onnxruntime() -> ModuleType:
    """Import `onnxruntime` with telemetry off, which it reads from the environment at import."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def open_session(path: Path) -> "InferenceSession":
    """Open the graph at `path` with PyTorch's thread count. The threads sleep between runs."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # it would keep a block of memory for each input size
    options.log_severity_level = 4  # errors are raised, and need no printing
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
