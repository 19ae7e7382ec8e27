"""The interface of all text encoders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor, nn

from ovtr.errors import InputError
from ovtr.structures.vocabulary import Vocabulary

MISSING_TEXTS_MESSAGE = 'this model needs class names: pass --texts "person, red car"'


@dataclass(frozen=True, eq=False)
class Prompts:
    """An embedded vocabulary. It is computed once, not for each frame."""

    names: tuple[str, ...]  # K names; a label is an index into them
    embeddings: Tensor  # [K, D]
    is_requested: Tensor | None = None  # [K] bool: report only these labels

    def cpu(self) -> Self:
        moved: dict[str, Any] = {k: v.cpu() for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **moved)


class TextEncoder(nn.Module):
    """Embeds phrases as unit vectors, averaged over `templates`, in which `{}` is the phrase."""

    trained_names: tuple[str, ...] = ()  # a checkpoint's classes, which are the default vocabulary

    def __init__(self, templates: Sequence[str] = ("a photo of a {}",)) -> None:
        super().__init__()
        self.templates = tuple(templates)

    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        """Return [N, D] embeddings of any norm. Raises `InputError` for a sentence too long."""
        raise NotImplementedError

    def forward(self, phrases: Sequence[str]) -> Tensor:
        """Return the [N, D] unit embeddings of `phrases`."""
        sentences = [template.format(phrase) for phrase in phrases for template in self.templates]
        unit = nn.functional.normalize(self.embed_sentences(sentences).float(), dim=-1)
        return nn.functional.normalize(unit.unflatten(0, (len(phrases), -1)).mean(1), dim=-1)

    def embed(self, vocabulary: Vocabulary | None) -> Prompts:
        vocabulary = self.resolve_vocabulary(vocabulary)
        reject_examples(vocabulary)
        return Prompts(vocabulary.names, self(vocabulary.names))

    def resolve_vocabulary(self, vocabulary: Vocabulary | None) -> Vocabulary:
        """Return `vocabulary`, or `trained_names` if it is None."""
        if vocabulary is None and not self.trained_names:
            raise InputError(MISSING_TEXTS_MESSAGE)
        return vocabulary or Vocabulary.parse(self.trained_names)


def reject_examples(vocabulary: Vocabulary) -> None:
    """Raise `InputError` if `vocabulary` has example images."""
    if vocabulary.examples:
        raise InputError(
            f"--example {next(iter(vocabulary.examples))}=... needs --config ovtr_owlvit: "
            "this model takes no example images"
        )
