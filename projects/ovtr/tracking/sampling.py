"""The per-frame preprocessing of a session: clock, thumbnail and cut detection."""

from dataclasses import dataclass
from typing import Self

from ovtr.structures.key_frame import SampledFrame
from ovtr.tracking.flow import get_thumbnail_size
from ovtr.video.cuts import SAMPLE_SIZE, CutDetector
from ovtr.video.frames import Frame
from ovtr.video.source import DEFAULT_FPS, Source

# Images without timestamps may be 1/30 s or 1 s apart. The model assumes the first interval, which
# suits both tolerably; cut detection assumes the second, so that it raises no false alarms.
UNTIMED_INTERVAL, UNTIMED_CUT_INTERVAL = 0.15, 1.0


@dataclass(frozen=True)
class VideoInfo:
    """The properties of an input that decide how a session tracks it."""

    name: str = ""  # selects the boxes of a detector that reads them from a file
    fps: float = DEFAULT_FPS  # the mean frame rate
    is_timed: bool = True  # the frames' timestamps are real, not assumed
    is_sparse: bool = False  # separate images, each of which is a key frame
    is_photograph: bool = False  # a single image
    is_causal: bool = False  # each frame's tracks are returned before the next frame is read
    is_live: bool = False  # causal, and frames beyond the key frame rate are dropped

    @classmethod
    def from_source(cls, source: Source) -> Self:
        return cls(
            name=source.stem,
            fps=float(source.fps),
            is_timed=source.is_timed,
            is_sparse=source.is_sparse,
            is_photograph=source.length == 1,
            is_causal=source.is_live,
            is_live=source.is_live,
        )


class FrameSampler:
    """Converts the frames of one video, in order, to `SampledFrame`."""

    def __init__(self, video: VideoInfo, needs_thumbnails: bool) -> None:
        self.video, self.needs_thumbnails = video, needs_thumbnails
        self._cut_detector = CutDetector()

    def sample_frame(self, frame: Frame, keep_frame: bool) -> SampledFrame:
        """With `keep_frame`, the result holds `frame` until its tracks are emitted."""
        is_timed = self.video.is_timed
        cut_time = frame.time if is_timed else frame.index * UNTIMED_CUT_INTERVAL
        return SampledFrame(
            frame.index,
            time=frame.time if is_timed else frame.index * UNTIMED_INTERVAL,
            timestamp=frame.time,
            size=frame.size,
            gray=frame.to_gray(get_thumbnail_size(*frame.size)) if self.needs_thumbnails else None,
            frame=frame,
            keep_frame=keep_frame,
            after_cut=self._cut_detector(frame.rgb(SAMPLE_SIZE, "POINT"), cut_time),
            video=self.video.name,
            is_photograph=self.video.is_photograph,
        )
