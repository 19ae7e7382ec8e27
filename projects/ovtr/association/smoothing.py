"""Smoothing of tracks by least squares over their detections, optical flow and acceleration."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded

from ovtr.association.geometry import get_centers, get_sizes

MAX_SIZE_RATIO = 1.2  # between an interpolated size and the sizes at both ends of its gap
FLOW_SIDE = 0.05  # of the frame; the flow of a smaller box is less exact
RELAXATION_GAIN = 10.0
MIN_WEIGHT = 1e-3


class TrackSamples(NamedTuple):
    """One row for each frame of each track, sorted by track and then by time.

    Boxes are corners in fractions of the frame. Every track has at least one detection.
    """

    tracks: np.ndarray  # [N] each row's track
    times: np.ndarray  # [N] seconds
    boxes: np.ndarray  # [N, 4] the detection, if there is one
    weights: np.ndarray  # [N] its confidence, or 0 without a detection
    view_sides: np.ndarray  # [N] the side of the detector's view, as a fraction of the frame's
    steps: np.ndarray  # [N, 4] the change of the box since the previous frame by optical flow
    quality: np.ndarray  # [N] of that flow, or 0 without flow

    def find_detections(self) -> tuple[np.ndarray, np.ndarray]:
        """[N] rows of the track's nearest detection at or before, and at or after, each row.

        Beyond a track's first or last detection, both are that detection.
        """
        detected = np.flatnonzero(self.weights > 0)
        rows = np.arange(len(self.tracks))
        before = detected[(np.searchsorted(detected, rows, "right") - 1).clip(0)]
        after = detected[np.searchsorted(detected, rows).clip(max=len(detected) - 1)]
        before = np.where(self.tracks[before] == self.tracks, before, after)
        return before, np.where(self.tracks[after] == self.tracks, after, before)

    def interpolate_values(self, values: np.ndarray) -> np.ndarray:
        """[N] `values` at the detections, and linear in time between them."""
        before, after = self.find_detections()
        durations = np.maximum(self.times[after] - self.times[before], 1e-9)
        ratios = ((self.times - self.times[before]) / durations).clip(0, 1)
        return values[before] + ratios * (values[after] - values[before])


@dataclass(frozen=True)
class Smoother:
    """All settings are standard deviations in box sides, for the center and then for the size.

    Args:
        detection: Of a detection with a score of 1.
        resolution: The same in fractions of the detector's view, which matters for small boxes.
        flow: Of one second of optical flow on which all points agree.
        acceleration: Of the change of velocity in one second.
    """

    detection: tuple[float, float] = (0.015, 0.02)
    resolution: tuple[float, float] = (0.002, 0.003)
    flow: tuple[float, float] = (0.06, 0.08)
    acceleration: tuple[float, float] = (4.0, 1.5)

    def __call__(self, samples: TrackSamples) -> np.ndarray:
        """[N, 4] smoothed corners. All tracks share one banded system."""
        is_continued = np.diff(samples.tracks) == 0
        gaps = np.where(is_continued, np.diff(samples.times).clip(1e-3), 1)
        measured = get_centers(samples.boxes), samples.boxes[:, 2:] - samples.boxes[:, :2]
        steps = get_centers(samples.steps), samples.steps[:, 2:] - samples.steps[:, :2]
        sides = samples.interpolate_values(np.sqrt(get_sizes(samples.boxes).prod(1)))
        flow_sides = np.maximum(sides, FLOW_SIDE**2 / sides)[1:]
        weights = np.where(samples.weights > 0, samples.weights.clip(MIN_WEIGHT), 0)
        results = []
        for index in range(2):
            variances = (self.detection[index] * sides) ** 2
            variances += (self.resolution[index] * samples.view_sides) ** 2
            step_weights = is_continued * (samples.quality[1:] ** 2 + 1e-5)
            step_weights /= (self.flow[index] * flow_sides) ** 2 * gaps
            velocity_weights = 2.0 * (is_continued[1:] & is_continued[:-1])
            velocity_weights /= (self.acceleration[index] * sides[1:-1]) ** 2 * (
                gaps[1:] + gaps[:-1]
            )
            terms = weights / variances, measured[index], step_weights, steps[index][1:]
            residuals = _solve_least_squares(*terms, velocity_weights, gaps) - measured[index]
            relaxation = _estimate_relaxation(samples, residuals * np.sqrt(terms[0])[:, None])
            results.append(_solve_least_squares(*terms, velocity_weights / relaxation[1:-1], gaps))
        centers, sizes = results
        # Over a long gap, a constant velocity would take a size far beyond those at both ends.
        end_sizes = sizes[np.stack(samples.find_detections())]
        low, high = end_sizes.min(0) / MAX_SIZE_RATIO, end_sizes.max(0) * MAX_SIZE_RATIO
        sizes = sizes.clip(low, high).clip(0)
        return np.concatenate([centers - sizes / 2, centers + sizes / 2], 1)


def _estimate_relaxation(samples: TrackSamples, residuals: np.ndarray) -> np.ndarray:
    """[N] factors for the variance of acceleration, from [N, 2] normalized `residuals`.

    Noise is uncorrelated from one detection to the next. Correlated residuals are motion that the
    smoother has removed, as from a dancer.
    """
    rows = np.flatnonzero(samples.weights > 0)
    indices = np.unique(samples.tracks, return_inverse=True)[1]
    is_same = indices[rows[1:]] == indices[rows[:-1]]
    products = np.append((residuals[rows[1:]] * residuals[rows[:-1]]).mean(1) * is_same, 0)
    covariances = np.bincount(indices[rows], products) / np.bincount(indices[rows])
    return (1 + RELAXATION_GAIN * covariances.clip(0, 1))[indices] ** 2


def _solve_least_squares(
    value_weights: np.ndarray,
    values: np.ndarray,
    step_weights: np.ndarray,
    steps: np.ndarray,
    velocity_weights: np.ndarray,
    gaps: np.ndarray,
) -> np.ndarray:
    """The [N, K] x that best fits [N, K] `values`, [N - 1, K] `steps` and a constant velocity."""
    bands = np.zeros((3, len(values)))  # the normal equations' diagonal, and two below it
    right_side = value_weights[:, None] * values
    bands[0] += value_weights
    bands[0, :-1] += step_weights
    bands[0, 1:] += step_weights
    bands[1, :-1] -= step_weights
    right_side[1:] += step_weights[:, None] * steps
    right_side[:-1] -= step_weights[:, None] * steps
    stencil = [1 / gaps[:-1], -1 / gaps[:-1] - 1 / gaps[1:], 1 / gaps[1:]]
    for row in range(3):
        for column in range(row + 1):
            band = bands[row - column, column : column + len(velocity_weights)]
            band += velocity_weights * stencil[row] * stencil[column]
    return solveh_banded(bands[: len(values)], right_side, lower=True, check_finite=False)
