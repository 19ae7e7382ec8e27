"""Draws regions and running totals on the video, above its tracks."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image, ImageDraw

from ovtr.analytics.analysis import Analysis
from ovtr.analytics.regions import Region, compute_arrow, get_region_color
from ovtr.files import replace_atomically
from ovtr.labels.stored_tracks import StoredTracks
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.video.source import CorruptInputError, Source
from ovtr.visualization.annotator import TrackAnnotator, truncate_text
from ovtr.visualization.fonts import load_font
from ovtr.visualization.writers import VideoWriter, draw_frame

BACKGROUND_COLOR = (20, 20, 24)
EMPTY_TRACKS = Tracks(0, 0, np.empty(0, np.int64), np.empty((0, 4)), np.empty(0), [])


def draw_regions(rgb: np.ndarray, regions: Sequence[Region], captions: Sequence[str]) -> None:
    """Draw on [H, W, 3] `rgb` in place. A line's arrow points in the direction of `in`."""
    scale = (rgb.shape[0] * rgb.shape[1]) ** 0.5
    thickness, top = max(2, round(scale / 320)), 0
    for index, region in enumerate(regions):
        shapes = [region.points] + ([] if region.is_zone else [compute_arrow(region, scale / 18)])
        paths = [shape.clip(-1e6, 1e6).round().astype(np.int32) for shape in shapes]
        for color, width in (BACKGROUND_COLOR, thickness + 2), (get_region_color(index), thickness):
            cv2.polylines(rgb, paths, region.is_zone, color, width, cv2.LINE_AA)
    for index, caption in enumerate(captions):
        tile = _render_caption(caption, get_region_color(index), max(11, round(scale / 32)))
        target = rgb[top : top + len(tile), : tile.shape[1]]
        target[:], top = tile[: len(target), : target.shape[1]], top + len(tile)


def write_overlay_video(
    analysis: Analysis, stored: StoredTracks, source: Source, frames: Iterable[Frame], path: Path
) -> None:
    """Draw `stored` and `analysis` on the `frames` of `source`."""
    regions, annotator = analysis.settings.regions, TrackAnnotator(stored.source_ids)
    totals = [_RunningTotal(analysis, region) for region in regions]
    stored_frames = stored.iter_frames()
    tracks, decode_error = next(stored_frames, None), None
    with (
        replace_atomically(path) as partial_path,
        contextlib.closing(VideoWriter(partial_path, source)) as writer,
    ):
        try:
            for frame in frames:
                while tracks is not None and tracks.frame < frame.index:
                    tracks = next(stored_frames, None)
                is_current = tracks is not None and tracks.frame == frame.index
                # The writer would draw the tracks last, over the totals.
                rgb = draw_frame(
                    annotator, frame, tracks if tracks and is_current else EMPTY_TRACKS
                )
                draw_regions(rgb, regions, [total.format_caption(frame.index) for total in totals])
                image = av.VideoFrame.from_numpy_buffer(rgb, "rgb24")
                writer.write(Frame(frame.index, frame.time, frame.duration, image), EMPTY_TRACKS)
        except CorruptInputError as error:  # keep the frames that were decoded
            decode_error = error
    if decode_error:
        raise decode_error


class _RunningTotal:
    def __init__(self, analysis: Analysis, region: Region) -> None:
        events = analysis.events[region.name]
        self._region = region
        self._in_frames = np.sort([event.start_frame for event in events if event.is_in])
        self._out_frames = np.sort([event.end_frame for event in events if event.is_out])

    def format_caption(self, frame_index: int) -> str:
        in_count = self._in_frames.searchsorted(frame_index, "right")
        out_count = self._out_frames.searchsorted(frame_index, "right")
        occupancy = f", {in_count - out_count} inside" if self._region.is_zone else ""
        return f"{truncate_text(self._region.name, 30)}: {in_count} in, {out_count} out{occupancy}"


@functools.lru_cache(64)
def _render_caption(text: str, color: tuple[int, int, int], size: int) -> np.ndarray:
    font = load_font(size, text)
    width, height = round(font.getlength(text)) + size, round(1.5 * size)
    tile = Image.new("RGB", (width, height), BACKGROUND_COLOR)
    ImageDraw.Draw(tile).text((size / 2, height / 2), text, color, font, anchor="lm")
    return np.asarray(tile)
