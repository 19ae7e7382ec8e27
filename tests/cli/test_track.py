import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from squares import SquareTracker, draw_scene, get_red_box, read_lines, write_clip, write_config

from ovtr.cli.main import main
from ovtr.video.reading import open_source

ROOT = Path(__file__).parents[2]
MODEL_ARGUMENTS = ["--texts", "red, green", "--config", "squares_config.py"]
ENVIRONMENT = dict(os.environ, PYTHONPATH=f"{ROOT}/projects{os.pathsep}{ROOT}/tests")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path)
    write_clip("a.mp4")


@pytest.fixture
def track(capsys, caplog):
    """Runs the command, and returns its exit status and its output."""

    def run_track(*arguments):
        caplog.clear()
        status = main(["track", *MODEL_ARGUMENTS, *arguments])
        return status, "".join(capsys.readouterr()) + caplog.text

    return run_track


def list_outputs():
    return {
        str(path) for path in Path().rglob("[!.]*") if path.is_file() and path.suffix != ".ovtr"
    } - {
        "a.mp4",
        "squares_config.py",
    }


def write_frames(directory):
    Path(directory).mkdir(parents=True)
    for index in range(3):
        Image.fromarray(draw_scene(index)).save(f"{directory}/f{index}.png")


def test_default_outputs_are_in_the_working_directory(track):
    status, output = track("a.mp4")
    assert (status, list_outputs()) == (0, {"a.tracked.mp4", "a.tracks.jsonl"})
    assert Path("a.tracks.jsonl.ovtr").is_file()
    assert "1 track (1 red) in 12 frames" in output
    assert all(f"wrote {name}" in output for name in list_outputs())
    assert read_lines("a.tracks.jsonl")[5]["box"] == pytest.approx(get_red_box(5), abs=1)
    assert len(list(open_source("a.tracked.mp4"))) == 12


@pytest.mark.parametrize(
    ("arguments", "expected_files"),
    [
        ("a.mp4 --tracks new/t.CSV", {"new/t.CSV"}),
        ("a.mp4 --out v.mov --summary", {"v.mov", "a.summary.jpg"}),
        ("a.mp4 --tracks results", {"results/a.tracks.jsonl"}),
        ("frames/f1.png", {"f1.tracked.jpg", "f1.tracks.jsonl"}),
        ("frames --out o/{frame}.jpg", {"o/f0.jpg", "o/f1.jpg", "o/f2.jpg"}),
        ("a.mp4 frames ./a.mp4 --tracks o/{name}.txt", {"o/a.txt", "o/frames.txt"}),
        ("frames more/frames --tracks {name}.txt", {"frames.txt", "more_frames.txt"}),
    ],
)
def test_only_the_requested_outputs_are_written(track, arguments, expected_files):
    write_frames("frames")
    write_frames("more/frames")
    before = list_outputs()
    assert track(*arguments.split())[0] == 0
    assert list_outputs() - before == expected_files


def test_an_empty_result_is_explained(track):
    status, output = track("a.mp4", "--score-thr", "0.9", "--tracks", "t.jsonl")
    assert (status, read_lines("t.jsonl")) == (0, [])
    assert "best score was 0.88" in output
    assert "--score-thr 0.7" in output and "--size" not in output


def test_names_without_a_track_are_listed_with_their_best_scores(track, monkeypatch):
    step = SquareTracker.step

    def record_best_scores(self, encoded, prompts, state):
        state.best_scores.update({"человек": 0.031, "word 700": 0.2})
        return step(self, encoded, prompts, state)

    monkeypatch.setattr(SquareTracker, "step", record_best_scores)
    output = track("a.mp4", "--texts=red, человек", "--tracks=t.csv")[1]
    assert "no track for человек (best score 0.03)\n" in output and "English" in output
    words = ",".join(["red", *(f"word {number}" for number in range(1202))])
    line = track("a.mp4", f"--texts={words}", "--tracks=t.csv")[1].splitlines()[1]
    assert line.startswith("  no track for word 700 (best score 0.20), word 0 (best score 0.00)")
    assert line.endswith("and 1194 more words") and len(line) < 300


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.mp4 --out ./a.mp4", "is an input"),
        ("a.mp4 --out soft.mp4", "is an input"),
        ("a.mp4 --out hard.mp4", "is an input"),
        ("a.mp4 --out new/../a.mp4", "is an input"),
        ("a.mp4 --texts @words.txt --tracks words.txt", "is an input"),
        ("a.mp4 --example m=frames/f0.png --summary frames/f0.png", "is an input"),
        ("frames --summary frames/new.png", "among the input's images"),
        ("frames --summary hard.png", "is an input"),
        ("frames/f0.png --out frames/{frame}.png", "among the input's images"),
        ("frames/f0.png --out p.png --summary p.png", "written twice"),
        ("a.mp4 frames --tracks old.jsonl", "a directory or a pattern"),
        ("a.mp4 --tracks old.jsonl --out words.txt/v.mp4", "cannot write words.txt/v.mp4"),
        ("a.mp4 --tracks t.xlsx", "must end in"),
        ("a.mp4 --out one.jpg", "is one image"),
        ("a.mp4 --box cup=1,2,3", "cannot read the box"),
        ("a.mp4 frames --tracks set/{name}.yaml", "set/{name}/data.yaml"),
        ("a.mp4 --start 9", "has no frame from 9 s on; it lasts 0.48 s"),
        ("a.mp4 --start 0:02 --end 1", "--end=1 must be greater than --start=2"),
        ("a.mp4 --example crop.jpg", "NAME=IMAGE"),
        ("gone.mp4 --tracks old.jsonl", "gone.mp4 does not exist"),
        ("a.mp4 --tracks old.jsonl --config nonesuch", "unknown config"),
        ("a.mp4 --tracks old.jsonl --checkpoint a.mp4", "a.mp4"),
        ("a.mp4 --tracks old.jsonl --device nonesuch", "cannot use device=nonesuch"),
    ],
)
def test_invalid_arguments_print_one_line_and_change_no_file(track, arguments, cause):
    write_frames("frames")
    os.symlink("a.mp4", "soft.mp4")
    os.link("a.mp4", "hard.mp4")
    os.link("frames/f0.png", "hard.png")
    for name in ("words.txt", "old.jsonl"):
        Path(name).write_text("red")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    status, output = track(*arguments.split())
    assert (status, len(output.splitlines())) == (1, 1)
    assert cause in output
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_model_failure_on_the_first_frame_keeps_previous_outputs(track, monkeypatch):
    Path("old.jsonl").write_text("kept")
    monkeypatch.setattr(SquareTracker, "step", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        track("a.mp4", "--tracks", "old.jsonl")
    assert Path("old.jsonl").read_text() == "kept"


def test_validation_precedes_the_torch_import():
    script = """if True:
        import sys
        from ovtr.cli.main import main
        for line in ["gone.mp4", "squares_config.py", "a.mp4 --config x", "a.mp4 --checkpoint x"]:
            assert main(["track", "--texts", "dog", *line.split()]) == 1
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)


def test_invalid_inputs_do_not_stop_the_batch_and_the_model_loads_once(track, monkeypatch):
    loads = []
    monkeypatch.setattr(SquareTracker, "tune_for_inference", lambda *args: loads.append(1))
    Path("empty.mp4").touch()
    cut = write_clip("cut.avi", 40, codec="mjpeg", pixels="yuvj420p")
    cut.write_bytes(cut.read_bytes()[:-8000])
    status, output = track("empty.mp4", "cut.avi", "a.mp4")
    assert (status, loads) == (1, [1])
    assert "2 of 3 inputs failed" in output
    assert len(read_lines("tracked/a.tracks.jsonl")) == 12
    decoded = len(read_lines("tracked/cut.tracks.jsonl"))
    assert 25 < decoded == len(list(open_source("tracked/cut.tracked.mp4"))) < 40
    status, output = track("cut.avi", "a.mp4", "--resume")
    assert (status, output.count("skipped")) == (1, 1)


def test_resume_skips_only_what_is_unchanged(track):

    def is_skipped(*arguments):
        status, output = track(
            "a.mp4", "--tracks=t.csv", "--checkpoint=w.pth", "--resume", *arguments
        )
        assert status == 0
        return "skipped" in output

    torch.save({"unused": torch.zeros(1)}, "w.pth")
    assert [is_skipped(), is_skipped(), is_skipped("--texts=RED,green,")] == [False, True, True]
    for change in (
        "--texts=red",
        "--rate=5",
        "--score-thr=0.1",
        "--size=64",
        "--fps=5",
        "--start=0.2",
        "--out=v.mp4",
    ):
        assert [is_skipped(change), is_skipped(change), is_skipped()] == [False, True, False], (
            change
        )
    for edit in (
        lambda: torch.save({"unused": torch.ones(1)}, "w.pth"),
        lambda: write_clip("a.mp4", 13),
        lambda: Path("t.csv").write_text("frame"),
        lambda: Path("t.csv").unlink(),
    ):
        edit()
        assert [is_skipped(), is_skipped()] == [False, True]


def test_resume_compares_the_frames_of_a_directory_and_no_other_file(track):
    def is_skipped():
        return "skipped" in track("frames", "--tracks=frames/t.csv", "--resume")[1]

    write_frames("frames")
    assert [is_skipped(), is_skipped()] == [False, True]
    Image.fromarray(draw_scene(9)).save("frames/f1.png")
    assert not is_skipped()


def test_torchrun_divides_the_inputs_and_survives_an_invalid_one():
    Path("empty.mp4").touch()
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = ["--nproc-per-node=2", "-m", "ovtr", "track", "empty.mp4", "a.mp4", *MODEL_ARGUMENTS]
    process = subprocess.run(
        [*launch, *command], env=ENVIRONMENT, capture_output=True, text=True, timeout=300
    )
    assert process.returncode != 0
    assert len(read_lines("tracked/a.tracks.jsonl")) == 12
    assert process.stdout.count("1 track") == 1


def test_each_rank_takes_every_nth_input(track, monkeypatch):
    for name in ("b.mp4", "c.mp4"):
        write_clip(name)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        track("a.mp4", "b.mp4", "c.mp4", "--tracks", f"{rank}/{{name}}.txt")
    assert list_outputs() == {"b.mp4", "c.mp4", "0/a.txt", "1/b.txt", "0/c.txt"}


def test_mmdets_demo_arguments(monkeypatch):
    def run_demo(line):
        monkeypatch.setattr(sys, "argv", ["mot_demo.py", *line.split(), "--texts=red"])
        with pytest.raises(SystemExit) as caught:
            runpy.run_path(str(ROOT / "demo/mot_demo.py"), run_name="__main__")
        assert caught.value.code == 0

    run_demo("a.mp4 squares_config.py --out drawn --device cpu --score-thr 0.0")
    assert list_outputs() == {f"drawn/{index:06d}.jpg" for index in range(12)}
    for source in ("drawn", "a.mp4"):
        run_demo(f"{source} squares_config.py --out v.mp4 --fps 5")
        assert [frame.time for frame in open_source("v.mp4")] == [i / 5 for i in range(12)]


def test_ovtr_eval_joins_the_tao_document_to_labels_with_other_ids(track):
    images = [dict(id=700 + i, video_id=9, frame_index=i) for i in range(0, 12, 2)]
    boxes = [
        dict(
            image_id=700 + i,
            video_id=9,
            track_id=5,
            category_id=42,
            bbox=[*get_red_box(i)[:2], 20, 20],
        )
        for i in range(0, 12, 2)
    ]
    categories = [dict(id=1, name="blue", frequency="f"), dict(id=42, name="red", frequency="f")]
    labels = dict(
        videos=[dict(id=9, name="a")], images=images, annotations=boxes, categories=categories
    )
    Path("labels.json").write_text(json.dumps(labels))
    assert track("a.mp4", "--tracks", "t.json")[0] == 0
    assert main(["eval", "labels.json", "t.json", "--json", "scores.json"]) == 0
    assert json.loads(Path("scores.json").read_text())["all"]["TETA"] > 95


def test_start_and_end_select_frames_and_keep_their_indices(track):
    write_clip("long.mp4", 50, options={"g": "10"})
    assert track("long.mp4", "--start=0:01", "--end=1.4", "--tracks=t.jsonl", "--out=v.mp4")[0] == 0
    records = read_lines("t.jsonl")
    assert [record["frame"] for record in records] == list(range(25, 35))
    assert records[0]["time"] == 1 and records[0]["box"] == pytest.approx(get_red_box(25), abs=1)
    assert [frame.time for frame in open_source("v.mp4")] == [i / 25 for i in range(10)]
