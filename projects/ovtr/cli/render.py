"""`ovtr render`: draws, blurs or cuts out the tracks of a track file on its video."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from ovtr.cli.signals import handle_stop_signals
from ovtr.errors import InputError

if TYPE_CHECKING:
    from ovtr.apis.rendering import TrackRenderer
    from ovtr.video.source import Source

logger = logging.getLogger("ovtr")

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
BLUR_NOTICE = (
    "--blur cannot hide what was not tracked. With the default model, its recall for people on "
    "labeled videos was 90%, and 64% on the worst one: watch the result before you publish it."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --out, --clips and --crops, the output is NAME.rendered.mp4."
    add = parser.add_argument
    add("tracks", type=Path, metavar="TRACKS",
        help="a file of `ovtr track`, or of MOTChallenge, KITTI, CVAT or TAO")  # fmt: skip
    add("--video", required=True, help="the video, image directory or image that was tracked")
    add("--names", nargs="+", action="extend", default=[], metavar="NAME",
        help='select the tracks with these names: "person, red car" (default: all)')  # fmt: skip
    add("--ids", nargs="+", action="extend", default=[], metavar="ID",
        help="select the tracks with these ids, in addition to --names: 3,7")  # fmt: skip
    add("--blur", action="store_true", help="hide the selected tracks, and draw nothing else")
    add("--fps", type=float, help="the frame rate of an image directory")
    add("--sequence", metavar="NAME", help="the video to use from a TAO file that has several")
    add("--labels", type=Path, metavar="FILE", help="the TAO file that a list of results refers to")

    add = parser.add_argument_group("outputs").add_argument
    add("--out", type=Path, metavar="FILE",
        help="the whole video (.mp4, .mov, .mkv), or images: frames/{frame}.jpg")  # fmt: skip
    add("--clips", type=Path, metavar="DIRECTORY",
        help="a video with audio for each stretch in which the tracks appear")  # fmt: skip
    add("--crops", type=Path, metavar="DIRECTORY", help="the best image of each track")


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from ovtr.analytics.source_video import open_video, validate_video_size
    from ovtr.apis.rendering import Segment, TrackRenderer
    from ovtr.labels.track_files import find_track_file, read_track_file
    from ovtr.outputs import Output, guard_outputs
    from ovtr.visualization.writers import FramesWriter

    if args.blur and args.crops:
        raise InputError("--crops would show what --blur hides; expected only one of them")
    source = open_video(args.video, args.fps)
    stored = read_track_file(args.tracks, None, args.sequence or source.stem, args.labels)
    validate_video_size(stored.to_table(), source)
    if args.fps is None and not source.is_timed and stored.timeline.fps:
        source = open_video(args.video, stored.timeline.fps)
    names, ids = _split_values(args.names), _split_values(args.ids)
    renderer = TrackRenderer(stored, source, names, ids, args.blur)
    clips = renderer.plan_clips(args.clips) if args.clips else []
    crop_paths = renderer.plan_crops(args.crops) if args.crops else {}
    out_path = _resolve_out_path(args, source)
    segments = [*clips, *([Segment(out_path, renderer.frames)] if out_path else [])]
    outputs = [Output(segment.path, list_files=FramesWriter.list_files) for segment in segments]
    outputs += map(Output, crop_paths.values())
    _validate_image_directories([output.path for output in outputs], args.video)
    last_index = int(stored.frames.max(initial=0))
    if source.length and source.length <= last_index:
        logger.warning(
            "%s has %d frames, but the tracks reach frame %d",
            source.name,
            source.length,
            last_index,
        )
    ranges = [segment.frames for segment in segments]
    ranges += [range(index, index + 1) for index in stored.frames[list(crop_paths)].tolist()]
    span = range(
        min((r.start for r in ranges), default=0), max((r.stop for r in ranges), default=0)
    )
    total = min(span.stop, source.length) - span.start if source.length else None
    inputs = [find_track_file(args.tracks), args.labels, args.video]
    with guard_outputs("render", outputs, inputs), handle_stop_signals():
        frames = tqdm(renderer.read_frames(span), total=total, leave=False, disable=None)
        try:
            renderer.write_outputs(frames, segments, crop_paths)
        finally:
            _print_report(args, renderer, out_path, {clip.path for clip in clips})
    if out_path and out_path not in renderer.written_paths:
        raise InputError(f"{source.name} ends before frame {span.start}, where the tracks start")


def _split_values(arguments: list[str]) -> list[str]:
    values = [value.strip() for argument in arguments for value in argument.split(",")]
    if arguments and not any(values):
        raise InputError("--names or --ids is empty; expected values separated by commas")
    return [value for value in values if value]


def _resolve_out_path(args: argparse.Namespace, source: "Source") -> Path | None:
    from ovtr.visualization.writers import VIDEO_SUFFIXES

    is_image = source.is_sparse and source.length == 1
    if args.out is None:
        default_path = Path(f"{source.stem}.rendered{'.jpg' if is_image else '.mp4'}")
        return None if args.clips or args.crops else default_path
    suffix, accepts_images = args.out.suffix.lower(), is_image or "{frame}" in args.out.name
    if suffix not in VIDEO_SUFFIXES and not (accepts_images and suffix in IMAGE_SUFFIXES):
        raise InputError(
            f"--out={args.out}: expected {', '.join(VIDEO_SUFFIXES)} or frames/{{frame}}.jpg"
        )
    return args.out


def _validate_image_directories(paths: list[Path], video: str) -> None:
    """Reject an output image that would become a frame of the input."""
    from ovtr.files import get_file_identity

    for path in paths:
        is_among_frames = Path(video).is_dir() and (
            get_file_identity(path.parent) == get_file_identity(video)
        )
        if is_among_frames and path.suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(f"{path} would be among the input's images; choose another directory")


def _print_report(
    args: argparse.Namespace,
    renderer: "TrackRenderer",
    out_path: Path | None,
    clip_paths: set[Path],
) -> None:
    from ovtr.visualization.summary import format_count

    source, frames, paths = renderer.source, renderer.frames, set(renderer.written_paths)
    is_partial = frames.start > 0 or frames.stop < (source.length or 0)
    scope = f"; only frames {frames.start} to {frames.stop - 1} were tracked" if is_partial else ""
    print(f"{source.name}: {format_count(renderer.track_count, 'track')} selected{scope}")
    if out_path in paths:
        print(f"wrote {out_path}")
    if args.clips:
        print(f"wrote {format_count(len(paths & clip_paths), 'clip')} to {args.clips}")
    if args.crops:
        crop_count = len(paths - clip_paths - {out_path})
        print(f"wrote {format_count(crop_count, 'crop')} to {args.crops}")
    if args.blur:
        print(BLUR_NOTICE)
