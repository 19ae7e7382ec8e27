"""Exponentially weighted linear regression of a track's observations over time.

Its moments are updated recursively: forwards for a track's past, and backwards for its future.
"""

from typing import NamedTuple

import numpy as np

from ovtr.association.geometry import get_centers, get_sizes

TIME_CONSTANTS = np.array([0.08, 0.35, 1.5])  # seconds
RIDGE = (0.1 * TIME_CONSTANTS[:, None]) ** 2
# Seconds after which each regression's velocity has decayed to 1 / e in an extrapolation.
VELOCITY_DECAY = np.array([0.3, 1.5, 6.0])

# The channels of an observation. OVERLAP is the largest IoU with a detection of higher score,
# OCCLUSION the largest area ratio covered by any other, and OFFSET the scene's total translation.
BOX, SCORE, OVERLAP, OCCLUSION, OFFSET = slice(0, 4), 4, 5, 6, slice(7, 9)
CHANNEL_COUNT = 9
# The moments: sums of 1, t, t * t, x, t * x and x * x, where t <= 0 is relative to the endpoint.
_X, _TX, _XX = (slice(3 + k * CHANNEL_COUNT, 3 + (k + 1) * CHANNEL_COUNT) for k in range(3))
MOMENT_COUNT = _XX.stop


class Endpoints(NamedTuple):
    """One end of N tracks, for K time constants and C channels. Time points out of the track."""

    last: np.ndarray  # [N, C] the observation at the end
    mean: np.ndarray  # [N, K, C]
    fitted: np.ndarray  # [N, K, C] the regression's value at the end
    velocity: np.ndarray  # [N, K, C] per second
    deviation: np.ndarray  # [N, K, C] of the regression's residuals
    weight: np.ndarray  # [N, K] the effective number of observations
    age: np.ndarray  # [N, K] the mean age of the observations, in seconds

    def select_rows(self, indices: np.ndarray) -> "Endpoints":
        return Endpoints(*(array[indices] for array in self))

    def extrapolate_boxes(self, gaps: np.ndarray) -> np.ndarray:
        """[N, K, 4] boxes, [N] seconds beyond the ends."""
        durations = _get_durations(gaps)[..., None]
        velocity, fitted = self.velocity[..., BOX], self.fitted[..., BOX]
        # Sizes change geometrically and for a shorter time, so that they stay positive.
        sizes = get_sizes(fitted)
        growth = (velocity[..., 2:] - velocity[..., :2]) / sizes * np.minimum(durations, 0.5)
        centers = get_centers(fitted + velocity * durations)
        half_sizes = sizes / 2 * np.exp(growth.clip(-0.7, 0.7))
        return np.concatenate([centers - half_sizes, centers + half_sizes], -1)

    def extrapolate_offsets(self, gaps: np.ndarray) -> np.ndarray:
        """[N, 2] the scene's translation that the slowest regression's box assumes."""
        return (
            self.fitted[:, -1, OFFSET] + self.velocity[:, -1, OFFSET] * _get_durations(gaps)[:, -1:]
        )


def _get_durations(gaps: np.ndarray) -> np.ndarray:
    return -VELOCITY_DECAY * np.expm1(-gaps[:, None] / VELOCITY_DECAY)


def create_moments(values: np.ndarray) -> np.ndarray:
    """[N, K, M] moments of tracks that consist of one [N, C] observation each."""
    moments = np.zeros((len(values), len(TIME_CONSTANTS), MOMENT_COUNT))
    moments[..., 0], moments[..., _X], moments[..., _XX] = 1, values[:, None], values[:, None] ** 2
    return moments


def advance_moments(moments: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """[N, K, M] moments with their endpoint [N] seconds later."""
    gaps = gaps[:, None]
    moments = moments * np.exp(-gaps / TIME_CONSTANTS)[..., None]
    moments[..., 2] += gaps * (gaps * moments[..., 0] - 2 * moments[..., 1])
    moments[..., 1] -= gaps * moments[..., 0]
    moments[..., _TX] -= gaps[..., None] * moments[..., _X]
    return moments


def get_mean_scores(moments: np.ndarray) -> np.ndarray:
    """[N] the tracks' recent mean scores."""
    return moments[:, 1, _X.start + SCORE] / moments[:, 1, 0]


def fit_endpoints(moments: np.ndarray, last: np.ndarray) -> Endpoints:
    """Solve the regressions of [N, K, M] moments. `last` [N, C] is passed through."""
    means = moments / moments[..., :1]
    time, mean = means[..., 1:2], means[..., _X]
    covariance = means[..., _TX] - time * mean
    velocity = covariance / (means[..., 2:3] - time**2 + RIDGE)
    deviation = np.sqrt(np.maximum(means[..., _XX] - mean**2 - velocity * covariance, 0))
    fitted = mean - velocity * time
    return Endpoints(last, mean, fitted, velocity, deviation, moments[..., 0], -time[..., 0])
