"""Encodes only the patches of a view that changed since the view was last encoded."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch
from mmdet.registry import MODELS
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ovtr.errors import InputError
from ovtr.models.detectors.owlvit.backbone import OwlViT, Patches
from ovtr.models.detectors.owlvit.network import NUM_OUTPUTS
from ovtr.structures.key_frame import View

CELLS_PER_PATCH = 8  # along each side; a cell's mean color averages out sensor noise
# The threshold is at most this many standard deviations of a view, for dark or hazy video.
MAX_RELATIVE_THR = 0.6
MIN_THR = 6.0  # of 255: about the noise of a compressed video
OBJECT_SCORE_THR = 0.2  # from which a detection is checked for changes more strictly
OBJECT_THR_RATIO = 1 / 3  # of the threshold, inside the box of such a detection
# Cached tokens keep the context in which they were encoded, so drift grows with the changes since.
MAX_CHANGE_RATIO = 3.0  # the patches encoded between two full passes, over the view's patch count
FULL_PASS_RATIO = 0.85  # of changed patches, above which reuse saves no time


@dataclass(eq=False)
class TokenCache:
    """The tokens of one view: the class token and N patches. Its size is constant.

    For OWL-ViT B/32 and N = 336 it holds 15 MB.
    """

    cells: np.ndarray | None = None  # [8 rows, 8 columns, 3] uint8, when each patch was encoded
    age: int = 0  # the number of calls since the last full pass
    change_ratio: float = 0.0  # the sum of the fractions of patches that those calls encoded
    keys_values: Tensor = field(default_factory=lambda: torch.empty(0))  # [2 L, N + 1, C] fp16
    outputs: list[Tensor] = field(default_factory=list)  # the network's, [N + 1, ...] each
    object_patches: list[int] = field(default_factory=list)  # those that last detected an object
    object_boxes: list[list[float]] = field(default_factory=list)  # their normalized corners

    def record_objects(self, boxes: Tensor, scores: Tensor) -> None:
        """Record the detections of the last pass: [N, 4] `boxes` and [N] `scores` by patch."""
        indices = (scores >= OBJECT_SCORE_THR).nonzero()[:, 0]
        self.object_patches, self.object_boxes = indices.tolist(), boxes[indices].tolist()


def get_token_cache(view: View) -> TokenCache:
    """Return the session's cache for `view`, or a temporary one if the view has none."""
    if view.cache is None:
        return TokenCache()
    view.cache.state = view.cache.state or TokenCache()
    return view.cache.state


@MODELS.register_module()
class TokenReuse:
    """Runs the encoder on the changed patches, which attend to the cached tokens of the others.

    A patch is compared with its pixels when it was last encoded, so slow changes accumulate until
    they pass the threshold. A full pass equals the encoder without reuse.

    Args:
        change_thr: The difference, of 255, in the mean color of a cell that marks a change.
        margin: The distance from a changed cell, in patches, within which patches are encoded.
        refresh_interval: The most passes from one full pass, which discards all drift, to the next.
    """

    def __init__(
        self, change_thr: float = 30.0, margin: float = 0.5, refresh_interval: int = 32
    ) -> None:
        if not (0 <= change_thr <= 255 and margin >= 0 and refresh_interval >= 1):
            raise InputError(
                f"TokenReuse got {change_thr=}, {margin=}, {refresh_interval=}; expected "
                "0 <= change_thr <= 255, margin >= 0 and refresh_interval >= 1"
            )
        self.change_thr, self.margin, self.refresh_interval = change_thr, margin, refresh_interval

    @torch.no_grad()
    def encode_images(
        self,
        backbone: OwlViT,
        frames: Sequence[np.ndarray],
        images: Tensor,
        caches: Sequence[TokenCache],
    ) -> list[Patches]:
        """Return each image's patches, and update its cache.

        Args:
            frames: B resized [H, W, 3] uint8 frames.
            images: [B, 3, H, W] the same frames, normalized.
            caches: One for each frame. Consecutive frames of one view pass the same object.
        """
        if images.is_cpu and len(images) > 1:  # as in `OwlViT.forward`
            singles = zip(frames, images.split(1), caches, strict=True)
            return [self.encode_images(backbone, [f], i, [c])[0] for f, i, c in singles]
        grid_shape = backbone.get_grid_shape(images)
        pairs = zip(frames, caches, strict=True)
        token_indices = [self.select_tokens(frame, grid_shape, cache) for frame, cache in pairs]
        outputs = _encode_tokens(backbone, images, token_indices, caches)
        return backbone.decode_outputs([torch.stack(x) for x in zip(*outputs, strict=True)], images)

    def select_tokens(
        self, frame: np.ndarray, grid_shape: tuple[int, int], cache: TokenCache
    ) -> Tensor:
        """Return the indices of the tokens to encode, and record their pixels in `cache.cells`.

        Index 0 is the class token. The result is empty if no patch changed.
        """
        rows, columns = grid_shape
        size = CELLS_PER_PATCH * columns, CELLS_PER_PATCH * rows
        cells = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
        cache.age += 1
        if (
            cache.cells is not None
            and cache.cells.shape == cells.shape
            and cache.age < self.refresh_interval
            and (is_changed := self._find_changes(cells, cache)).mean() <= FULL_PASS_RATIO
            and cache.change_ratio + is_changed.mean() <= MAX_CHANGE_RATIO
        ):
            cache.change_ratio += float(is_changed.mean())
            cell_mask = is_changed.repeat(CELLS_PER_PATCH, 0).repeat(CELLS_PER_PATCH, 1)
            np.copyto(cache.cells, cells, where=cell_mask[..., None])
            return torch.from_numpy(np.flatnonzero(np.append(is_changed.any(), is_changed)))
        if cache.cells is not None and cache.cells.shape != cells.shape:
            cache.object_patches, cache.object_boxes = [], []
        cache.cells, cache.age, cache.change_ratio = cells, 0, 0.0
        return torch.arange(rows * columns + 1)

    def _find_changes(self, cells: np.ndarray, cache: TokenCache) -> np.ndarray:
        """Return [rows, columns] whether each patch must be encoded.

        A cached token would keep detecting an object that left with little contrast, or whose
        pixels lay in other patches. So boxes have a lower threshold, and the tokens that predicted
        them are encoded in every pass.
        """
        assert cache.cells is not None
        contrast = cv2.meanStdDev(cells)[1].max()
        threshold = min(self.change_thr, max(MIN_THR, MAX_RELATIVE_THR * contrast))
        thresholds = np.full(cells.shape[:2], threshold, np.float32)
        extent = cells.shape[1::-1] * 2
        for box in cache.object_boxes:
            x1, y1, x2, y2 = np.multiply(box, extent).round().astype(int).tolist()
            thresholds[y1:y2, x1:x2] = min(threshold, max(MIN_THR, OBJECT_THR_RATIO * threshold))
        red, green, blue = cv2.split(cv2.absdiff(cells, cache.cells))
        is_changed = (np.maximum(np.maximum(red, green), blue) > thresholds).view(np.uint8)
        side = 2 * round(self.margin * CELLS_PER_PATCH) + 1
        dilated = cv2.dilate(is_changed, np.ones((side, side), np.uint8))
        rows = len(cells) // CELLS_PER_PATCH
        patch_mask = dilated.reshape(rows, CELLS_PER_PATCH, -1, CELLS_PER_PATCH).any((1, 3))
        patch_mask.flat[cache.object_patches] = patch_mask.any()
        return patch_mask


def _encode_tokens(
    backbone: OwlViT, images: Tensor, token_indices: list[Tensor], caches: Sequence[TokenCache]
) -> list[list[Tensor]]:
    """Encode the tokens `token_indices` of each image in one pass, and store them in `caches`.

    Returns:
        For each image, the network's outputs for all of its tokens, [N + 1, ...] each.
    """
    if not any(map(len, token_indices)):
        return [cache.outputs for cache in caches]
    pixels, positions = backbone.tokenize_images(images)
    token_count, device = len(positions), images.device
    sources, source_indices = _index_sources(token_indices, caches, token_count)
    if not sources:
        sources = [positions.new_empty(2 * len(backbone.network.layers), 0, backbone.width).half()]
    # Padding repeats the class token. No source index points at it, so it changes no result.
    padded = pad_sequence(token_indices, batch_first=True).to(device, non_blocking=True)
    results = backbone.run_network(
        "forward_cached",
        pixels[torch.arange(len(padded), device=device)[:, None], padded],
        positions[padded],
        sources[0] if len(sources) == 1 else torch.cat(sources, 1),  # `cat` always copies
        source_indices.to(device, non_blocking=True),
    )
    outputs = []
    for image_index, (indices, cache) in enumerate(zip(token_indices, caches, strict=True)):
        tokens = [result[image_index, : len(indices)] for result in results]
        _store_tokens(cache, padded[image_index, : len(indices)], tokens, token_count)
        outputs.append(cache.outputs)
    return outputs


def _index_sources(
    token_indices: list[Tensor], caches: Sequence[TokenCache], token_count: int
) -> tuple[list[Tensor], Tensor]:
    """Return the `keys_values` that the batch reads, and `forward_cached`'s `source_indices`.

    An unchanged token comes from the last image of its view that encodes it, or from the cache.
    """
    pairs = list(zip(caches, token_indices, strict=True))
    first_indices = dict(reversed(pairs))
    read_caches = [cache for cache, indices in first_indices.items() if len(indices) < token_count]
    latest = {
        cache: torch.arange(token_count) + index * token_count
        for index, cache in enumerate(read_caches)
    }
    offset, padded_length = len(read_caches) * token_count, max(map(len, token_indices))
    rows = []
    for cache, indices in pairs:
        previous = latest.get(cache, torch.zeros(token_count, dtype=torch.long))
        latest[cache] = previous.index_copy(0, indices, offset + torch.arange(len(indices)))
        rows.append(latest[cache])
        offset += padded_length
    return [cache.keys_values for cache in read_caches], torch.stack(rows)


def _store_tokens(
    cache: TokenCache, indices: Tensor, tokens: list[Tensor], token_count: int
) -> None:
    """Write the results of `forward_cached`, [M, ...] each, to the rows `indices` of `cache`."""
    outputs, keys_values = tokens[:NUM_OUTPUTS], tokens[NUM_OUTPUTS:]
    if len(indices) < token_count:
        # Not in place: the `Patches` of earlier images of this batch are built from `outputs`.
        pairs = zip(cache.outputs, outputs, strict=True)
        cache.outputs = [cached.index_copy(0, indices, new) for cached, new in pairs]
        for cached, new in zip(cache.keys_values, keys_values, strict=True):
            cached.index_copy_(0, indices, new.half())
        return
    cache.outputs = [output.clone() for output in outputs]  # a view would keep the whole batch
    shape = len(keys_values), *keys_values[0].shape
    if cache.keys_values.shape != shape:
        cache.keys_values = keys_values[0].new_empty(shape, dtype=torch.float16)
    for cached, new in zip(cache.keys_values, keys_values, strict=True):
        cached.copy_(new)
