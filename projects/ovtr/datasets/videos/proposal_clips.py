"""Labeled videos, with a model's detections in them, as training clips for `AffinityTracker`."""

import copy
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import DATASETS
from mmengine.dist import barrier, get_dist_info
from safetensors.numpy import load_file
from torch import Tensor
from tqdm import tqdm

from ovtr.association.motion import SCORE
from ovtr.checkpoints.fingerprint import compute_fingerprint
from ovtr.checkpoints.tensor_files import write_safetensors
from ovtr.datasets.videos.affinity_clips import AffinityClips, LabeledSequence
from ovtr.datasets.videos.labeled_videos import LabelledVideos
from ovtr.datasets.videos.prediction import Predictor
from ovtr.errors import InputError
from ovtr.files import compute_digest
from ovtr.models.building import prepare_for_tracking
from ovtr.models.text.base import Prompts
from ovtr.models.trackers.affinity.tracker import AffinityTracker
from ovtr.models.tracking_by_detection import TrackingByDetection
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.session import TrackingSession
from ovtr.video.frames import Frame


class _TrainingVideos(LabelledVideos):
    setting = "train_dataloader.dataset.data_root"


@DATASETS.register_module()
class VideoProposalClips(AffinityClips):
    """`RecordProposalsHook` runs the model on the videos first, and caches it in `cache_dir`.

    Args:
        rate: Labeled frames a second to detect in.
        real_ratio, pair_count: As in `AffinityClips`.
        videos: The arguments of `LabelledVideos`.
    """

    def __init__(
        self,
        cache_dir: str,
        rate: float = 8.0,
        real_ratio: float = 0.8,
        pair_count: int = 1000,
        **videos: Any,
    ) -> None:
        super().__init__(real_ratio=real_ratio, pair_count=pair_count)
        self.videos, self.cache_dir, self.rate = _TrainingVideos(**videos), Path(cache_dir), rate
        if self.videos.labels.is_still_image:
            raise InputError(f"{self.videos.labels.path} labels images, which have no track ids")
        self.metainfo = dict(classes=tuple(self.videos.words))

    def record(self, model: TrackingByDetection, inference: Mapping[str, Any]) -> None:
        """Detect in the videos that the cache lacks, split among the ranks, and assign the ids."""
        if not isinstance(model.tracker, AffinityTracker):
            raise InputError("VideoProposalClips needs model.tracker.type=AffinityTracker")
        setup = compute_fingerprint(model, inference, self.rate, part="detector")
        indices = range(len(self.videos))
        digests = [compute_digest(setup, self.videos.compute_video_fingerprint(i)) for i in indices]
        paths = [self.cache_dir / f"detections-{digest}.safetensors" for digest in digests]
        rank, rank_count = get_dist_info()
        if missing := [index for index in indices[rank::rank_count] if not paths[index].exists()]:
            model = copy.deepcopy(model)
            vars(model.tracker)["has_weights"] = True  # it may be untrained: its ids are not used
            prompts = Predictor(prepare_for_tracking(model, inference), self.videos).prompts
            for index in tqdm(missing, "detecting", unit="video", disable=None):
                write_safetensors(paths[index], self._detect_video(model, prompts, index), {})
        barrier()
        tables = [(index, load_file(path)) for index, path in enumerate(paths)]
        sequences = [self._label_video(i, table) for i, table in tables if len(table["times"]) > 1]
        self.sequences = [s for s in sequences if any((f.identities >= 0).any() for f in s.frames)]
        if not self.sequences:
            raise InputError(
                f"the detector finds no labeled object of {self.videos.labels.path} by its name; "
                "set train_dataloader.dataset.words, or train it with `ovtr finetune` first"
            )

    def _detect_video(
        self, model: TrackingByDetection, prompts: Prompts | None, video: int
    ) -> dict[str, Tensor]:
        """The [F] `frames`, `times` and box `counts`, and the tracker's [N, 5] input `boxes`."""
        reader, labels = self.videos.frame_readers[video], self.videos.labels
        info = VideoInfo(labels.videos[video].name, min(self.rate, reader.fps), is_causal=True)
        session = TrackingSession(model, lambda: prompts, info, return_frames=False)
        indices, times, boxes = [], [], [np.zeros((0, 5))]
        labeled_indices = set(labels.get_frame_ids(video))
        for frame in _subsample_frames(reader.read_frames(), labeled_indices, 1 / self.rate):
            session.push_frame(frame)
            indices.append(frame.index)
            times.append(frame.time)
            boxes.append(session.state.memory.last_frame.observations.values[:, : SCORE + 1])
        counts = [len(frame_boxes) for frame_boxes in boxes[1:]]
        arrays = dict(frames=indices, times=times, counts=counts, boxes=np.concatenate(boxes))
        return {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}

    def _label_video(self, video: int, table: dict[str, np.ndarray]) -> LabeledSequence:
        labels = self.videos.labels
        images = {labels.frame_indices[image]: image for image in labels.spans[video]}
        all_boxes, ground_truth = labels.ground_truth.sort_by_image(), []
        for frame in table["frames"].tolist():
            boxes = all_boxes.select_images(range(images[frame], images[frame] + 1))
            ground_truth.append((boxes.tracks, boxes.corners))
        detections = np.split(table["boxes"], table["counts"].cumsum()[:-1])
        return LabeledSequence.from_boxes(table["times"], detections, ground_truth)


def _subsample_frames(
    frames: Iterator[Frame], indices: set[int], seconds: float
) -> Iterator[Frame]:
    """The `frames` with one of these `indices`, about `seconds` or more apart."""
    previous_time = -math.inf
    for frame in frames:
        if frame.index in indices and frame.time - previous_time >= 0.9 * seconds:
            previous_time = frame.time
            yield frame
