"""Embeddings without a download, for models that learn a few class names from scratch."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from mmdet.registry import MODELS
from torch import Tensor

from ovtr.models.text.base import TextEncoder


@MODELS.register_module()
class HashedWordEncoder(TextEncoder):
    """Embeds a phrase as the sum of fixed random vectors, one for each word."""

    def __init__(self, dims: int = 32) -> None:
        super().__init__(templates=["{}"])
        self.register_buffer("zeros", torch.zeros(dims), persistent=False)

    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        zeros = self.get_buffer("zeros")

        def embed_word(word: str) -> Tensor:
            # NumPy guarantees this generator's stream, so checkpoints stay valid.
            return zeros.new_tensor(
                np.random.RandomState(zlib.crc32(word.encode())).randn(len(zeros))
            )

        return torch.stack(
            [sum(map(embed_word, sentence.split()), zeros) for sentence in sentences]
        )
