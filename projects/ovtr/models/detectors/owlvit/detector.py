"""The open-vocabulary detector on the frozen OWL-ViT."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.errors import InputError
from ovtr.models.detectors.owlvit.backbone import OwlViT, Patches
from ovtr.models.detectors.owlvit.base import PatchDetector
from ovtr.models.detectors.owlvit.evidence import get_evidence
from ovtr.models.detectors.owlvit.prompting import PromptBuilder
from ovtr.models.detectors.owlvit.scoring import PatchScores, score_patches
from ovtr.models.layers.appearance import pool_tokens
from ovtr.models.text.prompts import PhrasePrompts
from ovtr.structures.vocabulary import Vocabulary


@MODELS.register_module()
class OwlViTDetector(PatchDetector):
    """Scores each patch against text embeddings. Other arguments are those of `PatchDetector`.

    Args:
        text_encoder: The config of an `OwlViTTextEncoder`. Its `name` defaults to the backbone's.
        calibrator: The config of a `Calibrator`. Without one, scores are uncalibrated, and the
            attributes of phrases are not parsed.
        learned_classes: The config of the `LearnedClasses` that `ovtr finetune` trains.
    """

    default_naming = "EvidenceNaming"
    encoder_names = (*PatchDetector.encoder_names, "text_encoder")

    def __init__(
        self,
        backbone: dict[str, Any],
        text_encoder: dict[str, Any],
        calibrator: dict[str, Any] | None = None,
        learned_classes: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, **options)
        self.text_encoder = MODELS.build({"name": self.backbone.name, **text_encoder})
        self.calibrator: Any = MODELS.build(calibrator) if calibrator else None
        self.learned_classes = MODELS.build(learned_classes) if learned_classes else None
        self._check_backbone(text_encoder.get("name", self.backbone.name))

    def _check_backbone(self, text_model: str) -> None:
        """Raise `InputError` if the calibrator or the text tower belongs to another backbone."""
        name, digest = self.backbone.name, self.backbone.digest
        if self.calibrator is not None and self.calibrator.backbone_digest != digest:
            raise InputError(
                f"backbone.name={name} has digest {digest}, but the calibrator was fitted to "
                f"{self.calibrator.backbone_digest}: use --config ovtrack_owlvit, which needs none"
            )
        if text_model != name and OwlViT(text_model).digest != digest:
            raise InputError(
                f"text_encoder.name={text_model} is another model than backbone.name={name}: "
                "set only model.detector.backbone.name"
            )

    @torch.no_grad()
    def embed(self, vocabulary: Vocabulary | None) -> PhrasePrompts:
        builder = PromptBuilder(self, self.text_encoder, self.calibrator, self.learned_classes)
        return builder.build_prompts(self.text_encoder.resolve_vocabulary(vocabulary))

    def detect(self, patches: Patches, prompts: PhrasePrompts) -> InstanceData:
        """Return each patch's `PatchScores`, embeddings, `evidence` and `unknown` flag."""
        detections = InstanceData(
            **self.score_patches(patches, prompts)._asdict(),
            embeddings=pool_tokens(patches.texture, patches.boxes),
            class_embeddings=patches.embeddings,
            evidence=get_evidence(patches),
        )
        if self.calibrator is not None:
            detections.unknown = self.calibrator.is_unknown(patches, detections.objectness)
        return detections

    def score_patches(self, patches: Patches, prompts: PhrasePrompts) -> PatchScores:
        return score_patches(patches, prompts, self.calibrator)

    def prepare_training(self) -> None:
        self.calibrator.prepare_training(self.text_encoder)

    def loss(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the calibrator's loss for `features` [B, M, F] and `correct` [B, M] targets."""
        logits = self.calibrator(batch["features"].flatten(0, 1))
        return dict(
            loss_score=F.binary_cross_entropy_with_logits(logits, batch["correct"].flatten())
        )


@MODELS.register_module()
class DetectorCriterion(nn.Module):
    """Trains the detector's heads, and not the tracker."""

    def set_classes(self, model: Any, metainfo: Mapping[str, Any]) -> None:
        model.detector.prepare_training()

    def forward(self, model: Any, batch: dict[str, Tensor], samples: None) -> dict[str, Tensor]:
        return model.detector.loss(batch)
