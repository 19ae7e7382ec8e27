"""One output of a command: its files, its manifest, and whether it changed after it was written."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ovtr.files import compute_digest, get_file_stamps, write_json
from ovtr.outputs.manifest import InputIdentity, Manifest

# Formats that hold neither labels nor tracks. Every other file is a data file.
MEDIA_SUFFIXES = {
    ".mp4", ".mov", ".mkv", ".jpg", ".jpeg", ".png", ".svg", ".pdf", ".html", ".htm", ".onnx",
    ".safetensors", ".pth",
}  # fmt: skip
HEADER_BYTES = 1 << 20


@dataclass(frozen=True)
class Output:
    """A file that a command writes.

    Attributes:
        signature: A pattern that matches the start of this output and of no label or track file.
            An existing file that matches is replaced without a manifest.
        list_files: Maps `path` to the files of an output that has several.
        is_dataset: Every file is protected, including images and files without numbers.
    """

    path: Path
    signature: bytes | None = None
    list_files: Callable[[Path], Iterable[Path]] | None = None
    is_dataset: bool = False

    def find_files(self) -> list[Path]:
        """Return the files of this output that exist."""
        files = self.list_files(self.path) if self.list_files else [self.path]
        return sorted(file for file in files if file.is_file())

    def find_data_files(self) -> list[Path]:
        """Return the existing files that may hold labels or tracks."""
        return [file for file in self.find_files() if self.is_dataset or _is_data_file(file)]

    def has_signature(self) -> bool:
        if self.signature is None or not self.path.is_file():
            return False
        return bool(re.match(self.signature, _read_header(self.path)))

    def compute_stamp(self) -> str:
        return compute_digest(get_file_stamps(self.find_files()))

    def get_hidden_path(self, extension: str) -> Path:
        """Return `.NAME.extension` beside the real path of the output."""
        real_path = Path(os.path.realpath(self.path))
        return real_path.with_name(f".{real_path.name}.{extension}")

    @property
    def manifest_path(self) -> Path:
        return self.get_hidden_path("receipt")

    def read_manifest(self) -> Manifest | None:
        """Return None if the output has no files, or no valid manifest."""
        with contextlib.suppress(OSError, msgspec.DecodeError):
            if self.find_files():
                return msgspec.json.decode(self.manifest_path.read_bytes(), type=Manifest)
        return None

    def write_manifest(
        self, command: str, identity: InputIdentity | None = None, fingerprint: str | None = None
    ) -> None:
        """Record the files as they are now, after `command` has closed them."""
        stamp, digest = self.compute_stamp(), self._compute_content_digest()
        write_json(Manifest(command, identity, stamp, digest, fingerprint), self.manifest_path)

    def is_modified(self, manifest: Manifest) -> bool:
        """Return whether the files changed after the run that wrote `manifest`."""
        if manifest.files_stamp is None:  # that run was killed
            heartbeat = self.manifest_path.stat().st_mtime_ns
            times = [time for *_, time in get_file_stamps(self.find_data_files())]
            return manifest.has_heartbeat and max(times, default=0) > heartbeat
        if manifest.files_stamp == self.compute_stamp():
            return False
        return manifest.content_digest != self._compute_content_digest()

    def _compute_content_digest(self) -> str:
        return compute_digest([(file.name, _hash_file(file)) for file in self.find_files()])


def _hash_file(path: Path) -> str | int:
    """Return the SHA-256 of a data file, or only the size of a media file, which can be large."""
    if path.suffix.lower() in MEDIA_SUFFIXES:
        return path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_data_file(path: Path) -> bool:
    """A file without a digit holds no box."""
    return path.suffix.lower() not in MEDIA_SUFFIXES and bool(re.search(rb"\d", _read_header(path)))


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)
