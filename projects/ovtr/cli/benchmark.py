"""`ovtr benchmark`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ovtr.benchmark.tables import Table, format_markdown_table
from ovtr.cli.options import add_cfg_options, add_device_arguments
from ovtr.errors import InputError

MODELS = (
    "ovtr_owlvit", "ovtrack_owlvit", "govtracker_owlvit", "ovtr_lite_r50_lvis", "ovtr_r50_lvis",
)  # fmt: skip
MODEL_OPTIONS = ("checkpoint", "device", "precision", "cfg_options")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to measure; by default, the speed of --models")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "videos",
        nargs="*",
        default=[],
        help="HOTA beside the peers, on labeled videos or MOTChallenge sequences",
    )
    add("--photos", metavar="FILE", help="misses, false tracks and box recall, by a COCO file")
    add("--masks", metavar="DIR", help="mask IoU and cost beside SAM 2, on these labeled videos")
    add("--box", metavar="DIR", help="IoU of these videos' tracks, propagated from their first box")
    add("--teta", nargs=2, metavar=("GT", "PRED"), help="the time of TETA beside json.load")
    add("--training", metavar="CONFIG", help="where the time of a training step goes")

    add = parser.add_argument
    add("--models", nargs="+", default=MODELS, metavar="CONFIG", help="the configs to time")
    add("--footage", nargs="+", default=[], type=Path, metavar="VIDEO", help="time these files")
    add("--texts", default="person, car, bird", help="the texts to track in --footage")
    add("--frames", type=int, help="the length of the videos that are generated without --footage")
    add("--quick", action="store_true", help="time only the API, on --footage or on one video")
    add("--sample", type=int, metavar="N", help="with --box, at most N tracks of each video")
    add("--checkpoint", help="weights in place of the shipped or random ones")
    add_device_arguments(add)
    add("--json", type=Path, help="also write the tables to this file")
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ovtr.files import write_json
    from ovtr.outputs import guard_outputs

    inputs = [args.photos, args.checkpoint, *(args.teta or ()), *args.footage]
    with guard_outputs("benchmark", [args.json], inputs=inputs):
        tables = {}
        for title, rows in _run_benchmark(args):
            print(f"{title}\n\n{format_markdown_table(rows)}\n", flush=True)
            tables[title] = rows
        if not tables:
            raise InputError("the benchmark produced no result")
        if args.json:
            write_json(tables, args.json, indent=1)


def _measure_quality(
    directories: list[Path], options: dict[str, Any]
) -> Iterator[tuple[str, Table]]:
    from ovtr.benchmark.public_detections import measure_public_detections
    from ovtr.benchmark.quality import measure_quality
    from ovtr.datasets.videos.mot_sequences import find_mot_sequences

    for directory in filter(find_mot_sequences, directories):
        yield from measure_public_detections(directory, **options)
    if video_directories := [path for path in directories if not find_mot_sequences(path)]:
        yield from measure_quality(video_directories, **options)


def _run_benchmark(args: argparse.Namespace) -> Iterator[tuple[str, Table]]:
    options = {name: value for name in MODEL_OPTIONS if (value := getattr(args, name))}
    if args.videos:
        yield from _measure_quality(list(map(Path, args.videos)), options)
    elif args.photos:
        from ovtr.benchmark.words import measure_words

        yield from measure_words(args.photos, **options)
    elif args.masks:
        from ovtr.benchmark.masks import measure_masks

        yield from measure_masks(args.masks, **options)
    elif args.box:
        from ovtr.benchmark.single_object import measure_single_object_tracking

        yield from measure_single_object_tracking(args.box, args.sample, **options)
    elif args.teta:
        from ovtr.evaluation.timing import time_teta

        yield "Processor seconds", [time_teta(*args.teta)]
    elif args.training:
        from ovtr.apis.configs import load_config
        from ovtr.engine.step_timing import measure_step

        times = vars(measure_step(load_config(args.training, args.cfg_options)))
        yield "Milliseconds for each batch", [{part: 1000 * times[part] for part in times}]
    elif args.frames is not None and args.frames < 2:
        raise InputError("--frames must be 2 or more")
    elif missing := [path for path in args.footage if not path.is_file()]:
        raise InputError(f"{missing[0]} is no file: --footage takes video files")
    else:
        from ovtr.benchmark.scenes import Recording
        from ovtr.benchmark.speed import measure_speed
        from ovtr.structures.vocabulary import Vocabulary

        recordings = [Recording(path, Vocabulary.parse(args.texts).names) for path in args.footage]
        yield from measure_speed(args.models, recordings, args.frames, args.quick, **options)
