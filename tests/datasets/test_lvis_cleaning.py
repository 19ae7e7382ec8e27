import json

import numpy as np
import pytest

from ovtr.cli.main import main
from ovtr.datasets.images.lvis_cleaning import LVIS_NAMES, find_duplicates
from ovtr.models.text.class_names import get_lvis_classes
from ovtr.structures.vocabulary import clean_name


def write_coco(path, categories, images, boxes):
    annotations = [
        dict(image_id=i, category_id=c, bbox=box, segmentation=[]) for i, c, box in boxes
    ]
    path.write_text(json.dumps(dict(categories=categories, images=images, annotations=annotations)))
    return str(path)


def test_coco_boxes_join_the_base_classes_of_lvis(tmp_path):
    left_box, right_box, lower_box = [0, 0, 20, 20], [50, 0, 20, 20], [0, 50, 20, 20]
    category_rows = [(1, "sofa", "f"), (2, "dog", "c"), (3, "yak", "r")]
    lvis = write_coco(
        tmp_path / "lvis.json",
        [dict(id=id_, name=name, frequency=frequency) for id_, name, frequency in category_rows],
        [dict(id=i, coco_url=f"http://x/train2017/{i}.jpg", neg_category_ids=[2]) for i in (1, 2)],
        [(1, 1, left_box), (1, 3, lower_box), (2, 3, left_box)],
    )
    coco = write_coco(
        tmp_path / "coco.json",
        [dict(id=7, name="couch"), dict(id=8, name="dog"), dict(id=9, name="hot dog")],
        [dict(id=1), dict(id=3)],
        [
            (1, 7, [1, 0, 20, 20]),
            (1, 7, right_box),
            (1, 8, lower_box),
            (1, 9, lower_box),
            (3, 7, left_box),
        ],
    )
    output_path = tmp_path / "out.json"
    assert main(["prepare", "lvis", lvis, "--coco", coco, "--out", str(output_path)]) == 0
    content = json.loads(output_path.read_text())
    assert [(a["category_id"], a["bbox"]) for a in content["annotations"]] == [
        (1, left_box),
        (1, right_box),
    ]
    assert [image["file_name"] for image in content["images"]] == ["train2017/1.jpg"]
    assert [category["frequency"] for category in content["categories"]] == ["f", "c", "r"]
    assert main(["prepare", "lvis", lvis, "--out", lvis]) == 1


@pytest.mark.parametrize(
    ("shift", "labels", "expected_mask"),
    [
        (20, [0, 0], [True, False]),  # IoU 0.67: the earlier is removed
        (30, [0, 0], [False, False]),  # IoU 0.54
        (20, [0, 1], [False, False]),
        (10, [0, 1], [False, True]),  # IoU 0.82: the more frequent class is removed
        (10, [1, 0], [True, False]),
    ],
)
def test_duplicates_depend_on_iou_and_class_frequency(shift, labels, expected_mask):
    boxes = np.array([[0, 0, 100, 100], [shift, 0, 100 + shift, 100]], np.float32)
    assert find_duplicates(boxes, np.array(labels), np.array([5, 50])).tolist() == expected_mask


def test_coco_names_map_to_the_synsets_that_lvis_assigns(shared):
    vocab = shared / "data/vocab"
    content = json.loads((vocab / "lvis_v1_categories.json").read_text())
    categories = content["categories"] if isinstance(content, dict) else content
    synsets = {clean_name(category["name"]): category["synset"] for category in categories}
    for name, entry in json.loads((vocab / "coco_to_synset.json").read_text()).items():
        expected = None if name == "hot dog" else entry["synset"]
        assert synsets.get(LVIS_NAMES.get(name, name)) == expected
    assert set(LVIS_NAMES.values()) <= set(map(clean_name, get_lvis_classes()))
