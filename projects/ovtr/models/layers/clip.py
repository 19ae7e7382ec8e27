"""CLIP's transformer layers, which both towers of OWL-ViT use.

transformers' layers cannot attend to cached keys and values, and its text tower takes three times
as long as `CausalTower` on a list of class names.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.errors import InputError

MAX_UNFUSED_TOKENS = 1000  # beyond that, the full attention matrix takes too much memory


@dataclass(frozen=True)
class TowerConfig:
    """The fields of a tower's entry in config.json, which omits those at their default value."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_hidden_layers: int = 12
    hidden_act: str = "quick_gelu"
    layer_norm_eps: float = 1e-5

    def merge_settings(self, entry: Mapping[str, Any]) -> Self:
        return replace(self, **{f.name: entry[f.name] for f in fields(self) if f.name in entry})

    def build_norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.hidden_size, self.layer_norm_eps)

    def build_layers(self) -> nn.ModuleList:
        return nn.ModuleList(EncoderLayer(self) for _ in range(self.num_hidden_layers))


class QuickGELU(nn.Module):
    """CLIP's approximation of GELU."""

    alpha = 1.702

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.alpha * x)


class HeadAttention(nn.Module):
    """Multi-head scaled dot-product attention, without input and output projections."""

    def __init__(self, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        """Attend from `q` [B, M, C] to `k` and `v` [B, N, C], where `mask` [M, N] is true."""
        q, k, v = (x.unflatten(2, (self.num_heads, -1)).transpose(1, 2) for x in (q, k, v))
        is_small = q.is_cpu and q.dtype == torch.bfloat16 and k.shape[2] <= MAX_UNFUSED_TOKENS
        if is_small and mask is None:  # here two matrix products beat PyTorch's fused kernel
            output = ((q * q.shape[-1] ** -0.5) @ k.contiguous().mT).softmax(-1) @ v.contiguous()
        else:
            output = F.scaled_dot_product_attention(q, k, v, mask)
        return output.transpose(1, 2).flatten(2)


class EncoderLayer(nn.Module):
    """A pre-norm transformer layer. The residual stream is fp32 in any precision."""

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        width, hidden = config.hidden_size, config.intermediate_size
        self.layer_norm1, self.layer_norm2 = config.build_norm(), config.build_norm()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(width, width) for _ in range(4)
        )
        self.attention = HeadAttention(config.num_attention_heads)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.activation = {"quick_gelu": QuickGELU, "gelu": nn.GELU}[config.hidden_act]()

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Apply self-attention and the feed-forward network to `x` [B, N, C]."""
        queries, keys, values = self.project_tokens(x)
        return self.update_tokens(x, queries, keys, values, mask)

    def project_tokens(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the queries, keys and values of `x`, [B, M, C] each."""
        x = self.layer_norm1(x)
        return self.q_proj(x), self.k_proj(x), self.v_proj(x)

    def update_tokens(
        self, x: Tensor, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        """Return the layer's output for `x` [B, M, C], given [B, N, C] `keys` and `values`."""
        x = x + self.out_proj(self.attention(queries, keys, values, mask))
        return x + self.fc2(self.activation(self.fc1(self.layer_norm2(x))))


def gather_tokens(cached: Tensor, index: int, new: Tensor, source_indices: Tensor) -> Tensor:
    """Return the [B, N, C] rows `source_indices` of `cached[index]` [S, C] followed by `new`.

    `new` is [B, M, C], and counts as B x M rows.
    """
    return torch.cat([cached[index].to(new.dtype), new.flatten(0, 1)])[source_indices]


def build_with_weights[Network: nn.Module](
    build_network: Callable[[], Network], state: Mapping[str, Tensor], source: object
) -> Network:
    """Return a frozen network that holds the tensors of `state` without copying them."""
    try:
        with torch.device("meta"):
            network = build_network().requires_grad_(False)
        network.load_state_dict({k: state[k].float() for k in network.state_dict()}, assign=True)
    except KeyError as error:
        raise InputError(f"cannot run the model in {source}: {error} is missing") from error
    return network
