"""Writes annotated frames as an H.264 video or as images."""

import glob
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from ovtr.files import write_image
from ovtr.structures.tracks import Tracks
from ovtr.video.audio import AudioCopier
from ovtr.video.color import convert_image
from ovtr.video.frames import Frame
from ovtr.video.limits import CODEC_THREADS
from ovtr.video.source import Source
from ovtr.video.tone_mapping import get_planes
from ovtr.video.writer import Writer
from ovtr.visualization.annotator import Annotator, TrackAnnotator

X264_OPTIONS = {"preset": "ultrafast", "crf": "23"}
# A live recording cannot be repeated. Fragments keep it playable if the process is killed.
LIVE_MP4_OPTIONS = {
    "movflags": "+hybrid_fragmented",
    "frag_duration": "2000000",  # microseconds
    "flush_packets": "1",
}
COLOR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
BLACK_YUV = (16, 128, 128)
MAX_IMAGE_SECONDS = 1.0  # for which the video shows one image of a time-lapse
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv")


class VideoWriter(Writer):
    """8-bit 4:2:0 H.264, which browsers play, with the input's frame intervals and audio.

    `annotator` draws on the Y, U and V planes, so most video is never converted to RGB and back.
    The video starts at the first frame that is written.
    """

    needs_pixels = True

    def __init__(
        self,
        path: Path,
        source: Source,
        names: Sequence[str] = (),
        annotator: Annotator | None = None,
    ) -> None:
        super().__init__(path, source)
        options = LIVE_MP4_OPTIONS if source.is_live else {"movflags": "+faststart"}
        if path.suffix.lower() == ".mkv":
            options = {"flush_packets": "1"} if source.is_live else {}
        self._container = av.open(f"file:{path}", "w", container_options=options)
        # About 90,000 ticks a second, and a whole number of ticks in a frame.
        self._tick_rate = source.fps.numerator * math.ceil(90000 / source.fps.numerator)
        self._stream = self._container.add_stream("libx264", source.fps, X264_OPTIONS)
        self._codec = self._stream.codec_context
        self._stream.time_base = self._codec.time_base = Fraction(1, self._tick_rate)
        self._codec.thread_type, self._codec.thread_count = "AUTO", CODEC_THREADS
        self._annotator = annotator or TrackAnnotator()
        self._audio: AudioCopier | None = None
        self._durations: dict[int, int] = {}  # ticks by pts, until the encoder returns the packet
        self._last_frame: Frame | None = None
        self._time_offset = 0.0  # the input's time minus the output's

    def write(self, frame: Frame, tracks: Tracks) -> None:
        if self._last_frame is None:
            self._codec.width, self._codec.height = (side + side % 2 for side in frame.size)
            self._time_offset = frame.time
            self._audio = AudioCopier.from_source(self.source, self._container, frame.time)
        if self.source.is_sparse and not self.source.is_retimed:
            frame = self._limit_duration(frame)
        image, planes = _create_canvas(frame, self._codec.width, self._codec.height)
        if self._last_frame is None:
            for tag in COLOR_TAGS:
                setattr(self._codec, tag, getattr(image, tag))
        self._annotator.draw(planes, tracks, frame.size)
        image.pts = round((frame.time - self._time_offset) * self._tick_rate)
        image.time_base = Fraction(1, self._tick_rate)
        self._durations[image.pts] = round(frame.duration * self._tick_rate)
        self._last_frame = None  # after a failure `close` must not write: the muxer would crash
        self._encode_image(image)
        if self._audio:
            self._audio.copy_until(frame.time)
        self._last_frame = frame

    def close(self) -> None:
        with self._container:
            if self._last_frame is not None:
                self._encode_image(None)
                if self._audio:
                    self._audio.close(self._last_frame)

    def _limit_duration(self, frame: Frame) -> Frame:
        """The images of a time-lapse or a camera trap can be hours apart."""
        if self._last_frame is not None:
            self._time_offset += max(0, frame.time - self._last_frame.time - MAX_IMAGE_SECONDS)
        return replace(frame, duration=min(frame.duration, MAX_IMAGE_SECONDS))

    def _encode_image(self, image: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(image):
            packet.duration = self._durations.pop(packet.pts or 0, 0)
            self._container.mux(packet)


def _create_canvas(frame: Frame, width: int, height: int) -> tuple[av.VideoFrame, list[np.ndarray]]:
    """Return a letterboxed copy of `frame`, and views of the region it covers in each plane."""
    scale = min(width / frame.size[0], height / frame.size[1])
    size = [max(2, 2 * math.ceil(side * scale / 2 - 1e-6)) for side in frame.size]
    if abs(size[0] - width) + abs(size[1] - height) <= 4:  # a rounding error needs no letterbox
        size = [width, height]
    image = _to_yuv420(frame.image, *size[:: -1 if frame.orientation.transpose else 1])
    canvas, regions = av.VideoFrame(width, height, "yuv420p"), []
    for tag in COLOR_TAGS:
        setattr(canvas, tag, getattr(image, tag))
    for plane, pixels, black in zip(get_planes(canvas), get_planes(image), BLACK_YUV, strict=True):
        stride = height // len(plane)
        if size != [width, height]:
            plane[:] = black
        top, left = (height - size[1]) // 4 * 2 // stride, (width - size[0]) // 4 * 2 // stride
        pixels = frame.orientation.orient_pixels(pixels)
        regions.append(plane[top : top + len(pixels), left : left + pixels.shape[1]])
        regions[-1][:] = pixels
    return canvas, regions


def _to_yuv420(image: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    """Convert to limited-range 4:2:0, which players assume. A matching image is not copied."""
    format_name = image.format.name
    is_full_range = not format_name.startswith("yuv") or "yuvj" in format_name
    return convert_image(
        image,
        "yuv420p",
        width=width,
        height=height,
        dst_colorspace="ITU601" if image.format.is_rgb or image.format.has_palette else None,
        dst_color_range="MPEG" if is_full_range or image.color_range == 2 else None,
    )


def draw_frame(annotator: Annotator, frame: Frame, tracks: Tracks) -> np.ndarray:
    """Return a copy of `frame` as [H, W, 3] RGB, annotated with `tracks`."""
    rgb = frame.rgb().copy()
    annotator.draw([rgb], tracks, frame.size)
    return rgb


class ImageWriter(Writer):
    """One annotated image."""

    needs_pixels = True

    def __init__(
        self,
        path: Path,
        source: Source,
        names: Sequence[str] = (),
        annotator: Annotator | None = None,
    ) -> None:
        super().__init__(path, source)
        self._annotator = annotator or TrackAnnotator()

    def write(self, frame: Frame, tracks: Tracks) -> None:
        name = self.path.name.replace("{frame}", frame.name or f"{frame.index:06d}")
        image = Image.fromarray(draw_frame(self._annotator, frame, tracks))
        write_image(image, self.path.with_name(name), quality=92, compress_level=1)


class FramesWriter(ImageWriter):
    """An image for each frame. `{frame}` stands for the frame's index, or its file's stem."""

    has_multiple_files = True

    @classmethod
    def list_files(cls, path: Path) -> Iterable[Path]:
        return path.parent.glob(glob.escape(path.name).replace("{frame}", "*"))


OUT_FORMATS: dict[str, type[Writer]] = {
    **dict.fromkeys(VIDEO_SUFFIXES, VideoWriter),
    **dict.fromkeys([".jpg", ".jpeg", ".png"], ImageWriter),
}
