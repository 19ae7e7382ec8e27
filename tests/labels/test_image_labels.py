"""Labeled still images: YOLO and COCO, in the layout of each tool's export."""

from pathlib import Path

import pytest
from label_files import write_json
from PIL import ExifTags, Image

from ovtr.errors import InputError
from ovtr.labels.files import read_labels

BOX = "1 0.5 0.25 0.2 0.3\n"
NAMES = "names: [cat, no]\n"
YOLO_LAYOUTS = {
    "ultralytics": (
        "images/train/a.jpg", "labels/train/a.txt",
        {"data.yaml": "path: /gone\ntrain: images/train\nval: images\nnames:\n 0: cat\n 1: no"},
    ),
    "roboflow": (
        "train/images/a.jpg", "train/labels/a.txt",
        {"data.yaml": f"train: ../train/images\n{NAMES}"},
    ),
    "cvat": (
        "images/train/a.png", "labels/train/a.txt",
        {"data.yaml": f"path: .\ntrain: train.txt\n{NAMES}",
         "train.txt": "data/images/train/a.png"},
    ),
    "darknet": (
        "obj_train_data/a.PNG", "obj_train_data/a.txt",
        {"obj.names": "\ufeffcat\r\nno\r\n", "train.txt": "data/obj_train_data/a.PNG"},
    ),
    "label studio": ("images/a.jpg", "labels/a.txt", {"classes.txt": "cat\nno"}),
    "labelimg": ("images/a.jpg", "labels/a.txt", {"labels/classes.txt": "cat\nno"}),
    "other name": ("images/a.jpg", "labels/a.txt", {"pets.yaml": f"train: [images]\n{NAMES}"}),
}  # fmt: skip


def save_image(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100)).save(path, **options)
    return path


def write_yolo(directory, rows=BOX, layout="ultralytics"):
    image_path, label_file, others = YOLO_LAYOUTS[layout]
    for name, text in (others | {label_file: rows}).items():
        write_json(directory / name, text)
    return save_image(directory / image_path)


@pytest.mark.parametrize("layout", YOLO_LAYOUTS)
def test_yolo_layouts(tmp_path, layout, caplog):
    image_path = write_yolo(tmp_path, layout=layout)
    labels = read_labels(tmp_path)
    assert [image.file_name for image in labels.images] == [str(image_path)]
    assert {c.id: c.name for c in labels.categories} == {0: "cat", 1: "no"}
    assert labels.ground_truth.xywh.tolist() == [[80, 10, 40, 30]] and not caplog.text
    assert labels.ground_truth.categories.tolist() == [1]


@pytest.mark.parametrize(
    "row", ["1 0.5 0.25 0.2 0.3 7", "1 0.4 0.1 0.6 0.1 0.5 0.4", "1 0.4 0.1 0.6 0.1 0.5 0.4 0.93"]
)
def test_yolo_rows_with_polygons_ids_and_scores(tmp_path, row):
    write_yolo(tmp_path, row)
    assert read_labels(tmp_path / "data.yaml").ground_truth.xywh.tolist() == [[80, 10, 40, 30]]


def test_yolo_keypoints_orphan_labels_and_rotated_images(tmp_path, caplog):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image(write_yolo(tmp_path, BOX.strip() + " 0.9 0.9 2 0.1 0.1 2"), exif=exif)
    save_image(tmp_path / "images/train/empty.jpg")
    write_json(tmp_path / "labels/train/lost.txt", BOX)
    write_json(tmp_path / "data.yaml", f"train: images\nkpt_shape: [2, 3]\n{NAMES}")
    labels = read_labels(tmp_path)
    assert len(labels.images) == 1 and labels.ground_truth.xywh.tolist() == [[40, 20, 20, 60]]
    assert "lost.txt" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/train/a.txt", "1 100 25 40 30", "line 1 is not a YOLO label"),
        ("labels/train/a.txt", "2 0.5 0.5 0.1 0.1", "line 1 has class 2"),
        ("labels/train/a.txt", "1 0.5 0.5", "line 1 has nothing in column 4"),
        ("images/train/a.jpg", "text", r"a\.jpg is not an image"),
        ("data.yaml", "train: images", "needs the class names"),
        ("data.yaml", f"train: gone\n{NAMES}", "train: gone, which does not exist"),
        ("data.yaml", f"train: labels\n{NAMES}", "has no images"),
        ("data.yaml", f"train: images\nval: gone\n{NAMES}", "val: gone, which does not exist"),
        ("labels/train/a.txt", "dog 0.5 0.5 0.1 0.1", "line 1 has class dog"),
        ("data.yaml", "names: [cat", "is not valid YAML"),
    ],
)
def test_yolo_errors_name_their_cause(tmp_path, name, text, message):
    write_yolo(tmp_path)
    write_json(tmp_path / name, text)
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path)


def build_coco(*annotations):
    box = dict(image_id=1, category_id=1, bbox=[80, 10, 40, 30])
    return dict(
        images=[dict(id=1, file_name="a.jpg")],
        categories=[dict(id=1, name="cat")],
        annotations=[box | annotation for annotation in annotations],
    )


@pytest.mark.parametrize(
    ("file", "image_path"),
    [
        ("labels.json", "a.jpg"),
        ("annotations.json", "images/a.jpg"),
        ("annotations/instances_default.json", "images/default/a.jpg"),
        ("annotations/instances_default.json", "images/a.jpg"),
        ("annotations/instances_val2017.json", "val2017/a.jpg"),
        ("train/_annotations.coco.json", "train/a.jpg"),
        ("valid/_annotations.coco.json", "valid/a.jpg"),
    ],
)
def test_coco_layouts(tmp_path, file, image_path):
    path, image_path = (
        write_json(tmp_path / file, build_coco({})),
        save_image(tmp_path / image_path),
    )
    for argument in (path, tmp_path):
        assert read_labels(argument).images[0].file_name == str(image_path)


def test_crowds_are_no_objects_but_cvats_masks_and_rotated_boxes_are(tmp_path):
    painted, rotated = dict(iscrowd=1, attributes={}), dict(attributes=dict(rotation=90))
    labels = read_labels(
        write_json(tmp_path / "a.json", build_coco(dict(iscrowd=1), painted, rotated))
    )
    assert labels.ground_truth.xywh.tolist() == [[80, 10, 40, 30], [85, 5, 30, 40]]
    assert labels.ignored.names.tolist() == ["region"]


def test_image_without_label_file_is_omitted_and_empty_file_is_background(tmp_path, caplog):
    write_yolo(tmp_path)
    for name in ("background", "unlabeled", ".ipynb_checkpoints/a-checkpoint"):
        save_image(tmp_path / f"images/train/{name}.jpg")
    write_json(tmp_path / "labels/train/background.txt", "")
    labels = read_labels(tmp_path)
    assert [Path(image.file_name).stem for image in labels.images] == ["a", "background"]
    assert labels.unlabeled_image_count == 1 and "unlabeled.jpg" in caplog.text


@pytest.mark.parametrize(
    "suffix",
    [
        "0.91 1",
        "3 0.91",
        "0.91 12.000000",
        "0.45 0.2 0.55 0.3",
        "0.45 0.2 0 0 0.55 0.3",
        "0.45 0.2 2",
        "0.45 0.2 2 0.9 0.9 1",
        "0.45 0.2 0.93 0.55 0.3 0.71",
        "0.45 0.2 2 0.55 0.3 2 0.91 7",
    ],
)
def test_yolo_scores_ids_and_keypoints_are_no_polygon(tmp_path, suffix):
    write_yolo(tmp_path, f"{BOX.strip()} {suffix}\n" * 2)
    assert read_labels(tmp_path).ground_truth.xywh.tolist() == [[80, 10, 40, 30]] * 2


@pytest.mark.parametrize("suffix", ["", "0.9", "7", "0.9 7"])
def test_small_central_yolo_polygon_is_no_box_with_keypoints(tmp_path, suffix):
    write_yolo(tmp_path, f"1 0.5 0.5 0.55 0.5 0.55 0.6 0.5 0.6 {suffix}")
    assert read_labels(tmp_path).ground_truth.xywh.tolist() == [[100, 50, 10, 10]]


def test_yolo_row_may_name_its_class(tmp_path):
    write_yolo(tmp_path, "red cat 0.5 0.25 0.2 0.3\n" + BOX, "label studio")
    write_json(tmp_path / "classes.txt", "red cat\nno\n\n")
    assert read_labels(tmp_path).ground_truth.categories.tolist() == [0, 1]


def test_blank_line_among_class_names_is_rejected(tmp_path):
    write_yolo(tmp_path, layout="label studio")
    write_json(tmp_path / "classes.txt", "\ncat\nno\n")
    with pytest.raises(InputError, match=r"classes\.txt: line 1 is blank"):
        read_labels(tmp_path)


def test_coco_splits_are_merged_by_category_name(tmp_path):
    validation = build_coco({}, dict(category_id=2))
    validation["categories"] = [dict(id=1, name="dog"), dict(id=2, name="cat")]
    for split, content in dict(train=build_coco({}), valid=validation).items():
        write_json(tmp_path / split / "_annotations.coco.json", content)
        save_image(tmp_path / split / "a.jpg")
    labels = read_labels(tmp_path)
    names, boxes = {c.id: c.name for c in labels.categories}, labels.ground_truth
    splits = [Path(labels.images[image].file_name).parent.name for image in boxes.images]
    assert splits == ["train", "valid", "valid"]
    assert [names[category] for category in boxes.categories] == ["cat", "dog", "cat"]


@pytest.mark.parametrize("name", ["..\\..\\studio\\upload\\4\\a.jpg", "/data/upload/4/a.jpg"])
def test_label_studio_server_paths_resolve_to_the_exported_images(tmp_path, name):
    content, image_path = build_coco({}), save_image(tmp_path / "images/a.jpg")
    content["images"][0]["file_name"] = name
    labels = read_labels(write_json(tmp_path / "result.json", content))
    assert labels.images[0].file_name == str(image_path)


@pytest.mark.parametrize(("left", "expected_size"), [(20, (200, 100)), (150, (100, 200))])
def test_stored_size_of_a_rotated_image_is_swapped_if_its_boxes_fit(tmp_path, left, expected_size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image(tmp_path / "images/a.jpg", exif=exif)
    content = build_coco(dict(bbox=[left, 30, 40, 40]))
    content["images"][0].update(width=200, height=100)
    labels = read_labels(write_json(tmp_path / "result.json", content))
    assert labels.get_image_size(0) == expected_size
    assert labels.ground_truth.xywh.tolist() == [[left, 30, 40, 40]]
