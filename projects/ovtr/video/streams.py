"""Cameras and network streams: yields the latest frame, and reconnects after a failure."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

import av
from av.container import InputContainer

from ovtr.errors import InputError
from ovtr.video.addresses import redact_address
from ovtr.video.connecting import open_connection
from ovtr.video.decoding import (
    TIMEOUT,
    Decoder,
    get_frame_rate,
    get_video_stream,
    is_raw_stream,
    iter_packets,
)
from ovtr.video.frames import Frame
from ovtr.video.source import CorruptInputError, Source

logger = logging.getLogger("ovtr")

RECONNECT_TIMEOUT = 30.0  # seconds without a frame after which the stream fails
MIN_BACKOFF, MAX_BACKOFF = 0.25, 8.0  # seconds between connection attempts
PROBE_SECONDS, PROBE_BYTES = 1.0, 32 << 20  # limits of the test that tells a file from a stream
MAX_CLOCK_DRIFT = 1e-3  # seconds per second by which a camera's clock may run slow


class LiveStream(Source):
    """Frames that arrive while the consumer is busy are dropped, and leave gaps in the indices."""

    is_replayable, is_live = False, True

    def __init__(self, address: str, container: InputContainer) -> None:
        super().__init__(address)
        self._container: InputContainer | None = container
        stream = get_video_stream(container, self.name)
        self.fps = get_frame_rate(stream)
        self.size = stream.codec_context.width, stream.codec_context.height
        is_http = self.name.lower().startswith("http")
        self._may_be_file = is_http and container.format.name not in ("mpjpeg", "hls")
        self._first_frame_signature: tuple[int | None, bytes] | None = None
        self._probed_packets: list[av.Packet] = []  # of the first connection, not yet decoded
        self._clock_offset = math.inf  # Unix time minus frame time
        self._slot = _FrameSlot()
        self.is_file = False  # set at the end of a slowly served file, which restarts on reconnect

    def probe_for_file(self) -> bool:
        """Return whether this is a file served without a length, and close it if so.

        A file arrives much faster than it plays, and starts identically on a second connection.
        """
        container = self._container
        if not (container and self._may_be_file and self._is_faster_than_real_time(container)):
            return False
        with (
            contextlib.suppress(InputError, av.FFmpegError),
            open_connection(self._address) as second_container,
        ):
            packet, repeated_packet = self._probed_packets[0], next(second_container.demux())
            if (packet.pts, bytes(packet)) == (repeated_packet.pts, bytes(repeated_packet)):
                container.close()
                return True
        return False

    def get_clock_time(self, time: float) -> datetime | None:
        offset = self._clock_offset
        return datetime.fromtimestamp(offset + time, UTC) if math.isfinite(offset) else None

    def stop_iteration(self) -> None:
        """End the iteration, from any thread, without waiting for another frame."""
        self._slot.close()

    def __iter__(self) -> Iterator[Frame]:
        slot = self._slot
        threading.Thread(target=self._receive_frames, args=[slot], daemon=True).start()
        try:
            yield from iter(slot.pop_frame, None)
        finally:
            slot.close()
            self._slot = _FrameSlot()

    def _is_faster_than_real_time(self, container: InputContainer) -> bool:
        start_time, byte_count, frame_count = time.monotonic(), 0, 0
        with contextlib.suppress(av.FFmpegError):
            for packet in iter_packets(container):
                if packet.size:
                    self._probed_packets.append(packet)
                    byte_count += packet.size
                    frame_count += packet.stream in container.streams.video
                if time.monotonic() - start_time > PROBE_SECONDS or byte_count > PROBE_BYTES:
                    return frame_count / self.fps > 10 * (time.monotonic() - start_time)
            return frame_count / self.fps > 2 * (time.monotonic() - start_time)
        return False

    def _receive_frames(self, slot: "_FrameSlot") -> None:
        previous_time = 0.0
        try:
            for frame in self._read_all_connections(slot.closed):
                # The frame with the least delay gives the best estimate of the offset.
                max_offset = self._clock_offset + MAX_CLOCK_DRIFT * (frame.time - previous_time)
                self._clock_offset = min(max_offset, time.time() - frame.time)
                previous_time = frame.time
                slot.put_frame(frame)
        except Exception as error:
            slot.close(error)
        else:
            slot.close()

    def _read_all_connections(self, closed: threading.Event) -> Iterator[Frame]:
        """Yield frames with one index and one clock. An outage advances the clock by its length."""
        frame_count, frame_time, arrival_time, backoff = 0, 0.0, time.monotonic(), MIN_BACKOFF
        while True:
            offset, cause = None, "the stream ended"
            try:
                for frame in self._read_connection():
                    if closed.is_set():
                        return
                    if offset is None:
                        if self._is_repeated_start(frame):
                            logger.warning("%s is a file, but was read as a stream", self.name)
                            self.is_file = True
                            return
                        outage = time.monotonic() - arrival_time
                        offset = frame_time + outage if frame_count else 0.0
                    frame_time, arrival_time = offset + frame.time, time.monotonic()
                    yield replace(frame, index=frame_count, time=frame_time)
                    frame_count += 1
                    if frame.time > 1:  # the connection is stable
                        backoff = MIN_BACKOFF
            except InputError as error:
                cause = str(error).removeprefix(f"cannot open {redact_address(self._address)}: ")
            if time.monotonic() - arrival_time > RECONNECT_TIMEOUT:
                position = f"frame {frame_count} ({frame_time:.2f} s)"
                raise CorruptInputError(f"lost {self.name} at {position}: {cause}")
            logger.warning("%s: %s; reconnecting in %g s", self.name, cause, backoff)
            if closed.wait(backoff):
                return
            backoff = min(2 * backoff, MAX_BACKOFF)

    def _is_repeated_start(self, frame: Frame) -> bool:
        """Return whether a connection starts exactly as the previous one did."""
        previous_signature = self._first_frame_signature
        self._first_frame_signature = frame.image.pts, frame.to_gray((64, 64)).tobytes()
        return self._may_be_file and previous_signature == self._first_frame_signature

    def _read_connection(self) -> Iterator[Frame]:
        container, packets = self._container, self._probed_packets
        self._container, self._probed_packets = None, []
        with container or open_connection(self._address) as container:
            frames = iter(Decoder(container, self.name, packets))
            # Motion JPEG and raw streams have no time stamps, and FFmpeg would assume 25 fps.
            if container.format.name == "mpjpeg" or is_raw_stream(container):
                frames = _assign_arrival_times(frames)
            elif container.format.name == "hls":
                frames = _limit_to_real_time(frames)
            yield from frames


def _assign_arrival_times(frames: Iterator[Frame]) -> Iterator[Frame]:
    start_time, frame_time = None, -1.0
    for frame in frames:
        now = time.monotonic()
        start_time = start_time or now
        frame_time = max(now - start_time, frame_time + 1e-3)
        yield replace(frame, time=frame_time)


def _limit_to_real_time(frames: Iterator[Frame]) -> Iterator[Frame]:
    """A segment arrives at once. Without pacing, all but its last frames would be dropped."""
    start_time = None
    for frame in frames:
        start_time = start_time or time.monotonic()
        if (delay := start_time + frame.time - time.monotonic()) > TIMEOUT:
            start_time -= delay  # a discontinuity in the time stamps
        elif delay > 0:
            time.sleep(delay)
        yield frame


class _FrameSlot:
    """Passes frames between two threads. A new frame replaces one that is still waiting."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._condition = threading.Condition()
        self._frame: Frame | None = None
        self._error: Exception | None = None

    def put_frame(self, frame: Frame) -> None:
        with self._condition:
            if not self.closed.is_set():
                self._frame = frame
                self._condition.notify()

    def close(self, error: Exception | None = None) -> None:
        """Accept no more frames. `pop_frame` raises `error` once the slot is empty."""
        with self._condition:
            self._error = self._error or error
            self.closed.set()
            self._condition.notify()

    def pop_frame(self) -> Frame | None:
        """Wait for a frame. Return None if the slot is closed and empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._frame or self.closed.is_set())
            frame, self._frame = self._frame, None
            if frame is None and self._error:
                raise self._error
            return frame
