"""Tracks one input into its output files."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from ovtr.apis.tracker import Tracker
from ovtr.cli.track.fair_lock import FairLock
from ovtr.cli.track.lease import OutputLease
from ovtr.cli.track.output import TrackOutput
from ovtr.cli.track.report import describe_results
from ovtr.errors import InputError
from ovtr.outputs.manifest import InputIdentity
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.video.prefetch import SerialExecutor
from ovtr.video.source import CorruptInputError, Source
from ovtr.video.streams import LiveStream
from ovtr.video.writer import Writer
from ovtr.visualization.summary import TrackCounter
from ovtr.visualization.window import Window

MAX_QUEUED_FRAMES, MAX_QUEUED_PIXELS = 16, 12_000_000  # between the model and the writers


class TrackingTask:
    """No output is opened before the first frame is tracked. Every opened output is closed.

    `fingerprint` is stored in the manifests if the run finishes.
    """

    def __init__(
        self,
        tracker: Tracker,
        source: Source,
        outputs: Sequence[TrackOutput],
        identity: InputIdentity,
        fingerprint: str,
        window: Window | None = None,
    ) -> None:
        self.source, self.outputs, self.window = source, outputs, window
        self.counter, self.elapsed_seconds = TrackCounter(), 0.0
        self.is_stopped = self._is_aborted = False
        needs_pixels = bool(window) or any(output.writer_class.needs_pixels for output in outputs)
        self._session = tracker.start_session(source, return_frames=needs_pixels)
        self._vocabulary = tracker.vocabulary
        self._identity, self._fingerprint = identity, fingerprint
        self._leases: list[OutputLease] = []
        self._writers: dict[OutputLease, Writer] = {}
        self._failed_paths: set[Path] = set()
        self._is_input_exhausted = self._is_complete = False

    def track_source(self, model_lock: FairLock) -> None:
        """Track to the end of the input or until `request_stop`, using the model under the lock."""
        depth = min(MAX_QUEUED_FRAMES, 1 + MAX_QUEUED_PIXELS // math.prod(self.source.size))
        start_time, executor = time.perf_counter(), SerialExecutor(depth)
        try:
            self._submit_frames(executor, model_lock)
            self._is_input_exhausted = self._is_complete = not self.is_stopped
        except CorruptInputError:
            self._is_input_exhausted = not self.is_stopped
            raise
        finally:
            self.elapsed_seconds = time.perf_counter() - start_time
            executor.close(self._close_outputs)

    def request_stop(self) -> None:
        """Read no more frames, and write the buffered ones. A second call discards those."""
        self._is_aborted, self.is_stopped = self.is_stopped, True
        self._session.request_stop()
        if isinstance(self.source, LiveStream):
            self.source.stop_iteration()

    def format_report(self) -> str:
        """Return the counts, and the paths that were written."""
        lines = describe_results(
            self.counter, self.elapsed_seconds, self._vocabulary, self._session.state
        )
        for lease in self._writers:
            if (path := lease.output.path) not in self._failed_paths:
                note = f"; the previous {path} is unchanged" if lease.is_partial else ""
                lines.append(f"wrote {lease.target.path}{note}")
        return f"{self.source.name}: " + "\n  ".join(lines)

    def _submit_frames(self, executor: SerialExecutor, model_lock: FairLock) -> None:
        with contextlib.ExitStack() as stack:
            progress_bar = stack.enter_context(_create_progress_bar(self.source))
            if self.source.is_live:  # it must not hold the lock while it waits for a frame
                frames = stack.enter_context(contextlib.closing(model_lock.lock_uses(self.source)))
                results = self._session.track_frames(frames)
            else:
                results = model_lock.lock_steps(self._session.track_frames(self.source))
            for frame, tracks in results:
                executor.submit_call(self._write_frame, frame, tracks)
                progress_bar.update()
                if self.window and frame:
                    self.window.put_frame(frame, tracks)
                if self._is_aborted:
                    break

    def _write_frame(self, frame: Frame | None, tracks: Tracks) -> None:
        if not self.counter.frame_count:
            self._open_outputs()
        for lease, writer in self._writers.items():
            with self._wrap_errors(lease.output.path), lease.record_write():
                writer.write(frame, tracks)
        self.counter.add_tracks(tracks)

    def _open_outputs(self) -> None:
        for output in self.outputs:  # all locks first, so that a rejected run writes nothing
            with self._wrap_errors(output.path):
                self._leases.append(OutputLease(output, self._identity, self.source.is_replayable))
                output.validate_replaceable(self._identity)  # it may have changed since the plan
        names = self._vocabulary.names if self._vocabulary else ()
        for lease in self._leases:
            with self._wrap_errors(lease.output.path):
                lease.select_target()
                with lease.record_write():
                    writer = lease.output.writer_class(lease.target.path, self.source, names)
                self._writers[lease] = writer

    def _close_outputs(self) -> None:
        """Close, commit and unlock every output, also if another one fails."""
        with contextlib.ExitStack() as stack:
            for lease in self._leases:
                stack.callback(lease.release_lock)
            stack.callback(self._write_manifests)  # last: an output may be among another's files
            stack.callback(self._publish_results)
            for lease in self._writers:
                stack.callback(self._close_writer, lease)

    def _close_writer(self, lease: OutputLease) -> None:
        writer = self._writers[lease]
        # A stop is the regular end of a live input.
        has_ended = self._is_complete or (self.source.is_live and self.is_stopped)
        writer.is_complete = has_ended and not self._failed_paths
        with self._wrap_errors(lease.output.path), lease.record_write():
            writer.close()

    def _publish_results(self) -> None:
        if not self._failed_paths:
            for lease in self._writers:
                with self._wrap_errors(lease.output.path):
                    lease.publish_result(self._is_complete, self._is_input_exhausted)

    def _write_manifests(self) -> None:
        is_finished = self._is_complete and not self._failed_paths
        for lease in self._writers:
            lease.write_manifest(self._fingerprint if is_finished else None)

    @contextlib.contextmanager
    def _wrap_errors(self, path: Path) -> Iterator[None]:
        """Mark `path` as failed on any exception, and name it in an OSError's message."""
        try:
            yield
        except Exception as error:
            self._failed_paths.add(path)
            if isinstance(error, OSError):
                is_member = error.filename and Path(error.filename).suffix != path.suffix
                member = f" ({error.filename})" if is_member else ""
                message = f"cannot write {path}{member}: {error.strerror or error}"
                raise InputError(message) from error
            raise


def _create_progress_bar(source: Source) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() else 10  # seconds; a log file gets few lines
    total = source.estimate_frame_count()
    return tqdm(desc=source.stem, total=total, unit="frame", leave=False, mininterval=interval)
