"""Converts categories to text prompts, and finds a category by name."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ovtr.labels.lvis_ids import apply_lvis_v1_name
from ovtr.labels.records import normalize_id
from ovtr.labels.tables import Category
from ovtr.structures import wordnet
from ovtr.structures.vocabulary import clean_name

FREQUENCY_RANKS = {"f": 0, "c": 1, "r": 2}


def split_qualifier(name: str) -> tuple[str, str]:
    """Split `bat_(animal)` into `bat` and `animal`."""
    match = re.fullmatch(r"(.+?) ?\((.+)\)", clean_name(name))
    return (match[1], match[2]) if match else (clean_name(name), "")


def get_synset(category: Category) -> str | None:
    """Return the category's synset, or else WordNet's most likely one for its name."""
    if category.synset:
        return category.synset
    word, qualifier = split_qualifier(category.name)

    def rank_sense(sense: wordnet.Sense) -> tuple[bool, int, bool]:
        hypernyms = wordnet.get_hypernyms(sense.synset)
        is_qualified = any(
            qualifier in wordnet.get_words(synset) for synset in [sense.synset, *hypernyms]
        )
        # WordNet lists the native of Dalmatia before the dog, and the fierce person before the cat.
        return is_qualified, sense.frequency, "person.n.01" not in hypernyms

    senses = wordnet.get_senses(word)
    return max(senses, key=rank_sense).synset if senses else None


def build_prompts(categories: Sequence[Category]) -> list[str]:
    """Return each category's prompt, with its qualifier only if the bare name is ambiguous.

    `car_(automobile)` becomes `car`, but `mouse_(computer_equipment)` keeps the qualifier.
    """
    categories = [apply_lvis_v1_name(category) for category in categories]
    bare_names = [split_qualifier(category.name)[0] for category in categories]
    name_counts = Counter(bare_names)

    def is_unambiguous(word: str, category: Category) -> bool:
        default_synset = get_synset(Category(category.id, word))
        return name_counts[word] == 1 and default_synset in (None, get_synset(category))

    return [
        word
        if "(" in category.name and is_unambiguous(word, category)
        else clean_name(category.name)
        for word, category in zip(bare_names, categories, strict=True)
    ]


class CategoryIndex:
    """Finds a category by name, ignoring case, underscores and hyphens.

    The priority is: the full name, the name without its qualifier, a synonym. Ties go to the more
    frequent category, and then to the smaller id.
    """

    def __init__(self, categories: Sequence[Category]) -> None:
        ranked_names = sorted(
            (
                rank,
                FREQUENCY_RANKS.get(category.frequency or "", 0),
                category.id,
                _normalize_name(name),
            )
            for category in categories
            for rank, name in _iter_ranked_names(category)
        )
        self._ids = {name: id_ for _, _, id_, name in reversed(ranked_names)}
        self._category_ids = {category.id for category in categories}

    def find_category_id(self, name: str) -> int | None:
        return self._ids.get(_normalize_name(name))

    def find_name_or_id(self, entry: str | int) -> int | None:
        id_ = normalize_id(entry)
        return (
            id_
            if isinstance(id_, int) and id_ in self._category_ids
            else self.find_category_id(str(entry))
        )


def _iter_ranked_names(category: Category) -> Iterator[tuple[int, str]]:
    yield 0, category.name
    yield 1, split_qualifier(category.name)[0]
    synonyms = category.synonyms
    if synonyms is None:
        synonyms = wordnet.get_words(category.synset) if category.synset else []
    for synonym in synonyms:
        yield 2, synonym
        yield 3, split_qualifier(synonym)[0]


def _normalize_name(name: str) -> str:
    return clean_name(name.replace("-", " ").replace("(", " ("))
