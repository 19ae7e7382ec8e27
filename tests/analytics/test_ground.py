import numpy as np
import pytest
from walks import analyze_paths, make_box

from ovtr.analytics.ground import parse_ground_plane
from ovtr.errors import InputError

FPS, FRAME_SIZE = 25, (1280, 720)


def project_point(x, y, z=0):
    """Return the pixel of a point in meters, for a camera 6 m high that looks 25 degrees down."""
    sin, cos = np.sin(np.radians(25)), np.cos(np.radians(25))
    depth = y * cos + (6 - z) * sin
    return 640 + 900 * x / depth, 360 + 900 * ((6 - z) * cos - y * sin) / depth


def make_ground_plane(offset=0):
    corners = [(-4, 8), (4, 8), (5, 25), (-5, 25)]
    return parse_ground_plane(
        "{:.0f},{:.0f}={},{}".format(*project_point(x, y), x + offset, y + offset)
        for x, y in corners
    )


def measure_walk(positions, sigma, plane=None, clip=False):
    """Return the motion of a person 1.7 m tall at [N, 2] `positions`, with jitter of `sigma`."""
    boxes = []
    for x, y in positions:
        (u, v), (_, top) = project_point(x, y), project_point(x, y, 1.7)
        boxes.append(make_box(u, v, (v - top) / 2.5, v - top))
    boxes = boxes + np.random.default_rng(0).normal(0, sigma, (len(boxes), 4))
    if clip:
        boxes = boxes.clip(0, FRAME_SIZE * 2)
    plane = plane or make_ground_plane()
    return analyze_paths(boxes, ground=plane, fps=FPS, frame_size=FRAME_SIZE).motions[0]


ANGLES = np.linspace(0, 2 * np.pi, 14 * FPS)
WALKS = {
    "across": np.linspace((-5, 12), (5, 12), 7 * FPS),
    "across, far away": np.linspace((-5, 28), (5, 28), 7 * FPS),
    "away": np.linspace((1, 7), (2, 30), 16 * FPS),
    "slow": np.linspace((-2, 15), (2, 17), 20 * FPS),
    "fast and short": np.linspace((-6, 20), (5, 12), FPS),
    "circle": np.stack([3 * np.cos(ANGLES), 14 + 3 * np.sin(ANGLES)], 1),
    "there and back": np.stack([4 * np.sin(ANGLES), 14 + 0 * ANGLES], 1),
}


@pytest.mark.parametrize("sigma", [0, 1, 2])
@pytest.mark.parametrize("name", WALKS)
def test_distance_and_speed_are_within_five_percent(name, sigma):
    positions = WALKS[name]
    distance = np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()
    motion = measure_walk(positions, sigma)
    assert motion.distance == pytest.approx(distance, rel=0.05)
    assert motion.mean_speed == pytest.approx(distance * FPS / (len(positions) - 1), rel=0.05)


def test_jitter_at_rest_adds_no_distance():
    assert measure_walk([(0, 20)] * 60 * FPS, sigma=2).distance == 0


def test_the_maximum_speed_is_that_of_the_fastest_second():
    positions = [*np.linspace((-5, 12), (1, 12), 2 * FPS + 1), *[(1, 12)] * 4 * FPS]
    motion = measure_walk(positions, sigma=0.5)
    assert (motion.mean_speed, motion.max_speed) == pytest.approx((1, 3), rel=0.05)


def test_boxes_that_the_frame_truncates_are_not_measured():
    motion = measure_walk(np.linspace((0, 12), (0, 4), 4 * FPS + 1), sigma=0, clip=True)
    assert motion.mean_speed == pytest.approx(2, rel=0.05)


def test_ground_coordinates_may_be_those_of_a_map():
    motion = measure_walk(WALKS["across"], 0, make_ground_plane(offset=5_000_000.3))
    assert motion.distance == pytest.approx(10, rel=0.02)


def test_a_track_beyond_the_horizon_has_no_motion():
    plane = parse_ground_plane(["0,400=0,0 600,400=6,0 400,300=6,20 200,300=0,20"])
    assert analyze_paths([(300, 100), (310, 100)], ground=plane).motions == [None]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("0,0=0,0 90,0=1,0 90,90=1,1", "expected at least 4"),
        ("0,0=0,0 90,0=1,0 90,90=1,1 0,90", "expected X,Y=GX,GY"),
        ("0,0=0,0 50,0=1,0 100,0=1,1 0,90=0,1", "their pixels repeat or lie on a line"),
        ("0,0=0,0 250,101=1,0 500,200=1,1 0,400=0,1", "their pixels repeat or lie on a line"),
        ("0,0=0,0 90,0=1,0 90,90=2,0 0,90=0,1", "their metres repeat or lie on a line"),
        ("0,0=0,0 0,0=0,0 90,90=1,1 0,90=0,1", "their pixels repeat or lie on a line"),
        ("0,0=0,0 90,0=1,0 90,90=0,1 0,90=1,1", "two swapped points"),
        ("0,0=0,0 90,0=9,0 90,90=9,9 0,90=0,9 30,45=8,4.5", "a mistyped value"),
    ],
)
def test_points_that_fix_no_plane_are_rejected(values, message):
    with pytest.raises(InputError, match=message):
        parse_ground_plane(values.split())
