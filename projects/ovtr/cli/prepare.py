"""`ovtr prepare`: convert downloads to TAO's format, and prepare training data."""

import argparse
from pathlib import Path

from ovtr.cli import prepare_training

# The summary of each converter, and the help of its source argument.
CONVERTERS = {
    "tao": ("move TAO's labels from LVIS v0.5 ids to v1", "validation.json or train.json"),
    "burst": ("make TAO's test labels from BURST's masks", "test/all_classes.json"),
    "lvvis": ("convert LV-VIS's masks to TAO's format", "val_instances.json"),
    "kitti": (
        "convert KITTI's tracking labels to TAO's format",
        "the directory that contains training/",
    ),
    "mot": ("convert MOTChallenge's labels to TAO's format", "a sequence, or a directory of them"),
    "cvat": ('convert a "CVAT for video" export to TAO\'s format', "annotations.xml"),
}
# A zip archive that starts with a TAO_SPLIT.json. It is extended, whichever command wrote it.
SUBMISSION_SIGNATURE = rb"(?s)PK.{28}TAO_"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="kind", required=True)
    for name, (summary, source) in CONVERTERS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(prepare=_convert_labels, lvis=None, tao=None, half=False)
        add = command.add_argument
        add("source", type=Path, help=source)
        add("out", type=Path, help="the JSON file to write")
        if name in ("tao", "burst"):
            add("--lvis", type=Path, required=True, help="any LVIS v1 file, for its categories")
        if name == "burst":
            add("--tao", type=Path, help="TAO's validation.json, for its synsets and merged ids")
        if name == "kitti":
            add("--half", action="store_true", help="keep the second half of each sequence")
    summary = "pack any tracker's results for TAO's test server"
    command = commands.add_parser("submission", help=summary, description=summary)
    command.set_defaults(prepare=_pack_submission)
    command.add_argument("labels", type=Path, help="the TAO file whose ids the results have")
    command.add_argument("results", type=Path, help="as for `ovtr eval`")
    command.add_argument("out", type=Path, help="the .zip file to write, or to add this split to")
    prepare_training.add_commands(commands)


def run(args: argparse.Namespace) -> None:
    args.prepare(args)


def _convert_labels(args: argparse.Namespace) -> None:
    from ovtr.labels.preparing import prepare_labels
    from ovtr.outputs import guard_outputs

    with guard_outputs("prepare", [args.out], [args.source, args.lvis, args.tao]):
        print(prepare_labels(args.kind, args.source, args.out, args.lvis, args.tao, args.half))


def _pack_submission(args: argparse.Namespace) -> None:
    from ovtr.evaluation.scoring import Scorer
    from ovtr.evaluation.submission import write_submission
    from ovtr.labels.files import read_labels, read_results
    from ovtr.outputs import Output, guard_outputs

    output = Output(args.out, SUBMISSION_SIGNATURE)
    with guard_outputs("prepare", [output], [args.labels, args.results]):
        labels = read_labels(args.labels)
        results = Scorer().assign_categories(labels, read_results(args.results, labels))
        print(write_submission(labels, results, args.out))
