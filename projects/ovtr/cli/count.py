"""`ovtr count`: counts, movements, speeds and reports from track files."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ovtr.analytics.observations import ANCHORS
from ovtr.cli.signals import handle_stop_signals
from ovtr.errors import InputError

if TYPE_CHECKING:
    from ovtr.analytics.analysis import Analysis, CountSettings
    from ovtr.labels.stored_tracks import StoredTracks
    from ovtr.video.source import Source

# The type of output that each option writes, by the suffix of its file.
VIDEO_TYPES = dict.fromkeys([".mp4", ".mov", ".mkv"], "video")
OUTPUT_TYPES = {
    "out": {".csv": "counts", **VIDEO_TYPES},
    "events": {".csv": "events"},
    "movements": {".csv": "movements"},
    "per-track": {".csv": "tracks"},
    "plot": {**dict.fromkeys([".png", ".jpg", ".jpeg", ".svg", ".pdf"], "plot"), **VIDEO_TYPES},
    "report": dict.fromkeys([".html", ".htm"], "report"),
}


@dataclass(frozen=True)
class _Input:
    analysis: "Analysis"
    source: "Source | None"
    stored: "StoredTracks | None"  # only where it is drawn


@dataclass(frozen=True)
class _Output:
    path: Path
    type: str
    input_index: int = 0  # of a video


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`in` is from left to right, looking from a line's first point to its second."
    add = parser.add_argument
    add("tracks", type=Path, nargs="+", metavar="TRACKS",
        help="files of `ovtr track`, MOTChallenge, KITTI, CVAT, TAO or supervision")  # fmt: skip
    add("--line", action="append", default=[], metavar="NAME=X1,Y1,X2,Y2",
        help="count the crossings of this line; may be repeated")  # fmt: skip
    add("--zone", action="append", default=[], metavar="NAME=X1,Y1,X2,Y2,X3,Y3,...",
        help="count the visits to this polygon; may be repeated")  # fmt: skip
    add("--anchor", default="bottom", choices=ANCHORS, type=_normalize_anchor,
        help="a box counts by its center, or by an edge's (default: bottom)")  # fmt: skip
    add("--ground", action="extend", nargs="+", default=[], metavar="X,Y=GX,GY",
        help="four or more points in pixels and metres, for distances and speeds")  # fmt: skip
    add("--every", type=float, metavar="SECONDS", help="count in intervals of this length")

    add = parser.add_argument_group("what a track file may not state").add_argument
    add("--video", action="append", default=[], metavar="VIDEO",
        help="the tracked video, once for each file: the report's background, "
        "or else drawn as NAME.counted.mp4")  # fmt: skip
    add("--fps", type=float, help="the frame rate, for a file without times")
    add("--frame-size", type=_parse_frame_size, metavar="WxH", help="for a file without a size")
    add("--sequence", metavar="NAME", help="the video to count, of a TAO file that has several")
    add("--labels", type=Path, metavar="FILE", help="the TAO file that a list of results refers to")

    add = parser.add_argument_group("outputs").add_argument
    add("--report", metavar="FILE", help="one page with all results (.html)")
    add("--out", action="append", default=[], metavar="FILE",
        help="the counts (.csv), or the drawn --video (.mp4); may be repeated")  # fmt: skip
    add("--events", metavar="FILE", help="each crossing and visit (.csv)")
    add("--movements", metavar="FILE", help="the movements from zone to zone (.csv)")
    add("--per-track", metavar="FILE", help="each track's times, distance and speed (.csv)")
    add("--plot", nargs="?", const="", metavar="FILE",
        help="the counts over time (.png, .svg, .pdf; default: NAME.counts.png)")  # fmt: skip


def run(args: argparse.Namespace) -> None:
    from ovtr.analytics.analysis import CountSettings
    from ovtr.analytics.ground import parse_ground_plane
    from ovtr.analytics.regions import parse_regions
    from ovtr.analytics.summary import format_summary
    from ovtr.analytics.tables import CSV_SIGNATURE
    from ovtr.labels.track_files import find_track_file
    from ovtr.outputs import Output, guard_outputs

    ground = parse_ground_plane(args.ground) if args.ground else None
    settings = CountSettings(parse_regions(args.line, args.zone), args.every, args.anchor, ground)
    track_paths = [find_track_file(path) for path in args.tracks]
    names, sources = _get_relative_names(args.tracks), _open_videos(args)
    outputs = _plan_outputs(args, sources)
    guarded = [Output(output.path, signature=CSV_SIGNATURE) for output in outputs]
    with guard_outputs("count", guarded, [*track_paths, args.labels, *args.video]):
        is_drawn = any(output.type == "video" for output in outputs)
        inputs = [
            _analyze_file(args, settings, *arguments, is_drawn)
            for arguments in zip(args.tracks, names, sources, strict=True)
        ]
        print(format_summary([item.analysis for item in inputs]), flush=True)
        for output in outputs:
            with handle_stop_signals():
                _write_output(output, inputs)
            print(f"wrote {output.path}", flush=True)


def _normalize_anchor(text: str) -> str:
    """Also accept British spelling, and supervision's names such as BOTTOM_CENTER."""
    return re.sub(r"[-_ ]center|center[-_ ]", "", text.lower().replace("centre", "center"))


def _parse_frame_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,5}) *[xX, ] *([1-9]\d{0,5})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is invalid; expected WxH, such as 1280x720")
    return int(match[1]), int(match[2])


def _get_relative_names(paths: Sequence[Path]) -> list[str]:
    """Return the paths relative to their common directory."""
    real_paths = set()
    for path in paths:
        if path.resolve() in real_paths:
            raise InputError(f"{path} is listed twice; expected each track file once")
        real_paths.add(path.resolve())
    root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    return [os.path.relpath(path, root) for path in paths]


def _open_videos(args: argparse.Namespace) -> "list[Source | None]":
    """Return each track file's video. Files of one camera may share one, for the report."""
    if not args.video:
        return [None] * len(args.tracks)
    from ovtr.analytics.source_video import open_video

    if len(args.video) != len(args.tracks) and not (len(args.video) == 1 and args.report):
        raise InputError(
            f"--video is given {len(args.video)} times for {len(args.tracks)} track files; "
            "expected one for each file, or one as the background of --report"
        )
    sources: list[Source | None] = [open_video(address, args.fps) for address in args.video]
    return sources * (len(args.tracks) // len(sources))


def _plan_outputs(args: argparse.Namespace, sources: "Sequence[Source | None]") -> list[_Output]:
    """Return the files to write. Videos come last, since they take longest."""
    stem = args.tracks[0].resolve().stem.removesuffix(".tracks")
    requests = [("out", name) for name in args.out] + [
        ("events", args.events),
        ("movements", args.movements),
        ("per-track", args.per_track),
        ("plot", f"{stem}.counts.png" if args.plot == "" else args.plot),
        ("report", args.report),
    ]
    outputs = []
    for option, name in requests:
        if name is not None:
            path, types = Path(name).expanduser(), OUTPUT_TYPES[option]
            if (output_type := types.get(path.suffix.lower())) is None:
                raise InputError(f"--{option} {name}: expected a name ending in {', '.join(types)}")
            if requirement := _find_unmet_requirement(args, output_type):
                raise InputError(f"--{option} {name} needs {requirement}")
            outputs.append(_Output(path, output_type))
    if not args.report and all(output.type != "video" for output in outputs):
        outputs += [
            _Output(Path(f"{source.stem}.counted.mp4"), "video", index)
            for index, source in enumerate(sources)
            if source
        ]
    return sorted(outputs, key=lambda output: output.type == "video")


def _find_unmet_requirement(args: argparse.Namespace, output_type: str) -> str | None:
    if output_type in ("counts", "events", "plot") and not (args.line or args.zone):
        return "a --line or a --zone, such as --line door=320,0,320,480"
    if output_type == "movements" and len(args.zone) < 2:
        return "at least two of --zone"
    if output_type == "video" and not len(args.video) == len(args.tracks) == 1:
        return "one track file, and its video as --video"
    return None


def _analyze_file(
    args: argparse.Namespace,
    settings: "CountSettings",
    path: Path,
    name: str,
    source: "Source | None",
    is_drawn: bool,
) -> _Input:
    from ovtr.analytics.analysis import analyze_tracks
    from ovtr.labels.track_files import read_track_file, read_tracks

    arguments = path, args.fps, args.sequence or (source.stem if source else None), args.labels
    stored = read_track_file(*arguments) if is_drawn else None
    table = stored.to_table() if stored else read_tracks(*arguments)
    table = replace(table, frame_size=table.frame_size or args.frame_size)
    if source:
        from ovtr.analytics.source_video import apply_video, validate_video_size

        if len(args.video) == len(args.tracks):
            table = apply_video(table, source)
        else:  # a shared background says nothing about this file's length
            validate_video_size(table, source)
    return _Input(analyze_tracks(table, settings, name), source, stored)


def _write_output(output: _Output, inputs: Sequence[_Input]) -> None:
    analyses = [item.analysis for item in inputs]
    if output.type == "video":
        _write_video(inputs[output.input_index], output.path)
    elif output.type == "plot":
        from ovtr.analytics.plot import write_plot

        write_plot(analyses, output.path)
    elif output.type == "report":
        from ovtr.analytics.html_report import write_report

        write_report(analyses, output.path, [item.source for item in inputs])
    else:
        from ovtr.analytics.tables import TABLES, write_csv

        write_csv(TABLES[output.type](analyses), output.path)


def _write_video(item: _Input, path: Path) -> None:
    from tqdm import tqdm

    from ovtr.analytics.overlay import write_overlay_video

    source = item.source
    assert source is not None
    assert item.stored is not None
    frames = tqdm(source, total=source.length, unit="frame", leave=False, disable=None)
    write_overlay_video(item.analysis, item.stored, source, frames, path)
