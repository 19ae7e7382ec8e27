"""Training the affinity tracker on labeled videos and on MOTChallenge sequences."""

import cv2
import numpy as np
import pytest
import squares
import torch
from label_files import write_json
from mmdet.registry import DATASETS, MODELS
from mmengine.structures import InstanceData
from mot_sequences import write_mot_sequence

from ovtr import BoxTracker
from ovtr.apis.configs import load_config
from ovtr.apis.testing import run_test
from ovtr.association.network import SHIPPED_WEIGHTS
from ovtr.checkpoints.weights import read_weights
from ovtr.engine.training import train_model
from ovtr.errors import InputError
from ovtr.labels.builder import TaoBuilder
from ovtr.models.detectors.base import Detector
from ovtr.models.text.base import Prompts

COLORS = np.array([(230, 20, 20), (20, 230, 20), (20, 20, 230)], np.uint8)


@MODELS.register_module(force=True)
class SquareDetector(Detector):
    """The order of its boxes changes from frame to frame."""

    calls = 0

    def __init__(self):
        super().__init__()
        self.unused, self.has_weights = torch.nn.Parameter(torch.zeros(1)), True

    def embed(self, vocabulary):
        return Prompts(vocabulary.names, torch.zeros(1, 512))

    def forward(self, views, prompts):
        SquareDetector.calls += len(views)
        return [self.detect(view) for view in views]

    def detect(self, view):
        masks = [(view.rgb[..., (channel + view.frame) % 3] > 180) for channel in range(3)]
        x, y, w, h = torch.tensor([cv2.boundingRect(mask.view(np.uint8)) for mask in masks]).T
        boxes = torch.stack([x, y, x + w, y + h], 1)
        return InstanceData(
            bboxes=boxes / torch.tensor(squares.SIZE * 2),
            scores=torch.full([3], 0.8),
            labels=torch.zeros(3, dtype=torch.long),
        )


def write_videos(directory, seed, lengths):
    """Three squares in lanes. The blue one has no label."""
    rng, builder = np.random.default_rng(seed), TaoBuilder([dict(id=1, name="square")])
    directory.mkdir()
    for video, length in enumerate(lengths):
        builder.add_video(f"v{video}", dict.fromkeys(range(length)))
        frames = np.full((length, 96, 160, 3), 110, np.uint8)
        for lane, color in enumerate(COLORS):
            start, speed, top = rng.integers(40, 100), rng.integers(-3, 4), 4 + 30 * lane
            for index, left in enumerate((start + speed * np.arange(length)).tolist()):
                frames[index, top : top + 24, left : left + 24] = color
                if lane < 2:
                    builder.add_box(index, lane, 1, [left, top, 24, 24], "")
        squares.write_clip(directory / f"v{video}.mp4", list(frames), fps=8)
    write_json(directory / "annotations.json", builder.content)
    return str(directory)


@pytest.fixture
def cfg(tmp_path):
    options = {
        "model.detector": dict(_delete_=True, type="SquareDetector"),
        "model.naming": None,
        "model.zoom": None,
        "videos": write_videos(tmp_path / "val", 1, [8]),
        "train_dataloader.dataset": dict(pair_count=200, cache_dir=str(tmp_path / "cache")),
        "train_dataloader.dataset.data_root": write_videos(tmp_path / "train", 0, [10, 10, 3]),
        "default_hooks.examples.initial_clips": 4,
        "train_cfg": dict(max_iters=16, val_interval=8),
        "optim_wrapper.optimizer.lr": 4e-3,
        "log_level": "ERROR",
    }
    return load_config("ovtr_owlvit_videos", options)


def test_fine_tuning_changes_both_networks_and_tracks_held_out_videos(cfg, tmp_path):
    train_model(cfg, tmp_path / "run")
    [best] = tmp_path.glob("run/best_track_HOTA_*.pth")
    weights, shipped = read_weights(best), read_weights(SHIPPED_WEIGHTS).tensors
    assert weights.info.vocabulary == ["square"]
    assert not any(weights.tensors[key].equal(tensor) for key, tensor in shipped.items())
    cfg.videos = write_videos(tmp_path / "test", 2, [8, 8])
    assert run_test(cfg, best, tmp_path / "work")["track/AssA"] > 85


def test_detections_get_their_labels_ids_and_are_cached(cfg):
    model, clips = MODELS.build(cfg.model), DATASETS.build(cfg.train_dataloader.dataset)
    with pytest.raises(InputError, match="needs CollectExamplesHook"):
        clips[0]
    clips.record(model, cfg.inference)
    calls = SquareDetector.calls
    clips.record(model, cfg.inference)
    assert SquareDetector.calls == calls
    for frame in clips.sequences[0].frames:
        assert frame.identities[frame.boxes[:, 1].argsort()].tolist() == [0, 1, -1]


def test_training_from_random_weights_learns_to_track(tmp_path):
    sequence = write_mot_sequence(tmp_path / "set" / "walk", seed=0)
    options = {
        "model.detector.path": str(sequence),
        "train_dataloader.dataset": dict(sequences=str(sequence), real_ratio=0.9, pair_count=300),
        "train_cfg.max_iters": 120,
        "default_hooks.examples": dict(interval=20, initial_clips=4),
        "param_scheduler": None,
        "log_level": "ERROR",
    }
    train_model(load_config("affinity_tracker", options), tmp_path / "run")
    tracker = BoxTracker(10, checkpoint=tmp_path / "run" / "iter_120.pth")
    for frame in range(10):
        rows = [[left + 2 * frame, 0, left + 2 * frame + 20, 50, 0.9] for left in (0, 25, 50)]
        assert tracker.update(rows).ids.tolist() == [0, 1, 2]
