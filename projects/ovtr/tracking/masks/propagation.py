"""The mask stage: it segments key frames, and propagates their masks to the other frames."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from ovtr.models.masks.propagation import MaskPropagation
from ovtr.structures.tracks import Tracks
from ovtr.tracking.masks.patches import (
    BACKGROUND_LOGIT,
    MaskPatch,
    blend_logits,
    create_dense_flow,
    encode_logits,
)
from ovtr.tracking.masks.windows import compute_windows, crop_window, normalize_to_window
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.stages import TrackedFrame, get_max_buffered_frames
from ovtr.video.frames import Frame

WINDOW_CONTEXT = 1.3  # the ratio of a window's sides to those of its box
MAX_FULL_RATE_OBJECTS = 2  # more objects need a larger image, so the rate is halved
MAX_KEY_FRAME_INTERVAL = 2.0  # seconds between two segmented frames

Patches = dict[int, MaskPatch]  # by track id


class MaskStage:
    """Adds masks to one video's tracks. A causal or sparse `video` has only key frames."""

    def __init__(self, segmenter: MaskPropagation, video: VideoInfo) -> None:
        self.segmenter, self.segment_all = segmenter, video.is_causal or video.is_sparse
        self._buffer: list[TrackedFrame] = []
        self._key_time: float | None = None  # of the last segmented frame
        self._key_patches, self._flow = Patches(), create_dense_flow()

    def push_frame(self, frame: Frame, tracks: Tracks) -> Iterable[TrackedFrame]:
        self._buffer.append((frame, tracks))
        return self.flush_frames() if self._is_key_frame(frame, tracks) else ()

    def flush_frames(self) -> Iterator[TrackedFrame]:
        """Segment the last buffered frame, and propagate masks to the frames before it."""
        if not self._buffer:
            return
        (*intermediate, (key_frame, key_tracks)), self._buffer = self._buffer, []
        previous_patches = self._key_patches
        next_patches = self._segment_tracks(key_frame, key_tracks, key_tracks.ids.tolist())
        self._key_time, self._key_patches = key_tracks.time, next_patches
        # Segment a track that is in neither key frame once, preferably where it was detected.
        for frame, tracks in sorted(intermediate, key=lambda pair: pair[1].filled):
            segmented_ids = previous_patches.keys() | next_patches.keys()
            missing_ids = [id_ for id_ in tracks.ids.tolist() if id_ not in segmented_ids]
            previous_patches |= self._segment_tracks(frame, tracks, missing_ids)
        for frame, tracks in intermediate:
            logits = _propagate_logits(frame, tracks, previous_patches, next_patches, self._flow)
            yield frame, _attach_masks(frame, tracks, logits)
        key_logits = [patch.logits for patch in next_patches.values()]
        yield key_frame, _attach_masks(key_frame, key_tracks, key_logits)

    def _is_key_frame(self, frame: Frame, tracks: Tracks) -> bool:
        if self.segment_all or self._key_time is None:
            return True
        elapsed = tracks.time - self._key_time
        rate = self.segmenter.rate / (2 if len(tracks) > MAX_FULL_RATE_OBJECTS else 1)
        is_scheduled = elapsed * rate > 0.85 and not tracks.filled
        is_full = len(self._buffer) >= get_max_buffered_frames(frame.size)
        return is_scheduled or is_full or elapsed >= MAX_KEY_FRAME_INTERVAL

    def _segment_tracks(self, frame: Frame, tracks: Tracks, ids: list[int]) -> Patches:
        if not ids:
            return {}
        rows = np.isin(tracks.ids, ids)
        windows = _compute_mask_windows(frame, tracks)[rows]
        gray, patches = frame.to_gray(frame.size), Patches()
        masks = self.segmenter.segment(frame.rgb(), tracks.boxes[rows], windows)
        centers = _compute_centers(tracks.boxes[rows], windows)
        for track_id, window, center, logits in zip(ids, windows, centers, masks, strict=True):
            side = max(2 * len(logits), 32)  # flow is estimated at twice the logits' resolution
            logits = cv2.resize(logits, (side, side), interpolation=cv2.INTER_CUBIC)
            logits = logits.clip(BACKGROUND_LOGIT, -BACKGROUND_LOGIT)
            gray_crop = crop_window(gray, window, side)
            patches[track_id] = MaskPatch(tracks.time, logits, gray_crop, center)
        return patches


def _propagate_logits(
    frame: Frame,
    tracks: Tracks,
    previous_patches: Patches,
    next_patches: Patches,
    flow: cv2.DISOpticalFlow,
) -> Iterator[np.ndarray]:
    """Yield each object's logits in `frame`, blended from the previous and the next key frame."""
    if not len(tracks):
        return
    gray, windows = frame.to_gray(frame.size), _compute_mask_windows(frame, tracks)
    centers = _compute_centers(tracks.boxes, windows)
    for track_id, window, center in zip(tracks.ids.tolist(), windows, centers, strict=True):
        key_patches = [
            patches[track_id] for patches in (previous_patches, next_patches) if track_id in patches
        ]
        logits = [patch.warp_logits(gray, window, center, flow) for patch in key_patches]
        yield blend_logits(logits, [abs(patch.time - tracks.time) for patch in key_patches])


def _attach_masks(frame: Frame, tracks: Tracks, logits: Iterable[np.ndarray]) -> Tracks:
    shape = frame.size[::-1]
    pairs = zip(logits, _compute_mask_windows(frame, tracks), strict=True)
    return replace(tracks, rles=[encode_logits(*pair, shape) for pair in pairs], mask_shape=shape)


def _compute_mask_windows(frame: Frame, tracks: Tracks) -> np.ndarray:
    return compute_windows(tracks.boxes, WINDOW_CONTEXT, frame.size)


def _compute_centers(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the [N, 2] box centers in window fractions; not 0.5 near the frame's border."""
    return normalize_to_window(boxes, windows).reshape(-1, 2, 2).mean(1)
