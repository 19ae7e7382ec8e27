"""The frames that a model runs on, and the views of them that a detector receives."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Protocol

import numpy as np

Window = tuple[float, float, float, float]  # x1, y1, x2, y2, normalized by the frame's size
WHOLE: Window = (0.0, 0.0, 1.0, 1.0)


@dataclass(eq=False)
class ViewCache:
    """A slot in which a detector may keep results for the next view of the same window."""

    state: Any = None


class View(NamedTuple):
    """A detector's input: a whole frame, or a tile of it."""

    rgb: np.ndarray  # [h, w, 3] uint8
    window: Window = WHOLE
    frame: int = 0  # the frame's index
    video: str = ""  # the input's name
    turns: int = 0  # counterclockwise quarter turns that were applied to `rgb`
    cache: ViewCache | None = None  # owned by the session, and dropped at a cut


class DecodedFrame(Protocol):
    """The part of `ovtr.video.frames.Frame` that key frames need."""

    def rgb(self) -> np.ndarray: ...


@dataclass(eq=False)
class SampledFrame:
    """The metadata and thumbnail of one frame, whether or not the model runs on it."""

    index: int
    time: float  # seconds on the model's clock, which is assumed for untimed images
    timestamp: float = 0.0  # seconds, as reported in `Tracks.time`
    size: tuple[int, int] = (0, 0)  # width and height in pixels
    gray: np.ndarray | None = None  # [h, w] uint8 thumbnail, for optical flow
    frame: DecodedFrame | None = None
    keep_frame: bool = False  # `frame` is returned with its tracks
    after_cut: bool = False
    video: str = ""
    is_photograph: bool = False  # the input has no other frame
    is_key: bool = False

    def release_pixels(self) -> None:
        """Drop `frame`, unless `keep_frame` is set."""
        self.frame = self.frame if self.keep_frame else None

    def to_key_frame(self, skipped: list["SampledFrame"]) -> "KeyFrame":
        """Convert the pixels to RGB. `skipped` are the frames since the previous key frame."""
        assert self.frame is not None
        values: dict[str, Any] = vars(self) | dict(is_key=True)
        return KeyFrame(**values, rgb=self.frame.rgb(), skipped=skipped)


@dataclass(eq=False, kw_only=True)
class KeyFrame(SampledFrame):
    """A frame that the model runs on, with the frames skipped since the previous key frame."""

    rgb: np.ndarray  # [H, W, 3] uint8
    skipped: list[SampledFrame] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)  # of the tiles that were detected in

    def to_sampled_frame(self) -> SampledFrame:
        """Return a copy without `rgb`, which is small enough to be buffered."""
        frame = SampledFrame(**{f.name: getattr(self, f.name) for f in fields(SampledFrame)})
        frame.release_pixels()
        return frame

    def get_view(self, window: Window = WHOLE) -> View:
        x1, y1, x2, y2 = np.rint(np.multiply(window, self.rgb.shape[1::-1] * 2)).astype(int)
        return View(self.rgb[y1:y2, x1:x2], window, self.index, self.video)
