"""HOTA and time of our tracker and its peers on MOTChallenge sequences with public detections.

The protocol is TrackEval's: results on distractors are dropped, and sequences are pooled. No
tracker sees a frame, and all have their default settings.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ovtr.apis.inference import init_model
from ovtr.association.matcher import MatcherState
from ovtr.association.records import BoxDetections
from ovtr.association.revision import MatchedFrame
from ovtr.association.trajectories import TrackedBoxes
from ovtr.benchmark import peers
from ovtr.benchmark.tables import Table
from ovtr.datasets.videos.mot_sequences import MotSequence, find_mot_sequences, read_mot_sequence
from ovtr.errors import InputError
from ovtr.evaluation.hota import FrameBoxes, compute_hota
from ovtr.evaluation.preprocessing import drop_ignored
from ovtr.labels.tables import Boxes
from ovtr.models.trackers.affinity.tracker import AffinityTracker
from ovtr.tracking.look_ahead import LookAhead

METRICS = ("HOTA", "DetA", "AssA", "IDF1", "MOTA", "IDSW")
Results = list[tuple[np.ndarray, np.ndarray]]  # each frame's [N] ids and [N, 4] corners in pixels


def measure_public_detections(directory: Path, **options: Any) -> Iterator[tuple[str, Table]]:
    """`options` are those of `init_model`."""
    paths = find_mot_sequences(directory)
    settings = {"model.detector.path": str(paths[0] / "det/det.txt")} | options.pop(
        "cfg_options", {}
    )
    model = init_model("by_detection/public_queries", cfg_options=settings, **options)
    if not isinstance(model.tracker, AffinityTracker) or model.look_ahead is None:
        raise InputError(
            "MOTChallenge sequences are benchmarked with AffinityTracker and LookAhead"
        )
    methods: dict[str, Callable[[MotSequence], Results]] = {
        "default": partial(track_with_look_ahead, model.tracker, model.look_ahead),
        "causal: no look-ahead": partial(track_causally, model.tracker),
    }
    methods |= {name: partial(peers.track_sequence, name) for name in peers.PEERS}
    frames: dict[str, list[list[FrameBoxes]]] = {name: [] for name in methods}
    seconds = dict.fromkeys(methods, 0.0)
    for sequence in map(read_mot_sequence, tqdm(paths, unit="sequence", disable=None)):
        for name, track in methods.items():
            start = time.process_time()
            results = track(sequence)
            seconds[name] += time.process_time() - start
            frames[name].append(pair_with_ground_truth(sequence, results))
    rows = []
    for name, videos in frames.items():
        scores, milliseconds = compute_hota(videos), 1000 * seconds[name] / sum(map(len, videos))
        rows.append(
            {"": name} | {key: scores[key] for key in METRICS} | {"ms a frame": milliseconds}
        )
    yield f"{directory.name}: {len(paths)} sequences with public detections", rows


def track_causally(tracker: AffinityTracker, sequence: MotSequence) -> Results:
    confirmed = (
        f.observations[f.observations.is_confirmed] for f in _match_frames(tracker, sequence)
    )
    return [(table.track_ids, table.values[:, :4]) for table in confirmed]


def track_with_look_ahead(
    tracker: AffinityTracker, look_ahead: LookAhead, sequence: MotSequence
) -> Results:
    """The steps of `TrackBuffer`, without a video to decode and without names."""
    window, reviser = (
        look_ahead.create_window(tracker.birth_thr),
        look_ahead.create_reviser(tracker),
    )
    scale = np.array(sequence.frame_size * 2)
    outputs: list[TrackedBoxes] = []
    for index, frame in enumerate(_match_frames(tracker, sequence)):
        tables, is_last = [frame.observations], index == len(sequence.times) - 1
        if reviser is not None:
            tables = reviser.push_frame(frame) + (reviser.flush_frames() if is_last else [])
        for table in tables:
            table = table[table.track_ids >= 0]
            columns = table.track_ids, table.values[:, :4] / scale, table.values[:, 4]
            frame_time = sequence.times[window.last_position + 1]
            window.add_key_frame([frame_time], TrackedBoxes(*columns, np.ones(len(table))))
        if (
            count := index + 1 - len(outputs)
            if is_last
            else window.count_expired_frames(frame.time)
        ):
            outputs += window.emit_frames(count)
            window.evict_tracks(set(reviser.state.get_active_ids() if reviser else window.spans))
    return [(tracked.track_ids, tracked.boxes * scale) for tracked in outputs]


def _match_frames(tracker: AffinityTracker, sequence: MotSequence) -> Iterator[MatchedFrame]:
    matcher, state, size = tracker.create_matcher(), MatcherState(), sequence.frame_size
    for frame_time, rows in zip(sequence.times.tolist(), sequence.detections, strict=True):
        rows = rows[rows[:, 4] >= matcher.min_score]
        detections = BoxDetections(rows[:, :4], rows[:, 4], frame_size=size)
        yield MatchedFrame(
            frame_time, size, None, matcher.match_frame(state, detections, frame_time)
        )


def pair_with_ground_truth(sequence: MotSequence, results: Results) -> list[FrameBoxes]:
    """Each frame's labels and `results`, without the results that the protocol ignores."""
    ids, corners = map(np.concatenate, zip(*results, strict=True))
    images = np.repeat(np.arange(len(results)), [len(frame_ids) for frame_ids, _ in results])
    categories = np.full(len(ids), sequence.labels.categories[0].id)
    xywh = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    boxes = Boxes(images, ids, categories, xywh, np.ones(len(ids)), np.full(len(ids), None))
    boxes = drop_ignored(sequence.labels, boxes)
    stops = np.searchsorted(boxes.images, np.arange(1, len(results)))
    predictions = zip(np.split(boxes.tracks, stops), np.split(boxes.corners, stops), strict=True)
    pairs = zip(sequence.split_ground_truth(), predictions, strict=True)
    return [FrameBoxes(*ground_truth, *prediction) for ground_truth, prediction in pairs]
