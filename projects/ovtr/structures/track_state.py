"""The state that a tracker keeps between key frames."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from mmengine.structures import InstanceData

from ovtr.structures.motion import Motion


@dataclass
class TrackState:
    """A tracker's state in one shot. Trackers hold no state, so videos can share one."""

    # Written by the tracker.
    tracks: InstanceData = field(default_factory=InstanceData)  # it chooses the fields
    memory: Any = None  # its own typed object, for state that is not one row per track
    next_id: int = 0

    # Written by the session before each step.
    frame: int = 0  # the number of earlier key frames in the video
    time: float = 0.0  # of the current key frame, in seconds
    gap: float = 0.0  # seconds since the previous key frame
    has_new_prompts: bool = False  # the texts have changed since the previous key frame
    motion: Motion | None = None  # since the previous key frame, if optical flow measured it

    # The highest detection score in the video, overall and by name. They explain an empty result.
    best_score: float = 0.0
    best_scores: dict[str, float] = field(default_factory=dict)

    def start_next_shot(self) -> Self:
        """Return the state after a cut: it has no tracks, and continues the ids and the clock."""
        return replace(self, tracks=InstanceData(), memory=None, motion=None)
