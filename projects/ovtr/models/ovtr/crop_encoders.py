"""Image encoders that embed object crops, as targets for OVTR's alignment loss."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from PIL.Image import Image
from torch import Tensor, nn

from ovtr.checkpoints.hub import load_pretrained
from ovtr.models.text.open_clip_encoder import load_open_clip


@MODELS.register_module()
class OpenClipImageEncoder(nn.Module):
    def __init__(self, name: str = "ViT-B-32-quickgelu", pretrained: str = "openai") -> None:
        super().__init__()
        self.model, _, self.transform = load_open_clip(name, pretrained)

    def forward(self, crops: Sequence[Image]) -> Tensor:
        """Return the unnormalized [N, D] embeddings of `crops`."""
        pixels = torch.stack([self.transform(crop) for crop in crops])
        return self.model.encode_image(pixels.to(next(self.parameters()).device))


@MODELS.register_module()
class HubImageEncoder(nn.Module):
    """The image encoder of the hub model `name`, which matches `HubTextEncoder(name)`."""

    def __init__(self, name: str) -> None:
        from transformers import AutoImageProcessor, AutoModel

        super().__init__()
        self.model = load_pretrained(AutoModel, name, dtype=torch.float32)
        self.processor = load_pretrained(AutoImageProcessor, name)

    def forward(self, crops: Sequence[Image]) -> Tensor:
        """Return the unnormalized [N, D] embeddings of `crops`."""
        pixels = self.processor(images=list(crops), return_tensors="pt")["pixel_values"]
        return self.model.get_image_features(pixels.to(self.model.device)).pooler_output
