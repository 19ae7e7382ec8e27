"""The JSON Lines format of `ovtr track`: one object per box."""

import json
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ovtr.errors import InputError
from ovtr.labels.stored_tracks import LocatedRecord, TrackRecord
from ovtr.labels.text import format_location, iter_lines
from ovtr.labels.track_writer import SidecarWriter

OPTIONAL_KEYS = ("other_names", "mask", "filled", "clock")


def read_jsonl_records(path: Path) -> Iterator[LocatedRecord]:
    decoder = msgspec.json.Decoder(TrackRecord, strict=False)
    for line_number, line in enumerate(iter_lines(path), 1):
        if line.strip():
            location = format_location(path, line_number)
            try:
                yield location, decoder.decode(line)
            except msgspec.DecodeError as error:
                raise InputError(f"{location} is not a line of `ovtr track`: {error}") from None


class JsonLinesWriter(SidecarWriter):
    def format_line(self, record: TrackRecord) -> str:
        fields = dict(
            frame=record.frame, time=record.time, id=self.get_source_id(record),
            name=record.name, score=record.score, box=record.box,
        )  # fmt: skip
        fields |= {key: value for key in OPTIONAL_KEYS if (value := getattr(record, key))}
        return json.dumps(fields, ensure_ascii=False) + "\n"
