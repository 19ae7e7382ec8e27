"""NumPy inference of the affinity network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from ovtr.paths import WEIGHTS

SHIPPED_WEIGHTS = WEIGHTS / "affinity_tracker.safetensors"
MAX_LOGIT = 12.0


class Pairs(NamedTuple):
    """P candidates for a link from the end of a track to a later observation."""

    features: np.ndarray  # [P, F]
    rows: np.ndarray  # [P] pairs with the same row, or the same column, exclude each other
    columns: np.ndarray  # [P]
    sources: np.ndarray  # [P] the index of the earlier observation
    targets: np.ndarray  # [P] the index of the later one
    priors: np.ndarray  # [P] logits, to which the network adds its own


type PairScorer = Callable[[Pairs], np.ndarray]


@dataclass(frozen=True)
class AffinityScorer:
    """A `PairScorer` from the arrays of an `AffinityNetwork`, by their `state_dict` keys."""

    arrays: Mapping[str, np.ndarray]

    def __call__(self, pairs: Pairs) -> np.ndarray:
        """[P] logits. A first estimate is refined with those of the competing pairs."""
        hidden = np.maximum(self._apply_layer("input", pairs.features), 0)
        hidden = np.maximum(self._apply_layer("hidden", hidden), 0)
        logits = self._apply_layer("first_logit", hidden)[:, 0] + pairs.priors
        odds = np.exp(logits.clip(-MAX_LOGIT, MAX_LOGIT), dtype=np.float64)
        competitors = [
            np.log1p(np.bincount(i, odds)[i] - odds) for i in (pairs.rows, pairs.columns)
        ]
        context = np.stack([logits, *competitors], 1, dtype=np.float32) / 4
        hidden = np.maximum(self._apply_layer("context", np.hstack([hidden, context])), 0)
        return logits + self._apply_layer("second_logit", hidden)[:, 0]

    def _apply_layer(self, name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.arrays[f"{name}.weight"].T + self.arrays[f"{name}.bias"]


def create_scorers(arrays: Mapping[str, np.ndarray]) -> tuple[AffinityScorer, AffinityScorer]:
    """The scorers for matching and for revision, from the `state_dict` of an `AffinityTracker`."""
    match_arrays, revision_arrays = (
        {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
        for prefix in ("match_network.", "revision_network.")
    )
    return AffinityScorer(match_arrays), AffinityScorer(revision_arrays)


def load_shipped_arrays() -> dict[str, np.ndarray]:
    """The `state_dict` of the shipped `AffinityTracker`."""
    return {
        key.removeprefix("tracker."): value for key, value in load_file(SHIPPED_WEIGHTS).items()
    }
