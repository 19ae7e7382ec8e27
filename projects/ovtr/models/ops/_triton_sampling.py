"""Triton kernels for deformable sampling. A row is one attention head of one query."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import FunctionCtx

BLOCK_ROWS = 32  # per program instance


@triton.jit
def _locate_corner(x, y, width, height, right: tl.constexpr, lower: tl.constexpr):  # type: ignore[no-untyped-def]
    """Return a bilinear corner's token index, its in-bounds mask, and its x and y weights."""
    column, row = tl.floor(x) + right, tl.floor(y) + lower
    is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    token = tl.where(is_inside, row * width + column, 0.0).to(tl.int64)
    return token, is_inside, 1 - tl.abs(x - column), 1 - tl.abs(y - row)


@triton.jit
def _sample_kernel(  # type: ignore[no-untyped-def]
    values, sizes, xs, ys, weights,
    result,  # the output in the forward pass; its gradient in the backward pass
    d_values, d_xs, d_ys, d_weights,
    num_rows, num_queries, num_tokens,
    heads: tl.constexpr, dims: tl.constexpr, levels: tl.constexpr, points: tl.constexpr,
    block_rows: tl.constexpr, block_dims: tl.constexpr, backward: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * block_rows + tl.arange(0, block_rows)
    channels = tl.arange(0, block_dims)[None, :]
    row_mask = rows < num_rows
    mask = row_mask[:, None] & (channels < dims)
    outputs = result + rows[:, None] * dims + channels
    if backward:
        accumulator = tl.load(outputs, mask, other=0.0).to(tl.float32)
    else:
        accumulator = tl.zeros((block_rows, block_dims), tl.float32)

    first_token = rows // (num_queries * heads) * num_tokens
    for level in range(levels):
        width, height = tl.load(sizes + 2 * level), tl.load(sizes + 2 * level + 1)
        for point in range(points):
            point_index = (rows * levels + level) * points + point
            x = tl.load(xs + point_index, row_mask, other=0.0)
            y = tl.load(ys + point_index, row_mask, other=0.0)
            weight = tl.load(weights + point_index, row_mask, other=0.0)
            d_x, d_y, d_weight = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x)
            for corner in tl.static_range(4):
                token, is_inside, x_weight, y_weight = _locate_corner(
                    x, y, width, height, corner % 2, corner // 2
                )
                value_rows = (first_token + token) * heads + rows % heads
                value_offsets = value_rows[:, None] * dims + channels
                value_mask = mask & is_inside[:, None]
                value = tl.load(values + value_offsets, value_mask, other=0.0).to(tl.float32)
                corner_weight = (weight * x_weight * y_weight)[:, None]
                if backward:
                    tl.atomic_add(d_values + value_offsets, accumulator * corner_weight, value_mask)
                    d_sample = tl.sum(accumulator * value, 1)
                    d_weight += d_sample * x_weight * y_weight
                    d_x += d_sample * weight * y_weight * (corner % 2 * 2 - 1)
                    d_y += d_sample * weight * x_weight * (corner // 2 * 2 - 1)
                else:
                    accumulator += value * corner_weight
            if backward:
                tl.store(d_xs + point_index, d_x, row_mask)
                tl.store(d_ys + point_index, d_y, row_mask)
                tl.store(d_weights + point_index, d_weight, row_mask)
        first_token += width * height
    if not backward:
        tl.store(outputs, accumulator.to(result.dtype.element_ty), mask)


def _launch_kernel(
    inputs: list[Tensor], result: Tensor, gradients: list[Tensor] | None = None
) -> None:
    values, _, x, _, _ = inputs
    batch, queries, heads, levels, points = x.shape
    rows, tokens, dims = batch * queries * heads, values.shape[1], values.shape[3]
    with torch.cuda.device_of(values):
        _sample_kernel[(triton.cdiv(rows, BLOCK_ROWS),)](
            *inputs, result, *(gradients if gradients else (None,) * 4), rows, queries, tokens,
            heads, dims, levels, points, BLOCK_ROWS, triton.next_power_of_2(dims),
            gradients is not None,
        )  # fmt: skip


class DeformableSampling(torch.autograd.Function):
    """Inputs: values [B, S, heads, D], level sizes [L, 2], and a `Sampler`'s x, y and weights."""

    @staticmethod
    def forward(ctx: FunctionCtx, *tensors: Tensor) -> Tensor:
        inputs = [tensor.contiguous() for tensor in tensors]
        values, _, x, _, _ = inputs
        result = values.new_empty(*x.shape[:2], values.shape[2] * values.shape[3])
        _launch_kernel(inputs, result)
        ctx.save_for_backward(*inputs)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: FunctionCtx, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs = list(ctx.saved_tensors)  # type: ignore[attr-defined]
        values, _, *points = inputs
        gradients = [torch.zeros_like(tensor, dtype=torch.float32) for tensor in (values, *points)]
        _launch_kernel(inputs, gradient.contiguous(), gradients)
        return gradients[0].to(values.dtype), None, *gradients[1:]
