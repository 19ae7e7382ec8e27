"""`ovtr test`, with the options of mmdet's tools/test.py and the model options of `ovtr track`."""

import argparse
from pathlib import Path

from ovtr.apis.testing import load_test_config, run_test
from ovtr.checkpoints.downloads import is_url
from ovtr.cli.eval import add_analysis_arguments, get_analysis_options
from ovtr.cli.options import add_device_arguments, add_runner_arguments
from ovtr.errors import InputError
from ovtr.outputs import validate_outputs

MODEL_OPTIONS = ("text_embeddings", "device", "score_thr", "precision")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runner_arguments(parser)
    add = parser.add_argument
    add("weights", nargs="?", metavar="checkpoint", help="a file or URL; default: the config's")
    add("--checkpoint", help="the checkpoint as an option, as in mmdet's test_tracking.py")
    add("--data", help="a test set's name or config file, instead of the config's test set")
    add("--resume", action="store_true", help="reuse the saved tracks that are still valid")
    add("--format-only", action="store_true", help="write the result files without evaluating")
    add("--out", metavar="FILE", help="also write the results to this .json or .pkl file")
    add("--show", action="store_true", help="display the frames with tracks and ground truth")
    add("--show-dir", metavar="DIR", help="write the annotated frames to this directory")
    add("--wait-time", type=float, default=0.03, help="seconds per frame; 0 waits for a key")
    add("--text-embeddings", metavar="FILE", help="for a model with precomputed text embeddings")
    add("--score-thr", type=float, help="the minimum score that starts a track")
    add_device_arguments(add)
    add_analysis_arguments(parser)


def run(args: argparse.Namespace) -> None:
    checkpoint = args.weights or args.checkpoint or (args.cfg_options or {}).get("load_from")
    _validate_arguments(args, checkpoint)
    cfg = load_test_config(args.config, args.data, args.cfg_options)
    from ovtr.engine.distributed import close_process_group
    from ovtr.engine.video_loop import find_tracking_metrics

    flags = dict(format_only=args.format_only, dump=args.out)
    options = {key: value for key, value in flags.items() if value} | get_analysis_options(args)
    if not (metrics := find_tracking_metrics(cfg.test_evaluator)) and options:
        raise InputError(
            f"the options {', '.join(options)} require a TrackingMetric in test_evaluator"
        )
    for metric in metrics:
        metric.update(options)
    if args.resume:
        cfg.test_cfg.resume = True
    if args.show or args.show_dir:
        hook = dict(out_dir=args.show_dir, show=args.show, wait_time=args.wait_time)
        cfg.merge_from_dict({"default_hooks.drawing": dict(hook, type="DrawTracksHook")})
        cfg.test_cfg.resume = False  # reused videos are not decoded, so they cannot be drawn
    model_options = {name: getattr(args, name) for name in MODEL_OPTIONS}
    run_test(cfg, checkpoint, args.work_dir, args.launcher, **model_options)
    close_process_group()


def _validate_arguments(args: argparse.Namespace, checkpoint: str | None) -> None:
    input_files = {"checkpoint": checkpoint, "--text-embeddings": args.text_embeddings}
    for name, path in input_files.items():
        if path and not is_url(path) and not Path(path).is_file():
            raise InputError(f"{name} {path} is not a file")
    if not 0 <= (args.score_thr or 0) <= 1:
        raise InputError(f"--score-thr={args.score_thr} is out of range; expected 0 to 1")
    if args.out:  # the metric writes it
        validate_outputs("test", [Path(args.out)], inputs=[*input_files.values(), args.config])
