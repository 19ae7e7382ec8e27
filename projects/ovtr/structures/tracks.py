"""What a tracker reports for one frame."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypedDict

import numpy as np

if TYPE_CHECKING:
    import supervision


class CompressedRle(TypedDict):
    """A mask in COCO's compressed run-length encoding, as its JSON files hold it."""

    size: list[int]  # height, width
    counts: str


@dataclass(frozen=True, eq=False)
class Tracks:
    """The N objects that are visible in one frame."""

    frame: int  # counted from 0
    time: float  # seconds since the first frame
    ids: np.ndarray  # [N] int64, counted from 0 in each video
    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2 in the displayed frame's pixels
    scores: np.ndarray  # [N] from 0 to 1
    names: list[str]
    # Each object's runner-up names with their scores, where the model generates names.
    other_names: list[dict[str, float]] | None = None
    filled: bool = False  # the model skipped this frame; boxes are interpolated
    labels: np.ndarray | None = None  # [N] indices into the texts; None for generated names
    rles: list[CompressedRle] | None = None  # each object's mask, if masks were asked for
    mask_shape: tuple[int, int] = (0, 0)  # height, width: known also where there is no object
    frame_size: tuple[int, int] | None = None  # width and height in pixels, if known
    detection_indices: np.ndarray | None = None  # [N] rows of the input of `BoxTracker.update`

    @classmethod
    def create_empty(cls, frame: int, time: float, frame_size: tuple[int, int]) -> Self:
        """Return the tracks of a frame without objects."""
        ids, boxes = np.zeros(0, np.int64), np.zeros((0, 4), np.float32)
        return cls(frame, time, ids, boxes, boxes[:, 0], [], labels=ids, frame_size=frame_size)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def masks(self) -> np.ndarray | None:
        """[N, H, W] bool, decoded at each use. None unless masks were asked for."""
        from pycocotools import mask as coco

        if self.rles is None:
            return None
        if not self.rles:
            return np.zeros((0, *self.mask_shape), bool)
        return np.ascontiguousarray(coco.decode(self.rles).transpose(2, 0, 1)).view(bool)

    def to_supervision(self) -> "supervision.Detections":
        """Convert to supervision's `Detections`, for its annotators, zones and counters."""
        import supervision

        return supervision.Detections(
            xyxy=self.boxes,
            mask=self.masks,
            confidence=self.scores,
            class_id=np.zeros_like(self.ids) if self.labels is None else self.labels,
            tracker_id=self.ids,
            data={"class_name": np.array(self.names, dtype=str)},
        )
