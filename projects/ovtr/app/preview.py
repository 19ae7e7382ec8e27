"""Reads single frames of a video, and detects the form's words in them."""

import contextlib
import copy
import functools
import io
from typing import Any

from PIL import Image

from ovtr.app.messages import collect_warnings
from ovtr.app.model_pool import ModelPool
from ovtr.app.settings import Settings
from ovtr.errors import InputError
from ovtr.video.frames import Frame
from ovtr.video.source import CorruptInputError, Source
from ovtr.visualization.annotator import get_track_color

SEEK_MARGIN = 0.5  # seconds; covers small variations of the frame rate
MAX_IMAGE_SIZE = (1920, 1920)


class Preview:
    def __init__(self, source: Source, pool: ModelPool) -> None:
        self._source, self._pool = source, pool
        self.frame_count = source.length or 1  # the header's estimate, until a read finds the end
        self._read_cached_frame = functools.lru_cache(2)(self._read_frame)

    def encode_frame(self, frame_index: int) -> bytes:
        """Return the frame as a JPEG file."""
        image, buffer = Image.fromarray(self._read_cached_frame(frame_index).rgb()), io.BytesIO()
        image.thumbnail(MAX_IMAGE_SIZE)
        image.save(buffer, "jpeg", quality=90)
        return buffer.getvalue()

    def detect_objects(self, settings: Settings) -> tuple[list[dict[str, Any]], list[str]]:
        """Return the detections of `settings.texts` in its frame, and the model's warnings."""
        rgb, warnings = self._read_cached_frame(settings.frame_index).rgb(), list[str]()
        settings = Settings(texts=settings.texts, score_thr=settings.score_thr)
        with collect_warnings(warnings):
            future = self._pool.submit_call(lambda: self._pool.create_tracker(settings).update(rgb))
            tracks = future.result()
        columns = tracks.ids.tolist(), tracks.names, tracks.scores.tolist(), tracks.boxes.tolist()
        detections = [
            dict(name=name, score=score, box=box, color=get_track_color(track_id))
            for track_id, name, score, box in zip(*columns, strict=True)
        ]
        return detections, warnings

    def _read_frame(self, frame_index: int) -> Frame:
        """Return the frame at `frame_index`, or the last frame if the video ends before it."""
        source, frame = copy.copy(self._source), None
        # The second pass is for a seek that overshoots, as a variable frame rate can cause.
        for start_time in max(0.0, frame_index / source.fps - SEEK_MARGIN), 0.0:
            source.start_time = start_time
            with contextlib.suppress(CorruptInputError):
                for frame in source:
                    if frame.index >= frame_index:
                        break
            if frame and frame.index <= frame_index:
                if frame.index < frame_index:
                    self.frame_count = frame.index + 1
                return frame
        raise InputError(f"{source.name} has no frame {frame_index} that can be decoded")
