"""The default model on a real street, through the command and the API."""

from itertools import islice

import pytest
from squares import BIKES, read_lines, write_clip

from ovtr import Tracker
from ovtr.cli.main import main
from ovtr.video.reading import open_source

TEXTS = "person, bicycle, car"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Five frames of a car from above, a cut, and five frames of a man in a suit."""
    frames = [frame.rgb() for frame in islice(open_source(BIKES), 25, 35)]
    return write_clip(tmp_path_factory.mktemp("street") / "street.mp4", frames)


@pytest.fixture(scope="module")
def records(clip):
    path = clip.with_suffix(".jsonl")
    assert main(["track", str(clip), f"--texts={TEXTS}", "--rate=6", f"--tracks={path}"]) == 0
    return read_lines(path)


def test_person_keeps_one_id_and_no_id_crosses_the_cut(records):
    people = [r for r in records if r["name"] == "person" and r["box"][3] - r["box"][1] > 150]
    assert [r["frame"] for r in people if r["id"] == people[-1]["id"]] == [5, 6, 7, 8, 9]
    before, after = ({r["id"] for r in records if (r["frame"] < 5) == side} for side in (1, 0))
    assert after and not before & after


def test_the_api_gives_the_commands_tracks(clip, records):
    results = list(Tracker(TEXTS, rate=6).track(clip))
    assert [track_id for tracks in results for track_id in tracks.ids] == [r["id"] for r in records]
    boxes = [side for tracks in results for side in tracks.boxes.flat]
    assert boxes == pytest.approx([side for r in records for side in r["box"]], abs=1e-3)
