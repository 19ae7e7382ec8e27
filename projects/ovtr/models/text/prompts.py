"""OWL-ViT's prompts: several phrases for each class name, and a classifier of attributes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from ovtr.models.text.base import Prompts
from ovtr.structures.key_frame import KeyFrame

# Maps labels, a key frame, and a track's box and evidence to each label's attribute margins.
ClassifyAttributes = Callable[[Sequence[int], KeyFrame, Tensor, Tensor], list[Tensor]]


@dataclass(frozen=True, eq=False, kw_only=True)
class PhrasePrompts(Prompts):
    """P phrases represent the K names. `embeddings` are those of the names' nouns.

    Of the names that share a noun, such as "red car" and "car", only the first has phrases.
    """

    phrases: Tensor  # [P, D]
    phrase_labels: Tensor  # [P]
    logit_biases: Tensor | float = 0.0  # [K] added to the logits when a track's name is selected
    is_learned: Tensor | None = None  # [K] bool: the logit needs no calibration
    box_regressions: Tensor | None = None  # [K, C + 1, 4] from features to shifts of the corners
    # For each label with phrases, the labels that such an object can take, most specific first.
    candidate_labels: Mapping[int, Sequence[int]] = field(default_factory=dict)
    attribute_labels: frozenset[int] = frozenset()  # the labels whose names have attributes
    attribute_classifier: ClassifyAttributes | None = None

    @classmethod
    def from_groups(
        cls, names: Sequence[str], groups: Mapping[int, Tensor], noun_labels: Sequence[int] = ()
    ) -> Self:
        """`groups` has [P, D] phrases by label. Name k uses group `noun_labels[k]`, or else k."""
        nouns = torch.stack([groups[k][0] for k in noun_labels or range(len(names))])
        labels = [label for label, rows in groups.items() for _ in range(len(rows))]
        return cls(
            tuple(names),
            nn.functional.normalize(nouns),
            phrases=torch.cat(list(groups.values())),
            phrase_labels=torch.tensor(labels, device=nouns.device),
        )

    def reduce_phrase_logits(self, logits: Tensor) -> Tensor:
        """Reduce the [N, P] `logits` of the phrases to [N, K], by each name's maximum."""
        maxima = logits.new_full((logits.shape[0], len(self.names)), -torch.inf)
        return maxima.scatter_reduce(1, self.phrase_labels.expand_as(logits), logits, "amax")

    def compute_name_logits(self, evidence: Tensor) -> Tensor:
        """Return the [N, K] mean logits of [N, D + 2] sums of `evidence`, plus `logit_biases`."""
        phrase_logits = compute_mean_logits(evidence, self.phrases)
        return self.reduce_phrase_logits(phrase_logits) + self.logit_biases


def compute_mean_logits(evidence: Tensor, texts: Tensor) -> Tensor:
    """Return the [N, P] mean logits of [N, D + 2] sums of `evidence` for [P, D] `texts`."""
    weighted, shift, weight = evidence[:, :-2], evidence[:, -2:-1], evidence[:, -1:]
    return (weighted @ texts.T + shift) / weight.clamp(min=1e-12)
