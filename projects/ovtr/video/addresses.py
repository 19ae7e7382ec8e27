"""Classifies an input's address, and derives names from it that contain no credential."""

import hashlib
import os
import re
from pathlib import Path

from ovtr.errors import InputError

Address = str | Path | int

# A Path keeps only one of the two slashes.
URL_PREFIX = r"\s*[A-Za-z][\w+]+:/"
CAMERA_DEVICES = ("/dev/video", "/dev/v4l/")


def is_url(address: Address) -> bool:
    return bool(re.match(URL_PREFIX, str(address))) and not os.path.exists(str(address))


def is_camera(address: Address) -> bool:
    """Return whether `address` is a camera's device, or an index that is not also a file name."""
    text = str(address)
    if isinstance(address, int) or text.startswith(CAMERA_DEVICES):
        return True
    return text.isdecimal() and len(text) < 3 and not Path(text).exists()


def is_local(address: Address) -> bool:
    return not is_url(address) and not is_camera(address)


def split_name(argument: str) -> tuple[str | None, str]:
    """Split `NAME=URL` or `NAME=CAMERA` into name and address. Other inputs have the name None."""
    name, _, address = argument.partition("=")
    if is_url(argument) or os.path.exists(argument) or is_local(address):
        return None, argument
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise InputError(
            f"the name of {redact_address(address)} is invalid; expected NAME=URL, where NAME "
            "has letters, digits, spaces, dots and hyphens"
        )
    return name, address


def redact_address(address: Address) -> str:
    """Return `address` for display. A URL becomes `scheme://host:port/[hash]`."""
    if not is_url(address):
        return f"camera {address}" if is_camera(address) else redact_urls(str(address))
    scheme, host, url_hash = _summarize_url(str(address))
    return f"{scheme}://{host}/[{url_hash}]"


def redact_urls(text: str) -> str:
    """Replace every URL in `text` with its redacted form."""
    return re.sub(r"[A-Za-z][\w+]+://\S+", lambda match: redact_address(match[0]), text)


def get_stem(address: Address) -> str:
    """Return the input's name for use in file names. For a URL it is the host and a hash."""
    if is_url(address):
        _, host, url_hash = _summarize_url(str(address))
        return re.sub(r"\W+", "_", re.sub(r":\d*$", "", host)).strip("_") + f"_{url_hash}"
    if is_camera(address):
        return f"camera_{address}" if str(address).isdecimal() else Path(str(address)).name
    path = Path(os.path.abspath(str(address)))
    return path.name if path.is_dir() else path.stem


def _summarize_url(url: str) -> tuple[str, str, str]:
    """Return the scheme, the host with its port, and 8 hexadecimal digits that identify `url`."""
    scheme, remainder = re.split(r":/+", url.strip(), maxsplit=1)
    user_info, _, location = remainder.rpartition("@")
    host = re.split(r"[/?#;]", location)[0]
    # An unescaped password can contain a slash and a path can contain an @, so the host is unknown.
    if re.search(r"[/?#]", user_info):
        host, location = "stream", remainder
    if not re.fullmatch(r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d*)?", host):
        host = "stream"
    # Passwords are not hashed: a dictionary search would recover a weak one.
    identifier = re.sub(r"(?i)(pass|pwd)[a-z]*=[^&_/;]*", "", location)
    return scheme, host, hashlib.sha256(os.fsencode(identifier)).hexdigest()[:8]
