"""CSV files with a header and one box per row: those of `ovtr track` and of supervision."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ovtr.errors import InputError
from ovtr.labels.stored_tracks import LocatedRecord, TrackRecord
from ovtr.labels.text import Row, iter_lines
from ovtr.labels.track_writer import SidecarWriter
from ovtr.video.source import Source

CORNER_COLUMNS = ("x1", "y1", "x2", "y2")
# supervision's CSVSink leaves the name of the frame column to its caller.
COLUMN_ALIASES = dict(
    x_min="x1", y_min="y1", x_max="x2", y_max="y2", tracker_id="id", track_id="id",
    class_name="name", confidence="score",
    frame_number="frame", frame_index="frame", frame_idx="frame", frame_id="frame",
)  # fmt: skip
MAX_TITLE_LINES = 10  # above the header, as spreadsheets may have them


def has_track_header(path: Path) -> bool:
    return _find_header(path) is not None


def read_csv_records(path: Path) -> Iterator[LocatedRecord]:
    if (header := _find_header(path)) is None:
        raise InputError(f"{path} has no header with the columns frame, id, x1, y1, x2, y2")
    header_index, delimiter = header
    lines = islice(iter_lines(path), header_index, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        names = next(reader)
        columns = _map_columns(names)
        if "frame" not in columns:
            raise InputError(
                f"{path} has no frame column; with supervision's CSVSink, pass "
                'custom_data={"frame_index": index}'
            )
        for cells in reader:
            cells = [cell.strip() for cell in cells] + [""] * (len(names) - len(cells))
            row = Row(path, header_index + reader.line_num, cells)
            if any(cells[len(names) :]):
                raise InputError(f"{row.location} has more cells than the header")
            if any(cells):
                yield row.location, _parse_row(row, columns)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}") from None


def escape_spreadsheet_text(text: str) -> str:
    """Return `text` with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


class CsvWriter(SidecarWriter):
    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        self.header = "frame,time,id,name,score,x1,y1,x2,y2,filled"
        self.header += ",clock\n" if source.is_live else "\n"
        super().__init__(path, source)

    def format_line(self, record: TrackRecord) -> str:
        track_id = self.get_source_id(record)
        cells = [
            record.frame, record.time,
            escape_spreadsheet_text(track_id) if isinstance(track_id, str) else track_id,
            escape_spreadsheet_text(record.name), record.score, *record.box, int(record.filled),
        ]  # fmt: skip
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(cells + [record.clock] * self.source.is_live)
        return line.getvalue()


def _find_header(path: Path) -> tuple[int, str] | None:
    """Return the index of the header line and its delimiter."""
    for index, line in enumerate(islice(iter_lines(path), MAX_TITLE_LINES)):
        for delimiter in ";\t,":
            columns = _map_columns(line.split(delimiter)).keys()
            if columns >= {"id", *CORNER_COLUMNS}:
                return index, delimiter
    return None


def _map_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the index of each column by its name in our own format."""
    columns = {
        name.strip('" \n').lower().replace(" ", "_"): index for index, name in enumerate(header)
    }
    return {COLUMN_ALIASES[n]: i for n, i in columns.items() if n in COLUMN_ALIASES} | columns


def _parse_row(row: Row, columns: dict[str, int]) -> TrackRecord:
    texts = {name: row.cells[index] for name, index in columns.items()}
    # The comma of a decimal comma survives only in a quoted cell or with another delimiter.
    numbers = Row(row.path, row.line_number, [cell.replace(",", ".") for cell in row.cells])
    x1, y1, x2, y2 = (numbers.parse_float(columns[name]) for name in CORNER_COLUMNS)
    class_name = f"class {texts['class_id']}" if texts.get("class_id") else ""
    return TrackRecord(
        frame=numbers.parse_int(columns["frame"]),
        id=_unescape_text(texts["id"]) or None,
        name=_unescape_text(texts.get("name") or class_name),
        box=(x1, y1, x2, y2),
        time=numbers.parse_float(columns["time"]) if texts.get("time") else None,
        score=numbers.parse_float(columns["score"]) if texts.get("score") else 1.0,
        filled=texts.get("filled", "").lower() in ("1", "1.0", "true"),
        clock=texts.get("clock") or None,
    )


def _unescape_text(text: str) -> str:
    return re.sub(r"^'(?=[-=+@])", "", text) if text.startswith("'") else text
