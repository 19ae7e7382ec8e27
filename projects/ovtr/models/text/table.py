"""Precomputed text embeddings, one row for each class."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ovtr.checkpoints.embedding_file import read_embeddings
from ovtr.errors import InputError
from ovtr.models.text.base import Prompts, TextEncoder, reject_examples
from ovtr.models.text.class_names import find_classes, get_lvis_classes
from ovtr.structures.vocabulary import Vocabulary


@MODELS.register_module()
class EmbeddingTable(nn.Module):
    """Reads the file `embeddings`. Without a vocabulary, all of its classes are tracked.

    If the file names the encoder that wrote it, any class name is embedded with that encoder.
    Otherwise, as with the authors' file, the vocabulary only selects the classes to report.
    """

    table: Tensor

    def __init__(self, embeddings: str | None) -> None:
        super().__init__()
        if embeddings is None:
            raise InputError("this config needs --text-embeddings")
        self.file = read_embeddings(embeddings)
        self.register_buffer("table", self.file.text, persistent=False)

    @property
    def names(self) -> tuple[str, ...]:
        return self.file.names

    def forward(self, names: Sequence[str]) -> Tensor:
        """Return the [K, D] rows of a data set's class `names`."""
        rows = self.file.select_rows("text", names)
        if rows is self.file.text:  # a table without names takes those of the data set
            self.file = replace(self.file, names=tuple(names))
        return rows.to(self.table.device)

    def embed(self, vocabulary: Vocabulary | None) -> Prompts:
        if not self.names:
            raise InputError(
                f"{self.file.path} has {len(self.table)} rows and no class names; expected "
                f"{len(get_lvis_classes())} rows, one for each LVIS class"
            )
        if vocabulary is None:
            return Prompts(self.names, self.table)
        reject_examples(vocabulary)
        if self.file.encoder is not None:
            return Prompts(vocabulary.names, self.embed_names(vocabulary.names))
        is_requested = torch.zeros(len(self.names), dtype=torch.bool)
        is_requested[find_classes(vocabulary.names, self.names)] = True
        return Prompts(self.names, self.table, is_requested.to(self.table.device))

    def embed_names(self, names: Sequence[str]) -> Tensor:
        """Return [K, D] embeddings. The encoder is loaded only for `names` that the table lacks."""
        rows = {name: self.table[label] for name, label in self.file.get_labels().items()}
        if missing := [name for name in names if name not in rows]:
            encoder: TextEncoder = MODELS.build(self.file.encoder).eval()
            rows.update(zip(missing, encoder(missing).to(self.table), strict=True))
        return torch.stack([rows[name] for name in names])
