"""Detecting small objects in those tiles of the frame that are worth their time."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from mmdet.registry import MODELS

from ovtr.structures.instances import Detections
from ovtr.structures.key_frame import WHOLE, KeyFrame, View, Window
from ovtr.tracking.merging import RESOLVED, TILE, TINY, compute_box_sides, is_covered, merge_tile

Detect = Callable[[Sequence[View]], list[Detections]]

MAX_ASPECT = 2.6  # a longer window is cut along its length only
DETAIL_SIDE = 450  # pixels: a smaller tile only enlarges what the view above it saw
UPSCALING_PENALTY = 0.5  # logits that the boxes of such a tile lose
REFINEMENT_GAIN = 0.35  # of a refined box, where a new object gains 1
HINT_RATIO = 0.3  # of the threshold: a small box this good is worth a closer view


@dataclass
class Tile:
    """A node of the quadtree, with the statistics of its visits."""

    window: Window
    depth: int
    children: list["Tile"] = field(default_factory=list)
    visit_time: float = -math.inf  # seconds
    gain: float = 0.0  # objects found in it that the views above it miss
    failure_count: int = 0  # visits in a row without any
    is_hinted: bool = False  # the view above it has weak, small boxes in it


@functools.lru_cache(64)
def subdivide_window(window: Window, size: tuple[int, int], min_area: float) -> tuple[Window, ...]:
    """Return the overlapping tiles of `window`, or none if they are under `min_area` pixels."""
    x1, y1, x2, y2 = window
    aspect = (x2 - x1) * size[0] / ((y2 - y1) * size[1])

    def split_range(low: float, high: float, should_split: bool) -> list[tuple[float, float]]:
        side = TILE * (high - low)
        return [(low, low + side), (high - side, high)] if should_split else [(low, high)]

    columns, rows = (
        split_range(x1, x2, aspect > 1 / MAX_ASPECT),
        split_range(y1, y2, aspect < MAX_ASPECT),
    )
    area = np.ptp(columns[0]) * size[0] * np.ptp(rows[0]) * size[1]
    return tuple((a, c, b, d) for c, d in rows for a, b in columns if area >= min_area)


@dataclass
class ZoomState:
    """The quadtree of one shot."""

    size: tuple[int, int]
    prompts: object
    root: Tile
    tiles: list[Tile]
    search_time: float = -math.inf  # of the last visit to a tile without a hint

    def is_valid_for(self, frame: KeyFrame, prompts: object) -> bool:
        return self.size == frame.rgb.shape[1::-1] and self.prompts is prompts


@MODELS.register_module()
class Zoom:
    """Runs the detector on a few tiles of each key frame, and merges their boxes with the frame's.

    Tiles form a quadtree. Tiles that yield objects are visited often, tiles with small low-score
    boxes soon, and the others in turn. A photograph is covered completely.

    Args:
        tiles_per_second: The budget of a video, after the first frame of each shot.
        search_seconds: The interval between visits to tiles without a sign of small objects.
        min_side: The mean side of the smallest tiles, in pixels.
        max_tiles: The budget of a photograph or of a shot's first frame.
    """

    def __init__(
        self,
        tiles_per_second: float = 12.0,
        search_seconds: float = 2.0,
        min_side: float = 290.0,
        max_tiles: int = 88,
    ) -> None:
        self.tiles_per_second, self.search_seconds = tiles_per_second, search_seconds
        self.min_side, self.max_tiles = min_side, max_tiles

    def init_state(self, frame: KeyFrame, prompts: object) -> ZoomState:
        size, tiles = frame.rgb.shape[1::-1], [Tile(WHOLE, 0)]
        for tile in tiles:
            windows = subdivide_window(tile.window, size, self.min_side**2)
            tile.children = [Tile(window, tile.depth + 1) for window in windows]
            tiles += tile.children
        return ZoomState(size, prompts, tiles[0], tiles[1:], frame.time)

    def __call__(
        self,
        frames: Sequence[KeyFrame],
        detections: Sequence[Detections],
        detect: Detect,
        state: ZoomState,
        threshold: float,
    ) -> list[Detections]:
        """Return the `detections` of each of `frames`, extended by those of tiles.

        Sets `depth` and `needs_zoom` of the added boxes, and `windows` of each frame.
        """
        merged = list(detections)
        visits = []
        for index, frame in enumerate(frames):
            _update_hints(state.root, frame, merged[index], threshold)
            if state.root.visit_time == -math.inf:
                merged[index] = self._search_first_frame(
                    frame, merged[index], detect, state, threshold
                )
            elif frame.time > state.root.visit_time:  # not an extra key frame
                visits += [(index, tile) for tile in self._select_tiles(frame, state)]
            state.root.visit_time = max(state.root.visit_time, frame.time)
        views = [frames[index].get_view(tile.window) for index, tile in visits]
        for (index, tile), tile_detections in zip(
            visits, detect(views) if views else [], strict=True
        ):
            merged[index] = _merge_visit(
                tile, frames[index], merged[index], tile_detections, threshold
            )
        return merged

    def _search_first_frame(
        self,
        frame: KeyFrame,
        detections: Detections,
        detect: Detect,
        state: ZoomState,
        threshold: float,
    ) -> Detections:
        """Visit all top-level tiles, and then the children that have hints."""
        level, budget = state.root.children, self.max_tiles
        while level := level[:budget]:
            for tile, boxes in zip(
                level, detect([frame.get_view(t.window) for t in level]), strict=True
            ):
                tile.visit_time, detections = (
                    frame.time,
                    _merge_visit(tile, frame, detections, boxes, threshold),
                )
            budget -= len(level)
            children = [child for tile in level for child in tile.children]
            level = [
                t
                for t in children
                if t.is_hinted or (frame.is_photograph and _has_detail(t, frame))
            ]
        return detections

    def _select_tiles(self, frame: KeyFrame, state: ZoomState) -> list[Tile]:
        """Return the most overdue tiles that the budget since the last key frame covers."""

        def get_age(tile: Tile) -> float:
            return min(frame.time - tile.visit_time, 100.0)

        productive = [tile for tile in state.tiles if tile.gain > 0]
        # A tile that only enlarges must earn frequent visits with several objects.
        productive = [
            t
            for t in productive
            if get_age(t) * t.gain > 0.9 or (_has_detail(t, frame) and t.gain >= 1)
        ]
        hinted = [
            t for t in state.tiles if t.is_hinted and not t.gain and get_age(t) > 2**t.failure_count
        ]
        selected = sorted(productive, key=lambda tile: -get_age(tile) * tile.gain**0.5)
        selected[1:1] = sorted(hinted, key=get_age)[-1:]
        if state.tiles and frame.time - state.search_time >= self.search_seconds:
            state.search_time = frame.time
            oldest = max(state.tiles, key=lambda tile: get_age(tile) / tile.depth)
            selected = [oldest, *(tile for tile in selected if tile is not oldest)]
        gap = min(frame.time - state.root.visit_time, 0.5)
        cumulative_budgets = [
            math.floor(self.tiles_per_second * time + 0.5)
            for time in (frame.time - gap, frame.time)
        ]
        selected = sorted(
            selected[: cumulative_budgets[1] - cumulative_budgets[0]], key=lambda tile: tile.depth
        )
        for tile in selected:
            tile.visit_time = frame.time
        return selected


def _merge_visit(
    tile: Tile,
    frame: KeyFrame,
    detections: Detections,
    tile_detections: Detections,
    threshold: float,
) -> Detections:
    """Merge `tile_detections` into `detections`, and update the statistics of `tile`."""
    frame.windows.append(tile.window)
    if not _has_detail(tile, frame):  # an upscaled blur resembles many classes
        tile_detections.scores = (tile_detections.scores.logit() - UPSCALING_PENALTY).sigmoid()
    merged, new_count, refined_count = merge_tile(
        detections, tile_detections, tile.window, tile.depth, threshold
    )
    gain = new_count + REFINEMENT_GAIN * refined_count * _has_detail(tile, frame)
    tile.gain = gain or (tile.gain > 1) * tile.gain / 2
    tile.failure_count = 0 if gain else min(tile.failure_count + 1, 4)
    _update_hints(tile, frame, merged, threshold)
    return merged


def _has_detail(tile: Tile, frame: KeyFrame) -> bool:
    """Return whether `tile` shows pixels that downscaling removed from its parent's view."""
    return math.prod(frame.rgb.shape[:2]) ** 0.5 * TILE**tile.depth > DETAIL_SIDE


def _update_hints(tile: Tile, frame: KeyFrame, detections: Detections, threshold: float) -> None:
    """Mark the children of `tile` that contain a box too small to be reliable in `tile`."""
    size = compute_box_sides(detections.bboxes) / TILE**tile.depth
    has_finer_view = bool(tile.children) and _has_detail(tile.children[0], frame)
    limit = torch.where(detections.scores < threshold, RESOLVED, TINY) * (
        1 if has_finer_view else 0.5
    )
    hints = (
        (detections.depth == tile.depth)
        & (detections.scores > HINT_RATIO * threshold)
        & (size < limit)
    )
    for child in tile.children:
        child.is_hinted = bool(is_covered(detections.bboxes[hints], [child.window]).any())
