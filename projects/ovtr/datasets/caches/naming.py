"""Training batches for GOVTracker's objectness and name generator over frozen OWL-ViT."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from ovtr.datasets.caches.feature_cache import FULL_VIEW, FeatureCache, select_images
from ovtr.datasets.caches.nouns import choose_nouns, list_lvis_names, to_plain_name
from ovtr.datasets.caches.regions import assign_patch_targets, sample_patches
from ovtr.datasets.images.coco_file import CocoFile, read_coco

# Added to cosine similarities, so that a common name wins unless another fits clearly better.
LABEL_PRIOR, LVIS_PRIOR = 0.07, 0.04
# The number of examples of each type in a batch.
PATCH_COUNT, REGION_COUNT, SYNTHETIC_COUNT, COMMON_NOUN_COUNT, OTHER_NOUN_COUNT, PHRASE_COUNT = (
    512,
    24,
    24,
    12,
    28,
    40,
)
TEXT_NOISE = 0.25  # the maximum norm of the noise added to a unit embedding


@DATASETS.register_module()
class NamingBatches(Dataset):
    """Each item is a batch, seeded by its index: patches, and embeddings with their names.

    Args:
        ann_file: A COCO-format file. `image_root` defaults to its directory.
        name: The OWL-ViT model on the Hugging Face Hub.
        nouns: Arguments of `choose_nouns`.
        photos: The maximum number of images to use.
        cache: The directory for the encoded images and texts.
    """

    def __init__(
        self,
        ann_file: str,
        name: str,
        nouns: dict[str, Any],
        photos: int | None,
        length: int,
        cache: str,
        image_root: str | None = None,
    ) -> None:
        self.name, self.length = name, length
        self.cache = FeatureCache(cache, dict(type="OwlViT", name=name))
        file = read_coco(ann_file)
        classes = [to_plain_name(category.name) for category in file.categories]
        self.metainfo = dict(classes=classes)
        self.nouns = choose_nouns(classes, **nouns)
        self.texts = self.nouns.taught
        self.embeddings = self.cache.fetch_tensors(
            "\n".join(self.texts).encode(), self._embed_texts
        )["texts"].float()
        lvis_names = set(list_lvis_names())
        self.prior = torch.tensor(
            [
                max(LABEL_PRIOR * (n in classes), LVIS_PRIOR * (n in lvis_names))
                for n in self.nouns.memory_names
            ]
        )
        image_root = image_root or str(Path(ann_file).parent)
        self.patches = self._build_patch_table(
            file, classes, select_images(file, photos), image_root
        )
        self.regions = self.patches[self.patches.labels >= 0]
        self.region_weights = self.regions.labels.bincount()[self.regions.labels] ** -0.3

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        rng = torch.Generator().manual_seed(index)

        def sample_indices(start: int, end: int, count: int) -> Tensor:
            return torch.randint(start, end, (count,), generator=rng)

        common_count = len(self.nouns.memory_names)
        noun_count, text_count = common_count + len(self.nouns.others), len(self.texts)
        text_rows = torch.cat(
            [
                sample_indices(0, common_count, COMMON_NOUN_COUNT),
                sample_indices(common_count, noun_count, OTHER_NOUN_COUNT),
                sample_indices(noun_count, text_count, PHRASE_COUNT),
            ]
        )
        noise = F.normalize(torch.randn(self.embeddings[text_rows].shape, generator=rng))
        noise *= TEXT_NOISE * torch.rand(len(text_rows), 1, generator=rng)
        regions = self.regions[self.region_weights.multinomial(REGION_COUNT, True, generator=rng)]
        source_regions = self.regions[sample_indices(0, len(self.regions), SYNTHETIC_COUNT)]
        new_labels = (self.prior + LVIS_PRIOR).multinomial(SYNTHETIC_COUNT, True, generator=rng)
        embeddings = [
            self.embeddings[text_rows] + noise,
            regions.embeddings,
            self._generate_regions(new_labels, source_regions),
        ]
        sample = BaseDataElement(
            patches=self.patches[sample_indices(0, len(self.patches), PATCH_COUNT)],
            embeddings=torch.cat(embeddings),
            names=[self.texts[row] for row in torch.cat([text_rows, regions.labels, new_labels])],
        )
        return dict(inputs=torch.empty(0, 3, 1, 1), data_samples=sample)

    def _generate_regions(self, new_labels: Tensor, source_regions: InstanceData) -> Tensor:
        """Return region embeddings whose text component is replaced by that of `new_labels`."""
        regions, old_texts = (
            source_regions.embeddings.float(),
            self.embeddings[source_regions.labels],
        )
        similarity = (regions * old_texts).sum(1, keepdim=True)
        return regions + similarity * (1.2 * self.embeddings[new_labels] - old_texts)

    def _build_patch_table(
        self, file: CocoFile, classes: Sequence[str], indices: list[int], image_root: str
    ) -> InstanceData:
        names, labeled_patches = self.nouns.memory_names, []
        texts, rows = self.embeddings[: len(names)], torch.tensor(list(map(names.index, classes)))
        image_views = self.cache.iter_image_views(file, indices, Path(image_root), [FULL_VIEW])
        for index, [view] in zip(indices, image_views, strict=True):
            gt = InstanceData(
                bboxes=torch.tensor(file.boxes[index]) / view["window"][2:].repeat(2),
                labels=rows[file.labels[index]],
            )
            patches = sample_patches(view, texts[self.prior > 0])
            labeled_patches.append(assign_patch_targets(patches, gt, names, texts, self.prior))
        return InstanceData.cat(labeled_patches)

    def _embed_texts(self) -> dict[str, Tensor]:
        encoder = MODELS.build(dict(type="HubTextEncoder", name=self.name)).to(self.cache.device)
        return dict(texts=encoder(self.texts).half())
