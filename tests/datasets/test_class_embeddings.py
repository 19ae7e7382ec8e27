import numpy as np
import pytest
import torch
from blocks import edit_json, write_blocks
from label_files import write_json
from PIL import Image
from tiny_clip import write_tiny_clip

from ovtr.checkpoints.embedding_file import read_embeddings
from ovtr.cli.main import main
from ovtr.datasets.images.class_embeddings import crop_object, sample_crops
from ovtr.datasets.images.coco_file import CocoFile, read_coco
from ovtr.models.ovtr.crop_encoders import OpenClipImageEncoder
from ovtr.models.text.open_clip_encoder import OpenClipTextEncoder
from ovtr.models.text.table import EmbeddingTable


def test_each_class_gets_its_name_and_the_mean_of_its_crops(tmp_path):
    clip, file = write_tiny_clip(tmp_path), write_blocks(tmp_path)
    edit_json(file, lambda c: c["categories"].append(dict(id=3, name="unused")))
    options = [
        f"{modality}_encoder.{k}={v}" for modality in ("text", "image") for k, v in clip.items()
    ]
    assert main(["prepare", "embeddings", str(file), "--cfg-options", *options]) == 0

    embeddings = read_embeddings(tmp_path / "embeddings.safetensors")
    assert embeddings.names == ("Red_Box", "cat", "unused", "yak", "ox")
    text = OpenClipTextEncoder(**clip, templates=embeddings.encoder["templates"])
    torch.testing.assert_close(embeddings.text[:1], text(["red box"]))
    images = [np.asarray(Image.open(tmp_path / f"{image}.png")) for image in range(5)]
    crops = [crop_object(p, b[3]) for p, b in zip(images, read_coco(file).boxes, strict=True)]
    mean = torch.nn.functional.normalize(OpenClipImageEncoder(**clip)(crops)).mean(0)
    torch.testing.assert_close(
        embeddings.select_rows("image", ["ox", "unused"]), torch.stack([mean, embeddings.text[2]])
    )


def test_clip_image_embeddings_are_nearest_to_their_class_name(tmp_path):
    names = ["red", "green", "blue"]
    for name in names:
        Image.new("RGB", (64, 64), name).save(tmp_path / f"{name}.png")
    content = dict(
        categories=[dict(id=i, name=f"{name} square") for i, name in enumerate(names)],
        images=[dict(id=i, file_name=f"{name}.png") for i, name in enumerate(names)],
        annotations=[dict(image_id=i, category_id=i, bbox=[8, 8, 48, 48]) for i in range(3)],
    )
    assert main(["prepare", "embeddings", str(write_json(tmp_path / "colors.json", content))]) == 0
    table = EmbeddingTable(str(tmp_path / "embeddings.safetensors"))
    synonym_embeddings = table.embed_names(
        ["crimson", "lime", "navy blue"]
    )  # through the file's own encoder
    for text in (table.file.text, synonym_embeddings):
        assert (table.file.image @ text.T).argmax(1).tolist() == [0, 1, 2]


def test_a_hub_model_is_another_encoder_by_config(tmp_path):
    file = write_blocks(tmp_path, images=1, objects=1)
    assert main(["prepare", "embeddings", str(file), "--config", "owlvit"]) == 0
    embeddings = read_embeddings(tmp_path / "embeddings.safetensors")
    assert embeddings.text.shape == embeddings.image.shape == (4, 512)
    assert embeddings.image[0].norm() == pytest.approx(1) and not embeddings.image[0].equal(
        embeddings.text[0]
    )


def test_frequent_classes_are_sampled():
    labels = np.repeat(np.arange(5), [49, 199, 200, 1000, 6000])
    [rows] = sample_crops(CocoFile([], [], [], [labels])).values()
    assert np.bincount(labels[rows]).tolist() == [49, 50, 200, 500, 1000]


def test_crop_has_a_margin_and_is_clipped_to_the_image():
    image = np.zeros((100, 200, 3), np.uint8)
    assert crop_object(image, np.array([50, 0, 150, 50])).size == (120, 55)
    assert crop_object(image, np.array([50, 50, 51, 90])) is None
