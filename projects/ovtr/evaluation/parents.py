"""The parent categories that mgReA accepts in place of a ground-truth category."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ovtr.errors import InputError
from ovtr.labels.categories import CategoryIndex, get_synset
from ovtr.labels.records import read_json
from ovtr.labels.tables import Category
from ovtr.structures import wordnet

logger = logging.getLogger("ovtr")

Parents = dict[int, set[int]]  # from a category id to the ids of its parents


def build_wordnet_parents(categories: Sequence[Category]) -> Parents:
    """Map each category to the others that are its WordNet hypernyms, at any depth."""
    ids_by_synset = defaultdict(set)
    for category in categories:
        if synset := get_synset(category):
            ids_by_synset[synset].add(category.id)
    return {
        category_id: {
            parent_id
            for hypernym in wordnet.get_hypernyms(synset)
            for parent_id in ids_by_synset.get(hypernym, ())
        }
        for synset, category_ids in ids_by_synset.items()
        for category_id in category_ids
    }


def read_parents(path: Path, categories: Sequence[Category]) -> Parents:
    """Read a JSON file such as `{"dalmatian": ["dog", "animal"]}`. Entries are names or ids."""
    table = read_json(path, dict[str, list[str | int] | str | int])
    index, unknown_entries = CategoryIndex(categories), []

    def find_category(entry: str | int) -> int | None:
        if (category_id := index.find_name_or_id(entry)) is None:
            unknown_entries.append(entry)
        return category_id

    parents: Parents = defaultdict(set)
    for child, entries in table.items():
        child_id = find_category(child)
        for parent_id in map(find_category, entries if isinstance(entries, list) else [entries]):
            if child_id is not None and parent_id is not None:
                parents[child_id].add(parent_id)
    if unknown_entries and not parents:
        raise InputError(
            f'{path} links no two categories of the labels: "{unknown_entries[0]}" is no category'
        )
    if unknown_entries:
        logger.warning(
            '%s: %d entries are no category of the labels, such as "%s"',
            path, len(set(unknown_entries)), unknown_entries[0],
        )  # fmt: skip
    return dict(parents)
