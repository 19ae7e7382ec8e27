import json

import numpy as np
import pytest
from label_files import read_case, score_files, score_results, select_videos, write_json
from pycocotools import mask as coco

from ovtr.errors import InputError
from ovtr.labels.masks import encode_mask, to_rle

BY_MASKS = dict(metrics=["TETA", "HOTA"], masks=True)
SIZE = 40, 60


def make_rectangle(x, y, width, height, size=SIZE):
    pixels = np.zeros(size, bool)
    pixels[y : y + height, x : x + width] = True
    return pixels


def build_labels(*masks):
    box = dict(image_id=1, category_id=1, bbox=[0, 0, 20, 20])
    return dict(
        videos=[dict(id=1, name="clip", height=SIZE[0], width=SIZE[1])],
        images=[dict(id=1, video_id=1, frame_index=0)],
        categories=[dict(id=1, name="cat")],
        annotations=[dict(box, track_id=i, segmentation=mask) for i, mask in enumerate(masks)],
    )


def test_rectangular_masks_score_as_their_boxes(tmp_path):
    gt, results = read_case()
    gt, results = select_videos(gt, results, {video["id"] for video in gt["videos"][:3]})
    for entry in gt["videos"] + gt["images"]:
        entry.update(width=500, height=500)
    for record in gt["annotations"] + results:
        record["bbox"] = [max(1, round(value / 8)) for value in record["bbox"]]
        record["segmentation"] = encode_mask(make_rectangle(*record["bbox"], (500, 500)))
    by_boxes = score_results(tmp_path, gt, results, metrics=["TETA", "HOTA"])["all"]
    by_masks = score_results(tmp_path, gt, results, **BY_MASKS)["all"]
    assert 20 < by_masks.pop("MaskIoU") < 95 and by_masks == pytest.approx(by_boxes)


def test_masks_differ_where_boxes_agree(tmp_path):
    square = make_rectangle(0, 0, 20, 20)
    upper = np.triu(square)
    gt, results = (
        build_labels(encode_mask(upper)),
        build_labels(encode_mask(square & ~np.triu(square, 1))),
    )
    assert score_results(tmp_path, gt, results, metrics=["HOTA"])["all"]["HOTA"] == 100
    scores = score_results(tmp_path, gt, results, **BY_MASKS)["all"]
    assert scores["MaskIoU"] == pytest.approx(100 * 20 / 400) and scores["FN"] == 1


def test_missed_mask_scores_0_and_matching_is_one_to_one(tmp_path):
    masks = (encode_mask(make_rectangle(x, 0, 20, 20)) for x in (0, 5, 40))
    line = dict(
        frame=0, id=0, name="cat", box=[0, 0, 1, 1], mask=encode_mask(make_rectangle(0, 0, 20, 10))
    )
    files = (
        write_json(tmp_path / "gt.json", build_labels(*masks)),
        write_json(tmp_path / "a.jsonl", json.dumps(line)),
    )
    assert score_files(*files, masks=True)["per_video"]["clip"]["MaskIoU"] == pytest.approx(50 / 3)


def test_every_encoding_gives_the_same_mask_and_needs_no_box(tmp_path):
    polygon, runs = [[1, 0, 3, 0, 3, 40, 1, 40]], dict(size=SIZE, counts=[40, 80, 2280])
    results = [dict(image_id=1, track_id=0, category_id=1, segmentation=runs)]
    for mask in (polygon, encode_mask(make_rectangle(1, 0, 2, 40))):
        assert (
            score_results(tmp_path, build_labels(mask), results, masks=True)["all"]["MaskIoU"]
            == 100
        )


def test_labels_without_a_mask_are_ignored(tmp_path, caplog):
    distant_mask = encode_mask(make_rectangle(40, 0, 9, 9))
    gt, results = (
        build_labels(distant_mask, None),
        build_labels(distant_mask, encode_mask(make_rectangle(0, 0, 20, 20))),
    )
    for content in (gt, results):
        content["videos"].append(dict(id=2, name="boxes only"))
        content["images"].append(dict(id=2, video_id=2, frame_index=0))
        content["annotations"].append(dict(image_id=2, track_id=5, category_id=1, bbox=[1] * 4))
    assert score_results(tmp_path, gt, results, **BY_MASKS)["all"]["HOTA"] == 100
    assert "no masks in 1 videos" in caplog.text


@pytest.mark.parametrize(
    ("gt_mask", "pred_mask", "message"),
    [
        (None, [[0, 0, 9, 0, 9, 9]], "gt.json has no masks"),
        ([[0, 0, 9, 0, 9, 9]], None, "the results have no masks"),
        ([[0, 0, 9, 0, 9, 9]], dict(size=SIZE, counts="0`1"), "runs do not fill its size"),
        ([[0, 0, 9, 0, 9, 9]], dict(size=SIZE, counts="é"), "no compressed RLE"),
        ([[0, 0, 9, 0, 9, 9]], dict(size=[2, 3], counts=[1, 5]), "3 x 2 pixels, and the frame 60"),
    ],
)
def test_missing_and_corrupt_masks_raise(tmp_path, gt_mask, pred_mask, message):
    with pytest.raises(InputError, match=message):
        score_results(
            tmp_path, build_labels(gt_mask), build_labels(pred_mask)["annotations"], masks=True
        )


def test_pycocotools_encodings_pass_validation():
    rng = np.random.default_rng(0)
    for fill_ratio in (0, 1e-4, 0.02, 0.5, 0.999, 1):
        pixels = rng.random((301, 257)) < fill_ratio
        assert coco.area(to_rle(encode_mask(pixels), 301, 257)) == pixels.sum()
