"""One run's exclusive use of an output: its lock, its manifest and the replacement on a rerun."""

import contextlib
import itertools
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import filelock

from ovtr.cli.track.output import COMMAND, TrackOutput
from ovtr.errors import InputError
from ovtr.files import is_special_file, replace_file, write_json
from ovtr.outputs.manifest import InputIdentity, Manifest

MAX_WRITE_SECONDS = 60  # an upper bound on the duration of one frame's write


class OutputLease:
    """Locks `output` until `release_lock`. The run writes to `target`.

    A first result is written in place, so that it can be read as it grows. A rerun writes to a
    partial file, which replaces the previous result on `publish_result`.
    """

    def __init__(self, output: TrackOutput, identity: InputIdentity, is_replayable: bool) -> None:
        self.output = self.target = output
        self._identity, self._is_replayable = identity, is_replayable
        self._manifest_path: Path | None = None
        lock_path = output.get_hidden_path("lock")
        self._lock = filelock.FileLock(lock_path, blocking=False, thread_local=False)
        if is_special_file(output.path):
            return
        output.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            message = f"another run is writing {output.path}; choose another output name"
            raise InputError(message) from None

    @property
    def is_partial(self) -> bool:
        return self.target is not self.output

    def select_target(self) -> None:
        """Set `target`, and record in its manifest that it is being written."""
        output = self.output
        if any(file.stat().st_size for file in output.find_files()):
            path = next(filter(self._can_use_partial, _iter_partial_paths(output.partial_path)))
            if output.writer_class.has_multiple_files:
                shutil.rmtree(path, ignore_errors=True)
                path.mkdir()
                path /= output.path.name
            self.target = replace(output, path=path)
        if self._lock.is_locked:
            self._manifest_path = self.target.manifest_path
            write_json(Manifest(COMMAND, self._identity, has_heartbeat=True), self._manifest_path)

    @contextlib.contextmanager
    def record_write(self) -> Iterator[None]:
        """Keep the manifest newer than the files, so that an edit after a SIGKILL is detected."""
        self._update_heartbeat((time.time() + MAX_WRITE_SECONDS,) * 2)
        try:
            yield
        finally:
            self._update_heartbeat(None)

    def publish_result(self, is_complete: bool, is_input_exhausted: bool) -> None:
        """Replace the previous result, if the new one is complete.

        The result of a corrupt input replaces only an unfinished result of the same input.
        """
        if not self.is_partial:
            return
        manifest = self.output.read_manifest()
        was_unfinished = bool(manifest and not manifest.fingerprint)
        can_improve = was_unfinished and not self.output.has_other_input(self._identity)
        if is_complete or (is_input_exhausted and self._is_replayable and can_improve):
            self.output.validate_replaceable(self._identity)  # it may have been edited meanwhile
            self.target.manifest_path.unlink(missing_ok=True)
            self._replace_output()
            self.target = self.output

    def write_manifest(self, fingerprint: str | None) -> None:
        if self._lock.is_locked:
            with contextlib.suppress(OSError):  # on a full disk the initial manifest remains
                self.target.write_manifest(COMMAND, self._identity, fingerprint)

    def release_lock(self) -> None:
        if self._lock.is_locked:
            with contextlib.suppress(OSError):  # Windows deletes it on release
                os.unlink(self._lock.lock_file)
            self._lock.release()

    def _update_heartbeat(self, times: tuple[float, float] | None) -> None:
        if self._manifest_path:
            with contextlib.suppress(OSError):
                os.utime(self._manifest_path, times)

    def _can_use_partial(self, path: Path) -> bool:
        """Return whether `path` is free, or holds an unedited result that this run reproduces."""
        if not os.path.lexists(path):
            return True
        has_directory = self.output.writer_class.has_multiple_files
        partial = replace(self.output, path=path / self.output.path.name if has_directory else path)
        return (
            self._is_replayable
            and partial.read_manifest() is not None
            and not (partial.is_edited() or partial.has_other_input(self._identity))
        )

    def _replace_output(self) -> None:
        output, partial_path, writer_class = self.output, self.target.path, self.output.writer_class
        if not writer_class.has_multiple_files:
            replace_file(partial_path, output.path)
            sidecars = map(writer_class.list_sidecars, (partial_path, output.path))
            for partial_sidecar, sidecar in zip(*sidecars, strict=True):
                replace_file(partial_sidecar, sidecar)
            return
        directory = partial_path.parent
        new_files = {
            output.path.parent / file.relative_to(directory): file
            for file in directory.rglob("*")
            if file.is_file()
        }
        stale_files = set(output.find_files()) - new_files.keys() if output.is_dataset else ()
        for path, file in new_files.items():
            replace_file(file, path)
        for path in stale_files:
            if re.search(r"_\d{6,}$", path.stem):  # a key frame of the previous run only
                path.unlink()
        shutil.rmtree(directory)


def _iter_partial_paths(path: Path) -> Iterator[Path]:
    """Yield NAME.partial.EXT, NAME.partial-2.EXT and so on."""
    stem, marker, suffix = path.name.rpartition(".partial")
    yield path
    for index in itertools.count(2):
        yield path.with_name(f"{stem}{marker}-{index}{suffix}")
