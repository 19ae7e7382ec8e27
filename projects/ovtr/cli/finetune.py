"""`ovtr finetune`: learn new classes from a few labeled frames."""

import argparse
import shlex
from pathlib import Path

from ovtr.cli.options import add_cfg_options
from ovtr.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "labels", type=Path, metavar="LABELS",
        help="a file or directory of COCO, YOLO, CVAT, MOT, KITTI or TAO labels",
    )  # fmt: skip
    parser.add_argument("--out", type=Path, required=True, help="the .safetensors file to write")
    parser.add_argument(
        "--frames", metavar="DIRECTORY", help="the images or videos, if not beside LABELS"
    )
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ovtr.datasets.caches.labeled_frames import count_unlabeled_images, select_class_names
    from ovtr.labels.files import read_labels
    from ovtr.outputs import validate_outputs

    if args.out.suffix != ".safetensors":
        raise InputError(f"--out {args.out}: the name must end in .safetensors")
    validate_outputs("finetune", [args.out], config=args.cfg_options)
    labels = read_labels(args.labels)
    names = select_class_names(labels)
    from ovtr.apis.finetuning import finetune

    options = {"train_dataloader.dataset.frame_root": args.frames} | (args.cfg_options or {})
    result = finetune(args.labels, names, args.out, options)
    print(f"Learned {', '.join(names)} from {result.training_frame_count} frames.")
    if unlabeled_count := count_unlabeled_images(labels):
        print(f"Left out {unlabeled_count} unlabeled images.")
    if result.held_out_frame_count:
        print(
            f"On whole and zoomed views of {result.held_out_frame_count} held-out frames, "
            "at IoU 0.5:"
        )
    else:
        print("There were too few frames to hold any out for a score.")
    for name, counts in result.counts.items():
        print(
            f"  {name}: {counts['true_positives']} of {counts['ground_truth']} boxes found, "
            f"{counts['false_positives']} false"
        )
    print(f"Track with: ovtr track VIDEO --checkpoint {shlex.quote(str(args.out))}")
