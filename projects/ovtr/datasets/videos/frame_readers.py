"""Reads the frames of a labeled video, from one file per frame or from a video file."""

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import av
import numpy as np

from ovtr.errors import InputError
from ovtr.labels.tables import Labels, Video
from ovtr.video.decoding import DEFAULT_FPS, Decoder, get_video_stream
from ovtr.video.frames import Frame, read_image
from ovtr.video.reading import VideoFile, open_source
from ovtr.video.source import Source

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".avi", ".m4v", ".mpg", ".wmv", ".ts", ".gif")


@dataclass(frozen=True)
class FrameReader:
    """Reads one file for each frame that the labels list, as in TAO. All are key frames."""

    files: list[Path]
    frames: list[int]  # frame indices in the whole video
    fps: float = DEFAULT_FPS
    timed: bool = True  # False if the time between frames is unknown
    rate: ClassVar[float | None] = math.inf  # key frames per second; None for the model's default

    def read_frames(self, to_end: bool = False) -> Iterator[Frame]:
        for index, file in zip(self.frames, self.files, strict=True):
            yield self.build_frame(index, read_image(file))

    def read_selected_frames(self, indices: Collection[int]) -> Iterator[Frame]:
        """Yield the frames with these frame indices, in ascending order."""
        for index, file in zip(self.frames, self.files, strict=True):
            if index in indices:
                yield self.build_frame(index, read_image(file))

    def build_frame(self, index: int, rgb: np.ndarray) -> Frame:
        image = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(rgb), "rgb24")
        return Frame(index, index / self.fps, 1 / self.fps, image)


class VideoFrameReader(FrameReader):
    """Reads a video file up to its last labeled frame, or with `to_end` entirely."""

    rate = None

    def read_frames(self, to_end: bool = False) -> Iterator[Frame]:
        with _open_video(self.files[0]).open() as container:
            decoder = Decoder(container, str(self.files[0]))
            for frame in decoder:
                if decoder.count > len(self.frames) and (decoder.decode_error or not to_end):
                    return
                if decoder.decode_error:  # a lost frame would shift all later labels
                    raise InputError(decoder.decode_error)
                yield frame
        _validate_length(self.files[0], decoder.count, len(self.frames))

    def read_selected_frames(self, indices: Collection[int]) -> Iterator[Frame]:
        reader = replace(self, frames=self.frames[: max(indices) + 1])
        return (frame for frame in reader.read_frames() if frame.index in indices)


class FrameReaderSource(Source):
    """A `FrameReader` as a video source. The look-ahead may read past the last label."""

    is_replayable = False

    def __init__(self, reader: FrameReader, name: str) -> None:
        super().__init__(name)
        self.reader, self.is_timed = reader, reader.timed
        self.length = len(reader.frames) if reader.rate else None

    def __iter__(self) -> Iterator[Frame]:
        return self.reader.read_frames(to_end=True)


def build_frame_reader(root: Path, labels: Labels, video_index: int) -> FrameReader:
    """Return a reader of the video's frame files if all exist, or else of its video file."""
    video, span = labels.videos[video_index], labels.spans[video_index]
    frames = labels.frame_indices[span.start : span.stop]
    if len(set(frames)) < len(frames):
        raise InputError(f"{video.name} has two images with one frame_index")
    names = [(labels.images[image].file_name or "").replace("\\", "/") for image in span]
    missing = [position for position, name in enumerate(names) if not (root / name).is_file()]
    if not missing:
        # Sparse labels without a frame rate, such as TAO's, are assumed to index 30 fps.
        timed = video.fps is not None or frames != list(range(len(frames)))
        reader = FrameReader(
            [root / name for name in names], frames, video.fps or DEFAULT_FPS, timed
        )
    elif path := _find_video_file(root, video, is_only_video=len(labels.videos) == 1):
        source = _open_video(path)
        _validate_length(path, _count_frames(source), frames[-1] + 1)
        reader = VideoFrameReader([path], list(range(frames[-1] + 1)), float(source.fps))
    else:
        first_missing = (
            root / names[missing[0]] if names[missing[0]] else f"frame {frames[missing[0]]}"
        )
        if len(missing) < len(names):
            raise InputError(f"{video.name} lacks {len(missing)} frames, such as {first_missing}")
        raise InputError(
            f"{video.name} has no video file in {root}, nor frames such as {first_missing}"
        )
    if frames and not labels.is_still_image:
        image = labels.images[span.start]
        _validate_size(reader.files[0], image.width or video.width, image.height or video.height)
    return reader


def _find_video_file(root: Path, video: Video, is_only_video: bool) -> Path | None:
    suffixes = [*VIDEO_SUFFIXES, *map(str.upper, VIDEO_SUFFIXES)]
    names = [video.file_name or "", video.name, *(video.name + suffix for suffix in suffixes)]
    paths = [root / name for name in names if (root / name).is_file()]
    if (
        not paths and is_only_video and video.name == root.resolve().name
    ):  # the labels name no video
        paths = [path for path in root.glob("[!.]*") if path.suffix in suffixes]
        return paths[0] if len(paths) == 1 else None
    return paths[0] if paths else None


def _open_video(path: Path) -> VideoFile:
    source = open_source(path)
    if not isinstance(source, VideoFile):
        raise InputError(f"{path} is an image; expected a video")
    return source


def _count_frames(source: VideoFile) -> int:
    """Count packets, which needs no decoding. The header's count can be too high."""
    count = 0
    with source.open() as container, contextlib.suppress(av.FFmpegError):
        for packet in container.demux(get_video_stream(container, source.name)):
            count += packet.size > 0 and not packet.is_corrupt and not packet.is_discard
    return count


def _validate_length(path: Path, length: int, required_length: int) -> None:
    if length < required_length:
        raise InputError(
            f"{path} has {length} frames, but frame_index {required_length - 1} is labeled"
        )


def _validate_size(path: Path, width: float | None, height: float | None) -> None:
    size = next(iter(open_source(path))).size
    if width and height and size != (width, height):
        raise InputError(
            f"{path} is {size[0]} x {size[1]} pixels, but its labels are for {width:g} x {height:g}"
        )
