"""CVAT's zip archives: "MOT 1.1" is read and written, and "CVAT for video 1.1" is read."""

import io
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from ovtr.errors import InputError
from ovtr.labels.mot import format_first_columns
from ovtr.labels.stored_tracks import TrackRecord
from ovtr.labels.track_writer import TrackWriter
from ovtr.labels.video_metadata import SIDECAR_SUFFIX
from ovtr.video.source import Source

TRACK_FILE_NAMES = ("annotations.json", "annotations.xml", "gt.txt")
AUXILIARY_FILE_NAMES = ("labels.txt", "seqinfo.ini", f"gt.txt{SIDECAR_SUFFIX}")
MAX_EXTRACTED_BYTES = 500_000_000


def extract_track_file(path: Path, directory: Path) -> Path:
    """Extract the archive's track file and its auxiliary files, and return the former."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if Path(member.filename).name in TRACK_FILE_NAMES + AUXILIARY_FILE_NAMES
            ]
            if (byte_count := sum(member.file_size for member in members)) > MAX_EXTRACTED_BYTES:
                raise InputError(
                    f"{path} unzips to {byte_count:,} bytes; the limit is {MAX_EXTRACTED_BYTES:,}"
                )
            files = [Path(archive.extract(member, directory)) for member in members]
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{path} cannot be unzipped: {error}") from None
    track_files = [file for file in files if file.name in TRACK_FILE_NAMES]
    if len(track_files) != 1:
        raise InputError(
            f"{path} contains {len(track_files)} of {', '.join(TRACK_FILE_NAMES)}; expected one"
        )
    return track_files[0]


class CvatArchiveWriter(TrackWriter):
    """Writes "MOT 1.1". A track has one label in CVAT, so each gets its last name."""

    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        super().__init__(path, source)
        self._rows = tempfile.TemporaryFile("w+", dir=path.parent)  # noqa: SIM115
        self._track_names: dict[str, str] = {}

    def write_records(self, records: Iterator[TrackRecord]) -> None:
        for record in records:
            # Boxes of no track share the id -1, but each keeps its name.
            key = f"{record.id}" if record.id != -1 else f"-1 {record.name.encode().hex()}"
            self._track_names[key] = record.name
            self._rows.write(f"{key},{format_first_columns(record, self)}\n")

    def close(self) -> None:
        self.finish_metadata()
        classes = {name: i for i, name in enumerate(sorted({*self._track_names.values()}), 1)}
        with self._rows, zipfile.ZipFile(self.path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("gt/labels.txt", "".join(f"{name}\n" for name in classes))
            self._rows.seek(0)
            with io.TextIOWrapper(archive.open("gt/gt.txt", "w"), "ascii") as table:
                for row in self._rows:
                    key, _, columns = row.strip().partition(",")
                    table.write(f"{columns},1,{classes[self._track_names[key]]},1\n")
            archive.writestr(f"gt/gt.txt{SIDECAR_SUFFIX}", msgspec.json.encode(self.metadata))
