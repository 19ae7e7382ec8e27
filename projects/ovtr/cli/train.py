"""`ovtr train`, with the options of mmdet's tools/train.py."""

import argparse

from ovtr.apis.configs import load_config
from ovtr.cli.options import add_runner_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runner_arguments(parser)
    parser.add_argument(
        "--resume", nargs="?", const="auto", metavar="CHECKPOINT",
        help="resume from this checkpoint, or from the latest one in --work-dir",
    )  # fmt: skip
    parser.add_argument("--amp", action="store_true", help="train in mixed precision")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate to the batch size"
    )


def run(args: argparse.Namespace) -> None:
    cfg = load_config(args.config, args.cfg_options)
    from ovtr.engine.distributed import close_process_group
    from ovtr.engine.training import train_model

    train_model(
        cfg, args.work_dir, args.launcher,
        resume=args.resume, amp=args.amp, auto_scale_lr=args.auto_scale_lr,
    )  # fmt: skip
    close_process_group()
