"""Re-ranks generated names by their text embeddings and by WordNet."""

import functools
from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from ovtr.models.base import Part
from ovtr.models.govtracker.generator import Names
from ovtr.structures import wordnet

MAX_ALTERNATIVES = 3
CACHE_SIZE = 1024
MAX_TOKENS = 11  # a longer name exceeds the text encoder's context, here or in --texts


@functools.cache
def load_nouns() -> frozenset[str]:
    return frozenset(
        word.replace("-", " ")
        for synset in wordnet.list_synsets()
        for word in wordnet.get_words(synset)
    )


def is_noun(name: str) -> bool:
    """Return whether `name`, or its singular, is in the WordNet table of physical objects."""
    return not load_nouns().isdisjoint([name, name.removesuffix("s")])


@MODELS.register_module()
class NameChecker(nn.Module):
    """Rescores each beam by the cosine of its text embedding and the object's embedding.

    A name's logit is its log-probability plus `weight` times that cosine, minus `nonword_cost` if
    it is not in WordNet. A leading word in `attributes` is retained only if it raises the cosine by
    `attribute_margin`; otherwise the name's probability is added to that of the noun alone.
    """

    def __init__(
        self,
        text_encoder: Part,
        attributes: Sequence[str],
        weight: float = 25.0,
        nonword_cost: float = 3.0,
        attribute_margin: float = 0.04,
    ) -> None:
        super().__init__()
        self.text_encoder = MODELS.build(text_encoder)
        self.attributes, self.attribute_margin = set(attributes), attribute_margin
        self.weight, self.nonword_cost = weight, nonword_cost
        self.cache: dict[str, Tensor] = {}

    def forward(self, features: Tensor, beams: list[Names]) -> list[Names]:
        """Return each object's best name and alternatives, from `features` [N, D] and `beams`."""
        beams = [{n: p for n, p in names.items() if self._is_encodable(n)} for names in beams]
        texts = sorted(
            {text for names in beams for n in names for text in (n, self.strip_attribute(n))}
        )
        if not texts:
            return beams
        cosines = F.normalize(features, dim=1) @ self._embed_texts(texts).T
        return [
            self._rank_names(names, dict(zip(texts, row, strict=True)))
            for names, row in zip(beams, cosines.tolist(), strict=True)
        ]

    def strip_attribute(self, name: str) -> str:
        """Return `name` without a leading attribute: `dog` for `black dog`."""
        first, _, rest = name.partition(" ")
        return rest if rest and first in self.attributes else name

    def _embed_texts(self, texts: list[str]) -> Tensor:
        """Return the [N, D] embeddings of `texts`. Recent ones are cached, since names recur."""
        cache = self.cache  # copy-on-write, since threads may share a model
        if uncached := [text for text in texts if text not in cache]:
            cache = cache | dict(zip(uncached, self.text_encoder(uncached), strict=True))
            self.cache = dict(list(cache.items())[-CACHE_SIZE:])
        return torch.stack([cache[text] for text in texts])

    def _is_encodable(self, name: str) -> bool:
        return len(self.text_encoder.tokenize([name])[0]) <= MAX_TOKENS

    def _rank_names(self, beams: Names, cosines: dict[str, float]) -> Names:
        merged: Names = {}
        for name, probability in beams.items():
            is_supported = (
                cosines[name] - cosines[self.strip_attribute(name)] >= self.attribute_margin
            )
            final_name = name if is_supported else self.strip_attribute(name)
            merged[final_name] = merged.get(final_name, 0.0) + probability
        nonwords = {
            name for name in merged if not (is_noun(name) or is_noun(self.strip_attribute(name)))
        }
        bonuses = [self.weight * cosines[n] - self.nonword_cost * (n in nonwords) for n in merged]
        scores = (torch.tensor(list(merged.values())).log() + torch.tensor(bonuses)).softmax(0)
        ranked = sorted(zip(merged, scores.tolist(), strict=True), key=lambda pair: -pair[1])
        alternatives = [(name, score) for name, score in ranked[1:] if name not in nonwords]
        return dict(ranked[:1] + alternatives[:MAX_ALTERNATIVES])
