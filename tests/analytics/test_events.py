from itertools import groupby, pairwise

import numpy as np
import pytest
import shapely
import supervision as sv
from walks import analyze_paths, make_box, make_path

from ovtr.analytics import observations
from ovtr.analytics.regions import parse_regions
from ovtr.analytics.tables import iter_count_rows

# The line points up the image, so `in` is rightwards.
LINE, ZONE = "gate=100,200,100,0", "till=100,50,200,50,200,150,100,150"
JITTER = [97, 103] * 20
SWAY = ([96] * 40 + [104] * 40) * 3
HIDDEN = [None]


def list_crossings(*paths, line=LINE, **options):
    [events] = analyze_paths(*paths, lines=[line], **options).events.values()
    return [event.type for event in events]


def list_visits(*paths, zone=ZONE, **options):
    [events] = analyze_paths(*paths, zones=[zone], **options).events.values()
    return [(event.start_frame, event.end_frame, event.is_out) for event in events]


@pytest.mark.parametrize(
    ("ends", "expected"), [("0,100,200,100", "in"), ("200,100,0,100", "out"), ("0,0,200,200", "in")]
)
def test_in_is_from_left_to_right_along_the_line(ends, expected):
    assert list_crossings([(100, 20), (100, 180)], line=f"a={ends}") == [expected]


@pytest.mark.parametrize(
    ("xs", "expected"),
    [
        ([60, 80, *JITTER, 120], ["in"]),
        ([60, 80, *SWAY, 120], ["in"]),
        ([140, *JITTER, 60], ["out"]),
        ([60, *JITTER, 60], []),
        (JITTER, []),  # parked on the line
        ([60, 120, 60, 120], ["in", "out", "in"]),
        ([60, 100, 100, 120], ["in"]),
        ([60, 100, 60], []),
        ([60, 80, 102], ["in"]),  # the track ends just past the line
        ([98, 120], ["in"]),
        ([100], []),
    ],
)
def test_a_jittering_box_counts_once(xs, expected):
    assert list_crossings(make_path(xs)) == expected


def test_a_box_that_jitters_along_the_line_does_not_cross():
    assert list_crossings([(98 + 4 * (y % 2), y) for y in range(50, 150)]) == []


def test_supervision_counts_a_swaying_box_many_times():
    """Its threshold is a number of frames, which is why we have our own geometry."""
    line = sv.LineZone(sv.Point(100, 200), sv.Point(100, 0), [sv.Position.BOTTOM_CENTER], 10)
    for x in [60, 80, *SWAY, 120]:
        line.trigger(sv.Detections(np.array([make_box(x, 100)]), tracker_id=np.array([1])))
    assert line.in_count + line.out_count == 5


def test_only_a_path_between_the_ends_counts():
    detour = [(60, 100), (60, 260), (140, 260), (140, 100)]
    assert list_crossings(detour) == []
    assert list_crossings([*detour, (60, 100)]) == ["out"]
    assert list_crossings([(80, 190), None, (120, 230)], [(80, 170), None, (120, 210)]) == ["in"]
    assert list_crossings(make_path([60, 80]), make_path([120, 140])) == []


@pytest.mark.parametrize(
    ("xs", "expected"),
    [
        ([60, 120, 150, 180, 240], [(1, 4, True)]),
        ([60, *JITTER, 150, 240], [(2, 42, True)]),
        ([150, None, None, 150, 60, 150], [(0, 4, True), (5, 6, False)]),
        ([40, 50, *HIDDEN * 19, 250], [(6, 17, True)]),  # hidden all the way through
        ([60, 97, 60], []),
        ([150, 150, *HIDDEN * 8], [(0, 2, True)]),  # the video goes on without the object
        ([*[150] * 10, *HIDDEN * 50, 152], [(0, 61, False)]),  # parked, and hidden for 5 s
        ([*[150] * 10, *HIDDEN * 200, 152], [(0, 10, True), (210, 211, False)]),
    ],
)
def test_visits(xs, expected):
    assert list_visits(make_path(xs)) == expected


def test_a_zone_may_be_concave_or_thinner_than_the_margin():
    concave = "u=0,0,40,0,40,150,160,150,160,0,200,0,200,200,0,200"
    assert list_visits(make_path([20, 100, 180, 220]), zone=concave) == [(0, 1, True), (2, 3, True)]
    thin = "s=99,0,101,0,101,200,99,200"
    assert list_visits(make_path([80, 100, 120]), zone=thin) == [(1, 2, True)]


@pytest.mark.parametrize(("anchor", "frame"), [("bottom", 5), ("center", 28), ("top", 50)])
def test_the_anchor_selects_the_point_that_crosses(anchor, frame):
    path = [(100, y) for y in range(95, 170)]
    [event] = analyze_paths(path, lines=["a=0,100,200,100"], anchor=anchor).events["a"]
    assert event.start_frame == frame


@pytest.mark.parametrize(
    ("xs", "expected"),
    [
        ([*range(40, 80, 4), *HIDDEN * 10, 120], ["in"]),
        ([*range(40, 60, 2), *HIDDEN * 40, 140], ["in"]),
        ([*range(40, 80, 4), *HIDDEN * 30, 120], ["in"]),  # it stopped while hidden
        ([*range(40, 50), *HIDDEN * 100, 150], []),  # explained by its motion, but too long
        ([*[60] * 10, *HIDDEN * 10, 140], []),  # it was at rest
        ([*[85] * 10, *HIDDEN * 10, 115], []),
        ([*range(90, 50, -4), *HIDDEN * 10, 140], []),  # it was moving away
        ([60, *HIDDEN * 500, 140], []),
    ],
)
def test_a_gap_is_bridged_if_it_is_short_and_motion_explains_it(xs, expected):
    assert list_crossings(make_path(xs)) == expected


def test_a_hidden_crossing_is_timed_along_a_straight_path():
    [event] = analyze_paths(make_path([89, 90, *HIDDEN * 39, 130]), lines=[LINE]).events["gate"]
    assert (event.start_frame, event.start) == (11, 1.1)


@pytest.mark.parametrize("gap", [0, 2, 20, 570])
@pytest.mark.parametrize("frame_size", [None, (320, 200)])
def test_an_object_that_laps_crosses_in_one_direction(gap, frame_size):
    lap = make_path([*range(10, 311, 10), *HIDDEN * gap])
    assert list_crossings(lap * 3, frame_size=frame_size) == ["in"] * 3


def test_an_object_that_leaves_the_frame_and_returns_visits_twice():
    path = make_path([*range(150, 191, 4), *HIDDEN * 20, *range(190, 149, -4)])
    assert list_visits(path, frame_size=(200, 200)) == [(0, 11, True), (31, 42, False)]


def test_a_file_with_every_tenth_frame_has_no_gaps():
    xs = [x for sample in (60, 60, 60, 140, 140, 60) for x in (sample, *HIDDEN * 9)]
    assert list_crossings(make_path(xs)) == ["in", "out"]
    assert list_visits(make_path(xs)) == [(25, 46, True)]


@pytest.mark.parametrize("gap", [0, 10, 40, 300])
@pytest.mark.parametrize(("last_x", "first_x"), [(101, 99), (99, 101), (101, 101), (99, 99)])
def test_an_object_that_waits_on_the_line_and_changes_id_counts_once(gap, last_x, first_x):
    before = [*range(50, 99, 5), *[last_x] * 20]
    after = [*HIDDEN * (len(before) + gap), *[first_x] * 10, *range(105, 150, 5)]
    assert list_crossings(make_path(before), make_path(after)) == ["in"]


def test_an_id_that_changes_in_motion_continues_its_trajectory():
    before, after = range(40, 96, 4), [*HIDDEN * 17, *range(108, 160, 4)]
    paths = make_path(before), make_path(after)
    assert list_crossings(*paths) == ["in"]
    assert list_visits(*paths, zone="a=50,0,150,0,150,200,50,200") == [(3, 28, True)]
    assert analyze_paths(*paths).objects.tolist() == [0, 0]
    assert list_crossings(*paths, names=["person", "dog"]) == []


@pytest.mark.parametrize(
    ("frame_size", "region_bottom", "box_bottom"),
    [
        (None, 269, 270),
        (None, 266, 270),  # the size follows from the clipped boxes
        ((640, 270), 266, 270),
        ((640, 270), 269, 330),  # boxes that are not clipped
    ],
)
def test_a_box_that_the_frame_truncates_is_counted(frame_size, region_bottom, box_bottom):
    path = [[x, 90 + x % 3, x + 60, box_bottom] for x in range(200, 400, 10)]
    line, zone = (
        f"a=320,{region_bottom},320,0",
        f"a=0,0,639,0,639,{region_bottom},0,{region_bottom}",
    )
    assert list_crossings(path, line=line, frame_size=frame_size) == ["in"]
    assert list_visits(path, zone=zone, frame_size=frame_size) == [(0, 20, False)]


def test_a_region_that_ends_well_above_the_border_is_not_extended():
    path = make_path(range(200, 400, 10), 270)
    assert list_crossings(path, line="a=320,260,320,0", frame_size=(640, 270)) == []
    thin = "a=0,266,639,266,639,269,0,269"
    assert list_visits(path, zone=thin, frame_size=(640, 270)) == [(0, 20, False)]


def make_person(bottoms, top=100, x=150):
    return [[x - 40, top, x + 40, bottom] for bottom in bottoms]


@pytest.mark.parametrize("ramp_length", [1, 4, 10])
@pytest.mark.parametrize("hidden_length", [3, 30, 600])
def test_occluded_legs_cause_no_event(ramp_length, hidden_length):
    ramp = np.linspace(340, 220, ramp_length + 1)[1:].tolist()
    bottoms = [*[340] * 15, *ramp, *[220] * hidden_length, *ramp[::-1], *[340] * 15]
    for path in make_person(bottoms * 2), make_person(bottoms[: 15 + ramp_length + hidden_length]):
        assert list_crossings(path, line="a=0,280,300,280") == []
        assert list_visits(path, zone="a=0,0,300,0,300,300,0,300") == []
        assert list_visits(path, zone="a=0,300,300,300,300,400,0,400") == [(0, len(path), False)]


def test_legs_that_appear_cross_no_line():
    path = make_person([*[220] * 20, 250, 280, 310, *[340] * 20])
    assert list_crossings(path, line="a=0,270,300,270") == []


def test_a_line_behind_an_occluder_is_crossed():
    """The person walks down the image, and the bottom edge waits at the occluder's top."""
    path = [[110, y - 240, 190, 340 if 340 < y < 450 else y] for y in range(300, 500, 3)]
    assert list_crossings(path, line="a=0,400,300,400") == ["in"]
    assert list_crossings(path[::-1], line="a=0,400,300,400") == ["out"]


def test_a_person_with_occluded_legs_still_crosses_by_walking():
    path = make_person([340] * 15) + [make_box(150, 220 - y, 80, 120) for y in range(0, 96, 3)]
    assert list_crossings(path, line="a=0,280,300,280") == ["out"]


@pytest.mark.parametrize(
    "path",
    [
        [make_box(150, 100 + h, h / 3, h) for h in [*[240] * 15, *range(240, 100, -12)]],
        [[110, max(y - 240, 100), 190, y] for y in range(460, 150, -10)],
        [[110, max(y - 240, 0), 190, y] for y in range(400, 50, -10)],
        [*make_person([340] * 15), *[[30, 100, 270, 180]] * 15],
    ],
    ids=["recedes", "enters a doorway", "leaves by the top", "turns"],
)
def test_a_box_that_shrinks_by_motion_crosses(path):
    assert list_crossings(path, line="a=0,250,300,250") == ["out"]
    assert list_crossings(path[::-1], line="a=0,250,300,250") == ["in"]


@pytest.mark.parametrize("seed", range(5))
def test_without_a_margin_the_counts_are_those_of_plain_geometry(seed, monkeypatch):
    monkeypatch.setattr(observations, "MARGIN_RATIO", 0)
    monkeypatch.setattr(observations, "MIN_MARGIN", 0)
    random = np.random.default_rng(seed)
    paths = random.uniform(1000, 1250, (12, 1, 2)) + random.normal(0, 12, (12, 150, 2)).cumsum(1)
    lines = {"a": np.add([(40, 220), (190, 10)], 1000)}
    zones = {"b": np.add([(30, 40), (210, 20), (130, 110), (200, 230), (50, 190)], 1000)}
    analysis = analyze_paths(*paths, lines=lines, zones=zones, every=2, frame_size=(3000, 3000))
    rows = np.array([row[4:] for row in iter_count_rows([analysis])][1:], float)
    line_rows, (in_counts, out_counts, peaks, means, object_counts) = rows[::2], rows[1::2].T

    line, zone = parse_regions(lines, zones)
    segment, polygon = shapely.LineString(line.points), shapely.Polygon(zone.points)
    steps = [step for path in paths for step in pairwise(path)]
    ends = [b for a, b in steps if segment.intersects(shapely.LineString([a, b]))]
    inward_count = sum(shapely.LinearRing([*line.points, end]).is_ccw for end in ends)
    assert ends
    assert line_rows[:, :2].sum(0).tolist() == [inward_count, len(ends) - inward_count]

    is_inside = shapely.contains_xy(polygon, paths[..., 0], paths[..., 1])
    intervals = np.split(is_inside, range(20, 150, 20), axis=1)
    assert in_counts.sum() == sum(key for row in is_inside for key, _ in groupby(row))
    assert in_counts.sum() - out_counts.sum() == is_inside[:, -1].sum()
    assert peaks.tolist() == [interval.sum(0).max() for interval in intervals]
    assert means == pytest.approx([interval.sum(0).mean() for interval in intervals], abs=1e-4)
    assert object_counts.tolist() == [interval.any(1).sum() for interval in intervals]


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_short_gaps_do_not_change_the_count_of_straight_walks(seed):
    random = np.random.default_rng(seed)
    for is_rightward in random.random(30) < 0.5:
        xs = np.linspace(40, 160, random.integers(20, 600))[:: 1 if is_rightward else -1]
        path = make_path(xs + random.uniform(-3, 3, len(xs)), random.uniform(50, 180))
        start = random.integers(8, len(xs) - 1)
        stop = min(start + random.integers(30), len(xs) - 1)
        path[start:stop] = HIDDEN * (stop - start)
        assert list_crossings(path) == ["in" if is_rightward else "out"]
