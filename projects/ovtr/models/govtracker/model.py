"""GOVTracker (Qian et al., 2026): detects and tracks objects, and generates their names."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from ovtr.errors import InputError
from ovtr.models.base import Part
from ovtr.models.govtracker.generateu import convert_generateu_state, is_generateu
from ovtr.models.govtracker.generator import Names
from ovtr.models.tracking_by_detection import TrackingByDetection
from ovtr.structures.instances import TrackInstances
from ovtr.structures.key_frame import KeyFrame, View
from ovtr.structures.vocabulary import Vocabulary

logger = logging.getLogger("ovtr")

FALLBACK_NAME = "object"  # if no beam produces a valid name


@MODELS.register_module()
class GOVTracker(TrackingByDetection):
    """Tracking by detection, with a language model instead of a class list.

    Args:
        generator: Generates names from the `features` of the detector's boxes.
        association_head: Computes appearance embeddings. The detector gets it as `embed_boxes`.
        checker: Reranks the generated names.
        options: Those of `TrackingByDetection`. `naming` decides when the generator runs.
    """

    takes_words = False

    def __init__(
        self,
        generator: Part,
        association_head: Part | None = None,
        checker: Part | None = None,
        weights: str | None = None,
        **options: Any,
    ) -> None:
        self._has_association_head = bool(association_head)  # the base constructor reads it
        super().__init__(**options)
        self.association_head: Any = MODELS.build(association_head) if association_head else None
        self.generator = MODELS.build(generator)
        self.checker = MODELS.build(checker) if checker else None
        self.initial_weights = weights
        self.load_initial_weights()

    @property
    def has_embeddings(self) -> bool:
        return self._has_association_head or super().has_embeddings

    def embed(self, vocabulary: Vocabulary | None) -> None:
        if vocabulary is not None:
            raise InputError(
                "GOVTracker generates names and takes no words; omit --texts or --config"
            )

    def detect(self, views: Sequence[View], prompts: Any) -> list[InstanceData]:
        """Return each view's detections, with score 0 for those that the generator cannot name."""
        options = dict(embed_boxes=self.association_head) if self.association_head else {}
        view_detections = self.detector(views, None, **options)
        view_rows = [detections.scores.nonzero()[:, 0] for detections in view_detections]
        pairs = list(zip(view_detections, view_rows, strict=True))
        features = torch.cat([detections.features[rows] for detections, rows in pairs])
        masks = self.generator.can_name(features.to(self.device)).cpu()
        for (detections, rows), mask in zip(
            pairs, masks.split([*map(len, view_rows)]), strict=True
        ):
            detections.scores[rows] *= mask
        return view_detections

    def name_tracks(
        self, tracks: TrackInstances, frame: KeyFrame, prompts: Any, memory: dict[int, Any]
    ) -> None:
        track_names = self.naming(tracks, memory, self)
        tracks.names = [next(iter(names)) for names in track_names]
        tracks.other_names = [dict(list(names.items())[1:]) for names in track_names]

    def retrieve_embeddings(self, features: Tensor) -> Tensor:
        """Return CPU unit vectors [N, D] that change when the names of `features` [N, C] would."""
        return self.generator.retrieve_embeddings(features.to(self.device)).cpu()

    def generate_names(self, features: Tensor) -> list[Names]:
        """Return at least one name for each row of `features` [N, C], best first."""
        features = features.to(self.device)
        object_names = self.generator(features) if len(features) else []
        if self.checker is not None and object_names:
            object_names = self.checker(features, object_names)
        return [names or {FALLBACK_NAME: 0.0} for names in object_names]

    def convert_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        if not is_generateu(state):
            return state
        embedder = self.association_head
        if self.criterion is None and embedder is not None and embedder.head is not None:
            logger.warning("GenerateU has no association head, so RoI features are matched instead")
            embedder.head = None
        return convert_generateu_state(state)
