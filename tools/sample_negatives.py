"""Write the background patches that serve as negatives for `ovtr finetune` and example images.

python tools/sample_negatives.py data/images/train.json
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import save_file

from ovtr.apis.inference import init_model
from ovtr.datasets.caches.feature_cache import (
    FULL_VIEW,
    ZOOMED_VIEW,
    FeatureCache,
    as_patches,
    select_images,
)
from ovtr.datasets.images.coco_file import read_coco
from ovtr.models.detectors.owlvit.evidence import get_evidence
from ovtr.models.detectors.owlvit.learned import NEGATIVES_PATH

IMAGE_COUNT, PATCHES_PER_VIEW, NEGATIVE_COUNT = 600, 24, 3072


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ann_file", type=Path, help="a COCO-format file beside its images")
    parser.add_argument("--cache", default="work_dirs/owlvit_cache")
    args = parser.parse_args()
    torch.manual_seed(0)
    model, file = init_model("ovtr_owlvit", device="cpu"), read_coco(args.ann_file)
    calibrator, evidence, labels = model.detector.calibrator, [], []
    cache, indices = FeatureCache(args.cache, model.cfg.backbone), select_images(file, IMAGE_COUNT)
    crops = [FULL_VIEW, ZOOMED_VIEW]
    for views in cache.iter_image_views(file, indices, args.ann_file.parent, crops):
        for patches in map(as_patches, views):
            rows = (calibrator.predict_objectness(patches) + 0.01).multinomial(PATCHES_PER_VIEW)
            evidence.append(get_evidence(patches)[rows])
            labels.append(patches.compute_logits(calibrator.background_embeddings, rows).argmax(1))
    # Down-weight frequent classes, or most negatives would be people.
    all_labels = torch.cat(labels)
    keep_indices = (all_labels.bincount()[all_labels] ** -0.7).multinomial(NEGATIVE_COUNT)
    save_file(dict(evidence=torch.cat(evidence)[keep_indices].half()), NEGATIVES_PATH)


if __name__ == "__main__":
    main()
