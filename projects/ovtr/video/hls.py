"""Reads HLS through urllib, which applies the user's certificate settings to every segment."""

import base64
import contextlib
import http.client
import io
import ssl
import urllib.request
from collections.abc import Iterator, Mapping
from urllib.parse import unquote_to_bytes, urlsplit

from av.container import InputContainer

from ovtr.errors import InputError
from ovtr.video.decoding import TIMEOUT, open_container
from ovtr.video.tls import CERTIFICATE_ERROR, create_ssl_context

PLAYLIST_SIGNATURE = b"#EXTM3U"
MAX_SEGMENT_BYTES = 256 << 20


def open_playlist(url: str) -> InputContainer | None:
    """Open the HLS playlist at `url`. Return None if the response is not a playlist."""
    context = create_ssl_context()

    def fetch_segment(segment_url: str, flags: int, options: Mapping[str, str]) -> io.BytesIO:
        with _send_request(segment_url, context, options) as response:
            content = response.read(MAX_SEGMENT_BYTES + 1)
        if len(content) > MAX_SEGMENT_BYTES:
            raise InputError(f"an HLS segment exceeds the limit of {MAX_SEGMENT_BYTES} bytes")
        return io.BytesIO(content)

    with _send_request(url, context, {}) as response:
        if response.read(len(PLAYLIST_SIGNATURE)) != PLAYLIST_SIGNATURE:
            return None
        if urlsplit(response.url)[2:4] != urlsplit(url)[2:4]:
            url = response.url  # segments are relative to the target of a redirect
    options = {"http_persistent": "0", "http_multiple": "0", "analyzeduration": "1000000"}
    return open_container(
        url, timeout=TIMEOUT, format="hls", options=options, io_open=fetch_segment
    )


@contextlib.contextmanager
def _send_request(
    url: str, context: ssl.SSLContext, options: Mapping[str, str]
) -> Iterator[http.client.HTTPResponse]:
    """Send a GET request with FFmpeg's byte range `options`. No error contains the URL."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise InputError(f"an HLS segment uses {parts.scheme}; expected unencrypted http or https")
    user_info, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    if user_info:
        credentials = base64.b64encode(unquote_to_bytes(user_info)).decode()
        request.add_unredirected_header("Authorization", f"Basic {credentials}")
    if "end_offset" in options:
        request.add_header("Range", f"bytes={options['offset']}-{int(options['end_offset']) - 1}")
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT, context=context) as response:
            yield response
    except OSError as error:
        is_tls_error = isinstance(getattr(error, "reason", error), ssl.SSLError)
        cause = CERTIFICATE_ERROR if is_tls_error else str(error)
        raise InputError(f"an HLS request failed: {cause}") from None
    except (http.client.HTTPException, UnicodeError) as error:
        raise InputError(f"an HLS request failed: {type(error).__name__}") from None
