"""One open video, with its settings, its running job and the history of its results."""

import shutil
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ovtr.app.commands import PageEdit, format_commands
from ovtr.app.job import Job
from ovtr.app.messages import translate_message
from ovtr.app.model_pool import ModelPool
from ovtr.app.preview import Preview
from ovtr.app.recording import Recording, record_tracks
from ovtr.app.result import DRAWING_STAGE, Result, Revision
from ovtr.app.settings import COUNT_FIELDS, TRACK_FIELDS, Settings
from ovtr.app.shapes import parse_shapes
from ovtr.errors import InputError
from ovtr.video.source import Source


class Project:
    """A failed or cancelled action leaves `result` as it was. Files go to `directory`."""

    def __init__(self, source: Source, pool: ModelPool, directory: Path) -> None:
        self.source, self._pool, self._directory = source, pool, directory
        self.name = translate_message(source.name, directory)  # an upload's has no directory
        self.settings, self.preview = Settings(), Preview(source, pool)
        self.result: Result | None = None
        self._job: Job | None = None
        self._recordings: list[Recording] = []
        self._history: list[Revision] = []  # the last one is that of `result`
        self._lock = threading.Lock()  # a reloaded page may repeat a request that is still running

    def start_run(self) -> None:
        """Track with `settings`, unless an earlier run did. Then count, and draw the video."""
        settings = self.settings
        if errors := parse_shapes(settings, self.source.size)[1]:
            raise InputError(errors[0])
        if settings.parse_count_settings().every and not self.source.is_timed:
            raise InputError(f"{self.name} has no frame times; leave Interval empty")
        with self._lock:
            self._validate_not_tracking()
            self.close()
            self._job = Job(partial(self._run_stages, settings), "Loading the model")

    def request_stop(self) -> None:
        if self._job:
            self._job.request_stop()

    def apply_edits(self, edits: Sequence[PageEdit]) -> None:
        """Apply `edits` to the tracks as one step of the history."""
        with self._lock:
            if not self._history:
                raise InputError("there are no tracks to edit; press Run first")
            revision = self._history[-1]
            self._set_history([*self._history, replace(revision, edits=(*revision.edits, *edits))])

    def undo_revision(self) -> None:
        """Restore the result before the last edit or run."""
        with self._lock:
            if len(self._history) < 2:
                raise InputError("there is no earlier result")
            self._set_history(self._history[:-1])

    def close(self) -> None:
        """End the job."""
        if self._job:
            self._job.cancel_stages()

    def describe_state(self) -> dict[str, Any]:
        """Return everything that the page shows of this video."""
        settings, job = self.settings, self._job
        progress = None
        # Read before the result, so that the page never sees a finished job without its result.
        if job and job.is_running:
            progress = dict(
                stage=job.stage, done=job.count_processed_frames(), total=job.total_frame_count,
                is_stopping=job.is_stop_requested,
            )  # fmt: skip
        shapes, errors = parse_shapes(settings, self.source.size)
        revision = self._find_revision(settings)
        edits = revision.edits if revision else ()
        return dict(
            size=self.source.size,
            frame_count=self.preview.frame_count,
            settings=settings,
            default_threshold=self._pool.get_default_threshold(settings),
            shapes=shapes,
            commands=format_commands(
                self.name, self.source.stem, settings, edits, self._pool.options
            ),
            progress=progress,
            errors=self._translate_messages([*errors, job.error] if job and job.error else errors),
            warnings=self._translate_messages(job.warnings if job else []),
            result=self._describe_result(settings),
        )

    def _describe_result(self, settings: Settings) -> dict[str, Any] | None:
        if (result := self.result) is None:
            return None
        result_settings = result.revision.settings
        return result.describe_contents() | dict(
            settings=result_settings,
            changed_labels=result_settings.list_changed_labels(
                settings, TRACK_FIELDS | COUNT_FIELDS
            ),
            warnings=self._translate_messages(result.warnings),
            can_undo=len(self._history) > 1,
        )

    def _run_stages(self, settings: Settings, job: Job) -> None:
        if (revision := self._find_revision(settings)) is None:
            recording = record_tracks(job, self._pool, self.source, settings, self._directory)
            if recording is None:
                job.warnings = ["the run was cancelled before its first frame"]
                return
            job.clear_stop_request()  # the frames that were tracked are still counted and drawn
            job.warnings.clear()  # the recording has them
            self._recordings.append(recording)
            revision = Revision(recording, settings)
        job.start_stage("Counting")
        result = self._create_result(revision)
        is_repeat = self._history[-1:] == [revision]
        self._publish_result(result, self._history + [revision] * (not is_repeat))
        result.draw_video(job)

    def _find_revision(self, settings: Settings) -> Revision | None:
        """Return a complete recording that fits `settings`, with its latest edits."""
        for recording in self._recordings:
            changed_labels = recording.settings.list_changed_labels(settings, TRACK_FIELDS)
            if recording.is_complete and not changed_labels:
                edits = (old.edits for old in self._history[::-1] if old.recording is recording)
                return Revision(recording, settings, next(edits, ()))
        return None

    def _set_history(self, history: list[Revision]) -> None:
        self._validate_not_tracking()
        result = self._create_result(history[-1])
        self.close()
        self._publish_result(result, history)
        self._job = Job(result.draw_video, DRAWING_STAGE)

    def _create_result(self, revision: Revision) -> Result:
        return Result(revision, self.source, self.name, self._directory)

    def _publish_result(self, result: Result, history: list[Revision]) -> None:
        previous_result, self._history, self.result = self.result, history, result
        if previous_result:
            shutil.rmtree(previous_result.directory, ignore_errors=True)

    def _validate_not_tracking(self) -> None:
        if self._job and self._job.is_running and self._job.stage != DRAWING_STAGE:
            raise InputError("a run is in progress; wait for it, or press Stop")

    def _translate_messages(self, messages: Sequence[str]) -> list[str]:
        return [translate_message(message, self._directory) for message in messages]
