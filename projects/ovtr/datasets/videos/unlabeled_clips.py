"""Clips of consecutive frames from a directory of unlabeled videos."""

from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from mmdet.registry import DATASETS

from ovtr.datasets.clips import ClipDataset, Frame, build_frame
from ovtr.datasets.videos.frame_readers import VIDEO_SUFFIXES
from ovtr.errors import InputError
from ovtr.video.decoding import Decoder
from ovtr.video.frame_directories import list_images
from ovtr.video.frames import read_image
from ovtr.video.image_files import IMAGE_SUFFIXES
from ovtr.video.video_files import VideoFile


@DATASETS.register_module()
class UnlabelledClips(ClipDataset):
    """All video files and image sequences under `videos`, split into disjoint clips.

    A clip takes every `stride`th frame. A video shorter than a clip yields all that it has.
    """

    def __init__(self, videos: str, stride: int = 1, clip_length: int = 24, **options: Any) -> None:
        self.root, self.stride = Path(str(videos)).expanduser(), stride
        super().__init__(clip_length=clip_length, **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        paths = sorted(self.root.rglob("[!.]*"))
        directories = {path.parent for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}
        lengths = {directory: len(list_images(directory)) for directory in sorted(directories)}
        for path in paths:
            if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
                video = VideoFile(str(path))
                lengths[path] = video.length or sum(1 for _ in video)
        span = self.clip_length * self.stride
        clips = [
            dict(path=path, start=start)
            for path, length in lengths.items()
            if length > self.stride
            for start in range(0, max(length - span, 0) + 1, span)
        ]
        if not clips:
            raise InputError(
                f"{self.root} contains no video files or image sequences: "
                "set train_dataloader.dataset.videos to a directory that does"
            )
        return clips

    def load_frames(self, index: int, length: int) -> list[Frame]:
        info = self.get_data_info(index)
        path, start, span = info["path"], info["start"], length * self.stride
        if path.is_dir():
            files = list_images(path)[start : start + span : self.stride]
            images = list(map(read_image, files))
        else:
            images = self._decode_clip(VideoFile(str(path)), start, span)
        return [build_frame(image, [], [], [], str(path)) for image in images]

    def _decode_clip(self, video: VideoFile, start: int, span: int) -> list[np.ndarray]:
        """Decode `span` frames from `start`. Seeking makes the cost independent of `start`."""
        time = video.start + (start - 0.5) / float(video.fps)
        with video.open() as container:
            if start:
                container.seek(int(time * av.time_base))
            frames = Decoder(container, video.name)
            clip_frames = dropwhile(lambda frame: start and (frame.image.time or 0) < time, frames)
            images = [frame.rgb(video.size) for frame in islice(clip_frames, 0, span, self.stride)]
        if not images and not start:
            raise InputError(f"{video.name} has no decodable frame")
        # The header's frame count can be too high.
        return images or self._decode_clip(video, 0, span)
