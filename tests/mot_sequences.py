"""Simulated sequences in MOTChallenge's layout, without frames."""

import numpy as np

from ovtr.datasets.synthetic.boxes.scenes import Scene
from ovtr.datasets.synthetic.boxes.sensors import simulate_detector


def write_mot_sequence(directory, seed):
    """Six pedestrians that cross each other in 60 frames of 320 x 180 pixels."""
    rng, times = np.random.default_rng(seed), np.arange(60) / 10
    lefts = rng.uniform(90, 210, 6) + rng.uniform(-14, 14, 6) * times[:, None]
    tops = np.broadcast_to(rng.uniform(10, 110, 6), lefts.shape)
    boxes = np.stack([lefts, tops, lefts + 20, tops + 50], -1)
    clip = simulate_detector(rng, Scene(times, boxes, np.ones(lefts.shape, bool)))
    tables = {"gt": [], "det": []}
    for index, frame in enumerate(clip):
        for track_id, box in enumerate(boxes[index], 1):
            tables["gt"].append([index + 1, track_id, *box[:2], 20, 50, 1, 1, 1])
        for box, score in zip(frame.boxes, frame.scores, strict=True):
            tables["det"].append([index + 1, -1, *box[:2], *(box[2:] - box[:2]), score])
    for name, rows in tables.items():
        (directory / name).mkdir(parents=True)
        np.savetxt(directory / name / f"{name}.txt", rows, "%g", ",")
    settings = f"name={directory.name}\nframeRate=10\nseqLength=60\nimWidth=320\nimHeight=180\n"
    (directory / "seqinfo.ini").write_text(f"[Sequence]\n{settings}")
    return directory
