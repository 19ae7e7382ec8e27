"""Shows annotated frames in a desktop window."""

import cv2
import numpy as np

from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.video.source import Source
from ovtr.visualization.annotator import TrackAnnotator
from ovtr.visualization.writers import draw_frame

QUIT_KEYS = (ord("q"), 27)  # 27 is Escape


class Window:
    """Any thread may call `put_frame`. The other methods belong to the main thread."""

    def __init__(self, source: Source) -> None:
        self._annotator, self._title = TrackAnnotator(), f"ovtr: {source.name}"
        self._latest_bgr: np.ndarray | None = None
        cv2.namedWindow(self._title, cv2.WINDOW_NORMAL)

    def put_frame(self, frame: Frame, tracks: Tracks) -> None:
        rgb = draw_frame(self._annotator, frame, tracks)
        self._latest_bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)

    def refresh_display(self) -> None:
        """Show the latest frame. Raise KeyboardInterrupt if one of `QUIT_KEYS` was pressed."""
        if self._latest_bgr is not None:
            cv2.imshow(self._title, self._latest_bgr)
        if cv2.waitKey(1) in QUIT_KEYS:
            raise KeyboardInterrupt

    def close(self) -> None:
        cv2.destroyWindow(self._title)
