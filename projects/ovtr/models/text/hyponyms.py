"""Expands a class name to its WordNet hyponyms and to each of its common senses.

OWL-ViT was trained on specific labels: it scores a dancer who fills the frame high as "man", and
low as "person". So a name's logit is the maximum over several phrases.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from ovtr.labels.categories import split_qualifier
from ovtr.models.text.class_names import get_lvis_classes
from ovtr.structures import wordnet
from ovtr.structures.vocabulary import clean_name

MAX_FREQUENT_HYPONYMS = 10  # selected by frequency, besides those that are LVIS names
MIN_FREQUENCY = 3
MIN_USAGE_RATIO = 0.75  # of a hyponym's tagged uses that must lie under the hypernym
MIN_SENSE_RATIO = 0.2  # the minimum frequency of a sense, relative to the word's first sense
IRREGULAR_LEMMAS = dict(men="man", women="woman", children="child", mice="mouse", geese="goose")
IRREGULAR_LEMMAS |= dict.fromkeys(
    ["people", "human", "humans", "pedestrian", "pedestrians"], "person"
)
# The suffixes that disambiguate a word: "crane bird", "crane machine".
CATEGORIES = {
    "insect.n.01": "insect",
    "bird.n.01": "bird",
    "fish.n.01": "fish",
    "animal.n.01": "animal",
    "edible_fruit.n.01": "fruit",
    "flower.n.01": "flower",
    "tool.n.01": "tool",
    "weapon.n.01": "weapon",
    "lifting_device.n.01": "machine",
    "musical_instrument.n.01": "instrument",
}


def expand_names(names: Sequence[str]) -> list[list[str]]:
    """Return the phrases of each of `names`, starting with the name itself.

    No phrase belongs to two names unless they have one lemma, so that no two names tie: "duck"
    belongs to "bird" and not to "animal", and "minivan" to neither "car" nor "truck".
    """
    related = {word: _list_related_phrases(word) for word in map(lemmatize_noun, names)}
    words_by_phrase = defaultdict(list)
    for word, phrases in related.items():
        for phrase in phrases:
            words_by_phrase[phrase].append(word)

    def is_assigned(word: str, phrase: str) -> bool:
        others = (other for other in words_by_phrase[phrase] if other != word)
        return phrase == word or (
            phrase not in related and all(is_hyponym(word, other) for other in others)
        )

    assigned = {
        word: [p for p in phrases if is_assigned(word, p)] for word, phrases in related.items()
    }
    return [list(dict.fromkeys([name, *assigned[lemmatize_noun(name)]])) for name in names]


def is_hyponym(word: str, hypernym: str) -> bool:
    """Return whether the first sense of `word` is a hyponym of the first sense of `hypernym`."""
    pair = [senses[0].synset for senses in map(wordnet.get_senses, (word, hypernym)) if senses]
    return len(pair) == 2 and pair[1] in wordnet.get_hypernyms(pair[0])


@functools.cache
def get_background_classes() -> tuple[str, ...]:
    """Return the LVIS class names without their qualifiers."""
    names = (name.partition("_(")[0] for name in get_lvis_classes())
    return tuple(dict.fromkeys(map(clean_name, names)))


@functools.cache
def _list_related_phrases(word: str) -> list[str]:
    senses = wordnet.get_senses(word)
    if not senses:
        return [word]
    lvis_phrases = _list_lvis_senses(senses)
    return list(
        dict.fromkeys(
            [word, *_list_hyponyms(senses[0].synset), *_list_sense_phrases(senses), *lvis_phrases]
        )
    )


def _list_sense_phrases(senses: list[wordnet.Sense]) -> list[str]:
    """Return phrases that disambiguate a word with these `senses`: "bat animal", "baseball bat"."""
    word, min_frequency = senses[0].word, MIN_SENSE_RATIO * (senses[0].frequency + 1)
    if (
        len(senses) == 1 or word.replace(" ", "_") in get_lvis_classes()
    ):  # there, it needs no qualifier
        return []
    phrases = []
    for synset in (sense.synset for sense in senses if sense.frequency + 1 >= min_frequency):
        categories = [
            CATEGORIES[hypernym]
            for hypernym in wordnet.get_hypernyms(synset)
            if hypernym in CATEGORIES
        ]
        phrases += [f"{word} {kind}" for kind in categories[:1]]
        if synset != senses[0].synset:
            phrases += [
                n
                for n in _list_hyponyms(synset)
                if word in n.split() and n in get_background_classes()
            ]
    return phrases


def _list_lvis_senses(senses: list[wordnet.Sense]) -> list[str]:
    """Return the LVIS names for the other senses of a word: "computer monitor" for "monitor"."""
    word, first_synset = senses[0].word, senses[0].synset
    if len(senses) == 1:
        return []
    ancestors = [first_synset, *wordnet.get_hypernyms(first_synset)]
    first_qualifiers = {name for synset in ancestors for name in wordnet.get_words(synset)}
    phrases = []
    for name in _group_qualified_names().get(word, ()):
        qualified, _, alias = name.partition(") ")  # one LVIS name is two, concatenated
        if split_qualifier(name)[1] not in first_qualifiers:
            phrases += [f"{qualified})", alias] if alias else [name]
    if word in get_background_classes():  # its other senses are rare: a "can" is no "toilet"
        return phrases
    min_frequency = MIN_SENSE_RATIO * (senses[0].frequency + 1)
    for sense in senses[1:]:
        if sense.frequency + 1 >= min_frequency:
            synonyms = (s.word for s in wordnet.get_members(sense.synset) if s.number == 1)
            phrases += [name for name in synonyms if name in get_background_classes()]
    return phrases


@functools.cache
def _group_qualified_names() -> dict[str, list[str]]:
    """Return the LVIS names with a qualifier, such as "bat (animal)", by their noun."""
    groups = defaultdict(list)
    for name in map(clean_name, get_lvis_classes()):
        if "(" in name:
            groups[name.partition(" (")[0]].append(name)
    return dict(groups)


def _list_hyponyms(root: str) -> list[str]:
    subtree = {root, *wordnet.get_hyponyms(root)}
    background_classes = set(get_background_classes())
    members = [
        sense
        for synset in subtree
        for index, sense in enumerate(wordnet.get_members(synset))
        if (sense.word in background_classes or (index == 0 and sense.frequency >= MIN_FREQUENCY))
        and sense.number == 1
        and _compute_usage_ratio(sense.word, subtree) >= MIN_USAGE_RATIO
        # LVIS's "pitcher" and "doormat" are objects, although WordNet lists a person first.
        and not (
            sense.word in background_classes and "person.n.01" in wordnet.get_hypernyms(synset)
        )
    ]
    members.sort(key=lambda sense: (-sense.frequency, sense.word))
    selected = [
        s
        for rank, s in enumerate(members)
        if rank < MAX_FREQUENT_HYPONYMS or s.word in background_classes
    ]
    # Adds "pickup" for LVIS's "pickup truck".
    abbreviations = [
        w for s in selected for w in wordnet.get_words(s.synset)[:1] if s.word.startswith(f"{w} ")
    ]
    return [sense.word for sense in selected] + abbreviations


def lemmatize_noun(name: str) -> str:
    """Return the singular of `name` if only that is a WordNet noun, and otherwise `name`."""
    candidates = (name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name))
    lemmas = (word for word in candidates if wordnet.get_senses(word))
    return IRREGULAR_LEMMAS.get(name) or next(lemmas, name)


def _compute_usage_ratio(word: str, synsets: set[str]) -> float:
    """Return the fraction of the uses of `word` in `synsets`: few uses of "queen" are animals."""
    counts = {
        sense.synset: sense.frequency + 1 / sense.number**2 for sense in wordnet.get_senses(word)
    }
    return sum(count for synset, count in counts.items() if synset in synsets) / sum(
        counts.values()
    )
