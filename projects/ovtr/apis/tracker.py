"""The tracker that programs and the command use."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ovtr.apis.loading import load_inference_settings, load_model
from ovtr.errors import InputError
from ovtr.structures.box_prompt import Boxes, read_boxes
from ovtr.structures.tracks import Tracks
from ovtr.structures.vocabulary import Vocabulary
from ovtr.video.frames import Frame, read_image, validate_pixels
from ovtr.video.reading import Input, open_source
from ovtr.video.source import DEFAULT_FPS, Source

# These import PyTorch, which takes seconds, so they are imported once the options are valid.
if TYPE_CHECKING:
    from ovtr.models.base import TrackingModel
    from ovtr.models.text.base import Prompts
    from ovtr.tracking.session import TrackingSession

type Image = str | Path | np.ndarray
Examples = Mapping[str, Image | Sequence[Image]]
Texts = str | Iterable[str] | Vocabulary | None


class Tracker:
    """Tracks what `texts` name, and the objects in `boxes`. With neither, it generates names.

    `rate` is the number of key frames a second, or "all". `model` is another tracker's, to share.
    The other keywords are the options of `ovtr track`.
    """

    def __init__(
        self,
        texts: Texts = None,
        *,
        examples: Examples | None = None,
        boxes: Boxes | None = None,
        masks: bool | None = None,
        reid: bool | None = None,
        max_objects: int | None = None,
        rate: float | str | None = None,
        config: str | Path | None = None,
        checkpoint: str | Path | None = None,
        text_embeddings: str | Path | None = None,
        device: str | None = None,
        score_thr: float | None = None,
        size: int | str | None = None,
        precision: str | None = None,
        cfg_options: Mapping[str, Any] | None = None,
        model: "TrackingModel | None" = None,
    ) -> None:
        vocabulary = read_vocabulary(texts, examples)
        self.boxes, self.rate = read_boxes(boxes), _parse_rate(rate)
        _validate_max_objects(max_objects, reid)
        options: dict[str, Any] = dict(
            config=config, checkpoint=checkpoint, text_embeddings=text_embeddings, device=device,
            score_thr=score_thr, size=size, precision=precision, cfg_options=cfg_options,
        )  # fmt: skip
        options = {name: value for name, value in options.items() if value is not None}
        self.model: TrackingModel | None = None  # boxes alone need none
        if self.boxes and vocabulary is None and checkpoint is None:
            self.inference = load_inference_settings(model, options)
        else:
            self.model = load_model(model, options, has_texts=vocabulary is not None)
            self.inference = dict(self.model.inference)
            vocabulary = vocabulary or read_vocabulary(self.model.texts or None)
        self.set_texts(vocabulary)
        self.masks = bool(self.inference.get("masks") if masks is None else masks)
        self.max_objects = max_objects
        self.reid = bool((max_objects or self.inference.get("reid")) if reid is None else reid)
        # Box prompts keep their ids in their own stage, so only a model's tracks need it.
        self._reidentifier = self._build_stage_module("reid") if self.reid and self.model else None
        self._segmenter = self._build_stage_module("masks") if self.masks else None
        self._box_tracker = self._build_stage_module("follower") if self.boxes else None
        self.reset()

    def set_texts(self, texts: Texts, examples: Examples | None = None) -> None:
        """Change the texts from the next key frame on. Tracks keep their ids."""
        vocabulary = read_vocabulary(texts, examples)
        if self.model is None and vocabulary is not None:
            raise InputError("this Tracker has only boxes; create a new one with texts")
        self._prompts: Prompts | None = self.model.embed(vocabulary) if self.model else None
        self.vocabulary = vocabulary

    def reset(self) -> None:
        """Make the next `update` start a new video."""
        self.session = self.start_session(None, return_frames=False)
        self._last_tracks: Tracks | None = None

    def update(self, rgb: np.ndarray, time: float | None = None) -> Tracks:
        """Return the tracks of the next [H, W, 3] uint8 frame, `time` seconds into the video."""
        from ovtr.tracking.session import push_image

        last = self._last_tracks
        if time is None:
            time = 0.0 if last is None else last.time + 1 / DEFAULT_FPS
        if not math.isfinite(time):
            raise InputError(f"time={time} must be a finite number of seconds")
        if last is not None and time < last.time:
            raise InputError(
                f"time={time} is less than the previous time={last.time}; "
                "call reset() to start a new video"
            )
        index = 0 if last is None else last.frame + 1
        self._last_tracks = push_image(self.session, validate_pixels(rgb), index, float(time))
        return self._last_tracks

    def track(self, source: Input | Source, fps: float | None = None) -> Iterator[Tracks]:
        """Yield the tracks of each frame of a video, directory, image, camera, URL or arrays."""
        source = source if isinstance(source, Source) else open_source(source, fps)
        results = self.start_session(source, return_frames=False).track_frames(source)
        return (tracks for _, tracks in results)

    def follow(
        self, source: Input | Source, fps: float | None = None
    ) -> Iterator[tuple[Frame, Tracks]]:
        """Yield each frame of `source` with its tracks. The arguments are those of `track`."""
        source = source if isinstance(source, Source) else open_source(source, fps)
        return cast(Iterator[tuple[Frame, Tracks]], self.start_session(source).track_frames(source))

    def start_session(self, source: Source | None, return_frames: bool = True) -> "TrackingSession":
        """Return a new session for `source`, or with None a causal one for the caller's frames."""
        from ovtr.tracking.masks.propagation import MaskStage
        from ovtr.tracking.sampling import VideoInfo
        from ovtr.tracking.session import TrackingSession
        from ovtr.tracking.single_object.stage import SingleObjectStage

        video = VideoInfo(is_causal=True) if source is None else VideoInfo.from_source(source)
        rate, stages = self.rate, []
        if self._reidentifier is not None:
            stages.append(self._reidentifier.start_video(video, self.max_objects))
        if self._box_tracker is not None:
            rate = rate if self.model else rate or self._box_tracker.rate
            names = self._get_class_names if self.model else None
            stages.append(SingleObjectStage(self._box_tracker, self.boxes, source, rate, names))
        if self._segmenter is not None:
            stages.append(MaskStage(self._segmenter, video))
        return TrackingSession(
            self.model,
            lambda: self._prompts,
            video,
            rate=rate,
            stages=stages,
            return_frames=return_frames,
        )

    def _get_class_names(self) -> Sequence[str]:
        return self._prompts.names if self._prompts else ()

    def _build_stage_module(self, key: str) -> Any:
        from ovtr.models.ops.devices import select_device
        from ovtr.tracking.stages import build_stage_module

        device = self.model.device if self.model else select_device(self.inference.get("device"))
        return build_stage_module(key, self.inference, device)


def read_vocabulary(texts: Texts, examples: Examples | None = None) -> Vocabulary | None:
    """Parse `texts`, and read the images in `examples`. Return None if neither is given."""
    if isinstance(texts, Vocabulary):
        return texts
    if texts is None and not examples:
        return None
    images = {
        name: [
            read_image(image) if isinstance(image, str | Path) else validate_pixels(image)
            for image in (value if isinstance(value, list | tuple) else [value])
        ]
        for name, value in (examples or {}).items()
    }
    return Vocabulary.parse(() if texts is None else texts, images)


def _validate_max_objects(max_objects: object, reid: bool | None) -> None:
    if max_objects is None:
        return
    if not isinstance(max_objects, Integral) or max_objects is True or int(max_objects) < 1:
        raise InputError(f"max_objects={max_objects!r} must be an integer of at least 1")
    if reid is not None and not reid:
        raise InputError(f"max_objects={max_objects} needs re-identification, but reid={reid}")


def _parse_rate(rate: float | str | None) -> float | None:
    if rate is None:
        return None
    try:
        if (value := math.inf if rate == "all" else float(rate)) >= 0.001:
            return value
    except ValueError:
        pass
    raise InputError(f"rate={rate} must be at least 0.001 key frames per second, or all")
