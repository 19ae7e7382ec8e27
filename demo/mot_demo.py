"""mmdet's tracking demo with text prompts. Translates its arguments for `ovtr track`."""

import argparse
from pathlib import Path

from ovtr.cli.main import main


def build_track_arguments() -> list[str]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", help="a video file or an image directory")
    parser.add_argument("config", help="a config's name or file")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--checkpoint", help="a checkpoint file")
    weights.add_argument("--detector", help="a checkpoint of the detector alone")
    parser.add_argument("--reid", help="unsupported; use `ovtr track --reid`")
    parser.add_argument("--device", help="by default a GPU if there is one")
    parser.add_argument(
        "--score-thr", type=float, help="the minimum score of a track; 0: the config's"
    )
    parser.add_argument("--out", help="a video file, or a directory for the annotated frames")
    parser.add_argument("--show", action="store_true", help="show the tracks in a window")
    parser.add_argument("--fps", help="the frame rate of the output video")
    parser.add_argument("--texts", help='what to track: "person, red car" or @words.txt')
    parser.add_argument("--text-embeddings", help="the embeddings of the paper's checkpoints")
    args = parser.parse_args()
    if args.reid:
        parser.error(
            "--reid takes no checkpoint here; for re-identification, use ovtr track --reid"
        )
    args.checkpoint, args.detector = args.checkpoint or args.detector, None
    if not args.out and not args.show:
        parser.error("expected --out or --show")
    if args.out and Path(args.out).suffix.lower() not in (".mp4", ".mov", ".mkv"):
        args.out = str(Path(args.out, "{frame}.jpg"))
    options = {name.replace("_", "-"): value for name, value in vars(args).items() if value}
    inputs, show = options.pop("inputs"), ["--show"] if options.pop("show", False) else []
    return ["track", *(f"--{name}={value}" for name, value in options.items()), *show, "--", inputs]


if __name__ == "__main__":
    raise SystemExit(main(build_track_arguments()))
