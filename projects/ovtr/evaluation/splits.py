"""Custom base and novel splits, in place of LVIS's rare categories."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ovtr.errors import InputError
from ovtr.labels.categories import CategoryIndex
from ovtr.labels.lvis_ids import apply_lvis_v1_name
from ovtr.labels.tables import Labels
from ovtr.labels.text import read_lines
from ovtr.structures.vocabulary import clean_name


def with_novel_categories(labels: Labels, novel: str | Path | Collection[str | int]) -> Labels:
    """Mark `novel` as rare and the rest as frequent. It lists names or ids, or is a text file."""
    entries = read_lines(Path(novel)) if isinstance(novel, str | Path) else novel
    index = CategoryIndex(labels.categories)
    ids = {entry: index.find_name_or_id(entry) for entry in entries}
    if unknown_entries := [entry for entry, category_id in ids.items() if category_id is None]:
        raise InputError(f'the novel category "{unknown_entries[0]}" is not in {labels.path}')
    novel_ids = set(ids.values())
    categories = [
        structs.replace(category, frequency="r" if category.id in novel_ids else "f")
        for category in labels.categories
    ]
    return replace(labels, categories=categories)


def find_untrained_categories(labels: Labels, trained_names: Collection[str]) -> list[int]:
    """Return the ids of the categories whose name is not in `trained_names`."""
    names = set(map(clean_name, trained_names))
    return [c.id for c in labels.categories if clean_name(apply_lvis_v1_name(c).name) not in names]
