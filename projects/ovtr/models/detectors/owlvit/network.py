"""The image network of OWL-ViT and OWLv2, with its layers named as in their checkpoints.

PyTorch runs it directly, and `ovtr.models.layers.onnx_graph` translates it for ONNX Runtime.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from ovtr.models.layers.clip import EncoderLayer, TowerConfig, gather_tokens

TEXTURE_LAYER = 3  # early enough to distinguish two instances of one class
NUM_OUTPUTS = 6  # of `ImageNetwork.forward`


class ImageNetwork(nn.Module):
    """The vision transformer with its box and class heads."""

    def __init__(
        self, config: TowerConfig, patch_size: int, num_positions: int, text_width: int
    ) -> None:
        super().__init__()
        width = config.hidden_size
        self.patch_size = patch_size
        self.class_embedding = nn.Parameter(torch.empty(width))
        self.position_embedding = nn.Parameter(torch.empty(num_positions, width))
        self.patch_embedding = nn.Linear(3 * patch_size**2, width, bias=False)
        self.pre_layernorm, self.post_layernorm, self.layer_norm = (
            config.build_norm() for _ in range(3)
        )
        self.layers = config.build_layers()
        self.box_dense0, self.box_dense1 = nn.Linear(width, width), nn.Linear(width, width)
        self.box_dense2, self.gelu = nn.Linear(width, 4), nn.GELU()
        self.class_dense0 = nn.Linear(width, text_width)
        self.class_logit_shift, self.class_logit_scale = nn.Linear(width, 1), nn.Linear(width, 1)

    def forward(self, pixels: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        """Encode [B, N, 3 x patch²] `pixels` at [N, C] `positions`. Token 0 is the class token.

        Returns:
            Each token's box offsets, features, class embedding, logit shift, logit scale before
            its activation, and texture: [B, N, ...] each.
        """
        x = texture = self.pre_layernorm(self.patch_embedding(pixels) + positions)
        for depth, layer in enumerate(self.layers, 1):
            x = layer(x)
            if depth == TEXTURE_LAYER:
                texture = x
        return *self._apply_heads(x), texture

    def forward_cached(
        self, pixels: Tensor, positions: Tensor, cached: Tensor, source_indices: Tensor
    ) -> tuple[Tensor, ...]:
        """Encode M of each image's N tokens, which attend to all N.

        Args:
            pixels: [B, M, 3 x patch²], with the class token first.
            positions: [B, M, C].
            cached: [2 L, S, C] the keys and values of S earlier tokens in each of the L layers.
            source_indices: [B, N] each token's index among the S cached and B x M new tokens.

        Returns:
            The outputs of `forward` for the M tokens, then their 2 L keys and values, [B, M, C].
        """
        x = texture = self.pre_layernorm(self.patch_embedding(pixels) + positions)
        keys_values = []
        for index, layer in enumerate(cast(Sequence[EncoderLayer], self.layers)):
            queries, keys, values = layer.project_tokens(x)
            keys_values += [keys, values]
            keys = gather_tokens(cached, 2 * index, keys, source_indices)
            values = gather_tokens(cached, 2 * index + 1, values, source_indices)
            x = layer.update_tokens(x, queries, keys, values)
            if index + 1 == TEXTURE_LAYER:
                texture = x
        return *self._apply_heads(x), texture, *keys_values

    def _apply_heads(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.post_layernorm(x)
        x = self.layer_norm(x * x.narrow(1, 0, 1))
        offsets = self.box_dense2(self.gelu(self.box_dense1(self.gelu(self.box_dense0(x)))))
        shift, scale = self.class_logit_shift(x), self.class_logit_scale(x)
        return offsets, x, self.class_dense0(x), shift, scale
