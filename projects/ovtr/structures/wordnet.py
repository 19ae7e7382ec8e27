"""WordNet 3.0's nouns for visible objects. assets/wordnet.LICENSE has the credit.

Words are normalized names (`hot dog`). Synsets are named as in NLTK and LVIS (`dog.n.01`). An
unknown word or synset gives an empty result.
"""

import functools
import lzma
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

# A line is `synset<tab>word:sense number:count,...<tab>parent,...`.
TABLE = Path(__file__).parents[1] / "assets" / "wordnet.tsv.xz"


class Sense(NamedTuple):
    """One meaning of one word."""

    word: str
    synset: str
    number: int  # 1 is the most usual of all the noun's meanings, visible or not
    frequency: int  # how often WordNet's tagged texts use the word in this meaning


def list_synsets() -> list[str]:
    """Return every synset of the table."""
    return list(_load_rows())


def get_members(synset: str) -> list[Sense]:
    """Return the senses that belong to `synset`, the most typical first."""
    entries = (entry.split(":") for entry in _get_column(synset, 0))
    return [Sense(word, synset, int(number), int(count)) for word, number, count in entries]


def get_words(synset: str) -> list[str]:
    return [sense.word for sense in get_members(synset)]


def get_senses(word: str) -> list[Sense]:
    """Return the senses of `word` that are visible objects, the most frequent first."""
    senses = [s for synset in _index_synsets().get(word, ()) for s in get_members(synset)]
    return sorted((sense for sense in senses if sense.word == word), key=lambda s: s.number)


def get_hypernyms(synset: str) -> dict[str, int]:
    """Return the ancestors of `synset` with their distances, nearest first."""
    return _compute_depths(synset, lambda name: _get_column(name, 1))


def get_hyponyms(synset: str) -> dict[str, int]:
    """Return the descendants of `synset` with their distances, nearest first."""
    return _compute_depths(synset, lambda name: _index_children().get(name, ()))


def _compute_depths(start: str, get_neighbors: Callable[[str], Iterable[str]]) -> dict[str, int]:
    depths, queue = {start: 0}, [start]
    for synset in queue:
        for neighbor in get_neighbors(synset):
            if neighbor not in depths:
                depths[neighbor] = depths[synset] + 1
                queue.append(neighbor)
    del depths[start]
    return depths


def _get_column(synset: str, index: int) -> list[str]:
    text = _load_rows().get(synset, "\t").split("\t")[index]
    return text.split(",") if text else []


@functools.cache
def _load_rows() -> dict[str, str]:
    lines = lzma.decompress(TABLE.read_bytes()).decode().splitlines()
    return dict(line.split("\t", 1) for line in lines)


@functools.cache
def _index_synsets() -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for synset in _load_rows():
        for entry in _get_column(synset, 0):
            index.setdefault(entry.partition(":")[0], []).append(synset)
    return index


@functools.cache
def _index_children() -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for synset in _load_rows():
        for parent in _get_column(synset, 1):
            index.setdefault(parent, []).append(synset)
    return index
