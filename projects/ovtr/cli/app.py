"""`ovtr app`: track and count on a page in the browser."""

import argparse
import importlib.util
import sys
import tempfile
import time
import webbrowser
from pathlib import Path

from ovtr.cli.options import add_device_arguments
from ovtr.cli.signals import handle_stop_signals
from ovtr.errors import InputError

MODEL_OPTIONS = ("config", "checkpoint", "text_embeddings", "device", "precision")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("video", nargs="?", metavar="VIDEO", help="a video or a directory of frames to start with")
    add("--port", type=int, help="default: the first free port from 7860")
    add("--no-browser", action="store_true", help="only print the page's URL")

    add = parser.add_argument_group("model").add_argument
    add("--config", help="a config's name or file")
    add("--checkpoint", help="a checkpoint file")
    add("--text-embeddings", help="the class embeddings file of the paper's checkpoints")
    add_device_arguments(add)


def run(args: argparse.Namespace) -> None:
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise InputError(
            'the app needs Starlette and uvicorn; in the project\'s directory, pip install ".[app]"'
        )
    from ovtr.app.server import serve_app

    options = {name: value for name in MODEL_OPTIONS if (value := getattr(args, name))}
    with (
        handle_stop_signals(),
        serve_app(args.video, args.port, options) as url,
        tempfile.TemporaryDirectory(prefix="ovtr-app-") as directory,
    ):
        print(f"The page is at {url}\nCtrl-C ends it, and deletes its results.", flush=True)
        if not args.no_browser and sys.stdout.isatty():
            # Other users can read a browser's command line, so that must not contain the token.
            path = Path(directory, "redirect.html")
            path.write_text(f'<meta http-equiv="refresh" content="0; url={url}">')
            webbrowser.open(path.as_uri())
        while True:
            time.sleep(3600)
