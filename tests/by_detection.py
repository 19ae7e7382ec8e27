"""Models of a detector and a tracker, and files of detections to put in front of a tracker."""

import numpy as np

from ovtr.apis.configs import load_config
from ovtr.apis.inference import init_model

FRAME = np.full((96, 160, 3), 110, np.uint8)


def build_model(detector, tracker, **settings):
    """`tracker` may be "queries", for the default tracker."""
    cfg = load_config("by_detection/public_queries", for_runner=False)
    cfg.model.detector = detector
    cfg.model.update(look_ahead=None, clip_boxes=True)
    if tracker != "queries":
        cfg.model.tracker = tracker
    cfg.model.update(settings)
    return init_model(cfg, device="cpu")


def write_detections(path, frames):
    """MOTChallenge text, from each frame's rows of x, y, width, height, score and any class."""
    lines = [
        ",".join(map(str, [frame, -1, *row, *[-1] * (8 - len(row))]))
        for frame, rows in enumerate(frames, 1)
        for row in rows
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return dict(type="PublicDetections", path=str(path))
