"""Derive the table behind `ovtr.structures.wordnet` from Debian's wordnet-base package."""

import argparse
import lzma
from collections import defaultdict
from pathlib import Path

from ovtr.structures.wordnet import TABLE

# Physical entities, and the visible things that WordNet files under abstractions.
ROOTS = """
    physical_entity.n.01 award.n.02 bible.n.01 buoy.n.01 calendar.n.02 card.n.02 card.n.03
    checkbook.n.01 crumb.n.03 currency.n.01 diary.n.01 freshener.n.01 marker.n.02 milkshake.n.01
    passport.n.02 receipt.n.02 sign.n.02 flag.n.04 light.n.14 stoplight.n.01 windsock.n.01
"""


def read_fields(path: Path) -> list[list[str]]:
    """Return the fields of each line of a database file, without its license header and glosses."""
    lines = path.read_text(encoding="ascii").splitlines()
    return [line.partition(" | ")[0].split() for line in lines if not line.startswith(" ")]


def read_nouns(directory: Path) -> dict[str, tuple[str, list[str], list[str]]]:
    """Map file offsets to a synset's name, `word:sense:count` entries and hypernym offsets."""
    senses = {row[0]: row[-int(row[2]) :] for row in read_fields(directory / "index.noun")}
    counts = {key: count for key, _, count in read_fields(directory / "cntlist.rev")}
    nouns = {}
    for offset, lexicographer_file, _, size, *rest in read_fields(directory / "data.noun"):
        end = 2 * int(size, 16)
        pointers = rest[end + 1 :]
        if "@i" in pointers:  # a named instance, such as Paris
            continue
        entries: dict[str, str] = {}
        for word, lexical_id in zip(map(str.lower, rest[:end:2]), rest[1:end:2], strict=True):
            count = counts.get(f"{word}%1:{lexicographer_file}:{int(lexical_id, 16):02}::", 0)
            sense_number = senses[word].index(offset) + 1
            entries.setdefault(word, f"{word.replace('_', ' ')}:{sense_number}:{count}")
        head = rest[0].lower()
        parents = [
            target
            for symbol, target in zip(pointers[::4], pointers[1::4], strict=True)
            if symbol == "@"
        ]
        name = f"{head}.n.{senses[head].index(offset) + 1:02}"
        nouns[offset] = (name, list(entries.values()), parents)
    return nouns


def build_table(directory: Path) -> str:
    nouns = read_nouns(directory)
    children = defaultdict(list)
    for offset, (_, _, parents) in nouns.items():
        for parent in parents:
            children[parent].append(offset)
    roots = set(ROOTS.split())
    selected_offsets = [offset for offset, (name, _, _) in nouns.items() if name in roots]
    for offset in selected_offsets:  # a breadth-first queue
        selected_offsets += children.pop(offset, [])
    names = {offset: nouns[offset][0] for offset in sorted(selected_offsets)}
    return "".join(
        f"{name}\t{','.join(nouns[offset][1])}\t"
        f"{','.join(names[parent] for parent in nouns[offset][2] if parent in names)}\n"
        for offset, name in names.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, default=Path("/usr/share/wordnet"))
    TABLE.write_bytes(lzma.compress(build_table(parser.parse_args().directory).encode()))
