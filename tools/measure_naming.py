"""Measure the names that GOVTracker's OWL-ViT model generates. See docs/govtracker.md."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from ovtr.apis.inference import init_model
from ovtr.datasets.caches.nouns import choose_nouns, to_plain_name
from ovtr.datasets.images.coco_file import read_coco
from ovtr.labels.categories import CategoryIndex, build_prompts
from ovtr.labels.files import read_labels
from ovtr.models.govtracker.checker import is_noun
from ovtr.models.govtracker.model import GOVTracker
from ovtr.structures.key_frame import View
from ovtr.video.frames import read_image

Metrics = dict[str, float]


def get_withheld_names(dataset: dict[str, Any]) -> list[str]:
    """Return the names that a `NamingBatches` with the config `dataset` excludes from training."""
    classes = [
        to_plain_name(category.name) for category in read_coco(dataset["ann_file"]).categories
    ]
    return choose_nouns(classes, **dataset["nouns"]).withheld


@torch.no_grad()
def generate_names_by_method(model: GOVTracker, embeddings: Tensor) -> dict[str, list[str]]:
    """Return the best names after each re-ranking step. The last step is what tracking uses."""

    def get_best_names(ranked: list[dict[str, float]]) -> list[str]:
        return [next(iter(names), "") for names in ranked]

    with patch.object(model.generator, "beams", 1):
        names_by_method = {"greedy": get_best_names(model.generator(embeddings))}
    beams = model.generator(embeddings)
    names_by_method["beams"] = get_best_names(beams)
    with patch.object(model.checker, "nonword_cost", 0.0):
        names_by_method["+ text tower"] = get_best_names(model.checker(embeddings, beams))
    return names_by_method | {"+ dictionary": get_best_names(model.checker(embeddings, beams))}


def measure_name_recovery(model: GOVTracker, names: Sequence[str]) -> dict[str, Metrics]:
    """Return the percentage of `names` that are generated exactly from their text embeddings."""
    is_single_word = np.array([" " not in name for name in names])
    metrics = {}
    for method, predicted in generate_names_by_method(
        model, model.checker.text_encoder(names)
    ).items():
        is_correct = 100 * (np.array(predicted) == np.array(names))
        metrics[method] = {
            f"all {len(names)}": is_correct.mean(),
            f"{is_single_word.sum()} single words": is_correct[is_single_word].mean(),
            f"{(~is_single_word).sum()} compounds": is_correct[~is_single_word].mean(),
        }
    return metrics


def measure_box_naming(model: GOVTracker, ann_file: Path) -> dict[str, Metrics]:
    """Return the naming accuracy on the boxes of `ann_file`, beside retrieval over its classes."""
    categories, encoder = read_labels(ann_file).categories, model.checker.text_encoder
    texts, index = encoder(build_prompts(categories)), CategoryIndex(categories)
    embeddings, gt_ids = _embed_labeled_boxes(model, ann_file, texts)
    ids, accuracy = np.array([category.id for category in categories]), f"top-1 of {len(gt_ids)}"
    metrics = {
        "retrieval": {accuracy: 100 * (ids[(embeddings @ texts.T).argmax(1)] == gt_ids).mean()}
    }
    for method, names in generate_names_by_method(model, embeddings).items():
        unique_names = sorted(set(names))
        nearest = zip(unique_names, ids[(encoder(unique_names) @ texts.T).argmax(1)], strict=True)
        matched = {name: index.find_category_id(name) or id_ for name, id_ in nearest}
        is_word = [
            is_noun(n)
            or is_noun(model.checker.strip_attribute(n))
            or bool(index.find_category_id(n))
            for n in names
        ]
        metrics[method] = {
            accuracy: 100 * (np.array([matched[name] for name in names]) == gt_ids).mean(),
            "real nouns": 100 * np.mean(is_word),
            "with attribute": 100 * np.mean([model.checker.strip_attribute(n) != n for n in names]),
        }
    return metrics


@torch.no_grad()
def _embed_labeled_boxes(
    model: GOVTracker, ann_file: Path, texts: Tensor
) -> tuple[Tensor, np.ndarray]:
    """Return an embedding [N, D] and a category id [N] for each box detected at IoU 0.5."""
    file, embeddings, ids = read_coco(ann_file), [], []
    for image, boxes, labels in zip(file.images, file.boxes, file.labels, strict=True):
        rgb = read_image(ann_file.parent / image.relative_path)
        [patches] = model.detector.encode([View(rgb)])
        corners = patches.boxes.cpu() * torch.tensor(rgb.shape[1::-1] * 2)
        overlaps = box_iou(torch.from_numpy(boxes), corners) >= 0.5
        rows = torch.where(
            overlaps, patches.compute_logits(texts).amax(1).cpu(), -torch.inf
        ).argmax(1)
        embeddings.append(patches.embeddings[rows[overlaps.any(1)]])
        ids += [file.categories[label].id for label in labels[overlaps.any(1).numpy()]]
    return torch.cat(embeddings), np.array(ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="govtracker_owlvit")
    parser.add_argument("--checkpoint")
    parser.add_argument(
        "--withheld", action="store_true", help="generate the names withheld from training"
    )
    parser.add_argument(
        "--photos", type=Path, help="a COCO-format file in the directory of its images"
    )
    args = parser.parse_args()
    if not (args.withheld or args.photos):
        parser.error("give --withheld or --photos")

    model, rows = init_model(args.config, args.checkpoint), []
    if args.withheld:
        rows += measure_name_recovery(
            model, get_withheld_names(model.cfg.train_dataloader.dataset)
        ).items()
    if args.photos:
        rows += measure_box_naming(model, args.photos).items()
    for title, metrics in rows:
        print(f"{title:14}" + "   ".join(f"{key}: {value:.4g}" for key, value in metrics.items()))


if __name__ == "__main__":
    main()
