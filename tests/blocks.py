"""Small LVIS-format data sets of coloured blocks, whose pixels show where each object is."""

import json

import numpy as np
from PIL import Image

# The third is rare, and so novel.
CATEGORIES = [
    dict(id=id_, name=name, frequency=frequency)
    for id_, name, frequency in [
        (1, "Red_Box", "f"),
        (2, "cat", "c"),
        (5, "yak", "r"),
        (9, "ox", "f"),
    ]
]
SIZE = 96, 128


def get_block_color(image, row):
    """Each object has its own, and none is dull."""
    return 250, 40 * image, 20 * row


def write_blocks(directory, images=5, objects=4):
    """Object `row` of each image has class `row % 4`. Returns the annotation file."""
    rng, listed, boxes = np.random.default_rng(0), [], []
    directory.mkdir(parents=True, exist_ok=True)
    for image in range(images):
        pixels = np.zeros((*SIZE, 3), np.uint8)
        for row, cell in enumerate(rng.permutation(12)[:objects]):
            x, y = 32 * (cell % 4) + rng.integers(2, 6), 32 * (cell // 4) + rng.integers(2, 6)
            width, height = rng.integers(18, 25, 2)
            pixels[y : y + height, x : x + width] = get_block_color(image, row)
            box = [int(value) for value in (x, y, width, height)]
            boxes.append(dict(image_id=image + 1, category_id=CATEGORIES[row % 4]["id"], bbox=box))
        Image.fromarray(pixels).save(directory / f"{image}.png")
        listed.append(dict(id=image + 1, file_name=f"{image}.png", height=SIZE[0], width=SIZE[1]))
    path = directory / "annotations.json"
    path.write_text(json.dumps(dict(images=listed, annotations=boxes, categories=CATEGORIES)))
    return path


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
    return path
