"""Runs the command in a child process, without repeating its imports.

Children come from a fork server, since a fork of the test process could inherit a held lock.
"""

import multiprocessing
import os
import resource
import signal
import sys
import time

from ovtr.cli.main import main
from ovtr.cli.track.task import TrackingTask

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["ovtr.models", "ovtr.tracking", "ovtr.cli.track.task"])
TIMEOUT = 120  # seconds


def start_process(target, *arguments):
    process = CONTEXT.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def run_on_a_full_disk(arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    sys.exit(main(arguments))


def _run_until_paused(arguments, sighup_handler, paused, resumed, stopped):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, sighup_handler)
    write_frame, request_stop = TrackingTask._write_frame, TrackingTask.request_stop

    def write_frame_with_pause(task, frame, tracks):
        if tracks.frame == 5:
            paused.release()
            resumed.acquire()
        write_frame(task, frame, tracks)

    def report_stop(task):
        request_stop(task)
        stopped.release()

    TrackingTask._write_frame, TrackingTask.request_stop = write_frame_with_pause, report_stop
    sys.exit(main(arguments))


class PausedRun:
    """A run of `ovtr track` whose writers block after five frames, until `finish_run`."""

    def __init__(self, arguments, sighup_handler=signal.SIG_DFL):
        paused, self._resumed, self._stopped = (CONTEXT.Semaphore(0) for _ in range(3))
        self._ignores_signals = sighup_handler == signal.SIG_IGN
        self._process = start_process(
            _run_until_paused, arguments, sighup_handler, paused, self._resumed, self._stopped
        )
        deadline = time.monotonic() + TIMEOUT
        while not paused.acquire(timeout=0.1):
            assert self._process.is_alive() and time.monotonic() < deadline

    def finish_run(self, *signal_names):
        """Send the signals, unblock the writers, and return the exit code."""
        for index, name in enumerate(signal_names):
            os.kill(self._process.pid, getattr(signal, name))
            if index == 0 and name != "SIGKILL" and not self._ignores_signals:
                assert self._stopped.acquire(timeout=TIMEOUT)
        self._resumed.release()
        self._process.join(TIMEOUT)
        return self._process.exitcode
