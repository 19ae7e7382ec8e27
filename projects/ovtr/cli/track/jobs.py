"""Assigns output paths to each input, and validates them before the model loads."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ovtr.cli.track.output import TrackOutput, get_input_identity
from ovtr.errors import InputError
from ovtr.files import find_config_paths, get_file_identity
from ovtr.labels.track_files import DATASET_FORMATS, TRACK_FORMATS
from ovtr.labels.yolo import YoloWriter
from ovtr.outputs.guard import validate_paths
from ovtr.video.addresses import get_stem, is_local, split_name
from ovtr.video.frame_directories import list_input_files
from ovtr.video.image_files import IMAGE_SUFFIXES, is_single_image
from ovtr.video.writer import Writer
from ovtr.visualization.summary import SUMMARY_FORMATS
from ovtr.visualization.writers import OUT_FORMATS, FramesWriter, ImageWriter

# For each option: the writer class of each suffix, and the default file name.
OUTPUT_OPTIONS: dict[str, tuple[Mapping[str, type[Writer]], str]] = {
    "out": (OUT_FORMATS, "{name}.tracked.mp4"),
    "tracks": ({**TRACK_FORMATS, **DATASET_FORMATS}, "{name}.tracks.jsonl"),
    "summary": (SUMMARY_FORMATS, "{name}.summary.jpg"),
}


@dataclass(frozen=True)
class Job:
    argument: str  # the input as on the command line, including any `NAME=`
    address: str
    outputs: list[TrackOutput]


def plan_jobs(arguments: Sequence[str], targets: Mapping[str, str | None]) -> list[Job]:
    """Return a job for each distinct input.

    `targets` maps keys of `OUTPUT_OPTIONS` to a file, a directory, a pattern, "" for the default
    path, or None for no output.
    """
    inputs = {_locate_input(argument): argument for argument in arguments}
    names, jobs = _assign_names(list(inputs)), []
    used_names = set(names)
    for (location, argument), default_name in zip(inputs.items(), names, strict=True):
        user_name, address = split_name(argument)
        identity = get_input_identity(address)
        patterns = [
            _resolve_target(option, target, address, is_batch=len(inputs) > 1)
            for option, target in targets.items()
            if target is not None
        ]
        alternatives = _iter_alternative_names(location, user_name or default_name, used_names)
        for name in itertools.chain([user_name or default_name], alternatives):
            outputs = [TrackOutput.from_pattern(*pattern, name) for pattern in patterns]
            if not any(o.is_named_after_input and o.has_other_input(identity) for o in outputs):
                break
        used_names.add(name)
        jobs.append(Job(argument, address, outputs))
    return jobs


def validate_jobs(
    jobs: Sequence[Job], other_inputs: Iterable[str | Path | None], config: object, resume: bool
) -> None:
    """Raise InputError if an output would replace an input or a protected file.

    With `resume`, an edited output is left to its own job, so that it does not stop the batch.
    """
    inputs = [Path(job.address) for job in jobs if is_local(job.address)]
    inputs += [Path(path) for path in other_inputs if path]
    outputs = [output for job in jobs for output in job.outputs]
    _validate_image_outputs(outputs, inputs)
    input_files = [file for path in inputs for file in list_input_files(path)]
    validate_output_paths(jobs, input_files, config)
    for job in jobs:
        identity = get_input_identity(job.address)
        for output in job.outputs:
            if not (resume and output.is_edited()):
                output.validate_replaceable(identity)


def validate_output_paths(jobs: Sequence[Job], inputs: Iterable[Path], config: object) -> None:
    """Raise InputError if a job writes one of `inputs`, or a file that `config` names.

    In a directory that `config` names, a file with an input's name holds that input's detections.
    """
    stems, config_files = {get_stem(job.address) for job in jobs}, list[Path]()
    for path in find_config_paths(config):
        is_directory = path.is_dir()
        config_files += [f for f in path.glob("*") if f.stem in stems] if is_directory else [path]
    outputs = [output for job in jobs for output in job.outputs]
    other_paths = [output.partial_path for output in outputs if output.partial_path.is_file()]
    other_paths += [path for o in outputs for path in o.writer_class.list_sidecars(o.path)]
    validate_paths([*outputs, *other_paths], [*inputs, *config_files])


def _locate_input(argument: str) -> str:
    return os.path.abspath(argument) if is_local(split_name(argument)[1]) else argument


def _assign_names(locations: list[str]) -> list[str]:
    """Return a distinct name for each input. Equal stems get the differing part of their paths."""
    addresses = [split_name(location)[1] for location in locations]
    names, indices_by_stem = list(map(get_stem, addresses)), defaultdict[str, list[int]](list)
    for index, stem in enumerate(names):
        indices_by_stem[stem].append(index)
    for stem, indices in indices_by_stem.items():
        if len(indices) == 1:
            continue
        if not all(is_local(addresses[index]) for index in indices):
            for suffix, index in enumerate(indices, 1):
                names[index] = f"{stem}_{suffix}"
            continue
        paths = [re.split(r":?[/\\]", addresses[index]) for index in indices]  # drives may differ
        levels = zip(*(components[:-1] for components in paths), strict=False)
        prefix_length = len([*itertools.takewhile(lambda level: len({*level}) == 1, levels)])
        for index, components in zip(indices, paths, strict=True):
            names[index] = "_".join(components[prefix_length:]).replace(".", "_")
    return names


def _iter_alternative_names(location: str, name: str, used_names: set[str]) -> Iterator[str]:
    """Yield camB_clip, clip_2 and so on, for when `name` holds another input's results."""
    directory = Path(location).parent.name if is_local(split_name(location)[1]) else ""
    numbered_names = (f"{name}_{index}" for index in itertools.count(2))
    candidates = itertools.chain([f"{directory}_{name}"] if directory else [], numbered_names)
    return (candidate for candidate in candidates if candidate not in used_names)


def _resolve_target(
    option: str, target: str, address: str, is_batch: bool
) -> tuple[Path, type[Writer]]:
    """Return the output's path, which may contain {name}, and its writer class."""
    formats, default_name = OUTPUT_OPTIONS[option]
    is_image = option == "out" and is_local(address) and is_single_image(Path(address))
    path = Path(target or ("tracked" if is_batch else ".")).expanduser()
    if (
        target.endswith(("/", os.sep))
        or not path.suffix
        or (path.is_dir() and path.suffix not in formats)
    ):
        path /= default_name.replace(".mp4", ".jpg") if is_image else default_name
    suffixes = [suffix for suffix in formats if path.name.lower().endswith(suffix)]
    if not suffixes:
        raise InputError(f"--{option}={target}: the name must end in one of {', '.join(formats)}")
    writer_class = formats[suffix := max(suffixes, key=len)]
    needs_directory = writer_class is YoloWriter
    if is_batch and "{name}" not in str(path.parent if needs_directory else path):
        example = path.parent / f"{{name}}{'/data' * needs_directory}{suffix}"
        raise InputError(
            f"--{option}={target} is one output for several inputs; expected a directory or a "
            f"pattern such as {example}"
        )
    if writer_class is ImageWriter and "{frame}" in path.name:
        return path, FramesWriter
    if writer_class is ImageWriter and not is_image:
        raise InputError(f"--{option}={target} is one image; expected .mp4 or frames/{{frame}}.jpg")
    return path, writer_class


def _validate_image_outputs(outputs: list[TrackOutput], inputs: list[Path]) -> None:
    """Reject an output image that the next run would read as a frame of its input."""
    input_directories = {get_file_identity(path) for path in inputs if path.is_dir()}
    image_directories = input_directories | {
        get_file_identity(path.parent) for path in inputs if path.suffix.lower() in IMAGE_SUFFIXES
    }
    for output in outputs:
        path, partial_path = output.path, output.partial_path
        directories = image_directories if "{frame}" in path.name else input_directories
        is_image = path.suffix.lower() in IMAGE_SUFFIXES
        if is_image and get_file_identity(path.parent) in directories - {None}:
            raise InputError(f"{path} would be among the input's images; choose another directory")
        if partial_path.is_dir() and get_file_identity(partial_path) in image_directories:
            raise InputError(f"{partial_path} is an input, which a rerun would replace; rename it")
