"""MOTChallenge sequences with labels and public detections. Their frames are not needed."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ovtr.errors import InputError
from ovtr.labels.detections import read_detections
from ovtr.labels.files import read_labels
from ovtr.labels.tables import Labels


class MotSequence(NamedTuple):
    labels: Labels  # of this one video
    times: np.ndarray  # [F] seconds
    frame_size: tuple[int, int]  # width and height
    detections: list[np.ndarray]  # for each frame, [N, 5] corners in pixels and score

    def split_ground_truth(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each frame's [M] track ids and [M, 4] corners."""
        boxes = self.labels.ground_truth.sort_by_image()
        stops = np.searchsorted(boxes.images, np.arange(1, len(self.times)))
        return list(zip(np.split(boxes.tracks, stops), np.split(boxes.corners, stops), strict=True))


def find_mot_sequences(directory: Path) -> list[Path]:
    """The sequences with a det/det.txt: `directory` itself, or those in it, sorted by name."""
    files = [*directory.glob("det/det.txt"), *directory.glob("*/det/det.txt")]
    return sorted(file.parents[1] for file in files)


def read_mot_sequence(directory: Path) -> MotSequence:
    for name in ("gt/gt.txt", "seqinfo.ini"):
        if not (directory / name).is_file():
            raise InputError(f"the MOTChallenge sequence {directory} has no {name}")
    labels, detections = read_labels(directory), read_detections(directory / "det/det.txt")
    [video] = labels.videos
    if not (video.fps and video.width and video.height):
        raise InputError(f"{directory}/seqinfo.ini must state frameRate, imWidth and imHeight")
    rows = [detections.get_frame_detections(video.name, i)[:, :5] for i in labels.frame_indices]
    times, size = np.array(labels.frame_indices) / video.fps, (int(video.width), int(video.height))
    return MotSequence(labels, times, size, [frame.astype(float) for frame in rows])
