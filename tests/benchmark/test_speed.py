import json
import os
import sys

import pytest
import torch

from ovtr.benchmark import speed
from ovtr.benchmark.scenes import Scene, write_scene
from ovtr.benchmark.yoloe import time_yoloe
from ovtr.cli.main import main

# The API that the benchmark uses. It asserts the offline mode, the memory format and the size.
ULTRALYTICS_STUB = """
import os, torch
assert os.environ["YOLO_OFFLINE"] == "true"

class YOLOESegModel(torch.nn.Module):
    def __init__(self, config, verbose):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 2, 3, stride=32)
    def set_classes(self, names, embeddings):
        pass
    def fuse(self, verbose):
        return self
    def forward(self, image):
        assert image.shape == (1, 3, 384, 640)
        assert self.conv.weight.is_contiguous(memory_format=torch.channels_last)
        return self.conv(image)
"""


def test_recording_is_timed_through_every_interface(tmp_path, monkeypatch):
    video = write_scene(tmp_path, Scene(320, 180, words=3, objects=2), frames=5)
    monkeypatch.setattr(speed, "time_yoloe", lambda device: 0.5)
    monkeypatch.setattr(speed, "_select_videos", lambda recordings, *_: recordings)  # no LVIS run
    options = ["--models=ovtr_owlvit", "--texts=ball", f"--json={tmp_path / 'tables.json'}"]
    assert main(["benchmark", f"--footage={video}", *options]) == 0
    _, rows = json.loads((tmp_path / "tables.json").read_text()).values()
    values = {row[""]: row["scene.mp4, 1 texts"] for row in rows}
    assert (values["video, s"], values["boxes a frame"]) == (0.2, 2)
    assert all(value > 0 for value in values.values())
    assert {"command, peak MiB", "Runner, with loading, s", "detector, ms a view"} <= set(values)
    ratio = 0.5 * 25 / values["API, s a second of video"]
    assert values["times as fast as YOLOE, per second"] == pytest.approx(ratio)


def test_yoloe_is_timed_offline_in_a_subprocess_with_channels_last(tmp_path, monkeypatch):
    (tmp_path / "ultralytics" / "nn").mkdir(parents=True)
    (tmp_path / "ultralytics" / "__init__.py").touch()
    (tmp_path / "ultralytics" / "nn" / "tasks.py").write_text(ULTRALYTICS_STUB)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert time_yoloe(torch.device("cpu")) > 0
    assert "ultralytics" not in sys.modules


def test_missing_video_is_rejected(capsys):
    assert main(["benchmark", "--footage", "absent.mp4"]) != 0
    assert "absent.mp4 is no file" in capsys.readouterr().err
