"""Building the modules of a config, and preparing a built model for tracking."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from mmengine.registry import DefaultScope

from ovtr.errors import InputError
from ovtr.models.base import TrackingModel
from ovtr.models.ops.devices import select_device, select_dtype

BUILD_ERRORS = (AssertionError, KeyError, TypeError, ValueError)


@contextmanager
def catch_build_errors(description: str) -> Iterator[None]:
    """Use mmdet's registries, and convert errors in building `description` to `InputError`."""
    try:
        with DefaultScope.overwrite_default_scope("mmdet"):
            yield
    except InputError:
        raise
    except BUILD_ERRORS as error:
        raise to_input_error(error, description) from error


def to_input_error(error: Exception, description: str) -> InputError:
    cause = " ".join(map(str, error.args or [type(error).__name__])).partition(". Please check")[0]
    last_frame = traceback.extract_tb(error.__traceback__)[-1]
    file = Path(last_frame.filename)
    location = "" if "mmengine" in file.parts else f" ({file.name}:{last_frame.lineno})"
    return InputError(f"cannot build {description}: {' '.join(cause.split())}{location}")


def prepare_for_tracking(model: TrackingModel, inference: Mapping[str, Any]) -> TrackingModel:
    """Apply `size`, `score_thr`, `device` and `precision` of `inference` to `model`, in place."""
    model.require_weights()
    if (size := inference.get("size")) is not None:
        model.set_size(None if size == "original" else int(size))
    if inference.get("score_thr") is not None:
        model.set_score_thr(inference["score_thr"])
    device = select_device(inference.get("device"))
    model.to(device).tune_for_inference(select_dtype(inference.get("precision", "fp32"), device))
    return model


@contextmanager
def override_attributes(model: object, settings: Mapping[str, Any]) -> Iterator[None]:
    """Set attributes of `model`, given by dotted paths such as `tracker.iou_thr`, temporarily."""

    def set_attributes(values: Mapping[str, Any]) -> None:
        for path, value in values.items():
            parent, _, name = path.rpartition(".")
            setattr(attrgetter(parent)(model) if parent else model, name, value)

    try:
        original_values = {path: attrgetter(path)(model) for path in settings}
    except AttributeError as error:
        raise InputError(f"test_cfg.per_source does not fit this model: {error}") from error
    set_attributes(settings)
    try:
        yield
    finally:
        set_attributes(original_values)
