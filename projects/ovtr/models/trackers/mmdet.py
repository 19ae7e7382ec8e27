"""mmdet's trackers behind any detector."""

import copy
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
from mmdet.models import trackers
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from torch.nn import functional as F

from ovtr.errors import InputError
from ovtr.models.base import Part
from ovtr.models.text.base import Prompts
from ovtr.models.trackers.base import DetectionTracker
from ovtr.structures.key_frame import KeyFrame
from ovtr.structures.track_state import TrackState

OPTIONS = ("birth_thr", "sharpness")  # of `MMDetTracker`; a config may mix them with the tracker's
MAX_HISTORY = 100  # frames of a track that are kept. mmdet keeps all, and reads the last few


def build_tracker(config: Part) -> DetectionTracker:
    """Build a `DetectionTracker`, or one of mmdet's inside an `MMDetTracker`."""
    if not issubclass(_get_class(config), trackers.BaseTracker):
        return MODELS.build(config)
    options = {key: value for key, value in config.items() if key in OPTIONS}
    return MMDetTracker({k: v for k, v in config.items() if k not in OPTIONS}, **options)


@dataclass
class MMDetState:
    """One shot's copy of the tracker."""

    tracker: trackers.BaseTracker
    frame: int = 0  # key frames since the last cut
    ids: dict[int, int] = field(default_factory=dict)  # mmdet's id to ours


@MODELS.register_module()
class MMDetTracker(DetectionTracker):
    """Runs ByteTracker, OCSORTTracker, SORTTracker or QuasiDenseTracker. They count key frames.

    Args:
        tracker: Its config. A motion model that it needs defaults to mmdet's `KalmanFilter`.
        birth_thr: Replaces each score threshold at which it starts a track. Those that only
            continue a track move in proportion.
        sharpness: For QuasiDenseTracker, the dot product of an embedding with itself.
    """

    def __init__(
        self, tracker: Part, birth_thr: float | None = None, sharpness: float = 30.0
    ) -> None:
        prototype = _build_mmdet_tracker(tracker)
        names = ("init_track_thr", "init_score_thr", "obj_score_thr")
        super().__init__(
            next((getattr(prototype, name) for name in names if hasattr(prototype, name)), 0)
        )
        self.prototype, self.sharpness = prototype, sharpness
        self.needs_embeddings = isinstance(prototype, trackers.QuasiDenseTracker)
        self.thresholds: dict[str, float | dict[str, float]] = {}
        if birth_thr is not None:
            self.set_score_thr(birth_thr)

    def set_score_thr(self, threshold: float) -> None:
        self.birth_thr, tracker = threshold, self.prototype
        if isinstance(tracker, trackers.ByteTracker):
            low = (
                threshold
                * tracker.obj_score_thrs["low"]
                / max(tracker.obj_score_thrs["high"], 1e-6)
            )
            score_thrs = dict(high=threshold, low=low)
            self.thresholds = dict(init_track_thr=threshold, obj_score_thrs=score_thrs)
        elif isinstance(tracker, trackers.QuasiDenseTracker):
            keep = threshold * tracker.obj_score_thr / max(tracker.init_score_thr, 1e-6)
            self.thresholds = dict(init_score_thr=threshold, obj_score_thr=keep)
        elif isinstance(tracker, trackers.SORTTracker):
            self.thresholds = dict(init_track_thr=threshold, obj_score_thr=threshold)
        else:
            self.min_score = threshold

    def update(
        self, detections: InstanceData, frame: KeyFrame, prompts: Prompts | None, state: TrackState
    ) -> InstanceData:
        memory = state.memory = state.memory or MMDetState(copy.deepcopy(self.prototype))
        detections = detections[(detections.bboxes[:, 2:] > detections.bboxes[:, :2]).all(1)]
        inputs = InstanceData(
            bboxes=detections.bboxes * torch.tensor(frame.rgb.shape[1::-1] * 2),
            scores=detections.scores,
            labels=detections.labels,
        )
        tracks = self._run_tracker(memory, inputs, detections)
        tracked = detections[_find_detection_indices(tracks, inputs)]
        for track in tracks.instances_id.tolist():
            if track not in memory.ids:
                memory.ids[track], state.next_id = state.next_id, state.next_id + 1
        ids = [memory.ids[track] for track in tracks.instances_id.tolist()]
        tracked.instances_id = torch.tensor(ids, dtype=torch.long)
        _evict_history(memory)
        return tracked

    def get_active_ids(self, state: TrackState) -> set[int]:
        return set(state.memory.ids.values()) if state.memory else set()

    def _run_tracker(
        self, memory: MMDetState, inputs: InstanceData, detections: InstanceData
    ) -> InstanceData:
        sample = DetDataSample(pred_instances=inputs, metainfo=dict(frame_id=memory.frame))
        memory.frame += 1
        vars(memory.tracker).update(self.thresholds)
        model = None
        if self.needs_embeddings:  # QuasiDenseTracker asks its model's head for them
            embeddings = F.normalize(detections.embeddings, dim=1) * self.sharpness**0.5
            model = SimpleNamespace(track_head=SimpleNamespace(predict=lambda *_: embeddings))
        return memory.tracker.track(
            data_sample=sample, model=model, img=None, feats=None, rescale=False
        )


def _get_class(config: Part) -> type:
    tracker_class = config.get("type")
    tracker_class = MODELS.get(tracker_class) if isinstance(tracker_class, str) else tracker_class
    return tracker_class if isinstance(tracker_class, type) else object


def _build_mmdet_tracker(config: Part) -> trackers.BaseTracker:
    tracker_class, config = _get_class(config), dict(config)
    if config.get("reid") or issubclass(
        tracker_class, trackers.StrongSORTTracker | trackers.MaskTrackRCNNTracker
    ):
        raise InputError(f"{tracker_class.__name__} needs a re-identification or mask network")
    if issubclass(tracker_class, trackers.ByteTracker | trackers.SORTTracker):
        config.setdefault("motion", dict(type="KalmanFilter"))
    if issubclass(tracker_class, trackers.SORTTracker):
        config["reid"] = None
    try:
        with DefaultScope.overwrite_default_scope("mmdet"):
            return MODELS.build(config)
    except RuntimeError as error:  # it names a package to install
        raise InputError(
            f"cannot build {tracker_class.__name__}: {' '.join(str(error).split())}"
        ) from error


def _find_detection_indices(tracks: InstanceData, inputs: InstanceData) -> torch.Tensor:
    """[T] the detection of each track. mmdet returns their values in another order."""
    if len(tracks) == 0:
        return torch.zeros(0, dtype=torch.long)
    first, second = (torch.column_stack([x.bboxes, x.scores, x.labels]) for x in (tracks, inputs))
    return torch.cdist(first, second, p=1).argmin(1)


def _evict_history(memory: MMDetState) -> None:
    """Drop ended tracks and old frames, so that an endless stream takes bounded memory."""
    tracker = memory.tracker
    memory.ids = {key: value for key, value in memory.ids.items() if key in tracker.tracks}
    for track in tracker.tracks.values():
        for history in track.values():
            if isinstance(history, list):
                del history[: -MAX_HISTORY - tracker.num_frames_retain]
