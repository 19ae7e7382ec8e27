"""Computes the text and image embeddings of an annotation file's classes."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

from ovtr.checkpoints.description import to_plain_data
from ovtr.checkpoints.embedding_file import Embeddings
from ovtr.checkpoints.tensor_files import check_safetensors_output, write_safetensors
from ovtr.datasets.images.coco_file import CocoFile, read_coco
from ovtr.datasets.images.image_clips import (
    read_labeled_image,
    validate_category_names,
    validate_image_paths,
)
from ovtr.models.building import catch_build_errors
from ovtr.structures.vocabulary import clean_name

# (box_limit, quota): a class with fewer than box_limit boxes contributes at most quota crops.
CROP_QUOTAS = ((200, 50), (1000, 200), (6000, 500), (np.inf, 1000))
CROP_SCALE = 1.2
BATCH_SIZE = 32


@torch.no_grad()
def build_embeddings(
    ann_file: Path,
    image_root: Path | None,
    output_path: Path,
    encoders: Mapping[str, Any],
    device: torch.device,
) -> Embeddings:
    """Write the embeddings to `output_path`, and return them.

    `encoders` holds the configs `text_encoder` and `image_encoder`; the latter may be None.
    """
    check_safetensors_output(output_path)
    file = read_coco(ann_file)
    validate_category_names(file.categories, str(ann_file))
    names = tuple(category.name for category in file.categories)
    text_encoder = _build_encoder(encoders["text_encoder"], device)
    text, image = text_encoder([clean_name(name) for name in names]).cpu(), None
    if encoders.get("image_encoder"):
        rows_by_image = sample_crops(file)
        paths = {
            i: str((image_root or ann_file.parent) / file.images[i].relative_path)
            for i in rows_by_image
        }
        validate_image_paths(list(paths.values()), str(ann_file))
        encoder = _build_encoder(encoders["image_encoder"], device)
        image = _average_embeddings(encoder, _read_crops(file, rows_by_image, paths), text)
    embeddings = Embeddings(
        output_path, names, text, image, to_plain_data(encoders["text_encoder"])
    )
    write_safetensors(output_path, *embeddings.to_file_content())
    return embeddings


def _build_encoder(config: Mapping[str, Any], device: torch.device) -> nn.Module:
    with catch_build_errors("the encoder"):
        return MODELS.build(config).to(device).eval()


def sample_crops(file: CocoFile) -> dict[int, list[int]]:
    """Sample each class's boxes up to its quota. Returns box rows by image index."""
    rng, rows_by_image = np.random.default_rng(0), dict[int, list[int]]()
    box_locations = [
        (image, row) for image, labels in enumerate(file.labels) for row in range(len(labels))
    ]
    labels = np.concatenate([*file.labels, np.zeros(0, np.int64)])
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        quota = next(quota for box_limit, quota in CROP_QUOTAS if len(members) < box_limit)
        for member in rng.permutation(members)[:quota]:
            image, row = box_locations[member]
            rows_by_image.setdefault(image, []).append(row)
    return rows_by_image


def crop_object(image: np.ndarray, box: np.ndarray) -> Image.Image | None:
    """Crop `box` enlarged by `CROP_SCALE`. Returns None if a side is under 2 pixels."""
    center, half_size = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2 * CROP_SCALE
    corners = np.round([center - half_size, center + half_size]).clip(0, image.shape[1::-1])
    (left, top), (right, bottom) = corners.astype(int)
    if min(right - left, bottom - top) < 2:
        return None
    return Image.fromarray(image[top:bottom, left:right])


def _read_crops(
    file: CocoFile, rows_by_image: dict[int, list[int]], paths: dict[int, str]
) -> Iterator[list[tuple[int, Image.Image]]]:
    """Yield batches of (label, crop)."""

    def read_image_crops(index: int) -> list[tuple[int, Image.Image]]:
        size, rows = (file.images[index].height, file.images[index].width), rows_by_image[index]
        image = read_labeled_image(paths[index], size)
        crops = [crop_object(image, box) for box in file.boxes[index][rows]]
        return [(n, crop) for n, crop in zip(file.labels[index][rows], crops, strict=True) if crop]

    images = list(rows_by_image)
    with ThreadPoolExecutor() as pool:
        for start in tqdm(range(0, len(images), BATCH_SIZE), "embedding crops", disable=None):
            crops = [
                pair
                for image_crops in pool.map(read_image_crops, images[start : start + BATCH_SIZE])
                for pair in image_crops
            ]
            yield from (crops[i : i + BATCH_SIZE] for i in range(0, len(crops), BATCH_SIZE))


def _average_embeddings(encoder: nn.Module, batches: Iterator[list[Any]], text: Tensor) -> Tensor:
    """Return [K, D] means of unit embeddings. A class without crops gets its `text` row."""
    sums, counts = torch.zeros_like(text), torch.zeros(len(text), 1)
    for batch in batches:
        labels = torch.tensor([label for label, _ in batch])
        unit_vectors = nn.functional.normalize(encoder([crop for _, crop in batch]).float(), dim=1)
        sums.index_add_(0, labels, unit_vectors.cpu())
        counts.index_add_(0, labels, torch.ones(len(labels), 1))
    return torch.where(counts > 0, sums / counts, text)
