"""COCO's masks: polygons and run-length encodings (RLE), validated and converted to RLE."""

from typing import TypedDict

import numpy as np
from pycocotools import mask as coco


class Rle(TypedDict):
    size: list[int]  # height, width
    counts: str | list[int]  # a string if compressed


Mask = Rle | list[list[float]]  # each polygon is x, y, x, y, ...


def to_rle(mask: Mask | None, height: float | None, width: float | None) -> Rle | None:
    """Return compressed RLE, or None if there is no mask. Raise ValueError if it is invalid."""
    if not mask:
        return None
    if isinstance(mask, list):
        return _rasterize_polygons(mask, height, width)
    size, counts = mask["size"], mask["counts"]
    runs = np.array(counts) if isinstance(counts, list) else _decompress_counts(counts)
    # pycocotools trusts the runs, and never returns if they do not add up.
    if len(size) != 2 or min(size) < 1 or runs.sum() != size[0] * size[1] or runs.min() < 0:
        raise ValueError(f"its runs do not fill its size {size}")
    if height and width and list(size) != [height, width]:
        raise ValueError(
            f"it is {size[1]} x {size[0]} pixels, and the frame {width:g} x {height:g}"
        )
    return _decode_counts(coco.frPyObjects(mask, *size)) if isinstance(counts, list) else mask


def encode_mask(pixels: np.ndarray) -> Rle:
    """Return the compressed RLE of [H, W] booleans."""
    return _decode_counts(coco.encode(np.asfortranarray(pixels, np.uint8)))


def compute_tight_box(mask: Rle | None) -> list[float]:
    """Return x, y, width and height, which are all 0 for an empty mask."""
    return coco.toBbox(mask).tolist() if mask else [0.0] * 4


def _rasterize_polygons(
    outlines: list[list[float]], height: float | None, width: float | None
) -> Rle | None:
    polygons = [outline for outline in outlines if len(outline) >= 6]
    if not polygons:
        return None
    if not (height and width):
        raise ValueError("polygons need the frame's width and height in the labels")
    if not np.abs(np.concatenate(polygons)).max() <= 10 * max(height, width):
        raise ValueError("a corner lies far outside the frame")
    return _decode_counts(coco.merge(coco.frPyObjects(polygons, int(height), int(width))))


def _decode_counts(encoded: dict) -> Rle:
    return Rle(size=list(encoded["size"]), counts=encoded["counts"].decode())


def _decompress_counts(counts: str) -> np.ndarray:
    """Return the run lengths. A character has five bits of a signed value, and a continuation bit.

    From the fourth on, a value is the difference from the run two before it.
    """
    digits = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - ord("0")
    if not len(digits) or digits.min() < 0 or digits.max() > 63 or digits[-1] & 32:
        raise ValueError("its counts are no compressed RLE")
    ends = np.flatnonzero(digits < 32)
    starts = np.append(0, ends[:-1] + 1)
    shifts = 5 * (np.arange(len(digits)) - np.repeat(starts, ends + 1 - starts))
    runs = np.add.reduceat((digits & 31) << shifts, starts)
    runs -= (digits[ends] & 16) << (shifts[ends] + 1)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
