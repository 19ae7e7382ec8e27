"""The registered test set of labeled videos."""

from mmdet.registry import DATASETS

from ovtr.datasets.videos.prediction import VideoItem
from ovtr.datasets.videos.video_set import VideoSet


@DATASETS.register_module()
class LabelledVideos(VideoSet):
    """A `VideoSet` for the Runner's loops. Each item is one whole video."""

    def __getitem__(self, video: int) -> VideoItem:
        return VideoItem(self, video)
