"""The stage that tracks box prompts, and merges them with a model's tracks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from ovtr.errors import InputError
from ovtr.structures.box_prompt import BoxPrompt
from ovtr.structures.boxes import compute_iou
from ovtr.structures.track_rows import select_track_rows
from ovtr.structures.tracks import Tracks
from ovtr.structures.vocabulary import clean_name
from ovtr.tracking.scheduler import get_frame_step
from ovtr.tracking.single_object.reverse_reader import (
    create_frame_range_error,
    read_frames_reversed,
)
from ovtr.tracking.single_object.sam2_tracker import Sam2Follower
from ovtr.tracking.single_object.trajectory import CachedFrame, Trajectory
from ovtr.tracking.stages import TrackedFrame, get_max_buffered_frames
from ovtr.video.frames import Frame
from ovtr.video.source import Source

# The IoU above which a model's track becomes a duplicate of a prompt's, and remains one.
DUPLICATE_IOU, CONTINUED_DUPLICATE_IOU = 0.55, 0.3


class SingleObjectStage:
    """Tracks the N box `prompts` of one video, as ids 0 to N - 1. The model's ids follow those.

    Args:
        source: The input, or None for frames that the caller pushes.
        rate: Key frames a second. None selects the follower's.
        get_class_names: Returns the model's class names, which precede the prompts' names in
            `labels`. None if the session has no model; this stage then sets `filled`.
    """

    def __init__(
        self,
        follower: Sam2Follower,
        prompts: Sequence[BoxPrompt],
        source: Source | None,
        rate: float | None,
        get_class_names: Callable[[], Sequence[str]] | None,
    ) -> None:
        self.follower, self.prompts, self.source = follower, prompts, source
        self.get_class_names = get_class_names
        self._start_indices, self._frame_count = {prompt.frame for prompt in prompts}, 0
        self._buffer: list[TrackedFrame] = []
        self._key_frame_step = 1
        if source is not None:
            self._validate_prompts(source)
            if not (source.is_sparse or source.is_live):
                step = get_frame_step(float(source.fps), rate or follower.rate)
                self._key_frame_step = min(step, get_max_buffered_frames(source.size))
        self._trajectories = [Trajectory(follower, prompt) for prompt in prompts]
        self._backward_rows = np.zeros((0, len(prompts), 5), np.float32)  # [frames, N, 5]
        self._duplicate_ids = np.full(len(prompts), -1)  # the model's id for each prompt's object

    def _validate_prompts(self, source: Source) -> None:
        """Raise `InputError` for a prompt outside the frame size or the length of `source`."""
        for prompt in self.prompts:
            if prompt.frame and source.is_live:
                raise InputError(
                    f"a box is on frame {prompt.frame}, but a live input cannot seek; omit @FRAME"
                )
            if not (prompt.frame and source.is_sparse):  # a later image may have another size
                prompt.clip_to_frame(*source.size)
            if source.length and prompt.frame > 1.1 * source.length + 10:  # length is estimated
                raise create_frame_range_error(prompt.frame, source.length)

    def push_frame(self, frame: Frame, tracks: Tracks) -> Iterable[TrackedFrame]:
        last_start = max(self._start_indices)
        if not self._frame_count and self.source and self.source.is_replayable and last_start:
            self._track_backward(read_frames_reversed(self.source, last_start))
        self._buffer.append((frame, tracks))
        self._frame_count = frame.index + 1
        return self._track_buffer() if self._is_key_frame(frame) else ()

    def flush_frames(self) -> Iterator[TrackedFrame]:
        if self._buffer:
            yield from self._track_buffer()
        # The backward pass has already validated the prompts of a replayable source.
        if max(self._start_indices) >= self._frame_count > 0 and not len(self._backward_rows):
            raise create_frame_range_error(max(self._start_indices), self._frame_count)

    def _is_key_frame(self, frame: Frame) -> bool:
        return frame.index % self._key_frame_step == 0 or frame.index in self._start_indices

    def _split_segments(self, frames: Iterable[Frame]) -> Iterator[list[Frame]]:
        """Split `frames`, which end at frame 0, into segments that each end with a key frame."""
        segment = []
        for frame in frames:
            segment.append(frame)
            if self._is_key_frame(frame):
                yield segment
                segment = []

    def _track_buffer(self) -> Iterator[TrackedFrame]:
        """Track the buffered frames, of which the last is a key frame."""
        segment, self._buffer = self._buffer, []
        frame_rows = _track_segment(self._trajectories, [frame for frame, _ in segment])
        for (frame, tracks), rows in zip(segment, frame_rows, strict=True):
            is_before_prompt = np.array([frame.index < prompt.frame for prompt in self.prompts])
            rows[is_before_prompt] = np.nan
            if frame.index < len(self._backward_rows):
                rows[is_before_prompt] = self._backward_rows[frame.index, is_before_prompt]
            rows[:, :4] = rows[:, :4].clip(0, frame.size * 2)
            if self.get_class_names is None:
                tracks = replace(tracks, filled=frame is not segment[-1][0])
            yield frame, self._merge_tracks(tracks, rows.astype(np.float32))

    def _track_backward(self, frames: Iterable[Frame]) -> None:
        trajectories = [
            Trajectory(self.follower, prompt, is_reversed=True) for prompt in self.prompts
        ]
        for segment in self._split_segments(frames):
            if not len(self._backward_rows):  # only now is the latest prompt's frame known to exist
                shape = max(self._start_indices) + 1, len(self.prompts), 5
                self._backward_rows = np.full(shape, np.nan, np.float32)
            frame_indices = [frame.index for frame in segment]
            self._backward_rows[frame_indices] = _track_segment(trajectories, segment)

    def _merge_tracks(self, tracks: Tracks, rows: np.ndarray) -> Tracks:
        """Prepend the prompts' [N, 5] boxes and scores, `rows`, to `tracks`, less duplicates."""
        prompt_ids = np.flatnonzero((rows[:, 2:4] - rows[:, :2] >= 1).all(1))
        boxes, scores = rows[prompt_ids, :4], rows[prompt_ids, 4]
        names = [self.prompts[index].name for index in prompt_ids.tolist()]
        duplicate_rows = self._find_duplicates(tracks, prompt_ids, boxes)
        tracks = select_track_rows(tracks, np.delete(np.arange(len(tracks)), duplicate_rows))
        other_names, labels = tracks.other_names, tracks.labels
        if other_names is not None:
            other_names = [{} for _ in names] + other_names
        if labels is not None:
            labels = np.concatenate([self._get_prompt_labels()[prompt_ids], labels])
        return replace(
            tracks,
            ids=np.concatenate([prompt_ids, tracks.ids + len(self.prompts)]),
            boxes=np.concatenate([boxes, tracks.boxes]),
            scores=np.concatenate([scores, tracks.scores]),
            names=names + tracks.names,
            other_names=other_names,
            labels=labels,
        )

    def _get_prompt_labels(self) -> np.ndarray:
        """Return [N] indices into the model's class names, extended by the prompts' names."""
        prompt_names = [clean_name(prompt.name) for prompt in self.prompts]
        class_names = [*self.get_class_names()] if self.get_class_names else []
        class_names += [name for name in dict.fromkeys(prompt_names) if name not in class_names]
        return np.array([class_names.index(name) for name in prompt_names], np.int64)

    def _find_duplicates(
        self, tracks: Tracks, prompt_ids: np.ndarray, boxes: np.ndarray
    ) -> np.ndarray:
        """Return the rows of `tracks` that duplicate the prompts' [K, 4] `boxes`, one each."""
        ious = compute_iou(boxes[:, None], tracks.boxes)
        was_duplicate = self._duplicate_ids[prompt_ids, None] == tracks.ids
        thresholds = np.where(was_duplicate, CONTINUED_DUPLICATE_IOU, DUPLICATE_IOU)
        gains = (ious + was_duplicate) * (ious > thresholds)
        prompt_rows, model_rows = linear_sum_assignment(gains, maximize=True)
        is_matched = gains[prompt_rows, model_rows] > 0
        duplicate_rows = model_rows[is_matched]
        self._duplicate_ids[prompt_ids[prompt_rows[is_matched]]] = tracks.ids[duplicate_rows]
        return duplicate_rows


def _track_segment(trajectories: list[Trajectory], segment: list[Frame]) -> np.ndarray:
    """Return [F, N, 5] boxes and scores for the F frames of `segment` and N `trajectories`."""
    cached_frames = [CachedFrame(frame) for frame in segment]
    return np.stack([trajectory.track_segment(cached_frames) for trajectory in trajectories], 1)
