import csv
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from squares import draw_scene, write_clip, write_config
from walks import list_rows, make_box, make_path, write_jsonl

from ovtr.analytics.regions import get_region_color
from ovtr.cli.main import main
from ovtr.video.reading import open_source
from ovtr.visualization.annotator import get_track_color

GATE, TILL = ["--line", "gate=75,96,75,0"], ["--zone", "till=91,0,130,0,130,96,91,96"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def track_directory(tmp_path_factory):
    """50 frames at 25 fps, in every format. Red's bottom center is at x = 20 + 2 * frame."""
    directory = tmp_path_factory.mktemp("tracked")
    clip = write_clip(directory / "a.mp4", [draw_scene(i, green=True) for i in range(50)])
    setup = ["--texts", "=red, green", "--config", str(write_config(directory))]
    for suffix in ("jsonl", "csv", "txt", "zip", "json"):
        assert main(["track", str(clip), *setup, "--tracks", str(directory / f"a.{suffix}")]) == 0
    return directory


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def run_count(path, *options):
    assert main(["count", str(path), *options, "--out", "c.csv", "--events", "e.csv"]) == 0
    return read_csv("c.csv"), read_csv("e.csv")


def write_positions(path, rows):
    """`rows` are frames, ids, names and the x of the bottom center."""
    return write_jsonl(path, [(*row, make_box(x, 60)) for *row, x in rows])


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "zip", "json"])
def test_every_format_gives_the_same_tables(track_directory, suffix):
    counts, events = run_count(track_directory / f"a.{suffix}", *GATE, *TILL, "--every", "1")
    assert counts == [
        ["start", "end", "region", "name", "in", "out", "peak", "mean", "objects"],
        ["0.0", "1.0", "gate", "'=red", "0", "0", "", "", "0"],
        ["0.0", "1.0", "gate", "green", "0", "0", "", "", "0"],
        ["0.0", "1.0", "till", "'=red", "0", "0", "0", "0.0", "0"],
        ["0.0", "1.0", "till", "green", "1", "0", "1", "1.0", "1"],
        ["1.0", "2.0", "gate", "'=red", "1", "0", "", "", "1"],
        ["1.0", "2.0", "gate", "green", "0", "0", "", "", "0"],
        ["1.0", "2.0", "till", "'=red", "1", "0", "1", "0.56", "1"],
        ["1.0", "2.0", "till", "green", "0", "0", "1", "1.0", "1"],
    ]
    red, green = ("1", "2") if suffix == "zip" else ("0", "1")
    assert events[1:] == [
        ["till", "visit", green, "green", "0.0", "2.0", "2.0", "0", "50"],
        ["gate", "in", red, "'=red", "1.1", "1.1", "", "28", "28"],
        ["till", "visit", red, "'=red", "1.44", "2.0", "0.56", "36", "50"],
    ]


def test_a_file_without_times_gets_them_from_fps_or_the_video(track_directory, capsys):
    shutil.copy(track_directory / "a.txt", "a.txt")  # without its sidecar
    counts, events = run_count("a.txt", *GATE)
    assert counts[1:] == [["", "", "gate", "object", "1", "0", "1"]]
    assert events[1] == ["gate", "in", "1", "object", "", "", "", "28", "28"]
    assert capsys.readouterr().out.startswith("gate: 1 in, 0 out, 1 distinct object\n")
    assert run_count("a.txt", *GATE, "--fps", "5")[1][1][4] == "5.5"
    assert run_count("a.txt", *GATE, "--video", str(track_directory / "a.mp4"))[1][1][4] == "1.1"


def track_detections(source, suffix):
    """Track a box that is in the first 10 frames of `source`, and return the track file."""
    Path("det.txt").write_text("".join(f"{i},-1,100,30,20,30,0.9\n" for i in range(1, 11)))
    options = ["--config", "by_detection/public_queries", "--texts", "person"]
    options += ["--cfg-options", "model.detector.path=det.txt", "--tracks", f"t.{suffix}"]
    assert main(["track", str(source), *options]) == 0
    return f"t.{suffix}"


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "txt", "zip", "json"])
def test_counting_goes_on_to_the_end_of_the_video(track_directory, suffix):
    path = track_detections(track_directory / "a.mp4", suffix)
    row = run_count(path, *TILL)[0][1]
    assert row[:2] + row[4:] == ["0.0", "2.0", "1", "1", "1", "0.2", "1"]


def test_the_video_gives_the_length_of_a_file_that_states_none(track_directory):
    write_jsonl("t.jsonl", list_rows([make_path([100] * 10, 60)]), fps=25)
    row = run_count("t.jsonl", *TILL, "--video", str(track_directory / "a.mp4"))[0][1]
    assert row[:2] + row[4:] == ["0.0", "2.0", "1", "1", "1", "0.2", "1"]


def test_a_file_without_a_length_gets_a_warning_for_zones(caplog):
    run_count(write_positions("t.jsonl", [(0, 0, "a", 100)]), *TILL)
    assert "does not state its video's length" in caplog.text


def test_a_video_that_the_boxes_do_not_fit_gets_a_warning(track_directory, caplog):
    write_jsonl("t.jsonl", [(60 + i, 0, "a", [10, 10.5 + i, 30, 48]) for i in range(3)])
    run_count("t.jsonl", *GATE, "--video", str(track_directory / "a.mp4"), "--report", "r.html")
    assert "the boxes seem clipped" in caplog.text
    assert "has 50 frames, but the tracks reach frame 62" in caplog.text


def test_fps_replaces_the_assumed_rate_of_a_frame_directory():
    Path("frames").mkdir()
    for index in range(10):
        Image.fromarray(draw_scene(0)).save(f"frames/{index}.png")
    assert run_count(track_detections("frames", "csv"), *TILL, "--fps", "1")[1][1][6] == "10.0"


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_dwell_follows_a_variable_frame_rate(suffix):
    with av.open("vfr.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, {"bf": "0"})
        stream.height, stream.width = draw_scene(0).shape[:2]
        for pts in [*range(11), *range(20, 120, 10)]:
            frame = av.VideoFrame.from_ndarray(draw_scene(0), "rgb24")
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert run_count(track_detections("vfr.mp4", suffix), *TILL)[1][1][6] == "1.0"


def test_the_tracks_of_an_unfinished_run_get_a_warning(track_directory, caplog):
    shutil.copy(track_directory / "a.jsonl", "a.jsonl")
    metadata = json.loads((track_directory / "a.jsonl.ovtr").read_text())
    Path("a.jsonl.ovtr").write_text(json.dumps(metadata | {"is_complete": False}))
    run_count("a.jsonl", *GATE)
    assert "a.jsonl is from a run that did not finish" in caplog.text


def test_boxes_of_no_track_and_ids_per_class_make_no_crossing():
    rows = [(i, -1, "car", 40 + 70 * (i % 2)) for i in range(10)]
    write_positions("t.jsonl", rows + [(i, 1, "car", 40 + 7 * i) for i in range(10)])
    assert run_count("t.jsonl", *GATE)[0][1][4:6] == ["1", "0"]
    Path("t.txt").write_text("1,1,0,10,20,50,0.9,1,-1,-1\n2,1,110,10,20,50,0.9,2,-1,-1\n")
    assert run_count("t.txt", *GATE)[1][1:] == []


def test_several_files_are_counted_separately_and_summed(capsys):
    Path("day").mkdir()
    write_positions("day/a.jsonl", [(i, 0, "car", 40 + 10 * i) for i in range(8)])
    write_positions("day/b.jsonl", [(i, 0, "bus", 110 - 10 * i) for i in range(8)])
    options = ["--zone", "kerb=0,0,60,0,60,96,0,96", "--movements", "m.csv", "--plot"]
    counts, events = run_count("day/a.jsonl", "day/b.jsonl", *GATE, *TILL, *options)
    assert counts[0][:2] == ["file", "start"]
    assert [row[:5] for row in events if row[1] == "gate"] == [
        ["a.jsonl", "gate", "in", "0", "car"], ["b.jsonl", "gate", "out", "0", "bus"]
    ]  # fmt: skip
    assert [row[:5] for row in read_csv("m.csv")[1:]] == [
        ["a.jsonl", "kerb", "till", "car", "1"], ["b.jsonl", "till", "kerb", "bus", "1"]
    ]  # fmt: skip
    assert "all 2 files\n  gate: 1 in, 1 out, 2 distinct objects\n" in capsys.readouterr().out


def test_ground_points_yield_distances_and_speeds(capsys):
    write_positions("t.jsonl", [(i, 3, "car", 40 + 5 * i) for i in range(21)])
    ground = ["--ground", "0,0=0,0", "100,0=10,0", "--ground", "100,100=10,10; 0,100=0,10"]
    for _ in range(2):  # a second run replaces the first one's output
        assert main(["count", "t.jsonl", *ground, "--per-track", "p.csv"]) == 0
    assert read_csv("p.csv")[1] == ["3", "car", "0", "20", "0.0", "2.0", "10.0", "5.0", "5.0"]
    assert "track 3 (car): 10.0 m at 5.00 m/s (18.0 km/h)" in capsys.readouterr().out


@pytest.mark.parametrize(("anchor", "count"), [("BOTTOM_CENTER", 0), ("centre", 1), ("top", 1)])
def test_the_anchor_option(anchor, count):
    write_positions("t.jsonl", [(0, 0, "car", 100)])
    events = run_count("t.jsonl", "--zone", "a=0,0,200,0,200,50,0,50", "--anchor", anchor)[1]
    assert len(events[1:]) == count


def test_the_video_shows_the_ids_of_the_file(track_directory):
    images = []
    for track_id in "Ann", "Bob":
        write_jsonl("t.jsonl", [(0, track_id, "a", make_box(20, 90))])  # below the caption
        run_count("t.jsonl", "--line", "g=120,0,120,9", "--video", str(track_directory / "a.mp4"))
        images.append(next(iter(open_source("a.counted.mp4"))).rgb().astype(int))
    assert abs(images[0] - images[1]).max() > 100


def test_the_times_of_a_file_override_fps(caplog):
    lines = [dict(frame=f, time=t, id=0, name="a", box=make_box(x, 60)) for f, t, x in
             [(0, 0, 55), (1, 0.1, 65), (2, 5.1, 85)]]  # fmt: skip
    Path("t.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert run_count("t.jsonl", *GATE, "--fps", "25")[1][1][4] == "2.6"
    assert "has its own times" in caplog.text


def test_intervals_at_30_fps_have_no_rounding_remainder():
    boxes = (dict(frame=f, time=round(f / 30, 6), id=0, name="a", box=make_box(100, 60))
             for f in range(30, 90))  # fmt: skip
    Path("t.jsonl").write_text("\n".join(map(json.dumps, boxes)))
    rows = run_count("t.jsonl", *TILL, "--every", "1")[0][1:]
    assert [row[4:8] for row in rows] == [
        ["0", "0", "0", "0.0"], ["1", "0", "1", "1.0"], ["0", "0", "1", "1.0"]
    ]  # fmt: skip


def test_a_track_counts_under_its_most_frequent_name():
    names = ["car", "car", "truck", "car", "truck"]
    write_positions("t.jsonl", [(i, 7, name, 40 + 20 * i) for i, name in enumerate(names)])
    assert [row[3:6] for row in run_count("t.jsonl", *GATE)[0][1:]] == [["car", "1", "0"]]


def test_csv_as_a_spreadsheet_saves_it(track_directory):
    clean = run_count(track_directory / "a.csv", *GATE, *TILL)
    lines = (track_directory / "a.csv").read_text().replace(",", ";").replace(".", ",").splitlines()
    by_id = sorted(lines[1:], key=lambda line: line.split(";")[2], reverse=True)
    Path("b.csv").write_bytes("\r\n".join([lines[0], *by_id, ";;;"]).encode("utf-8-sig"))
    assert run_count("b.csv", *GATE, *TILL) == clean


KITTI = """0 4 Cyclist 0 0 -1 40 10 60 60 1 1 1 1 1 1 1
0 -1 DontCare -1 -1 -10 40 10 60 60 -1 -1 -1 -1 -1 -1 -1
10 4 Cyclist 1 3 -1 90 10 110 60 1 1 1 1 1 1 1
"""
CVAT = """<annotations><track id="4" label="cyclist">
<box frame="0" xtl="40" ytl="10" xbr="60" ybr="60" outside="0"/>
<box frame="10" xtl="90" ytl="10" xbr="110" ybr="60" outside="0"/></track></annotations>"""
MOT = """1,4,40,10,20,50,1,2,1\n11,4,90,10,20,50,1,2,0.5\n1,-1,40,10,20,50,1,1,1
1,5,40,10,20,50,0,1,1\n11,5,90,10,20,50,0,1,1\n"""


@pytest.mark.parametrize("name", ["0000.txt", "a.xml", "cvat.zip", "seq", "results.json"])
def test_other_tools_files(name):
    Path("0000.txt").write_text(KITTI)
    Path("a.xml").write_text(CVAT)
    with zipfile.ZipFile("cvat.zip", "w") as archive:
        archive.writestr("annotations.xml", CVAT)
    Path("seq/gt").mkdir(parents=True)
    Path("seq/gt/gt.txt").write_text(MOT)
    Path("seq/gt/labels.txt").write_text("car\ncyclist\n")
    Path("seq/seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    tao = dict(
        videos=[dict(id=1, name="val/other"), dict(id=2, name="val/road", fps=10)],
        images=[dict(id=i, video_id=2, frame_index=i) for i in (0, 10)],
        categories=[dict(id=3, name="cyclist")],
    )
    results = [dict(image_id=i, track_id=4, category_id=3, bbox=[40 + 5 * i, 10, 20, 50])
               for i in (0, 10)]  # fmt: skip
    Path("tao.json").write_text(json.dumps(tao))
    Path("results.json").write_text(json.dumps(results))
    options = {"results.json": ["--labels", "tao.json", "--sequence", "road"]}.get(name, [])
    options += ["--fps", "10"] * (name in ("a.xml", "cvat.zip"))
    events = run_count(name, *GATE, *options)[1][1:]
    assert events == [["gate", "in", "4", "cyclist", "0.5", "0.5", "", "5", "5"]]


@pytest.mark.parametrize(
    "text",
    [
        "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,frame_number\n"
        "40,10,60,60,2,0.9,1,car,0\n90,10,110,60,2,0.9,1,car,1\n",
        "1,1,40,10,20,50,0\n2,1,90,10,20,50,0\n",
    ],
    ids=["supervision", "scores of 0"],
)
def test_other_csv_files(text):
    Path("t.csv").write_text(text)
    assert run_count("t.csv", *GATE)[0][1][4:6] == ["1", "0"]


def test_the_video_shows_regions_and_running_totals(track_directory):
    run_count(
        track_directory / "a.jsonl", *GATE, "--video", str(track_directory / "a.mp4"), "--plot"
    )
    frames = [frame.rgb().astype(int) for frame in open_source("a.counted.mp4")]
    assert len(frames) == 50
    assert abs(frames[0][85, 75] - get_region_color(0)).max() < 70
    assert (
        abs(frames[0][49, 20] - get_track_color(0)).max() < 70
    )  # the bottom of the red square's box
    changes = [abs(frames[i][:14] - frames[i - 1][:14]).max() > 100 for i in range(1, 50)]
    assert np.flatnonzero(changes).tolist() == [27]  # the caption, as red crosses into frame 28
    assert Image.open("a.counts.png").width > 600


@pytest.mark.parametrize("every", [[], ["--every", "0.5"]])
def test_names_stay_text_in_tables_and_charts(every):
    write_positions("t.jsonl", [(i, "@id", r"_$\frac$ 人", 40 + 20 * i) for i in range(6)])
    regions = ["--line", r"=$\a$=75,96,75,0", *TILL]
    counts, events = run_count("t.jsonl", *regions, *every, "--plot", "p.svg")
    assert counts[1][2] == events[1][0] == r"'=$\a$"
    assert events[1][2] == "'@id"
    assert r"in: _$\frac$ 人" in Path("p.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["t.jsonl", "t.txt"])
def test_an_empty_file_has_no_counts(name, capsys):
    Path(name).touch()
    counts, events = run_count(name, *GATE, *TILL, "--every", "1", "--plot")
    assert len(counts) == len(events) == 1
    assert "no tracks" in capsys.readouterr().out


INVALID_FILES = {
    "twice.txt": "1,1,0,0,9,9\n1,1,5,5,9,9\n",
    "det.txt": "1,-1,0,0,9,9,0.9,-1,-1,-1\n",
    "plain.txt": "1,1,0,0,9,9\n",
    "cut.jsonl": '{"frame": 0, "id": 0, "name": "a", "box": [0, 0, 9, 9]}\n{"frame": 1, "i',
    "xywh.jsonl": '{"frame": 0, "id": 0, "name": "a", "box": [50, 50, 9, 9]}',
    "list.json": "[]",
    "fake.zip": "no archive",
    "clip.mp4": "no video",
    "labels.csv": "1,1,0,0,9,9,1,1,1\n",
    "other.csv": "frame,time,id,name,score,x1,y1,x2,y2,filled\n",
}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("t.jsonl --out c.csv", "needs a --line or a --zone"),
        ("t.jsonl --line a=0,0,9", "expected one NAME="),
        ("t.jsonl --line a=0.5,0,0.5,1", "fractions of the frame"),
        ("t.jsonl --line a=700,0,700,90 --frame-size 640x480", "outside the frame of 640 x 480"),
        ("SIZED --line a=700,0,700,90", "outside the frame"),
        ("SIZED LINE --video small.mp4", "but the tracks are from frames of"),
        ("t.jsonl LINE --video small.mp4", "is 32 x 32, but the boxes reach"),
        ("t.jsonl SIZED LINE --video small.mp4", "one for each file"),
        ("t.jsonl ./t.jsonl LINE", "listed twice"),
        ("t.jsonl --ground 0,0=0,0 --report r.html", "fix no plane"),
        ("plain.txt --ground 0,0=0,0 9,0=1,0 9,9=1,1 0,9=0,1", "pass --fps"),
        ("t.jsonl LINE --movements m.csv", "at least two of --zone"),
        ("t.jsonl LINE --every 0", "at least 0.001"),
        ("t.jsonl LINE --every 0.001", "expected at most 1,000,000"),
        ("t.jsonl LINE --fps -1", "-1"),
        ("t.jsonl LINE --out c.xlsx", "expected a name ending in"),
        ("t.jsonl LINE --out c.mp4", "its video as --video"),
        ("t.jsonl LINE --out c.csv --events ./c.csv", "written twice"),
        ("t.jsonl LINE --out other.csv", "did not write"),
        ("t.jsonl LINE --per-track labels.csv", "did not write"),
        ("other.csv LINE --events other.csv", "is an input"),
        ("missing.jsonl LINE", "does not exist"),
        ("clip.mp4 LINE", "is no track file"),
        ("plain.txt LINE --every 1", "pass --fps"),
        ("twice.txt LINE", "two boxes for track 1"),
        ("det.txt LINE", "detections, not tracks"),
        ("cut.jsonl LINE", "cut.jsonl: line 2"),
        ("xywh.jsonl LINE", "negative width"),
        ("list.json LINE", "--labels"),
        ("fake.zip LINE", "cannot be unzipped"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(arguments, message, track_directory, capsys):
    write_clip(Path("small.mp4"), [np.zeros((32, 32, 3), np.uint8)] * 2)
    arguments = arguments.replace("SIZED", str(track_directory / "a.jsonl"))
    write_positions("t.jsonl", [(0, 0, "a", 40), (10**5, 0, "a", 90)])
    for name, text in INVALID_FILES.items():
        Path(name).write_text(text)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["count", *arguments.replace("LINE", " ".join(GATE)).split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_pytorch_is_not_imported(track_directory):
    arguments = [
        "count",
        str(track_directory / "a.json"),
        *GATE,
        "--video",
        str(track_directory / "a.mp4"),
    ]
    arguments += ["--report", "r.html", "--out", "v.mp4"]
    script = f"""
import sys
from ovtr.cli.main import main
assert main({arguments}) == 0
assert not {{"torch", "mmengine", "mmdet"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
