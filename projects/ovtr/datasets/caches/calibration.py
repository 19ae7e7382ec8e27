"""The calibrator's training set, from any COCO-format data set."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.dist import barrier, is_main_process
from torch import Tensor
from torch.utils.data import Dataset

from ovtr.datasets.caches.candidates import build_candidate_table
from ovtr.datasets.caches.feature_cache import (
    FLIPPED_VIEW,
    FULL_VIEW,
    LOW_RESOLUTION_VIEW,
    ZOOMED_VIEW,
    FeatureCache,
    select_images,
)
from ovtr.datasets.images.coco_file import read_coco
from ovtr.errors import InputError
from ovtr.labels.categories import build_prompts
from ovtr.models.detectors.owlvit.calibration import Features
from ovtr.models.text.prompts import PhrasePrompts
from ovtr.structures.vocabulary import clean_name

LOGIT_FEATURES = ("logit", "best_background_logit", "best_logit_in_view", "same_box_score")
OBJECTNESS_FEATURES = ("objectness", "same_box_objectness")
OBJECT_PART_RATIO = 0.4  # of correct boxes get the low objectness of a hand or a wheel


@DATASETS.register_module()
class CalibrationBatches(Dataset):
    """An item holds the `features` of `count` candidate boxes, and whether each is `correct`.

    The first run encodes four views of `num_photos` images into `cache_dir`, at 2 MB per image.
    `image_root` defaults to the directory of `ann_file`. `backbone`, `text_encoder` and
    `calibrator` are the detector's configs.
    """

    def __init__(
        self,
        ann_file: str,
        backbone: dict[str, Any],
        text_encoder: dict[str, Any],
        cache_dir: str,
        calibrator: dict[str, Any] | None = None,
        image_root: str | None = None,
        num_photos: int | None = None,
        count: int = 256,
        length: int = 1_000_000,
    ) -> None:
        self.count, self.length = count, length
        file, cache = read_coco(ann_file), FeatureCache(cache_dir, backbone)
        self.metainfo = dict(classes=tuple(clean_name(item.name) for item in file.categories))

        def compute_table() -> dict[str, Tensor]:
            encoder = MODELS.build(text_encoder)
            scorer = MODELS.build(calibrator or dict(type="Calibrator"))
            scorer.prepare_training(encoder)
            names = build_prompts(file.categories)
            prompts = PhrasePrompts.from_groups(
                names, dict(enumerate(encoder.embed_with_hyponyms(names)))
            )
            indices, root = select_images(file, num_photos), Path(ann_file).parent
            views = (FULL_VIEW, FLIPPED_VIEW, LOW_RESOLUTION_VIEW, ZOOMED_VIEW)
            image_views = cache.iter_image_views(file, indices, Path(image_root or root), views)
            indexed_views = zip(indices, image_views, strict=True)
            return build_candidate_table(file, indexed_views, prompts, scorer)

        settings = repr((text_encoder, calibrator, image_root, num_photos, Features._fields))
        key = hashlib.sha1(Path(ann_file).read_bytes() + settings.encode()).digest()
        if is_main_process():
            cache.fetch_tensors(key, compute_table)
        barrier()
        self.table = cache.fetch_tensors(key, compute_table)
        if not self.table["correct"].any():
            raise InputError(f"OWL-ViT finds none of the objects of {ann_file} by their names")

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = torch.Generator().manual_seed(index)
        rows = torch.randint(len(self.table["correct"]), (self.count,), generator=rng)
        correct = self.table["correct"][rows]
        features = _augment_features(self.table["features"][rows], correct, rng)
        return dict(inputs=dict(features=features, correct=correct), data_samples=[])


def _augment_features(features: Tensor, correct: Tensor, rng: torch.Generator) -> Tensor:
    """Lower logits and objectness at random, to simulate low-score scenes and object parts."""
    logit_shift, samples, objectness_scale = torch.rand(3, len(features), 1, generator=rng)
    features[:, [Features._fields.index(name) for name in LOGIT_FEATURES]] -= logit_shift**2
    is_object_part = samples < OBJECT_PART_RATIO * (0.3 + 0.7 * correct[:, None])
    features[:, [Features._fields.index(name) for name in OBJECTNESS_FEATURES]] *= (
        objectness_scale.where(is_object_part, 1) ** 2
    )
    return features
