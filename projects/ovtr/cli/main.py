"""The entry point: picks a subcommand, and turns errors that users can fix into one line."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from ovtr.errors import InputError, format_error

# Each is a module here with `add_arguments(parser)` and `run(args)`.
COMMANDS = {
    "track": "track objects in videos, by your words or with generated names",
    "count": "count the tracks that cross lines and visit zones",
    "render": "draw, blur or cut out the tracks of a track file on its video",
    "edit": "merge, split, swap, delete and rename tracks in a track file",
    "app": "track and count on a page in your browser",
    "finetune": "learn your own classes from a few labeled frames",
    "export": "write a detector with its words as an ONNX file",
    "eval": "score a tracker's results against labels",
    "train": "train a config",
    "test": "run a config on its test set, and score it",
    "reproduce": "score the authors' weights on TAO, beside the paper's figures",
    "prepare": "convert downloads and build embeddings",
    "benchmark": "measure speed and quality beside baselines",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with one line, without the usage text or the secrets in a stream's URL."""
        from ovtr.video.addresses import redact_urls

        self.exit(2, f"ovtr: error: {redact_urls(message)} (see {self.prog} --help)\n")


def parse_arguments(argv: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    """Return the subcommand's module and its arguments. No other subcommand is imported."""
    parser = Parser(
        prog="ovtr", description="Track anything you can name, or let it name things for you."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            command = importlib.import_module(f"ovtr.cli.{name}")
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    return command, args


def main(argv: Sequence[str] | None = None) -> int:
    command, args = parse_arguments(sys.argv[1:] if argv is None else argv)
    logging.basicConfig(format="ovtr: %(message)s")
    try:
        return command.run(args) or 0
    except (InputError, OSError) as error:
        print(f"ovtr: error: {format_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
