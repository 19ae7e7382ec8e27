"""The accuracy of single-object tracking: each labeled track is tracked from its first box."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ovtr.apis.tracker import Tracker
from ovtr.benchmark.tables import Table
from ovtr.datasets.videos.frame_readers import FrameReader
from ovtr.datasets.videos.labeled_videos import LabelledVideos
from ovtr.errors import InputError
from ovtr.structures.box_prompt import MIN_SIDE, BoxPrompt
from ovtr.structures.boxes import compute_iou

GroundTruthTrack = dict[int, np.ndarray]  # a track's [4] corners on each frame that has them


def measure_single_object_tracking(
    directory: str | Path, sample: int | None = None, **options: Any
) -> Iterator[tuple[str, Table]]:
    """Score up to `sample` tracks of each video in `directory`, drawn with a fixed seed."""
    if sample is not None and sample < 1:
        raise InputError(f"sample={sample} is invalid; expected at least 1 track")
    dataset, tracker = LabelledVideos(str(directory)), Tracker(boxes="any=0,0,9,9", **options)
    rows: Table = []
    for video_index, video_info in enumerate(dataset.labels.videos):
        if tracks := read_ground_truth_tracks(dataset, video_index):
            sample_count = min(sample or len(tracks), len(tracks))
            start, reader = time.process_time(), dataset.frame_readers[video_index]
            sampled_tracks = random.Random(0).sample(tracks, sample_count)
            scores = [compute_mean_iou(tracker, reader, track) for track in sampled_tracks]
            row = {"video": video_info.name, "tracks": len(tracks), "sampled": sample_count}
            rows.append(row | {"IoU": np.mean(scores), "seconds": time.process_time() - start})
    if not rows:
        raise InputError(f"{directory} has no labeled track of two frames or more")
    yield "Mean IoU from one box. A labeled frame without a box counts as 0", rows
    means, weights = [row["IoU"] for row in rows], [row["tracks"] for row in rows]
    summary = {"over videos": np.mean(means), "over tracks": np.average(means, 0, weights)}
    yield "Mean IoU of all videos", [summary]


def read_ground_truth_tracks(dataset: LabelledVideos, video_index: int) -> list[GroundTruthTrack]:
    """Return the video's tracks of at least two frames, from their first box of `MIN_SIDE`."""
    boxes = dataset.ground_truth.select_images(dataset.labels.spans[video_index])
    tracks = defaultdict[int, GroundTruthTrack](dict)
    for image, track, box in zip(boxes.images, boxes.tracks, boxes.corners, strict=True):
        if track in tracks or min(box[2:] - box[:2]) >= MIN_SIDE:
            tracks[track][dataset.labels.frame_indices[image]] = box
    return [ground_truth for ground_truth in tracks.values() if len(ground_truth) > 1]


def compute_mean_iou(
    tracker: Tracker, reader: FrameReader, ground_truth: GroundTruthTrack
) -> float:
    """Return the mean IoU after the first box, the prompt."""
    first_index, iou_sum = min(ground_truth), 0.0
    tracker.boxes = (BoxPrompt("object", tuple(ground_truth[first_index].tolist())),)
    images = (frame.rgb() for frame in reader.read_frames() if frame.index >= first_index)
    for tracks in tracker.track(images, reader.fps):
        if tracks.frame and first_index + tracks.frame in ground_truth:
            iou_sum += compute_iou(tracks.boxes, ground_truth[first_index + tracks.frame]).sum()
        if first_index + tracks.frame >= max(ground_truth):
            break
    return iou_sum / (len(ground_truth) - 1)
