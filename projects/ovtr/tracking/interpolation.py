"""The causal output of a tracker, interpolated linearly between key frames."""

from collections.abc import Iterator

import numpy as np

from ovtr.structures.instances import FrameOutput, TrackInstances
from ovtr.structures.key_frame import KeyFrame, SampledFrame

FrameOutputs = Iterator[tuple[SampledFrame, FrameOutput]]


class Interpolator:
    """Emits the confirmed tracks of one video without delay. It replaces the look-ahead."""

    def __init__(self, renumber_ids: bool, clip_boxes: bool) -> None:
        self._renumber_ids, self._clip_boxes = renumber_ids, clip_boxes
        self._output_ids: dict[int, int] = {}  # by the tracker's id
        self._next_output_id = 0
        self._previous: tuple[float, FrameOutput] | None = None  # a timestamp and its output

    def push_key_frame(
        self, key: KeyFrame, tracks: TrackInstances, active_ids: set[int]
    ) -> FrameOutputs:
        """Yield the outputs of `key.skipped`, and then that of `key`."""
        output, previous = self._select_output(tracks, active_ids), self._previous
        self._previous = key.timestamp, output
        for frame in key.skipped:
            assert previous is not None  # a video starts with a key frame
            ratio = (frame.timestamp - previous[0]) / (key.timestamp - previous[0])
            yield frame, interpolate_outputs(previous[1], output, ratio)
        yield key, output

    def _select_output(self, tracks: TrackInstances, active_ids: set[int]) -> FrameOutput:
        is_reported, boxes = tracks.confirmed & tracks.is_requested, tracks.track_bboxes.float()
        naming = {k: tracks[k] for k in ("names", "labels", "other_names") if k in tracks}
        output = FrameOutput(
            instances_id=tracks.instances_id,
            bboxes=boxes.clamp(0, 1) if self._clip_boxes else boxes,
            scores=tracks.track_scores.float(),
            **naming,
        )[is_reported]
        if not self._renumber_ids:
            return output
        ids = output.instances_id.tolist()
        for track_id in (track_id for track_id in ids if track_id not in self._output_ids):
            self._output_ids[track_id] = self._next_output_id
            self._next_output_id += 1
        output.instances_id = output.instances_id.new_tensor([self._output_ids[i] for i in ids])
        self._output_ids = {k: v for k, v in self._output_ids.items() if k in active_ids}
        return output[output.instances_id.argsort()]


def interpolate_outputs(before: FrameOutput, after: FrameOutput, ratio: float) -> FrameOutput:
    """Return the objects of the nearer key frame, at `ratio` of the way from `before` to `after`.

    Only the objects that are in both key frames move.
    """
    near, far, weight = (before, after, ratio) if ratio <= 0.5 else (after, before, 1 - ratio)
    _, near_rows, far_rows = np.intersect1d(
        near.instances_id.numpy(), far.instances_id.numpy(), assume_unique=True, return_indices=True
    )
    output = FrameOutput(**dict(near.items()))
    for name in ("bboxes", "scores"):
        output[name] = values = near[name].clone()
        values[near_rows] += weight * (far[name][far_rows] - values[near_rows])
    return output
