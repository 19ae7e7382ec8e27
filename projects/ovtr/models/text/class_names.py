"""Matches the user's class names to a fixed list of classes, such as LVIS's."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ovtr.errors import InputError
from ovtr.labels.categories import get_synset, split_qualifier
from ovtr.labels.tables import Category
from ovtr.structures import wordnet
from ovtr.structures.vocabulary import clean_name

# Common synonyms of LVIS classes that WordNet does not give.
EXTRA_SYNONYMS = {
    "person": "man, woman, boy, girl, child, baby, human",
    "barrel": "cask",
    "bullhorn": "megaphone",
    "cellular telephone": "smartphone",
    "cock": "rooster",
    "coffee maker": "coffee machine",
    "cone": "traffic cone",
    "edible corn": "maize",
    "fireplug": "hydrant",
    "hog": "pig",
    "laptop computer": "notebook computer",
    "mask": "face mask",
    "pajamas": "pyjamas",
    "pop": "soft drink",
    "shoe": "sneaker, tennis shoe",
    "short pants": "shorts",
    "suitcase": "luggage, baggage",
    "trousers": "pants",
    "underwear": "underpants",
    "watch": "wristwatch",
    "water scooter": "jet ski",
}

LabelIndex = dict[str, list[int]]


def get_lvis_classes() -> tuple[str, ...]:
    from mmdet.datasets import LVISV1Dataset

    return tuple(LVISV1Dataset.METAINFO["classes"])


def find_classes(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return the labels in `classes` that `names` match. Raises `InputError` if one matches none.

    A full name takes precedence over an unqualified one, and that over a synonym. A name gives
    every class that matches at that level: `bow` gives both bows.
    """
    index: LabelIndex = {}
    for list_spellings in (_list_full_names, _list_unqualified_names, _list_synonyms):
        index = _build_index(classes, list_spellings) | index
        if not (unknown := [name for name in names if _normalize_key(name) not in index]):
            return [label for name in names for label in index[_normalize_key(name)]]
    nearest = ", ".join(classes[label] for label in _find_nearest_labels(unknown[0], index))
    raise InputError(
        f'"{unknown[0]}" is none of the {len(classes):,} classes of these weights: the nearest '
        f"are {nearest}; for any class name, use the default model (no --config)"
    )


def _build_index(
    classes: Sequence[str], list_spellings: Callable[[str], Iterable[str]]
) -> LabelIndex:
    index = defaultdict(list)
    for label, name in enumerate(classes):
        for key in {_normalize_key(spelling) for spelling in list_spellings(name)} - {""}:
            index[key].append(label)
    return dict(index)


def _list_full_names(name: str) -> list[str]:
    """LVIS's files misspell one name, and concatenate two: `monitor_(...) computer_monitor`."""
    return [name, name.replace("(stereo_", "(stero_"), *name.split(") ")]


def _list_unqualified_names(name: str) -> list[str]:
    return [name.partition("(")[0]]


def _list_synonyms(name: str) -> list[str]:
    """Return the synonyms of the likeliest sense of `name`, also as in `auto_(automobile)`."""
    name = name.split(") ")[-1]
    noun, qualifier = split_qualifier(name)
    synonyms = wordnet.get_words(get_synset(Category(0, name)) or "")
    synonyms += EXTRA_SYNONYMS[noun].split(", ") if noun in EXTRA_SYNONYMS else []
    other_synonyms = (
        word for sense in wordnet.get_senses(noun) for word in wordnet.get_words(sense.synset)
    )
    synonyms += [
        word for word in other_synonyms if word.endswith(noun)
    ]  # the likeliest can be wrong
    if _is_synonym_qualifier(qualifier, noun):
        synonyms.append(qualifier)
    return synonyms + [f"{word} ({qualifier or noun})" for word in synonyms]


def _is_synonym_qualifier(qualifier: str, noun: str) -> bool:
    """True for `cab (taxi)` and `cork (bottle plug)`, and false for `bat (animal)`."""
    if senses := wordnet.get_senses(qualifier):
        return any(noun in wordnet.get_words(sense.synset) for sense in senses)
    return " " in qualifier and not re.search(
        r"\b(for|of|on|at|non|or|equipment|tool)\b", qualifier
    )


def _find_nearest_labels(name: str, index: LabelIndex) -> list[int]:
    """Return up to 3 labels: the nearest hypernym of `name`, then the most similar spellings."""
    first_sense = wordnet.get_senses(clean_name(name))[:1]
    hypernyms = (
        wordnet.get_words(synset)[0]
        for s in first_sense
        for synset in wordnet.get_hypernyms(s.synset)
    )
    keys = [key for key in map(_normalize_key, hypernyms) if key in index][:1]
    keys += difflib.get_close_matches(_normalize_key(name), index, n=9, cutoff=0)
    return list(dict.fromkeys(label for key in keys for label in index[key]))[:3]


def _normalize_key(name: str) -> str:
    """Return `name` without case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())
