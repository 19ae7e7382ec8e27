"""Reading and publishing model weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from ovtr.checkpoints.description import CheckpointInfo, decode_metadata
from ovtr.checkpoints.embedding_file import TENSOR_PREFIX, Embeddings
from ovtr.checkpoints.migration import migrate_config, migrate_tensors
from ovtr.checkpoints.tensor_files import (
    TensorFile,
    check_safetensors_output,
    read_tensor_file,
    write_safetensors,
)
from ovtr.errors import InputError


@dataclass(frozen=True)
class Weights:
    """A checkpoint's state dict and metadata, migrated to the current names."""

    path: Path
    tensors: dict[str, Tensor]
    info: CheckpointInfo | None = None  # None in other projects' checkpoints
    embeddings: Embeddings | None = None  # the precomputed table used in training, if any

    @classmethod
    def from_tensor_file(cls, file: TensorFile) -> Self:
        tensors = {
            key.removeprefix("module."): tensor
            for key, tensor in file.tensors.items()
            if not key.startswith(TENSOR_PREFIX)
        }
        if not tensors or list(tensors) == [""]:
            raise InputError(f"{file.path} is not a checkpoint: it contains no state dict")
        info = None
        if "ovtr" in file.metadata:
            info = decode_metadata(file.metadata["ovtr"], CheckpointInfo, file.path)
            try:
                info.model = migrate_config(info.model)
            except (KeyError, TypeError) as error:
                raise InputError(f"{file.path} has invalid metadata: {error!r}") from error
        return cls(file.path, migrate_tensors(tensors), info, Embeddings.from_tensor_file(file))

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        """Wrap a checkpoint or state dict that mmengine has already read."""
        return cls.from_tensor_file(TensorFile.from_content(content, Path("the checkpoint")))


def read_weights(path: str | Path) -> Weights:
    """Read a safetensors file or a PyTorch checkpoint. `path` may be a URL."""
    return Weights.from_tensor_file(read_tensor_file(path))


def publish_checkpoint(source: str | Path, target: str | Path, half: bool = False) -> None:
    """Write the weights and metadata of the checkpoint `source` to `target`, without the optimizer.

    If `half`, tensors with two or more dimensions are stored as float16.
    """
    check_safetensors_output(target, source)
    file = read_tensor_file(source)
    if Weights.from_tensor_file(file).info is None:
        raise InputError(f"{source} contains no config; expected a checkpoint of `ovtr train`")
    # Vectors stay in float32: they are small, and variances can exceed the float16 range.
    tensors = {
        key: tensor.half() if half and tensor.is_floating_point() and tensor.ndim > 1 else tensor
        for key, tensor in file.tensors.items()
    }
    metadata = {key: text for key, text in file.metadata.items() if key.startswith("ovtr")}
    write_safetensors(target, tensors, metadata)


def is_in_modules(key: str, module_patterns: Iterable[str]) -> bool:
    """Return whether the tensor `key` matches, or is inside, one of the glob `module_patterns`."""
    return any(fnmatchcase(f"{key}.", f"{pattern}.*") for pattern in module_patterns)


def describe_tensors(keys: Sequence[str]) -> str:
    """Summarize state-dict `keys` for an error message."""
    return f"tensor {keys[0]}" if len(keys) == 1 else f"{len(keys)} tensors such as {keys[0]}"
