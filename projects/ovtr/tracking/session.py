"""The tracking of one video. Every interface, from the command to the Runner, goes through it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import cast

import av
import numpy as np

from ovtr.errors import InputError
from ovtr.models.base import TrackingModel
from ovtr.structures.key_frame import SampledFrame
from ovtr.structures.track_state import TrackState
from ovtr.structures.tracks import Tracks
from ovtr.tracking.model_stage import GetPrompts, ModelStage, SampledTracks
from ovtr.tracking.sampling import FrameSampler, VideoInfo
from ovtr.tracking.stages import Stage, TrackedFrame
from ovtr.video.frames import Frame
from ovtr.video.prefetch import read_ahead
from ovtr.video.source import Source

MAX_BUFFERED_PIXELS = 50_000_000  # above this, frames are decoded twice rather than buffered
PREFETCH_FRAMES = 8

Results = Iterator[tuple[Frame | None, Tracks]]


class TrackingSession:
    """Owns the stages of one video and all their state. Several sessions can share a model.

    Args:
        model: Finds and tracks objects. With None, only `stages` add any.
        get_prompts: Returns the prompts for the next key frames, so that they can change.
        video: The properties of the input.
        rate: Evenly spaced key frames a second, or `math.inf` for all frames. None selects the
            config's `inference.rate`, or else the model's adaptive scheduler.
        stages: Run in order on the model's tracks, such as re-identification and masks.
        return_frames: Return each frame with its tracks. Otherwise None takes its place.
    """

    def __init__(
        self,
        model: TrackingModel | None,
        get_prompts: GetPrompts,
        video: VideoInfo,
        *,
        rate: float | None = None,
        stages: Sequence[Stage] = (),
        return_frames: bool = True,
    ) -> None:
        self.video, self.stages, self.return_frames = video, stages, return_frames
        rate = math.inf if video.is_sparse else rate
        self.model_stage = None if model is None else ModelStage(model, get_prompts, video, rate)
        self._sampler = FrameSampler(video, model is not None and model.needs_thumbnails)
        self._needs_frames = return_frames or bool(stages)
        self._replayed_frames: Iterator[Frame] | None = None
        # The interval is a frame short, since a live frame may arrive just before its deadline.
        key_rate = self.model_stage.selector.rate if self.model_stage else rate or math.inf
        self._live_interval, self._live_deadline = 1 / key_rate - 0.99 / video.fps, 0.0
        self._is_stop_requested = False

    @property
    def state(self) -> TrackState:
        """The tracker's state in the current shot."""
        return self.model_stage.shot.state if self.model_stage else TrackState()

    def push_frame(self, frame: Frame) -> list[tuple[Frame | None, Tracks]]:
        """Take the next frame, and return the frames whose tracks have become final, in order."""
        return list(self._push_sample(self._sampler.sample_frame(frame, self._needs_frames)))

    def flush_frames(self) -> list[tuple[Frame | None, Tracks]]:
        """End the video, and return all frames that are still buffered."""
        return list(self._flush_stages())

    def track_frames(self, frames: Iterable[Frame]) -> Results:
        """Push all `frames` and flush, lazily and in constant memory.

        Another thread decodes ahead, unless the session is causal. If the input raises
        `InputError`, the frames before it are still yielded.
        """
        if self._needs_frames and self._should_replay(frames):
            self._replayed_frames = iter(frames)
        keep_frame = self._needs_frames and self._replayed_frames is None
        if self.video.is_live:
            frames = filter(self._accept_live_frame, frames)
        samples: Iterator[SampledFrame]
        samples = map(partial(self._sampler.sample_frame, keep_frame=keep_frame), frames)
        try:
            for sample in samples if self.video.is_causal else read_ahead(samples, PREFETCH_FRAMES):
                yield from self._push_sample(sample)
                if self._is_stop_requested:
                    break
        except InputError:
            yield from self._flush_stages()
            raise
        yield from self._flush_stages()

    def request_stop(self) -> None:
        """Make `track_frames` read no further and flush. Safe in a signal handler or a thread."""
        self._is_stop_requested = True

    def _accept_live_frame(self, frame: Frame) -> bool:
        if frame.time < self._live_deadline:
            return False
        self._live_deadline = frame.time + self._live_interval
        return True

    def _should_replay(self, frames: Iterable[Frame]) -> bool:
        """Return whether buffering the frames that await their tracks takes too much memory."""
        if self.model_stage is None or not isinstance(frames, Source) or not frames.is_replayable:
            return False
        frame_count = self.model_stage.delay * self.video.fps
        return frame_count * math.prod(frames.size) > MAX_BUFFERED_PIXELS

    def _push_sample(self, sample: SampledFrame) -> Results:
        if self.model_stage is None:
            tracks = Tracks.create_empty(sample.index, sample.timestamp, sample.size)
            return self._run_stages(iter([(sample, tracks)]), flush=False)
        return self._run_stages(self.model_stage.push_frame(sample), flush=False)

    def _flush_stages(self) -> Results:
        results = self.model_stage.flush_frames() if self.model_stage else iter(())
        return self._run_stages(results, flush=True)

    def _run_stages(self, results: SampledTracks, flush: bool) -> Results:
        replayed = self._replayed_frames
        tracked: Iterator[TrackedFrame] = (
            (cast(Frame, sample.frame) if replayed is None else next(replayed), tracks)
            for sample, tracks in results
        )
        for stage in self.stages:
            tracked = _run_stage(stage, tracked, flush)
        return ((frame if self.return_frames else None, tracks) for frame, tracks in tracked)


def _run_stage(
    stage: Stage, tracked: Iterable[TrackedFrame], flush: bool
) -> Iterator[TrackedFrame]:
    for frame, tracks in tracked:
        yield from stage.push_frame(frame, tracks)
    if flush:
        yield from stage.flush_frames()


def push_image(session: TrackingSession, rgb: np.ndarray, index: int, time: float) -> Tracks:
    """Return the tracks of an [H, W, 3] uint8 image, as frame `index` of a causal `session`."""
    image = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(rgb), "rgb24")
    [(_, tracks)] = session.push_frame(Frame(index, time, 0.0, image))
    return tracks
