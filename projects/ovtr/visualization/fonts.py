"""Selects a font that has the glyphs of a text."""

import functools
import importlib.util
import string
from pathlib import Path

from PIL import ImageFont


def load_font(size: int, text: str = "") -> ImageFont.FreeTypeFont:
    """Return DejaVu Sans at `size` pixels, or the system font that covers more of `text`."""
    if text.isascii():
        return _load_font_file(_get_default_font_file(), size)
    characters = frozenset(text) - set(string.digits) | {"0"}  # one cache entry for all ids
    return _load_font_file(_select_font_file(characters), size)


@functools.lru_cache(16)
def _load_font_file(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@functools.cache
def _get_default_font_file() -> str:
    """Locate Matplotlib's copy without importing Matplotlib, which is slow."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@functools.lru_cache(1024)
def _select_font_file(characters: frozenset[str]) -> str:
    from matplotlib.ft2font import FT2Font

    def count_glyphs(file: str) -> int:
        font = FT2Font(file)
        return font.scalable * sum(bool(font.get_char_index(code)) for code in map(ord, characters))

    if count_glyphs(default_file := _get_default_font_file()) == len(characters):
        return default_file
    return max([default_file, *_list_system_font_files()], key=count_glyphs)


@functools.cache
def _list_system_font_files() -> list[str]:
    from matplotlib.font_manager import fontManager

    entries = [entry for entry in fontManager.ttflist if entry.style == "normal"]
    entries.sort(key=lambda entry: (entry.weight != 400, entry.fname))
    # Matplotlib's "Last Resort" font has a placeholder glyph for every character.
    return [e.fname for e in entries if "Last Resort" not in e.name and Path(e.fname).is_file()]
