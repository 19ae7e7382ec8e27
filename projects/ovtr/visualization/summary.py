"""Summarizes a video's tracks: counts by name, and one image with a row for each track."""

import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image, ImageDraw

from ovtr.files import write_image
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.video.source import Source
from ovtr.video.writer import Writer
from ovtr.visualization.annotator import get_track_color, truncate_text
from ovtr.visualization.fonts import load_font

MAX_ROWS = 200  # with more tracks, the longest are shown
ROWS_PER_COLUMN = 25
COLUMN_WIDTH, ROW_HEIGHT, LINE_HEIGHT, THUMBNAIL_SIZE, MARGIN = 720, 64, 24, 56, 16  # pixels
TIMELINE_LEFT, TIMELINE_RIGHT = 280, 690
BACKGROUND_COLOR = (24, 26, 30)


class TrackCounter:
    """Counts frames, and tracks by their last name."""

    def __init__(self) -> None:
        self.frame_count = self.key_frame_count = 0
        self.observed_names: set[str] = set()  # every name that any track has had
        self._names: list[str | None] = []  # indexed by id, which takes 8 bytes a track

    def add_tracks(self, tracks: Tracks) -> None:
        self.frame_count += 1
        self.key_frame_count += not tracks.filled
        self.observed_names.update(tracks.names)
        for track_id, name in zip(tracks.ids.tolist(), tracks.names, strict=True):
            self._names += [None] * (track_id + 1 - len(self._names))
            self._names[track_id] = sys.intern(name)

    def count_names(self) -> Counter[str]:
        return Counter(name for name in self._names if name is not None)

    def format_counts(self, name_limit: int) -> str:
        """Return text like `5 tracks (3 person, 2 car)`, with at most `name_limit` names."""
        if not (counts := self.count_names()):
            return "no tracks"
        entries = [f"{count} {name}" for name, count in counts.most_common(name_limit)]
        if len(counts) > name_limit:
            entries.append(f"and {len(counts) - name_limit} more")
        return f"{format_count(counts.total(), 'track')} ({', '.join(entries)})"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclass
class _TrackRow:
    name: str = ""
    frame_count: int = 0
    thumbnail_score: float = -1.0
    thumbnail: Image.Image | None = None
    intervals: list[list[float]] = field(default_factory=list)  # start and end, in seconds


class SummaryImage(Writer):
    """The counts by name, then a thumbnail, name and timeline for each track."""

    needs_pixels = True

    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        super().__init__(path, source)
        self._counter, self._rows = TrackCounter(), dict[int, _TrackRow]()
        self._end_time = source.start_time

    @property
    def _duration(self) -> float:
        return self._end_time - self.source.start_time

    def write(self, frame: Frame | None, tracks: Tracks) -> None:
        self._counter.add_tracks(tracks)
        # A gap starts a new interval only if it is about a pixel wide on the timeline.
        min_end_time = self._end_time - 0.002 * self._duration - 1e-6
        self._end_time, image = tracks.time + float(1 / self.source.fps), None
        for index, track_id in enumerate(tracks.ids.tolist()):
            row = self._rows.setdefault(track_id, _TrackRow())
            row.name, row.frame_count = tracks.names[index], row.frame_count + 1
            if not row.intervals or row.intervals[-1][1] < min_end_time:
                row.intervals.append([tracks.time, self._end_time])
            row.intervals[-1][1] = self._end_time
            if frame and not tracks.filled and tracks.scores[index] > 1.1 * row.thumbnail_score:
                image = image or Image.fromarray(frame.rgb())
                row.thumbnail = _crop_thumbnail(image, tracks.boxes[index].tolist())
                row.thumbnail_score = float(tracks.scores[index])
        if len(self._rows) > 2 * MAX_ROWS + len(tracks):
            retained_ids = {*self._select_longest_tracks(), *tracks.ids.tolist()}
            self._rows = {i: row for i, row in self._rows.items() if i in retained_ids}

    def close(self) -> None:
        ids, track_count = (
            sorted(self._select_longest_tracks()),
            self._counter.count_names().total(),
        )
        column_count = max(1, -(-len(ids) // ROWS_PER_COLUMN))
        row_count = -(-len(ids) // column_count)
        note = f"; the {len(ids)} longest are shown" if len(ids) < track_count else ""
        lines = [truncate_text(f"{self.source.stem}: {self._duration:.1f} s", 70)]
        lines += textwrap.wrap(
            self._counter.format_counts(name_limit=100) + note, 72 * column_count
        )
        top = 2 * MARGIN + LINE_HEIGHT * len(lines)
        size = column_count * COLUMN_WIDTH, top + row_count * ROW_HEIGHT + MARGIN
        image = Image.new("RGB", size, BACKGROUND_COLOR)
        for index, line in enumerate(lines):
            position = MARGIN, MARGIN + LINE_HEIGHT * index
            ImageDraw.Draw(image).text(position, line, "white", load_font(16, line))
        for index, track_id in enumerate(ids):
            column, row = divmod(index, row_count)
            image.paste(self._draw_row(track_id), (column * COLUMN_WIDTH, top + row * ROW_HEIGHT))
        write_image(image, self.path, quality=92)

    def _select_longest_tracks(self) -> list[int]:
        return sorted(self._rows, key=lambda i: -self._rows[i].frame_count)[:MAX_ROWS]

    def _draw_row(self, track_id: int) -> Image.Image:
        row, color = self._rows[track_id], get_track_color(track_id)
        image = Image.new("RGB", (COLUMN_WIDTH, ROW_HEIGHT), BACKGROUND_COLOR)
        if row.thumbnail:
            left, top = ((THUMBNAIL_SIZE - side) // 2 for side in row.thumbnail.size)
            image.paste(row.thumbnail, (MARGIN + left, top))
        draw, left = ImageDraw.Draw(image), MARGIN + THUMBNAIL_SIZE + 12
        title = truncate_text(f"{track_id} {row.name}", 60)
        draw.text((left, 8), title, color, load_font(15, row.name))
        time_range = f"{row.intervals[0][0]:.1f} to {row.intervals[-1][1]:.1f} s"
        draw.text((left, 32), time_range, "silver", load_font(12))
        draw.rectangle((TIMELINE_LEFT, 32, TIMELINE_RIGHT, 46), (52, 56, 64))
        scale = (TIMELINE_RIGHT - TIMELINE_LEFT) / self._duration
        for interval in row.intervals:
            x1, x2 = (TIMELINE_LEFT + scale * (time - self.source.start_time) for time in interval)
            draw.rectangle((x1, 32, max(x1, x2), 46), color)
        return image


def _crop_thumbnail(image: Image.Image, box: list[float]) -> Image.Image:
    x1, y1, x2, y2 = map(int, box)
    crop = image.crop((x1, y1, x2 + 1, y2 + 1))
    width, height = (max(1, round(side * THUMBNAIL_SIZE / max(crop.size))) for side in crop.size)
    return crop.resize((width, height), reducing_gap=2)


SUMMARY_FORMATS: dict[str, type[Writer]] = dict.fromkeys([".jpg", ".jpeg", ".png"], SummaryImage)
