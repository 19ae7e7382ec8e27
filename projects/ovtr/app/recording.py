"""Tracks a video into a track file."""

import concurrent.futures
import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ovtr.app.job import Job
from ovtr.app.messages import describe_error
from ovtr.app.model_pool import ModelPool
from ovtr.app.settings import Settings
from ovtr.labels.jsonl import JsonLinesWriter
from ovtr.video.source import Source

if TYPE_CHECKING:
    from ovtr.structures.track_state import TrackState

STOP_POLL_INTERVAL = 0.05  # seconds
MAX_LISTED_NAMES = 8


@dataclass(frozen=True, eq=False)
class Recording:
    """The unedited tracks of one run."""

    path: Path
    settings: Settings
    is_complete: bool
    warnings: list[str]
    thumbnails: dict[int, bytes] = field(default_factory=dict)  # JPEG, by track id


def record_tracks(
    job: Job, pool: ModelPool, source: Source, settings: Settings, directory: Path
) -> Recording | None:
    """Track to the end, a stop or an error. Return None if `job` is stopped before any frame."""
    future = pool.submit_call(pool.create_tracker, settings)
    while not (future.done() or job.is_stop_requested):
        concurrent.futures.wait([future], STOP_POLL_INTERVAL)
    if job.is_stop_requested:
        future.cancel()
        return None
    tracker = future.result()
    job.start_stage("Tracking", source.length)
    job.session = session = tracker.start_session(source, return_frames=False)
    if job.is_stop_requested:
        return None

    path = Path(tempfile.mkdtemp(dir=directory), f"{source.stem}.tracks.jsonl")
    results, frame_count, tracked_names = session.track_frames(source), 0, set[str]()
    with contextlib.closing(JsonLinesWriter(path, source)) as writer:
        try:
            while result := pool.submit_call(next, results, None).result():
                writer.write(*result)
                tracked_names.update(result[1].names)
                frame_count += 1
                job.frame_count = max(job.frame_count, frame_count)
            writer.is_complete = not job.is_stop_requested or frame_count == source.length
        except Exception as error:
            if not frame_count:
                raise
            writer.is_complete, job.error = False, describe_error(error)
    names = tracker.vocabulary.names if tracker.vocabulary else ()
    hints = _format_hints(names, tracked_names, session.state)
    return Recording(path, settings, writer.is_complete, [*job.warnings, *hints])


def _format_hints(names: Sequence[str], tracked_names: set[str], state: "TrackState") -> list[str]:
    entries = [
        name + (f" (best score {state.best_scores[name]:.2f})" if name in state.best_scores else "")
        for name in names
        if name not in tracked_names
    ]
    suffix = ", …" * (len(entries) > MAX_LISTED_NAMES)
    hints = [f"no track for {', '.join(entries[:MAX_LISTED_NAMES])}{suffix}"] if entries else []
    if not tracked_names:
        hints.append(
            f"nothing was found; the best score was {state.best_score:.2f}. "
            "Try other Words, a lower Threshold, or draw a box around one object"
        )
    return hints
