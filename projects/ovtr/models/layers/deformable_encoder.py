"""The Deformable DETR encoder and proposal stage, shared by OVTR and GOVTracker."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmdet.models.layers import SinePositionalEncoding
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.errors import InputError
from ovtr.models.layers.transformer import BoxMLP, FeedForward, run_layer
from ovtr.models.ops.deformable_attention import DeformableAttention
from ovtr.models.ops.devices import get_float_dtype, set_convolution_precision
from ovtr.models.ops.frozen import tune_convolutions
from ovtr.models.ops.grid import TokenGrid
from ovtr.models.ops.linear import cast_linears
from ovtr.structures.batched_instances import BatchedInstances

CHUNK_TOKENS = 2048  # the temporaries of one chunk fit in the CPU cache


def apply_in_chunks(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Apply `function` to [B, S, ...] `inputs`. CPU inference splits S to save time and memory."""
    if not inputs[0].is_cpu or (torch.is_grad_enabled() and inputs[0].requires_grad):
        return function(*inputs)
    chunks = zip(*(tokens.split(CHUNK_TOKENS, 1) for tokens in inputs), strict=True)
    return torch.cat([function(*chunk) for chunk in chunks], 1)


def pad_batch(images: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """Stack [3, h, w] `images`. Also returns the padding mask [B, H, W], or None if sizes match."""
    if len({image.shape for image in images}) == 1:
        return torch.stack(list(images)), None
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))

    def pad_image(image: Tensor) -> Tensor:
        return F.pad(image, (0, width - image.shape[-1], 0, height - image.shape[-2]))

    pixel_mask = torch.stack(
        [pad_image(torch.ones_like(image[0], dtype=torch.bool)) for image in images]
    )
    return torch.stack([pad_image(image) for image in images]), ~pixel_mask


class EncoderLayer(nn.Module):
    def __init__(self, embed_dims: int, feedforward_dims: int, **attention: int) -> None:
        super().__init__()
        self.self_attn = DeformableAttention(embed_dims, **attention)
        self.norm = nn.LayerNorm(embed_dims)
        self.ffn = FeedForward(embed_dims, feedforward_dims)

    def prepare_inference(self, dtype: torch.dtype) -> None:
        cast_linears(self.ffn, dtype)

    def forward(self, tokens: Tensor, position: Tensor, grid: TokenGrid) -> Tensor:
        sample = self.self_attn.build_sampler(tokens, grid)

        def update_tokens(x: Tensor, position: Tensor, centers: Tensor) -> Tensor:
            attended = self.self_attn.attend_queries(x + position, centers, sample, grid)
            return self.ffn(self.norm(x + attended))

        return apply_in_chunks(update_tokens, tokens, position, grid.anchors[..., :2])


@MODELS.register_module()
class DeformableEncoder(BaseModule):
    """Any mmdet backbone and neck, then layers of deformable self-attention."""

    def __init__(
        self,
        backbone: dict[str, Any],
        neck: dict[str, Any],
        embed_dims: int = 256,
        feedforward_dims: int = 2048,
        num_layers: int = 6,
        num_heads: int = 8,
        num_levels: int = 4,
        num_points: int = 4,
        temperature: float = 20,
        offset: float = 0.0,
        with_cp: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.neck = MODELS.build(backbone), MODELS.build(neck)
        self.encoding = SinePositionalEncoding(
            embed_dims // 2, temperature, normalize=True, offset=offset
        )
        self.level_embed = nn.Parameter(torch.randn(num_levels, embed_dims))
        attention = dict(num_heads=num_heads, num_levels=num_levels, num_points=num_points)
        self.layers = nn.ModuleList(
            EncoderLayer(embed_dims, feedforward_dims, **attention) for _ in range(num_layers)
        )
        self.with_cp = with_cp
        self.inference_dtype: torch.dtype | None = None

    def prepare_inference(self, dtype: torch.dtype) -> None:
        """Cast the convolutions to `dtype`. Residuals, norms and positions stay in float32."""
        dtype = get_float_dtype(dtype)
        tune_convolutions(self.backbone, dtype)
        tune_convolutions(self.neck, dtype)
        self.inference_dtype = dtype

    def tokenize_images(
        self, images: Tensor, padding: Tensor | None
    ) -> tuple[Tensor, Tensor, TokenGrid]:
        """Return the first layer's tokens [B, S, C], their position embeddings, and their grid."""
        with set_convolution_precision(self.inference_dtype, images.device):
            levels = self.neck(self.backbone(images.contiguous(memory_format=torch.channels_last)))
        shapes = tuple((level.shape[2], level.shape[3]) for level in levels)
        if padding is None:
            grid = TokenGrid.get_cached(shapes, self.encoding, images.device)
        else:
            grid = TokenGrid(shapes, self.encoding, images.device, padding)
        tokens = torch.cat([level.flatten(2).transpose(1, 2) for level in levels], 1).float()
        levels_and_embeddings = zip(
            grid.position.split(grid.counts, 1), self.level_embed, strict=True
        )
        return tokens, torch.cat([sines + level for sines, level in levels_and_embeddings], 1), grid

    def forward(self, images: Tensor, padding: Tensor | None = None) -> tuple[Tensor, TokenGrid]:
        """Encode `images` [B, 3, H, W] to the memory [B, S, C]. `padding` is from `pad_batch`."""
        tokens, position, grid = self.tokenize_images(images, padding)
        for layer in self.layers:
            tokens = run_layer(layer, tokens, position, grid, with_cp=self.with_cp)
        return tokens, grid


class Proposals(BatchedInstances):
    """The tokens that are selected as decoder queries."""

    index: Tensor  # [B, n] among all tokens
    features: Tensor  # [B, n, C]
    boxes: Tensor  # [B, n, 4] (cx, cy, w, h)


class ProposalSelector(nn.Module):
    """The first stage of a two-stage DETR: selects the best tokens and predicts their boxes."""

    def __init__(self, embed_dims: int, num_proposals: int) -> None:
        super().__init__()
        self.num_proposals = num_proposals
        self.project = nn.Linear(embed_dims, embed_dims)
        self.norm = nn.LayerNorm(embed_dims)
        self.box_mlp = BoxMLP(embed_dims)

    def prepare_inference(self, dtype: torch.dtype) -> None:
        """Stay in float32: in half precision, many scores would tie."""
        cast_linears(self, torch.float32)

    def forward(
        self, memory: Tensor, grid: TokenGrid, score_features: Callable[[Tensor], Tensor]
    ) -> Proposals:
        """Return the `num_proposals` top-scoring tokens of `memory` [B, S, C], best first.

        `score_features` maps features [B, n, C] to scores [B, n].
        """
        if memory.shape[1] < self.num_proposals:
            raise InputError(
                f"the frames are too small: they have {memory.shape[1]} tokens, but the model "
                f"selects {self.num_proposals}; increase --size"
            )
        with torch.no_grad():
            scores = apply_in_chunks(
                lambda *chunk: score_features(self.project_features(*chunk)), memory, grid.border
            )
            if grid.padding is not None:
                scores = scores.masked_fill(grid.padding, -torch.inf)
        return self.build_proposals(memory, grid, self.select_indices(scores))

    def select_indices(self, scores: Tensor) -> Tensor:
        return scores.topk(self.num_proposals).indices

    def project_features(self, memory: Tensor, border: Tensor) -> Tensor:
        return self.norm(self.project(memory.masked_fill(border[..., None], 0)).float())

    def build_proposals(self, memory: Tensor, grid: TokenGrid, index: Tensor) -> Proposals:
        """Return the proposals of the tokens `index` [B, n]. Border tokens get the box (1, 1, 1,
        1).
        """
        anchors, border = (
            grid.anchors.expand(len(index), -1, -1),
            grid.border.expand(len(index), -1),
        )
        tokens = BatchedInstances(memory=memory, anchors=anchors, border=border).gather_rows(index)
        features = self.project_features(tokens.memory, tokens.border)
        anchor_logits = tokens.anchors.logit().masked_fill(tokens.border[..., None], torch.inf)
        boxes = (self.box_mlp(features) + anchor_logits).sigmoid()
        return Proposals(index=index, features=features, boxes=boxes)
