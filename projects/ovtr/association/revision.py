"""The second pass of the matcher, which runs a short time behind the first.

It matches every detection again, knowing how the detection's track goes on. So a crossing is
decided with the motion, size, score and appearance on both of its sides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ovtr.association import appearance, motion
from ovtr.association.matcher import Matcher, MatcherState
from ovtr.association.records import Futures, Observations, TrackFlow

FUTURE_SECONDS = 1.0  # a frame is revised once this much video follows it
BATCH_RATIO = 0.25  # of that time: the frames of a batch share the computation of futures


class MatchedFrame(NamedTuple):
    """The arguments and the result of one call of `Matcher.match_frame`."""

    time: float
    frame_size: tuple[int, int] | None
    flow: TrackFlow | None
    observations: Observations


@dataclass
class Reviser:
    """The second pass over one shot."""

    matcher: Matcher
    future_seconds: float = FUTURE_SECONDS
    state: MatcherState = field(default_factory=MatcherState)
    pending: list[MatchedFrame] = field(default_factory=list)

    def push_frame(self, frame: MatchedFrame) -> list[Observations]:
        """Add a frame, and return the revised observations of the oldest ones, if any are ready."""
        self.pending.append(frame)
        self.state.frame_size = frame.frame_size
        horizon = frame.time - self.future_seconds
        if self.pending[0].time > horizon - BATCH_RATIO * self.future_seconds:
            return []
        return self._revise_frames(sum(pending.time <= horizon for pending in self.pending))

    def flush_frames(self) -> list[Observations]:
        return self._revise_frames(len(self.pending)) if self.pending else []

    def _revise_frames(self, count: int) -> list[Observations]:
        futures = compute_futures([frame.observations for frame in self.pending])
        frames, self.pending = self.pending[:count], self.pending[count:]
        return [
            self.matcher.revise_frame(self.state, observations, future, time, flow)
            for (time, _, flow, observations), future in zip(frames, futures, strict=False)
        ]


def compute_futures(frames: Sequence[Observations]) -> list[Futures]:
    """The futures of consecutive results of `Matcher.match_frame`, up to the last of them."""
    table = Observations.concatenate(frames)
    moments, embeddings = motion.create_moments(table.values), table.embeddings.copy()
    first_index = table.indices[0] if len(table) else 0
    for frame in reversed(frames):
        is_linked = frame.predecessors >= first_index
        later = frame.indices[is_linked] - first_index
        earlier = frame.predecessors[is_linked] - first_index
        advanced = motion.advance_moments(moments[later], table.times[later] - table.times[earlier])
        moments[earlier] += advanced
        if embeddings.shape[1]:
            weighted = embeddings[later], advanced[:, -1, 0]
            embeddings[earlier] = appearance.blend_embeddings(*weighted, embeddings[earlier])
    stops = np.cumsum([len(frame) for frame in frames])[:-1]
    return list(map(Futures, np.split(moments, stops), np.split(embeddings, stops)))
