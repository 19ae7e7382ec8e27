"""Transformer blocks shared by the encoder, decoder, head and updater."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class MLP(nn.Module):
    """Linear layers with the feature sizes `widths`, and ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = F.relu(layer(x), inplace=True)
        return last(x)


class BoxMLP(MLP):
    """Predicts an offset to a box's logits [..., 4]. The output is initialized to zero."""

    def __init__(self, embed_dims: int) -> None:
        super().__init__(embed_dims, embed_dims, embed_dims, 4)
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)


class FeedForward(MLP):
    """Computes `norm(residual + MLP(x))`. `residual` defaults to `x`."""

    def __init__(self, embed_dims: int, hidden_dims: int) -> None:
        super().__init__(embed_dims, hidden_dims, embed_dims)
        self.norm = nn.LayerNorm(embed_dims)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.norm((x if residual is None else residual) + super().forward(x))


class Attention(nn.Module):
    """Multi-head attention with its residual connection and norm."""

    def __init__(self, embed_dims: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.key: nn.Module
        self.value: nn.Module
        self.query, self.key, self.value, self.out = (
            nn.Linear(embed_dims, embed_dims) for _ in range(4)
        )
        self.norm = nn.LayerNorm(embed_dims)
        for layer in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(layer.weight, gain=0.5**0.5)  # as nn.MultiheadAttention
            nn.init.zeros_(layer.bias)

    def forward(
        self,
        x: Tensor,
        position: Tensor | None = None,
        attention_mask: Tensor | None = None,
        source: Tensor | None = None,
    ) -> Tensor:
        """Attend from `x` [B, N, C] to `source` [B, M, C], which defaults to `x`.

        `attention_mask` [B, N, M] is true where attention is allowed.
        """
        query = x if position is None else x + position
        key, value = (query, x) if source is None else (source, source)
        attended = compute_attention(
            self.query(query), self.key(key), self.value(value), self.num_heads, attention_mask
        )
        return self.norm(x + self.out(attended))


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, num_heads: int, attention_mask: Tensor | None = None
) -> Tensor:
    """Multi-head attention over projected [B, N, C] tensors."""
    q, k, v = (x.unflatten(-1, (num_heads, -1)).transpose(1, 2) for x in (query, key, value))
    mask = None if attention_mask is None else attention_mask[:, None]
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


def build_padding_mask(valid: Tensor | None) -> Tensor | None:
    """Return a [B, N, N] mask of the `valid` [B, N] keys. The diagonal is true, to avoid NaN."""
    if valid is None:
        return None
    return valid[:, None] | torch.eye(valid.shape[1], dtype=torch.bool, device=valid.device)


def encode_sine_positions(values: Tensor, dims: int, temperature: float = 1e4) -> Tensor:
    """Encode [..., K] `values` in [0, 1] as [..., K * dims] alternating sines and cosines."""
    exponents = torch.arange(0, dims, 2, device=values.device) / dims
    angles = values[..., None] * (2 * math.pi) / temperature**exponents
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)


def run_layer[Result](layer: Callable[..., Result], *inputs: object, with_cp: bool) -> Result:
    """Return `layer(*inputs)`, with activation checkpointing if `with_cp`."""
    if with_cp and torch.is_grad_enabled():
        return checkpoint(layer, *inputs, use_reentrant=False)
    return layer(*inputs)
