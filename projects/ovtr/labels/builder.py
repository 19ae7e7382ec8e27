"""Builds the content of a TAO file, for the converters from other formats."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ovtr.errors import InputError
from ovtr.labels.masks import Mask
from ovtr.labels.records import UNTRACKED_ID

Json = dict[str, Any]

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_FRAME_COUNT = 500_000  # per video: a two-line file can imply any number of frames


class TaoBuilder:
    """Collects videos and their boxes in `content`, and assigns the ids."""

    def __init__(self, categories: Sequence[Json]) -> None:
        self.content: Json = dict(
            videos=[], images=[], tracks=[], annotations=[], ignored=[], categories=list(categories)
        )

    def add_video(self, name: str, frames: dict[int, str | None], **properties: Any) -> None:
        """Start a video for the following boxes. `frames` maps frame indices to file names."""
        videos, images = self.content["videos"], self.content["images"]
        properties = {key: value for key, value in properties.items() if value is not None}
        size = {key: properties[key] for key in ("width", "height") if key in properties}
        self._video_id = len(videos) + 1
        self._image_ids = {frame: id_ for id_, frame in enumerate(frames, len(images) + 1)}
        self._track_ids: dict[Any, int] = {}
        self._frame_track_pairs: set[tuple[int, Any]] = set()
        videos.append(dict(id=self._video_id, name=name, **properties))
        for position, (frame, file_name) in enumerate(frames.items()):
            ids = dict(id=self._image_ids[frame], video_id=self._video_id, frame_id=position)
            images.append(dict(ids, frame_index=frame, file_name=file_name, **size))

    def add_box(
        self,
        frame: int,
        source_id: Any,
        category_id: int,
        box: Sequence[float],
        location: str,
        mask: Mask | None = None,
    ) -> None:
        """Add `box` (x, y, width, height) to the track `source_id`, or to a new track for -1.

        `location` is the box's position in its file, for error messages.
        """
        tracks, annotations = self.content["tracks"], self.content["annotations"]
        is_untracked = source_id == UNTRACKED_ID
        if (frame, source_id) in self._frame_track_pairs and not is_untracked:
            raise InputError(f"{location} repeats track id {source_id} within one frame")
        self._frame_track_pairs.add((frame, source_id))
        common = dict(video_id=self._video_id, category_id=category_id)
        if is_untracked or source_id not in self._track_ids:
            self._track_ids[source_id] = len(tracks) + 1
            tracks.append(dict(id=len(tracks) + 1, source_id=source_id, **common))
        ids = dict(
            image_id=self._get_image_id(frame, location), track_id=self._track_ids[source_id]
        )
        shape: Json = dict(bbox=list(box), area=box[2] * box[3], iscrowd=0)
        shape |= dict(segmentation=mask) if mask else {}
        annotations.append(dict(id=len(annotations) + 1, **ids, **common, **shape))

    def add_ignored(
        self, frame: int, role: str, category_id: int, box: Sequence[float], location: str
    ) -> None:
        image_id = self._get_image_id(frame, location)
        record = dict(image_id=image_id, category_id=category_id, bbox=list(box), name=role)
        self.content["ignored"].append(record)

    def _get_image_id(self, frame: int, location: str) -> int:
        if frame not in self._image_ids:
            raise InputError(f"{location} is on a frame that the video lacks: are frames missing?")
        return self._image_ids[frame]


def build_categories(names: Iterable[str]) -> list[Json]:
    """Return categories with ids from 1."""
    return [dict(id=category_id, name=name) for category_id, name in enumerate(names, 1)]


def from_corners(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right - left, bottom - top]


def map_frames(indices: range, file_names: Sequence[str], path: Path) -> dict[int, str | None]:
    """Return the file name, if any, of each frame index. `path` is for the error message."""
    if indices[MAX_FRAME_COUNT:]:
        raise InputError(
            f"{path} spans frames {indices[0]:,} to {indices[-1]:,}; "
            f"the limit is {MAX_FRAME_COUNT:,} frames per video"
        )
    return {index: file_names[index] if 0 <= index < len(file_names) else None for index in indices}


def list_frame_files(root: Path, directory: Path) -> list[str]:
    """Return the paths of the frames in `directory`, relative to `root`.

    Missing numbered frames stay in the list, so that the others keep their indices.
    """
    paths = sorted(p for p in directory.glob("[!.]*") if p.suffix.lower() in IMAGE_SUFFIXES)
    matches = [re.fullmatch(r"(frame_|)(\d+)", path.stem) for path in paths]
    numbered = {int(match[2]): path for match, path in zip(matches, paths, strict=True) if match}
    if paths and len(numbered) == len(paths) and max(numbered) <= MAX_FRAME_COUNT:
        first = 0 if 0 in numbered or paths[0].stem.startswith("frame_") else 1
        prefix = paths[0].stem.rstrip("0123456789")
        template = f"{prefix}{{:0{len(paths[0].stem) - len(prefix)}}}{paths[0].suffix}"
        indices = range(first, max(numbered) + 1)
        paths = [numbered.get(index, directory / template.format(index)) for index in indices]
    return [path.relative_to(root).as_posix() for path in paths]
