"""Generated shapes at a higher frame rate, for GOVTracker's third stage."""

from typing import Any

from mmdet.registry import DATASETS

from ovtr.datasets.clips import Frame
from ovtr.datasets.synthetic.shapes import ShapeClips, ShapeScene


@DATASETS.register_module()
class SlowShapeClips(ShapeClips):
    """Frames are `step` apart, because cycle consistency needs objects that outlast a clip."""

    def __init__(self, step: float, **options: Any) -> None:
        self.step = step
        super().__init__(**options)

    def load_frames(self, index: int, length: int) -> list[Frame]:
        scene = ShapeScene((self.seed, index), self.size, self.max_shapes)
        return [scene.render_frame(frame_index * self.step) for frame_index in range(length)]
