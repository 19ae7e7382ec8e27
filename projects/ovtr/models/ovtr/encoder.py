"""OVTR's encoder. The tokens most similar to any class text become the detect queries."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ovtr.models.layers.deformable_encoder import DeformableEncoder, ProposalSelector
from ovtr.models.layers.transformer import run_layer
from ovtr.models.ops.frozen import Memoized, compute_dot_products
from ovtr.models.ovtr.context import Encoded
from ovtr.models.ovtr.fusion import FusionLayer
from ovtr.models.ovtr.instances import Queries
from ovtr.models.text.base import Prompts


@MODELS.register_module()
class TextGuidedEncoder(DeformableEncoder):
    """With `fusion`, image and text attend to each other before each layer, as in the paper.

    `fusion` holds the `embed_dim` and `num_heads` of Grounding DINO's block.
    """

    def __init__(
        self,
        embed_dims: int = 256,
        text_dims: int = 512,
        num_queries: int = 900,
        fusion: dict[str, Any] | None = None,
        **encoder: Any,
    ) -> None:
        super().__init__(embed_dims=embed_dims, **encoder)
        self.text_proj: nn.Module = nn.Linear(text_dims, embed_dims)
        self.selector = ProposalSelector(embed_dims, num_queries)
        self.content = nn.Parameter(torch.randn(num_queries, embed_dims))
        self.fusion_layers = nn.ModuleList()
        if fusion:
            self.fusion_layers.extend(
                FusionLayer(embed_dims, embed_dims, **fusion) for _ in self.layers
            )

    def prepare_inference(self, dtype: torch.dtype) -> None:
        super().prepare_inference(dtype)
        self.text_proj = Memoized(self.text_proj)

    def encode_frames(self, images: Tensor, prompts: Prompts) -> list[Encoded]:
        """Encode `images` [B, 3, H, W] one by one: a single frame saturates the device."""
        return [self(image[None], prompts.embeddings[None]) for image in images]

    def forward(  # type: ignore[override]
        self, images: Tensor, embeddings: Tensor, padding: Tensor | None = None
    ) -> Encoded:
        """Encode [B, 3, H, W] images, each with its own text `embeddings` [B, K, D]."""
        memory, position, grid = self.tokenize_images(images, padding)
        text = self.text_proj(embeddings).float()
        for depth, layer in enumerate(self.layers):
            if self.fusion_layers:
                fusion_layer = self.fusion_layers[depth]
                memory, text = run_layer(
                    fusion_layer, memory, text, grid.padding, with_cp=self.with_cp
                )
            memory = run_layer(layer, memory, position, grid, with_cp=self.with_cp)
        proposals = self.selector(
            memory, grid, lambda features: compute_dot_products(features, text).amax(-1)
        )
        content = self.content.expand(len(images), -1, -1)
        queries = Queries(content=content, boxes=proposals.boxes.detach())
        return Encoded(queries, text, memory, grid, proposals)
