"""Image-text fusion in the encoder (section 3.2), with Grounding DINO's block."""

import torch
from mmdet.models.utils.vlfuse_helper import BiMultiHeadAttention, SingleScaleBiAttentionBlock
from torch import Tensor, nn

from ovtr.models.layers.transformer import compute_attention
from ovtr.models.ops.linear import cast_linears


class FusionLayer(SingleScaleBiAttentionBlock):
    attn: nn.Module

    def prepare_inference(self, dtype: torch.dtype) -> None:
        cast_linears(self, dtype)
        self.attn = _FusedBiAttention(self.attn)


class _FusedBiAttention(nn.Module):
    """mmdet's bidirectional attention without its [tokens, texts] matrices of several gigabytes."""

    def __init__(self, attention: BiMultiHeadAttention) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, image: Tensor, text: Tensor, **unused_masks: None) -> tuple[Tensor, Tensor]:
        attention = self.attention
        image_keys, text_keys = attention.v_proj(image), attention.l_proj(text)
        image_update = compute_attention(
            image_keys, text_keys, attention.values_l_proj(text), attention.num_heads
        )
        text_update = compute_attention(
            text_keys, image_keys, attention.values_v_proj(image), attention.num_heads
        )
        return attention.out_v_proj(image_update), attention.out_l_proj(text_update)
