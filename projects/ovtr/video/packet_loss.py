"""Detects missing data that FFmpeg skips without an error."""

import av
from av.container import InputContainer

from ovtr.video.transport_stream import TransportGapDetector, has_partial_last_packet


class PacketLossDetector:
    """Compares every packet of a container with its neighbors and with the header."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, period: float) -> None:
        self._container, self._stream, self._period = container, stream, period
        self._format_name = container.format.name
        self._end_times: dict[int, float] = {}  # seconds demuxed, by stream index
        self._payload_bytes = self._overhead_bytes = 0
        self._last_packet: av.Packet | None = None
        is_transport_stream = self._format_name == "mpegts"
        self._transport = TransportGapDetector(container, period) if is_transport_stream else None

    def detect_gap(self, packet: av.Packet) -> bool:
        """Record the next `packet`, and return whether data is missing before it."""
        if packet.pts is None or not packet.time_base:
            return False
        start_time = float(packet.pts * packet.time_base)
        overhead_bytes = (packet.pos or 0) - self._payload_bytes
        # Where Matroska's demuxer skips corrupt data, both the position and the time jump.
        is_gap = (
            "matroska" in self._format_name
            and self._last_packet is not None
            and overhead_bytes > self._overhead_bytes + 256
            and start_time > max(self._end_times.values()) + self._period / 2
        )
        end_time = start_time + float((packet.duration or 0) * packet.time_base)
        stream_index = packet.stream_index
        self._end_times[stream_index] = max(end_time, self._end_times.get(stream_index, 0))
        self._payload_bytes += packet.size
        self._overhead_bytes = max(self._overhead_bytes, overhead_bytes)
        self._last_packet = packet
        if self._transport and packet.stream is self._stream:
            return self._transport.detect_gap(packet)
        return is_gap

    def is_truncated(self, frame_count: int) -> bool:
        """Return whether the file ended early. FFmpeg only estimates other formats' lengths."""
        stream, last_packet = self._stream, self._last_packet
        end_time = self._end_times.get(stream.index, 0)
        if self._format_name == "gif":  # it ends with a trailer or a block terminator
            return last_packet is not None and bytes(last_packet)[-1:] not in b";\0"
        if self._transport:
            return last_packet is not None and has_partial_last_packet(self._container, last_packet)
        if "mov" in self._format_name:
            if 0 < stream.frames <= frame_count:
                return False
            duration = float(((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base)
        elif "matroska" in self._format_name:  # its duration is that of the longest stream
            duration = (self._container.duration or 0) / av.time_base
            end_time = max(self._end_times.values(), default=0)
        else:
            duration = float(stream.frames * stream.time_base) if self._format_name == "avi" else 0
        return end_time < duration - max(0.1, 1.5 * self._period)
