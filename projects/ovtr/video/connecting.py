"""Opens cameras and URLs."""

import contextlib
import errno
import sys
from pathlib import Path

import av
from av.container import InputContainer

from ovtr.errors import InputError
from ovtr.video.addresses import is_camera, redact_address
from ovtr.video.decoding import TIMEOUT, iter_packets, open_container
from ovtr.video.hls import open_playlist
from ovtr.video.tls import CERTIFICATE_ERROR, find_ca_file

SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https", "tcp", "udp")
# AVFoundation accepts only a camera's native rates, and few have FFmpeg's default of 29.97.
MAC_CAMERA_RATES = ("30", "25", "60", "29.97", "15")


def open_connection(address: str, format_name: str | None = None) -> InputContainer:
    """Open a camera or URL. FFmpeg's exceptions contain the URL, so none is raised or chained."""
    name = redact_address(address)
    try:
        if is_camera(address):
            return _open_camera(address)
        return _open_url(address.strip(), format_name)
    except av.ExitError:
        cause = f"no response within {TIMEOUT:g} s"
    except av.FFmpegError as error:
        is_tls_error = name.lower().startswith(("https", "rtsps")) and error.errno == errno.EIO
        cause = CERTIFICATE_ERROR if is_tls_error else str(error.strerror)
    except InputError as error:
        cause = str(error)
    except ValueError:
        cause = "this system does not support the input's type"
    raise InputError(f"cannot open {name}: {cause}")


def download_file(url: str, path: Path) -> None:
    """Save the response to `path`. A truncated download is reported when it is decoded."""
    with (
        open_connection(url, "data") as container,
        path.open("wb") as file,
        contextlib.suppress(av.FFmpegError),
    ):
        file.writelines(map(bytes, iter_packets(container)))


def has_known_length(container: InputContainer) -> bool:
    """Return whether the server or the header states a length, which a live stream has not."""
    format_names = set(container.format.name.split(","))
    if format_names & {"hls", "matroska", "flv"} and container.duration:
        return True
    if format_names & {"mov", "avi"} and any(video.frames > 1 for video in container.streams.video):
        return True
    return "hls" not in format_names and (container.size or 0) > 0


def _open_camera(address: str) -> InputContainer:
    if sys.platform != "darwin":
        device = f"/dev/video{address}" if address.isdecimal() else address
        return open_container(device, timeout=TIMEOUT, format="v4l2")

    def open_at_rate(rate: str) -> InputContainer:
        options = {"framerate": rate}
        return open_container(address, timeout=TIMEOUT, format="avfoundation", options=options)

    for rate in MAC_CAMERA_RATES[:-1]:
        with contextlib.suppress(OSError):
            return open_at_rate(rate)
    return open_at_rate(MAC_CAMERA_RATES[-1])


def _open_url(url: str, format_name: str | None) -> InputContainer:
    if (scheme := url.partition(":")[0].lower()) not in SCHEMES:
        raise InputError(f"the scheme is {scheme}; expected one of {', '.join(SCHEMES)}")
    options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1000000", "tls_verify": "0"}
    if ca_file := find_ca_file():
        options.update(tls_verify="1", ca_file=ca_file)
    try:
        return open_container(url, timeout=TIMEOUT, format=format_name, options=options)
    except av.InvalidDataError:
        # FFmpeg verifies HLS segments without these options, and reports a failure as this error.
        if scheme.startswith("http") and (container := open_playlist(url)):
            return container
        raise
