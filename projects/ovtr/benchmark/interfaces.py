"""Times one model on one video, through each user interface."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ovtr.apis.testing import load_test_config, run_test
from ovtr.apis.tracker import Tracker
from ovtr.errors import InputError
from ovtr.video.reading import open_source

# A child's peak RSS starts at its parent's, so a small intermediate process launches the command.
MEMORY_MONITOR_SCRIPT = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Job:
    """`video` and its labels are alone in their directory. `options` are those of `Tracker`."""

    config: str
    video: Path
    texts: list[str] | None
    options: dict[str, Any]

    def create_tracker(self) -> Tracker:
        return Tracker(self.texts, config=self.config, **self.options)


@dataclass
class ApiRun:
    """The measurements of `Tracker.track` on a whole video."""

    seconds: float = 0.0
    frame_count: int = 0
    box_count: int = 0
    view_count: int = 0  # whole frames and tiles that the detector ran on, if the model has one
    detector_seconds: float = 0.0


def get_time() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def time_key_frames(tracker: Tracker, video: Path, batch_count: int) -> float:
    """Return the seconds a key frame, without decoding, over the first `batch_count` batches."""
    assert tracker.model is not None
    source, count = open_source(video), batch_count * tracker.model.batch_size
    frames = [frame.rgb() for frame in islice(source, count)]
    dense_tracker = Tracker(tracker.vocabulary, model=tracker.model, rate="all")
    list(dense_tracker.track(frames[: tracker.model.batch_size], float(source.fps)))  # warms up
    start = get_time()
    list(dense_tracker.track(frames, float(source.fps)))
    return (get_time() - start) / len(frames)


def time_api(tracker: Tracker, video: Path) -> ApiRun:
    """Time `tracker` with its default settings, from the file `video` to its tracks."""
    run = ApiRun()
    with ExitStack() as stack:
        if (detector := getattr(tracker.model, "detector", None)) is not None:
            stack.enter_context(_record_detector_calls(detector, run))
        start = get_time()
        for tracks in tracker.track(video):
            run.frame_count, run.box_count = run.frame_count + 1, run.box_count + len(tracks)
        run.seconds = get_time() - start
    return run


@contextmanager
def _record_detector_calls(detector: nn.Module, run: ApiRun) -> Iterator[None]:
    def start_timer(module: nn.Module, inputs: tuple) -> None:
        run.view_count += len(inputs[0])
        run.detector_seconds -= get_time()

    def stop_timer(*_: object) -> None:
        run.detector_seconds += get_time()

    with (
        detector.register_forward_pre_hook(start_timer),
        detector.register_forward_hook(stop_timer),
    ):
        yield


def time_command(job: Job) -> tuple[float, float]:
    """Return the seconds and the peak MiB of `ovtr track` in a subprocess, with both outputs."""
    directory = job.video.parent / "command"
    command = [sys.executable, "-m", "ovtr", "track", str(job.video), "--config", job.config]
    command += ["--out", str(directory / "out.mp4"), "--tracks", str(directory / "out.jsonl")]
    command += ["--texts", ",".join(job.texts)] if job.texts else []
    for name, value in job.options.items():
        values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else [str(value)]
        command += [f"--{name.replace('_', '-')}", *values]
    start = get_time()
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_MONITOR_SCRIPT, *command], capture_output=True, text=True
    )
    if process.returncode:
        raise InputError(f"ovtr track failed: {process.stderr.strip().splitlines()[-1]}")
    return get_time() - start, int(process.stdout) / 1024 ** (2 if sys.platform == "darwin" else 1)


def time_runner(job: Job) -> float:
    """Return the seconds of `tools/test.py` after its imports: loading, tracking and writing."""
    options, directory = dict(job.options), job.video.parent
    settings = options.pop("cfg_options", {}) | {"videos": str(directory), "log_level": "ERROR"}
    settings |= {"test_evaluator.format_only": True}
    cfg, start = load_test_config(job.config, "videos", settings), get_time()
    run_test(cfg, options.pop("checkpoint", None), directory / "runner", **options)
    return get_time() - start
