import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from squares import write_clip

from ovtr.cli.main import main
from ovtr.labels.jsonl import JsonLinesWriter
from ovtr.structures.tracks import Tracks
from ovtr.video.reading import open_source
from ovtr.visualization import annotator
from ovtr.visualization.annotator import get_track_color

FPS, FRAME_COUNT = 10, 80
STATIC_BOX = [120, 60, 144, 84]
CHECKERBOARD = (np.indices((24, 24)) // 2).sum(0)[..., None] % 2 * 255


def get_moving_box(index):
    return [4 + index, 16, 28 + index, 40]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Two checkerboards. Ann is tracked in frames 10 to 20 at 2 fps, and in 60 to 64."""
    monkeypatch.chdir(tmp_path)
    frames = np.full((FRAME_COUNT, 96, 160, 3), 128, np.uint8)
    for index, rgb in enumerate(frames):
        for x1, y1, x2, y2 in (get_moving_box(index), STATIC_BOX):
            rgb[y1:y2, x1:x2] = CHECKERBOARD
    write_clip("a.mp4", list(frames), fps=FPS, sound=("aac", 8), options={"g": "10"})
    records = [
        dict(frame=index, id="Ann", name="person", score=0.5, box=get_moving_box(index))
        for index in (10, 15, 20, *range(60, 65))
    ]
    records[1]["score"] = 0.9
    records += [dict(frame=i, id=41, name="red car", score=1, box=STATIC_BOX) for i in range(80)]
    Path("t.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def run_render(options, tracks="t.jsonl"):
    return main(["render", tracks, "--video", "a.mp4", *options.split()])


def read_pixels(path):
    return [frame.rgb().astype(int) for frame in open_source(path)]


def measure_contrast(rgb, box):
    x1, y1, x2, y2 = box
    return rgb[y1:y2, x1:x2].std()


def test_tracks_are_drawn_with_the_ids_and_names_of_the_file(monkeypatch):
    labels, render_label = set(), annotator._render_label

    def record_label(text, *args):
        labels.add(text)
        return render_label(text, *args)

    monkeypatch.setattr(annotator, "_render_label", record_label)
    assert run_render("") == 0
    frames = read_pixels("a.rendered.mp4")
    assert (len(frames), labels) == (FRAME_COUNT, {"Ann person", "41 red car"})
    assert np.abs(frames[70][82, 126:138].mean(0) - get_track_color(41)).max() < 40
    labels.clear()
    assert (run_render("--names Red_Car"), labels) == (0, {"41 red car"})


@pytest.mark.parametrize("out", ["b.mp4", "frames/{frame}.png"])
def test_blur_covers_gaps_and_margins_and_changes_nothing_else(out, capsys):
    assert run_render(f"--ids Ann --blur --out {out}") == 0
    assert "cannot hide what was not tracked" in capsys.readouterr().out
    frames, originals = read_pixels(out.partition("/")[0]), read_pixels("a.mp4")
    hidden = [i for i, rgb in enumerate(frames) if measure_contrast(rgb, get_moving_box(i)) < 8]
    assert hidden == [*range(5, 26), *range(55, 70)]
    assert np.abs(frames[15] - originals[15])[52:].mean() < 2


def test_blur_follows_a_track_whose_name_changes_and_includes_untracked_boxes():
    records = [json.loads(line) for line in Path("t.jsonl").read_text().splitlines()]
    records[-1]["name"] = "person"
    records.append(dict(frame=40, id=-1, name="person", box=get_moving_box(40)))
    Path("t.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert run_render("--names person --blur --out b.mp4") == 0
    frame = read_pixels("b.mp4")[40]
    assert max(measure_contrast(frame, box) for box in (STATIC_BOX, get_moving_box(40))) < 8


def test_frames_that_were_not_tracked_are_left_out(capsys):
    writer = JsonLinesWriter(Path("range.jsonl"), open_source("a.mp4"))
    for index in range(30, 45):
        boxes = np.array([get_moving_box(index)], float)
        writer.write(None, Tracks(index, index / FPS, np.array([0]), boxes, np.ones(1), ["a"]))
    writer.close()
    assert run_render("--blur --out b.mp4", "range.jsonl") == 0
    assert "only frames 30 to 44 were tracked" in capsys.readouterr().out
    contrasts = [
        measure_contrast(rgb, get_moving_box(index))
        for index, rgb in enumerate(read_pixels("b.mp4"), 30)
    ]
    assert len(contrasts) == 15 and max(contrasts) < 8


def test_clips_hold_each_appearance_with_its_audio():
    assert [run_render("--names person --clips clips") for _ in range(2)] == [0, 0]
    paths = sorted(Path("clips").iterdir())
    assert [path.name for path in paths] == ["a_000005.mp4", "a_000055.mp4"]
    for path, start, frame_count in zip(paths, (5, 55), (21, 15), strict=True):
        frames = read_pixels(path)
        assert len(frames) == frame_count
        assert np.abs(frames[0] - read_pixels("a.mp4")[start]).mean() < 2
        with av.open(str(path)) as container:
            samples = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
        assert len(samples) / 48000 == pytest.approx(frame_count / FPS, abs=0.05)
        assert np.abs(samples[:2000]).max() > 0.3  # the input is silent only until 0.2 s


def test_crops_show_the_best_box_of_each_track():
    assert run_render("--crops crops") == 0
    assert {path.name for path in Path("crops").iterdir()} == {
        "a_Ann_person.jpg",
        "a_41_red_car.jpg",
    }
    expected = read_pixels("a.mp4")[15][13:43, 16:46]
    assert np.abs(np.asarray(Image.open("crops/a_Ann_person.jpg")) - expected).mean() < 3
    assert not Path("a.rendered.mp4").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--out a.mp4", "is an input"),
        ("--out t.jsonl", "expected .mp4"),
        ("--names persn --blur", "name=persn; its names: person, red car"),
        ("--ids 7", "id=7; its ids: Ann, 41"),
        ("--ids ,", "is empty"),
        ("--blur --crops crops", "--crops would show"),
        ("--clips t.jsonl", "cannot write"),
        ("--video small.mp4", "expected the video that was tracked"),
    ],
)
def test_invalid_arguments_print_one_line_and_change_no_file(options, cause, capsys):
    write_clip("small.mp4", [np.zeros((32, 32, 3), np.uint8)])
    contents = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_render(options) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == contents
