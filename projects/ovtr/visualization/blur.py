"""Hides tracks: extends their boxes in space and time, and blurs those regions."""

from collections.abc import Iterator

import numpy as np
import supervision as sv
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from ovtr.structures.tracks import Tracks
from ovtr.visualization.annotator import Planes

MARGIN_RATIO, MARGIN_PIXELS = 0.15, 4  # added on each side; the ratio is of the box's size
MARGIN_SECONDS = 0.5  # before a track appears and after it disappears
MAX_GAP_SECONDS = 2.0  # shorter gaps in a track are interpolated
LAG_SECONDS = 0.08  # a region also covers its track's boxes this much earlier and later
BLUR_PASSES = 2  # one pass of a box filter leaves edges visible


class BlurAnnotator:
    """Blurs the regions around N boxes, and draws nothing.

    Args:
        frames: [N] frame indices.
        ids: [N] track ids. A box with id -1 is a track of its own.
        boxes: [N, 4] x1, y1, x2, y2.
        fps: Converts the margins in time to frames.
    """

    def __init__(self, frames: np.ndarray, ids: np.ndarray, boxes: np.ndarray, fps: float) -> None:
        all_frames, all_regions = [np.empty(0, np.int64)], [np.empty((0, 4))]
        for rows in _split_segments(frames, ids, max(1, MAX_GAP_SECONDS * fps)):
            segment_frames, regions = _compute_regions(frames[rows], boxes[rows], fps)
            all_frames.append(segment_frames)
            all_regions.append(regions)
        region_frames = np.concatenate(all_frames)
        order = region_frames.argsort(kind="stable")
        self._frames, self._regions = region_frames[order], np.concatenate(all_regions)[order]
        self._annotator = sv.BlurAnnotator()

    def get_regions(self, frame_index: int) -> np.ndarray:
        """Return the [M, 4] boxes that are blurred in a frame."""
        return self._regions[slice(*self._frames.searchsorted([frame_index, frame_index + 1]))]

    def draw(self, planes: Planes, tracks: Tracks, size: tuple[int, int]) -> None:
        """Blur the regions of frame `tracks.frame`, which refer to a frame of `size`."""
        regions = self.get_regions(tracks.frame)
        for plane in planes:
            scale = np.tile(np.divide(plane.shape[1::-1], size), 2)
            detections = sv.Detections(regions * scale)
            for _ in range(BLUR_PASSES):
                self._annotator.annotate(plane, detections)


def _split_segments(frames: np.ndarray, ids: np.ndarray, max_gap: float) -> Iterator[np.ndarray]:
    """Yield the rows of each run of one track without a gap over `max_gap` frames, in order."""
    rows = np.lexsort((frames, ids))
    is_new_track = (np.diff(ids[rows]) != 0) | (ids[rows[1:]] == -1)
    is_boundary = is_new_track | (np.diff(frames[rows]) > max_gap)
    return filter(len, np.split(rows, np.flatnonzero(is_boundary) + 1))


def _compute_regions(
    frames: np.ndarray, boxes: np.ndarray, fps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return [M] consecutive frames around one segment's sorted `frames`, and [M, 4] regions."""
    margin, lag = (max(1, round(seconds * fps)) for seconds in (MARGIN_SECONDS, LAG_SECONDS))
    dense_frames = np.arange(frames[0] - margin, frames[-1] + margin + 1)
    # np.interp repeats the first and the last box through the margins.
    regions = np.column_stack([np.interp(dense_frames, frames, side) for side in boxes.T])
    step_count = min(margin, frames[-1] - frames[0])
    for view in (regions, regions[::-1]) if step_count else ():
        # The object may also have kept moving, so a margin covers that path as well.
        velocity = (view[margin] - view[margin + step_count]) / step_count
        offsets = np.outer(np.arange(margin, 0, -1), velocity)
        view[:margin, :2] += offsets[:, :2].clip(max=0)
        view[:margin, 2:] += offsets[:, 2:].clip(min=0)
    padding = MARGIN_RATIO * (regions[:, 2:] - regions[:, :2]) + MARGIN_PIXELS
    top_left = minimum_filter1d(regions[:, :2] - padding, 2 * lag + 1, axis=0)
    bottom_right = maximum_filter1d(regions[:, 2:] + padding, 2 * lag + 1, axis=0)
    return dense_frames, np.hstack([top_left, bottom_right])
