"""Collects the library's warnings, and translates its messages to the page's terms."""

import contextlib
import logging
import re
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from ovtr.errors import InputError, format_error

logger = logging.getLogger("ovtr")

# Patterns that name an option or an operation that the page lacks, and their replacements.
PAGE_TERMS = {
    r"\bevery=(?=[-\d])": "Interval ",
    r"\bmax_objects=(?=[-\d])": "Max objects ",
    r"\bscore_thr=(?=[-\d])": "Threshold ",
    r"--texts\b": "Words",
    r"--box\b": "Boxes",
    r" is from a run that did not finish;": " was not tracked to its end;",
    r", so split one track and delete the overlap first$": ", so they cannot be merged",
}

_current_warnings: ContextVar[list[str]] = ContextVar("warnings")


class _WarningHandler(logging.Handler):
    def __init__(self, warnings: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._warnings = warnings

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if _current_warnings.get(None) is self._warnings and message not in self._warnings:
            self._warnings.append(message)


@contextlib.contextmanager
def collect_warnings(warnings: list[str]) -> Iterator[None]:
    """Append the warnings that this context logs to `warnings`, and none of other requests."""
    handler, token = _WarningHandler(warnings), _current_warnings.set(warnings)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        _current_warnings.reset(token)


def describe_error(error: Exception) -> str:
    """Return one line for the page. The traceback of an unexpected error is logged."""
    if isinstance(error, InputError | OSError):
        return format_error(error)
    logger.error("unexpected error", exc_info=error)
    return f"{type(error).__name__}: {format_error(error)} (the terminal has the traceback)"


def translate_message(message: str, directory: Path) -> str:
    """Name the page's fields, and remove the paths of the subdirectories of `directory`."""
    message = re.sub(re.escape(str(directory)) + r"([/\\]tmp\w+)*[/\\]", "", message)
    for pattern, replacement in PAGE_TERMS.items():
        message = re.sub(pattern, replacement, message)
    return message
