"""Tracks several inputs with one model: live inputs concurrently, files one after another."""

import concurrent.futures
import contextlib
import functools
import logging
import math
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ovtr.apis.tracker import Tracker
from ovtr.cli.track.fair_lock import FairLock
from ovtr.cli.track.jobs import Job, validate_output_paths
from ovtr.cli.track.loading import compute_run_fingerprint, load_tracker
from ovtr.cli.track.output import get_input_identity
from ovtr.cli.track.ranks import get_rank_and_world_size, wait_for_all_ranks
from ovtr.cli.track.task import TrackingTask
from ovtr.errors import InputError, format_error
from ovtr.files import compute_digest
from ovtr.structures.vocabulary import Vocabulary
from ovtr.video.addresses import is_local
from ovtr.video.reading import open_source
from ovtr.video.source import Source
from ovtr.video.streams import LiveStream
from ovtr.video.video_files import VideoFile
from ovtr.visualization.window import Window

logger = logging.getLogger("ovtr")

MAX_CONCURRENT_CONNECTS = 16
POLL_SECONDS = 0.02  # between refreshes of the windows


@dataclass(frozen=True)
class BatchOptions:
    vocabulary: Vocabulary | None
    tracker_options: Mapping[str, Any]  # keyword arguments of `Tracker`
    fps: float | None = None
    start_time: float = 0.0
    end_time: float = math.inf
    resume: bool = False
    show: bool = False


def run_jobs(jobs: Sequence[Job], options: BatchOptions) -> int:
    """Run this rank's jobs, and return how many failed."""
    rank, world_size = get_rank_and_world_size()
    rank_jobs = jobs[rank::world_size]
    if world_size > 1:
        _print_line(f"rank {rank} of {world_size} takes {len(rank_jobs)} of {len(jobs)} inputs")
    failure_count = _Batch(rank_jobs, options).run_tasks()
    if failure_count and len(rank_jobs) > 1:
        logger.error("%d of %d inputs failed", failure_count, len(rank_jobs))
    wait_for_all_ranks()
    return failure_count


class _Batch:
    """Tasks run on worker threads. The main thread handles the signals and the windows."""

    def __init__(self, jobs: Sequence[Job], options: BatchOptions) -> None:
        self._jobs, self._options = jobs, options
        self._errors: list[Exception] = []
        self._tasks: dict[Future[None], TrackingTask] = {}
        self._model_lock, self._executor = FairLock(), ThreadPoolExecutor(len(jobs) + 1, "ovtr")

    def run_tasks(self) -> int:
        """Run every job, and return how many failed. An interrupt stops all of them cleanly."""
        remote_jobs = [job for job in self._jobs if not is_local(job.address)]
        with ThreadPoolExecutor(MAX_CONCURRENT_CONNECTS) as executor:
            arguments = (job.argument for job in remote_jobs)
            sources = dict(zip(arguments, executor.map(self._open_job, remote_jobs), strict=True))
        try:
            for job in remote_jobs:
                if (source := sources[job.argument]) and source.is_live:
                    self._start_task(job, source)
            for job in self._jobs:
                source = self._open_job(job) if is_local(job.address) else sources[job.argument]
                if source and not source.is_live:
                    self._wait_for_tasks(self._start_task(job, source))
            self._wait_for_tasks(list(self._tasks))
            for job in remote_jobs:
                if isinstance(stream := sources[job.argument], LiveStream) and stream.is_file:
                    self._track_as_file(job, stream)
        finally:
            self._stop_tasks()
        return len(self._errors)

    @functools.cached_property
    def _tracker(self) -> Tracker:
        """Loaded once the first input has proved readable."""
        tracker = load_tracker(self._options.vocabulary, self._options.tracker_options)
        config = [tracker.inference, tracker.model.settings if tracker.model else None]
        validate_output_paths(self._jobs, (), config)
        return tracker

    @functools.cached_property
    def _fingerprint(self) -> str:
        options = self._options
        input_options = dict(fps=options.fps, start=options.start_time, end=options.end_time)
        return compute_run_fingerprint(self._tracker, {**options.tracker_options, **input_options})

    def _open_job(self, job: Job) -> Source | None:
        options = self._options
        try:
            source = open_source(job.argument, options.fps)
            if options.start_time or math.isfinite(options.end_time):
                source.select_range(options.start_time, options.end_time)
        except (InputError, OSError) as error:
            self._log_error(error)
            return None
        return source

    def _track_as_file(self, job: Job, stream: LiveStream) -> None:
        """Replace the result of a file that was mistaken for a stream, and so lost frames."""
        try:
            source = VideoFile(job.address, self._options.fps)
        except InputError as error:
            return self._log_error(error)
        source.name, source.stem = stream.name, stream.stem
        self._wait_for_tasks(self._start_task(job, source))

    def _start_task(self, job: Job, source: Source) -> list[Future[None]]:
        """Return the future of the job's task, or no future if the job is skipped or invalid."""
        tracker, outputs = self._tracker, job.outputs
        fingerprint = compute_digest(self._fingerprint, [output.path.name for output in outputs])
        # Stamped before tracking, so that an input that grows meanwhile is not marked finished.
        identity = get_input_identity(job.address)
        can_skip = self._options.resume and outputs
        if can_skip and all(output.is_finished(identity, fingerprint) for output in outputs):
            notes = "".join(f"; the edited {o.path} is unchanged" for o in outputs if o.is_edited())
            _print_line(f"{source.name}: already finished, skipped{notes}")
            return []
        if source.is_sparse and self._options.tracker_options.get("rate") not in (None, "all"):
            logger.warning("%s: --rate is ignored; every image is a key frame", source.name)
        try:
            for output in outputs:
                output.validate_replaceable(identity)
            _validate_box_frames(tracker, source)
            window = Window(source) if self._options.show else None
            task = TrackingTask(tracker, source, outputs, identity, fingerprint, window)
        except (InputError, OSError) as error:
            self._log_error(error)
            return []
        self._tasks[future := self._executor.submit(self._run_task, task)] = task
        return [future]

    def _run_task(self, task: TrackingTask) -> None:
        try:
            try:
                task.track_source(self._model_lock)
            finally:
                if task.counter.frame_count:
                    _print_line(task.format_report())
        except (InputError, OSError) as error:
            self._log_error(error)
        except Exception as error:
            if not task.source.is_live:
                raise
            self._errors.append(error)  # the other live inputs continue
            logger.exception("error: tracking %s failed", task.source.name)

    def _wait_for_tasks(self, futures: list[Future[None]]) -> None:
        while concurrent.futures.wait(futures, POLL_SECONDS).not_done:
            for task in self._tasks.values():
                if task.window:
                    task.window.refresh_display()
        for future in futures:
            if window := self._tasks.pop(future).window:
                window.close()
            future.result()

    def _stop_tasks(self) -> None:
        """Stop the running tasks and wait for their files. Another interrupt skips the flush."""
        tasks = [task for future, task in self._tasks.items() if not future.done()]
        while not all(future.done() for future in self._tasks):
            with contextlib.suppress(KeyboardInterrupt, SystemExit):
                for task in tasks:
                    task.request_stop()
                while concurrent.futures.wait(self._tasks, POLL_SECONDS).not_done:
                    pass
        self._executor.shutdown()
        for task in tasks:
            if not task.source.is_live:
                logger.warning("stopped before the end of %s", task.source.name)

    def _log_error(self, error: Exception) -> None:
        self._errors.append(error)
        logger.error("error: %s", format_error(error))


def _validate_box_frames(tracker: Tracker, source: Source) -> None:
    for box in tracker.boxes:
        if box.frame < source.start_index:
            raise InputError(
                f"--box is in frame {box.frame}, but --start selects {source.name} from frame "
                f"{source.start_index}; append @{source.start_index} or a later frame to the box"
            )


def _print_line(text: str) -> None:
    """Print `text`, tolerating a closed terminal and characters that its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    with contextlib.suppress(OSError):
        print(text.encode(encoding, "backslashreplace").decode(encoding) + "\n", end="", flush=True)
