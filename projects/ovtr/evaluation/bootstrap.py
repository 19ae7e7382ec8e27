"""Paired bootstrap confidence intervals over videos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SAMPLE_COUNT = 2000
CONFIDENCE_PERCENT = 95


class Interval(NamedTuple):
    """A difference with its percentile interval. The bounds are None for a single video."""

    difference: float
    low: float | None
    high: float | None

    @classmethod
    def from_samples(cls, difference: float, samples: np.ndarray, video_count: int) -> "Interval":
        """`samples` [SAMPLE_COUNT] holds the resampled differences, NaN where none is defined."""
        if video_count < 2:
            return cls(difference, None, None)
        percentiles = [50 - CONFIDENCE_PERCENT / 2, 50 + CONFIDENCE_PERCENT / 2]
        low, high = np.nanpercentile(samples, percentiles)
        return cls(difference, float(low), float(high))

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def sample_video_weights(video_count: int) -> np.ndarray:
    """Return [SAMPLE_COUNT, video_count] counts of draws with replacement, from a fixed seed."""
    probabilities = np.full(video_count, 1 / video_count)
    return np.random.default_rng(0).multinomial(video_count, probabilities, SAMPLE_COUNT)


def paired_bootstrap(scores: Sequence[float], baseline: Sequence[float]) -> Interval:
    """Return the interval of mean(`scores` - `baseline`). Both hold one score for each video."""
    differences = np.array([a - b for a, b in zip(scores, baseline, strict=True)])
    video_count = len(differences)
    samples = sample_video_weights(video_count) @ differences / video_count
    return Interval.from_samples(float(differences.mean()), samples, video_count)
