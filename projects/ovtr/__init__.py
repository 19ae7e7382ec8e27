"""Track anything you can name, or let it name things for you."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ovtr.analytics.counter import Counter
    from ovtr.apis.box_tracker import BoxTracker
    from ovtr.apis.tracker import Tracker
    from ovtr.errors import InputError
    from ovtr.structures.tracks import Tracks

__all__ = ["BoxTracker", "Counter", "InputError", "Tracker", "Tracks"]

_MODULES = {
    "BoxTracker": "apis.box_tracker",
    "Counter": "analytics.counter",
    "InputError": "errors",
    "Tracker": "apis.tracker",
    "Tracks": "structures.tracks",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command starts at once.
    if name not in _MODULES:
        raise AttributeError(f"module 'ovtr' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ovtr.{_MODULES[name]}"), name)
