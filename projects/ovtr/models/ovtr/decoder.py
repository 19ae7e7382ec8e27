"""The dual-branch decoder (section 3.2)."""

from dataclasses import replace
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ovtr.models.layers.transformer import (
    MLP,
    Attention,
    FeedForward,
    build_padding_mask,
    encode_sine_positions,
    run_layer,
)
from ovtr.models.ops.deformable_attention import DeformableAttention
from ovtr.models.ops.frozen import Memoized
from ovtr.models.ops.linear import cast_linears
from ovtr.models.ovtr.context import Context
from ovtr.models.ovtr.instances import DecoderOutput, Queries
from ovtr.models.ovtr.isolation import build_category_mask, build_content_mask


@MODELS.register_module()
class DeformableCrossAttention(DeformableAttention):
    """The paper's `cross_attn`: each query samples the encoder's memory around its box."""

    def forward(  # type: ignore[override]
        self, query: Tensor, boxes: Tensor, context: Context
    ) -> Tensor:
        """Return the features [B, N, C] that `query` [B, N, C] samples around `boxes` [B, N, 4]."""
        return super().forward(query, boxes, context.encoded.memory, context.encoded.grid)


class DecoderLayer(nn.Module):
    """Self-attention and image cross-attention, followed by two branches.

    `ofa` (object feature alignment) is independent of the text and predicts the box. `cti`
    (category-text interaction) predicts the class and feeds the next layer. Without `dual_branch`,
    `cti` serves as both.
    """

    def __init__(
        self,
        embed_dims: int,
        cross_attn: dict[str, Any],
        feedforward_dims: int = 2048,
        num_heads: int = 8,
        dual_branch: bool = True,
        track_attn: bool = True,
        text_position: bool = False,
    ) -> None:
        super().__init__()
        self.track_attn = Attention(embed_dims, num_heads) if track_attn else None
        self.self_attn = Attention(embed_dims, num_heads)
        self.cross_attn = MODELS.build(cross_attn, default_args=dict(embed_dims=embed_dims))
        self.cross_norm = nn.LayerNorm(embed_dims)
        self.ofa_ffn = FeedForward(embed_dims, feedforward_dims) if dual_branch else None
        self.text_attn = Attention(embed_dims, num_heads)
        self.cti_ffn = FeedForward(embed_dims, feedforward_dims)
        self.text_position = text_position

    def prepare_inference(self, dtype: torch.dtype) -> None:
        if len(self.cross_norm.weight) < 256:
            return  # for narrow layers, a new kernel for each track count costs more than it saves
        for ffn in filter(None, (self.ofa_ffn, self.cti_ffn)):
            cast_linears(ffn, dtype)
        cast_linears(self.self_attn, dtype)
        cast_linears(text := self.text_attn, dtype)
        text.key, text.value = Memoized(text.key), Memoized(text.value)

    def forward(
        self,
        x: Tensor,
        position: Tensor,
        boxes: Tensor,
        attention_mask: Tensor | None,
        context: Context,
    ) -> dict[str, Tensor]:
        if self.track_attn is not None and context.tracks is not None:
            num_detect, track_mask = (
                context.num_detect,
                build_padding_mask(context.tracks.valid),
            )
            updated = self.track_attn(x[:, num_detect:], position[:, num_detect:], track_mask)
            x = torch.cat([x[:, :num_detect], updated], 1)
        x = self.self_attn(x, position, attention_mask)
        x = self.cross_norm(x + self.cross_attn(x + position, boxes, context))
        text = context.encoded.text
        cti = self.cti_ffn(self.text_attn(x, position if self.text_position else None, None, text))
        return dict(cti=cti, ofa=cti if self.ofa_ffn is None else self.ofa_ffn(x))


@MODELS.register_module()
class DualBranchDecoder(nn.Module):
    """Refines the queries layer by layer. Other arguments are those of `DecoderLayer`.

    `category_isolation` holds the `ratio` for tracking and the `train_ratio`.
    """

    def __init__(
        self,
        embed_dims: int = 256,
        num_layers: int = 6,
        category_isolation: dict[str, float] | None = None,
        content_isolation: bool = False,
        with_cp: bool = False,
        **layer: Any,
    ) -> None:
        super().__init__()
        self.position_mlp = MLP(2 * embed_dims, embed_dims, embed_dims)
        self.layers = nn.ModuleList(DecoderLayer(embed_dims, **layer) for _ in range(num_layers))
        self.category_isolation, self.content_isolation = category_isolation, content_isolation
        self.with_cp = with_cp

    def forward(self, context: Context, head: nn.Module) -> list[DecoderOutput]:
        """Return each layer's output, including the fields that `head` adds."""
        outputs: list[DecoderOutput] = []
        queries = context.build_queries()
        x, boxes = queries.content, vars(queries).pop("boxes")
        for depth, layer in enumerate(self.layers):
            context = replace(context, depth=depth, previous=outputs[-1] if outputs else None)
            center_yx = torch.cat([boxes[..., :2].flip(-1), boxes[..., 2:]], -1)
            position = self.position_mlp(encode_sine_positions(center_yx, x.shape[-1] // 2))
            allowed = self.build_attention_mask(queries, context)
            fields = run_layer(layer, x, position, boxes, allowed, context, with_cp=self.with_cp)
            output = DecoderOutput(**vars(queries), reference=boxes, position=position, **fields)
            vars(output).update(head(output, context))
            outputs.append(output)
            x, boxes = output.cti, output.boxes.detach()
        return outputs

    def build_attention_mask(self, queries: Queries, context: Context) -> Tensor | None:
        """Return this layer's self-attention mask [B, N, N], true where allowed, or None."""
        valid, allowed = queries.get("valid"), None
        if context.previous is None:
            if self.content_isolation and context.tracks is not None:
                allowed = build_content_mask(queries.content, context.num_detect)
        elif self.category_isolation:
            ratio = self.category_isolation["train_ratio" if self.training else "ratio"]
            allowed = build_category_mask(context.previous.logits, context.num_detect, ratio, valid)
        padding_mask = build_padding_mask(valid)
        if allowed is None or padding_mask is None:
            return padding_mask if allowed is None else allowed
        return allowed & padding_mask
