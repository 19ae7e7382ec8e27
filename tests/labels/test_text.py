import re

import pytest
from label_files import score_files, write_json

from ovtr.errors import InputError
from ovtr.labels.files import read_labels

GROUND_TRUTH = "1,1,10.5,10,20,40,1,1,1\n2,1,12.5,10,20,40,1,1,1\n2,2,80,10,20,40,1,1,1\n"
RESULTS = "1,0,10.5,10,20,40,0.9,-1,-1,-1\n2,7,12.5,10,20,40,0.9,-1,-1,-1\n"


def score_texts(directory, ground_truth=GROUND_TRUTH, results=RESULTS, **options):
    files = (
        write_json(directory / "gt.txt", ground_truth),
        write_json(directory / "out/results.txt", results),
    )
    return score_files(*files, metrics=["TETA", "HOTA"], **options)["all"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", " "),
        lambda text: text.replace(",", ",  "),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + text,
        lambda text: "My tracker\n\n# Frame ID x y w h score\n" + text + "# done\n,,,\n",
        lambda text: re.sub(r"[-\d.]+", lambda number: f"{float(number[0]):.6e}", text),
        lambda text: re.sub(r"[-\d.]+", r'"\g<0>"', text),
        lambda text: re.sub(r"(?m)^(\d),(\d)", r"\1,walker\2", text),
        lambda text: re.sub(r"(?m)^((?:[^,]*,){5}[^,]*),.*", r"\1", text),
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
    ],
)
def test_text_as_other_tools_save_it(tmp_path, save):
    expected = score_texts(tmp_path)
    assert (expected["IDSW"], expected["FN"], expected["FP"]) == (1, 1, 0)
    assert score_texts(tmp_path, ground_truth=save(GROUND_TRUTH)) == expected
    assert score_texts(tmp_path, results=save(RESULTS)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RESULTS + "2,7.0,1,1,5,5,1\n", "line 3 repeats track id 7"),
        (RESULTS + "2,8,nan,1,5,5,1\n", "line 3 has nan in column 3"),
        (RESULTS + "2,8,1,1\n", "line 3 has nothing in column 5"),
        (RESULTS + "2.5,8,1,1,5,5\n", "line 3 has 2.5 in column 1; expected an integer"),
        ("0,8,1,1,5,5\n", "line 1 has frame 0; MOTChallenge counts from 1"),
        ("frame,id,x,y,x2,y2\n" + RESULTS, "line 1 names the columns frame, id, x, y, x2, y2"),
        ("id,frame,x,y,w,h\n" + RESULTS, "line 1 names the columns id, frame"),
        ('{"frame": 0, "id": 1}\n{"frame": 1, "id": 1}\n', "has no row that starts with a frame"),
    ],
)
def test_invalid_rows_are_rejected_with_their_line(tmp_path, text, message):
    for side in ("ground_truth", "results"):
        with pytest.raises(InputError, match=message):
            score_texts(tmp_path, **{side: text})


def test_an_empty_result_file_misses_everything(tmp_path):
    assert score_texts(tmp_path, results="")["FN"] == 3


def test_results_past_the_video_length_are_rejected(tmp_path):
    write_json(tmp_path / "seqinfo.ini", "[Sequence]\nseqLength=2\n")
    with pytest.raises(InputError, match="line 3 is on frame 3 of a video of 2 frames"):
        score_texts(tmp_path, results=RESULTS + "3,8,1,1,5,5\n")


def test_cvats_classes_are_matched_by_name(tmp_path):
    ground_truth = "1,1,0,0,9,9,1,1,1\n1,2,50,0,9,9,1,2,1\n1,3,90,0,9,9,0,2,1\n"
    results = "1,1,0,0,9,9,1,2,1\n1,2,50,0,9,9,1,1,1\n1,3,90,0,9,9,1,1,1\n"
    with pytest.raises(InputError, match=r"line 2 has class 30: name the classes in a labels\.txt"):
        score_texts(tmp_path, ground_truth.replace(",1,2,1\n", ",1,30,1\n", 1), results)
    write_json(tmp_path / "labels.txt", "cat\r\nRed car\r\n")
    with pytest.raises(InputError, match="line 1 needs a category id in column 8"):
        score_texts(tmp_path, ground_truth, "1,1,0,0,9,9,1,-1,-1,-1\n")
    write_json(tmp_path / "out/labels.txt", "red car\ncat\n")
    scores = score_texts(tmp_path, ground_truth, results)
    assert (scores["TETA"], scores["HOTA"], scores["FP"]) == (100, 100, 0)


def format_two_classes(first, second, rest="-1,-1"):
    return f"1,1,0,0,9,9,1,{first},{rest}\n1,2,50,0,9,9,1,{second},{rest}\n"


def test_each_untracked_box_is_a_separate_object(tmp_path):
    rows = "1,{},0,0,9,9,1,1,1\n1,{},50,0,9,9,1,1,1\n2,{},0,0,9,9,1,1,1\n"
    untracked = rows.format(-1, -1, -1)
    assert score_texts(tmp_path, untracked, untracked)["HOTA"] == 100
    assert score_texts(tmp_path, untracked, rows.format(4, 5, 6))["HOTA"] == 100
    assert score_texts(tmp_path, untracked, rows.format(4, 5, 4))["HOTA"] < 100


@pytest.mark.parametrize("rest", ["1", "-1,-1", "0,1"])
def test_classes_without_names_are_never_merged(tmp_path, rest):
    with pytest.raises(InputError, match="line 2 has class 3: name the classes"):
        score_texts(tmp_path, format_two_classes(1, 3, rest))
    write_json(tmp_path / "labels.txt", "person\nbicycle\ncar\n")
    assert (
        score_texts(tmp_path, format_two_classes(1, 3, rest), format_two_classes(1, 3))["ClsA"]
        == 100
    )
    assert (
        score_texts(tmp_path, format_two_classes(1, 3, rest), format_two_classes(3, 1))["ClsA"] == 0
    )


def test_classes_from_0_need_their_names(tmp_path):
    write_json(tmp_path / "labels.txt", "person\ncar\n")
    for unknown in (0, 7):
        with pytest.raises(InputError, match=f"line 1 has class {unknown}, which is no category"):
            score_texts(
                tmp_path, format_two_classes(1, 2), format_two_classes(unknown, unknown + 1)
            )
    write_json(tmp_path / "out/labels.txt", "car\nperson\n")
    for ground_truth in (format_two_classes(1, 2), format_two_classes(0, 1)):
        assert score_texts(tmp_path, ground_truth, format_two_classes(1, 0))["HOTA"] == 100


def test_other_classes_are_not_taken_for_the_only_labeled_one(tmp_path):
    person = "1,1,0,0,9,9,1,1,1\n"
    assert score_texts(tmp_path, person, format_two_classes(1, 3))["FP"] == 0
    assert score_texts(tmp_path, person, format_two_classes(0, 0))["FP"] == 1
    assert (
        score_texts(tmp_path, format_two_classes(4, 7, "12,0"), format_two_classes(4.5, 7.5))[
            "HOTA"
        ]
        == 100
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gt.txt", GROUND_TRUTH + "9999999,1,1,1,5,5,1,1,1\n"),
        ("gt.txt", "9999999 0 Car 0 0 -1 10 20 40 80 1 1 1 1 1 1 1\n"),
        ("seqinfo.ini", "[Sequence]\nseqLength=99999999999999999999\n"),
    ],
)
def test_labels_that_imply_too_many_frames_are_rejected(tmp_path, name, text):
    write_json(tmp_path / "gt.txt", GROUND_TRUTH)
    write_json(tmp_path / name, text)
    with pytest.raises(InputError, match="the limit is 500,000 frames"):
        read_labels(tmp_path / "gt.txt")
