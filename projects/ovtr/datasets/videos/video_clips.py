"""Labeled videos as training clips."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS
from PIL import Image

from ovtr.datasets.clips import ClipDataset, Frame, build_frame
from ovtr.datasets.images.image_clips import get_trainable_class_mask, read_labeled_image
from ovtr.datasets.videos.frame_readers import VideoFrameReader, build_frame_reader
from ovtr.errors import InputError
from ovtr.files import write_image
from ovtr.labels.files import read_labels
from ovtr.labels.tables import Labels


@DATASETS.register_module()
class VideoClips(ClipDataset):
    """A TAO-format file, with frames or videos in `image_root` (default: its directory).

    A clip starts at each labeled frame that has objects, and steps through the labeled frames with
    a random stride from 1 to `max_stride`. `base_only` removes LVIS's rare classes.
    """

    def __init__(
        self,
        ann_file: str,
        image_root: str | None = None,
        base_only: bool = False,
        max_stride: int = 3,
        **options: Any,
    ) -> None:
        self.image_root = Path(ann_file).parent if image_root is None else Path(image_root)
        self.base_only, self.max_stride = base_only, max_stride
        super().__init__(ann_file=str(ann_file), **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        labels = read_labels(self.ann_file)
        self.frames = self._list_frames(labels)
        starts = [
            dict(start=image, end=span.stop)
            for span in labels.spans
            for image in span
            if len(self.frames[image]["labels"])
        ]
        if not starts:
            raise InputError(f"{self.ann_file} has no boxes to train on")
        names = [category.name for category in labels.categories]
        self.count_classes(names, [frame["labels"] for frame in self.frames])
        return starts

    def _list_frames(self, labels: Labels) -> list[dict[str, Any]]:
        class_mask = get_trainable_class_mask(labels.categories, self.base_only, self.ann_file)
        labels_by_id = {category.id: label for label, category in enumerate(labels.categories)}
        for category in labels.categories:
            labels_by_id |= {alias.id: labels_by_id[category.id] for alias in category.merged or ()}
        gt, frames = labels.ground_truth.sort_by_image(), []
        if unknown_ids := set(gt.categories.tolist()) - set(labels_by_id):
            raise InputError(f"{labels.path} has a box of the unlisted category {min(unknown_ids)}")
        paths = [
            path
            for video in range(len(labels.videos))
            for path in self._get_frame_paths(labels, video)
        ]
        for index, (image, path) in enumerate(zip(labels.images, paths, strict=True)):
            boxes = gt.select_images(range(index, index + 1))
            classes = np.array([labels_by_id[id_] for id_ in boxes.categories], np.int64)
            keep_mask = class_mask[classes] & (boxes.xywh[:, 2:] > 0).all(1)
            objects = dict(
                boxes=boxes.corners[keep_mask],
                labels=classes[keep_mask],
                ids=boxes.tracks[keep_mask],
            )
            frames.append(dict(path=str(path), size=(image.height, image.width), **objects))
        return frames

    def _get_frame_paths(self, labels: Labels, video: int) -> list[Path]:
        """Return a file for each labeled frame. A video is extracted, for random access."""
        reader = build_frame_reader(self.image_root, labels, video)
        if not isinstance(reader, VideoFrameReader):
            return reader.files
        directory = Path(tempfile.mkdtemp(prefix="ovtr-frames-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        frames = [labels.frame_indices[image] for image in labels.spans[video]]
        paths = {frame: directory / f"{reader.files[0].stem}-{frame}.jpg" for frame in frames}
        for frame in reader.read_selected_frames(paths):
            write_image(Image.fromarray(frame.rgb()), paths[frame.index], quality=95)
        return list(paths.values())

    def load_frames(self, index: int, length: int) -> list[Frame]:
        info = self.get_data_info(index)
        max_fitting_stride = (info["end"] - 1 - info["start"]) // max(length - 1, 1)
        stride = np.random.randint(1, max(min(self.max_stride, max_fitting_stride), 1) + 1)
        # A clip that runs past the end of the video repeats the last frame.
        indices = np.minimum(info["start"] + stride * np.arange(length), info["end"] - 1)
        return [_load_frame(self.frames[position]) for position in indices]


def _load_frame(info: dict[str, Any]) -> Frame:
    image = read_labeled_image(info["path"], info["size"]).copy()
    boxes = info["boxes"].clip(0, image.shape[1::-1] * 2)
    return build_frame(image, boxes, info["labels"], info["ids"], info["path"])
