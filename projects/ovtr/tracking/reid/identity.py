"""The appearance and the last position of one individual."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

MAX_WEIGHT = 60.0  # beyond this, the mean embedding is an exponential moving average


@dataclass(eq=False)
class Identity:
    """One track, or several tracks that were merged as one individual.

    Each track starts as its own identity. While it is pending, `match` may change with every new
    crop. Afterwards it is merged into its match, if it has one.
    """

    track_id: int  # the tracker's id of its latest track
    first_step: int  # the step (count of pushed frames) at which its latest track started
    first_time: float  # seconds, at `first_step`
    first_box: np.ndarray  # [4] corners in pixels, at `first_step`
    last_step: int = -1
    last_time: float = 0.0
    last_box: np.ndarray = field(default_factory=lambda: np.zeros(4))
    name_counts: Counter[str] = field(default_factory=Counter)
    embedding: np.ndarray | None = None  # [D] the weighted mean over its crops
    weight: float = 0.0  # the sum of its crops' weights; an unoccluded crop has 1
    embedding_step: int = -1  # of its latest crop
    next_crop_time: float = -math.inf
    match: "Identity | None" = None  # the earlier identity that this one continues
    is_merged: bool = False  # it consists of several tracks, and is never matched to an earlier one
    output_id: int | None = None  # assigned when it is first emitted

    @property
    def name(self) -> str:
        return self.name_counts.most_common(1)[0][0]

    def add_embedding(self, embedding: np.ndarray, weight: float) -> None:
        previous = embedding if self.embedding is None else self.embedding
        self.embedding = previous + (embedding - previous) * (weight / (self.weight + weight))
        self.weight = min(self.weight + weight, MAX_WEIGHT)
        self.embedding_step = self.last_step

    def merge_identity(self, later: "Identity") -> None:
        """Continue with the track of `later`, which started after this identity's last step."""
        self.track_id, self.first_step, self.is_merged = later.track_id, later.first_step, True
        self.last_step, self.last_time = later.last_step, later.last_time
        self.last_box = later.last_box
        self.name_counts += later.name_counts
        if later.embedding is not None:
            self.add_embedding(later.embedding, later.weight)

    def find_root(self) -> "Identity":
        """Return the identity at the end of the chain of matches."""
        identity = self
        while identity.match is not None:
            identity = identity.match
        return identity
