"""The image geometry of a feature pyramid's tokens."""

import functools
from collections.abc import Sequence

import torch
from mmdet.models.layers import SinePositionalEncoding
from torch import Tensor
from torch.nn import functional as F

Shapes = tuple[tuple[int, int], ...]


class TokenGrid:
    """Positions and anchors of the S tokens of L levels, in row-major order, finest level first.

    `padding` [B, H, W] is true for pixels that only pad the batch. Coordinates are normalized by
    the unpadded image size. Without `padding`, the batch dimension of every field is 1.
    """

    def __init__(
        self,
        shapes: Shapes,
        encoding: SinePositionalEncoding,
        device: torch.device,
        padding: Tensor | None = None,
    ) -> None:
        self.shapes = shapes  # (height, width) of each level
        self.counts = [height * width for height, width in shapes]
        self.sizes = torch.tensor([shape[::-1] for shape in shapes], device=device)  # [L, (W, H)]
        pixel_mask = torch.zeros(1, 1, 1, device=device) if padding is None else padding.float()
        masks = [F.interpolate(pixel_mask[None], shape)[0].bool() for shape in shapes]
        self.padding = None if padding is None else _flatten_levels(masks)  # [B, S]
        self.position = _flatten_levels([encoding(mask).permute(0, 2, 3, 1) for mask in masks])
        # [B, L, 2]: the width and height of each level without padding, in tokens.
        self.extents = torch.stack([_compute_extent(mask) for mask in masks], 1)
        self.anchors = _flatten_levels(  # [B, S, 4]: a square around each token's center
            [
                _build_anchors(shape, self.extents[:, i], 0.05 * 2**i)
                for i, shape in enumerate(shapes)
            ]
        )
        self.border = ((self.anchors <= 0.01) | (self.anchors >= 0.99)).any(-1)  # [B, S]

    @staticmethod
    @functools.lru_cache(maxsize=2)
    def get_cached(
        shapes: Shapes, encoding: SinePositionalEncoding, device: torch.device
    ) -> "TokenGrid":
        """Return a grid without padding, computed once for all frames of one size."""
        with torch.inference_mode(False):
            return TokenGrid(shapes, encoding, device)


def _flatten_levels(levels: Sequence[Tensor]) -> Tensor:
    """Concatenate [B, H, W, ...] maps to [B, S, ...]."""
    return torch.cat([level.flatten(1, 2) for level in levels], 1)


def _compute_extent(mask: Tensor) -> Tensor:
    return torch.stack([(~mask[:, 0]).sum(1), (~mask[:, :, 0]).sum(1)], 1).float()


def _build_anchors(shape: tuple[int, int], extent: Tensor, box_size: float) -> Tensor:
    y, x = (torch.arange(length, device=extent.device) + 0.5 for length in shape)
    centers = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1) / extent[:, None, None]
    return F.pad(centers, (0, 2), value=box_size)
