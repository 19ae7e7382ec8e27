"""The inputs of the affinity networks. All are invariant to image scale and to mirroring."""

import numpy as np

from ovtr.association.geometry import MIN_SIDE, get_centers, get_sizes
from ovtr.association.motion import BOX, OCCLUSION, OFFSET, OVERLAP, SCORE, Endpoints

RESOLUTION = 0.04  # box sides: errors are linear below it and logarithmic above
MATCH_FEATURE_COUNT = 79
REVISION_FEATURE_COUNT = MATCH_FEATURE_COUNT + 97


def compute_match_features(
    tracks: Endpoints,
    extrapolated: np.ndarray,
    values: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray],
    gaps: np.ndarray,
    interval: float,
    flow: np.ndarray,
) -> np.ndarray:
    """[P, MATCH_FEATURE_COUNT] for pairs of one of T tracks and one of [N, C] detections.

    Args:
        extrapolated: [T, K, 4] `tracks.extrapolate_boxes(gaps)`.
        gaps: [T] seconds since each track's last observation.
        interval: Seconds since the previous frame.
        flow: [T, 5] each track's box after optical flow, and the flow's quality (0 for none).
    """
    rows, columns = pairs
    targets, quality = values[columns], flow[rows, 4:]
    predictions = np.hstack(
        [_predict_boxes(tracks, extrapolated, gaps, values[:1, OFFSET]), flow[:, None, :4]]
    )
    errors = _compare_boxes(predictions[rows], targets[:, None, BOX])
    errors[:, -6:] *= quality > 0
    score_changes = targets[:, SCORE, None] - _get_reference_scores(tracks)[rows]
    features = [
        errors,
        quality,
        np.hstack([_describe_endpoints(tracks), _describe_gaps(gaps, interval)])[rows],
        targets[:, SCORE : OCCLUSION + 1],
        2 * score_changes,
        _compress_errors(score_changes),
        _compare_sizes(tracks.mean[rows, 2, BOX], targets[:, BOX]),
    ]
    return np.concatenate(features, 1, dtype=np.float32)


def compute_future_features(tails: Endpoints, heads: Endpoints, gaps: np.ndarray) -> np.ndarray:
    """[P, 97] for P pairs of a track's past and a detection's future, [P] seconds apart."""
    sizes = np.sqrt(get_sizes(tails.mean[:, 1:2, BOX]) * get_sizes(heads.mean[:, 1:2, BOX]))
    velocity_changes = get_centers(tails.velocity[..., BOX] + heads.velocity[..., BOX])
    backward = _predict_boxes(heads, heads.extrapolate_boxes(gaps), gaps, tails.last[:, OFFSET])
    features = [
        _compare_boxes(backward, tails.fitted[:, :1, BOX]),
        _describe_endpoints(heads),
        _compare_boxes(tails.extrapolate_boxes(gaps / 2), heads.extrapolate_boxes(gaps / 2)),
        _compare_boxes(tails.mean[:, 1:, BOX], heads.mean[:, 1:, BOX]),
        _compress_errors(velocity_changes / sizes / 4).reshape(len(gaps), -1),
        5 * np.abs(tails.mean[..., SCORE] - heads.mean[..., SCORE]),
    ]
    return np.concatenate(features, 1, dtype=np.float32)


def _predict_boxes(
    ends: Endpoints, boxes: np.ndarray, gaps: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """[N, K + 2, 4]: the extrapolated `boxes`, the last box, and one that follows the scene."""
    shifts = offsets - ends.extrapolate_offsets(gaps)
    compensated = boxes[:, -1] + np.hstack([shifts, shifts])
    return np.concatenate([boxes, ends.last[:, None, BOX], compensated[:, None]], 1)


def _compress_errors(errors: np.ndarray) -> np.ndarray:
    return np.log1p(np.abs(errors, dtype=np.float32) / RESOLUTION) / 2


def _compare_boxes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[P, 6 H] for [P, H, 4] boxes: errors of center x, top, bottom, width and height, and IoU."""
    # With the coordinates as the first axis, every operation runs on contiguous memory.
    first, second = (
        np.ascontiguousarray(b.T, np.float32) for b in np.broadcast_arrays(first, second)
    )
    first_sizes, second_sizes = (np.maximum(b[2:] - b[:2], MIN_SIDE) for b in (first, second))
    sums, errors = first_sizes + second_sizes, first - second
    offsets = (errors[:1] + errors[2:3]) / sums[0], 4 * errors[1::2] / sums[1]
    features = _compress_errors(np.concatenate([*offsets, 2 * (first_sizes - second_sizes) / sums]))
    sides = np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]), 0)
    intersections = sides[0] * sides[1]
    unions = first_sizes[0] * first_sizes[1] + second_sizes[0] * second_sizes[1] - intersections
    return np.concatenate([features, [2 * intersections / unions]]).T.reshape(first.shape[-1], -1)


def _compare_sizes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[P, 2] bounded log ratios of the widths and heights of [P, 4] boxes."""
    return np.tanh(2 * np.log(get_sizes(second) / get_sizes(first)))


def _get_reference_scores(ends: Endpoints) -> np.ndarray:
    return np.column_stack([ends.last[:, SCORE], ends.mean[:, 1:, SCORE]])


def _describe_endpoints(ends: Endpoints) -> np.ndarray:
    """[N, 28] each track's scores, occlusion, speed, irregularity, length and shape."""
    sizes = get_sizes(ends.mean[:, 1:2, BOX])
    motion = [
        get_centers(ends.velocity[..., BOX]) / 4,
        2 * get_centers(ends.deviation[:, 1:, BOX]),
        ends.deviation[:, 2:, OFFSET],
    ]
    features = [
        ends.last[:, [SCORE, OVERLAP, OCCLUSION]],
        ends.mean[:, 1:, [SCORE, OVERLAP, OCCLUSION]],
        _compress_errors(ends.deviation[:, 2, SCORE]),
        _compress_errors(np.hstack(motion) / sizes),
        np.log(ends.weight[:, 1:]) / 2,
        np.sqrt(np.abs(ends.age[:, 2])),
        np.tanh(np.log(sizes[..., 0] / sizes[..., 1]) / 2),
        _compare_sizes(ends.mean[:, 2, BOX], ends.last[:, BOX]),
    ]
    return np.concatenate([part.reshape(len(sizes), -1) for part in features], 1, dtype=np.float32)


def _describe_gaps(gaps: np.ndarray, intervals: np.ndarray | float) -> np.ndarray:
    """[N, 3] the gaps in seconds and in frames, and whether a frame was missed."""
    frames = gaps / intervals
    log_frames = np.log(frames.clip(1, 200))
    return np.column_stack([np.log(gaps.clip(0.01, 8)) / 2 + 1, log_frames / 2, frames > 1.5])
