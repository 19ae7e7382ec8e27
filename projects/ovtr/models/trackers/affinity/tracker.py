"""The registered module around `ovtr.association.matcher`."""

from dataclasses import dataclass, field

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData

from ovtr.association.colors import compute_color_embeddings
from ovtr.association.features import MATCH_FEATURE_COUNT, REVISION_FEATURE_COUNT
from ovtr.association.matcher import Matcher, MatcherState
from ovtr.association.network import create_scorers, load_shipped_arrays
from ovtr.association.records import BoxDetections, TrackFlow
from ovtr.association.revision import MatchedFrame
from ovtr.models.text.base import Prompts
from ovtr.models.trackers.affinity.image_reading import Exemplars
from ovtr.models.trackers.affinity.network import AffinityNetwork
from ovtr.models.trackers.base import DetectionTracker
from ovtr.structures.key_frame import KeyFrame
from ovtr.structures.track_state import TrackState


@dataclass
class AffinityState:
    """What `AffinityTracker` keeps of one shot."""

    matcher: MatcherState
    exemplars: Exemplars = field(default_factory=Exemplars)
    last_frame: MatchedFrame | None = None  # for the look-ahead, and to record training data


@MODELS.register_module()
class AffinityTracker(DetectionTracker):
    """Matches detections to tracks one to one, by a learned affinity. Time counts in seconds.

    Args:
        birth_thr: A track is reported only once one of its detections has this score.
        tentative_share: A tentative track starts at this ratio of `birth_thr`.
        keep_share: Without look-ahead, a track is reported while its recent mean score is at
            least this ratio of `birth_thr`.
        memory_seconds: The timeout of a lost track. That of a stationary one is three times as
            long, and one that leaves the frame ends at once.
        appearance_weight: The weight of colors and the detector's embeddings; 0 ignores them.
        reads_image: Tracks keep their objects where the text fails. It needs a detector with
            `class_embeddings`.
        pretrained: Start from the shipped weights; otherwise from random ones, for training.
    """

    min_score = 0.0

    def __init__(
        self,
        birth_thr: float = Matcher.birth_thr,
        tentative_share: float = Matcher.tentative_share,
        keep_share: float = Matcher.keep_share,
        memory_seconds: float = Matcher.memory_seconds,
        appearance_weight: float = Matcher.appearance_weight,
        reads_image: bool = True,
        pretrained: bool = True,
    ) -> None:
        super().__init__(birth_thr)
        self.tentative_share, self.keep_share = tentative_share, keep_share
        self.memory_seconds, self.appearance_weight = memory_seconds, appearance_weight
        self.reads_image, self.has_weights = reads_image, pretrained
        self.match_network = AffinityNetwork(MATCH_FEATURE_COUNT)
        self.revision_network = AffinityNetwork(REVISION_FEATURE_COUNT)
        if pretrained:
            arrays = load_shipped_arrays().items()
            self.load_state_dict({key: torch.from_numpy(array) for key, array in arrays})

    def prepare_inference(self, dtype: torch.dtype) -> None:
        self.cpu()  # inference runs in NumPy, on views of the parameters

    def create_matcher(self) -> Matcher:
        """The NumPy tracker with this module's present weights and settings."""
        arrays = {name: weight.numpy(force=True) for name, weight in self.named_parameters()}
        settings = self.birth_thr, self.tentative_share, self.keep_share, self.memory_seconds
        return Matcher(*create_scorers(arrays), *settings, self.appearance_weight)

    def get_shot_state(self, state: TrackState) -> AffinityState:
        if state.memory is None:
            state.memory = AffinityState(MatcherState(state.next_id))
        return state.memory

    def get_active_ids(self, state: TrackState) -> set[int]:
        return set(self.get_shot_state(state).matcher.get_active_ids())

    def update(
        self, detections: InstanceData, frame: KeyFrame, prompts: Prompts | None, state: TrackState
    ) -> InstanceData:
        """The tracks also have `track_scores`, and their `observation_rows` in `last_frame`."""
        shot, matcher = self.get_shot_state(state), self.create_matcher()
        size = frame.rgb.shape[1], frame.rgb.shape[0]
        scale, scores = np.array(size * 2), detections.scores
        reads_image = self.reads_image and "class_embeddings" in detections
        if state.has_new_prompts:
            shot.exemplars = Exemplars()
        if reads_image and shot.matcher.tracks is not None:
            scores = shot.exemplars.transfer_scores(
                detections, shot.matcher.tracks, state.time, scale
            )
        is_candidate = (scores >= matcher.min_score) & (scores > 0)
        detections = detections[is_candidate]
        detections.track_scores = scores[is_candidate]

        boxes = detections.bboxes.double().numpy() * scale
        inputs = BoxDetections(
            boxes,
            detections.track_scores.double().numpy(),
            detections.labels.numpy() if "labels" in detections else None,
            _embed_detections(detections, frame.rgb, boxes) if self.appearance_weight else None,
            size,
        )
        flow = _convert_flow(state, shot.matcher, scale)
        observations = matcher.match_frame(shot.matcher, inputs, state.time, flow)
        shot.last_frame = MatchedFrame(state.time, size, flow, observations)
        state.next_id = shot.matcher.next_id

        detections.instances_id = torch.from_numpy(observations.track_ids)
        detections.confirmed = torch.from_numpy(observations.is_confirmed)
        detections.observation_rows = torch.arange(len(detections))
        is_tracked = detections.instances_id >= 0
        if "is_propagated" in detections:  # a box that flow propagated can only continue a track
            is_tracked &= ~detections.is_propagated | torch.from_numpy(
                observations.predecessors >= 0
            )
        tracks = detections[is_tracked]
        if reads_image:
            is_supported = tracks.scores >= self.birth_thr * self.keep_share
            shot.exemplars.update_records(tracks[is_supported], state.time)
        return tracks


def _embed_detections(detections: InstanceData, rgb: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[N, D] unit vectors: the colors of [N, 4] `boxes`, and any embeddings of the detector."""
    vectors = [compute_color_embeddings(rgb, boxes)]
    for name in ("class_embeddings", "embeddings"):
        if name in detections:
            vectors.append(torch.nn.functional.normalize(detections[name].float(), dim=1).numpy())
    return np.hstack(vectors) / np.float32(len(vectors) ** 0.5)


def _convert_flow(state: TrackState, matcher: MatcherState, scale: np.ndarray) -> TrackFlow | None:
    """The flow of the tracks that the previous key frame had, in pixels."""
    if state.motion is None or matcher.tracks is None:
        return None
    recent = matcher.tracks[matcher.tracks.times == matcher.time]
    _, rows, columns = np.intersect1d(recent.track_ids, state.motion.ids, return_indices=True)
    boxes, quality = state.motion.boxes[-1, columns], state.motion.quality[:, columns].mean(0)
    return TrackFlow(recent.indices[rows], boxes * scale, quality)
