import numpy as np
import pytest
from label_files import read_case, score_results

from ovtr.errors import InputError


def build_lvis_labels():
    lists = dict(neg_category_ids=[], not_exhaustive_category_ids=[])
    return dict(
        categories=[dict(id=1, name="dog", frequency="f"), dict(id=2, name="yak", frequency="r")],
        images=[dict(id=i, coco_url=f"http://host/val2017/{i}.jpg", **lists) for i in (7, 9)],
        annotations=[
            dict(id=1, image_id=7, category_id=1, bbox=[0, 0, 100, 100], area=10000),
            dict(id=2, image_id=9, category_id=2, bbox=[0, 0, 100, 100], area=10000),
        ],
    )


def test_ap_of_detections_without_track_ids(tmp_path):
    results = [
        dict(image_id=7, category_id=1, bbox=[0, 0, 100, 100], score=0.5),
        dict(image_id=9, category_id=1, bbox=[0, 0, 100, 100], score=0.9),  # not known to be false
        dict(image_id=9, category_id=2, bbox=[0, 0, 100, 72], score=0.9),  # passes 5 of 10 IoUs
    ]
    scores = score_results(tmp_path, build_lvis_labels(), results, metrics=["AP"])["all"]
    assert scores == pytest.approx(dict(AP=75, AP50=100, AP75=50, APl=75, APr=50, APf=100))
    assert not hasattr(np, "float")


def test_empty_results_score_0(tmp_path):
    assert score_results(tmp_path, build_lvis_labels(), [], metrics=["AP"])["all"]["AP"] == 0


def test_labels_without_lvis_fields_raise(tmp_path):
    with pytest.raises(InputError, match="images without neg_category_ids"):
        score_results(tmp_path, *read_case("01_perfect"), metrics=["AP"])
