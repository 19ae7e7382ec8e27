"""Class embeddings in the files of `ovtr prepare`, of OVTR's authors, and in our checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
from torch import Tensor

from ovtr.checkpoints.description import (
    FORMAT_VERSION,
    decode_metadata,
    encode_metadata,
    validate_stored_config,
)
from ovtr.checkpoints.migration import migrate_config
from ovtr.checkpoints.tensor_files import TensorFile, read_tensor_file
from ovtr.errors import InputError
from ovtr.structures.vocabulary import clean_name

TENSOR_PREFIX = "embeddings."
METADATA_KEY = "ovtr_embeddings"
PREPARE_HINT = "create the file from your annotations with `ovtr prepare embeddings`"


class _Metadata(msgspec.Struct):
    format: int
    names: list[str]
    encoder: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Text and image embeddings of K classes."""

    path: Path
    names: tuple[str, ...]
    text: Tensor  # [K, D]
    image: Tensor | None = None  # [K, D]
    encoder: dict[str, Any] | None = None  # the config of the encoder that computed `text`
    has_metadata: bool = True  # false for a file of one tensor, without names or modality

    @classmethod
    def from_tensor_file(cls, file: TensorFile) -> Self | None:
        """Return the embeddings in `file`, or None if it contains none."""
        if "" in file.tensors:
            table = _validate_table(file.tensors[""], file.path)
            return cls(file.path, _get_lvis_names(len(table)), table, table, has_metadata=False)
        if METADATA_KEY not in file.metadata or f"{TENSOR_PREFIX}text" not in file.tensors:
            return None
        metadata = decode_metadata(file.metadata[METADATA_KEY], _Metadata, file.path)
        names, encoder = tuple(metadata.names), migrate_config(metadata.encoder)
        validate_stored_config(encoder or {}, file.path)
        tables = {
            modality: _validate_table(file.tensors[TENSOR_PREFIX + modality], file.path, len(names))
            for modality in ("text", "image")
            if TENSOR_PREFIX + modality in file.tensors
        }
        return cls(file.path, names, tables["text"], tables.get("image"), encoder)

    def to_file_content(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        """Return the tensors and the metadata that `from_tensor_file` reads."""
        tables = dict(text=self.text, image=self.image)
        tensors = {TENSOR_PREFIX + key: table for key, table in tables.items() if table is not None}
        metadata = _Metadata(FORMAT_VERSION, list(self.names), self.encoder)
        return tensors, {METADATA_KEY: encode_metadata(metadata)}

    def get_labels(self) -> dict[str, int]:
        """Return the row index of each normalized class name."""
        return {clean_name(name): label for label, name in enumerate(self.names)}

    def select_rows(self, modality: str, names: Sequence[str]) -> Tensor:
        """Return the [len(names), D] embeddings of `modality`, which is `text` or `image`.

        A file without metadata that has len(names) rows is assumed to be in the order of `names`.
        """
        table, labels = getattr(self, modality), self.get_labels()
        if table is None:
            raise InputError(f"{self.path} contains no {modality} embeddings; {PREPARE_HINT}")
        if not (missing_names := [name for name in names if clean_name(name) not in labels]):
            return table[[labels[clean_name(name)] for name in names]]
        if not self.has_metadata and len(table) == len(names):
            return table
        raise InputError(
            f'{self.path} has no embedding for the class "{missing_names[0]}" '
            f"({len(table)} rows, {len(names)} classes); {PREPARE_HINT}"
        )


def read_embeddings(path: str | Path) -> Embeddings:
    if not Path(path).exists():
        raise InputError(f"embedding file {path} not found; correct the path, or {PREPARE_HINT}")
    if (embeddings := Embeddings.from_tensor_file(read_tensor_file(path))) is None:
        raise InputError(f"{path} contains no embeddings; expected one [classes, dims] tensor")
    return embeddings


def _get_lvis_names(row_count: int) -> tuple[str, ...]:
    """Return the LVIS v1 names if `row_count` matches: the authors' files store no names."""
    from mmdet.datasets import LVISV1Dataset

    names = tuple(LVISV1Dataset.METAINFO["classes"])
    return names if row_count == len(names) else ()


def _validate_table(table: Tensor, path: Path, row_count: int | None = None) -> Tensor:
    """Return a float32 copy of the [row_count, D] `table` from the file `path`."""
    if table.ndim != 2 or not table.is_floating_point() or row_count not in (None, len(table)):
        raise InputError(
            f"{path} contains no embeddings: its tensor is {table.dtype} {list(table.shape)}; "
            f"expected floating point [{row_count or 'classes'}, dims]"
        )
    if not table.isfinite().all():
        raise InputError(f"{path} is corrupt: its embeddings contain NaN or infinity")
    return table.detach().float().clone()
