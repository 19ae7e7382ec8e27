"""Finds the frame ranges in which tracks appear."""

import numpy as np

CLIP_MARGIN_SECONDS = 0.5  # before and after each appearance
MAX_CLIP_GAP_SECONDS = 2.0  # appearances at most this far apart share a clip


def find_clip_ranges(frames: np.ndarray, fps: float, bounds: range) -> list[range]:
    """Return the sorted, disjoint frame ranges within `bounds` that cover the [N] `frames`."""
    frames, margin = np.unique(frames), int(CLIP_MARGIN_SECONDS * fps)
    boundaries = np.flatnonzero(np.diff(frames) > max(1, MAX_CLIP_GAP_SECONDS * fps)) + 1
    groups = [group.tolist() for group in np.split(frames, boundaries) if len(group)]
    return [
        range(max(bounds.start, group[0] - margin), min(bounds.stop, group[-1] + margin + 1))
        for group in groups
    ]
