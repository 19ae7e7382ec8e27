"""Headless Chromium, for tests of pages."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, BrowserContext, Page, Route, sync_playwright

FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
REMOTE_URL = re.compile(r"^\w+://(?!/|127\.0\.0\.1[:/])")


@contextmanager
def launch_browser() -> Iterator[Browser]:
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "these tests need Chromium on PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=FLAGS) as browser,
    ):
        yield browser


@contextmanager
def open_context(browser: Browser, width: int, height: int) -> Iterator[BrowserContext]:
    """Yield a profile that fails on exit after a script error or a request to another host.

    Such a request is never sent.
    """
    errors: list[str] = []

    def reject_request(route: Route) -> None:
        errors.append(f"requested {route.request.url}")
        route.abort()

    with browser.new_context(viewport=dict(width=width, height=height)) as context:
        context.route(REMOTE_URL, reject_request)
        context.on("weberror", lambda error: errors.append(str(error.error)))
        yield context
    assert not errors, errors


@contextmanager
def open_page(url: str, width: int = 1280, height: int = 900) -> Iterator[Page]:
    """Yield a page at a file: or loopback `url`, with the checks of `open_context`."""
    with launch_browser() as browser, open_context(browser, width, height) as context:
        page = context.new_page()
        page.goto(url)
        yield page
