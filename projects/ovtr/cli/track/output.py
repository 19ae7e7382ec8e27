"""An output of `ovtr track`, and its relation to the input that it was written from."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from ovtr.errors import InputError
from ovtr.files import compute_digest, get_file_stamps
from ovtr.outputs import Output
from ovtr.outputs.guard import validate_ownership
from ovtr.outputs.manifest import InputIdentity
from ovtr.video.addresses import is_local, redact_address
from ovtr.video.frame_directories import list_input_files
from ovtr.video.writer import Writer

COMMAND = "track"


def get_input_identity(address: str) -> InputIdentity:
    if not is_local(address):
        return InputIdentity(redact_address(address))
    stamps = []
    with contextlib.suppress(OSError):  # reported when the input is opened
        stamps = get_file_stamps(list_input_files(Path(address)))
    return InputIdentity(quote(os.fsencode(os.path.realpath(address))), compute_digest(stamps))


@dataclass(frozen=True, kw_only=True)
class TrackOutput(Output):
    writer_class: type[Writer]
    is_named_after_input: bool = False

    @classmethod
    def from_pattern(cls, pattern: Path, writer_class: type[Writer], name: str) -> "TrackOutput":
        """Return the output at `pattern`, in which `name` replaces {name}."""
        return cls(
            Path(str(pattern).replace("{name}", name)),
            list_files=writer_class.list_files,
            is_dataset=writer_class.is_dataset,
            writer_class=writer_class,
            is_named_after_input="{name}" in str(pattern),
        )

    @property
    def partial_path(self) -> Path:
        """Where a rerun writes until it finishes: a file, or a directory for several files."""
        if self.writer_class.has_multiple_files:
            return self.path.with_name(re.sub("[{}]", "", self.path.stem) + ".partial")
        real_path = Path(os.path.realpath(self.path))
        return real_path.with_name(f"{real_path.stem}.partial{self.path.suffix}")

    def is_finished(self, identity: InputIdentity, fingerprint: str) -> bool:
        """Return whether a run with this input and `fingerprint` wrote the output to its end.

        A track file stays finished when it is edited. A modified video or image does not.
        """
        manifest = self.read_manifest()
        if not (manifest and manifest.input and identity.stamp):
            return False
        return (
            identity.is_same_input(manifest.input)
            and (manifest.input.stamp, manifest.fingerprint) == (identity.stamp, fingerprint)
            and (not self.is_modified(manifest) or bool(self.find_data_files()))
        )

    def is_edited(self) -> bool:
        manifest = self.read_manifest()
        return manifest is not None and manifest.command == COMMAND and self.is_modified(manifest)

    def has_other_input(self, identity: InputIdentity) -> bool:
        manifest = self.read_manifest()
        return bool(manifest and manifest.input and not identity.is_same_input(manifest.input))

    def validate_replaceable(self, identity: InputIdentity) -> None:
        """Apply the guard, and reject another input's results unless the user named the file."""
        if (self.is_named_after_input or self.is_dataset) and self.has_other_input(identity):
            raise InputError(
                f"{self.path} holds the results of another input; choose another output name"
            )
        validate_ownership(COMMAND, self)
