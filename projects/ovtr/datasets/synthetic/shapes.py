"""Generated clips of colored shapes, for training without a download."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from mmdet.registry import DATASETS

from ovtr.datasets.clips import ClipDataset, Frame, build_frame

COLORS = {"red": (220, 40, 40), "green": (40, 190, 60), "blue": (50, 80, 230)}
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
OUTLINES = {  # each fills the square from -1 to 1
    "circle": np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1),
    "square": np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]),
    "triangle": np.array([[0, -1], [1, 1], [-1, 1]]),
}
CLASSES = tuple(f"{color} {shape}" for color in COLORS for shape in OUTLINES)
MIN_VISIBLE_RATIO = 0.4  # of its area, for a shape to be labeled


@dataclass(frozen=True)
class _Lane:
    """A straight path. When its shape leaves the image, a new one enters on the opposite side."""

    start: np.ndarray  # x, y
    velocity: np.ndarray  # pixels per frame
    radius: float
    labels: np.ndarray  # of the successive shapes


class ShapeScene:
    """An endless video of moving, mutually occluding shapes, determined by `seed`."""

    def __init__(self, seed: Any, size: int = 64, max_shapes: int = 4) -> None:
        rng = np.random.default_rng(seed)
        self.name, self.size = f"shapes {seed} of {size} pixels", size
        noise = rng.integers(-15, 16, (4, 4, 3)) + rng.integers(60, 190)
        self.background = cv2.resize(noise.astype(np.uint8), (size, size))
        self.lanes = [
            _Lane(
                start=rng.uniform(0, size, 2),
                velocity=rng.uniform(-0.04, 0.04, 2) * size,
                radius=rng.uniform(0.09, 0.16) * size,
                labels=rng.integers(len(CLASSES), size=16),
            )
            for _ in range(rng.integers(min(2, max_shapes), max_shapes + 1))
        ]

    def render_frame(self, time: float) -> Frame:
        """Return the frame at `time`, with amodal boxes of the visible shapes."""
        image, lane_map = self.background.copy(), np.zeros((self.size, self.size), np.uint8)
        boxes, labels, ids, areas = [], [], [], []
        for lane_index, lane in enumerate(self.lanes):
            period = self.size + 2 * lane.radius
            laps, position = np.divmod(lane.start + lane.radius + lane.velocity * time, period)
            lap, center = int(np.abs(laps).sum()), position - lane.radius
            label = lane.labels[lap % len(lane.labels)]
            color, shape = CLASSES[label].split()
            outline = (center + lane.radius * OUTLINES[shape]).astype(np.float32)
            points = [np.round((outline - 0.5) * 16).astype(np.int32)]  # 4 fractional bits
            cv2.fillPoly(image, points, COLORS[color], shift=4)
            cv2.fillPoly(lane_map, points, (lane_index + 1,), shift=4)
            boxes.append([*(center - lane.radius), *(center + lane.radius)])
            labels.append(label)
            ids.append(lap * len(self.lanes) + lane_index)
            areas.append(cv2.contourArea(outline))
        visible_areas = np.bincount(lane_map.ravel(), minlength=len(self.lanes) + 1)[1:]
        is_visible = visible_areas >= MIN_VISIBLE_RATIO * np.array(areas)
        corners = np.clip(boxes, 0, self.size)[is_visible]
        return build_frame(
            image, corners, np.array(labels)[is_visible], np.array(ids)[is_visible], self.name
        )


@DATASETS.register_module()
class ShapeClips(ClipDataset):
    """`length` clips, each of a different scene, with frames 1 to `max_stride` steps apart."""

    def __init__(
        self,
        length: int = 100_000,
        seed: int = 0,
        size: int = 64,
        max_shapes: int = 4,
        max_stride: int = 2,
        **options: Any,
    ) -> None:
        self.length, self.seed, self.max_stride = length, seed, max_stride
        self.size, self.max_shapes = size, max_shapes
        super().__init__(serialize_data=False, **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        self.count_classes(CLASSES, [np.arange(len(CLASSES))])  # all are equally likely
        return [{}] * self.length

    def load_frames(self, index: int, length: int) -> list[Frame]:
        scene = ShapeScene((self.seed, index), self.size, self.max_shapes)
        stride = 1 + index % self.max_stride
        return [scene.render_frame(step * stride) for step in range(length)]
