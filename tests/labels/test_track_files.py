"""Track files: the video's metadata, ids, other tools' formats, and rewriting without a video."""

import json
import shutil
import zipfile
from datetime import UTC, datetime
from fractions import Fraction

import numpy as np
import pytest

from ovtr.errors import InputError
from ovtr.labels import cvat_archive
from ovtr.labels.masks import encode_mask
from ovtr.labels.track_files import TRACK_FORMATS, read_track_file, read_tracks, write_track_file
from ovtr.labels.video_metadata import get_sidecar_path, read_sidecar
from ovtr.structures.tracks import Tracks
from ovtr.video.source import Source

LINE_SUFFIXES = [".jsonl", ".csv", ".txt"]
VARIABLE_TIMES = [0, 0.1, 0.2, 0.3, 1.3, 2.3, 2.5, 2.7]
CSV_HEADER = "frame,time,id,name,score,x1,y1,x2,y2,filled\n"


def make_tracks(frame, time, count=1, left=0, **fields):
    boxes = np.array([[left + 10 * frame, 20, left + 10 * frame + 30, 60.5]] * count).reshape(-1, 4)
    return Tracks(
        frame, time, np.arange(count), boxes, np.full(count, 0.5), ["cat"] * count, **fields
    )


def open_writer(path, timed=True, fps=4):
    source = Source("clip.mp4")
    source.fps, source.size, source.is_timed = Fraction(fps), (640, 270), timed
    path.parent.mkdir(exist_ok=True)
    return TRACK_FORMATS[path.suffix](path, source)


def write_run(path, times=VARIABLE_TIMES, is_complete=True, first_frame=0, left=0, **options):
    """Write a run that has boxes in its second and third frames only."""
    writer = open_writer(path, **options)
    for index, time in enumerate(times):
        writer.write(None, make_tracks(first_frame + index, time, int(index in (1, 2)), left))
    writer.is_complete = is_complete
    writer.close()
    return path


def write_text(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("suffix", TRACK_FORMATS)
def test_moved_file_gives_length_size_and_true_times(tmp_path, suffix, caplog):
    write_run(tmp_path / "a" / f"t{suffix}")
    (tmp_path / "b").mkdir()
    for file in (tmp_path / "a").glob("[!.]*"):
        shutil.move(file, tmp_path / "b")
    table = read_tracks(tmp_path / "b" / f"t{suffix}")
    assert (table.frame_size, table.is_complete) == ((640, 270), True)
    assert (table.timeline.length, table.timeline.is_length_known) == (8, True)
    assert table.timeline.get_times(range(9)).tolist() == [*VARIABLE_TIMES, 2.9]
    assert not caplog.text


@pytest.mark.parametrize("suffix", TRACK_FORMATS)
def test_fps_replaces_assumed_times_only(tmp_path, suffix):
    times = [index / 30 for index in range(10)]
    assumed = write_run(tmp_path / f"a{suffix}", times, timed=False, fps=30)
    assert read_tracks(assumed).timeline.fps is None
    assert read_tracks(assumed, fps=1).timeline.get_times(10) == 10
    true = write_run(tmp_path / f"b{suffix}", times, fps=30)
    assert read_tracks(true, fps=1).timeline.get_times(9) == 0.3


@pytest.mark.parametrize("suffix", TRACK_FORMATS)
def test_stopped_run_and_late_start_are_recorded(tmp_path, suffix):
    path = write_run(tmp_path / f"t{suffix}", [5, 5.5, 6, 6.5], is_complete=False, first_frame=10)
    stored = read_track_file(path)
    assert not stored.is_complete
    assert [(t.frame, t.time) for t in stored.iter_frames()] == [
        (10, 5),
        (11, 5.5),
        (12, 6),
        (13, 6.5),
    ]


@pytest.mark.parametrize("suffix", [*LINE_SUFFIXES, ".json"])
def test_killed_run_is_recognized(tmp_path, suffix):
    writer = open_writer(tmp_path / "running" / f"t{suffix}")
    for frame in range(3):
        writer.write(None, make_tracks(frame, frame / 4))
    path = shutil.copytree(tmp_path / "running", tmp_path / "killed") / f"t{suffix}"
    writer.close()
    if suffix == ".json":
        with pytest.raises(InputError, match="killed run"):
            read_tracks(path)
        return
    table = read_tracks(path)
    assert (table.is_complete, table.timeline.is_length_known) == (False, False)
    assert (table.frame_size, table.timeline.get_times(3)) == ((640, 270), 0.75)


@pytest.mark.parametrize("suffix", LINE_SUFFIXES)
def test_sidecar_applies_to_an_edited_file_but_not_to_another(tmp_path, suffix, caplog):
    path = write_run(tmp_path / f"t{suffix}")
    write_text(path, "\r\n".join(path.read_text().replace("cat", "dog").splitlines()[:-1]))
    assert read_tracks(path).timeline.length == 8 and not caplog.text
    shutil.copy(write_run(tmp_path / f"other{suffix}", left=100), path)
    table = read_tracks(path)
    assert (table.timeline.length, table.frame_size) == (3, None)
    assert "does not describe" in caplog.text


def test_file_without_readable_sidecar_opens(tmp_path, caplog):
    path = write_run(tmp_path / "t.csv", [index / 30 for index in range(5)], fps=30)
    write_text(get_sidecar_path(path), '{"name": ')
    assert read_tracks(path).timeline.fps == pytest.approx(30, rel=1e-4)
    assert "damaged" in caplog.text
    get_sidecar_path(path).unlink()
    timeline = read_tracks(path, fps=1).timeline
    assert (timeline.length, timeline.is_length_known, timeline.get_times(3)) == (3, False, 3)


def test_sidecar_size_is_constant_at_a_constant_frame_rate(tmp_path):
    writer = open_writer(tmp_path / "t.txt")
    for frame in range(3000):
        writer.write(None, make_tracks(frame, frame * 1001 / 30000))
    writer.close()
    metadata = read_sidecar(writer.path)
    assert metadata.times == [(0, 0), (3000, 100.1)]
    assert 32 <= len(metadata.sample_boxes) <= 64


@pytest.mark.parametrize("suffix", TRACK_FORMATS)
def test_rewriting_preserves_the_file(tmp_path, suffix):
    stored = read_track_file(write_run(tmp_path / f"a{suffix}"))
    write_track_file(tmp_path / "out" / f"b{suffix}", stored.iter_frames(), stored)
    copy = read_track_file(tmp_path / "out" / f"b{suffix}")
    assert (copy.ids.tolist(), copy.names) == (stored.ids.tolist(), stored.names)
    assert (copy.boxes.tolist(), copy.frame_size) == (stored.boxes.tolist(), (640, 270))
    assert copy.timeline.get_times(range(9)).tolist() == [*VARIABLE_TIMES, 2.9]
    assert len(list((tmp_path / "out").iterdir())) == 1 + (suffix in LINE_SUFFIXES)


def test_conversion_preserves_masks_scores_flags_and_other_names(tmp_path):
    rle, writer = encode_mask(np.tri(270, 640, dtype=bool)), open_writer(tmp_path / "a.jsonl")
    writer.write(None, make_tracks(0, 0.0, rles=[rle], other_names=[{"lynx": 0.25}]))
    writer.write(None, make_tracks(1, 0.25, rles=[rle], filled=True))
    writer.close()
    for source, target in [("a.jsonl", "b.json"), ("b.json", "c.jsonl")]:
        stored = read_track_file(tmp_path / source)
        write_track_file(tmp_path / target, stored.iter_frames(), stored)
    assert (tmp_path / "c.jsonl").read_text() == writer.path.read_text()


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json"])
def test_text_ids_survive_rewriting(tmp_path, suffix):
    rows = "0,0,Ann,cat,1,0,0,9,9,0\n0,0,0,cat,1,20,0,29,9,0\n"
    stored = read_track_file(write_text(tmp_path / "a.csv", CSV_HEADER + rows))
    assert (stored.ids.tolist(), stored.source_ids) == ([1, 0], {1: "Ann"})
    write_track_file(tmp_path / f"b{suffix}", stored.iter_frames(), stored)
    table = read_tracks(tmp_path / f"b{suffix}")
    assert (table.ids, table.timeline.is_length_known) == ([0, "Ann"], False)


@pytest.mark.parametrize("suffix", TRACK_FORMATS)
def test_id_minus_one_is_no_track(tmp_path, suffix):
    lines = (
        json.dumps(dict(frame=0, id=id_, name="cat", box=[x, 0, x + 9, 9]))
        for id_, x in [(-1, 0), (None, 20), (4, 40)]
    )
    stored = read_track_file(write_text(tmp_path / "a.jsonl", "\n".join(lines)))
    write_track_file(tmp_path / f"b{suffix}", stored.iter_frames(untracked=True), stored)
    assert read_track_file(tmp_path / f"b{suffix}").ids.tolist()[:2] == [-1, -1]
    assert read_tracks(tmp_path / f"b{suffix}").boxes.tolist() == [[40, 0, 49, 9]]


@pytest.mark.parametrize(
    ("frame", "left", "expected_ids"), [(1, 5, [1, 1]), (300, 500, [1, 1]), (2, 5, [1])]
)
def test_id_in_two_classes_is_two_tracks_unless_its_class_flickers(
    tmp_path, frame, left, expected_ids
):
    text = f"1,1,0,0,40,80,0.9,1,-1,-1\n{frame},1,{left},0,40,80,0.9,2,-1,-1\n"
    assert read_tracks(write_text(tmp_path / "t.txt", text)).ids == expected_ids


def test_supervision_csv_is_read(tmp_path):
    import supervision

    with supervision.CSVSink(str(tmp_path / "t.csv")) as sink:
        for frame in (3, 4):
            sink.append(make_tracks(frame, 0.0).to_supervision(), dict(frame_number=frame))
    table = read_tracks(tmp_path / "t.csv")
    assert (table.frames.tolist(), table.ids, table.names) == ([3, 4], [0], ["cat"])
    assert table.boxes[0].tolist() == [30, 20, 60, 60.5]
    with supervision.CSVSink(str(tmp_path / "t.csv")) as sink:
        sink.append(make_tracks(0, 0.0).to_supervision())
    with pytest.raises(InputError, match="no frame column"):
        read_tracks(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("scores", "expected_count"), [("000", 3), (["0", ".4", "1"], 3), ("011", 2)]
)
def test_zero_in_column_7_is_an_ignore_flag_only_in_labels(tmp_path, scores, expected_count):
    text = "".join(f"{frame},1,0,0,9,9,{score}\n" for frame, score in enumerate(scores, 1))
    assert len(read_tracks(write_text(tmp_path / "t.txt", text)).frames) == expected_count


def test_oversized_track_files_are_rejected(tmp_path, monkeypatch):
    box = '<box frame="{}" xtl="1" ytl="1" xbr="9" ybr="9"/>'
    for track_count, last_frame in [(1, 2 * 10**9), (5, 400_000)]:
        track = f'<track id="0" label="car">{box.format(0)}{box.format(last_frame)}</track>'
        path = write_text(tmp_path / "a.xml", f"<annotations>{track * track_count}</annotations>")
        with pytest.raises(InputError, match="the limit is"):
            read_tracks(path)
    stored = read_track_file(write_text(tmp_path / "t.txt", "999999999,1,0,0,9,9\n"))
    with pytest.raises(InputError, match="the limit is"):
        next(stored.iter_frames())
    monkeypatch.setattr(cvat_archive, "MAX_EXTRACTED_BYTES", 100)
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("gt/gt.txt", "\n" * 101)
    with pytest.raises(InputError, match="unzips to 101 bytes"):
        read_tracks(tmp_path / "t.zip")


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_clock_times_of_a_live_input_are_written_and_survive_rewriting(tmp_path, suffix):
    source = Source("clip.mp4")
    source.fps, source.size, source.is_live = Fraction(4), (640, 270), True
    source.get_clock_time = lambda time: datetime.fromtimestamp(86400 + time, UTC)
    writer = TRACK_FORMATS[suffix](tmp_path / f"a{suffix}", source)
    for frame in range(2):
        writer.write(None, make_tracks(frame, frame / 4))
    writer.close()
    stored = read_track_file(writer.path)
    assert stored.clock_times[1] == "1970-01-02T00:00:00.250+00:00"
    write_track_file(tmp_path / f"b{suffix}", stored.iter_frames(), stored)
    assert (tmp_path / f"b{suffix}").read_text() == writer.path.read_text()


def test_csv_names_are_optional_and_unicode_normalized(tmp_path):
    path = write_text(tmp_path / "t.csv", "Frame,Track ID,x1,y1,x2,y2\n0,1,5,5,9,9\n")
    table = read_tracks(path)
    assert (table.names, table.boxes.tolist()) == (["object"], [[5, 5, 9, 9]])
    write_text(path, CSV_HEADER + "0,0,1,caf\u00e9,1,0,0,9,9,0\n0,0,2,cafe\u0301,1,0,0,9,9,0\n")
    assert read_tracks(path).names == ["caf\u00e9"]
