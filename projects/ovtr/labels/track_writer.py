"""Base classes of the writers of track files."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from ovtr.files import is_special_file, write_json
from ovtr.labels.stored_tracks import StoredTracks, TrackRecord
from ovtr.labels.video_metadata import MetadataRecorder, VideoMetadata, get_sidecar_path
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.video.source import DEFAULT_FPS, Source, as_frame_rate
from ovtr.video.writer import Writer


class StoredSource(Source):
    """Describes the video of `stored` to a writer. It has no frames."""

    def __init__(self, stored: StoredTracks) -> None:
        super().__init__(str(stored.path))
        self.stored, self.stem = stored, stored.video_name
        self.fps = as_frame_rate(stored.timeline.fps or DEFAULT_FPS)
        self.is_timed, self.size = bool(stored.timeline.fps), stored.frame_size or (0, 0)
        self.is_live = bool(stored.clock_times)


class TrackWriter(Writer):
    """Converts each frame's tracks to records, and records the video's metadata."""

    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        super().__init__(path, source)
        self.stored = source.stored if isinstance(source, StoredSource) else None
        frame_size = source.size if all(source.size) else None
        self.metadata = VideoMetadata(source.stem, frame_size, float(source.fps), source.is_timed)
        self._recorder = MetadataRecorder(self.metadata)

    def write(self, frame: Frame | None, tracks: Tracks) -> None:
        self.write_records(self._iter_records(tracks))
        self._recorder.add_frame(tracks)

    def write_records(self, records: Iterator[TrackRecord]) -> None:
        raise NotImplementedError

    def finish_metadata(self) -> None:
        self._recorder.finish_metadata(self.is_complete)
        if self.stored and not self.stored.timeline.is_length_known:
            self.metadata.length = None

    def get_source_id(self, record: TrackRecord) -> int | str:
        """Return the id that a rewritten file had for `record`, which may be text."""
        assert isinstance(record.id, int)
        return self.stored.source_ids.get(record.id, record.id) if self.stored else record.id

    def _iter_records(self, tracks: Tracks) -> Iterator[TrackRecord]:
        boxes = tracks.boxes.astype(float).round(3).tolist()
        scores = tracks.scores.astype(float).round(6).tolist()
        time, clock = round(tracks.time, 6), self._get_clock_time(tracks)
        for row, (track_id, name) in enumerate(zip(tracks.ids.tolist(), tracks.names, strict=True)):
            record = TrackRecord(tracks.frame, track_id, name, boxes[row], time, scores[row])
            record.filled, record.clock = tracks.filled, clock
            if tracks.other_names and (others := tracks.other_names[row]):
                record.other_names = {other: round(float(others[other]), 4) for other in others}
            if tracks.rles is not None:
                record.mask = tracks.rles[row]  # type: ignore[assignment]
            yield record

    def _get_clock_time(self, tracks: Tracks) -> str | None:
        if self.stored:
            return self.stored.clock_times.get(tracks.frame)
        clock_time = self.source.get_clock_time(tracks.time)
        return clock_time.isoformat(timespec="milliseconds") if clock_time else None


class LineWriter(TrackWriter):
    """Writes each frame's lines at once and unbuffered, so that the file never ends mid-line."""

    header = ""

    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        super().__init__(path, source)
        self._file, self._byte_count = path.open("wb", buffering=0), 0
        self.append_text(self.header)

    def format_line(self, record: TrackRecord) -> str:
        raise NotImplementedError

    def write_records(self, records: Iterator[TrackRecord]) -> None:
        self.append_text("".join(map(self.format_line, records)))

    def append_text(self, text: str) -> None:
        data, written_count = text.encode(), 0
        try:
            while written_count < len(data):
                written_count += self._file.write(data[written_count:])
        except OSError:
            self.is_complete = False
            with contextlib.suppress(OSError):
                self._file.truncate(self._file.seek(self._byte_count))
            raise
        self._byte_count += written_count

    def close(self) -> None:
        self._file.close()


class SidecarWriter(LineWriter):
    """Writes the metadata beside the file: after the first frame, for killed runs, and on close."""

    @classmethod
    def list_sidecars(cls, path: Path) -> list[Path]:
        return [] if is_special_file(path) else [get_sidecar_path(path)]

    def write(self, frame: Frame | None, tracks: Tracks) -> None:
        is_first_frame = not self.metadata.times
        super().write(frame, tracks)
        if is_first_frame:
            self._write_sidecar()

    def close(self) -> None:
        super().close()
        self.finish_metadata()
        self._write_sidecar()

    def _write_sidecar(self) -> None:
        for path in self.list_sidecars(self.path):
            write_json(self.metadata, path)
