"""Appearance embeddings of box crops, from the first layers of DINOv2."""

import cv2
import numpy as np
import torch
from mmdet.registry import MODELS
from torch import nn
from torch.nn import functional as F

from ovtr.checkpoints.hub import freeze_module, load_pretrained
from ovtr.errors import InputError
from ovtr.models.ops.linear import cast_linears

IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
ROW_COUNT, COLUMN_COUNT = 10, 4  # patches in a crop
BACKGROUND_WEIGHT = 0.3


@MODELS.register_module()
class Dinov2Embedder(nn.Module):
    """Concatenates the normalized mean token of each row of patches.

    Early layers encode color and texture, which distinguish individuals of one class better than
    the class token does. The outer columns are mostly background, so they count negatively.

    Args:
        name: A DINOv2 model on the Hugging Face hub, or its directory.
        num_layers: The number of transformer layers to load and run.
    """

    def __init__(self, name: str = "facebook/dinov2-small", num_layers: int = 4) -> None:
        from transformers import Dinov2Config, Dinov2Model

        super().__init__()
        config = load_pretrained(Dinov2Config, name)
        if not 1 <= num_layers <= config.num_hidden_layers:
            raise InputError(
                f"num_layers={num_layers} is invalid; expected 1 to {config.num_hidden_layers}"
            )
        config.num_hidden_layers = num_layers
        self.model = freeze_module(load_pretrained(Dinov2Model, name, config=config))
        self.crop_size = COLUMN_COUNT * config.patch_size, ROW_COUNT * config.patch_size

    def prepare_inference(self, dtype: torch.dtype) -> None:
        """Use the fastest fp32 matrix product for any `dtype`; batches are too small to gain."""
        cast_linears(self.model, torch.float32)

    @torch.no_grad()
    def forward(self, crops: list[np.ndarray]) -> np.ndarray:
        """Return [N, D] float32 unit vectors for N > 0 uint8 RGB crops [h, w, 3] of any size."""
        pixels = torch.from_numpy(np.stack([self._resize_crop(crop) for crop in crops]))
        pixels = (pixels - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
        pixels = pixels.permute(0, 3, 1, 2).to(self.model.device)
        tokens = self.model(pixels, output_hidden_states=True).hidden_states[-1]
        patches = tokens[:, 1:].unflatten(1, (ROW_COUNT, COLUMN_COUNT))
        inner = F.normalize(patches[:, :, 1:-1].mean(2), dim=-1)  # [N, ROW_COUNT, C]
        outer = F.normalize(patches[:, :, [0, -1]].mean(2), dim=-1)
        return F.normalize((inner - BACKGROUND_WEIGHT * outer).flatten(1), dim=1).cpu().numpy()

    def _resize_crop(self, crop: np.ndarray) -> np.ndarray:
        interpolation = cv2.INTER_AREA if len(crop) > self.crop_size[1] else cv2.INTER_CUBIC
        return cv2.resize(crop, self.crop_size, interpolation=interpolation)
