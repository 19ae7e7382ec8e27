"""Simulated objects and cameras."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from ovtr.association.geometry import get_areas

FRAME_SIZE = np.array([1600.0, 900.0])


class Scene(NamedTuple):
    """The true boxes of N objects in F evenly spaced frames."""

    times: np.ndarray  # [F] seconds
    boxes: np.ndarray  # [F, N, 4] corners in pixels
    is_present: np.ndarray  # [F, N]


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_noise(
    rng: np.random.Generator, times: np.ndarray, seconds: float, *shape: int
) -> np.ndarray:
    """[F, *shape] Gaussian noise of unit variance, with a correlation time of `seconds`."""
    decay = np.exp(-(times[1] - times[0]) / seconds)
    noise = rng.normal(size=(len(times), *shape))
    noise[1:] *= np.sqrt(1 - decay**2)
    return lfilter([1], [1, -decay], noise, axis=0)


def sample_smooth_noise(
    rng: np.random.Generator, times: np.ndarray, seconds: float, *shape: int
) -> np.ndarray:
    """`sample_noise` without its high frequencies."""
    sigma = min(seconds / 3, 0.2) / (times[1] - times[0])
    return gaussian_filter1d(sample_noise(rng, times, seconds, *shape), sigma, axis=0)


def simulate_scene(rng: np.random.Generator, times: np.ndarray) -> Scene:
    """Objects on a ground plane or in free motion, seen by a fixed or a moving camera."""
    count, interval = int(sample_log_uniform(rng, 1.5, 50)), times[1] - times[0]
    simulate = _simulate_ground_plane if rng.random() < 0.7 else _simulate_free_motion
    centers, sizes, is_present = simulate(rng, times, count)
    deformation = sample_log_uniform(rng, 0.01, 0.15) * np.array([1, rng.uniform(0.1, 0.8)])
    sizes = sizes * np.exp(deformation * sample_smooth_noise(rng, times, 0.3, count, 2))
    if rng.random() < 0.5:
        pan = sample_smooth_noise(rng, times, sample_log_uniform(rng, 0.3, 4), 1, 2) * [1, 0.15]
        shake = sample_smooth_noise(rng, times, 0.1, 1, 2) * sample_log_uniform(rng, 0.5, 8)
        centers = centers + shake + pan.cumsum(0) * interval * sample_log_uniform(rng, 20, 400)
    boxes = np.concatenate([centers - sizes / 2, centers + sizes / 2], -1)
    clipped = boxes.clip(0, np.tile(FRAME_SIZE, 2))
    is_present = is_present & (get_areas(clipped) > 0.25 * get_areas(boxes))
    return Scene(times, clipped if rng.random() < 0.6 else boxes, is_present)


def _simulate_ground_plane(
    rng: np.random.Generator, times: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pedestrians or vehicles in perspective. Lengths are in object heights."""
    is_vehicle = rng.random() < 0.3
    focal, camera_height = rng.uniform(900, 1800), sample_log_uniform(rng, 0.7, 6)
    distance = sample_log_uniform(rng, 4, 12) * max(1, camera_height / 2)
    depths = distance * np.exp(rng.normal(0, 0.5 / max(1, camera_height / 2), count))
    bearings = rng.uniform(-0.5, 0.5, count) * FRAME_SIZE[0] / focal
    positions = np.column_stack([bearings * depths, depths])
    speed = sample_log_uniform(rng, 1, 7) if is_vehicle else rng.uniform(0.4, 1)
    headings = rng.uniform(0, np.pi) + np.pi * rng.integers(2, size=count)
    headings += rng.normal(0, sample_log_uniform(rng, 0.05, 0.3 if is_vehicle else 1.5), count)
    speeds = speed * rng.uniform(0.7, 1.3, count) * (rng.random(count) > rng.uniform(0, 0.6))
    velocities = speeds[:, None] * np.column_stack([np.cos(headings), np.sin(headings)])
    anchors = rng.uniform(times[0], times[-1], count)  # when each object is at its position
    for index in np.flatnonzero(rng.random(count) < 0.3)[1:]:  # it accompanies the previous one
        side = rng.choice([-1, 1], 2) * rng.uniform(0.2, 0.5, 2) * (6 if is_vehicle else 1)
        positions[index], velocities[index] = positions[index - 1] + side, velocities[index - 1]
        anchors[index] = anchors[index - 1]
    turning = sample_smooth_noise(rng, times, 2.0, count, 2) * sample_log_uniform(rng, 0.05, 0.5)
    drift = (turning * (np.hypot(*velocities.T)[:, None] + 0.05)).cumsum(0) * (times[1] - times[0])
    camera_velocity = speed * rng.normal([0, 1], [0.3, 0.3]) * (rng.random() < 0.4)
    paths = positions + (times[:, None] - anchors)[..., None] * (velocities - camera_velocity)
    lateral, depth = np.moveaxis(paths + drift, -1, 0)
    scale = focal / depth.clip(0.5)
    heights = scale * np.exp(rng.normal(0, 0.08, count))
    aspects = (rng.uniform(1, 2.5) if is_vehicle else 0.37) * np.exp(rng.normal(0, 0.15, count))
    bottoms = 0.7 * FRAME_SIZE[1] + camera_height * (scale - focal / distance)
    centers = np.stack([FRAME_SIZE[0] / 2 + lateral * scale, bottoms - heights / 2], -1)
    return centers, np.stack([heights * aspects, heights], -1), (depth > 1) & (heights > 20)


def _simulate_free_motion(
    rng: np.random.Generator, times: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Animals, or objects in a hand: any shape, with frequent changes of direction."""
    side = sample_log_uniform(rng, 100, 700) / np.sqrt(count)
    aspects = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.15, (count, 1))) ** [1, -1]
    growth = rng.normal(0, 0.25, (count, 1)) + 0.2 * sample_smooth_noise(rng, times, 4, count, 1)
    velocities = sample_smooth_noise(rng, times, sample_log_uniform(rng, 0.3, 5), count, 2)
    velocities += rng.normal(0, rng.random(), 2)
    speeds = side * sample_log_uniform(rng, 0.1, 4) * np.exp(rng.normal(0, 0.5, (count, 1)))
    paths = (velocities * speeds).cumsum(0) * (times[1] - times[0])
    anchors = paths[rng.integers(len(times), size=count), np.arange(count)]
    centers = rng.random((count, 2)) * FRAME_SIZE + paths - anchors
    return centers, side * aspects * np.exp(growth), np.ones(paths.shape[:2], bool)
