"""Generated shapes as a test set."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mmdet.registry import DATASETS

from ovtr.datasets.synthetic.shapes import CLASSES, ShapeScene
from ovtr.datasets.videos.frame_readers import FrameReader
from ovtr.datasets.videos.labeled_videos import LabelledVideos
from ovtr.labels.tables import Labels
from ovtr.labels.tao import parse_labels
from ovtr.video.frames import Frame

FPS = 10


@dataclass(frozen=True)
class ShapeFrameReader(FrameReader):
    scene: ShapeScene = field(kw_only=True)

    def read_frames(self, to_end: bool = False) -> Iterator[Frame]:
        return (
            self.build_frame(index, self.scene.render_frame(index)["img"]) for index in self.frames
        )


@DATASETS.register_module()
class ShapeVideos(LabelledVideos):
    """`count` videos of `length` frames, disjoint from `ShapeClips` with another seed."""

    def __init__(
        self,
        count: int = 40,
        length: int = 30,
        seed: int = 1,
        size: int = 64,
        max_shapes: int = 4,
        pipeline: object = None,
    ) -> None:
        self.scenes = [ShapeScene((seed, index), size, max_shapes) for index in range(count)]
        self.length = length
        super().__init__(pipeline=pipeline)

    def load_labels(self) -> Labels:
        videos, images, annotations = [], list[dict[str, Any]](), []
        for video, scene in enumerate(self.scenes):
            videos.append(dict(id=video, name=scene.name, width=scene.size, height=scene.size))
            for time in range(self.length):
                image = len(images)
                images.append(dict(id=image, video_id=video, frame_index=time))
                annotations += [
                    dict(box, image_id=image) for box in _iter_annotations(scene.render_frame(time))
                ]
        categories = [dict(id=label + 1, name=name) for label, name in enumerate(CLASSES)]
        content = dict(videos=videos, images=images, annotations=annotations, categories=categories)
        return parse_labels(content)

    def build_frame_readers(self) -> list[FrameReader]:
        frames = list(range(self.length))
        return [ShapeFrameReader([], frames, FPS, scene=scene) for scene in self.scenes]


def _iter_annotations(frame: dict[str, Any]) -> Iterator[dict[str, Any]]:
    columns = (frame[key].tolist() for key in ("gt_bboxes", "gt_bboxes_labels", "gt_instances_ids"))
    for (left, top, right, bottom), label, track in zip(*columns, strict=True):
        box = [left, top, right - left, bottom - top]
        yield dict(bbox=box, category_id=label + 1, track_id=track)
