import pytest

from ovtr.analytics.regions import parse_regions
from ovtr.errors import InputError


@pytest.mark.parametrize(
    ("specs", "name"),
    [
        ("door=320,0,320,480", "door"),
        (" front door = 320, 0, 320, 480, ", "front door"),
        ("door=(320,0),(320,480)", "door"),
        ("door=[[320, 0], [320.0, 480]]", "door"),
        ("door=320,0 320,480", "door"),
        ("door=320,0;320,480", "door"),
        ("door:320,0,320,480", "door"),
        ("门=320\uff0c0\uff0c320\uff0c480", "门"),
        ("x=2=320,0,320,480", "x=2"),
        ("320,0,320,480", "line1"),
        ({"door": [(320, 0), (320, 480)]}, "door"),
    ],
)
def test_common_notations_of_a_line_are_read(specs, name):
    [line] = parse_regions(specs, [])
    assert (line.name, line.points.tolist()) == (name, [[320, 0], [320, 480]])


def test_a_zone_may_repeat_its_first_corner():
    [zone] = parse_regions([], ["a=0,0,90,0,90,90,0,0"])
    assert zone.is_zone


@pytest.mark.parametrize(
    ("lines", "zones", "message"),
    [
        (["a=0,0,9,nan"], [], "expected one NAME=X1,Y1,X2,Y2"),
        (["a=0,0,9,9,5,5"], [], "expected one NAME=X1,Y1,X2,Y2"),
        (["a=50%,0,50%,100%"], [], "in pixels"),
        (["a=0,0,9,9 b=1,1,5,5"], [], "expected one"),
        (["a=0,0,9,9\nb=1,1,5,5"], [], "expected one"),
        (["a=9,9,9,9"], [], "has no length"),
        (["a=0.5,0,0.5,1"], [], "fractions of the frame"),
        (["a=0,0,9,9"], ["a=0,0,9,0,9,9"], "2 lines or zones are named a"),
        ([], ["a=0,0,9,9"], "three or more corners"),
        ([], ["a=0,0,9,0,0,9,9,9"], "edges cross"),
    ],
)
def test_an_invalid_region_is_rejected(lines, zones, message):
    with pytest.raises(InputError, match=message):
        parse_regions(lines, zones)
