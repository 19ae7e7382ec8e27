"""`ovtr track` never loses a previous result or a user's file."""

import json
import ntpath
import os
import shutil
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest
from processes import TIMEOUT, PausedRun, run_on_a_full_disk, start_process
from squares import draw_scene, read_lines, write_clip, write_config

from ovtr.cli.main import main
from ovtr.cli.track import jobs
from ovtr.video.reading import open_source

MODEL_ARGUMENTS = ["--texts", "red, green", "--config", "squares_config.py"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path)
    write_clip("a.mp4", 40)


def build_arguments(line):
    return ["track", *MODEL_ARGUMENTS, *line.split()]


def run_track(line):
    return main(build_arguments(line))


def read_files(pattern="[!.]*"):
    return {path: path.read_bytes() for path in Path().rglob(pattern) if path.is_file()}


@pytest.mark.parametrize(
    ("signals", "status"),
    [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP SIGHUP", 129), ("SIGKILL", -9)],
)
def test_stopped_first_run_keeps_its_frames_and_resumes(signals, status):
    assert (
        PausedRun(build_arguments("a.mp4 --out v.mp4 --tracks t.jsonl")).finish_run(
            *signals.split()
        )
        == status
    )
    assert 5 <= len(read_lines("t.jsonl")) < 40
    if signals != "SIGKILL":
        assert len(list(open_source("v.mp4"))) == len(read_lines("t.jsonl"))
    assert run_track("a.mp4 --out v.mp4 --tracks t.jsonl --resume") == 0
    assert len(list(open_source("v.mp4"))) == len(read_lines("t.jsonl")) == 40


@pytest.mark.parametrize("video", ["", "--out=v.mp4", "--out=full.mp4"])
def test_a_full_disk_leaves_whole_lines(video):
    os.symlink("/dev/full", "full.mp4")
    write_clip("long.mp4", 200, sound=("aac", 8))
    (
        process := start_process(
            run_on_a_full_disk, build_arguments(f"long.mp4 --tracks=t.jsonl {video}")
        )
    ).join(60)
    assert process.exitcode == 1
    assert 0 < len(read_lines("t.jsonl")) < 40


def test_ignored_sighup_does_not_stop_the_run():
    assert (
        PausedRun(build_arguments("a.mp4 --tracks t.jsonl"), signal.SIG_IGN).finish_run("SIGHUP")
        == 0
    )


@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL"])
@pytest.mark.parametrize(
    "outputs", ["--out v.mp4 --tracks t.zip --summary", "--out f/{frame}.jpg --tracks s/d.yaml"]
)
def test_stopped_rerun_keeps_the_finished_result(name, outputs):
    assert run_track(f"a.mp4 {outputs}") == 0
    before = read_files()
    PausedRun(build_arguments(f"a.mp4 {outputs} --texts blue")).finish_run(name)
    after = read_files()
    assert before.items() < after.items()
    assert all("partial" in str(path) for path in after.keys() - before.keys())
    if name == "SIGHUP" and "v.mp4" in outputs:
        assert 5 <= len(list(open_source("v.partial.mp4"))) < 40
        assert zipfile.ZipFile("t.partial.zip").read("gt/labels.txt") == b"blue\n"
    assert run_track(f"a.mp4 {outputs} --texts blue") == 0
    assert read_files().keys() == before.keys() and read_files() != before


def test_concurrent_run_on_the_same_output_is_rejected(caplog):
    first = PausedRun(build_arguments("a.mp4 --tracks t.jsonl"))
    os.symlink("t.jsonl", "link.jsonl")
    assert run_track("a.mp4 --out v.mp4 --tracks link.jsonl --texts blue") == 1
    assert "another run is writing" in caplog.text
    assert first.finish_run() == 0
    assert [line["name"] for line in read_lines("t.jsonl")] == ["red"] * 40
    assert not Path("v.mp4").exists() and not read_files(".*.lock")


def test_corrupt_input_replaces_only_an_unfinished_result(capsys):
    path = write_clip("b.avi", 40, codec="mjpeg", pixels="yuvj420p")
    assert run_track("b.avi --tracks t.jsonl") == 0
    path.write_bytes(path.read_bytes()[:-8000])
    assert run_track("b.avi --tracks t.jsonl") == 1
    assert (
        "wrote" in (output := capsys.readouterr().out) and "previous t.jsonl is unchanged" in output
    )
    assert len(read_lines("t.partial.jsonl")) < len(read_lines("t.jsonl")) == 40
    assert [run_track(f"b.avi --tracks u.jsonl --texts {word}") for word in ("red", "blue")] == [
        1,
        1,
    ]
    assert read_lines("u.jsonl")[0]["name"] == "blue"


def test_a_replaced_file_keeps_its_link_and_permissions():
    Path("real.csv").write_text("old")
    Path("real.csv").chmod(0o600)
    os.symlink("real.csv", "t.csv")
    assert run_track("a.mp4 --tracks t.csv") == 0
    assert Path("t.csv").is_symlink() and Path("real.csv").stat().st_mode & 0o777 == 0o600
    assert len(Path("real.csv").read_text().splitlines()) == 41


@pytest.mark.parametrize("outputs", ["", "--tracks results", "--tracks {name}/t.jsonl"])
def test_inputs_with_the_same_stem_get_separate_outputs(outputs, capsys):
    for camera, frames in (("camA", 3), ("camB", 5)):
        os.mkdir(camera)
        write_clip(f"{camera}/clip.mp4", frames)
    for _ in range(2):
        assert [
            run_track(f"{camera}/clip.mp4 --resume {outputs}") for camera in ("camA", "camB")
        ] == [
            0,
            0,
        ]
    assert capsys.readouterr().out.count("skipped") == 2
    lengths = {
        "camB_clip" in str(path): len(read_lines(path)) for path in read_files("[!.]*.jsonl")
    }
    assert lengths == {False: 3, True: 5}
    os.rename("camA", "moved")
    run_track(f"moved/clip.mp4 --resume {outputs}")
    assert "skipped" in capsys.readouterr().out


def test_inputs_with_the_same_stem_on_two_drives_get_distinct_names(monkeypatch):
    monkeypatch.setattr(jobs, "get_stem", lambda path: ntpath.basename(path)[:-4])
    assert jobs._assign_names([r"C:\v\clip.mp4", r"D:\v\clip.mp4"]) == [
        "C_v_clip_mp4",
        "D_v_clip_mp4",
    ]


LABELS = {
    "annotations.json": json.dumps(dict(annotations=[dict(id=1, bbox=[1, 2, 3, 4])], images=[])),
    "mot17.txt": "1,1,912,484,97,109,1,1,1\n",
    "mot15.txt": "1,1,399,182,121,229,1,-1,-1,-1\n",
    "detections.txt": "1,-1,399,182,121,229,0.93,-1,-1,-1\n",
    "yolo.txt": "0 0.5 0.5 0.1 0.1\n",
    "labels.csv": "\ufeffframe;id;x;y\r\n1;1;5;5\r\n",
    "labels.jsonl": '{"image": "1.jpg", "boxes": []}\n',
    "data.yaml": "names: [dog]\n",
    "set.coco.json": "{}",
    "cvat.zip": "1,1,10.0,10.0,5.0,5.0,1,1,1.0\n",
}


@pytest.mark.parametrize("name", LABELS)
def test_labels_are_not_replaced(name, capsys):
    Path(name).write_text(LABELS[name], "utf-8")
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("gt/labels.txt", "dog\n")
            archive.writestr("gt/gt.txt", LABELS[name])
    before = read_files("*")
    assert run_track(f"a.mp4 --tracks {name}") == 1
    assert "ovtr track did not write" in capsys.readouterr().err
    assert read_files("*") == before


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "txt", "json", "zip"])
def test_rerun_replaces_its_output_but_not_a_copy_of_it(suffix):
    assert [run_track(f"a.mp4 --tracks t.{suffix}") for _ in range(2)] == [0, 0]
    shutil.copy(f"t.{suffix}", f"copy.{suffix}")
    assert run_track(f"a.mp4 --tracks copy.{suffix}") == 1
    assert not read_files("*partial*")


@pytest.mark.parametrize(
    ("options", "status"), [("--resume", 0), ("--resume --texts blue", 1), ("", 1)]
)
def test_edited_track_file_is_never_replaced(options, status):
    write_clip("b.mp4")
    assert run_track("a.mp4 --tracks {name}.csv") == 0
    Path("a.csv").write_text(edited_text := Path("a.csv").read_text().replace("red", "cat"))
    assert run_track(f"a.mp4 b.mp4 --tracks {{name}}.csv {options}") == status
    assert Path("a.csv").read_text() == edited_text
    assert Path("b.csv").exists() == ("--resume" in options)


def test_track_file_edited_after_a_kill_is_not_replaced():
    PausedRun(build_arguments("a.mp4 --tracks t.csv")).finish_run("SIGKILL")
    Path("t.csv").write_text(edited_text := Path("t.csv").read_text().replace("red", "cat"))
    assert run_track("a.mp4 --tracks t.csv --resume") == 1
    assert Path("t.csv").read_text() == edited_text


def test_rerun_does_not_use_a_foreign_file_as_its_partial_file():
    assert run_track("a.mp4 --tracks t.txt") == 0
    Path("t.partial.txt").write_text(LABELS["mot17.txt"])
    assert run_track("a.mp4 --tracks t.txt") == 0
    assert Path("t.partial.txt").read_text() == LABELS["mot17.txt"]


@pytest.mark.parametrize("path", ["detections/a.txt", "detections"])
@pytest.mark.parametrize("in_file", [False, True])
def test_detections_that_a_config_names_are_not_replaced(path, in_file, capsys):
    assert run_track("a.mp4 --tracks detections/a.txt") == 0
    Path("public.py").write_text(
        "_base_ = 'ovtr::by_detection/public_queries.py'\n"
        f"model = dict(detector=dict(path='{path}'))"
    )
    config = "public.py" if in_file else f"public.py --cfg-options model.detector.path={path}"
    before = read_files("*.txt")
    assert run_track(f"a.mp4 --tracks detections/a.txt --texts red --config {config}") == 1
    assert "is an input" in capsys.readouterr().err and read_files("*.txt") == before


@pytest.mark.parametrize("outputs", ["--out f/{frame}.png", "--tracks s/d.yaml", "--summary"])
def test_short_image_write_fails_and_leaves_no_truncated_image(outputs):
    noise = np.random.default_rng(0).integers(0, 60, (96, 160, 3), np.uint8)
    write_clip("noise.mp4", [draw_scene(0) // 4 * 3 + noise])
    arguments = build_arguments(f"noise.mp4 --tracks t.csv {outputs}")
    (process := start_process(run_on_a_full_disk, arguments)).join(TIMEOUT)
    assert process.exitcode == 1 and not read_files("*.[jp][pn]g")


def test_dataset_is_replaced_unless_it_was_edited():
    write_clip("b.mp4", [draw_scene(0)])
    assert [run_track(f"a.mp4 --tracks s/data.yaml --rate {rate}") for rate in (25, 1)] == [0, 0]
    assert 0 < len(read_files("a_*.jpg")) == len(read_files("a_*.txt")) < 5
    assert run_track("b.mp4 --tracks s/data.yaml") == 1
    next(Path("s").rglob("a_000000.txt")).write_text("1 0.5 0.5 0.1 0.1\n")
    before = read_files()
    assert run_track("a.mp4 --tracks s/data.yaml") == 1
    assert read_files() == before
