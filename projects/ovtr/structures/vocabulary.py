"""The class names to track, parsed from a user's texts."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ovtr.errors import InputError
from ovtr.structures import wordnet
from ovtr.structures.colors import COLOR_WORDS

MAX_NAME_LENGTH = 120  # in characters
MAX_NAME_COUNT = 10_000
SEPARATORS = re.compile(
    r"[,;|\t\r\n\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{IDEOGRAPHIC COMMA}\N{ARABIC COMMA}]"
    r"|\N{IDEOGRAPHIC FULL STOP}| [/.+] "
)
# Grounding DINO's full stops, and slashes. In a list with commas, they belong to the names.
WEAK_SEPARATORS = re.compile(
    r"(?<!\b\w)(?<!\b(?:st|mr|dr|no))\.(?!\d)|(?<!\d)/(?!\d)", re.IGNORECASE
)
CONJUNCTION = re.compile(r" (?:and|or|&) ")
# Characters that spreadsheets, concatenated files and pasted lists leave around a name.
STRIP_CHARACTERS = " \"'\u2018\u2019\u201c\u201d\ufeff\u200b"


def clean_name(name: str) -> str:
    """Normalize the spelling of `name`: ` Red_Car` becomes `red car`."""
    words = unicodedata.normalize("NFC", name).replace("_", " ").lower().split()
    return " ".join(words).strip(STRIP_CHARACTERS)


def get_vocabulary_file(texts: object) -> Path | None:
    """Return the path in `texts` if it has the form `@words.txt`, or else None."""
    is_file = isinstance(texts, str) and texts.startswith("@")
    return Path(str(texts)[1:]).expanduser() if is_file else None


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Class names in label order. A name in `examples` is matched by its images, not its text."""

    names: tuple[str, ...]
    examples: Mapping[str, Sequence[np.ndarray]] = field(default_factory=dict)  # [H, W, 3] RGB

    @classmethod
    def parse(
        cls,
        texts: str | Iterable[str],
        examples: Mapping[str, Sequence[np.ndarray]] | None = None,
    ) -> "Vocabulary":
        """Parse `texts`: a list, a string such as `"person, red car"`, or `"@words.txt"`."""
        if isinstance(texts, str):
            texts = _split_texts(_read_texts(texts))
        images_by_name: dict[str, list[np.ndarray]] = {}
        for name, images in (examples or {}).items():
            images_by_name.setdefault(clean_name(name), []).extend(images)
        if "" in images_by_name:
            raise InputError("an example image needs a name, as in mug=crop.jpg")
        names = tuple(dict.fromkeys(filter(None, [*map(clean_name, texts), *images_by_name])))
        if not names:
            raise InputError('the word list is empty: give words such as "person, red car"')
        if len(names) > MAX_NAME_COUNT:
            raise InputError(f"texts has {len(names):,} names; the limit is {MAX_NAME_COUNT:,}")
        for name in names:
            if len(name) > MAX_NAME_LENGTH:
                raise InputError(
                    f"the word {name[:30]!a}... has {len(name):,} characters, and the most is "
                    f"{MAX_NAME_LENGTH}: separate words with commas"
                )
            if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
                raise InputError(f"the word {name!a} is not plain text: give the words in UTF-8")
        return cls(names, images_by_name)


def _split_texts(text: str) -> list[str]:
    """Split at separators, also in the forms `['cat', 'dog']`, `cat. dog.` and `cat and dog`."""
    text = text.strip(STRIP_CHARACTERS + "\r\n")
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    items = SEPARATORS.split(text.rstrip(". "))
    items = items if len(items) > 1 else WEAK_SEPARATORS.split(items[0])
    return [name for item in items for name in _split_nouns(clean_name(item))]


def _split_nouns(text: str) -> list[str]:
    """Split at conjunctions, except in "black and white cat" or "man with a hat and a dog"."""
    items = [item.removeprefix("and ") for item in CONJUNCTION.split(text)]
    if len(items) == 1 or len(text) > MAX_NAME_LENGTH:
        return [text.removeprefix("and ")]
    is_list = not wordnet.get_senses(text) and not re.search(r" (with|without|in|\w+ing) ", text)
    return items if is_list and not any(map(_ends_with_color, items[:-1])) else [text]


def _ends_with_color(text: str) -> bool:
    return text.rpartition(" ")[2] in COLOR_WORDS


def _read_texts(texts: str) -> str:
    path = get_vocabulary_file(texts)
    if path is None:
        if texts.lower().endswith((".txt", ".csv")) and len(texts) < 4096:
            raise InputError(f"{texts} looks like a file: to read words from it, write @{texts}")
        return texts
    try:
        # Without comments, and the line with which Excel names its separator.
        return re.sub(r"(?m)^(#|sep=).*", "", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read words from {path}: {error.strerror}") from error
