"""Turns termination signals into SystemExit, so that a command closes its files."""

import contextlib
import signal
import sys
from collections.abc import Iterator

STOP_SIGNAL_NAMES = ("SIGTERM", "SIGHUP", "SIGBREAK")  # Windows has SIGBREAK and no SIGHUP


@contextlib.contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Exit with status 128 + signal. A signal that is ignored, as under `nohup`, stays ignored."""
    signals = [getattr(signal, name) for name in STOP_SIGNAL_NAMES if hasattr(signal, name)]
    previous_handlers = {
        signum: handler
        for signum in signals
        if (handler := signal.getsignal(signum)) != signal.SIG_IGN
    }

    def raise_exit(signum: int, _: object) -> None:
        for other_signum in previous_handlers:  # a closed terminal sends SIGHUP twice
            signal.signal(other_signum, signal.SIG_IGN)
        sys.exit(128 + signum)

    for signum in previous_handlers:
        signal.signal(signum, raise_exit)
    try:
        yield
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
