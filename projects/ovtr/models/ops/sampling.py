"""The core of deformable attention: weighted sums of bilinear samples from a feature pyramid."""

import functools
import logging
from collections.abc import Callable

import torch
from mmcv.ops import multi_scale_deform_attn as mmcv
from torch import Tensor
from torch.nn import functional as F

from ovtr import compat
from ovtr.models.ops.grid import TokenGrid

# Maps x, y and weights, each float32 [B, Q, heads, L, P], to [B, Q, heads * D]. x and y are in
# tokens of their level, with 0 at the first token's center. Points outside a level sample zero.
Sampler = Callable[[Tensor, Tensor, Tensor], Tensor]


def make_sampler(values: Tensor, grid: TokenGrid, num_points: int, use_triton: bool) -> Sampler:
    """Return the fastest sampler of `values` [B, S, heads, D] that their device supports."""
    if use_triton and values.is_cuda and has_triton(values.device):
        return build_triton_sampler(values, grid)
    if values.is_cuda and compat.has_mmcv_kernels():
        return build_mmcv_sampler(values, grid)
    if values.requires_grad:
        return build_grid_sampler(values, grid)
    return build_bag_sampler(values, grid, num_points)


def build_bag_sampler(values: Tensor, grid: TokenGrid, num_points: int) -> Sampler:
    """Sample in plain PyTorch, with one `embedding_bag` for each of the four bilinear corners."""
    if torch.is_grad_enabled():
        values = values.float()  # training under autocast still sums in float32
    batch, _, heads, dims = values.shape
    padded = _pad_levels(values, grid)
    table = padded.view(-1, dims)
    tables = table, table[heads:]  # the second is offset to each token's right neighbor

    # Constants are expanded to a query's shape, since broadcasting over a short last axis is slow.
    widths, heights = grid.sizes.T.int()[:, None, :, None].repeat(1, heads, 1, num_points)
    strides, areas = widths + 1, (widths + 1) * (heights + 4)
    images = torch.arange(batch, device=values.device).view(-1, 1, 1, 1, 1) * padded.shape[1]
    origins = (images + areas.cumsum(1) - areas + strides + 1) * heads
    origins = (origins + torch.arange(heads, device=values.device).view(-1, 1, 1)).int()
    minimum, widths, heights = -torch.ones_like(widths).float(), widths.float(), heights.float()

    def sample_points(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        x, y = x.clamp(minimum, widths), y.clamp(minimum, heights)
        left, top = x.detach().floor(), y.detach().floor()
        cells = torch.addcmul(left, top, widths + 1).nan_to_num_().int()
        index = torch.add(origins, cells, alpha=heads)
        x_fraction, bottom_weights = x - left, weights * (y - top)
        sums: list[Tensor] = []
        for row, row_weights in (
            (index, weights - bottom_weights),
            (index + strides * heads, bottom_weights),
        ):
            right_weights = row_weights * x_fraction
            sums += map(_sum_rows, tables, (row, row), (row_weights - right_weights, right_weights))
        return functools.reduce(Tensor.add_, sums).view(batch, -1, heads * dims)

    return sample_points


def _pad_levels(values: Tensor, grid: TokenGrid) -> Tensor:
    """Zero-pad each level, so that the corners of a clamped point need no bounds check."""
    areas = [(height + 4) * (width + 1) for height, width in grid.shapes]
    padded = values.new_zeros(len(values), sum(areas), *values.shape[2:])
    start = 0
    for level, area, shape in zip(values.split(grid.counts, 1), areas, grid.shapes, strict=True):
        rows = padded[:, start : start + area].unflatten(1, (-1, shape[1] + 1))
        rows[:, 1:-3, 1:] = level.unflatten(1, shape)
        start += area
    return padded


def _sum_rows(table: Tensor, index: Tensor, row_weights: Tensor) -> Tensor:
    index = index.flatten(3).flatten(0, 2)
    row_weights = row_weights.reshape(index.shape).to(table)
    return F.embedding_bag(index, table, mode="sum", per_sample_weights=row_weights)


@functools.cache
def has_triton(device: torch.device) -> bool:
    """Return whether the kernel runs on `device`. It needs Linux, a C compiler and a recent GPU."""
    try:
        from ovtr.models.ops._triton_sampling import DeformableSampling

        point, sizes = torch.zeros(1, 1, 1, 1, 1, device=device), torch.ones(1, 2, device=device)
        DeformableSampling.apply(point[0], sizes.long(), point, point, point)
    except Exception as error:  # each missing requirement raises a different type
        logging.getLogger("ovtr").warning(
            "deformable attention is slower without Triton: %r", error
        )
        return False
    return True


def build_triton_sampler(values: Tensor, grid: TokenGrid) -> Sampler:
    from ovtr.models.ops._triton_sampling import DeformableSampling

    return functools.partial(DeformableSampling.apply, values, grid.sizes)


def build_grid_sampler(values: Tensor, grid: TokenGrid) -> Sampler:
    """Sample with mmcv's `grid_sample` code: slower than the bags forward, but faster backward."""
    sample = functools.partial(
        mmcv.multi_scale_deformable_attn_pytorch, values.float(), grid.shapes
    )
    return lambda x, y, weights: sample(_normalize_points(x, y, grid), weights)


def build_mmcv_sampler(values: Tensor, grid: TokenGrid) -> Sampler:
    """Sample with mmcv's CUDA operator, in float32: it casts the locations to the values' dtype."""
    values, shapes, counts = values.float().contiguous(), grid.sizes.flip(1), grid.sizes.prod(1)
    starts = counts.cumsum(0) - counts
    sample = functools.partial(mmcv.MultiScaleDeformableAttnFunction.apply, values, shapes, starts)
    return lambda x, y, weights: sample(
        _normalize_points(x, y, grid), weights.contiguous(), len(values)
    )


def _normalize_points(x: Tensor, y: Tensor, grid: TokenGrid) -> Tensor:
    return ((torch.stack([x, y], -1) + 0.5) / grid.sizes[:, None]).contiguous()
