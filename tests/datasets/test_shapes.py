import numpy as np
from PIL import Image

from ovtr.apis.configs import load_config
from ovtr.cli.main import main
from ovtr.datasets.synthetic.shapes import CLASSES, COLORS, ShapeScene


def test_seed_determines_the_scene():
    first, repeated, other = (ShapeScene(seed).render_frame(5)["img"] for seed in (1, 1, 2))
    assert (first == repeated).all() and (first != other).any()


def test_an_id_is_one_shape_that_moves_smoothly_enters_and_leaves():
    entries = exits = 0
    for scene in map(ShapeScene, range(20)):
        previous_boxes, labels = {}, {}
        for time in range(40):
            frame = scene.render_frame(time)
            boxes = dict(zip(frame["gt_instances_ids"], frame["gt_bboxes"], strict=True))
            for (id_, box), label in zip(boxes.items(), frame["gt_bboxes_labels"], strict=True):
                left, top, right, bottom = box.round().astype(int)
                color = COLORS[CLASSES[label].split()[0]]
                assert (frame["img"][top:bottom, left:right] == color).all(2).mean() > 0.15
                assert labels.setdefault(id_, label) == label
                assert np.abs(box - previous_boxes.get(id_, box)).max() <= 0.04 * 64
            entries += len(boxes.keys() - previous_boxes.keys()) * (time > 0)
            exits, previous_boxes = exits + len(previous_boxes.keys() - boxes.keys()), boxes
    assert min(entries, exits) > 20


def test_the_smoke_config_tests_on_other_scenes_than_it_trains_on():
    cfg = load_config("ovtr_smoke")
    assert cfg.train_dataloader.dataset.seed != cfg.test_dataloader.dataset.seed


def test_prepare_clips_uses_the_training_clip_length(tmp_path):
    assert main(["prepare", "clips", "ovtr_smoke", "--count", "2", "--out", str(tmp_path)]) == 0
    assert [Image.open(path).size for path in tmp_path.iterdir()] == [(3 * 480 + 16, 480)] * 2
