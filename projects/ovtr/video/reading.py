"""Opens any input as a `Source`."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ovtr.errors import InputError
from ovtr.video.addresses import is_local, is_url, redact_address, split_name
from ovtr.video.connecting import has_known_length, open_connection
from ovtr.video.frame_directories import find_frame_directory, list_images, read_sequence_fps
from ovtr.video.image_files import IMAGE_SUFFIXES
from ovtr.video.image_sequences import ArraySource, ImageSequence
from ovtr.video.source import MAX_FPS, MIN_FPS, Source
from ovtr.video.streams import LiveStream
from ovtr.video.video_files import VideoFile

Input = str | Path | int | Iterable[np.ndarray]


def open_source(source: Input, fps: float | None = None) -> Source:
    """Validate and open an input.

    Args:
        source: A video file, image directory, image, camera, URL, `NAME=URL`, or an iterable of
            [H, W, 3] uint8 RGB arrays or image files.
        fps: The frame rate of images or arrays. For a video file it replaces the stored times.
    """
    if fps is not None and not MIN_FPS <= fps <= MAX_FPS:
        raise InputError(f"fps={fps:g} is out of range; expected {MIN_FPS} to {MAX_FPS}")
    if not isinstance(source, str | os.PathLike | int):
        if not isinstance(source, Iterable):
            raise InputError(f"source is a {type(source).__name__}; expected a path or RGB arrays")
        return ArraySource(source, fps)
    name, address = split_name(source) if isinstance(source, str) else (None, str(source))
    if isinstance(source, int) or not is_local(address):
        try:
            remote_source = _open_remote(address, fps)
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from None
        if name:
            remote_source.name = remote_source.stem = name
        return remote_source
    if not address:  # as a path, it would be the working directory
        raise InputError("the input's name is empty; expected a path, URL or camera")
    path = Path(address)
    if path.is_dir():
        directory = find_frame_directory(path)
        fps = fps or read_sequence_fps(directory)
        return ImageSequence(str(path), list_images(directory), fps)
    _validate_file(path, redact_address(address))
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSequence(str(path), [path], fps)
    return VideoFile(str(path), fps)


def _open_remote(address: str, fps: float | None) -> Source:
    container = open_connection(address)
    if is_url(address) and has_known_length(container):
        container.close()
    elif not (stream := LiveStream(address, container)).probe_for_file():
        return stream
    return VideoFile(address, fps)


def _validate_file(path: Path, name: str) -> None:
    if not path.exists():
        raise InputError(f"{name} does not exist")
    if not path.is_file():
        raise InputError(f"{name} is not a regular file or a directory")
    with path.open("rb") as file:
        if not file.read(1):
            raise InputError(f"{name} is empty")
