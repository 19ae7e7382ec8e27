"""SAM 2's image encoder and mask decoder from transformers, on small images.

SAM 2 was trained on 1024 x 1024 pixels. A smaller image is centered on that canvas
and takes the position embeddings of that region. Resizing them to the image gives worse masks.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.checkpoints.hub import freeze_module, load_pretrained
from ovtr.models.ops.devices import get_float_dtype
from ovtr.models.ops.linear import cast_linears

SAM2_TINY = "facebook/sam2.1-hiera-tiny"
CANVAS_SIDE = 1024  # pixels a side
STRIDE = 16  # pixels for each cell of the coarsest feature map
PIXEL_MEAN, PIXEL_STD = (
    (123.675, 116.28, 103.53),
    (58.395, 57.12, 57.375),
)  # ImageNet's, of RGB from 0 to 255


class Features(NamedTuple):
    """The feature maps of B images of h x w cells."""

    fine: Tensor  # [B, 32, 4h, 4w]
    middle: Tensor  # [B, 64, 2h, 2w]
    coarse: Tensor  # [B, 256, h, w]


class MaskCandidates(NamedTuple):
    """M candidate masks for each of B prompts."""

    logits: Tensor  # [B, M, 4h, 4w]
    quality: Tensor  # [B, M] predicted IoU
    tokens: Tensor  # [B, M, 256]
    presence: Tensor  # [B] logit that the object is visible


class Sam2(nn.Module):
    """A frozen `Sam2VideoModel` whose submodules are called directly, with `config` overrides."""

    patch_positions: Tensor  # [1, 96, 256, 256]
    cell_positions: Tensor  # [1, 256, 64, 64]

    def __init__(self, name: str = SAM2_TINY, **config: object) -> None:
        from transformers import Sam2VideoModel

        super().__init__()
        self.net = freeze_module(load_pretrained(Sam2VideoModel, name, **config))
        hiera, side = self.net.vision_encoder.backbone, CANVAS_SIDE // 4
        repeats = side // hiera.pos_embed_window.shape[-1]
        patches = F.interpolate(hiera.pos_embed, (side, side), mode="bicubic")
        patches += hiera.pos_embed_window.tile(repeats, repeats)
        self.register_buffer("patch_positions", patches, persistent=False)
        cells = self.net.get_image_wide_positional_embeddings()
        self.register_buffer("cell_positions", cells, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.patch_positions.device

    @property
    def dtype(self) -> torch.dtype:
        return self.patch_positions.dtype

    def prepare_inference(self, dtype: torch.dtype) -> None:
        """Cast the weights in place: to bf16 on a CPU that supports it, else to fp32.

        The prompt encoder always stays in fp32, which its sine embeddings need.
        """
        net, dtype = (
            self.net,
            get_float_dtype(dtype) if self.device.type == "cpu" else torch.float32,
        )
        self.patch_positions = self.patch_positions.to(dtype)
        for module in (
            net.vision_encoder,
            net.mask_decoder,
            net.memory_attention,
            net.memory_encoder,
        ):
            cast_linears(module, dtype)
            for weight in module.parameters():
                weight.data = weight.data.to(dtype)

    def encode_image(self, rgb: np.ndarray) -> Features:
        """Encode an [H, W, 3] uint8 image whose sides are multiples of 32, up to 1024."""
        encoder, decoder = self.net.vision_encoder, self.net.mask_decoder
        pixels = (torch.tensor(rgb) - torch.tensor(PIXEL_MEAN)) / torch.tensor(PIXEL_STD)
        tokens = encoder.backbone.patch_embed(pixels[None].permute(0, 3, 1, 2).to(self.device))
        tokens = tokens + crop_to_image(self.patch_positions, *rgb.shape[:2]).permute(0, 2, 3, 1)
        stages = []
        for index, block in enumerate(encoder.backbone.blocks):
            tokens = block(tokens)
            if index in encoder.backbone.stage_ends:
                stages.append(tokens)
        coarse, middle, fine = encoder.neck(stages)[0][-3:]
        return Features(decoder.conv_s0(fine), decoder.conv_s1(middle), coarse)

    def add_no_memory_embedding(self, features: Features) -> Features:
        """Return the decoder's input for `features` of an image without previous frames."""
        coarse = features.coarse + self.net.no_memory_embedding.view(1, -1, 1, 1)
        return features._replace(coarse=coarse)

    def decode_masks(self, features: Features, boxes: np.ndarray | None) -> MaskCandidates:
        """Decode one mask for each of B images and its [B, 4] box in pixels, or three if None."""
        height, width = (STRIDE * cells for cells in features.coarse.shape[2:])
        if boxes is None:
            prompts = self.net.prompt_encoder.not_a_point_embed.weight.expand(1, 1, 2, -1)
        else:
            corners = torch.from_numpy(
                boxes + [_get_canvas_offset(width), _get_canvas_offset(height)] * 2
            ).float()
            prompts, _ = self.net.prompt_encoder(None, None, corners[:, None].to(self.device), None)
        no_mask = self.net.prompt_encoder.no_mask_embed.weight.view(1, -1, 1, 1)
        positions = crop_to_image(self.cell_positions, height, width)
        logits, quality, tokens, presence = self.net.mask_decoder(
            image_embeddings=features.coarse.to(self.dtype),
            image_positional_embeddings=positions.to(self.dtype).expand_as(features.coarse),
            sparse_prompt_embeddings=prompts.to(self.dtype),
            dense_prompt_embeddings=no_mask.to(self.dtype),
            multimask_output=boxes is None,
            high_resolution_features=[features.fine, features.middle],
        )
        return MaskCandidates(
            *(x[:, 0].float() for x in (logits, quality, tokens, presence[..., 0]))
        )


def crop_to_image(table: Tensor, height: int, width: int) -> Tensor:
    """Return the region of a [..., n, n] canvas `table` under a centered image of that size."""
    stride = CANVAS_SIDE // table.shape[-1]
    top, left = _get_canvas_offset(height) // stride, _get_canvas_offset(width) // stride
    return table[..., top : top + height // stride, left : left + width // stride]


def _get_canvas_offset(side: int) -> int:
    return (CANVAS_SIDE - side) // 64 * 32  # aligned to the first stages' attention windows
