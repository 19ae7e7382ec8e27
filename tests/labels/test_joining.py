"""Results that are joined to the labels by video and frame."""

import json

import pytest
from label_files import score_files, write_json

from ovtr.errors import InputError
from ovtr.labels.track_files import read_track_file

NAME = '=cat; "big", red'
CSV_NAME = '''"'=cat; ""big"", red"'''
FRAMES = range(4)


def build_document(first=0, key="frame_index", frames=FRAMES, **video):
    return dict(
        videos=[dict(id=1, name="walk", **video)],
        images=[dict(id=i, video_id=1, **{key: first + i}) for i in frames],
        categories=[dict(id=1, name=NAME)],
        annotations=[
            dict(image_id=i, track_id=3, category_id=1, bbox=[30.5 * i, 0, 40, 80]) for i in frames
        ],
    )


def format_json_lines(first=0):
    boxes = ([30.5 * i, 0, 30.5 * i + 40, 80] for i in FRAMES)
    lines = (dict(frame=i, id=0, name=NAME, box=box) for i, box in enumerate(boxes, first))
    return "".join(json.dumps(line) + "\n" for line in lines)


def format_csv(delimiter=",", point="."):
    rows = [["frame", "time", "id", "name", "score", "x1", "y1", "x2", "y2", "filled"]]
    rows += [[i, i / 8, 0, CSV_NAME, 0.5, 30.5 * i, 0, 30.5 * i + 40, 80, i % 2] for i in FRAMES]
    return "".join(delimiter.join(map(str, row)).replace(".", point) + "\n" for row in rows)


def compute_teta(directory, ground_truth, results, name="results/walk.json"):
    files = (
        write_json(directory / "gt.json", ground_truth),
        write_json(directory / name, results).parent,
    )
    return score_files(*files, text_encoder=None)["all"]["TETA"]


@pytest.mark.parametrize("first", [0, 1])
def test_frame_id_may_count_from_0_or_1(tmp_path, first):
    assert compute_teta(tmp_path, build_document(first, "frame_id"), build_document()) == 100
    assert compute_teta(tmp_path, build_document(), build_document(first, "frame_id")) == 100


def test_labels_may_start_at_the_second_frame(tmp_path):
    assert compute_teta(tmp_path, build_document(frames=range(1, 4)), build_document()) == 100


@pytest.mark.parametrize(
    ("ground_truth", "results", "name", "message"),
    [
        (build_document(1), build_document(), "walk.json", "frames 0 to 3 in .*, but 1 to 4 in"),
        (build_document(), build_document(1), "walk.json", "frames 1 to 4 in .*, but 0 to 3 in"),
        (
            build_document(1, length=4),
            format_json_lines(),
            "walk.jsonl",
            "4 frames, and frame_index 1 to 4",
        ),
        (build_document(1), format_json_lines(), "walk.jsonl", "one frame early"),
        (build_document(), format_json_lines(1), "walk.jsonl", "one frame late"),
        (build_document(), "1,1,30.5,0,40,80\n2,1,61,0,40,80\n", "walk.txt", "one frame early"),
        (
            build_document(width=8, height=6),
            build_document(width=4, height=3),
            "walk.json",
            "is 4 x 3 pixels",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_other_numbering_or_size_is_rejected(tmp_path, ground_truth, results, name, message):
    with pytest.raises(InputError, match=message):
        compute_teta(tmp_path, ground_truth, results, f"results/{name}")


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("jsonl", format_json_lines()),
        ("jsonl", "\ufeff" + format_json_lines().replace("\n", "\r\n\r\n")),
        ("csv", format_csv()),
        ("csv", "\ufeffMy tracks\r\n" + format_csv(";", ",").replace("\n", "\r\n") + ";;;\r\n"),
        ("tsv", format_csv("\t")),
    ],
    ids=range(5),
)
def test_track_files_are_scored(tmp_path, suffix, text):
    assert compute_teta(tmp_path, build_document(), text, f"results/walk.{suffix}") == 100
    assert set(read_track_file(tmp_path / f"results/walk.{suffix}").names) == {NAME}


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("jsonl", format_json_lines()[:-9], "line 4 is not a line of `ovtr track`"),
        ("jsonl", format_json_lines(-1), "line 1 has frame -1"),
        ("csv", format_csv()[:-9], "line 5 has nothing in column 9"),
        ("csv", format_csv(",", ","), "line 2 has more cells than the header"),
    ],
    ids=range(4),
)
def test_damaged_track_file_is_rejected_with_its_line(tmp_path, suffix, text, message):
    with pytest.raises(InputError, match=message):
        compute_teta(tmp_path, build_document(), text, f"results/walk.{suffix}")
