"""Deinterlacing, which removes the comb artifacts of moving objects."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

import av
import av.filter

from ovtr.video.frames import Frame


def deinterlace_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield one progressive frame for each interlaced one. Other frames are unchanged."""
    for (is_interlaced, *_), group in itertools.groupby(frames, _get_layout):
        yield from (_apply_yadif if is_interlaced else iter)(group)


def _get_layout(frame: Frame) -> tuple[bool, int, int, str]:
    image = frame.image
    fits_filter = min(image.width, image.height) > 8
    return image.interlaced_frame and fits_filter, image.width, image.height, image.format.name


def _apply_yadif(frames: Iterator[Frame]) -> Iterator[Frame]:
    """The filter reads each frame's successor, so its output is one frame behind."""
    first_frame, graph, pending_frames = next(frames), av.filter.Graph(), deque[Frame]()
    image = first_frame.image
    buffer = graph.add_buffer(None, image.width, image.height, image.format, None, Fraction(1))
    graph.link_nodes(buffer, graph.add("yadif"), graph.add("buffersink")).configure()
    for frame in itertools.chain([first_frame], frames, [None]):
        pending_frames += [frame] if frame else []
        graph.vpush(frame.image if frame else None)
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                image, input_frame = graph.vpull(), pending_frames.popleft()
                image.pts, image.time_base = input_frame.image.pts, input_frame.image.time_base
                yield replace(input_frame, image=image)
