"""Memory-maps a pretrained model's tensors, so that only those in use are resident."""

import json
import mmap
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ovtr.errors import InputError

FLOAT_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


class MappedModel:
    """The `config` and the floating-point `tensors` of a directory in transformers' format."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.tensors: dict[str, Tensor] = {}
        self._maps: list[mmap.mmap] = []
        try:
            self.config: dict[str, Any] = json.loads((directory / "config.json").read_bytes())
            for path in sorted(directory.glob("*.safetensors")):
                self._map_file(path)
            for path in [] if self._maps else sorted(directory.glob("pytorch_model*.bin")):
                self.tensors |= torch.load(path, "cpu", weights_only=True)
        except Exception as error:  # the readers of the file formats share no error class
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot load the model in {directory}: {cause}") from error

    def _map_file(self, path: Path) -> None:
        """Map a safetensors file.

        `safe_open` maps it too, but cannot release its pages: the int8 conversion of OWL-ViT then
        peaks at 400 MB instead of 70 MB.
        """
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._maps.append(content)
        data_offset = 8 + int.from_bytes(content[:8], "little")
        for name, entry in json.loads(content[8:data_offset]).items():
            if dtype := FLOAT_DTYPES.get(entry.get("dtype")):
                begin, end = entry["data_offsets"]
                count = (end - begin) // dtype.itemsize
                flat = torch.frombuffer(
                    content, dtype=dtype, count=count, offset=data_offset + begin
                )
                self.tensors[name] = flat.view(entry["shape"])

    def rename_tensors(self, pattern: str) -> dict[str, Tensor]:
        """Return the tensors, with every match of `pattern` removed from their names."""
        return {re.sub(pattern, "", name): tensor for name, tensor in self.tensors.items()}

    def release_pages(self) -> None:
        """Release the resident pages. They are read from the file again on the next access."""
        if hasattr(mmap, "MADV_DONTNEED"):
            for content in self._maps:
                content.madvise(mmap.MADV_DONTNEED)
