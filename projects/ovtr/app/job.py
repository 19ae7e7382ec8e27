"""Work on a background thread, with progress, warnings and a stop request."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from ovtr.app.messages import collect_warnings, describe_error

if TYPE_CHECKING:
    from ovtr.tracking.session import TrackingSession


class Job:
    """Calls `target` with itself on a new thread. `stage` is the first label of its progress."""

    def __init__(self, target: Callable[["Job"], None], stage: str) -> None:
        self.stage, self.frame_count = stage, 0
        self.total_frame_count: int | None = None
        self.session: TrackingSession | None = None  # set while it tracks
        self.warnings: list[str] = []
        self.error: str | None = None
        self.is_stop_requested = self._is_cancelled = False
        self._thread = threading.Thread(target=self._run_target, args=[target], name="ovtr-job")
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def start_stage(self, stage: str, total_frame_count: int | None = None) -> None:
        self.session = None
        self.stage, self.frame_count, self.total_frame_count = stage, 0, total_frame_count

    def count_processed_frames(self) -> int:
        """Include the frames that the model has processed and the look-ahead still buffers."""
        if session := self.session:
            self.frame_count = max(self.frame_count, round(session.state.time * session.video.fps))
        return min(self.frame_count, self.total_frame_count or self.frame_count)

    def request_stop(self) -> None:
        self.is_stop_requested = True
        if session := self.session:
            session.request_stop()

    def clear_stop_request(self) -> None:
        """Let the later stages run, unless the job was cancelled."""
        self.is_stop_requested = self._is_cancelled

    def cancel_stages(self) -> None:
        """Stop every stage, and wait for the thread."""
        self._is_cancelled = True
        self.request_stop()
        self._thread.join()

    def _run_target(self, target: Callable[["Job"], None]) -> None:
        try:
            with collect_warnings(self.warnings):
                target(self)
        except Exception as error:
            self.error = describe_error(error)
        finally:
            self.session = None
