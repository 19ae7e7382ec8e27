"""The subcommands of `ovtr prepare` that run before and after training."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ovtr.apis.configs import load_config
from ovtr.cli.options import add_cfg_options
from ovtr.errors import InputError
from ovtr.outputs import guard_outputs
from ovtr.paths import CONFIGS

ENCODER_CONFIGS = CONFIGS / "_base_" / "embeddings"


def add_commands(commands: Any) -> None:
    """Add our subparsers to `commands`. Each sets `args.prepare` to the function that runs it."""

    def add_command(name: str, summary: str, run: Callable[..., None]) -> Any:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(prepare=run)
        return parser

    parser = add_command("lvis", "write cleaned annotations of LVIS's base classes", _write_lvis)
    parser.add_argument("annotations", type=Path, help="lvis_v1_train.json")
    parser.add_argument("--coco", type=Path, help="instances_train2017.json, to add its boxes")
    parser.add_argument("--out", type=Path, default=Path("data/lvis/train_base.json"))

    parser = add_command("embeddings", "embed each class's name and crops", _write_embeddings)
    parser.add_argument("annotations", type=Path, help="a COCO or LVIS file")
    parser.add_argument("--image-root", type=Path, help="default: the annotations' directory")
    parser.add_argument("--out", type=Path, help="default: embeddings.safetensors, next to them")
    parser.add_argument("--config", default="clip", help="the encoders: clip, owlvit or a file")
    parser.add_argument("--device", help="default: a GPU if available")
    add_cfg_options(parser)

    parser = add_command("clips", "render the training clips of a config", _write_clips)
    parser.add_argument("config", help="a config's name or file")
    parser.add_argument("--out", type=Path, default=Path("clips"), help="the output directory")
    parser.add_argument("--count", type=int, default=8, help="the number of clips")
    parser.add_argument("--frames", type=int, help="default: the longest clip length in training")
    add_cfg_options(parser)

    parser = add_command("publish", "write a checkpoint without its optimizer", _publish_weights)
    parser.add_argument("checkpoint", help="a .pth file from `ovtr train`")
    parser.add_argument("out", help="the .safetensors file to write")
    parser.add_argument("--half", action="store_true", help="store matrices as float16")


def _write_lvis(args: argparse.Namespace) -> None:
    from ovtr.datasets.images.lvis_cleaning import clean_lvis

    with guard_outputs("prepare lvis", [args.out], inputs=[args.annotations, args.coco]):
        image_count, box_count = clean_lvis(args.annotations, args.coco, args.out)
    print(f"{args.out}: {image_count:,} images, {box_count:,} boxes")


def _write_embeddings(args: argparse.Namespace) -> None:
    builtin_path = ENCODER_CONFIGS / f"{args.config}.py"
    cfg = load_config(builtin_path if builtin_path.is_file() else args.config, args.cfg_options)
    if "text_encoder" not in cfg:
        raise InputError(
            f"--config {args.config} has no text_encoder; see {ENCODER_CONFIGS / 'clip.py'}"
        )
    from ovtr.datasets.images.class_embeddings import build_embeddings
    from ovtr.models.ops.devices import select_device

    path = args.out or args.annotations.with_name("embeddings.safetensors")
    encoders, device = cfg.to_dict(), select_device(args.device)
    with guard_outputs("prepare embeddings", [path], inputs=[args.annotations], config=encoders):
        table = build_embeddings(args.annotations, args.image_root, path, encoders, device)
    print(f"{path}: {len(table.names):,} classes, {table.text.shape[1]} dimensions")


def _write_clips(args: argparse.Namespace) -> None:
    if args.count < 1:
        raise InputError(f"--count={args.count} is invalid; expected 1 or more")
    cfg = load_config(args.config, args.cfg_options)
    from ovtr.engine.clip_previews import write_clip_previews

    paths = [args.out / f"clip_{index}.jpg" for index in range(args.count)]
    with guard_outputs("prepare clips", paths, config=cfg.get("train_dataloader")):
        write_clip_previews(cfg, paths, args.frames)
    print(*paths, sep="\n")


def _publish_weights(args: argparse.Namespace) -> None:
    from ovtr.checkpoints.weights import publish_checkpoint

    publish_checkpoint(args.checkpoint, args.out, args.half)
