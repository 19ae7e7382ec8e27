"""`ovtr export`."""

import argparse
from pathlib import Path

from ovtr.cli.options import add_cfg_options
from ovtr.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--texts", help='class names: "person, car" or @names.txt')
    add("--out", type=Path, default=Path("detector.onnx"), help="default: detector.onnx")
    add("--checkpoint", help="a fine-tuned detector; its classes are the default of --texts")
    add("--config", help="a config's name or file")
    add("--score-thr", type=float, default=0.1, help="the minimum score of a box (default: 0.1)")
    add(
        "--precision", choices=["int8", "fp32"], default="int8",
        help="int8 is for ONNX Runtime on a CPU; fp32 has only standard operators",
    )  # fmt: skip
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ovtr.apis.tracker import Tracker
    from ovtr.models.ops.onnx_engine import require_onnxruntime
    from ovtr.outputs import validate_outputs
    from ovtr.structures.vocabulary import get_vocabulary_file

    if args.texts is None and not (args.checkpoint or args.config):
        raise InputError('ovtr export needs class names: pass --texts "person, car"')
    if args.out.suffix.lower() != ".onnx":
        raise InputError(f"--out {args.out} must end in .onnx")
    if args.precision == "int8":
        require_onnxruntime("ovtr export --precision int8")
    inputs = [args.checkpoint, args.config, get_vocabulary_file(args.texts)]
    validate_outputs("export", [args.out], inputs=inputs, config=args.cfg_options)
    from ovtr.apis.export import export_detector

    options = {k: getattr(args, k) for k in ("config", "checkpoint", "precision", "cfg_options")}
    tracker = Tracker(args.texts, device="cpu", score_thr=args.score_thr, **options)
    names = export_detector(tracker, args.out, args.score_thr)
    print(f"wrote {args.out}, which detects {len(names)} name(s)")
