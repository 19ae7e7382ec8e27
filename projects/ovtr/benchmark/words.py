"""Measures misses and false positives by class name on labeled images, at one threshold."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torchvision.ops import box_iou, nms
from tqdm import tqdm

from ovtr.apis.inference import init_model
from ovtr.benchmark.tables import Table
from ovtr.checkpoints.weights import read_weights
from ovtr.datasets.images.coco_file import read_coco
from ovtr.labels.categories import build_prompts
from ovtr.models.detectors.owlvit.backbone import to_cpu
from ovtr.models.layers.preprocessor import PatchPreprocessor
from ovtr.models.trackers.association import match_greedily
from ovtr.paths import WEIGHTS
from ovtr.structures.vocabulary import Vocabulary, clean_name
from ovtr.video.frames import read_image

RECALL_BOXES = 50
SMALL_AREA = 32**2 / (640 * 480)  # COCO's limit, as a fraction of the image


@torch.no_grad()
def measure_words(ann_file: str | Path, **options: Any) -> Iterator[tuple[str, Table]]:
    """Query each image, one class name at a time, for its labeled and its negative classes."""
    file, model = read_coco(ann_file), init_model("ovtr_owlvit", **options)
    baseline = init_model("ovtrack_owlvit", device=options.get("device"))
    info = read_weights(options.get("checkpoint") or WEIGHTS / model.cfg.model.weights).info
    trained = set(map(clean_name, info.vocabulary if info else ()))
    texts = build_prompts(file.categories)
    all_prompts: Any = model.embed(Vocabulary(tuple(texts)))
    single_prompts: dict[int, Any] = {}
    detectors = {
        "calibrated": (model.detector, model.tracker.birth_thr),
        "raw": (baseline.detector, baseline.tracker.birth_thr),
    }
    preprocessors = {
        "default": model.detector.preprocessor,
        "768 x 768": PatchPreprocessor(sides=(24, 24)),
    }
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    recalled: dict[str, Counter[str]] = defaultdict(Counter)
    for image, boxes, labels in zip(
        tqdm(file.images, disable=None), file.boxes, file.labels, strict=True
    ):
        rgb = read_image(Path(ann_file).parent / image.relative_path)
        gt_boxes = torch.from_numpy(boxes) / torch.tensor(rgb.shape[1::-1] * 2)
        backbone, device = model.detector.backbone, model.detector.preprocessor.mean.device
        patches_by_input = {
            name: to_cpu(backbone(preprocessor.prepare_frames([rgb]).to(device)))[0]
            for name, preprocessor in preprocessors.items()
        }
        for name, patches in patches_by_input.items():
            recalled[name] += _count_recalled(patches, all_prompts.embeddings, gt_boxes)
        incomplete = file.get_labels(image.not_exhaustive_category_ids)
        for label in {*labels.tolist(), *file.get_labels(image.neg_category_ids)}:
            if label not in single_prompts:
                single_prompts[label] = model.embed(Vocabulary((texts[label],)))
            group = "trained on" if clean_name(file.categories[label].name) in trained else "others"
            for name, (detector, threshold) in detectors.items():
                detections = detector.detect(patches_by_input["default"], single_prompts[label])
                predicted = detections.bboxes[detections.scores >= threshold].cpu()
                counts[name, group] += _count_errors(
                    predicted, gt_boxes[labels == label], label in incomplete
                )
    yield (
        "One class name at a time, at the default threshold",
        [_format_error_row(*k, counts[k]) for k in sorted(counts)],
    )
    title = f"Box recall at IoU 0.5 among the best {RECALL_BOXES} boxes for all classes at once"
    yield title, [_format_recall_row(name, input_counts) for name, input_counts in recalled.items()]


def _count_errors(boxes: torch.Tensor, gt_boxes: torch.Tensor, incomplete: bool) -> Counter[str]:
    if len(gt_boxes) == 0:
        return Counter({"absent": 1, "absent matched": int(len(boxes) > 0)})
    is_matched = torch.isin(
        torch.arange(len(gt_boxes)), match_greedily(box_iou(boxes, gt_boxes), 0.5)
    )
    is_large = (gt_boxes[:, 2:] - gt_boxes[:, :2]).prod(1) >= SMALL_AREA
    counts = Counter(
        objects=len(gt_boxes), large=int(is_large.sum()), missed=int((~is_matched).sum())
    )
    counts["large missed"] = int((is_large & ~is_matched).sum())
    if not incomplete:
        counts.update(boxes=len(boxes), false=len(boxes) - int(is_matched.sum()))
    return counts


def _count_recalled(patches: Any, texts: torch.Tensor, gt_boxes: torch.Tensor) -> Counter[str]:
    best = nms(patches.boxes, patches.compute_logits(texts).amax(1), 0.5)[:RECALL_BOXES]
    is_matched = box_iou(patches.boxes[best].cpu(), gt_boxes).amax(0) >= 0.5
    is_small = (gt_boxes[:, 2:] - gt_boxes[:, :2]).prod(1) < SMALL_AREA
    counts = {
        "all": len(gt_boxes),
        "matched": is_matched.sum(),
        "small": is_small.sum(),
        "matched small": (is_matched & is_small).sum(),
    }
    return Counter({name: int(count) for name, count in counts.items()})


def _format_error_row(scores: str, classes: str, counts: Counter[str]) -> dict[str, Any]:
    return {
        "scores": scores,
        "classes": classes,
        "objects": counts["objects"],
        "missed, %": _compute_percentage(counts, "missed", "objects"),
        "missed of those not small, %": _compute_percentage(counts, "large missed", "large"),
        "false boxes, %": _compute_percentage(counts, "false", "boxes"),
        "absent words": counts["absent"],
        "with a track, %": _compute_percentage(counts, "absent matched", "absent"),
    }


def _format_recall_row(name: str, counts: Counter[str]) -> dict[str, Any]:
    return {
        "input": name,
        "all, %": _compute_percentage(counts, "matched", "all"),
        "small, %": _compute_percentage(counts, "matched small", "small"),
    }


def _compute_percentage(counts: Counter[str], numerator: str, denominator: str) -> float | None:
    return 100 * counts[numerator] / counts[denominator] if counts[denominator] else None
