"""Measures each model's tracking speed, and compares it with YOLOE's network."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope

from ovtr.apis.configs import load_config
from ovtr.benchmark.interfaces import Job, time_api, time_command, time_key_frames, time_runner
from ovtr.benchmark.scenes import Recording, Scene
from ovtr.benchmark.tables import Table
from ovtr.benchmark.yoloe import time_yoloe
from ovtr.errors import InputError
from ovtr.models.ops.devices import select_device
from ovtr.video.reading import open_source

SCENES = [
    Scene(854, 480, words=3, objects=5),
    Scene(1920, 1080, words=3, objects=5),
    Scene(854, 480, words=1203, objects=5),
    Scene(854, 480, words=3, objects=100),
]
PAPER_SCENE = Scene(1000, 600, words=1203, objects=30)  # resized to 1333 x 800
PAPER_TRACKS = 30
TIMED_BATCH_COUNT = 12  # of key frames

Options = dict[str, Any]  # keywords of `Tracker`
Row = dict[str, float]


def measure_speed(
    configs: Sequence[str],
    recordings: Sequence[Recording],
    frames: int | None,
    quick: bool,
    **options: Any,
) -> Iterator[tuple[str, Table]]:
    """Yield a titled table for each config, on `recordings` or on generated scenes of `frames`.

    With `quick`, only the API is timed, on the recordings or on the first scene.
    """
    device = select_device(options.get("device"))
    if yoloe_seconds := time_yoloe(device):
        title = f"YOLOE-26s-seg's network on {device}, 640 x 384, fp32, channels last"
        yield title, [{"ms a frame": 1000 * yoloe_seconds}]
    else:
        logging.getLogger("ovtr").warning("ultralytics is not installed, so YOLOE is left out")
    for config in configs:
        cfg, columns = load_config(config), {}
        is_paper = "embeddings" in cfg.model.get("text_encoder", {})
        frame_count = frames or (200 if device.type == "cuda" else 4 if is_paper else 100)
        try:
            for source in _select_videos(recordings, is_paper, quick):
                with tempfile.TemporaryDirectory() as directory:
                    video = source.write_video(Path(directory), frame_count)
                    job = _build_job(config, cfg, source, video, options)
                    columns[source.title] = _measure_job(job, device, yoloe_seconds, quick)
        except InputError as error:  # such as a hub model on a host without a network
            logging.getLogger("ovtr").warning("skipping %s: %s", config, error)
            continue
        weights = ", random weights" if is_paper and "checkpoint" not in options else ""
        threads = f", {torch.get_num_threads()} thread(s)" * (device.type == "cpu")
        yield f"{config} on {device}{threads}{weights}", _transpose_columns(columns)


def _select_videos(
    recordings: Sequence[Recording], is_paper: bool, quick: bool
) -> Sequence[Recording | Scene]:
    if recordings:
        return [*recordings, *[recordings[0]._replace(texts=None)] * (not quick)]
    return ([PAPER_SCENE] * is_paper + SCENES)[: 1 if quick else None]


def _build_job(
    config: str, cfg: Config, source: Recording | Scene, video: Path, options: Options
) -> Job:
    texts = source.get_texts()
    if "embeddings" not in cfg.model.get("text_encoder", {}):
        return Job(
            config, video, texts if MODELS.get(cfg.model.type).takes_words else None, options
        )
    # Every query may start a track, so max_tracks sets the track count for any weights.
    track_count = source.objects if isinstance(source, Scene) else PAPER_TRACKS
    life_cycle = dict(birth_thr=0, keep_thr=0, iou_thr=1.0, max_tracks=track_count)
    settings = {f"model.tracker.{name}": value for name, value in life_cycle.items()}
    options = options | dict(cfg_options=settings | options.get("cfg_options", {}))
    if "checkpoint" not in options:
        options |= _write_random_weights(cfg, video.parent)
    return Job(config, video, None if len(texts) > 1000 else texts, options)  # None: all of LVIS


def _write_random_weights(cfg: Config, directory: Path) -> dict[str, Path]:
    files = dict(checkpoint=directory / "random.pth", text_embeddings=directory / "texts.pth")
    torch.manual_seed(0)
    torch.save(torch.randn(1203, 512) / 512**0.5, files["text_embeddings"])
    cfg.model.text_encoder.embeddings = str(files["text_embeddings"])
    with DefaultScope.overwrite_default_scope("mmdet"):
        torch.save(MODELS.build(cfg.model).state_dict(), files["checkpoint"])
    return files


def _measure_job(job: Job, device: torch.device, yoloe_seconds: float | None, quick: bool) -> Row:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    tracker, fps = job.create_tracker(), float(open_source(job.video).fps)
    key_frame = time_key_frames(tracker, job.video, TIMED_BATCH_COUNT)
    run = time_api(tracker, job.video)
    duration = run.frame_count / fps
    row = {"video, s": duration, "fps": fps, "boxes a frame": run.box_count / run.frame_count}
    row["a key frame, ms"] = 1000 * key_frame
    if run.view_count:
        row["detector, views a second of video"] = run.view_count / duration
        row["detector, ms a view"] = 1000 * run.detector_seconds / run.view_count
        other_seconds = run.seconds - run.detector_seconds
        row["outside the detector, ms a frame"] = 1000 * other_seconds / run.frame_count
        row["outside the detector, %"] = 100 * other_seconds / run.seconds
    row["API, s a second of video"] = run.seconds / duration
    if yoloe_seconds is not None:
        row["times as fast as YOLOE, per frame"] = yoloe_seconds / key_frame
        row["times as fast as YOLOE, per second"] = yoloe_seconds * run.frame_count / run.seconds
    if device.type == "cuda":
        row["peak GPU memory, MiB"] = torch.cuda.max_memory_allocated(device) / 2**20
    del tracker
    if not quick:
        row["API, whole run, s"] = run.seconds
        row["Runner, with loading, s"] = time_runner(job)
        row["command, with imports and outputs, s"], row["command, peak MiB"] = time_command(job)
    return row


def _transpose_columns(columns: dict[str, Row]) -> Table:
    metrics = dict.fromkeys(name for column in columns.values() for name in column)
    return [{"": name} | {title: c.get(name) for title, c in columns.items()} for name in metrics]
