"""Reading the start of a video backwards, in bounded memory and disk space."""

import math
import tempfile
from collections.abc import Iterator

import av
import cv2
import numpy as np

from ovtr.errors import InputError
from ovtr.video.frames import Frame
from ovtr.video.source import Source

MAX_BLOCK_PIXELS = 6e9  # in the temporary file: about 1 GB, or 100 s of 1080p


def read_frames_reversed(source: Source, last_index: int) -> Iterator[Frame]:
    """Yield frames `last_index` to 0. Videos decode only forward, so blocks are stored as JPEG."""
    block_length = math.ceil(MAX_BLOCK_PIXELS / math.prod(source.size))
    for block_end in range(last_index, -1, -block_length):
        yield from _read_block_reversed(source, block_end - block_length + 1, block_end)


def _read_block_reversed(source: Source, first_index: int, last_index: int) -> Iterator[Frame]:
    with tempfile.TemporaryFile() as file:
        entries = []
        for frame in source:
            if first_index <= frame.index <= last_index:
                jpeg = cv2.imencode(".jpg", frame.rgb(), [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
                entries.append((frame.index, frame.time, file.tell(), file.write(jpeg.data)))
            if frame.index >= last_index:
                break
        else:
            raise create_frame_range_error(last_index, frame.index + 1)
        for index, time, offset, byte_count in reversed(entries):
            file.seek(offset)
            rgb = cv2.imdecode(np.frombuffer(file.read(byte_count), np.uint8), cv2.IMREAD_COLOR)
            yield Frame(index, time, 0.0, av.VideoFrame.from_numpy_buffer(np.asarray(rgb), "rgb24"))


def create_frame_range_error(frame_index: int, frame_count: int) -> InputError:
    return InputError(
        f"a box is on frame {frame_index}, but the last frame index is {frame_count - 1}"
    )
