"""The interface of every output of a tracked video."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ovtr.structures.tracks import Tracks
from ovtr.video.source import Source


class Writer:
    """Is constructed when the first frame has been tracked, and receives every frame in order.

    `names` are the requested class names, in their order.
    """

    needs_pixels = False  # if False, `write` may receive None for the frame
    has_multiple_files = False
    is_dataset = False  # users correct its files in place
    is_complete = True  # set to False before `close` if the run did not reach the input's end

    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        self.path, self.source = path, source

    @classmethod
    def list_files(cls, path: Path) -> Iterable[Path]:
        """Return the files of an output at `path`. Some may not exist."""
        return [path]

    @classmethod
    def list_sidecars(cls, path: Path) -> list[Path]:
        """Return the metadata files that are written beside `path`, and are moved with it."""
        return []

    def write(self, frame: Any, tracks: Tracks) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Leave a valid file, however few frames were written."""
