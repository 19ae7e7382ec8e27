import numpy as np
import pytest

from ovtr import InputError
from ovtr.structures.box_prompt import BoxPrompt, read_boxes

CUP = BoxPrompt("Left cup", (10, 20, 30.5, 40), 7)


@pytest.mark.parametrize(
    "boxes",
    [
        "Left cup=10,20,30.5,40@7",
        [" Left cup = [10, 20, 30.5, 40] @ 7"],
        [str(CUP)],
        [CUP],
        {"Left cup": ([10, 20, 30.5, 40], 7)},
        {"Left cup": (np.array([10, 20, 30.5, 40]), np.int64(7))},
    ],
)
def test_every_spelling_parses_to_the_same_box(boxes):
    assert read_boxes(boxes) == (CUP,)


def test_the_frame_is_0_by_default_and_a_name_may_repeat():
    first, second = read_boxes(["a=b=0,0,5,5", "a=b=5,5,9,9"])
    assert (first, second.name) == (read_boxes({"a=b": (0, 0, 5, 5)})[0], "a=b")
    assert (first.frame, read_boxes(None)) == (0, ())


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ("1,2,30,40", "needs a name"),
        ("x" * 10**6 + "=1,2,30,40", "needs a name"),
        ("a\x1b=1,2,30,40", "plain text"),
        ("a=1,2,30", "cannot read"),
        ("a=1,2,30,40@1.5", "cannot read"),
        ("a=1,2,30,40@", "cannot read"),
        ("a=1,2,30,40@-1", "counted from 0"),
        ("a=100,100,30,40", "width and height"),
        ("a=1,2,nan,40", "empty"),
        ("a=0.1,0.2,0.5,0.9", "not fractions"),
        ({"a": 5}, "cannot read"),
        ({"a": ((1, 2, 30, 40), 1.5)}, "cannot read"),
        ([(1, 2, 30, 40)], "needs a name"),
        (["a=1,2,30,40"] * 101, "limit of 100"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_box_is_rejected_in_one_short_line(boxes, cause):
    with pytest.raises(InputError, match=cause) as raised:
        read_boxes(boxes)
    assert len(str(raised.value)) < 200


def test_a_box_is_clipped_to_the_frame_unless_it_lies_mostly_outside():
    assert BoxPrompt("a", (-3, 5, 50, 70)).clip_to_frame(100, 60).box == (0, 5, 50, 60)
    with pytest.raises(InputError, match="outside the frame of 100 x 60"):
        BoxPrompt("a", (90, 5, 150, 50)).clip_to_frame(100, 60)
