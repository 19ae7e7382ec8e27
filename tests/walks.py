"""Tracks along given paths, for tests of counting.

A path has an entry for each frame: a box, the (x, y) of a standard box's bottom center, or None
where its object is hidden.
"""

import json
from pathlib import Path

import numpy as np

from ovtr.analytics.analysis import CountSettings, analyze_tracks
from ovtr.analytics.regions import parse_regions
from ovtr.labels.track_table import Timeline, build_table
from ovtr.structures.tracks import Tracks

WIDTH, HEIGHT = 20, 45  # the margin of such a box is 6 pixels


def make_box(x, y, width=WIDTH, height=HEIGHT):
    """Return the box whose bottom center is (x, y)."""
    return [x - width / 2, y - height, x + width / 2, y]


def make_path(xs, y=100):
    return [None if x is None else (x, y) for x in xs]


def list_rows(paths, names=None):
    """Return the frame, id, name and box of every entry of `paths`, sorted by frame."""
    return sorted(
        (frame, track_id, names[track_id] if names else "person", _convert_entry(entry))
        for track_id, path in enumerate(paths)
        for frame, entry in enumerate(path)
        if entry is not None
    )


def build_track_table(*paths, names=None, fps=10, frame_size=None):
    timeline = Timeline(max(map(len, paths)), fps)
    columns = zip(*list_rows(paths, names), strict=True)
    return build_table(Path("tracks"), *columns, timeline, frame_size=frame_size)


def analyze_paths(*paths, lines=(), zones=(), every=None, anchor="bottom", ground=None, **options):
    settings = CountSettings(parse_regions(lines, zones), every, anchor, ground)
    return analyze_tracks(build_track_table(*paths, **options), settings)


def make_tracks(frame, boxes_by_id, fps=10):
    ids, boxes = np.array(list(boxes_by_id), int), np.reshape(list(boxes_by_id.values()), (-1, 4))
    return Tracks(frame, frame / fps, ids, boxes, np.ones(len(ids)), ["person"] * len(ids))


def write_jsonl(path, rows, fps=10):
    """Write `rows` of frame, id, name and box as a track file without a sidecar."""
    records = (
        dict(frame=frame, time=round(frame / fps, 6), id=track_id, name=name, box=box)
        for frame, track_id, name, box in rows
    )
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def _convert_entry(entry):
    return [float(value) for value in (make_box(*entry) if len(entry) == 2 else entry)]
