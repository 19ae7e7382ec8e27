"""HOTA of the default model, of it with each stage switched off, and of the peers.

Every row of ours goes through the session of `ovtr track`. Scores are means over videos. Within
each group the videos alternate, in the order of their names, between two halves: settings are
chosen on the first.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.structures import InstanceData
from tqdm import tqdm

from ovtr.apis.inference import init_model
from ovtr.benchmark import peers
from ovtr.benchmark.labeled_video import LabeledVideo, read_videos
from ovtr.benchmark.tables import Table
from ovtr.datasets.videos.frame_readers import FrameReaderSource
from ovtr.evaluation.bootstrap import paired_bootstrap
from ovtr.models.building import override_attributes
from ovtr.models.text.base import Prompts
from ovtr.models.tracking_by_detection import TrackingByDetection
from ovtr.structures.key_frame import View
from ovtr.structures.tracks import Tracks
from ovtr.structures.vocabulary import Vocabulary
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.session import TrackingSession

DEFAULT, SPARSE = "default", "default, given 1 frame a second"
# The attributes of the model that each row sets.
VARIANTS: dict[str, dict[str, Any]] = {
    DEFAULT: {},
    "causal: no look-ahead": {"look_ahead": None},
    "no zoom": {"zoom": None},
    "no rotated views": {"rotation": None},
    "no optical flow": {"flow": None},
    "no class embeddings": {"tracker.reads_image": False},
    "no second matching pass": {"look_ahead.future_seconds": 0.0},
    "no appearance": {"tracker.appearance_weight": 0.0},
    "no interpolation of occlusions": {"look_ahead.max_gap": 0.3},
    "no extra key frames": {"scheduler.extra_rate": 0.0},
    "8 key frames a second": {"scheduler.rate": 8, "scheduler.extra_rate": 0.0},
}
Scores = dict[str, dict[str, float]]  # by row, then by video


def measure_quality(
    directories: Sequence[str | Path], **options: Any
) -> Iterator[tuple[str, Table]]:
    """`options` are those of `init_model`."""
    videos = sorted(
        (v for directory in directories for v in read_videos(directory)), key=lambda v: v.name
    )
    model = init_model("ovtr_owlvit", **options)
    assert isinstance(model, TrackingByDetection)
    scores: Scores = defaultdict(dict)
    recordings, details = {}, []
    for video in tqdm(videos, unit="video", disable=None):
        prompts = model.embed(Vocabulary(video.texts))
        track = functools.partial(_track_video, model, video, prompts)
        with override_attributes(model, dict(detect=_CachedDetector(model))):
            with peers.Recording(model) as recordings[video.name]:
                recordings[video.name].frames = [(t.frame, t.time) for t in track()]
            for name, settings in VARIANTS.items():
                with override_attributes(model, settings):
                    scores[name][video.name] = video.compute_hota(track())
            scores[SPARSE][video.name] = video.compute_hota(track(sparse=True))
        details.append(
            _describe_video(model, video, recordings[video.name], scores[DEFAULT][video.name])
        )
    for peer in peers.PEERS:
        scores[f"{peer}, same detections"] = _score_tuned_peer(peer, videos, recordings)
    yield (
        "Mean HOTA",
        [_create_row(name, row, scores[DEFAULT], videos) for name, row in scores.items()],
    )
    yield "The default in each video", details


class _CachedDetector:
    """Replaces `model.detect` during one video, so that each view is encoded once."""

    def __init__(self, model: TrackingByDetection) -> None:
        self.detect, self.cache = model.detect, dict[tuple, InstanceData]()

    def __call__(self, views: Sequence[View], prompts: Prompts) -> list[InstanceData]:
        if uncached := [view for view in views if view[1:5] not in self.cache]:
            self.cache.update(
                zip((v[1:5] for v in uncached), self.detect(uncached, prompts), strict=True)
            )
        return [self.cache[view[1:5]].clone() for view in views]


def _track_video(
    model: TrackingByDetection, video: LabeledVideo, prompts: Prompts | None, sparse: bool = False
) -> list[Tracks]:
    reader = video.reader
    step = max(1, round(reader.fps)) if sparse else 1
    source = FrameReaderSource(reader, video.name)
    frames = islice(source, 0, None, step) if sparse else source
    info = VideoInfo(video.name, reader.fps / step, source.is_timed, reader.rate is not None)
    session = TrackingSession(model, lambda: prompts, info, return_frames=False)
    return [tracks for _, tracks in session.track_frames(frames)]


def _score_tuned_peer(
    peer: str, videos: list[LabeledVideo], recordings: dict[str, peers.Recording]
) -> dict[str, float]:
    """A peer's scores, with the one setting that is best on the first half of `many`."""

    def score_videos(subset: Sequence[LabeledVideo], settings: peers.Settings) -> dict[str, float]:
        return {
            v.name: v.compute_hota(recordings[v.name].replay_peer(peer, settings, v.texts))
            for v in subset
        }

    tuning = [video for video in videos if video.group == "many"][::2] or videos
    grid = peers.PEERS[peer][1]
    return score_videos(
        videos,
        peers.tune_settings(grid, lambda settings: sum(score_videos(tuning, settings).values())),
    )


def _create_row(
    name: str, scores: dict[str, float], default: dict[str, float], videos: list[LabeledVideo]
) -> dict[str, Any]:
    row: dict[str, Any] = {"": name}
    for group in sorted({video.group for video in videos}):
        names = [video.name for video in videos if video.group == group]
        values = [scores[video] for video in names]
        row[group] = float(np.mean(values))
        if len(values) > 1:
            row[f"{group}, halves"] = f"{np.mean(values[::2]):.1f}, {np.mean(values[1::2]):.1f}"
        change = paired_bootstrap(values, [default[video] for video in names])
        if change.low is not None and name not in (DEFAULT, SPARSE):
            row[f"{group}, change (95%)"] = f"{change.low:+.1f} to {change.high:+.1f}"
    return row


def _describe_video(
    model: TrackingByDetection, video: LabeledVideo, recording: peers.Recording, score: float
) -> dict[str, Any]:
    seconds = len(recording.frames) / video.reader.fps
    row = {"video": video.name, "group": video.group, "HOTA": score}
    row["key frames a second"] = len(recording.key_frames) / seconds
    row["tiles a second"] = sum(key.tile_count for key in recording.key_frames) / seconds
    if video.absent_texts:
        results = _track_video(model, video, model.embed(Vocabulary(video.absent_texts)))
        row["absent classes"] = len(video.absent_texts)
        row["falsely detected"] = ", ".join(sorted({n for tracks in results for n in tracks.names}))
    return row
