"""Indexing all per-object fields of `Tracks` together."""

from dataclasses import replace

import numpy as np

from ovtr.structures.tracks import Tracks


def select_track_rows(tracks: Tracks, rows: np.ndarray) -> Tracks:
    """Return the objects of `tracks` at the [K] integer indices `rows`."""
    indices, detection_indices = rows.tolist(), tracks.detection_indices
    return replace(
        tracks,
        ids=tracks.ids[rows],
        boxes=tracks.boxes[rows],
        scores=tracks.scores[rows],
        names=[tracks.names[index] for index in indices],
        other_names=tracks.other_names and [tracks.other_names[index] for index in indices],
        labels=None if tracks.labels is None else tracks.labels[rows],
        rles=tracks.rles and [tracks.rles[index] for index in indices],
        detection_indices=None if detection_indices is None else detection_indices[rows],
    )
