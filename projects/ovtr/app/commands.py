"""Formats the `ovtr` commands that write the same files as the page."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from ovtr.app.settings import Settings, split_rows
from ovtr.labels.track_edits import Delete, Merge, Rename

type PageEdit = Merge | Delete | Rename


def format_commands(
    video: str, stem: str, settings: Settings, edits: Sequence[PageEdit], options: Mapping[str, str]
) -> str:
    """Return one command per line. `stem` starts the output names; `options` select the model."""
    video, stem = (f"./{path}" if path.startswith("-") else path for path in (video, stem))
    tracks = f"{stem}.tracks.jsonl"
    track = ["track", video, *_format_option("texts", [settings.texts.strip()])]
    track += _format_option("box", split_rows(settings.boxes))
    track += _format_option("score-thr", [settings.score_thr])
    track += ["--masks"] * settings.masks + ["--reid"] * settings.reid
    track += _format_option("max-objects", [settings.max_objects])
    for name, value in options.items():
        track += _format_option(name.replace("_", "-"), [value])
    commands = [[*track, "--tracks", tracks]]
    if edits:
        arguments = [argument for edit in edits for argument in _format_edit(edit)]
        commands.append(["edit", tracks, *arguments, "--out", tracks := f"{stem}.edited.jsonl"])

    lines, zones = split_rows(settings.lines), split_rows(settings.zones)
    count = ["count", tracks, *_format_option("line", lines), *_format_option("zone", zones)]
    count += _format_option("every", [settings.every])
    if lines or zones:
        count += ["--out", f"{stem}.counts.csv", "--events", f"{stem}.events.csv"]
        count += ["--plot", f"{stem}.counts.png"]
    if len(zones) > 1:
        count += ["--movements", f"{stem}.movements.csv"]
    count += ["--report", f"{stem}.report.html", "--video", video, "--out", f"{stem}.counted.mp4"]
    return "\n".join(shlex.join(["ovtr", *command]) for command in (*commands, count))


def _format_edit(edit: PageEdit) -> list[str]:
    match edit:
        case Merge(target_id, source_id):
            return ["--merge", f"{target_id},{source_id}"]
        case Rename(track_id, name):
            return ["--rename", f"{track_id}={name}"]
        case Delete(track_id):
            return ["--delete", str(track_id)]


def _format_option(name: str, values: Iterable[object]) -> list[str]:
    arguments = []
    for text in (str(value) for value in values if value not in (None, "")):
        # argparse takes a separate value that starts with a dash for an option.
        arguments += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
    return arguments
