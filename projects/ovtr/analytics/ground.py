"""Distances and speeds on a ground plane, from a homography."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ovtr.analytics.regions import parse_numbers
from ovtr.errors import InputError
from ovtr.visualization.annotator import truncate_text

MIN_SINGULAR_RATIO = 0.005  # below it, points are too nearly collinear to fix a homography
MAX_RESIDUAL_RATIO = 0.1  # of the ground points' mean distance from their centroid
SMOOTHING_SECONDS = 0.5  # the window of the moving average
SPEED_SECONDS = 1.0  # the window of the maximum speed
# A displacement counts once it exceeds both of these, so that jitter adds no distance.
MIN_STEP_SIGMAS = 4.0  # standard deviations of the track's jitter
MIN_STEP_RATIO = 0.05  # of the box's size


@dataclass(frozen=True, eq=False)
class GroundPlane:
    homography: (
        np.ndarray
    )  # [3, 3] from pixels to meters; the third output is positive on the plane

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return [N, 2] meters for [N, 2] pixels; NaN at and beyond the horizon."""
        projected = points @ self.homography[:, :2].T + self.homography[:, 2]
        return projected[:, :2] / np.where(projected[:, 2:] > 0, projected[:, 2:], np.nan)

    def compute_scales(self, points: np.ndarray) -> np.ndarray:
        """Return the [N] meters that one pixel spans at [N, 2] `points`, along its longer axis."""
        origins = self.project_points(points)
        steps = [self.project_points(points + offset) - origins for offset in np.eye(2)]
        return np.linalg.norm(steps, axis=2).max(0)


@dataclass(frozen=True)
class Motion:
    distance: float  # meters
    mean_speed: float  # meters per second, over the time for which the distance was measured
    max_speed: float


def parse_ground_plane(values: Iterable[str]) -> GroundPlane:
    """Fit a plane to the values of `--ground`, each with one or more pairs `X,Y=GX,GY`."""
    numbers: list[float] = []
    for text in values:
        parsed = parse_numbers(text.replace("=", " "))
        if not parsed or len(parsed) != 4 * text.count("="):
            raise InputError(
                f"ground point {truncate_text(text, 80)!r} is invalid; "
                "expected X,Y=GX,GY in pixels and metres, such as 120,400=0,3.5"
            )
        numbers += parsed
    pixels, meters = np.reshape(numbers, (-1, 2, 2)).swapaxes(0, 1)
    if len(pixels) < 4:
        raise InputError(f"{len(pixels)} ground points fix no plane; expected at least 4")
    for unit, points in ("pixels", pixels), ("metres", meters):
        if _is_degenerate(points):
            raise InputError(
                f"the ground points fix no plane: their {unit} repeat or lie on a line; "
                "expected 4 points of which no 3 are collinear"
            )
    meters = meters - meters.mean(0)  # OpenCV fits in float32, too coarse for map coordinates
    homography, _ = cv2.findHomography(pixels, meters)
    if homography is not None:
        plane = GroundPlane(homography * np.sign(homography[2] @ [*pixels[0], 1]))
        residuals = np.linalg.norm(plane.project_points(pixels) - meters, axis=1)
        if residuals.max() <= MAX_RESIDUAL_RATIO * np.linalg.norm(meters, axis=1).mean():
            return plane
    raise InputError(
        "the ground points fix no plane: no camera maps their pixels to their metres; "
        "check for a mistyped value or two swapped points"
    )


def measure_motion(
    plane: GroundPlane,
    times: np.ndarray,
    points: np.ndarray,
    sizes: np.ndarray,
    trajectories: np.ndarray,
) -> Motion | None:
    """Return the motion of one track's N boxes, or None if no two of them are connected.

    `times` [N] are seconds, `points` [N, 2] and `sizes` [N] pixels, and `trajectories` [N] the
    indices that split the track at its unexplained gaps.
    """
    distance = duration = max_speed = 0.0
    valid_rows = np.flatnonzero(np.isfinite(plane.compute_scales(points)))
    for rows in np.split(valid_rows, np.flatnonzero(np.diff(trajectories[valid_rows])) + 1):
        if len(rows) < 2 or not (span := float(np.ptp(times[rows]))):
            continue
        knot_times, distances = _accumulate_distance(plane, times[rows], points[rows], sizes[rows])
        window = min(SPEED_SECONDS, span)
        steps = np.interp(knot_times + window, knot_times, distances) - distances
        distance, duration = distance + distances[-1], duration + span
        max_speed = max(max_speed, steps.max() / window)
    if not duration:
        return None
    return Motion(float(distance), float(distance / duration), float(max_speed))


def _is_degenerate(points: np.ndarray) -> bool:
    """Return whether [P, 2] `points` leave even the identity homography undetermined."""
    centered = points - points.mean(0)
    _, spreads, axes = np.linalg.svd(centered, full_matrices=False)
    if spreads[1] <= MIN_SINGULAR_RATIO * spreads[0]:
        return True
    x, y = (centered @ axes.T / spreads * math.sqrt(len(points))).T
    homogeneous, zeros = np.stack([x, y, np.ones_like(x)], 1), np.zeros((len(x), 3))
    equations = np.block([
        [homogeneous, zeros, -x[:, None] * homogeneous],
        [zeros, homogeneous, -y[:, None] * homogeneous],
    ])  # fmt: skip
    singular_values = np.linalg.svd(equations, compute_uv=False)
    return bool(singular_values[7] < MIN_SINGULAR_RATIO * singular_values[0])


def _accumulate_distance(
    plane: GroundPlane, times: np.ndarray, points: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return [K] times, and the [K] meters travelled until each."""
    # The median absolute second difference of white noise is 1.65 standard deviations.
    sigma = np.median(abs(np.diff(points, 2, axis=0))) / 1.65 if len(points) > 4 else 0
    min_steps = np.maximum(MIN_STEP_SIGMAS * sigma, MIN_STEP_RATIO * sizes)
    min_steps *= plane.compute_scales(points)
    span = np.ptp(times)
    radius = min(SMOOTHING_SECONDS / 2, span / 4)
    samples = np.column_stack([times - times[0], plane.project_points(points)])
    mean_times, x, y = _compute_moving_average(samples, radius).T
    positions = x + 1j * y
    knots = _select_knots(positions, min_steps.tolist())
    if len(knots) == 1:
        return np.array([0, span]), np.zeros(2)
    steps = np.diff(positions[knots])
    # The remainder counts along the last step only, since across it there is only jitter.
    remainder = max(((positions[-1] - positions[knots[-1]]) / steps[-1]).real, 0) * abs(steps[-1])
    knot_times, distances = mean_times[[*knots, -1]], np.cumsum([0, *abs(steps), remainder])
    # Averaging shortens the path at both ends: extrapolate over the time that it lost.
    inner = np.interp([knot_times[0] + radius, knot_times[-1] - radius], knot_times, distances)
    head = inner[0] * knot_times[0] / radius
    tail = (distances[-1] - inner[1]) * (span - knot_times[-1]) / radius
    distances = np.array([0, *(distances + head), distances[-1] + head + tail])
    return np.array([0, *knot_times, span]), distances


def _compute_moving_average(samples: np.ndarray, radius: float) -> np.ndarray:
    """Average each of [N, 3] `samples` (time, x, y) with those within `radius` seconds."""
    times = samples[:, 0]
    starts, ends = times.searchsorted(times - radius), times.searchsorted(times + radius, "right")
    sums = np.vstack([np.zeros(3), samples.cumsum(0)])
    return (sums[ends] - sums[starts]) / (ends - starts)[:, None]


def _select_knots(positions: np.ndarray, min_steps: list[float]) -> list[int]:
    """Return indices of [N] complex `positions` that are `min_steps` apart, and of each turn."""
    knots, points = [0], positions.tolist()
    for index, point in enumerate(points):
        if abs(step := point - points[knots[-1]]) > min_steps[index]:
            last_step = points[knots[-1]] - points[knots[-2]] if len(knots) > 1 else step
            if (step / last_step).real < 0:  # it turned back: move the knot to the farthest point
                knots[-1] += int((positions[knots[-1] : index] / last_step).real.argmax())
            knots.append(index)
    return knots
