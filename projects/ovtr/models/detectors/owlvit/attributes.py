"""Classifies a phrase's attributes on one track: its color, role, posture and items.

Each attribute has a margin from -1 to 1, which is positive if the attribute holds.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ovtr.models.detectors.owlvit.backbone import Patches
from ovtr.models.detectors.owlvit.base import PatchDetector
from ovtr.models.detectors.owlvit.calibration import Calibrator, compute_overlaps
from ovtr.models.detectors.owlvit.scoring import score_patches
from ovtr.models.text.colors import COLORS, compute_color_scores
from ovtr.models.text.hyponyms import expand_names, is_hyponym
from ovtr.models.text.owlvit_encoder import OwlViTTextEncoder
from ovtr.models.text.phrases import CLOTHES, POSTURES, Item, Phrase
from ovtr.models.text.prompts import PhrasePrompts, compute_mean_logits
from ovtr.structures.key_frame import KeyFrame

# An attribute holds if its score is within this tolerance of the best alternative's.
COLOR_TOLERANCE, ROLE_TOLERANCE, POSTURE_TOLERANCE = 0.6, 0.7, 0.15
ITEM_SCORE_THR = 0.4
CROP_MARGIN, CROP_PATCH_COUNT = 0.35, 120
WORN_ITEM_IOF, HELD_ITEM_IOF = 0.6, 0.1  # the minimum fraction of an item inside the track's box
ROLES = (
    "pedestrian", "shopper", "tourist", "student", "businessman", "construction worker",
    "police officer", "firefighter", "soldier", "doctor", "chef", "musician", "dancer", "skier",
    "surfer", "swimmer", "skateboarder", "runner", "soccer player", "tennis player",
    "baseball player", "basketball player",
)  # fmt: skip
# Users interchange these nouns, so with a color each matches its whole group.
GARMENT_GROUPS = (
    ("shirt", "t-shirt", "jacket", "coat", "sweater", "hoodie", "jersey", "blouse", CLOTHES),
    ("pants", "trousers", "jeans", "leggings"),
)


@dataclass
class Observation:
    """One track in one key frame."""

    detector: PatchDetector
    frame: KeyFrame
    box: Tensor  # [4] normalized corners
    evidence: Tensor  # [D + 2] summed over the track

    def compute_logits(self, texts: Tensor) -> Tensor:
        """Return the track's [P] mean logits for [P, D] text embeddings."""
        return compute_mean_logits(self.evidence[None], texts)[0]

    @functools.cached_property
    def crop(self) -> tuple[np.ndarray, Patches, Tensor]:
        """The pixels around `box`, their patches, and the [N] fraction of each box inside it."""
        size = self.box.new_tensor(self.frame.rgb.shape[1::-1])
        margin = (CROP_MARGIN * ((self.box[2:] - self.box[:2]) * size).prod().sqrt() + 2) / size
        low, high = (self.box[:2] - margin).clamp(min=0), (self.box[2:] + margin).clamp(max=1)
        rgb = self.frame.get_view(tuple(torch.cat([low, high]).tolist())).rgb
        patches = self.detector.encode_crop(rgb, CROP_PATCH_COUNT)
        box = ((self.box.view(2, 2) - low) / (high - low)).view(1, 4)
        return rgb, patches, compute_overlaps(patches.boxes, box)[1][:, 0]


MarginFunction = Callable[[Observation], float]


class AttributeClassifier:
    """Computes the attribute margins of `phrases`, which are keyed by label."""

    def __init__(
        self,
        phrases: dict[int, Phrase],
        detector: PatchDetector,
        text_encoder: OwlViTTextEncoder,
        calibrator: Calibrator | None,
    ) -> None:
        self.detector, self.text_encoder, self.calibrator = detector, text_encoder, calibrator
        self.functions = {label: self._build_functions(p) for label, p in phrases.items()}

    def __call__(
        self, labels: Sequence[int], frame: KeyFrame, box: Tensor, evidence: Tensor
    ) -> list[Tensor]:
        """Return the [num_attributes] margins of each of `labels`. All share one encoded crop."""
        observation = Observation(self.detector, frame, box.clamp(0, 1), evidence)
        return [
            torch.tensor([function(observation) for function in self.functions[label]]).clamp(-1, 1)
            for label in labels
        ]

    def _build_functions(self, phrase: Phrase) -> list[MarginFunction]:
        functions = [self._build_item_function(item) for item in phrase.items]
        if phrase.colors:
            texts = self._embed_texts([f"{color} {phrase.noun}" for color in COLORS])
            functions.append(functools.partial(_compute_object_color_margin, texts, phrase.colors))
        if role := phrase.role:
            subroles = [other for other in ROLES if other.endswith(role) or is_hyponym(other, role)]
            accepted = [*expand_names([role])[0], *subroles]
            functions.append(self._build_text_function(accepted, ROLES, ROLE_TOLERANCE))
        if phrase.posture:
            accepted = [f"person {w}" for w in POSTURES if POSTURES[w] == POSTURES[phrase.posture]]
            others = [f"person {w}" for w in POSTURES if f"person {w}" not in accepted]
            functions.append(self._build_text_function(accepted, others, POSTURE_TOLERANCE))
        return functions

    def _build_text_function(
        self, accepted: Sequence[str], alternatives: Sequence[str], tolerance: float
    ) -> MarginFunction:
        embeddings = self._embed_texts(accepted), self._embed_texts(alternatives)
        return functools.partial(_compute_text_margin, *embeddings, tolerance)

    def _build_item_function(self, item: Item) -> MarginFunction:
        group = next((group for group in GARMENT_GROUPS if item.colors and item.noun in group), ())
        nouns = group[:3] or (item.noun,)
        embeddings = self.text_encoder.embed_with_hyponyms(nouns)
        device = self.detector.scoring_device
        prompts = PhrasePrompts.from_groups(
            nouns, {label: rows.to(device) for label, rows in enumerate(embeddings)}
        )
        color_texts = (
            self._embed_texts([f"{color} {nouns[0]}" for color in COLORS]) if item.colors else None
        )
        min_iof = WORN_ITEM_IOF if item.is_worn else HELD_ITEM_IOF

        def compute_margin(observation: Observation) -> float:
            rgb, patches, iofs = observation.crop
            detections = score_patches(patches, prompts, self.calibrator)
            scores = detections.raw_logits.sigmoid() if group else detections.scores
            score, row = (scores * (iofs > min_iof)).max(0)
            margin = 1.0 if group and score > 0 else 3 * (float(score) - ITEM_SCORE_THR)
            if color_texts is not None:
                logits = patches.compute_logits(color_texts)[row]
                color_scores = compute_color_scores(logits, rgb, patches.boxes[row])
                margin = min(margin, _compute_color_margin(color_scores, item.colors))
            return margin if item.is_present else -margin

        return compute_margin

    def _embed_texts(self, texts: Sequence[str]) -> Tensor:
        return self.text_encoder(texts).cpu()


def _compute_text_margin(
    accepted: Tensor, alternatives: Tensor, tolerance: float, observation: Observation
) -> float:
    best_accepted = observation.compute_logits(accepted).max()
    return float(best_accepted - observation.compute_logits(alternatives).max()) + tolerance


def _compute_object_color_margin(
    color_texts: Tensor, colors: Sequence[str], observation: Observation
) -> float:
    logits = observation.compute_logits(color_texts)
    scores = compute_color_scores(logits, observation.frame.rgb, observation.box)
    return _compute_color_margin(scores, colors)


def _compute_color_margin(scores: Tensor, colors: Sequence[str]) -> float:
    """Return the margin of the best of `colors` over the others. `scores` is [len(COLORS)]."""
    accepted = torch.tensor([color in colors for color in COLORS])
    return float(scores[accepted].max() - scores.where(~accepted, -99).max()) + COLOR_TOLERANCE
