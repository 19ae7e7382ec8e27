"""Simulated detectors and optical flow for a `Scene`."""

import numpy as np
from scipy.special import expit

from ovtr.association.examples import LabeledFrame
from ovtr.association.geometry import (
    compute_intersection,
    compute_iou,
    get_areas,
    get_centers,
    get_sizes,
)
from ovtr.datasets.synthetic.boxes.scenes import Scene, sample_noise, sample_smooth_noise

MIN_SCORE = 0.1


def simulate_detector(rng: np.random.Generator, scene: Scene) -> list[LabeledFrame]:
    """Detections whose scores fall and whose boxes degrade with occlusion, and duplicates."""
    times, boxes, count = scene.times, scene.boxes, scene.boxes.shape[1]
    is_in_front = (boxes[:, None, :, 3] > boxes[:, :, None, 3]) & scene.is_present[:, None]
    intersections = compute_intersection(boxes[:, :, None], boxes[:, None])
    coverage = is_in_front * intersections / get_areas(boxes)[..., None]
    occlusion = 1 - (1 - coverage).prod(2)
    obstacles = sample_smooth_noise(rng, times, 1.5, count) - rng.uniform(0.8, 2.5)
    hidden = np.maximum(occlusion, (3 * obstacles).clip(0, 1.3))
    roughness = rng.random()  # from a detector trained for the scene to a zero-shot one
    scores = _simulate_scores(rng, scene, hidden, roughness)

    jitter = 0.6 * sample_noise(rng, times, 0.03, count, 4) + sample_noise(
        rng, times, 0.4, count, 4
    )
    deviation = (0.008 + 0.03 * roughness) * (1 + 2 * hidden + 1.5 * (1 - scores))
    sizes = np.tile(get_sizes(boxes), 2)
    scales = np.sqrt(sizes * sizes.min(-1, keepdims=True))
    detected = boxes + jitter * deviation[..., None] * scales
    # An occluded box moves towards its occluder, or shrinks to a part of the object.
    occluders = np.take_along_axis(boxes, coverage.argmax(2)[..., None], 1)
    pull = occlusion * compute_iou(boxes, occluders) * sample_noise(rng, times, 0.2, count)
    detected += (occluders - boxes) * (0.4 * pull).clip(0, 0.7)[..., None]
    cropping = (sample_noise(rng, times, 0.4, count, 4) - 2 + 1.5 * hidden[..., None]).clip(0, 1)
    detected += 0.45 * roughness * cropping * sizes * [1, 0.3, -1, -1]

    duplicates = boxes + sizes * 0.2 * sample_noise(rng, times, 0.5, count, 4).clip(-2, 2)
    duplicate_logits = sample_noise(rng, times, 0.15, count) + rng.uniform(-4.5, -2.5) + occlusion
    detected = np.concatenate([detected, duplicates], 1)
    scores = np.hstack([scores, scene.is_present * expit(duplicate_logits)])
    is_overlapped = (
        compute_iou(detected[:, :, None], detected[:, None, :count]) > 0.7 - roughness / 5
    )
    is_suppressed = (is_overlapped & (scores[:, None, :count] > scores[..., None])).any(2)
    is_valid = ~is_suppressed & (scores >= MIN_SCORE) & (get_sizes(detected).min(-1) > 2)
    identities = np.append(np.arange(count), np.full(count, -1))
    return [
        LabeledFrame(times[index], detected[index, mask], scores[index, mask], identities[mask])
        for index, mask in enumerate(is_valid)
    ]


def _simulate_scores(
    rng: np.random.Generator, scene: Scene, hidden: np.ndarray, roughness: float
) -> np.ndarray:
    """[F, N] scores, 0 for a miss, of objects with [F, N] `hidden` area ratios."""
    times, count, log_areas = scene.times, hidden.shape[1], np.log(get_areas(scene.boxes))
    logits = rng.normal(2.4 - 1.6 * roughness, 0.4) + rng.normal(0, 0.4 + 0.6 * roughness, count)
    logits = logits + rng.uniform(0, 0.5) * (log_areas - np.median(log_areas)).clip(-3, 1)
    logits -= rng.uniform(3, 6) * hidden ** rng.uniform(1.5, 4 - 2 * roughness)
    flicker = sample_noise(rng, times, 0.05, count) + sample_noise(rng, times, 0.6, count)
    logits += flicker * (0.1 + 0.5 * roughness + 0.4 * hidden)
    return scene.is_present * (rng.random(logits.shape) > 0.05 * roughness) * expit(logits)


def simulate_flow(
    rng: np.random.Generator, scene: Scene, clip: list[LabeledFrame]
) -> list[LabeledFrame]:
    """`clip` with optical flow, which is noisy and often fails where objects overlap."""
    counts = [len(frame.boxes) for frame in clip]
    boxes = np.concatenate([frame.boxes for frame in clip])
    identities = np.concatenate([frame.identities for frame in clip])
    before = np.repeat(np.arange(len(clip)), counts)
    after = np.minimum(before + 1, len(clip) - 1)
    ious = compute_iou(boxes[:, None], scene.boxes[before]) * scene.is_present[before]
    objects = np.where(identities < 0, ious.argmax(1), identities)
    ious[np.arange(len(boxes)), objects] = 0
    is_present = scene.is_present[before, objects] & scene.is_present[after, objects]
    shifts = (scene.boxes[after, objects] - scene.boxes[before, objects]) * is_present[:, None]
    overlap = ious.max(1, keepdims=True)
    quality = rng.beta(3, 1.5, overlap.shape) * (1 - 0.5 * overlap)
    has_failed = rng.random(overlap.shape) < 0.6 * (1 - quality) ** 2 + 0.3 * overlap
    translation = np.tile(get_centers(shifts), 2)
    shifts = (
        (translation + shifts) / 2 * np.where(has_failed, rng.uniform(-0.7, 0.7, overlap.shape), 1)
    )
    deviation = (0.04 * np.tile(get_sizes(boxes), 2) + 0.25 * np.abs(translation)) * (1.2 - quality)
    flow = np.c_[boxes + shifts + np.tile(rng.normal(size=(len(boxes), 2)), 2) * deviation, quality]
    parts = np.split(flow, np.cumsum(counts)[:-1])
    return [frame._replace(flow=part) for frame, part in zip(clip, parts, strict=True)]
