"""An image directory as a video: its files, their order and their times."""

import configparser
import contextlib
import itertools
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from ovtr.errors import InputError
from ovtr.video.image_files import IMAGE_SUFFIXES, ImageFile

INTEGER_PATTERN = r"(\d+)"
# A dot is a decimal point unless the number has several, as in 12.30.05.
DECIMAL_PATTERN = r"((?:^-)?(?<![\d.])\d+\.\d+(?!\.?\d)|\d+)"


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` in numeric order, excluding hidden files."""
    paths = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "." and not path.is_dir()
    ]
    if not paths:
        raise InputError(f"{directory} contains no images; expected frames, or a video file")
    return sort_numerically(paths)


def list_input_files(path: Path) -> list[Path]:
    """Return the files that are read for the input `path`: itself, or a directory's frames."""
    if not path.is_dir():
        return [path]
    with contextlib.suppress(InputError, OSError):  # reported when the input is opened
        return list_images(find_frame_directory(path))
    return []


def sort_numerically(paths: Sequence[Path]) -> list[Path]:
    """Sort `paths` by their stems, with 2 before 10 and 0.04 before 0.2."""
    decimal_keys, integer_keys = (
        {path: _build_sort_key(path, pattern) for path in paths}
        for pattern in (DECIMAL_PATTERN, INTEGER_PATTERN)
    )
    # Names such as take1.1 and take1.10, which are equal as decimals, contain two integers.
    has_collision = len({*decimal_keys.values()}) < len({*integer_keys.values()})
    keys = integer_keys if has_collision else decimal_keys
    return sorted(paths, key=lambda path: (keys[path], path.name))


def _build_sort_key(path: Path, pattern: str) -> tuple[Decimal | str, ...]:
    tokens = re.split(pattern, path.stem.casefold())  # numbers are at the odd indices
    return tuple(Decimal(token) if index % 2 else token for index, token in enumerate(tokens))


def find_frame_directory(directory: Path) -> Path:
    """Return the image subdirectory of a MOTChallenge sequence, or else `directory`."""
    subdirectory = directory / _read_sequence_info(directory).get("imdir", "img1")
    is_sequence = (directory / "seqinfo.ini").is_file() and subdirectory.is_dir()
    return subdirectory if is_sequence else directory


def read_sequence_fps(directory: Path) -> float | None:
    """Return the frame rate in MOTChallenge's seqinfo.ini, in `directory` or in its parent."""
    directory = directory.resolve()
    for candidate in (directory, directory.parent):
        info = _read_sequence_info(candidate)
        is_applicable = candidate == directory or info.get("imdir") in (None, directory.name)
        if "framerate" in info and is_applicable:
            if not re.fullmatch(r"\d+(\.\d*)?", rate := info["framerate"]) or not float(rate):
                raise InputError(
                    f"{candidate / 'seqinfo.ini'}: frameRate={rate} is not a positive number; "
                    "pass --fps"
                )
            return float(rate)
    return None


def _read_sequence_info(directory: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes=(";", "#")
    )
    try:
        parser.read(directory / "seqinfo.ini", "utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise InputError(f"{directory / 'seqinfo.ini'} is not an INI file in UTF-8") from error
    return {key: value for section in parser.values() for key, value in section.items()}


def read_exif_times(paths: Sequence[Path]) -> list[float] | None:
    """Return seconds since the first exposure, or None unless all times exist and are sorted."""
    times: list[float] = []
    for path in paths:
        try:
            with ImageFile(path) as file:
                time = file.read_exposure_time() if len(file.pages) == 1 else None
        except (InputError, OSError):
            time = times[-1] if times else None  # reported when the frame is read
        if time is None or (times and time < times[-1]):
            return None
        times.append(time)
    groups = [(time, len([*group])) for time, group in itertools.groupby(times)]
    if len(groups) < 2:
        return None
    # Most cameras store whole seconds, so distribute the frames of a burst over their second.
    step = min(1.0, *np.diff([time for time, _ in groups]).tolist())
    return [time - times[0] + step * i / count for time, count in groups for i in range(count)]
