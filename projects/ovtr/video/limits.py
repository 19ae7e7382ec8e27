"""Limits that bound the memory of decoding and encoding."""

import os

from ovtr.errors import InputError

MAX_SIDE = 8192  # pixels: 8K video and 50-megapixel photographs fit
CODEC_THREADS = min(4, os.cpu_count() or 1)  # each buffers several frames


def validate_frame_size(name: object, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise InputError(
            f"{name}: {width} x {height} pixels exceeds the limit of {MAX_SIDE} per side"
        )
