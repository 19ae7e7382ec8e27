"""Classes that are learned from labeled boxes: one embedding each replaces the text embedding."""

import functools
from collections.abc import Container, Mapping, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.errors import InputError
from ovtr.models.detectors.owlvit.backbone import OwlViT, Patches
from ovtr.models.detectors.owlvit.calibration import compute_overlaps
from ovtr.models.detectors.owlvit.pretrained import DEFAULT_DIGEST, DEFAULT_NAME
from ovtr.models.text.prompts import compute_mean_logits
from ovtr.paths import WEIGHTS

NEGATIVES_PATH = WEIGHTS / "everyday_negatives.safetensors"
# Added to a learned class's raw logit to give the logit of its score. The calibrator adds about as
# much to a text's, so the two are comparable.
SCORE_OFFSET = 2.0
BACKGROUND_LOGIT = -7.0  # the typical logit of a text for a patch of another class
SAME_OBJECT_IOF = 0.5  # intersection over the area of either box
COVARIANCE_SHRINKAGE = 5.0  # in mean variances


@functools.cache
def load_background_negatives() -> Tensor:
    """Return the [N, D + 2] evidence of background patches, from tools/sample_negatives.py."""
    return load_file(NEGATIVES_PATH)["evidence"].float()


def has_background_negatives(backbone: OwlViT) -> bool:
    return backbone.digest == DEFAULT_DIGEST


def require_background_negatives(backbone: OwlViT, feature: str) -> None:
    """Raise `InputError`, naming `feature`, unless the negatives were sampled from `backbone`."""
    if not has_background_negatives(backbone):
        raise InputError(f"{feature} needs the backbone {DEFAULT_NAME}; got {backbone.name}")


def fit_discriminant(evidence: Tensor, logit: float) -> Tensor:
    """Return the [D] linear discriminant of [N, D + 2] `evidence` against the negatives.

    It is scaled like a text embedding, so that `evidence` has a mean logit of `logit`.
    """
    negative_evidence = load_background_negatives()
    positives, negatives = F.normalize(evidence[:, :-2]), F.normalize(negative_evidence[:, :-2])
    covariance = negatives.T.cov()
    covariance += COVARIANCE_SHRINKAGE * covariance.diagonal().mean() * torch.eye(len(covariance))
    direction = torch.linalg.solve(covariance, positives.mean(0) - negatives.mean(0))
    basis = torch.stack([direction, negatives.mean(0)], 1)
    means = torch.stack([evidence.mean(0), negative_evidence.mean(0)])
    targets = torch.tensor([logit, BACKGROUND_LOGIT]) - means[:, -2]
    return basis @ torch.linalg.solve(means[:, :-2] @ basis, targets)


def refine_boxes(patches: Patches, regressions: Tensor) -> Tensor:
    """Return the [N, 4] boxes of `patches`, shifted by their [N, C + 1, 4] `regressions`."""
    shifts = (patches.features[:, None] @ regressions[:, :-1])[:, 0] + regressions[:, -1]
    sides = (patches.boxes[:, 2:] - patches.boxes[:, :2]).repeat(1, 2)
    return (patches.boxes + shifts.clamp(-0.45, 0.45) * sides).clamp(0, 1)


def pool_logits(boxes: Tensor, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Sum the odds of nested boxes of one label: several patches often share an unfamiliar object.

    Returns:
        [M] the logit of each box's summed odds, and [M] whether it has the best logit among them.
    """
    is_inside = compute_overlaps(boxes, boxes)[1] > SAME_OBJECT_IOF
    grouped = logits.where((is_inside | is_inside.T) & (labels[:, None] == labels), -30.0)
    return grouped.logsumexp(1), logits >= grouped.amax(1)


@MODELS.register_module()
class LearnedClasses(nn.Module):
    """An embedding for each class, and a linear regression from OWL-ViT's boxes to labeled ones.

    Args:
        names: The K class names.
        text_dims, feature_dims: The widths D of the embeddings and C of the patch features.
        pull: The loss weight of the squared distance from the initial embeddings.
    """

    box_regressions: Tensor
    initial_embeddings: Tensor

    def __init__(
        self,
        names: Sequence[str],
        text_dims: int = 512,
        feature_dims: int = 768,
        pull: float = 0.04,
    ) -> None:
        super().__init__()
        self.names, self.pull = list(names), pull
        self.embeddings = nn.Parameter(torch.zeros(len(names), text_dims))
        self.register_buffer("box_regressions", torch.zeros(len(names), feature_dims + 1, 4))
        self.register_buffer(
            "initial_embeddings", torch.zeros(len(names), text_dims), persistent=False
        )

    def select_embeddings(self, names: Container[str]) -> dict[str, Tensor]:
        """Return the [1, D] embedding of each learned class that is in `names`."""
        rows = zip(self.names, self.embeddings.detach()[:, None], strict=True)
        return {name: row for name, row in rows if name in names}

    def select_regressions(self, names: Sequence[str]) -> Tensor:
        """Return [len(names), C + 1, 4] box regressions, with zeros for classes not learned."""
        regressions = dict(zip(self.names, self.box_regressions, strict=True))
        zeros = torch.zeros_like(self.box_regressions[0])
        return torch.stack([regressions.get(name, zeros) for name in names])

    @torch.no_grad()
    def prepare_training(self, embeddings: Tensor, box_regressions: Tensor) -> None:
        self.embeddings.copy_(self.initial_embeddings.copy_(embeddings))
        self.box_regressions.copy_(box_regressions)

    def loss(self, evidence: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """Return the logistic loss of [N, D + 2] `evidence` with [N, K] `targets` and `weights`."""
        logits = compute_mean_logits(evidence, self.embeddings) + SCORE_OFFSET
        loss = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
        penalty = self.pull * (self.embeddings - self.initial_embeddings).square().sum()
        return dict(loss_class=loss / len(self.names), loss_pull=penalty / len(self.names))


@MODELS.register_module()
class LearnedClassCriterion(nn.Module):
    """Trains the detector's `learned_classes` on the batches of `LabelledPatches`."""

    def set_classes(self, model: Any, metainfo: Mapping[str, Any]) -> None:
        model.detector.learned_classes.prepare_training(
            metainfo["start"], metainfo["box_regressions"]
        )

    def forward(self, model: Any, batch: dict[str, Tensor], samples: None) -> dict[str, Tensor]:
        return model.detector.learned_classes.loss(**{k: v.flatten(0, 1) for k, v in batch.items()})
