"""Tracking through mmdet's `TrackDataSample`, as its `inference_mot` and visualizer use it."""

from collections.abc import Sequence

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures import TrackDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ovtr.errors import InputError
from ovtr.models.base import Clip, TrackingModel
from ovtr.models.text.base import Prompts
from ovtr.structures.tracks import Tracks
from ovtr.structures.vocabulary import Vocabulary
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.session import TrackingSession, push_image
from ovtr.video.source import DEFAULT_FPS


@MODELS.register_module()
class SamplePredictor:
    """Keeps the current session of `predict`, since `inference_mot` passes no state."""

    def __init__(self) -> None:
        self.session: TrackingSession | None = None
        self._prompts: Prompts | None = None
        self._names: tuple[str, ...] | None = ()  # of `_prompts`; () until the first call

    def predict_sample(self, model: TrackingModel, clip: Clip, sample: TrackDataSample) -> None:
        """Set `pred_track_instances` of each frame of `sample`, from the images in `clip`.

        `sample.texts` overrides `model.texts`, and a frame's `time` overrides `inference.fps`. A
        first `frame_id` above 0 continues the previous video.
        """
        frames = sample.video_data_samples
        self._update_prompts(model, sample.get("texts") or model.texts)
        if self.session is None or not frames[0].get("frame_id"):
            video = VideoInfo(is_causal=True)
            self.session = TrackingSession(model, lambda: self._prompts, video, return_frames=False)
        fps = model.inference.get("fps") or DEFAULT_FPS
        for frame, rgb in zip(frames, _to_rgb_images(clip), strict=True):
            index = frame.get("frame_id", self.session.state.frame)
            tracks = push_image(self.session, rgb, index, frame.get("time", index / fps))
            instances = self._to_instance_data(tracks, model.dataset_meta)
            if "scale_factor" in frame:  # the pipeline resized the image
                instances.bboxes = instances.bboxes / torch.tensor(frame.scale_factor).repeat(2)
            frame.pred_track_instances = instances

    def _update_prompts(self, model: TrackingModel, texts: str | Sequence[str] | None) -> None:
        vocabulary = Vocabulary.parse(texts) if texts else None
        if (names := vocabulary.names if vocabulary else None) != self._names:
            try:
                self._prompts, self._names = model.embed(vocabulary), names
            except InputError as error:
                raise InputError(f"{error} (here, the texts are model.texts)") from error

    def _to_instance_data(self, tracks: Tracks, dataset_meta: dict) -> InstanceData:
        """Also updates `dataset_meta["classes"]`, which `labels` index and the visualizer reads."""
        labels = tracks.labels
        if self._prompts is not None:
            dataset_meta["classes"] = list(self._prompts.names)
        else:
            classes = list(dict.fromkeys([*(dataset_meta.get("classes") or ()), *tracks.names]))
            dataset_meta["classes"] = classes
            labels = np.array([classes.index(name) for name in tracks.names], np.int64)
        instances = InstanceData(
            instances_id=torch.from_numpy(tracks.ids),
            bboxes=torch.from_numpy(tracks.boxes),
            scores=torch.from_numpy(tracks.scores),
            labels=torch.from_numpy(labels),
            names=tracks.names,
        )
        if tracks.other_names is not None:
            instances.other_names = tracks.other_names
        return instances


def _to_rgb_images(clip: Clip) -> Sequence[np.ndarray]:
    if not isinstance(clip, Tensor):
        return clip
    return list(clip.flip(1).permute(0, 2, 3, 1).round().byte().contiguous().numpy(force=True))
