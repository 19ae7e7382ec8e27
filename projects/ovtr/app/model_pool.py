"""The models that all tabs share, and the thread that runs them."""

import contextvars
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from ovtr.apis.loading import load_model
from ovtr.apis.tracker import Tracker, read_vocabulary
from ovtr.app.settings import Settings, split_rows

if TYPE_CHECKING:
    from ovtr.models.base import TrackingModel


class ModelPool:
    """Loads each model once. `options` are the arguments of `Tracker` that select the model."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self._models: dict[bool, TrackingModel] = {}  # by `_uses_text_model`
        # One queue serves previews and the steps of all runs in turn.
        self._executor = ThreadPoolExecutor(1, "ovtr-model")

    def submit_call[T](self, function: Callable[..., T], *args: Any) -> Future[T]:
        """Call `function` on the model thread. Its warnings go to the caller's context."""
        return self._executor.submit(contextvars.copy_context().run, function, *args)

    def preload_model(self) -> None:
        """Start loading the text model. If that fails, its first use raises the error again."""
        self.submit_call(self._load_model, True)

    def create_tracker(self, settings: Settings) -> Tracker:
        """Return the tracker that `ovtr track` builds. Call it through `submit_call`."""
        vocabulary = read_vocabulary(settings.texts.strip() or None)
        boxes = split_rows(settings.boxes)
        model_options = self.options
        if vocabulary is not None or not boxes:  # boxes alone need no shared model
            model_options = dict(model=self._load_model(self._uses_text_model(settings)))
        return Tracker(
            vocabulary, boxes=boxes, score_thr=settings.score_thr, masks=settings.masks or None,
            reid=settings.reid or None, max_objects=settings.max_objects, **model_options,
        )  # fmt: skip

    def get_default_threshold(self, settings: Settings) -> float | None:
        """Return the `score_thr` of the model for `settings`, or None until that is loaded."""
        model = self._models.get(self._uses_text_model(settings))
        return None if model is None else model.score_thr

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _uses_text_model(self, settings: Settings) -> bool:
        return bool(settings.texts.strip() or self.options.keys() & {"config", "checkpoint"})

    def _load_model(self, has_texts: bool) -> "TrackingModel":
        if has_texts not in self._models:
            self._models[has_texts] = load_model(None, self.options, has_texts)
        return self._models[has_texts]
