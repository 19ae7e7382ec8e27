"""The interface of every tracker."""

from mmengine.structures import InstanceData
from torch import nn

from ovtr.models.text.base import Prompts
from ovtr.structures.key_frame import KeyFrame
from ovtr.structures.track_state import TrackState


class DetectionTracker(nn.Module):
    """A causal tracker of any `Detector`'s boxes. All its state is in a `TrackState`.

    `birth_thr` is the score that starts a track.
    """

    needs_embeddings = False
    min_score = 1e-6  # weaker detections are not passed to it

    def __init__(self, birth_thr: float) -> None:
        super().__init__()
        self.birth_thr = birth_thr

    def set_score_thr(self, threshold: float) -> None:
        self.birth_thr = threshold

    def update(
        self, detections: InstanceData, frame: KeyFrame, prompts: Prompts | None, state: TrackState
    ) -> InstanceData:
        """Advance `state`, and return the detections that belong to a track, with all fields.

        It adds `instances_id`, taking new ones from `state.next_id`. It may add its estimates
        as `track_bboxes` and `track_scores`, and `confirmed`, which is false for a tentative track.
        Boxes are corners in fractions of the frame.
        """
        raise NotImplementedError

    def get_active_ids(self, state: TrackState) -> set[int]:
        """The ids of the tracks that may still be continued. Other stages drop the rest."""
        return set(state.tracks.instances_id.tolist()) if len(state.tracks) else set()
