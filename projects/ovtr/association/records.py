"""The tables that the matcher receives and returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class BoxDetections(NamedTuple):
    """The N detections of one frame."""

    boxes: np.ndarray  # [N, 4] corners in pixels
    scores: np.ndarray  # [N] from 0 to 1
    labels: np.ndarray | None = None  # [N] a change of label makes a match less probable
    embeddings: np.ndarray | None = None  # [N, D] unit vectors of appearance
    frame_size: tuple[int, int] | None = None  # width and height; a track that leaves it ends


class TrackFlow(NamedTuple):
    """Where optical flow moved F observations until the present frame."""

    indices: np.ndarray  # [F] of the observations
    boxes: np.ndarray  # [F, 4] corners in pixels
    quality: np.ndarray  # [F] from 0 to 1


class Table:
    """A dataclass whose fields are arrays with one row for each item."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(array[index] for array in vars(self).values()))

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Empty tables are skipped, since the width of their embeddings is unknown."""
        tables = [table for table in tables if len(table)] or tables[:1]
        columns = zip(*(vars(table).values() for table in tables), strict=True)
        return tables[0] if len(tables) == 1 else cls(*map(np.concatenate, columns))


@dataclass
class Observations(Table):
    """Detections with the matcher's decisions, in the order of time."""

    indices: np.ndarray  # [N] consecutive over the whole video
    times: np.ndarray  # [N] seconds
    intervals: np.ndarray  # [N] seconds since the previous frame
    values: np.ndarray  # [N, C] the channels of `motion`
    labels: np.ndarray  # [N]
    embeddings: np.ndarray  # [N, D], where D may be 0
    track_ids: np.ndarray  # [N] -1 for none
    is_confirmed: np.ndarray  # [N] whether the track is reported at this time
    predecessors: np.ndarray  # [N] the index of the track's previous observation, or -1


class Futures(NamedTuple):
    """What follows each of a frame's N observations in its track."""

    moments: np.ndarray  # [N, K, M] of `motion`, with time reversed
    embeddings: np.ndarray  # [N, D] the mean direction of the next embeddings
