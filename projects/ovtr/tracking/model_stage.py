"""The first stage of a session: from frames to a model's tracks, through its key frames."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ovtr.models.base import TrackingModel
from ovtr.models.text.base import Prompts
from ovtr.structures.instances import FrameOutput
from ovtr.structures.key_frame import KeyFrame, SampledFrame
from ovtr.structures.track_state import TrackState
from ovtr.structures.tracks import Tracks
from ovtr.tracking.interpolation import FrameOutputs, Interpolator
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.scheduler import KeyFrameSelector, Scheduler
from ovtr.tracking.shots import start_shot

GetPrompts = Callable[[], Prompts | None]
SampledTracks = Iterator[tuple[SampledFrame, Tracks]]


class ModelStage:
    """Selects key frames, runs `model` on them in batches, and fills in the frames between.

    The arguments are those of `TrackingSession`.
    """

    def __init__(
        self, model: TrackingModel, get_prompts: GetPrompts, video: VideoInfo, rate: float | None
    ) -> None:
        model.require_weights()
        self.model, self.video, self._get_prompts = model, video, get_prompts
        scheduler = model.scheduler or Scheduler()
        self.selector = KeyFrameSelector(scheduler, video.fps, rate or model.inference.get("rate"))
        self.shot = start_shot(model, TrackState())
        self._batch: list[KeyFrame] = []
        self._prompts: Prompts | None = None  # of the previous key frame
        self._interpolator = Interpolator(self.shot.has_tentative_tracks, model.clip_boxes)
        has_look_ahead = model.look_ahead is not None and not video.is_causal
        self._look_ahead = model.look_ahead.start_video(model.tracker) if has_look_ahead else None

    @property
    def delay(self) -> float:
        """The seconds of video that are read before a frame's tracks are emitted."""
        look_ahead_delay = self.model.look_ahead.delay if self._look_ahead else 0.0
        return self.model.batch_size / self.selector.rate + look_ahead_delay

    def push_frame(self, frame: SampledFrame) -> SampledTracks:
        """Yield the frames whose tracks are final now that `frame` has been read."""
        if self.video.is_causal:
            yield from self._push_key_frame(frame.to_key_frame([]), batch_size=1)
        elif key := self.selector.push_frame(frame):
            yield from self._push_key_frame(key, self.model.batch_size)

    def flush_frames(self) -> SampledTracks:
        """Yield all remaining frames. The last frame that was pushed becomes a key frame."""
        if key := self.selector.push_frame(None):
            yield from self._push_key_frame(key, batch_size=1)
        yield from self._run_batch()
        if self._look_ahead:
            yield from self._convert_outputs(self._look_ahead.flush_frames())

    def _push_key_frame(self, key: KeyFrame, batch_size: int) -> SampledTracks:
        if key.after_cut and self.model.reset_at_cuts:
            yield from self._run_batch()
            self.shot = start_shot(self.model, self.shot.state.start_next_shot())
        self._batch.append(key)
        if len(self._batch) >= batch_size:
            yield from self._run_batch()

    @torch.no_grad()
    def _run_batch(self) -> SampledTracks:
        batch, self._batch = self._batch, []
        if not batch:
            return
        prompts, shot, selector = self._get_prompts(), self.shot, self.selector
        for key, encoded in zip(batch, shot.encode_frames(batch, prompts), strict=True):
            has_budget = selector.update_extra_budget(key.time - shot.state.time)
            needs_extra = has_budget and key.skipped and shot.needs_extra_key_frame(key, encoded)
            if needs_extra and (extra_key := selector.split_interval(key)):
                [extra_encoded] = shot.encode_frames([extra_key], prompts)
                yield from self._track_key_frame(extra_key, extra_encoded, prompts)
            yield from self._track_key_frame(key, encoded, prompts)
            for frame in (key, *key.skipped):
                frame.release_pixels()

    def _track_key_frame(
        self, key: KeyFrame, encoded: Any, prompts: Prompts | None
    ) -> SampledTracks:
        state = self.shot.state
        state.gap, state.time = (key.time - state.time if state.frame else 0.0), key.time
        state.has_new_prompts, self._prompts = prompts is not self._prompts, prompts
        tracks = self.shot.track_frame(key, encoded, prompts)
        state.frame += 1
        if self._look_ahead:
            outputs = self._look_ahead.push_key_frame(key, tracks, state)
        else:
            outputs = self._interpolator.push_key_frame(key, tracks, self.shot.get_active_ids())
        return self._convert_outputs(outputs)

    def _convert_outputs(self, outputs: FrameOutputs) -> SampledTracks:
        for frame, output in outputs:
            yield frame, to_tracks(output, frame, self._prompts is not None, self.model.clip_boxes)


def to_tracks(
    output: FrameOutput, frame: SampledFrame, has_labels: bool, clip_boxes: bool
) -> Tracks:
    """Copy `output` to NumPy, with boxes in pixels. Boxes of at most one pixel are dropped."""
    boxes = output.bboxes.float().numpy()
    boxes = (boxes.clip(0, 1) if clip_boxes else boxes) * np.float32(frame.size * 2)
    rows = np.flatnonzero((boxes[:, 2:] - boxes[:, :2]).prod(1) > 1)
    has_other_names = "other_names" in output
    return Tracks(
        frame.index,
        frame.timestamp,
        ids=output.instances_id.long().numpy()[rows],
        boxes=boxes[rows],
        scores=output.scores.float().numpy()[rows],
        names=[output.names[row] for row in rows],
        other_names=[dict(output.other_names[row]) for row in rows] if has_other_names else None,
        labels=output.labels.long().numpy()[rows] if has_labels else None,
        filled=not frame.is_key,
        frame_size=frame.size,
    )
