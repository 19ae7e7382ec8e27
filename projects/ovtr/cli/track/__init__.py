"""`ovtr track`."""

import argparse
import math
import os
import re
import sys
import warnings
from pathlib import Path

from ovtr.cli.options import add_cfg_options, add_device_arguments
from ovtr.cli.signals import handle_stop_signals
from ovtr.errors import InputError

TRACKER_OPTIONS = (
    "config", "checkpoint", "text_embeddings", "device", "score_thr", "size", "precision", "rate",
    "cfg_options", "max_objects",
)  # fmt: skip
# Passed only if set, so that the value in the config is the default.
FLAG_OPTIONS = ("masks", "boxes", "reid")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "An output may be a directory, or contain {name} for the input's name. Without --out and "
        "--tracks, both are written to the working directory, or to tracked/ for several inputs."
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT",
        help="a video, image directory, image, URL, NAME=URL or camera index")  # fmt: skip
    add("--texts", help='what to track: "person, red car" or @words.txt; else names are generated')
    add("--example", action="append", default=[], metavar="NAME=IMAGE",
        help="track what a cropped image shows; may be repeated")  # fmt: skip
    add("--box", action="append", dest="boxes", metavar="NAME=X1,Y1,X2,Y2[@FRAME]",
        help="track the single object in this box; may be repeated")  # fmt: skip
    add("--masks", action="store_true", help="add a segmentation mask to each box")
    add("--reid", action="store_true", help="restore the ids of objects that return")
    add("--max-objects", type=int, metavar="N",
        help="the video has only N individuals; implies --reid")  # fmt: skip
    add("--rate", help="key frames per second, or all; boxes between them are interpolated")
    add("--fps", type=float, help="the input's frame rate (default: the stored one, or 30)")
    add("--start", type=parse_time, default=0.0, metavar="TIME",
        help="start at this time of a file: seconds, MM:SS or HH:MM:SS")  # fmt: skip
    add("--end", type=parse_time, default=math.inf, metavar="TIME", help="stop before this time")

    add = parser.add_argument_group("outputs").add_argument
    add("--out", help="the annotated video (.mp4, .mov, .mkv), or images: frames/{frame}.jpg")
    add("--tracks", help=".jsonl, .csv, .txt (MOTChallenge), .zip (CVAT) or .json (TAO); or a data "
        "set with its frames: set/data.yaml (YOLO) or set/NAME.coco.json")  # fmt: skip
    add("--summary", nargs="?", const="", help="one image of all tracks (.jpg, .png)")
    add("--show", action="store_true", help="show the tracks in a window; q stops")
    add("--resume", action="store_true", help="skip inputs finished with the same settings")

    add = parser.add_argument_group("model").add_argument
    add("--config", help="a config's name or file")
    add("--checkpoint", help="a checkpoint file")
    add("--text-embeddings", help="the class embeddings file of the paper's checkpoints")
    add("--score-thr", type=float, help="the minimum score of a track, from 0 to 1")
    add("--size", help="the short side of the model's input in pixels, or original")
    add_device_arguments(add)
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> int:
    from ovtr.apis.tracker import read_vocabulary
    from ovtr.cli.track.batch import BatchOptions, run_jobs
    from ovtr.cli.track.jobs import plan_jobs, validate_jobs
    from ovtr.structures.box_prompt import read_boxes
    from ovtr.structures.vocabulary import get_vocabulary_file

    read_boxes(args.boxes)  # validates them before the model loads
    if args.start >= args.end:
        raise InputError(f"--end={args.end:g} must be greater than --start={args.start:g}")
    examples = _parse_examples(args.example)
    vocabulary = read_vocabulary(args.texts, examples)
    if args.show and sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}:
        raise InputError("--show needs a display, but DISPLAY is not set; use --out")
    targets = {"tracks": args.tracks, "out": args.out, "summary": args.summary}
    if args.out is None and args.tracks is None and not args.show:
        targets.update(tracks="", out="")
    jobs = plan_jobs(args.inputs, targets)
    other_inputs = [get_vocabulary_file(args.texts), args.config, args.checkpoint]
    other_inputs += [args.text_embeddings, *(path for paths in examples.values() for path in paths)]
    validate_jobs(jobs, other_inputs, args.cfg_options, args.resume)
    tracker_options = {name: getattr(args, name) for name in TRACKER_OPTIONS}
    tracker_options |= {name: value for name in FLAG_OPTIONS if (value := getattr(args, name))}
    options = BatchOptions(
        vocabulary, tracker_options, args.fps, args.start, args.end, args.resume, args.show
    )
    with warnings.catch_warnings(), handle_stop_signals():
        warnings.filterwarnings("ignore", module="PIL")  # an InputError follows each of these
        return 1 if run_jobs(jobs, options) else 0


def parse_time(text: str) -> float:
    """Return the seconds in `SS`, `MM:SS` or `HH:MM:SS`, each with an optional fraction."""
    if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)", text):
        raise argparse.ArgumentTypeError(f"expected seconds, MM:SS or HH:MM:SS, got {text}")
    return sum(float(field) * 60**power for power, field in enumerate(reversed(text.split(":"))))


def _parse_examples(arguments: list[str]) -> dict[str, list[Path]]:
    examples: dict[str, list[Path]] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path:
            raise InputError(f"--example={argument}: expected NAME=IMAGE, such as mug=crop.jpg")
        examples.setdefault(name, []).append(Path(path).expanduser())
    return examples
