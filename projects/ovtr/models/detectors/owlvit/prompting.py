"""Builds OWL-ViT's prompts from nouns, attributes, example images and learned classes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ovtr.models.detectors.owlvit.attributes import AttributeClassifier
from ovtr.models.detectors.owlvit.base import PatchDetector
from ovtr.models.detectors.owlvit.calibration import Calibrator
from ovtr.models.detectors.owlvit.examples import embed_examples
from ovtr.models.detectors.owlvit.learned import (
    LearnedClasses,
    has_background_negatives,
    load_background_negatives,
)
from ovtr.models.text.hyponyms import get_background_classes, is_hyponym, lemmatize_noun
from ovtr.models.text.owlvit_encoder import OwlViTTextEncoder
from ovtr.models.text.phrases import Phrase, parse_phrase
from ovtr.models.text.prompts import PhrasePrompts
from ovtr.structures import wordnet
from ovtr.structures.vocabulary import Vocabulary

logger = logging.getLogger("ovtr")
MAX_WARNINGS = 3


@dataclass(frozen=True)
class PromptBuilder:
    """Embeds vocabularies with the modules of one detector."""

    detector: PatchDetector
    text_encoder: OwlViTTextEncoder
    calibrator: Calibrator | None
    learned_classes: LearnedClasses | None

    def build_prompts(self, vocabulary: Vocabulary) -> PhrasePrompts:
        """Embed each name from its example images, or else its learned class, or else its text."""
        names, learned_classes = vocabulary.names, self.learned_classes
        without_examples = set(names) - set(vocabulary.examples)
        learned = learned_classes.select_embeddings(without_examples) if learned_classes else {}
        fitted = learned | {
            name: embed_examples(images, self.detector, self.calibrator)
            for name, images in vocabulary.examples.items()
        }
        parse = parse_phrase if self.calibrator is not None else Phrase
        phrases = {label: parse(name) for label, name in enumerate(names) if name not in fitted}
        self._log_warnings({names[label]: phrase for label, phrase in phrases.items()})

        prompts = self._embed_nouns(names, phrases, fitted)
        noun_labels = list(dict.fromkeys(prompts.phrase_labels.tolist()))
        has_negatives = has_background_negatives(self.detector.backbone)
        if len(noun_labels) > 1 and self.calibrator is not None and has_negatives:
            prompts = replace(prompts, logit_biases=_compute_logit_biases(prompts))
        if learned_classes and learned:
            mask = torch.tensor([name in learned for name in names], device=prompts.phrases.device)
            regressions = mask[:, None, None] * learned_classes.select_regressions(names)
            prompts = replace(prompts, is_learned=mask, box_regressions=regressions)
        if with_attributes := {k: phrase for k, phrase in phrases.items() if phrase.num_attributes}:
            prompts = replace(
                prompts,
                candidate_labels={k: _list_candidate_labels(k, phrases) for k in noun_labels},
                attribute_labels=frozenset(with_attributes),
                attribute_classifier=AttributeClassifier(
                    with_attributes, self.detector, self.text_encoder, self.calibrator
                ),
            )
        return prompts

    def _embed_nouns(
        self, names: Sequence[str], phrases: dict[int, Phrase], fitted: dict[str, Tensor]
    ) -> PhrasePrompts:
        """Embed each distinct noun once, under its first label. `fitted` has [P, D] by name."""
        first_labels: dict[str, int] = {}
        noun_labels = {
            label: first_labels.setdefault(lemmatize_noun(phrase.noun), label)
            for label, phrase in phrases.items()
        }
        nouns = [phrases[label].noun for label in first_labels.values()]
        embeddings = self.text_encoder.embed_with_hyponyms(nouns)
        groups = dict(zip(first_labels.values(), embeddings, strict=True))
        groups |= {names.index(name): rows for name, rows in fitted.items()}
        device = self.detector.scoring_device
        return PhrasePrompts.from_groups(
            names,
            {label: rows.to(device) for label, rows in groups.items()},
            [noun_labels.get(label, label) for label in range(len(names))],
        )

    def _log_warnings(self, phrases: dict[str, Phrase]) -> None:
        if foreign := [name for name, p in phrases.items() if not self._is_english(p.noun)]:
            logger.warning(
                "this model takes English, and may not know %s: check the spelling, or translate",
                _format_quoted(foreign[:MAX_WARNINGS]),
            )
        for name in [name for name, p in phrases.items() if p.unchecked][:MAX_WARNINGS]:
            logger.warning(
                '"%s" is tracked without checking %s', name, _format_quoted(phrases[name].unchecked)
            )

    def _is_english(self, noun: str) -> bool:
        """Return whether `noun` has a word of WordNet or LVIS, or ends in a single ASCII token."""
        terms = [noun, *noun.replace("-", " ").split()]
        background = get_background_classes()
        if any(term in background or wordnet.get_senses(lemmatize_noun(term)) for term in terms):
            return True
        return noun.isascii() and len(self.text_encoder.tokenizer.tokenize(terms[-1])) == 1


def _compute_logit_biases(prompts: PhrasePrompts) -> Tensor:
    """Return [K] biases down to -0.48 for names that match many background patches, as "car"."""
    chunks = load_background_negatives().to(prompts.phrases.device).split(512)
    logits = torch.cat([prompts.compute_name_logits(chunk) for chunk in chunks])
    return -0.6 * (logits.topk(20, 0).values.mean(0) + 2.2).clamp(0, 0.8)


def _list_candidate_labels(label: int, phrases: dict[int, Phrase]) -> list[int]:
    """Return the labels that an object with the noun of `label` can take, most attributes first.

    They include hypernyms: a "woman" can be a "person in red".
    """
    if label not in phrases:
        return [label]
    nouns = {k: lemmatize_noun(phrase.noun) for k, phrase in phrases.items()}
    same_noun = [k for k, noun in nouns.items() if noun == nouns[label]]
    has_plain_name = any(phrases[k].num_attributes == 0 for k in same_noun)
    others = (k for k, phrase in phrases.items() if phrase.num_attributes or not has_plain_name)
    hypernyms = [k for k in others if is_hyponym(nouns[label], nouns[k])]
    return sorted(same_noun + hypernyms, key=lambda k: -phrases[k].num_attributes)


def _format_quoted(texts: Sequence[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)
