"""Serves the page on the loopback interface, to clients that know its token."""

import contextlib
import secrets
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ovtr.analytics.source_video import open_video
from ovtr.app.model_pool import ModelPool
from ovtr.app.routes import Api
from ovtr.errors import InputError

HOST = "127.0.0.1"
DEFAULT_PORTS = range(7860, 7960)
SHUTDOWN_TIMEOUT = 1  # seconds for requests in progress
HEADERS = [
    # The report has inline styles and images.
    (
        "Content-Security-Policy",
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'",
    ),
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
]


@contextlib.contextmanager
def serve_app(video: str | None, port: int | None, options: Mapping[str, str]) -> Iterator[str]:
    """Serve on a thread, and yield the page's URL. `options` are arguments of `Tracker`.

    Uploads and results are in a private temporary directory, which is deleted on exit.
    """
    source = None if video is None else open_video(video)
    with (
        _bind_socket(port) as listener,
        tempfile.TemporaryDirectory(prefix="ovtr-app-") as directory,
        contextlib.closing(ModelPool(options)) as pool,
        contextlib.closing(Api(pool, Path(directory), source)) as api,
    ):
        token = secrets.token_urlsafe(24)
        app = _require_token(Router([Mount(f"/{token}", routes=api.create_routes())]), token)
        config = uvicorn.Config(
            app, headers=HEADERS, log_config=None, access_log=False, lifespan="off", ws="none",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
        )  # fmt: skip
        server, url = uvicorn.Server(config), f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        thread = threading.Thread(target=server.run, args=[[listener]], name="ovtr-server")
        thread.start()
        try:
            pool.preload_model()
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _require_token(app: ASGIApp, token: str) -> ASGIApp:
    """The token is the path's first segment: a cookie would also be sent to other local ports."""

    async def check_token(scope: Scope, receive: Receive, send: Send) -> None:
        segment = scope["path"].removeprefix("/").partition("/")[0]
        if secrets.compare_digest(segment.encode(), token.encode()):
            await app(scope, receive, send)
        else:
            message = "The token is missing or out of date; open the URL that ovtr app printed."
            await PlainTextResponse(message, 403)(scope, receive, send)

    return check_token


def _bind_socket(port: int | None) -> socket.socket:
    for candidate in DEFAULT_PORTS if port is None else [port]:
        with contextlib.suppress(OSError, OverflowError):
            return socket.create_server((HOST, candidate))
    raise InputError(f"port {candidate} is in use or not permitted; pass another --port")
