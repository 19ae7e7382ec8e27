"""Atomic file writes, and stamps that detect a changed file."""

import hashlib
import io
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from PIL import Image

from ovtr.errors import InputError


def validate_writable(paths: Iterable[Path]) -> None:
    """Raise InputError unless a file can be created at each path. Creates no directory."""
    writable_directories = set()
    for path in paths:
        if os.path.isdir(path):
            raise InputError(f"the output {path} is a directory; expected a file name")
        try:
            if path.exists() and not os.access(path, os.W_OK):
                raise InputError(f"cannot write {path}: it is read-only")
            directory = next(filter(Path.exists, Path(os.path.realpath(path)).parents))
            if directory not in writable_directories and not is_special_file(path):
                tempfile.TemporaryFile(dir=directory).close()
                writable_directories.add(directory)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error


def get_file_identity(path: str | Path) -> tuple[int, int] | None:
    """Return the device and inode of `path`, or None if it does not exist."""
    try:
        status = os.stat(os.path.realpath(path))  # realpath resolves `missing/../name`
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which is written to and never replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def replace_atomically(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block ends without an error.

    An OSError from writing it names `path`. `sync` flushes it to the disk first.
    """
    directory = Path(os.path.realpath(path)).parent
    temporary_path = directory / f".{path.stem[:50]}.{secrets.token_hex(4)}.partial{path.suffix}"
    try:
        if is_special_file(path):
            yield path
        else:
            directory.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            replace_file(temporary_path, path, sync)
    except OSError as error:
        if error.errno and (not error.filename or temporary_path.name in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def replace_file(new_path: Path, path: Path, sync: bool = True) -> None:
    """Rename `new_path` over `path`, preserving a symbolic link at `path` and its permissions."""
    if sync:
        with new_path.open("rb+") as file:
            os.fsync(file.fileno())
    with suppress(OSError):  # `path` is new, or the file system has no permissions
        shutil.copymode(path, new_path)
    path.parent.mkdir(parents=True, exist_ok=True)
    new_path.replace(os.path.realpath(path))


def write_json(content: object, path: Path, indent: int = -1) -> None:
    """Write `content` atomically. The JSON is compact unless `indent` is positive."""
    with replace_atomically(path) as temporary_path:
        encoded = msgspec.json.format(msgspec.json.encode(content), indent=indent)
        temporary_path.write_bytes(encoded + b"\n")


def write_image(image: Image.Image, path: Path, **options: Any) -> None:
    """Write `image` atomically in the format of the suffix, with Pillow's save `options`."""
    buffer = io.BytesIO()  # Pillow ignores a short write to a file descriptor
    image.save(buffer, Image.registered_extensions()[path.suffix.lower()], **options)
    with replace_atomically(path, sync=False) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def get_file_stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return the name, size and modification time of each regular file in `files`."""
    statuses = [(file, file.stat()) for file in files if file.is_file()]
    return [(file.name, status.st_size, status.st_mtime_ns) for file, status in statuses]


def compute_digest(*values: object) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of `values` as JSON."""
    return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()[:32]


def find_config_paths(config: object) -> Iterator[Path]:
    """Yield the existing files and directories that the strings in `config` name, at any depth."""
    if isinstance(config, str) and os.path.exists(path := os.path.expanduser(config)):
        yield Path(path)
    elif isinstance(config, dict | list | tuple):
        for value in config.values() if isinstance(config, dict) else config:
            yield from find_config_paths(value)
