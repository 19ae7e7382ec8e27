import json
import math
import random

import pytest
from label_files import build_perfect_tracks, read_case, score_files, score_results, write_json

from ovtr.errors import InputError

ID_FIELDS = ("id", "image_id", "video_id", "track_id", "category_id")


def convert_ids(ground_truth, results, convert, fields=ID_FIELDS):
    lists = [
        ground_truth[list_name] for list_name in ("videos", "images", "annotations", "categories")
    ]
    for entry in [entry for entries in [*lists, results] for entry in entries]:
        entry.update({key: convert(entry[key]) for key in fields if key in entry})


@pytest.mark.parametrize(
    "change",
    [
        lambda ground_truth, results: convert_ids(ground_truth, results, float),
        lambda ground_truth, results: convert_ids(ground_truth, results, str),
        lambda ground_truth, results: convert_ids(
            dict(ground_truth, annotations=[]), results[::2], lambda i: f"{i}.0"
        ),
        lambda ground_truth, results: convert_ids(
            ground_truth, results, lambda i: f"track-{i}", ["track_id"]
        ),
        lambda ground_truth, results: convert_ids(
            ground_truth, results, lambda i: -1 - i, ["track_id"]
        ),
        lambda ground_truth, results: convert_ids(
            ground_truth, results, lambda i: 2**62 + i, ["track_id"]
        ),
        lambda ground_truth, results: [r.update(instance_id=r.pop("track_id")) for r in results],
        lambda ground_truth, results: [r.update(bbox=list(map(str, r["bbox"]))) for r in results],
        lambda ground_truth, results: [
            random.Random(0).shuffle(ground_truth[k]) for k in ("categories", "images")
        ],
        lambda ground_truth, results: [
            video.update(name="a/b") for video in ground_truth["videos"]
        ],
    ],
)
def test_equivalent_id_types_score_equally(tmp_path, change):
    ground_truth, results = read_case()
    expected = score_results(tmp_path, ground_truth, results)["all"]
    change(ground_truth, results)
    assert score_results(tmp_path, ground_truth, results)["all"] == pytest.approx(
        expected, abs=1e-10
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    for name, content in zip(("gt", "pred"), read_case("01_perfect"), strict=True):
        (tmp_path / name).write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    assert score_files(tmp_path / "gt", tmp_path / "pred")["all"]["TETA"] == 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t, r: r.insert(3, r[0]),
            r"record 4 repeats track id \d+ in image 100 \(frame_index 0",
        ),
        (
            lambda t, r: t["annotations"].insert(1, t["annotations"][0]),
            "annotation 2 repeats track",
        ),
        (lambda t, r: r[2].update(image_id=5), "record 3 is on image 5, which the labels lack"),
        (lambda t, r: r[2].update(video_id=77), "record 3 has video_id 77, but is on image"),
        (lambda t, r: r[1].update(bbox=[0, math.nan, 1, 1]), "record 2 has a NaN or infinite box"),
        (lambda t, r: r[1].update(score=math.inf), "record 2 has a NaN or infinite box or score"),
        (lambda t, r: r[1].update(bbox=[0, None, 1, 1]), r"got `null` - at `\$\[1\].bbox\[1\]`"),
        (lambda t, r: r[1].update(bbox=[0, 1, 1]), r"length 4 - at `\$\[1\].bbox`"),
        (lambda t, r: r[1].update(category_id=10**30), r"\$\[1\].category_id"),
        (lambda t, r: r[1].pop("track_id"), "record 2 has no track_id"),
        (lambda t, r: r[1].pop("category_id"), "record 2 has neither a category_id nor a name"),
        (lambda t, r: t["images"].append(t["images"][0]), "2 images have the id 100"),
        (lambda t, r: t["categories"].append(t["categories"][0]), "2 categories have the id"),
        (lambda t, r: t["images"][0].update(video_id=9), "image 100 is of the unknown video 9"),
        (lambda t, r: t.pop("categories"), "missing required field `categories`"),
        (lambda t, r: t.pop("annotations"), "has no labeled box"),
    ],
)
def test_invalid_records_are_rejected_with_their_location(tmp_path, change, message):
    ground_truth, results = read_case("01_perfect")
    change(ground_truth, results)
    with pytest.raises(InputError, match=message):
        score_results(tmp_path, ground_truth, results)


def test_two_categories_of_one_name_are_both_scored(tmp_path):
    categories = [dict(id=1, name="bat"), dict(id=2, name="bat")]
    scores = score_results(tmp_path, *build_perfect_tracks(categories, [(1, [1]), (2, [5])]))
    assert {name: class_scores["ClsA"] for name, class_scores in scores["per_class"].items()} == {
        "bat #1": 100, "bat #2": 0,
    }  # fmt: skip


def test_a_whole_document_is_joined_by_names_and_frames(tmp_path):
    ground_truth, results = read_case()
    expected = score_results(tmp_path, ground_truth, results)
    document = json.loads(json.dumps(dict(ground_truth, annotations=results)))
    ids = [category["id"] for category in document["categories"]]
    swapped = dict(zip(ids, reversed(ids), strict=True))
    for category in document["categories"]:
        category["id"] = swapped[category["id"]]
    for image in document["images"]:
        image["id"] += 1
    for video in document["videos"]:
        video["name"] = video["name"].rpartition("/")[2] + ".mp4"
    for box in document["annotations"]:
        box.update(image_id=box["image_id"] + 1, category_id=swapped.get(box["category_id"], 2000))
    assert score_results(tmp_path, ground_truth, document) == expected
    document["videos"][0]["name"] = "holiday"
    with pytest.raises(InputError, match="results for holiday, but the labels have no such videos"):
        score_results(tmp_path, ground_truth, document)


def test_truncated_file_is_named(tmp_path):
    ground_truth, results = read_case("01_perfect")
    truncated = write_json(tmp_path / "pred.json", json.dumps(results)[:-30])
    with pytest.raises(InputError, match=r"pred.json is not valid JSON: .* line 1 column"):
        score_files(write_json(tmp_path / "gt.json", ground_truth), truncated)
