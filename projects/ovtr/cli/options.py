"""Arguments that several subcommands share."""

import argparse
import re
from collections.abc import Callable
from typing import Any


class ConfigOptions(argparse.Action):
    """KEY=VALUE pairs, read by mmengine, which is imported only when the flag is used."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        from mmengine.config import DictAction

        # mmengine deletes every space, even within a path, so mask those between words.
        masked = [re.sub(r"(?<=[^=,\[( ]) +(?=[^=,\]) ])", _mask_spaces, value) for value in values]
        try:
            DictAction(self.option_strings, self.dest)(parser, namespace, masked)
        except (ValueError, AssertionError, RecursionError):
            parser.error("--cfg-options takes KEY=VALUE pairs, such as inference.rate=5")
        options = getattr(namespace, self.dest)
        options.update((key, _restore_spaces(value)) for key, value in list(options.items()))


def _mask_spaces(spaces: re.Match[str]) -> str:
    return "\0" * len(spaces[0])


def _restore_spaces(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_restore_spaces, value))
    return value.replace("\0", " ") if isinstance(value, str) else value


def add_device_arguments(add: Callable[..., Any]) -> None:
    add("--device", help="cpu, cuda, cuda:1 and so on; by default a GPU if there is one")
    add("--precision", choices=["auto", "int8", "half", "fp32"], help="default: the config's")
    add("--half", action="store_const", const="half", dest="precision", help="--precision half")


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options", nargs="+", action=ConfigOptions, metavar="KEY=VALUE",
        help="override settings of the config",
    )  # fmt: skip


def add_runner_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that mmdet's train and test scripts have in common."""
    parser.add_argument("config", help="a config's name or file")
    parser.add_argument("--work-dir", help="the directory for logs and results")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)
    add_cfg_options(parser)
