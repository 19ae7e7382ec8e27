"""The hidden file beside an output that records which command wrote it, and from what."""

import os
from urllib.parse import unquote_to_bytes

import msgspec


class InputIdentity(msgspec.Struct, frozen=True):
    """Identifies the input of a tracking result."""

    # A percent-encoded real path, since it may not be Unicode, or a redacted URL.
    location: str = msgspec.field(name="place")
    stamp: str | None = None  # digest of the names, sizes and times of a local input's files

    def is_same_input(self, previous: "InputIdentity") -> bool:
        """Return whether this is the `previous` input, which may have been edited or moved."""
        if self.location == previous.location:
            return True
        is_removed = not os.path.exists(unquote_to_bytes(previous.location))
        return self.stamp is not None and self.stamp == previous.stamp and is_removed


class Manifest(msgspec.Struct, omit_defaults=True):
    """The defaults and the stored field names are those of manifests without a `command`."""

    command: str = "track"
    input: InputIdentity | None = msgspec.field(default=None, name="origin")
    # Digest of the files' names, sizes and times when they were closed. None while they are open.
    files_stamp: str | None = msgspec.field(default=None, name="files")
    # Digest of their content, which survives a copy that changes the times.
    content_digest: str | None = None
    # Digest of the model and options. None unless the run finished.
    fingerprint: str | None = msgspec.field(default=None, name="setup")
    # The run touches this manifest after each write, so that a later edit has a later time.
    has_heartbeat: bool = False
