"""Detects lost data in MPEG-TS, which states no length and which FFmpeg reads without an error."""

from collections import deque

import av
import numpy as np
from av.container import InputContainer

MAX_GAP_SECONDS = 60.0  # a longer jump of the clock starts another recording
PACKET_SIZES = (188, 192, 204)  # bytes: plain, with a time code, with error correction
SCAN_BYTES = 188 * 1000  # bytes on each side of a jump in which the counters are checked
SYNC_BYTE, PADDING_ID = 0x47, 0x1FFF


class TransportGapDetector:
    """Detects a gap where both the time stamps and a continuity counter jump.

    Only the time stamps jump at a variable frame rate, and only the counter where files are joined.
    """

    def __init__(self, container: InputContainer, period: float) -> None:
        self._container, self._period = container, period
        self._dts: float | None = None  # of the last video packet, in seconds
        self._corrupt_flags = deque[bool](maxlen=3)  # set by FFmpeg near a counter jump

    def detect_gap(self, packet: av.Packet) -> bool:
        """Record the next video `packet`, and return whether data is missing before it."""
        if packet.dts is None or packet.time_base is None:
            return False
        self._corrupt_flags.append(packet.is_corrupt)
        previous_dts, self._dts = self._dts, float(packet.dts * packet.time_base)
        if (
            previous_dts is None
            or not 1.5 * self._period < self._dts - previous_dts < MAX_GAP_SECONDS
        ):
            return False
        return any(self._corrupt_flags) or self._has_counter_discontinuity(packet.pos)

    def _has_counter_discontinuity(self, position: int | None) -> bool:
        """Check all counters near `position`; the video's 4-bit counter misses one gap in 16."""
        if position is None or not self._container.name.startswith("file:"):
            return False
        start = max(position % 188, position - SCAN_BYTES)
        path = self._container.name.removeprefix("file:")
        data = np.fromfile(path, np.uint8, 2 * SCAN_BYTES, offset=start)
        headers = data[: len(data) // 188 * 188].reshape(-1, 188)[:, :4].astype(int)
        is_synchronized = headers[:, 0] == SYNC_BYTE
        if not is_synchronized[(position - start) // 188 :][:4].all():  # packets of another size
            return False
        ids, has_payload = (headers[:, 1] & 0x1F) << 8 | headers[:, 2], headers[:, 3] & 0x10 > 0
        steps = (np.diff(headers[has_payload & (ids == i), 3]) % 16 for i in {*ids} - {PADDING_ID})
        return not is_synchronized.all() or any((step > 1).any() for step in steps)


def has_partial_last_packet(container: InputContainer, last_packet: av.Packet) -> bool:
    trailing_bytes = (container.size or 0) - (last_packet.pos or 0)
    return (
        last_packet.pos is not None
        and trailing_bytes > 0
        and all(trailing_bytes % size for size in PACKET_SIZES)
    )
