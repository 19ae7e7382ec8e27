import functools
import json

import numpy as np
import pytest
from blocks import edit_json, write_blocks
from PIL import Image

from ovtr.datasets.images import image_clips
from ovtr.errors import InputError

# Serialization runs the garbage collector, which would dominate the test time.
ImageClips = functools.partial(image_clips.ImageClips, serialize_data=False)


@pytest.fixture
def file(tmp_path):
    return write_blocks(tmp_path / "my dätä")


def summarize_dataset(dataset):
    clips = [dataset[index] for index in range(len(dataset))]
    boxes = [(c["gt_bboxes"][0].tolist(), c["gt_bboxes_labels"][0].tolist()) for c in clips]
    return dataset.metainfo, boxes


def test_classes_are_in_the_order_of_their_ids_and_counted(tmp_path):
    dataset = ImageClips(write_blocks(tmp_path, objects=6), base_only=True)
    assert dataset.metainfo == dict(
        classes=("Red_Box", "cat", "yak", "ox"),
        box_counts=[10, 10, 0, 5],
        image_counts=[5, 5, 0, 5],
    )


def make_id_converter(id_type):
    def update_content(content):
        for item in (*content["images"], *content["categories"]):
            item["id"] = id_type(item["id"])
        for item in content["annotations"]:
            item.update(image_id=id_type(item["image_id"]), bbox=[str(x) for x in item["bbox"]])

    return update_content


def convert_to_lvis(content):
    for image in content["images"]:
        image["coco_url"] = f"http://images.example/./{image.pop('file_name')}"


@pytest.mark.parametrize(
    "update_content",
    [
        make_id_converter(str),
        make_id_converter(float),
        convert_to_lvis,
        lambda content: content["categories"].reverse(),
        lambda content: content["annotations"].append(dict(content["annotations"][0], iscrowd=1)),
        lambda content: content["images"].append(dict(id=77, file_name="no objects.png")),
    ],
)
def test_equivalent_encodings_yield_the_same_clips(file, update_content):
    expected = summarize_dataset(ImageClips(file))
    edit_json(file, update_content)
    file.write_text(json.dumps(json.loads(file.read_text()), indent=1), "utf-8-sig", newline="\r\n")
    assert summarize_dataset(ImageClips(file)) == expected


@pytest.mark.parametrize(
    ("update_content", "message"),
    [
        (lambda c: c["annotations"][5].update(bbox=[0, 0, float("nan"), 1]), "image 2 has the inv"),
        (lambda c: c["annotations"][0].update(category_id=3), "category 3"),
        (lambda c: c["annotations"][0].update(image_id=8), "image 8"),
        (lambda c: c["annotations"].clear(), "no boxes"),
        (lambda c: c["annotations"][0].pop("bbox"), "bbox"),
        (lambda c: c["images"][1].update(id=1), "image id 1 more than once"),
        (lambda c: c["images"][1].update(file_name="gone.png"), "1 of the 5 images.*gone.png"),
        (lambda c: c["categories"][1].update(name="red box"), 'named "red box"'),
        (lambda c: c["categories"][1].update(name=" "), "without a name"),
        (lambda c: c["categories"][1].pop("frequency"), "which classes are rare"),
    ],
)
def test_invalid_file_raises_with_its_cause(file, update_content, message):
    with pytest.raises(InputError, match=message):
        ImageClips(edit_json(file, update_content), base_only=True)


def test_image_resized_after_labeling_raises(file):
    Image.new("RGB", (64, 48)).save(file.parent / "0.png")
    with pytest.raises(InputError, match="shows 64x48 pixels, but was labeled at 128x96"):
        ImageClips(file)[0]


def test_images_of_rare_classes_are_repeated(file):
    edit_json(file, lambda c: c.update(annotations=c["annotations"][:2] + c["annotations"][4::4]))
    dataset = ImageClips(file, repeat_below=1.9)  # sqrt(1.9 / 0.2) is just over 3
    paths = [dataset.get_data_info(index)["path"] for index in range(len(dataset))]
    assert np.unique(paths, return_counts=True)[1].tolist() == [3, 1, 1, 1, 1]


def test_a_limit_keeps_a_seeded_sample_whose_classes_can_be_listed(tmp_path):
    file = write_blocks(tmp_path, objects=1)
    edit_json(file, lambda content: content["annotations"][2].update(category_id=9))
    samples = set()
    for seed in (0, 0, 1, 2, 3):
        dataset = ImageClips(file, max_images=2, sample_seed=seed)
        paths = tuple(dataset.get_data_info(index)["path"][-5:] for index in range(len(dataset)))
        samples.add((seed, paths))
        expected = ["Red_Box", "ox"] if "2.png" in paths else ["Red_Box"]
        assert image_clips.list_trained_classes(file, max_images=2, sample_seed=seed) == expected
    assert len(samples) == 4 and len({paths for _, paths in samples}) > 2


def test_coco_subset_loads(shared):
    dataset = ImageClips(shared / "data/images/train.json")
    assert (len(dataset), len(dataset.metainfo["classes"])) == (2937, 80)
    assert dataset[0]["img"][0].shape == (384, 512, 3)
