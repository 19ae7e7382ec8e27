"""Splits a phrase into the noun to detect and the attributes that must hold for it.

OWL-ViT scores "red car" high on any car, and ignores "without". It is more accurate when it
detects the noun, and each attribute is then classified against its alternatives.
"""

import re
from dataclasses import dataclass, replace

from ovtr.models.text.hyponyms import get_background_classes, is_hyponym, lemmatize_noun
from ovtr.structures import wordnet
from ovtr.structures.colors import COLOR_WORDS

NEGATIONS = r"without|with no|(?:not|no) (?:\w+ing|in|on)|wearing no|no|not"
POSSESSIONS = r"with|wearing|dressed in|holding|carrying|riding(?: on)?"
PREPOSITIONS = r"in front of|next to|close to|in|on|at|near|beside|behind|under|by|from|inside"
RELATION = re.compile(rf"(?:^| )({NEGATIONS}|{POSSESSIONS}|{PREPOSITIONS}|and|but)(?= )")
FILLER = re.compile(r"\b(?:an?|the|any|all|some|their|his|her|its|who|that|which|is|are) ")
SHADING = re.compile(rf"\b(?:dark|light|bright|pale) (?=(?:{'|'.join(COLOR_WORDS)})\b)")
ADJECTIVES = {"small", "little", "tiny", "big", "large", "tall", "old", "young", "wild", "single"}
PERSON_NOUNS = {"person", "man", "woman", "boy", "girl", "child", "kid", "baby", "lady", "adult"}
# Roles without a visible sign, and roles that are defined by a ridden object.
NONVISUAL_ROLES = {"worker", "customer", "shopper", "student", "passenger", "driver", "tourist"}
NONVISUAL_ROLES |= {"visitor", "spectator", "employee", "guest", "patient", "intruder", "walker"}
RIDERS = dict(cyclist="bicycle", bicyclist="bicycle", motorcyclist="motorcycle", jockey="horse")
POSTURES = dict.fromkeys(["standing", "walking", "running"], "upright")
POSTURES |= {"sitting": "seated", "lying down": "lying", "lying": "lying"}
RIDEABLE_NOUNS = ("vehicle", "equine", "camel", "elephant", "board")
WEARABLE_SYNSETS = ("clothing.n.01", "footwear.n.02", "mask.n.01", "optical_instrument.n.01")
CLOTHES = "clothes"  # the item that "in red" refers to


@dataclass(frozen=True)
class Item:
    """An item that the object must, or must not, wear, hold or ride."""

    noun: str
    colors: tuple[str, ...] = ()  # any of these basic colors; empty matches all
    is_present: bool = True
    is_worn: bool = False


@dataclass(frozen=True)
class Phrase:
    """A parsed class name. `unchecked` holds its terms that no classifier covers."""

    noun: str
    colors: tuple[str, ...] = ()
    role: str = ""  # such as "soccer player"
    posture: str = ""
    items: tuple[Item, ...] = ()
    unchecked: tuple[str, ...] = ()

    @property
    def num_attributes(self) -> int:
        return sum(map(bool, (self.colors, self.role, self.posture))) + len(self.items)


def parse_phrase(name: str) -> Phrase:
    """Parse `name`: "person in a red jacket" gives the noun "person" and a red `Item`."""
    if "(" in name:
        return Phrase(name)
    if name in get_background_classes() or (_is_noun(name) and not _is_person(name)):
        color, _, rest = name.partition(" ")
        # WordNet's "black cat" is a marten.
        if (
            name in get_background_classes()
            or color not in COLOR_WORDS
            or rest not in get_background_classes()
        ):
            return Phrase(name)
    text = SHADING.sub("", FILLER.sub("", name))
    text = re.sub(rf"\b({'|'.join(COLOR_WORDS)})(?: and |-and-| or )(?=\w+ ?)", _join_colors, text)
    subject, *clauses = RELATION.split(text)
    if not subject:
        return Phrase(name)
    phrase, active_relation = _parse_subject(subject), ""
    for relation, clause in zip(clauses[::2], clauses[1::2], strict=True):
        active_relation = active_relation if relation in ("and", "but") else relation
        if clause.strip():
            phrase = _add_clause(phrase, active_relation, clause.strip())
    return phrase


def _join_colors(match: re.Match[str]) -> str:
    """Remove the "and" of "black and white", so that it starts no clause."""
    following = match.string[match.end() :].partition(" ")[0]
    return f"{match[1]} " if following in COLOR_WORDS else match[0]


def _parse_subject(text: str) -> Phrase:
    tokens, action = text.split(), []
    for index in range(1, len(tokens)):
        begins_noun = index + 1 < len(tokens) and _is_noun(" ".join(tokens[index : index + 2]))
        if _is_participle(tokens[index]) and _is_noun(tokens[index - 1]) and not begins_noun:
            tokens, action = tokens[:index], tokens[index:]
            break
    noun, colors, unchecked = _parse_noun_phrase(tokens)
    phrase = Phrase(noun, colors, unchecked=unchecked)
    if _is_person(noun):
        phrase = _parse_person(noun, colors, unchecked)
    return _add_clause(phrase, action[0], " ".join(action[1:])) if action else phrase


def _parse_person(noun: str, colors: tuple[str, ...], unchecked: tuple[str, ...]) -> Phrase:
    """Return the phrase of a person, whose `colors` apply to their clothes."""
    items, role = (Item(CLOTHES, colors, is_worn=True),) if colors else (), _lemmatize_head(noun)
    if role in PERSON_NOUNS:
        return Phrase(noun, items=items, unchecked=unchecked)
    if role in RIDERS:
        return Phrase("person", items=(*items, Item(RIDERS[role])), unchecked=unchecked)
    if role in NONVISUAL_ROLES:
        return Phrase("person", items=items, unchecked=(*unchecked, role))
    return Phrase("person", role=role, items=items, unchecked=unchecked)


def _parse_noun_phrase(tokens: list[str]) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """Return the noun, the colors and the other adjectives in `tokens`."""
    colors: list[str] = []
    adjectives = []
    while len(tokens) > 1 and " ".join(tokens) not in get_background_classes():
        if tokens[0] in COLOR_WORDS:
            colors += COLOR_WORDS[tokens[0]]
        elif _is_adjective(tokens[0]) and not _is_noun(" ".join(tokens)):
            adjectives.append(tokens[0])
        else:
            break
        tokens = tokens[1:]
    return " ".join(tokens), tuple(colors), tuple(adjectives)


def _add_clause(phrase: Phrase, relation: str, text: str) -> Phrase:
    """Return `phrase` with a posture or an item added, or with the clause in `unchecked`."""
    is_posture = relation in POSTURES and lemmatize_noun(phrase.noun) in PERSON_NOUNS
    if is_posture and not (text and _is_detectable(relation, text)):
        return replace(phrase, posture=relation)
    noun, colors, unchecked = _parse_noun_phrase(text.split())
    if noun in COLOR_WORDS and (colors or relation.endswith(("in", "wearing"))):
        noun, colors = CLOTHES, colors + COLOR_WORDS[noun]
    elif noun in ("clothing", "outfit", "top"):
        noun = CLOTHES
    if not noun or not _is_detectable(relation, noun):
        return replace(phrase, unchecked=(*phrase.unchecked, f"{relation} {text}".strip()))
    is_worn = relation.endswith(("wearing", "in")) or _is_worn(noun)
    item = Item(noun, colors, not re.fullmatch(NEGATIONS, relation), is_worn)
    return replace(phrase, items=(*phrase.items, item), unchecked=phrase.unchecked + unchecked)


def _is_detectable(relation: str, noun: str) -> bool:
    head = lemmatize_noun(noun if _is_noun(noun) else noun.split()[-1])
    if re.fullmatch(f"{NEGATIONS}|{POSSESSIONS}", relation):
        return not _is_participle(noun)
    if relation == "in":
        return _is_worn(noun)
    if relation == "on":
        return any(is_hyponym(head, hypernym) for hypernym in RIDEABLE_NOUNS)
    return relation.endswith("ing") and head in get_background_classes()


def _is_worn(noun: str) -> bool:
    head = lemmatize_noun(noun if _is_noun(noun) else noun.split()[-1])
    return noun == CLOTHES or _has_hypernym(head, *WEARABLE_SYNSETS)


def _lemmatize_head(noun: str) -> str:
    *modifiers, head = noun.split()
    return " ".join([*modifiers, lemmatize_noun(head)])


def _is_noun(text: str) -> bool:
    return bool(wordnet.get_senses(lemmatize_noun(text)))


def _is_person(noun: str) -> bool:
    """False for "pitcher" and "dvd player", although WordNet lists a person first."""
    word = lemmatize_noun(noun if _is_noun(noun) else noun.split()[-1])
    if word in PERSON_NOUNS or noun in get_background_classes() or word in get_background_classes():
        return word in PERSON_NOUNS
    senses = wordnet.get_senses(word)
    others = [sense for sense in senses if "person.n.01" not in wordnet.get_hypernyms(sense.synset)]
    if (
        word in COLOR_WORDS
        or not senses
        or senses[0] in others
        or (others and senses[0].frequency == 0)
    ):
        return False
    return _is_noun(noun) or not any(_is_device(modifier) for modifier in noun.split()[:-1])


def _is_device(word: str) -> bool:
    return _has_hypernym(word, "memory_device.n.01") or word in ("screw", "video", "music", "mp3")


def _has_hypernym(word: str, *hypernyms: str) -> bool:
    ancestors = (wordnet.get_hypernyms(sense.synset) for sense in wordnet.get_senses(word))
    return any(hypernym in synsets for synsets in ancestors for hypernym in hypernyms)


def _is_participle(word: str) -> bool:
    """False for "building" and "duckling", whose first sense is a visible object."""
    senses = wordnet.get_senses(word)
    return bool(re.fullmatch(r"\w{2,}ing", word)) and not (senses and senses[0].number == 1)


def _is_adjective(word: str) -> bool:
    is_past = word.endswith("ed") and not _is_noun(word)
    return word in ADJECTIVES or is_past or _is_participle(word)
