"""Predicts boxes, class logits and alignment features from a decoder layer's two branches."""

import math

import torch
from mmdet.models.layers import inverse_sigmoid
from mmdet.registry import MODELS
from torch import Tensor, nn

from ovtr.models.layers.transformer import BoxMLP
from ovtr.models.ops.frozen import compute_dot_products
from ovtr.models.ovtr.context import Context
from ovtr.models.ovtr.instances import DecoderOutput

PRIOR_PROBABILITY = 0.01  # of every class, at initialization
MAX_LOGIT = 500


@MODELS.register_module()
class OVTRHead(nn.Module):
    """`align_dims` is the width of the alignment targets, or None to train without alignment."""

    def __init__(
        self, embed_dims: int = 256, num_layers: int = 6, align_dims: int | None = 512
    ) -> None:
        super().__init__()
        self.box_mlp = BoxMLP(embed_dims)
        self.norm = nn.LayerNorm(embed_dims)
        # One entry for each layer, and a last one for the encoder's proposals.
        self.log_scale = nn.Parameter(torch.zeros(num_layers + 1))
        self.bias = nn.Parameter(
            torch.full((num_layers + 1,), math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY)))
        )
        self.text_bias = nn.Parameter(torch.zeros(embed_dims))
        self.align_dims, self.align = align_dims, nn.ModuleList()
        if align_dims:
            self.align.extend(nn.Linear(embed_dims, align_dims) for _ in range(num_layers))

    def forward(self, output: DecoderOutput, context: Context) -> dict[str, Tensor]:
        """Return `boxes` [B, N, 4] and `logits` [B, N, K]; in training, also the loss inputs."""
        offsets = self.box_mlp(output.ofa).float()
        fields = dict(
            boxes=(offsets + inverse_sigmoid(output.reference)).sigmoid(),
            logits=self.compute_logits(self.norm(output.cti), context.encoded.text, context.depth),
        )
        if self.training:  # equal to `boxes`, but with gradients to the previous layer
            reference = output.reference if context.previous is None else context.previous.boxes
            fields["loss_boxes"] = (offsets + inverse_sigmoid(reference)).sigmoid()
        if self.training and self.align:
            with torch.autocast(offsets.device.type, enabled=False):
                fields["align_features"] = self.align[context.depth](output.ofa.float())
        return fields

    def compute_logits(self, features: Tensor, text: Tensor, depth: int) -> Tensor:
        """Return float32 logits [B, N, K] for `features` [B, N, C] and `text` [B, K, C]."""
        scaled = features.float() / (self.log_scale[depth].exp() + 1e-5) + self.text_bias
        return (compute_dot_products(scaled, text) + self.bias[depth]).clamp(-MAX_LOGIT, MAX_LOGIT)
