import gc
import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from walks import make_box, make_tracks, write_jsonl

from ovtr.analytics.analysis import CountSettings, analyze_tracks
from ovtr.analytics.counter import Counter
from ovtr.analytics.regions import parse_regions
from ovtr.errors import InputError
from ovtr.labels.track_files import read_tracks

LINES, ZONES = (
    {"gate": (150, 300, 150, 0)},
    {"till": [(100, 100), (220, 90), (200, 220), (90, 200)]},
)


def generate_frames(seed, frame_count):
    """Yield random walks with gaps, id changes, occluded legs and stretches without objects."""
    random = np.random.default_rng(seed)
    ids, points, velocities = np.arange(5), random.uniform(50, 250, (5, 2)), np.zeros((5, 2))
    is_hidden, is_occluded = np.zeros((2, 5), bool)
    for frame in range(frame_count):
        velocities = 0.9 * velocities + random.normal(0, 1.5, (5, 2)) + (150 - points) / 300
        points += velocities
        is_hidden ^= random.random(5) < np.where(is_hidden, 0.1, 0.02)
        is_occluded ^= random.random(5) < 0.03
        ids += 5 * (random.random(5) < 0.02)
        boxes = np.array([make_box(*point) for point in points])
        boxes[is_occluded, 3] -= 20
        is_visible = ~is_hidden & (not 200 <= frame % 400 < 290)
        yield make_tracks(frame, dict(zip(ids[is_visible], boxes[is_visible], strict=True)))


@pytest.mark.parametrize("seed", range(4))
def test_a_live_loop_gives_the_events_of_the_file(seed, tmp_path):
    frames, counter = list(generate_frames(seed, 800)), Counter(LINES, ZONES)
    events = [event for tracks in frames for event in counter.update(tracks)] + counter.flush()

    rows = [
        (tracks.frame, track_id, "person", box)
        for tracks in frames
        for track_id, box in zip(tracks.ids.tolist(), tracks.boxes.round(3).tolist(), strict=True)
    ]
    table = read_tracks(write_jsonl(tmp_path / "a.jsonl", rows))
    file_events = analyze_tracks(table, CountSettings(parse_regions(LINES, ZONES))).events
    expected = [
        (event.region, event.type, table.ids[event.id], *astuple(event)[3:])
        for event in file_events["gate"] + file_events["till"]
    ]
    assert len(expected) > 50
    assert sorted(map(astuple, events)) == sorted(expected)
    for region, totals in counter.totals.items():
        assert totals.in_count == sum(event.is_in for event in file_events[region])
        assert totals.out_count == sum(event.is_out for event in file_events[region])


def test_totals_show_a_visit_while_it_lasts():
    counter = Counter(zones=ZONES)
    assert counter.update(make_tracks(0, {4: make_box(150, 150), -1: make_box(120, 150)})) == []
    assert astuple(counter.totals["till"]) == (1, 0)
    [visit] = counter.update(make_tracks(1, {4: make_box(240, 150)}))
    assert (visit.id, visit.dwell, astuple(counter.totals["till"])) == (4, 0.1, (1, 1))


def test_memory_does_not_grow_with_frames_or_ids():
    counter, sizes = Counter(LINES, ZONES), []
    tracemalloc.start()
    for tracks in generate_frames(0, 4000):
        counter.update(tracks)
        if tracks.frame in (1089, 3889):  # after stretches without objects
            gc.collect()
            snapshot = tracemalloc.take_snapshot()
            traces = snapshot.filter_traces([tracemalloc.Filter(True, "*/ovtr/analytics/*")]).traces
            sizes.append(sum(trace.size for trace in traces))
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 5000


def test_frames_out_of_order_are_rejected_until_a_flush():
    counter = Counter(LINES)
    counter.update(make_tracks(5, {}))
    with pytest.raises(InputError, match="call flush"):
        counter.update(make_tracks(0, {}))
    counter.flush()
    assert counter.update(make_tracks(0, {})) == []
