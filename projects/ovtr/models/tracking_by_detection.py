"""A model made of any detector and any tracker."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from ovtr.errors import InputError
from ovtr.models.base import Part, TrackingModel
from ovtr.models.detectors.base import Detector
from ovtr.models.detectors.mmdet import build_detector
from ovtr.models.text.base import Prompts
from ovtr.models.trackers.base import DetectionTracker
from ovtr.models.trackers.mmdet import build_tracker
from ovtr.structures.instances import TrackInstances
from ovtr.structures.key_frame import KeyFrame, View
from ovtr.structures.vocabulary import Vocabulary


@MODELS.register_module()
class TrackingByDetection(TrackingModel):
    """Builds the modules that a session runs. Other arguments are those of `TrackingModel`.

    Args:
        detector: A `Detector`, or one of mmdet's detectors.
        tracker: A `DetectionTracker`, or one of mmdet's trackers.
        naming: A `Naming`. The default is the detector's `default_naming`.
        rotation: A `RotationSearch`, which detects objects that lie on their side.
        zoom: A `Zoom`, which detects small objects in tiles.
        flow: A `BoxFlow`, which propagates the tracks from one key frame to the next.
        criterion: The losses, if any module is trained.
    """

    def __init__(
        self,
        detector: Part,
        tracker: Part,
        naming: Part | None = None,
        zoom: Part | None = None,
        flow: Part | None = None,
        criterion: Part | None = None,
        rotation: Part | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.detector: Detector = build_detector(detector)
        self.tracker: DetectionTracker = build_tracker(tracker)
        self.naming = MODELS.build(naming or dict(type=self.detector.default_naming))
        self.rotation: Any = MODELS.build(rotation) if rotation else None
        self.zoom: Any = MODELS.build(zoom) if zoom else None
        self.flow: Any = MODELS.build(flow) if flow else None
        skips_idle_frames = self.scheduler is not None and self.scheduler.idle_seconds
        self.needs_thumbnails = bool(flow or self.look_ahead or skips_idle_frames)
        self.criterion = MODELS.build(criterion) if criterion else None
        if self.tracker.needs_embeddings and not self.has_embeddings:
            raise InputError(
                f"model.tracker={type(self.tracker).__name__} needs appearance embeddings, which "
                f"{type(self.detector).__name__} does not provide; choose another tracker"
            )
        self.load_initial_weights()

    @property
    def has_embeddings(self) -> bool:
        return self.detector.has_embeddings

    def convert_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """If `state` is a checkpoint of the detector alone, add the other modules' weights."""
        if state.keys().isdisjoint(self.detector.state_dict()):
            return state
        replaced = {*self.get_missing_weights(), *self.detector.state_dict(prefix="detector.")}
        others = {key: tensor for key, tensor in self.state_dict().items() if key not in replaced}
        return others | {f"detector.{key}": tensor for key, tensor in state.items()}

    def set_size(self, size: int | None) -> None:
        self.detector.set_size(size)

    def embed(self, vocabulary: Vocabulary | None) -> Prompts | None:
        return self.detector.embed(vocabulary)

    def detect(self, views: Sequence[View], prompts: Prompts | None) -> list[InstanceData]:
        return self.detector(views, prompts)

    def name_tracks(
        self,
        tracks: TrackInstances,
        frame: KeyFrame,
        prompts: Prompts | None,
        memory: dict[int, Any],
    ) -> None:
        self.naming(tracks, frame, prompts, memory)

    def set_classes(self, metainfo: Mapping[str, Any]) -> None:
        """Pass the dataset's `metainfo` to the criterion, before training."""
        if self.criterion is not None and hasattr(self.criterion, "set_classes"):
            self.criterion.set_classes(self, metainfo)

    def loss(self, inputs: Any, data_samples: Any) -> dict[str, Tensor]:
        if self.criterion is None:
            return super().loss(inputs, data_samples)
        return self.criterion(self, inputs, data_samples)
