"""Fine-tunes class embeddings on the Runner, and evaluates them on the held-out frames."""

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torchvision.ops import box_iou

from ovtr.apis.configs import load_config
from ovtr.checkpoints.weights import publish_checkpoint
from ovtr.datasets.caches.labeled_patches import LabeledView
from ovtr.engine.training import train_model
from ovtr.models.trackers.association import match_greedily
from ovtr.structures.vocabulary import Vocabulary

CONFIG = "ovtr_owlvit_finetune"


@dataclass(frozen=True)
class FinetuneResult:
    training_frame_count: int
    held_out_frame_count: int
    # By class name: `ground_truth`, `true_positives` and `false_positives` in the held-out views.
    counts: dict[str, Counter[str]]


def finetune(
    labels: Path, names: Sequence[str], output_path: Path, options: Mapping[str, Any] | None = None
) -> FinetuneResult:
    """Learn the classes `names` of a label file, and write a checkpoint that tracks them."""
    settings = {
        "model.detector.learned_classes.names": list(names),
        "train_dataloader.dataset": dict(ann_file=str(labels), names=list(names)),
    }
    cfg = load_config(CONFIG, settings | dict(options or {}))
    with tempfile.TemporaryDirectory() as work_dir:
        runner = train_model(cfg, work_dir)
        publish_checkpoint(Path(work_dir, f"iter_{runner.max_iters}.pth"), output_path)
        for handler in runner.logger.handlers:
            handler.close()  # Windows cannot remove an open log file
    dataset = runner.train_dataloader.dataset
    views = [view for frame in dataset.held_out for view in frame]
    counts = _count_detections(runner.model.cpu().eval(), names, views) if views else {}
    return FinetuneResult(len(dataset.training), len(dataset.held_out), counts)


@torch.no_grad()
def _count_detections(
    model: Any, names: Sequence[str], views: list[LabeledView]
) -> dict[str, Counter[str]]:
    prompts = model.embed(Vocabulary(tuple(names)))
    counts: dict[str, Counter[str]] = {name: Counter() for name in names}
    for view in views:
        detections = model.detector.score_patches(view.patches, prompts)
        for label, name in enumerate(names):
            boxes = detections.bboxes[
                (detections.scores >= model.score_thr) & (detections.labels == label)
            ]
            ious = box_iou(boxes, view.boxes).nan_to_num()
            is_matched = match_greedily(ious * (view.labels == label), 0.5) >= 0
            is_scored = ~((ious > 0) & (view.labels < 0)).any(1) & view.exhaustive[label]
            counts[name].update(
                ground_truth=int((view.labels == label).sum()),
                true_positives=int(is_matched.sum()),
                false_positives=int((is_scored & ~is_matched).sum()),
            )
    return counts
