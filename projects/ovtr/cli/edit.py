"""`ovtr edit`: correct the ids and names in a track file."""

import argparse
import logging
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ovtr.errors import InputError

if TYPE_CHECKING:
    from ovtr.labels.stored_tracks import StoredTracks
    from ovtr.labels.track_edits import Edit

logger = logging.getLogger("ovtr")

ID, FRAME = r"([^,@=]+)", r"\s*(\d{1,12})\s*"
# By option: its syntax, the pattern of that syntax, and its help.
EDIT_OPTIONS = {
    "merge": ("A,B", f"{ID},{ID}", "give track B the id and the name of track A"),
    "split": ("ID@FRAME", f"{ID}@{FRAME}", "give the track a new id from FRAME on"),
    "swap": ("A,B@FRAME", f"{ID},{ID}@{FRAME}", "exchange two ids from FRAME on"),
    "delete": ("ID", ID, "remove the track"),
    "rename": ("ID=NAME", f"{ID}=(.+)", "set the track's class name"),
}


class EditArgument(NamedTuple):
    option: str
    text: str
    fields: tuple[str, ...]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tracks", type=Path, metavar="TRACKS", help="a track file; it is not changed"
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help="the edited tracks (.jsonl, .csv, .txt, .json or .zip)",
    )
    parser.add_argument("--sequence", metavar="NAME", help="the video to read from a TAO file")
    group = parser.add_argument_group(
        "edits",
        "Each may be repeated. They apply in order, each to the result of the previous ones. Ids "
        "and frames are numbered as in TRACKS: from 1 in MOTChallenge's formats, otherwise from 0.",
    )
    for option, (syntax, _, description) in EDIT_OPTIONS.items():
        group.add_argument(
            f"--{option}",
            dest="edits",
            action="append",
            type=partial(_parse_argument, option),
            metavar=syntax,
            help=description,
        )


def run(args: argparse.Namespace) -> None:
    from ovtr.labels.track_edits import TrackEditor
    from ovtr.labels.track_files import TRACK_FORMATS, read_track_file, write_track_file
    from ovtr.outputs import guard_outputs

    if not args.edits:
        raise InputError(f"no edit was given; expected one of --{', --'.join(EDIT_OPTIONS)}")
    if (suffix := args.out.suffix.lower()) not in TRACK_FORMATS:
        raise InputError(f"--out {args.out}: expected a suffix of {', '.join(TRACK_FORMATS)}")
    if suffix == ".txt" and any(argument.option == "rename" for argument in args.edits):
        raise InputError(f"--out {args.out}: MOTChallenge text has no names to --rename; use .csv")
    with guard_outputs("edit", [args.out], inputs=[args.tracks]):
        stored = read_track_file(args.tracks, sequence=args.sequence)
        editor = TrackEditor(stored.iter_frames(untracked=True), first_frame=stored.first_id)
        summaries = []
        for argument in args.edits:
            label = f"--{argument.option} {argument.text}"
            try:
                result = editor.apply_edit(_create_edit(argument, stored))
            except InputError as error:
                raise InputError(f"{label}: {error}") from None
            new_id = "" if result.new_id is None else f", new id {result.new_id}"
            summaries.append(f"{label}: {result.box_count} boxes{new_id}")
        if stored.masks and suffix not in (".jsonl", ".json"):
            logger.warning("%s cannot store the masks; .jsonl and .json can", args.out)
        write_track_file(args.out, editor.iter_frames(), stored)
    print(*summaries, f"wrote {args.out}", sep="\n")


def _parse_argument(option: str, text: str) -> EditArgument:
    syntax, pattern, _ = EDIT_OPTIONS[option]
    if not (match := re.fullmatch(pattern, text)):
        raise argparse.ArgumentTypeError(f"{text!r} is invalid; expected {syntax}")
    return EditArgument(option, text, tuple(field.strip() for field in match.groups()))


def _create_edit(argument: EditArgument, stored: "StoredTracks") -> "Edit":
    from ovtr.labels.track_edits import Delete, Merge, Rename, Split, Swap

    track_id, fields = _resolve_id(argument.fields[0], stored), argument.fields
    match argument.option:
        case "merge":
            return Merge(track_id, _resolve_id(fields[1], stored))
        case "split":
            return Split(track_id, int(fields[1]))
        case "swap":
            return Swap(track_id, _resolve_id(fields[1], stored), int(fields[2]))
        case "rename":
            return Rename(track_id, fields[1])
        case _:
            return Delete(track_id)


def _resolve_id(text: str, stored: "StoredTracks") -> int:
    """Return the integer id in `stored` of the id that the file spells as `text`."""
    track_ids = [key for key, source_id in stored.source_ids.items() if str(source_id) == text]
    if re.fullmatch(r"-?\d{1,15}", text) and int(text) not in stored.source_ids:
        track_ids.append(int(text))
    if not track_ids:
        raise InputError(f"{stored.path} has no track {text}")
    if len(track_ids) > 1:
        raise InputError(f"{stored.path} uses id {text} in several classes; expected unique ids")
    return track_ids[0]
