"""Evidence from labels and appearance embeddings, which is added to the networks' logits."""

from dataclasses import dataclass, field

import numpy as np

LABEL_CHANGE_PENALTY = 1.5
MIN_DISTANCE = 0.02  # cosine distances below this are noise
MEAN_SECONDS = 10.0  # the time constant of the mean distances
MAX_EVIDENCE = 1.5


def blend_embeddings(means: np.ndarray, weights: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """[N, D] unit vectors: `means` with [N] `weights`, plus `embeddings` with a weight of 1."""
    vectors = means * weights[:, None] + embeddings
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[P] cosine distances of [P, D] unit vectors."""
    return np.maximum(1 - np.einsum("pd,pd->p", first, second), 0)


@dataclass
class DistanceModel:
    """A video's mean distances between embeddings of one object, and of two nearby objects."""

    sums: np.ndarray = field(default_factory=lambda: np.zeros(2))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def update_means(self, distances: np.ndarray, is_match: np.ndarray, interval: float) -> None:
        """Add a frame's [P] pairs, `interval` seconds after the previous frame's."""
        masks, decay = np.stack([is_match, ~is_match]), np.exp(-interval / MEAN_SECONDS)
        self.sums = decay * self.sums + masks @ distances
        self.counts = decay * self.counts + masks.sum(1)

    def compute_evidence(self, distances: np.ndarray) -> np.ndarray:
        """[P] log-likelihood ratios, up to a factor, that pairs at `distances` are one object.

        They vanish as the two means converge: look-alikes are told apart by motion alone.
        """
        if self.counts.min() < 1:
            return np.zeros_like(distances)
        low, high = np.log(self.sums / self.counts + MIN_DISTANCE)
        evidence = ((low + high) / 2 - np.log(distances + MIN_DISTANCE)) * np.clip(high - low, 0, 1)
        return evidence.clip(-MAX_EVIDENCE, MAX_EVIDENCE / 2)
