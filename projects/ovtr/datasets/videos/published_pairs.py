"""OVTrack's hallucinated image pairs, in the format that its authors publish."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmdet.registry import DATASETS

from ovtr.datasets.clips import Frame, build_frame
from ovtr.datasets.videos.video_clips import VideoClips
from ovtr.errors import InputError
from ovtr.labels.tables import Labels


@DATASETS.register_module()
class PublishedPairs(VideoClips):
    """`ann_file` lists videos of one or two frames; the HDF5 `image_file` holds their JPEG bytes.

    Each frame with objects is a key image. Its reference is any frame of its video, even itself.
    """

    def __init__(self, ann_file: str, image_file: str, **options: Any) -> None:
        for path in (ann_file, image_file):
            if not Path(path).is_file():
                raise InputError(f"{path} is missing: OVTrack's docs/GET_STARTED.md links to it")
        self.image_file = image_file
        self._hdf5_file: Any = None  # opened in the worker that reads it
        self.video_spans: list[range] = []  # for each frame, the frames of its video
        super().__init__(ann_file, **options)

    def _get_frame_paths(self, labels: Labels, video: int) -> list[Path]:
        span = labels.spans[video]
        self.video_spans += [span] * len(span)
        return [Path(labels.images[image].file_name or "") for image in span]

    def load_frames(self, index: int, length: int) -> list[Frame]:
        key = self.get_data_info(index)["start"]
        frames = [
            self.frames[i] for i in (key, *np.random.choice(self.video_spans[key], length - 1))
        ]
        return [
            build_frame(self._read_image(f["path"]), f["boxes"], f["labels"], f["ids"], f["path"])
            for f in frames
        ]

    def _read_image(self, name: str) -> np.ndarray:
        import h5py

        self._hdf5_file = self._hdf5_file or h5py.File(self.image_file)
        entry = self._hdf5_file.get(name, self._hdf5_file.get(Path(name).name))
        if entry is None:
            raise InputError(f"{self.image_file} lacks the image {name} of {self.ann_file}")
        content = np.frombuffer(np.asarray(entry[()]).tobytes(), np.uint8)
        image = cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)
        if image is None:
            raise InputError(f"{self.image_file}: {name} is not a decodable image")
        return image
