"""Decodes an open container into frames with their true times, continuing past corrupt data."""

import errno
import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

from ovtr.errors import InputError
from ovtr.video.color import DisplayConverter
from ovtr.video.deinterlacing import deinterlace_frames
from ovtr.video.frames import Frame, Orientation
from ovtr.video.limits import MAX_SIDE, validate_frame_size
from ovtr.video.packet_loss import PacketLossDetector
from ovtr.video.source import DEFAULT_FPS, as_frame_rate

TIMEOUT = 10.0  # seconds without data after which a connection fails
REORDER_DEPTH = 16  # the maximum number of frames that a decoder buffers
TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}  # FFmpeg renders a text file with these


def open_container(address: str, **options: Any) -> InputContainer:
    # Probing decodes a frame, which is slow for an oversized one.
    av_options = {"max_pixels": str((MAX_SIDE + 64) ** 2), **options.pop("options", {})}
    return av.open(address, "r", options=av_options, **options)


def get_video_stream(container: InputContainer, name: str) -> av.VideoStream:
    """Return the best video stream. Raise InputError, naming `name`, if none can be decoded."""
    stream: Any = container.streams.best("video")
    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
        raise InputError(f"{name} has no video stream")
    if stream.codec_context is None or stream.codec_context.name in TEXT_CODECS:
        raise InputError(f"{name} is not a video that FFmpeg can decode")
    validate_frame_size(name, stream.codec_context.width, stream.codec_context.height)
    return stream


def is_raw_stream(container: Any) -> bool:
    """Return whether `container` is an elementary stream, which has no time stamps."""
    return av.format.Flags.no_timestamps in av.format.Flags(container.format.flags)


def has_timestamps(stream: av.VideoStream) -> bool:
    """Return whether the container or the codec states the frame times."""
    return not is_raw_stream(stream.container) or bool(stream.codec_context.framerate)


def get_frame_rate(stream: av.VideoStream) -> Fraction:
    """Return the average frame rate. For a raw stream FFmpeg reports 25, so use the codec's."""
    codec_rate = stream.codec_context.framerate if is_raw_stream(stream.container) else None
    rate = codec_rate or stream.average_rate or stream.guessed_rate or DEFAULT_FPS
    return as_frame_rate(Fraction(rate.numerator, rate.denominator))


def iter_packets(container: InputContainer) -> Iterator[av.Packet]:
    """Demux `container`, retrying on EAGAIN, which a macOS camera returns between frames."""
    arrival_time = time.monotonic()
    while True:
        try:
            for packet in container.demux():
                yield packet
                arrival_time = time.monotonic()
            return
        except av.BlockingIOError:
            if time.monotonic() - arrival_time > TIMEOUT:
                raise
            time.sleep(0.005)
        except av.FFmpegError as error:
            # FFmpeg reports EIO at the end of an HTTP body that has no Content-Length.
            if error.errno == errno.EIO and container.size is None:
                return
            raise


class Decoder:
    """Yields every frame that decodes. `decode_error` then describes the first failure.

    `probed_packets` were already demuxed from `container`, and are decoded first.
    """

    def __init__(
        self, container: InputContainer, name: str, probed_packets: Iterable[av.Packet] = ()
    ) -> None:
        self.container, self.name, self._probed_packets = container, name, probed_packets
        self.stream = get_video_stream(container, name)
        self.period = float(1 / get_frame_rate(self.stream))
        self.count = 0  # frames decoded, or skipped by a seek
        self.index, self.time = -1, 0.0  # of the last frame
        self.time_origin: float | None = None  # the first frame's time stamp, in seconds
        self.decode_error: str | None = None
        self._packet_count = 0  # video packets demuxed
        self._recovery_countdown = 0  # while positive, a gap in time means lost frames
        self._droppable_count = 0  # out-of-order frames that may still be dropped
        self._seek_pts: int | None = None
        self._codec = self.stream.codec_context
        if self.stream.metadata.get("alpha_mode") == "1" and self._codec.name in ("vp8", "vp9"):
            # FFmpeg's native decoders ignore WebM's alpha channel.
            codec_name = "libvpx-vp9" if self._codec.name == "vp9" else "libvpx"
            self._codec = av.VideoCodecContext.create(codec_name, "r")  # type: ignore[assignment]
        # Broadcast recordings start at any packet, and are often concatenated.
        self._is_broadcast = container.format.name == "mpegts"

    def seek_key_frame(self, index: int, pts: int, time_origin: float) -> None:
        """Start at the intra frame with this `index` and `pts`. Call it before iterating."""
        self.container.seek(pts, stream=self.stream)
        self.count, self.index, self._seek_pts = index, index - 1, pts
        self._packet_count, self.time_origin = index, time_origin
        self.time = float(pts * self.stream.time_base) - time_origin - self.period

    def __iter__(self) -> Iterator[Frame]:
        converter = DisplayConverter(self.name)
        for frame in deinterlace_frames(self._iter_frames()):
            yield replace(frame, image=converter(frame.image))

    def _iter_frames(self) -> Iterator[Frame]:
        stored_size, orientation = None, Orientation()
        pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        for image in self._iter_images():
            if self._seek_pts is not None and (image.pts or 0) < self._seek_pts:
                continue
            if stored_size != (image.width, image.height):
                if stored_size is None:
                    orientation = Orientation.from_image(image)
                else:
                    pixel_aspect = float(self.stream.codec_context.sample_aspect_ratio or 1)
                stored_size = image.width, image.height
                validate_frame_size(self.name, round(image.width * pixel_aspect), image.height)
            if image.is_corrupt:
                self._record_error("is corrupt", self.count)
            if self._droppable_count and self._is_out_of_order(self._get_timestamp(image)):
                self._droppable_count -= 1  # it precedes a gap, but was decoded after later frames
                continue
            self._advance_clock(image)
            duration = float(image.duration * self.stream.time_base) or self.period
            yield Frame(self.index, self.time, duration, image, orientation, pixel_aspect)

    def _iter_images(self) -> Iterator[av.VideoFrame]:
        loss_detector = PacketLossDetector(self.container, self.stream, self.period)
        try:
            for packet in itertools.chain(self._probed_packets, iter_packets(self.container)):
                if loss_detector.detect_gap(packet):
                    self._record_error("is corrupt", self._packet_count)
                if packet.stream is not self.stream or not packet.size:
                    continue
                if packet.is_corrupt and not self._is_broadcast:
                    self._record_error("is corrupt or truncated", self._packet_count)
                else:
                    yield from self._decode_packet(packet)
                self._packet_count += 1
        except av.FFmpegError:
            self._record_error("cannot be read", self._packet_count)
        yield from self._decode_packet(None)
        if loss_detector.is_truncated(self._packet_count):
            self._record_error("is truncated", self.count)

    def _decode_packet(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return self._codec.decode(packet)
        except av.FFmpegError:
            if self.count or not self._is_broadcast:
                self._record_error("is corrupt", self.count)
            return []

    def _advance_clock(self, image: av.VideoFrame) -> None:
        """Set `index` and `time` for `image`. Frames after lost ones keep their indices."""
        frame_time = self.time + self.period if self.count else 0.0
        if (timestamp := self._get_timestamp(image)) is not None:
            # Times keep increasing where the time stamps restart.
            if self.time_origin is None or self._is_out_of_order(timestamp):
                self.time_origin = timestamp - frame_time
            frame_time = max(timestamp - self.time_origin, self.time + 1e-4) if self.count else 0.0
        step = round((frame_time - self.time) / self.period) if self._recovery_countdown > 0 else 1
        self._recovery_countdown -= 1
        if self._recovery_countdown < -REORDER_DEPTH:
            self._droppable_count = 0
        self.index, self.count, self.time = self.index + max(1, step), self.count + 1, frame_time

    def _is_out_of_order(self, timestamp: float | None) -> bool:
        if timestamp is None or self.time_origin is None:
            return False
        return timestamp - self.time_origin < self.time - self.period / 2

    def _get_timestamp(self, image: av.VideoFrame) -> float | None:
        """`best_effort_timestamp` is out of order in AVI, and after a gap in MPEG-TS."""
        ticks = {"avi": image.dts, "mpegts": image.pts}.get(
            self.container.format.name, image.best_effort_timestamp
        )
        time_base = self.stream.time_base
        return None if ticks is None or not time_base else float(ticks * time_base)

    def _record_error(self, problem: str, frame_index: int) -> None:
        self._recovery_countdown = self._packet_count - self.count + 2
        self._droppable_count = REORDER_DEPTH
        if self.decode_error is None:
            error_time = self.time + (frame_index - max(self.index, 0)) * self.period
            self.decode_error = (
                f"{self.name} {problem} near frame {frame_index} ({error_time:.2f} s)"
            )
