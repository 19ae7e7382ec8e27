"""Multi-scale deformable attention (Zhu et al., 2021)."""

import math

import torch
from torch import Tensor, nn

from ovtr.models.ops.grid import TokenGrid
from ovtr.models.ops.linear import cast_linears
from ovtr.models.ops.sampling import Sampler, make_sampler


class DeformableAttention(nn.Module):
    """Each query samples a few points around its reference. Parameter names follow mmcv."""

    def __init__(
        self, embed_dims: int = 256, num_heads: int = 8, num_levels: int = 4, num_points: int = 4
    ) -> None:
        super().__init__()
        self.layout = (num_heads, num_levels, num_points)
        self.sampling_offsets = nn.Linear(embed_dims, math.prod(self.layout) * 2)
        self.attention_weights = nn.Linear(embed_dims, math.prod(self.layout))
        self.value_proj = nn.Linear(embed_dims, embed_dims)
        self.output_proj = nn.Linear(embed_dims, embed_dims)
        self.use_triton = False
        self._init_weights()

    @torch.no_grad()
    def _init_weights(self) -> None:
        """Initialize each head to sample along a different direction, with uniform weights."""
        for parameter in self.parameters():
            parameter.zero_()
        nn.init.xavier_uniform_(self.value_proj.weight)
        nn.init.xavier_uniform_(self.output_proj.weight)
        heads, _, points = self.layout
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], -1)
        directions /= directions.abs().amax(-1, keepdim=True)
        steps = torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias.view(*self.layout, 2).copy_(directions[:, None, None] * steps)

    def prepare_inference(self, dtype: torch.dtype) -> None:
        cast_linears(self, dtype)

    def forward(self, query: Tensor, reference: Tensor, tokens: Tensor, grid: TokenGrid) -> Tensor:
        """Attend from `query` [B, Q, C] to `tokens` [B, S, C]. Returns [B, Q, C].

        `reference` holds points [B, Q, 2] or (cx, cy, w, h) boxes [B, Q, 4], normalized.
        """
        return self.attend_queries(query, reference, self.build_sampler(tokens, grid), grid)

    def build_sampler(self, tokens: Tensor, grid: TokenGrid) -> Sampler:
        """Project `tokens` [B, S, C] to values. The result is shared by all queries."""
        values = self.value_proj(tokens)
        if grid.padding is not None:
            values = values.masked_fill(grid.padding[..., None], 0)
        return make_sampler(
            values.unflatten(-1, (self.layout[0], -1)), grid, self.layout[2], self.use_triton
        )

    def attend_queries(
        self, query: Tensor, reference: Tensor, sample: Sampler, grid: TokenGrid
    ) -> Tensor:
        """The query-dependent step of `forward`, which can run on chunks of the queries."""
        heads, _, points = self.layout
        weights = self.attention_weights(query).float().unflatten(-1, (heads, -1)).softmax(-1)
        offsets = self.sampling_offsets(query).float().unflatten(-1, (*self.layout, 2))
        offsets = offsets.movedim(-1, 0)  # [2, B, Q, heads, L, P]
        extents = grid.extents.movedim(-1, 0)[:, :, None, None, :, None]
        extents = extents.repeat_interleave(points, -1)
        reference = reference.movedim(-1, 0)[..., None, None, None]
        if len(reference) == 4:
            offsets = offsets * (reference[2:] * extents / (2 * points))
        centers = reference[:2] * extents - 0.5
        x, y = centers[0] + offsets[0], centers[1] + offsets[1]
        return self.output_proj(sample(x, y, weights.view_as(x)))
