"""Labeled images as training clips. The pipeline adds motion to the copies of an image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS

from ovtr.datasets.clips import ClipDataset, Frame, build_frame
from ovtr.datasets.images.coco_file import CocoFile, read_coco
from ovtr.errors import InputError
from ovtr.labels.tables import Category
from ovtr.structures.vocabulary import clean_name
from ovtr.video.frames import read_image


@DATASETS.register_module()
class ImageClips(ClipDataset):
    """A COCO or LVIS file. `image_root` defaults to the file's directory.

    `base_only` removes LVIS's rare classes. An image is repeated if it shows a class that occurs in
    less than the fraction `repeat_below` of all images. Images without objects are skipped.
    `max_images` keeps a random sample, seeded by `sample_seed`.
    """

    def __init__(
        self,
        ann_file: str,
        image_root: str | None = None,
        base_only: bool = False,
        repeat_below: float = 0.0,
        max_images: int | None = None,
        sample_seed: int = 0,
        missing_help: str = "set train_dataloader.dataset.ann_file to your annotations",
        **options: Any,
    ) -> None:
        if not Path(ann_file).is_file():
            raise InputError(f"the annotation file {ann_file} is missing: {missing_help}")
        self.image_root = Path(ann_file).parent if image_root is None else Path(image_root)
        self.base_only, self.repeat_below = base_only, repeat_below
        self.max_images, self.sample_seed = max_images, sample_seed
        super().__init__(ann_file=str(ann_file), **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        file = read_coco(self.ann_file)
        class_mask = get_trainable_class_mask(file.categories, self.base_only, self.ann_file)
        images = []
        for index, box_mask in sample_images(file, class_mask, self.max_images, self.sample_seed):
            image, boxes, labels = file.images[index], file.boxes[index], file.labels[index]
            path, size = self.image_root / image.relative_path, (image.height, image.width)
            images.append(
                dict(path=str(path), size=size, boxes=boxes[box_mask], labels=labels[box_mask])
            )
        validate_image_paths([image["path"] for image in images], self.ann_file)
        self.count_classes([item.name for item in file.categories], [i["labels"] for i in images])
        return images

    def filter_data(self) -> list[dict[str, Any]]:
        image_ratios = np.array(self._metainfo["image_counts"]) / len(self.data_list)
        min_ratios = np.array([image_ratios[image["labels"]].min() for image in self.data_list])
        repeats = np.sqrt(self.repeat_below / min_ratios).clip(min=1).astype(int)
        return [self.data_list[index] for index in np.arange(len(repeats)).repeat(repeats)]

    def load_frames(self, index: int, length: int) -> list[Frame]:
        info = self.get_data_info(index)
        image = read_labeled_image(info["path"], info["size"])
        boxes, labels = info["boxes"].clip(0, image.shape[1::-1] * 2), info["labels"]
        ids = np.arange(len(labels))
        return [build_frame(image.copy(), boxes, labels, ids, info["path"]) for _ in range(length)]


def sample_images(
    file: CocoFile, class_mask: np.ndarray, max_images: int | None, seed: int
) -> list[tuple[int, np.ndarray]]:
    """Return the ascending indices of the training images, each with its [N] box mask."""
    pairs = zip(file.boxes, file.labels, strict=True)
    box_masks = [
        class_mask[labels] & (boxes[:, 2:] > boxes[:, :2]).all(1) for boxes, labels in pairs
    ]
    indices = np.flatnonzero([mask.any() for mask in box_masks])
    # NumPy keeps RandomState's stream fixed, so a test draws the sample that training drew.
    sampled_indices = np.random.RandomState(seed).permutation(indices)[:max_images]
    return [(index, box_masks[index]) for index in sorted(sampled_indices.tolist())]


def list_trained_classes(
    ann_file: str, base_only: bool = False, max_images: int | None = None, sample_seed: int = 0
) -> list[str]:
    """Return the class names that `ImageClips` with these arguments yields. Reads no image."""
    if not Path(ann_file).is_file():
        raise InputError(
            f"{ann_file} is missing: set test_evaluator.trained_on.ann_file to the training "
            "annotations, which determine the novel classes"
        )
    file = read_coco(ann_file)
    class_mask = get_trainable_class_mask(file.categories, base_only, ann_file)
    sample = sample_images(file, class_mask, max_images, sample_seed)
    trained_labels = {
        label for index, box_mask in sample for label in file.labels[index][box_mask].tolist()
    }
    return [file.categories[label].name for label in sorted(trained_labels)]


def get_trainable_class_mask(
    categories: Sequence[Category], base_only: bool, source: str
) -> np.ndarray:
    """Return the [K] mask of the classes that training may use. `source` names the file."""
    validate_category_names(categories, source)
    if base_only and not all(item.frequency for item in categories):
        raise InputError(
            f"{source} does not say which classes are rare (LVIS's `frequency`): "
            "for your own data, start from the config ovtr_r50_custom"
        )
    return np.array([not (base_only and item.split == "novel") for item in categories], bool)


def validate_category_names(categories: Sequence[Category], source: str) -> None:
    if not categories:
        raise InputError(f"{source} lists no categories")
    names = Counter(clean_name(item.name) for item in categories)
    if "" in names:
        raise InputError(f"{source} has a category without a name")
    if duplicate_names := [name for name, count in names.items() if count > 1]:
        raise InputError(
            f'{source} has several categories named "{duplicate_names[0]}": rename or merge them'
        )


def validate_image_paths(paths: Sequence[str], source: str) -> None:
    if not paths:
        raise InputError(f"{source} has no boxes to train on")
    if missing := [path for path in paths if not Path(path).is_file()]:
        raise InputError(
            f"{len(missing)} of the {len(paths)} images in {source} are missing, such as "
            f"{missing[0]}: set the image root to the directory that its file names are relative to"
        )


def read_labeled_image(path: str, size: tuple[float | None, float | None]) -> np.ndarray:
    """Return [H, W, 3] RGB. Raises if `size`, the labels' height and width, differs."""
    image = read_image(path)
    if all(size) and image.shape[:2] != tuple(size):
        raise InputError(
            f"{path} shows {image.shape[1]}x{image.shape[0]} pixels, but was labeled at "
            f"{size[1]:g}x{size[0]:g}: it was resized or rotated since"
        )
    return image
