"""The frozen image encoder of OWL-ViT or OWLv2: one box and one class embedding for each patch."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from ovtr.checkpoints.hub import freeze_module, get_model_directory
from ovtr.checkpoints.mapped import MappedModel
from ovtr.models.detectors.owlvit import pretrained
from ovtr.models.ops.linear import cast_linears
from ovtr.models.ops.onnx_engine import has_onnxruntime

Engine = Callable[..., Sequence[Tensor]]


@dataclass(frozen=True)
class Patches:
    """OWL-ViT's outputs for the N = rows x columns patches of one image."""

    boxes: Tensor  # [N, 4] normalized corners
    features: Tensor  # [N, C] the last layer's tokens
    embeddings: Tensor  # [N, D] unit vectors in the space of the text embeddings
    shift: Tensor  # [N, 1]
    scale: Tensor  # [N, 1]
    texture: Tensor  # [rows, columns, C] an early layer's tokens
    image: Tensor  # [3, H, W] the normalized input

    @property
    def size(self) -> tuple[int, int]:
        """The input's width and height."""
        return self.image.shape[2], self.image.shape[1]

    def compute_logits(self, texts: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return [N, K] uncalibrated logits for [K, D] unit text embeddings."""
        return (self.embeddings[rows] @ texts.T + self.shift[rows]) * self.scale[rows]


def to_cpu(batch: Sequence[Patches]) -> list[Patches]:
    """Move `batch` to the CPU in one copy, so with one synchronization. `image` is left empty."""
    if all(patches.boxes.is_cpu for patches in batch):
        return list(batch)
    frames = [dict(vars(patches), image=patches.image[:0]) for patches in batch]
    tensors = [tensor for frame in frames for tensor in frame.values()]
    flat = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
    chunks = iter(flat.split([tensor.numel() for tensor in tensors]))
    return [Patches(*(next(chunks).view(x.shape) for x in frame.values())) for frame in frames]


@MODELS.register_module()
class OwlViT(nn.Module):
    """Encodes images whose sides are multiples of `patch_size`.

    An image is treated as the top-left region of a padded square, as in OWL-ViT's training, but
    the patches of the padding are never computed.

    Args:
        name: A model on the Hugging Face hub, or a directory.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.directory = name, get_model_directory(name).absolute()
        self.network = pretrained.load_image_network(MappedModel(self.directory))
        self.digest = pretrained.compute_network_digest(self.network)
        self.patch_size = self.network.patch_size
        self.grid_size = round((len(self.network.position_embedding) - 1) ** 0.5)  # in patches
        self.text_width, self.width = self.network.class_dense0.weight.shape
        self.engines: dict[str, Engine] = {}  # by the method of `network` that each replaces
        self.is_int8 = False
        freeze_module(self)

    def prepare_inference(self, dtype: torch.dtype) -> None:
        """Run int8 and fp32 on a CPU in ONNX Runtime if it is installed, and all else in PyTorch.

        int8 needs activation statistics of these weights. Without them, the network runs in fp32.
        """
        if dtype not in (torch.int8, torch.float32) or not has_onnxruntime():
            # The heads stay in fp32: in half precision, boxes would move in steps of pixels.
            cast_linears(self.network.layers, dtype)
            return
        statistics = pretrained.get_statistics_path(self.digest)
        self.is_int8 = dtype == torch.int8 and statistics.exists()
        if dtype == torch.int8 and not self.is_int8:
            logging.getLogger("ovtr").warning(
                "%s has no int8 statistics, so it runs in fp32; tools/measure_int8.py writes them",
                self.name,
            )
        self.engines = {
            method: pretrained.create_engine(
                self.directory, statistics if self.is_int8 else None, method
            )
            for method in pretrained.INPUT_DTYPES
        }

    @torch.no_grad()
    def forward(self, images: Tensor) -> list[Patches]:
        """Encode [B, 3, H, W] normalized `images`."""
        if images.is_cpu and len(images) > 1:  # one image's activations fit in the CPU's caches
            return [patches for image in images.split(1) for patches in self(image)]
        return self.decode_outputs(
            self.run_network("forward", *self.tokenize_images(images)), images
        )

    def run_network(self, method: str, *inputs: Tensor) -> Sequence[Tensor]:
        """Call a `method` of `network`, or the engine that replaces it on a CPU."""
        if inputs[0].is_cpu and method in self.engines:
            return self.engines[method](*inputs)
        return getattr(self.network, method)(*inputs)

    def tokenize_images(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the [B, N + 1, 3 x patch²] pixels and [N + 1, C] positions of `images`.

        Token 0 is the class token, whose pixels are zeros.
        """
        rows, columns = self.get_grid_shape(images)
        pixels = images.unflatten(3, (columns, -1)).unflatten(2, (rows, -1))
        pixels = pixels.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        class_token = self.network.class_embedding + self.network.position_embedding[:1]
        positions = self._get_positions(max(self.grid_size, rows, columns))[:rows, :columns]
        return F.pad(pixels, (0, 0, 1, 0)), torch.cat([class_token, positions.flatten(0, 1)])

    def decode_outputs(self, outputs: Sequence[Tensor], images: Tensor) -> list[Patches]:
        """Convert the network's [B, N + 1, ...] `outputs` to the `Patches` of each image."""
        rows, columns = self.get_grid_shape(images)
        offsets, features, embeddings, shift, scale, texture = (x[:, 1:] for x in outputs)
        fields = (
            _decode_boxes(offsets, rows, columns, max(self.grid_size, rows, columns)),
            features,
            F.normalize(embeddings, dim=-1),
            shift,
            F.elu(scale) + 1,
            texture.unflatten(1, (rows, columns)),
            images,
        )
        return [Patches(*frame) for frame in zip(*fields, strict=True)]

    def get_grid_shape(self, images: Tensor) -> tuple[int, int]:
        return images.shape[2] // self.patch_size, images.shape[3] // self.patch_size

    def _get_positions(self, grid_size: int) -> Tensor:
        """Return [grid_size, grid_size, C]. Interpolation lowers recall, so it only enlarges."""
        table = self.network.position_embedding[1:].unflatten(0, (self.grid_size, self.grid_size))
        if grid_size == self.grid_size:
            return table
        resized = F.interpolate(table.permute(2, 0, 1)[None], grid_size, mode="bicubic")
        return resized[0].permute(1, 2, 0)


def _decode_boxes(offsets: Tensor, rows: int, columns: int, grid_size: int) -> Tensor:
    """Return [B, N, 4] corners. `offsets` are relative to priors in the whole padded square."""
    steps = torch.arange(1, grid_size + 1, device=offsets.device) / grid_size
    y, x = torch.meshgrid(steps[:rows], steps[:columns], indexing="ij")
    size = torch.full_like(x, 1 / grid_size)
    prior = torch.stack([x, y, size, size], -1).flatten(0, 1)
    bias = torch.log(prior + 1e-4) - torch.log1p(1e-4 - prior)
    corners = box_convert((offsets + bias).sigmoid(), "cxcywh", "xyxy")
    return (corners / torch.stack([steps[columns - 1], steps[rows - 1]] * 2)).clamp(0, 1)
