"""Matches labeled videos with result files by name, and names their output files."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ovtr.errors import InputError
from ovtr.labels.tables import Labels

logger = logging.getLogger("ovtr")


def build_output_names(labels: Labels) -> list[str]:
    """Return a unique file stem for each video, without directory separators."""
    names = [video.name.replace("/", "-").replace("\\", "-").lstrip(".") for video in labels.videos]
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name}#{i}" for i, name in enumerate(names, 1)
    ]


def find_videos(names: Sequence[str], labels: Labels, path: Path) -> list[int]:
    """Return the video index for each of the `names` in `path`, by full name or by base name."""
    if len(names) == 1 == len(labels.videos):
        return [0]
    by_full_name, by_base_name = defaultdict(set), defaultdict(set)
    output_names = build_output_names(labels)
    for index, video in enumerate(labels.videos):
        by_full_name[video.name].add(index)
        by_full_name[output_names[index]].add(index)
        by_base_name[Path(video.name).name].add(index)
        by_base_name[Path(video.name).stem].add(index)
    indices: list[int] = []
    for name in names:
        matches = (
            by_full_name[name] or by_base_name[Path(name).name] or by_base_name[Path(name).stem]
        )
        if len(matches) != 1:
            raise InputError(
                f"{path} has results for {name}, but the labels have {len(matches) or 'no'} "
                "such videos"
            )
        indices += matches
    for index, count in Counter(indices).most_common(1):
        if count > 1:
            raise InputError(f"{path} has {count} sets of results for {labels.videos[index].name}")
    if missing := sorted(set(range(len(labels.videos))) - set(indices)):
        example = labels.videos[missing[0]].name
        logger.warning("%s has no results for %d videos, such as %s", path, len(missing), example)
    return indices


def select_video(labels: Labels, sequence: str | None) -> int:
    """Return the index of the only video, or of the one whose name or base name is `sequence`."""
    if labels.is_still_image:
        raise InputError(f"{labels.path} lists still images, not videos: it has no tracks")
    names = [video.name for video in labels.videos]
    if len(names) == 1:
        return 0
    matches = [i for i, name in enumerate(names) if name == sequence] or [
        i for i, name in enumerate(names) if sequence in (Path(name).name, Path(name).stem)
    ]
    if len(matches) != 1:
        examples = ", ".join(names[:5]) + ", …" * (len(names) > 5)
        raise InputError(
            f"{labels.path} has {len(names)} videos: select one with --sequence ({examples})"
        )
    return matches[0]
