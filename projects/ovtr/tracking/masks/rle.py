"""Run-length encoding of a mask that is known within a window of its frame."""

import numpy as np
from pycocotools import mask as coco

from ovtr.structures.tracks import CompressedRle


def encode_window(mask: np.ndarray, left: int, top: int, shape: tuple[int, int]) -> CompressedRle:
    """Encode an [h, w] bool `mask` at (`left`, `top`) of a frame of `shape`, in O(h * w) time."""
    height, width = shape
    padded = np.pad(mask.T, ((0, 0), (1, 1)))  # COCO's runs are in column-major order
    columns, rows = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), len(mask) + 1)
    # An edge that occurs twice lies inside a run that continues in the next column.
    edges, repeats = np.unique((columns + left) * height + rows + top, return_counts=True)
    edges = edges[(repeats == 1) & (edges < height * width)]
    runs = np.diff(edges, prepend=0, append=height * width)
    encoded = coco.frPyObjects(dict(size=shape, counts=runs.tolist()), height, width)
    return CompressedRle(size=[height, width], counts=encoded["counts"].decode())
