"""Selection of the boxes to embed in a frame."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ovtr.structures.boxes import compute_area, compute_intersection
from ovtr.structures.tracks import Tracks
from ovtr.tracking.reid.identity import Identity

INITIAL_INTERVAL, UPDATE_INTERVAL = 0.2, 1.0  # seconds between two crops of a track
INITIAL_WEIGHT = 8.0  # an identity is sampled at INITIAL_INTERVAL until it has this weight
MAX_OCCLUSION = 0.4  # a more occluded box is embedded only as a track's first crop
MIN_WEIGHT = 0.05
TRUNCATED_WEIGHT = 0.3  # of a box at the frame's border
BORDER_RATIO = 0.005  # of the frame's width and height
ATTEMPTS_PER_CROP = 4  # bounds the occlusion tests, each of which is linear in the boxes


class Crop(NamedTuple):
    identity: Identity
    window: tuple[slice, slice]  # rows and columns of the frame
    weight: float


def select_crops(
    tracks: Tracks, identities: Sequence[Identity], frame_size: tuple[int, int], max_count: int
) -> Iterator[Crop]:
    """Yield up to `max_count` crops, new tracks first, and update each `next_crop_time`.

    `identities` has one item for each row of `tracks`. `frame_size` is width and height.
    """
    rows = [row for row, item in enumerate(identities) if item.next_crop_time <= tracks.time]
    rows.sort(key=lambda row: identities[row].next_crop_time)
    limits, names = np.array(frame_size * 2), np.array(tracks.names)
    boxes = tracks.boxes.clip(0, limits).round().astype(int)
    crop_count = 0
    for row in rows[: ATTEMPTS_PER_CROP * max_count]:
        identity, box = identities[row], boxes[row]
        identity.next_crop_time = tracks.time + INITIAL_INTERVAL
        if (box[2:] <= box[:2]).any():
            continue
        # Other classes do not count: a helmet always lies within its wearer's box.
        is_occluder = (names == names[row]) & (np.arange(len(boxes)) != row)
        occlusion = compute_intersection(box, boxes[is_occluder]).max(initial=0) / compute_area(box)
        if occlusion > MAX_OCCLUSION and identity.embedding is not None:
            continue
        weight = 1 - occlusion / MAX_OCCLUSION
        if (np.minimum(box, limits - box) <= BORDER_RATIO * limits).any():
            weight *= TRUNCATED_WEIGHT
        if identity.weight >= INITIAL_WEIGHT:
            identity.next_crop_time = tracks.time + UPDATE_INTERVAL
        x1, y1, x2, y2 = box
        yield Crop(identity, np.s_[y1:y2, x1:x2], max(float(weight), MIN_WEIGHT))
        crop_count += 1
        if crop_count == max_count:
            return
