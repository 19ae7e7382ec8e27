"""A disk cache of the frozen OWL-ViT's outputs on labeled images."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.utils import track_iter_progress
from safetensors.torch import load_file, save_file
from torch import Tensor

from ovtr.datasets.images.coco_file import CocoFile
from ovtr.datasets.images.image_clips import read_labeled_image, validate_image_paths
from ovtr.files import replace_atomically
from ovtr.models.detectors.owlvit.backbone import OwlViT, Patches
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.models.ops.devices import select_device, select_dtype

EncodedView = dict[str, Tensor]


class Crop(NamedTuple):
    """A random view: the range of its sides as fractions of the image, and its patch count."""

    min_scale: float
    max_scale: float
    patches: int
    mirrored: bool = False


FULL_VIEW = Crop(1, 1, 336)  # as a video frame is encoded
FLIPPED_VIEW = Crop(0.6, 1, 200, mirrored=True)
LOW_RESOLUTION_VIEW = Crop(0.85, 1, 130)
ZOOMED_VIEW = Crop(0.3, 0.65, 240)  # as a zoom tile: enlarged, with truncated objects


def select_images(file: CocoFile, max_images: int | None) -> list[int]:
    """Return at most `max_images` indices of images with objects, favoring rare classes."""
    counts = np.bincount(np.concatenate(file.labels), minlength=len(file.categories))
    indices = [index for index, labels in enumerate(file.labels) if len(labels)]
    priorities = np.random.default_rng(0).random(len(file.images))
    indices.sort(key=lambda index: priorities[index] * counts[file.labels[index]].min() ** 0.5)
    return indices[:max_images]


class FeatureCache:
    """Stores encoded views in `directory`, so that runs can resume and share them."""

    def __init__(self, directory: str | Path, backbone: dict[str, Any]) -> None:
        self.directory, self.backbone = Path(directory), backbone
        self.device = select_device(None)
        self.dtype = select_dtype("auto", self.device)

    def fetch_tensors(
        self, key: bytes, compute: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """Return the tensors under `key` for this model and precision, computing them once."""
        digest = hashlib.sha1(key + f"{self.backbone['name']} {self.dtype}".encode())
        path = self.directory / f"{digest.hexdigest()}.safetensors"
        if not path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
            with replace_atomically(path) as temporary_path:
                save_file(tensors, temporary_path)
        return load_file(path)

    def iter_image_views(
        self, file: CocoFile, indices: Sequence[int], image_root: Path, crops: Sequence[Crop]
    ) -> Iterator[list[EncodedView]]:
        """Yield for each of `indices` the encoded views of that image, one for each crop."""
        paths = {index: image_root / file.images[index].relative_path for index in indices}
        validate_image_paths([str(path) for path in paths.values()], "the annotation file")
        for index in track_iter_progress(indices):
            size = (file.images[index].height, file.images[index].width)
            read = functools.cache(functools.partial(read_labeled_image, str(paths[index]), size))
            content = hashlib.sha1(paths[index].read_bytes()).digest()
            yield [
                self._fetch_view(read, content + repr(tuple(crop)).encode(), crop) for crop in crops
            ]

    def _fetch_view(self, read: Callable[[], np.ndarray], key: bytes, crop: Crop) -> EncodedView:
        rng = np.random.default_rng(list(key))
        view = self.fetch_tensors(key, lambda: encode_view(self._network, read(), crop, rng))
        return {name: tensor.float() for name, tensor in view.items()}

    @functools.cached_property
    def _network(self) -> OwlViT:
        return build_network(self.backbone)


def build_network(backbone: dict[str, Any]) -> OwlViT:
    """Build the backbone on the device and in the precision that tracking uses by default."""
    device = select_device(None)
    network = MODELS.build(backbone).to(device)
    network.prepare_inference(select_dtype("auto", device))
    return network


def encode_view(
    network: OwlViT,
    image: np.ndarray,
    crop: Crop,
    rng: np.random.Generator,
    center: np.ndarray | None = None,
) -> EncodedView:
    """Encode a random `crop` of `image`, which contains the point `center` if that is set.

    The result's `window` holds the view's corners in image pixels, with x swapped if mirrored.
    """
    view_image, window = (
        (image, [0, 0, *image.shape[1::-1]])
        if crop == FULL_VIEW
        else _crop_image(image, crop, rng, center)
    )
    preprocessor = PatchPreprocessor(
        patch_size=network.patch_size, patches=crop.patches, sides=(6, 24)
    )
    [patches] = network(
        preprocessor.prepare_frames([view_image]).to(next(network.parameters()).device)
    )
    return dict(
        window=torch.tensor(window, dtype=torch.float32),
        size=torch.tensor(patches.size, dtype=torch.float32),
        boxes=patches.boxes,
        shift=patches.shift,
        scale=patches.scale,
        features=patches.features.half(),
        embeddings=patches.embeddings.half(),
    )


def as_patches(view: EncodedView) -> Patches:
    """Return `Patches` with the fields that scoring reads. The others are empty."""
    width, height = view["size"].int().tolist()
    fields = (view[name] for name in ("boxes", "features", "embeddings", "shift", "scale"))
    return Patches(*fields, torch.empty(0), torch.empty(0, height, width))  # type: ignore[call-arg]


def _crop_image(
    image: np.ndarray, crop: Crop, rng: np.random.Generator, center: np.ndarray | None
) -> tuple[np.ndarray, list[int]]:
    """Return a color-jittered crop that contains `center`, and its corners in `image`."""
    image_size = np.array(image.shape[1::-1])
    size = (image_size * rng.uniform(crop.min_scale, crop.max_scale, 2)).round().clip(1).astype(int)
    corner = (
        rng.integers(image_size - size + 1)
        if center is None
        else center - size * rng.uniform(0.2, 0.8, 2)
    )
    left, top = corner.clip(0, image_size - size).astype(int).tolist()
    right, bottom = left + int(size[0]), top + int(size[1])
    gain = rng.uniform(0.8, 1.15) * rng.uniform(0.96, 1.04, 3)
    view_image = (image[top:bottom, left:right] * gain).clip(0, 255).astype(np.uint8)
    if crop.mirrored:
        return np.ascontiguousarray(view_image[:, ::-1]), [right, top, left, bottom]
    return view_image, [left, top, right, bottom]
