"""Converts a video's results to mmdet's `TrackDataSample`, without pixels."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from weakref import WeakValueDictionary

import cv2
import msgspec
import numpy as np
import torch
from mmdet.structures import DetDataSample, TrackDataSample
from mmengine.fileio import BaseStorageBackend, register_backend
from mmengine.structures import InstanceData
from numpy.typing import ArrayLike

from ovtr.datasets.videos.frame_readers import FrameReader
from ovtr.datasets.videos.video_set import VideoSet
from ovtr.labels.records import Record
from ovtr.video.frames import Frame

_FRAME_READERS = WeakValueDictionary[str, FrameReader]()


def build_track_sample(dataset: VideoSet, video: int, records: bytes) -> TrackDataSample:
    """Return a sample with `img_path`, `gt_instances` and `pred_track_instances` per frame.

    It also stores the `video` index and the JSON lines `records`, which `TrackingMetric` reads.
    """
    labels, records_by_image = dataset.labels, defaultdict(list)
    for record in msgspec.json.Decoder(Record).decode_lines(records):
        records_by_image[record.image_id].append(record)
    frames = []
    for position, image in enumerate(labels.spans[video]):
        image_records, gt = (
            records_by_image[labels.images[image].id],
            dataset.ground_truth.select_images(range(image, image + 1)),
        )
        frame_index = labels.frame_indices[image]
        metainfo = dict(
            frame_id=frame_index, img_path=_get_image_path(dataset, video, position, frame_index)
        )
        frame = DetDataSample(metainfo=dict(metainfo, img_id=labels.images[image].id))
        classes = [dataset.get_label(category) for category in gt.categories.tolist()]
        frame.gt_instances = _build_instances(gt.xywh, gt.tracks, classes)
        classes = [dataset.get_label(record.name or record.category_id) for record in image_records]
        tracks = _build_instances(
            [r.bbox for r in image_records], [r.track_id for r in image_records], classes
        )
        tracks.scores = torch.tensor([record.score for record in image_records])
        frame.pred_track_instances = tracks
        frames.append(frame)
    sample = TrackDataSample(video=video, records=records)
    if frames:  # mmdet rejects an empty list
        sample.video_data_samples = frames
    return sample


def _build_instances(xywh: ArrayLike, ids: ArrayLike | list, labels: list[int]) -> InstanceData:
    boxes = torch.from_numpy(np.array(xywh, np.float32).reshape(-1, 4))
    boxes[:, 2:] += boxes[:, :2]
    columns = torch.from_numpy(np.array([ids, labels], np.int64))
    return InstanceData(bboxes=boxes, instances_id=columns[0], labels=columns[1])


def _get_image_path(dataset: VideoSet, video: int, position: int, frame_index: int) -> str:
    """Return the frame's file, or a `frame://` path that `_FrameBackend` decodes."""
    reader = dataset.frame_readers[video]
    if type(reader) is FrameReader:
        return reader.files[position].absolute().as_posix()
    _FRAME_READERS[key := str(id(reader))] = reader
    return f"frame://{dataset.file_names[video]}/{key}/{frame_index:06}.png"


@register_backend("ovtr_frames", force=True, prefixes="frame")
class _FrameBackend(BaseStorageBackend):
    """Reads a video frame by its `img_path`. Sequential reads decode each frame once."""

    def __init__(self) -> None:
        self._key, self._index = "", -1
        self._frames: Iterator[Frame] = iter(())

    def get(self, filepath: str) -> bytes:
        path = PurePosixPath(filepath)
        if path.parent.name != self._key or int(path.stem) <= self._index:
            self._frames = _FRAME_READERS[path.parent.name].read_frames()
        self._key, self._index = path.parent.name, int(path.stem)
        frame = next(frame for frame in self._frames if frame.index == self._index)
        return cv2.imencode(".png", frame.rgb()[..., ::-1])[1].tobytes()

    def get_text(self, filepath: str) -> str:
        raise TypeError(f"{filepath} is an image; expected a text file")
