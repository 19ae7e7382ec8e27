"""Reading tensor files without executing code, and writing them atomically."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ovtr import compat
from ovtr.checkpoints.downloads import resolve_local_file
from ovtr.errors import InputError
from ovtr.files import replace_atomically
from ovtr.outputs import validate_outputs


@dataclass(frozen=True)
class TensorFile:
    path: Path
    tensors: dict[str, Tensor]  # the key is "" in a file that consists of one tensor
    metadata: dict[str, str]

    @classmethod
    def from_content(cls, content: Any, path: Path) -> Self:
        """Wrap the result of `read_torch_file`: a checkpoint, a state dict or one tensor."""
        if not isinstance(content, dict):
            content = {"": content}
        state = content.get("state_dict", content.get("model", content))
        return cls(path, _filter_by_type(state, Tensor), _filter_by_type(content.get("meta"), str))


def read_tensor_file(path: str | Path) -> TensorFile:
    """Read a safetensors or PyTorch file. `path` may be a URL."""
    path = resolve_local_file(path)
    if path.suffix != ".safetensors":
        return TensorFile.from_content(read_torch_file(path), path)
    path.open("rb").close()  # unlike safe_open, raises an OSError with the file name
    try:
        with safe_open(path, "pt") as file:
            return TensorFile(path, file.get_tensors(), file.metadata() or {})
    except SafetensorError as error:
        raise InputError(f"{path} is corrupt: {error}") from error


def read_torch_file(path: str | Path, lazily: bool = True) -> Any:
    """Call `torch.load` with `weights_only`, onto the CPU.

    If `lazily`, the file is memory-mapped, so unused entries such as an optimizer are not read.
    """
    compat.allow_mmengine_pickles()
    Path(path).open("rb").close()  # raises OSError, which is not reported as corruption
    try:
        mmap = lazily and zipfile.is_zipfile(path)
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # the unpickler can raise any type on invalid bytes
        raise InputError(f"{path} is corrupt, is not a PyTorch file, or contains code") from error


def write_safetensors(
    path: str | Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]
) -> None:
    # safetensors rejects tensors that share storage.
    copies = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
    with replace_atomically(Path(path)) as partial_path:
        partial_path.write_bytes(save(copies, metadata))


def check_safetensors_output(path: str | Path, *inputs: str | Path) -> None:
    """Raise `InputError` unless `path` is a writable .safetensors file other than the `inputs`."""
    validate_outputs("weights", [Path(path)], inputs=inputs)
    if Path(path).suffix != ".safetensors":
        raise InputError(f"cannot write {path}: the name must end in .safetensors")


def _filter_by_type(content: Any, value_type: type) -> dict[str, Any]:
    items = content.items() if isinstance(content, dict) else ()
    return {k: v for k, v in items if isinstance(k, str) and isinstance(v, value_type)}
