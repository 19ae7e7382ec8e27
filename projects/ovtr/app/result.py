"""The tables and files of a recording, after edits and with the settings that counted it."""

import collections
import io
import itertools
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ovtr.analytics.analysis import analyze_tracks
from ovtr.analytics.html_report import MAX_ROW_COUNT, write_report
from ovtr.analytics.overlay import write_overlay_video
from ovtr.analytics.plot import write_plot
from ovtr.analytics.tables import TABLES, Row, write_csv
from ovtr.app.commands import PageEdit
from ovtr.app.job import Job
from ovtr.app.messages import collect_warnings
from ovtr.app.recording import Recording
from ovtr.app.settings import Settings
from ovtr.errors import InputError
from ovtr.labels.track_edits import edit_tracks
from ovtr.labels.track_files import read_track_file, write_track_file
from ovtr.labels.video_metadata import get_sidecar_path
from ovtr.video.frames import Frame
from ovtr.video.source import Source
from ovtr.visualization.annotator import get_track_color
from ovtr.visualization.crops import compute_overlaps, crop_box, select_best_rows
from ovtr.visualization.summary import format_count

THUMBNAIL_SIZE = (128, 128)
DRAWING_STAGE = "Drawing the video"

_write_lock = threading.Lock()  # Matplotlib's settings are global


@dataclass(frozen=True)
class Revision:
    """Everything that determines a result."""

    recording: Recording
    settings: Settings
    edits: tuple[PageEdit, ...] = ()


class Result:
    """Counts `revision` of the video `name`. Files go to a new subdirectory of `directory`."""

    def __init__(self, revision: Revision, source: Source, name: str, directory: Path) -> None:
        self.revision, self._source = revision, source
        self.warnings = list(revision.recording.warnings)
        self.directory = Path(tempfile.mkdtemp(dir=directory))
        path = revision.recording.path
        self._stored = read_track_file(path)
        if revision.edits:
            frames = edit_tracks(self._stored.iter_frames(), revision.edits)
            write_track_file(path := self._get_path("edited.jsonl"), frames, self._stored)
            self._stored = read_track_file(path)
        count_settings = revision.settings.parse_count_settings()
        with collect_warnings(self.warnings):
            self._analysis = analyze_tracks(self._stored.to_table(), count_settings, name)
        self._paths = dict(tracks=path, metadata=get_sidecar_path(path))
        self._writers = self._create_writers()
        self._paths |= {key: self._get_path(suffix) for key, (suffix, _) in self._writers.items()}
        self._tables = self._build_tables()
        self._track_rows = list(TABLES["tracks"]([self._analysis]))

    def describe_contents(self) -> dict[str, Any]:
        """Return the summary, tables, tracks and file names, for the page."""
        header, *rows = self._track_rows
        tracks: list[dict[Any, Any]] = [dict(zip(header, row, strict=True)) for row in rows]
        for track in tracks:
            track["color"] = get_track_color(track["id"])
            track["has_thumbnail"] = track["id"] in self.revision.recording.thumbnails
        name_counts = collections.Counter(track["name"] for track in tracks).most_common(10)
        summary = format_count(len(tracks), "track")
        if tracks:
            summary += f" ({', '.join(f'{count} {name}' for name, count in name_counts)})"
        return dict(
            id=self.directory.name,
            summary=f"{summary} in {format_count(self._stored.timeline.length, 'frame')}",
            files={key: path.name for key, path in self._paths.copy().items()},
            tables=self._tables,
            tracks=tracks,
        )

    def prepare_file(self, key: str) -> Path:
        """Return the path of a file that `describe_contents` lists. Its first use writes it."""
        if (path := self._paths.get(key)) is None:
            raise InputError(f"the result has no file {key!r}")
        with _write_lock:
            if not path.exists():
                self._writers[key][1](path)
        return path

    def draw_video(self, job: Job) -> None:
        """Write the annotated video until `job` is stopped, and crop the missing thumbnails."""
        frame_count, path = self._stored.timeline.length, self._get_path("counted.mp4")
        job.start_stage(DRAWING_STAGE, frame_count)
        frames = self._iter_frames(job, frame_count)
        write_overlay_video(self._analysis, self._stored, self._source, frames, path)
        self._paths["video"] = path
        if job.frame_count < frame_count:
            self.warnings.append(
                f"the video ends after {job.frame_count} of {frame_count} frames, since drawing "
                "was stopped; the tracks and counts are not affected"
            )

    def _iter_frames(self, job: Job, frame_count: int) -> Iterator[Frame]:
        stored, thumbnails = self._stored, self.revision.recording.thumbnails
        is_filled = np.isin(stored.frames, list(stored.filled_frames))
        overlaps = compute_overlaps(stored.frames, stored.boxes)
        rows_by_frame = collections.defaultdict(list)
        for row in select_best_rows(
            stored.ids, stored.boxes, stored.scores, is_filled, overlaps, self._source.size
        ):
            if stored.ids[row] not in thumbnails:
                rows_by_frame[stored.frames[row]].append(row)
        for frame in itertools.islice(self._source, frame_count):
            for row in rows_by_frame.get(frame.index, ()):
                image, buffer = crop_box(frame.rgb(), stored.boxes[row]), io.BytesIO()
                image.thumbnail(THUMBNAIL_SIZE)
                image.save(buffer, "jpeg", quality=90)
                thumbnails[int(stored.ids[row])] = buffer.getvalue()
            yield frame
            job.frame_count += 1
            if job.is_stop_requested:
                return

    def _create_writers(self) -> dict[str, tuple[str, Callable[[Path], None]]]:
        """Return the suffix and the writer of each file that is written on demand."""
        analyses, regions = [self._analysis], self._analysis.settings.regions
        table_names = ["counts", "events"] if regions else []
        table_names += ["movements"] * (sum(region.is_zone for region in regions) > 1)
        writers: dict[str, tuple[str, Callable[[Path], None]]] = {
            name: (f"{name}.csv", partial(self._write_table, name)) for name in table_names
        }
        if regions:
            writers["plot"] = "counts.png", partial(write_plot, analyses)
        writers["report"] = "report.html", partial(write_report, analyses, sources=[self._source])
        return writers

    def _build_tables(self) -> list[dict[str, Any]]:
        titles = dict(totals="Totals") if self._analysis.settings.regions else {}
        if titles and self._analysis.settings.every:
            titles["counts"] = "Intervals"
        if "movements" in self._writers:
            titles["movements"] = "Movements between zones"
        titles["names"] = "Objects in the whole frame"
        tables = []
        for name, title in titles.items():
            header, *rows = itertools.islice(TABLES[name]([self._analysis]), MAX_ROW_COUNT + 2)
            if len(rows) > MAX_ROW_COUNT:
                title += f" (the first {MAX_ROW_COUNT} rows)"
            if name == "totals":
                rows = [_format_total_row(row) for row in rows]
            tables.append(dict(title=title, header=header, rows=rows[:MAX_ROW_COUNT]))
        return tables

    def _write_table(self, name: str, path: Path) -> None:
        write_csv(TABLES[name]([self._analysis]), path)

    def _get_path(self, suffix: str) -> Path:
        return self.directory / f"{self._source.stem}.{suffix}"


def _format_total_row(row: Row) -> Row:
    region, name, *cells = row
    return [region, "all" if name is None else name, *cells]
