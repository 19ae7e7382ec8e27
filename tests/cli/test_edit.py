"""`ovtr edit` and the editing functions behind it."""

import json
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from ovtr.cli.main import main
from ovtr.labels.masks import encode_mask
from ovtr.labels.track_edits import Delete, Merge, Rename, edit_tracks
from ovtr.labels.track_files import TRACK_FORMATS, read_track_file
from ovtr.structures.tracks import Tracks
from ovtr.video.source import Source

FRAME_RANGES = {0: range(6), 1: range(3), 2: range(4, 6)}  # by track id, in a video of 8 frames
NAMES = ["cat", "dog", "fox"]


def make_mask(track_id):
    return encode_mask(np.arange(48 * 64).reshape(48, 64) < 10 + track_id)


def make_frames():
    """Each box's left edge is 10 times its original track id."""
    for frame in range(8):
        ids = [track_id for track_id, frames in FRAME_RANGES.items() if frame in frames]
        boxes = np.array([[10 * i, frame, 10 * i + 8, 20.5] for i in ids]).reshape(-1, 4)
        yield Tracks(
            frame, frame / 4, np.array(ids, np.int64), boxes, np.full(len(ids), 0.75),
            [NAMES[i] for i in ids], other_names=[{"pet": 0.25} for _ in ids],
            rles=[make_mask(i) for i in ids], mask_shape=(48, 64),
        )  # fmt: skip


def write_tracks(path):
    source = Source("clip.mp4")
    source.fps, source.size, source.is_timed = Fraction(4), (64, 48), True
    writer = TRACK_FORMATS[path.suffix](path, source)
    for tracks in make_frames():
        writer.write(None, tracks)
    writer.close()
    return path


def run_edit(path, *edits, out=None):
    out = out or path.with_stem("edited")
    return main(["edit", str(path), "--out", str(out), *edits]), out


def read_ids(path):
    """Return the ids in each frame of each original track, counted from 0."""
    stored, ids = read_track_file(path), {}
    for tracks in stored.iter_frames():
        for track_id, left in zip(tracks.ids.tolist(), tracks.boxes[:, 0].tolist(), strict=True):
            ids.setdefault(left // 10, []).append(track_id - stored.first_id)
    return ids


@pytest.fixture
def path(tmp_path):
    return write_tracks(tmp_path / "tracks.jsonl")


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ("--merge 1,2", {0: [0] * 6, 1: [1] * 3, 2: [1] * 2}),
        ("--split 0@4", {0: [0, 0, 0, 0, 3, 3], 1: [1] * 3, 2: [2] * 2}),
        ("--swap 0,1@2", {0: [0, 0, 1, 1, 1, 1], 1: [1, 1, 0], 2: [2] * 2}),
        ("--delete 0 --delete 2", {1: [1] * 3}),
        ("--split 0@4 --delete 3 --merge 0,2", {0: [0] * 4, 1: [1] * 3, 2: [0] * 2}),
        ("--delete 2 --split 1@1", {0: [0] * 6, 1: [1, 3, 3]}),
    ],
)
def test_edits_apply_in_order(path, edits, expected):
    status, out = run_edit(path, *edits.split())
    assert (status, read_ids(out)) == (0, expected)


@pytest.mark.parametrize("suffix", TRACK_FORMATS)
def test_every_format_keeps_its_numbering_and_metadata(tmp_path, suffix, capsys):
    path = write_tracks(tmp_path / f"tracks{suffix}")
    first = int(suffix in (".txt", ".zip"))
    edits = f"--merge {1 + first},{2 + first} --split {first}@{4 + first}"
    status, out = run_edit(path, *edits.split())
    assert (status, read_ids(out)) == (0, {0: [0, 0, 0, 0, 3, 3], 1: [1] * 3, 2: [1] * 2})
    assert f"2 boxes, new id {3 + first}" in capsys.readouterr().out
    before, after = read_track_file(path), read_track_file(out)
    assert (after.video_name, after.frame_size, after.timeline.length) == ("clip", (64, 48), 8)
    assert after.timeline.get_times(7) == 1.75
    assert after.boxes.tolist() == before.boxes.tolist()
    assert after.scores.tolist() == before.scores.tolist()
    assert after.masks == before.masks
    assert after.names == [name.replace("fox", "dog") for name in before.names]


def test_rename_and_delete_leave_other_lines_unchanged(path):
    _, out = run_edit(path, "--rename", "1=Rex, a=b", "--delete", "0")
    before, after = ([*map(json.loads, file.read_text().splitlines())] for file in (path, out))
    expected = [record for record in before if record["id"] != 0]
    for record in expected[:3]:
        record["name"] = "Rex, a=b"
        del record["other_names"]
    assert after == expected


def test_text_ids_and_untracked_boxes_are_kept(tmp_path):
    path = tmp_path / "tracks.csv"
    rows = ["0,Ann,cat,0,0,5,5", "0,-1,cat,9,9,20,20", "1,Bob,cat,0,0,5,5"]
    path.write_text("\n".join(["frame,id,name,x1,y1,x2,y2", *rows]))
    _, out = run_edit(path, "--merge", "Ann,Bob")
    assert [line.split(",")[2] for line in out.read_text().splitlines()[1:]] == ["Ann", "-1", "Ann"]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ("--merge 0,2", "--merge 0,2: tracks 0 and 2 both have a box in 2 frame(s), from 4 to 5"),
        ("--merge 1,1", "expected two different tracks"),
        ("--merge 1,2 --delete 2", "--delete 2: there is no track 2; the ids are: 0, 1"),
        ("--delete Ann", "has no track Ann"),
        ("--split 1@0", "frame 0 does not split track 1"),
        ("--split 1@3", "frame 3 does not split track 1"),
        ("--swap 1,2@6", "frame 6 is after the last frame (5)"),
        ("--rename 1=\t", "expected one line of text"),
        ("", "no edit was given"),
    ],
)
def test_invalid_edit_writes_nothing(path, edits, message, capsys):
    files = set(path.parent.iterdir())
    assert run_edit(path, *filter(None, edits.split(" ")))[0] == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert set(path.parent.iterdir()) == files


def test_syntax_error_shows_expected_form(path, capsys):
    with pytest.raises(SystemExit):
        run_edit(path, "--swap", "0,1")
    assert "expected A,B@FRAME" in capsys.readouterr().err


def test_only_previous_edit_output_is_replaced(path):
    other = write_tracks(path.with_stem("other"))
    content = path.read_bytes()
    assert [run_edit(path, "--delete", "0", out=out)[0] for out in (path, other)] == [1, 1]
    assert path.read_bytes() == other.read_bytes() == content
    assert [run_edit(path, "--delete", track_id)[0] for track_id in "01"] == [0, 0]


def test_output_format_limits_are_reported(path, caplog, capsys):
    assert run_edit(path, "--delete", "0", out=path.with_suffix(".csv"))[0] == 0
    assert "cannot store the masks" in caplog.text
    assert run_edit(path, "--rename", "0=Tom", out=path.with_suffix(".txt"))[0] == 1
    assert "has no names" in capsys.readouterr().err


def test_edit_tracks_does_not_modify_its_input():
    frames = list(make_frames())
    edited = edit_tracks(frames, [Merge(1, 2), Delete(0), Rename(1, "Rex")])
    assert (edited[4].ids.tolist(), edited[4].names) == ([1], ["Rex"])
    assert edited[4].rles == [make_mask(2)]
    assert (frames[4].ids.tolist(), frames[4].names) == ([0, 2], ["cat", "fox"])


def test_command_does_not_import_pytorch(path):
    arguments = ["edit", str(path), "--out", str(path.with_stem("edited")), "--delete", "0"]
    code = (
        f"import sys, ovtr.cli.main as m; sys.exit(m.main({arguments}) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
