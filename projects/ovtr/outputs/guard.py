"""Rejects an output that would replace an input, or a data file that its command did not write."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ovtr.errors import InputError
from ovtr.files import find_config_paths, get_file_identity, is_special_file, validate_writable
from ovtr.outputs.output import Output

Outputs = Iterable[Output | str | Path | None]
Inputs = Iterable[str | Path | None]
FileIdentities = set[tuple[int, int] | None]


@contextlib.contextmanager
def guard_outputs(
    command: str, outputs: Outputs, inputs: Inputs = (), config: object = None
) -> Iterator[None]:
    """Call `validate_outputs` on entry, and write the manifests that a rerun needs on exit."""
    output_list, input_list = _to_outputs(outputs), list(inputs)
    validate_outputs(command, output_list, input_list, config)
    stamps = [output.compute_stamp() for output in output_list]
    try:
        yield
    finally:
        identities = _get_identities(input_list)
        for output, stamp in zip(output_list, stamps, strict=True):
            if output.compute_stamp() != stamp and _find_protected_files(output, identities):
                output.write_manifest(command)


def validate_outputs(
    command: str, outputs: Outputs, inputs: Inputs = (), config: object = None
) -> None:
    """Raise InputError unless `command` may write every output. Modifies nothing.

    Args:
        command: The subcommand, such as "count". It may replace only what it wrote itself.
        outputs: Paths or `Output` objects. None entries are ignored.
        inputs: The files and directories that the command reads. None entries are ignored.
        config: Nested dicts and lists. Every file that a string in them names is an input.
    """
    output_list = _to_outputs(outputs)
    config_files = [path for path in find_config_paths(config) if path.is_file()]
    input_list = [*inputs, *config_files]
    validate_paths(output_list, input_list)
    identities = _get_identities(input_list)
    for output in output_list:
        validate_ownership(command, output, identities)


def validate_paths(outputs: Outputs, inputs: Inputs) -> None:
    """Raise InputError if an output is an input, is listed twice or is not writable."""
    output_list, identities, real_paths = _to_outputs(outputs), _get_identities(inputs), set()
    for output in output_list:
        for path in [output.path, *output.find_files()]:
            if get_file_identity(path) in identities:
                raise InputError(f"the output {path} is an input; choose another output name")
        real_path = os.path.realpath(output.path)
        if real_path in real_paths and not is_special_file(output.path):
            raise InputError(f"{output.path} would be written twice; expected distinct outputs")
        real_paths.add(real_path)
    validate_writable(output.path for output in output_list)


def validate_ownership(
    command: str, output: Output, input_identities: FileIdentities | None = None
) -> None:
    """Raise InputError if `output` has protected files, unless `command` wrote them as they are."""
    if not (files := _find_protected_files(output, input_identities or set())):
        return
    path, manifest = output.path if output.path in files else files[0], output.read_manifest()
    if manifest and manifest.command == command:
        if not output.is_modified(manifest):
            return
        subject = f"the data set {output.path}" if output.is_dataset else path
        cause = f"{subject} was edited after ovtr {command} wrote it, and is not overwritten"
    elif output.find_data_files():
        cause = f"{path} holds labels, tracks or other data that ovtr {command} did not write"
    else:
        raise InputError(f"the output {path} is an input; choose another output name")
    raise InputError(f"{cause}; choose another output name, or delete it")


def _find_protected_files(output: Output, input_identities: FileIdentities) -> list[Path]:
    """Return the existing data files of `output`, or else its files inside an input directory."""
    if output.has_signature():
        return []
    if data_files := output.find_data_files():
        return data_files
    directories = Path(os.path.realpath(output.path)).parents
    is_inside_input = any(get_file_identity(path) in input_identities for path in directories)
    return output.find_files() if is_inside_input else []


def _to_outputs(outputs: Outputs) -> list[Output]:
    return [item if isinstance(item, Output) else Output(Path(item)) for item in outputs if item]


def _get_identities(paths: Inputs) -> FileIdentities:
    return {get_file_identity(path) for path in paths if path} - {None}
