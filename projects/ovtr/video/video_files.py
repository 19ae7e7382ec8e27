"""Video files, on disk or behind a URL."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import av
from av.container import InputContainer

from ovtr.errors import InputError
from ovtr.video.addresses import is_url
from ovtr.video.connecting import download_file, open_connection
from ovtr.video.decoding import (
    REORDER_DEPTH,
    Decoder,
    get_frame_rate,
    get_video_stream,
    has_timestamps,
    open_container,
)
from ovtr.video.frames import Frame
from ovtr.video.limits import CODEC_THREADS
from ovtr.video.source import CorruptInputError, Source, as_frame_rate

SEEKABLE_FORMATS = {"mov", "matroska"}  # each packet is one frame, with a reliable time stamp


class VideoFile(Source):
    """Each iteration opens the file again."""

    def __init__(self, address: str, fps: float | None = None) -> None:
        super().__init__(address)
        self.is_retimed = fps is not None
        self.last_index: int | None = None  # set once the file has been read to its end
        self._path = None if is_url(address) else address
        first_frame = self._probe_file(fps)
        if first_frame is None and self._path is None:
            # An MP4 with its index at the end, on a server without range requests.
            directory = tempfile.mkdtemp(prefix="ovtr-")
            weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
            self._path = os.path.join(directory, "video")
            download_file(address, Path(self._path))
            first_frame = self._probe_file(fps)
        if first_frame is None:
            raise InputError(f"{self.name} has no frame that can be decoded")
        self.size = first_frame.size

    def open(self) -> InputContainer:
        if self._path is None:
            return open_connection(self._address)
        try:  # without the prefix, a colon in the name would select a protocol
            return open_container(f"file:{self._path}")
        except av.FFmpegError as error:
            cause = f"is not a video, or is too corrupt to open ({error.strerror})"
            raise InputError(f"{self.name} {cause}") from None

    def _probe_file(self, fps: float | None) -> Frame | None:
        """Set the frame rate, length and start, and return the first frame."""
        with self.open() as container:
            decoder = Decoder(container, self.name)
            stored_fps = get_frame_rate(decoder.stream)
            duration = (container.duration or 0) / av.time_base
            self.fps = as_frame_rate(fps or stored_fps)
            self.is_timed = self.is_retimed or has_timestamps(decoder.stream)
            self.length = decoder.stream.frames or round(duration * stored_fps) or None
            first_frame = next(iter(decoder), None)
        self.start = decoder.time_origin or 0.0  # the first frame's time on the container's clock
        return first_frame

    def _read_frames(self) -> Iterator[Frame]:
        period, seek_point = float(1 / self.fps), self._find_seek_point()
        with self.open() as container:
            decoder = Decoder(container, self.name)
            codec = decoder.stream.codec_context
            codec.thread_type, codec.thread_count = "AUTO", CODEC_THREADS
            if seek_point:
                decoder.seek_key_frame(*seek_point, time_origin=self.start)
            for frame in decoder:
                if self.is_retimed:
                    frame = replace(frame, time=frame.index * period, duration=period)
                if frame.time >= self.end_time:
                    break
                yield frame
            else:
                self.last_index = None if decoder.decode_error else decoder.index
        if decoder.decode_error:
            raise CorruptInputError(f"{decoder.decode_error}; {decoder.count} frames were decoded")

    def _find_seek_point(self) -> tuple[int, int] | None:
        """Return the index and pts of the last intra frame before `start_time`, by demuxing."""
        if not self.start_time or self.is_retimed or self._path is None:
            return None
        with self.open() as container, contextlib.suppress(av.FFmpegError):
            if not SEEKABLE_FORMATS.intersection(container.format.name.split(",")):
                return None
            stream = get_video_stream(container, self.name)
            start_pts = (self.start + self.start_time) / stream.time_base
            timestamps, key_pts, later_count = list[int](), None, 0
            for packet in container.demux(stream):
                if packet.pts is None or packet.is_discard:
                    continue
                timestamps.append(packet.pts)
                if packet.is_keyframe and packet.pts <= start_pts:
                    key_pts = packet.pts
                if (later_count := later_count + (packet.pts > start_pts)) > REORDER_DEPTH:
                    break
            if key_pts is not None and (index := sum(pts < key_pts for pts in timestamps)):
                return index, key_pts
        return None
