"""The training texts of the OWL-ViT name generator, and the names withheld from it."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ovtr.structures import wordnet
from ovtr.structures.vocabulary import clean_name

INCLUDED_HYPERNYMS = {
    "animal.n.01",
    "artifact.n.01",
    "food.n.01",
    "food.n.02",
    "fungus.n.01",
    "geological_formation.n.01",
    "natural_object.n.01",
    "plant.n.02",
}
# WordNet's hyponyms of person presume occupation, origin or character, and include slurs.
EXCLUDED_HYPERNYMS = {"person.n.01", "body_part.n.01", "drug.n.01", "microorganism.n.01"}
OFFENSIVE_WORDS = re.compile(
    r"\b(ass|bastard|bitch|broad|cadaver|chick|cock|condom|coon|cur|dildo|douche|female|fetus|"
    r"harem|male|negro|nude|pussy|rape|slave|snatch|squaw|swastika|swine|tit|vibrator|young)\b"
)
PREFERRED_NAMES = {
    "cellular telephone": "cell phone",
    "computer keyboard": "keyboard",
    "fireplug": "fire hydrant",
    "flowerpot": "potted plant",
    "jean": "jeans",
    "laptop computer": "laptop",
    "microwave oven": "microwave",
    "short pants": "shorts",
    "television set": "television",
}
MIN_ZIPF_FREQUENCY = 2.0  # on the Zipf scale: once in ten million words


@dataclass(frozen=True)
class Nouns:
    memory_names: list[str]  # the memory's names: LVIS's, then WordNet's most frequent
    others: list[str]
    withheld: list[str]  # no training text equals or contains one of these
    phrases: list[str]  # synthetic compounds, to train composition

    @property
    def taught(self) -> list[str]:
        return self.memory_names + self.others + self.phrases


def to_plain_name(label: str) -> str:
    """`Car_(automobile)` becomes `car`."""
    name = clean_name(label.partition("(")[0].replace("-", " "))
    return PREFERRED_NAMES.get(name, name)


def list_lvis_names() -> list[str]:
    from mmdet.datasets import LVISV1Dataset

    return list(dict.fromkeys(map(to_plain_name, LVISV1Dataset.METAINFO["classes"])))


def get_zipf_frequency(word: str) -> float:
    from wordfreq import zipf_frequency

    return zipf_frequency(word, "en")


def list_wordnet_names() -> list[str]:
    """Return the first lemma of each object synset, if that is the lemma's first sense."""
    names = set()
    for synset in wordnet.list_synsets():
        sense, hypernyms = (
            wordnet.get_members(synset)[0],
            wordnet.get_hypernyms(synset).keys() | {synset},
        )
        if (
            sense.number == 1
            and hypernyms & INCLUDED_HYPERNYMS
            and not hypernyms & EXCLUDED_HYPERNYMS
        ):
            names.add(sense.word)
    names = {PREFERRED_NAMES.get(name, name) for name in names if not OFFENSIVE_WORDS.search(name)}
    well_formed = (name for name in names if re.fullmatch(r"[a-z]{3,}( [a-z]{2,}){0,2}", name))
    return sorted(
        n for n in well_formed if min(map(get_zipf_frequency, n.split())) >= MIN_ZIPF_FREQUENCY
    )


def choose_nouns(
    labels: Sequence[str],
    attributes: Sequence[str],
    memory_size: int,
    withheld: int,
    compounds: int,
    others: int | None = None,
    seed: int = 0,
) -> Nouns:
    """Split `labels`, LVIS's names and WordNet's names, and synthesize `compounds` phrases.

    The first `memory_size` names fill the memory. `withheld` names are sampled from those that no
    memory name contains. Of the rest, the `others` most familiar are used; by default all.
    """
    rng = random.Random(seed)
    ranked = sorted(list_wordnet_names(), key=_compute_familiarity, reverse=True)
    names = list(dict.fromkeys([*labels, *list_lvis_names(), *ranked]))
    common, rest = names[:memory_size], names[memory_size:]
    protected_names = {ngram for name in common for ngram in _iter_word_ngrams(name)} | set(
        attributes
    )
    withheld_names = set(
        rng.sample([name for name in rest if name not in protected_names], withheld)
    )

    def drop_withheld(texts: Iterable[str]) -> list[str]:
        return [text for text in texts if withheld_names.isdisjoint(_iter_word_ngrams(text))]

    rest = drop_withheld(rest)[:others]
    phrases = _make_compounds(common + rest, compounds, rng)
    phrases |= {f"{rng.choice(attributes)} {rng.choice(common)}" for _ in range(compounds // 10)}
    return Nouns(common, rest, sorted(withheld_names), drop_withheld(sorted(phrases - set(names))))


def _make_compounds(names: Sequence[str], count: int, rng: random.Random) -> set[str]:
    """Replace one word of real compounds, so that each word occurs in several contexts."""
    compounds = [name.split() for name in names if " " in name]
    words = sorted({word for name in names for word in name.split()})
    phrases = set()
    for compound in rng.choices(compounds, k=count):
        position = rng.randrange(len(compound))
        phrases.add(" ".join([*compound[:position], rng.choice(words), *compound[position + 1 :]]))
    return phrases


def _compute_familiarity(name: str) -> float:
    """Score frequent count nouns high, unlike `still`, `equipment` or `device`."""
    if " " in name or not wordnet.get_senses(name):
        return 0.0
    sense = wordnet.get_senses(name)[0]
    is_rare_sense = get_zipf_frequency(name) > 4.0 and sense.frequency < 3
    if is_rare_sense or len(wordnet.get_hyponyms(sense.synset)) > 1100:
        return 0.0
    plurals = (f"{name}s", f"{name}es", f"{name[:-1]}ies")
    return min(get_zipf_frequency(name), max(map(get_zipf_frequency, plurals)) + 0.7)


def _iter_word_ngrams(text: str) -> Iterator[str]:
    """Yield every contiguous run of words."""
    words = text.split()
    for start in range(len(words)):
        for end in range(start, len(words)):
            yield " ".join(words[start : end + 1])
