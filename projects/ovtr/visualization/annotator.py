"""Draws masks, boxes, labels and trails, on RGB pixels or directly on Y, U and V planes."""

import colorsys
import functools
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Protocol

import cv2
import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco

from ovtr.structures.tracks import CompressedRle, Tracks
from ovtr.visualization.fonts import load_font

Color = tuple[int, ...]
Planes = Sequence[np.ndarray]  # one [H, W, 3] RGB array, or [H, W] Y and [H/2, W/2] U and V

TRAIL_SECONDS = 1.0
MASK_OPACITY = 0.45
CROWD_SIZE = 12  # with more objects in a frame, the label of a small one is only its id
MAX_LABEL_LENGTH = 40  # characters


class Annotator(Protocol):
    def draw(self, planes: Planes, tracks: Tracks, size: tuple[int, int]) -> None:
        """Modify `planes` in place. The boxes refer to a frame of `size` (width, height)."""


@functools.lru_cache(256)
def get_track_color(track_id: int) -> Color:
    """Return a light RGB color. Steps of the golden ratio separate the hues of consecutive ids."""
    rgb = colorsys.hls_to_rgb((0.3 + track_id * 0.618034) % 1, 0.66 + 0.05 * (track_id % 3), 1)
    return tuple(round(255 * value) for value in rgb)


def truncate_text(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def crop_mask(rle: CompressedRle) -> tuple[np.ndarray, int, int]:
    """Return the [h, w] uint8 mask inside its bounding box, and that box's left and top."""
    left, top, width, height = coco.toBbox(rle).astype(int).tolist()
    mask = coco.decode(rle)[top : top + height, left : left + width]
    return np.ascontiguousarray(mask), left, top


class TrackAnnotator:
    """Annotates one video's frames in order. `source_ids` maps an id to the one to display."""

    def __init__(self, source_ids: Mapping[int, int | str] | None = None) -> None:
        self._source_ids = source_ids or {}
        self._trails: dict[int, deque[tuple[float, float, float]]] = {}  # time, x, y
        self._box_sizes: dict[int, float] = {}  # square root of the area that sized each label
        self._is_crowded = False

    def draw(self, planes: Planes, tracks: Tracks, size: tuple[int, int]) -> None:
        """Draw `tracks` on `planes`. The boxes refer to a frame of `size` (width, height)."""
        self._extend_trails(tracks)
        height, width = planes[0].shape[:2]
        scale, frame_scale = np.array([width, height]) / size, (width * height) ** 0.5
        # Even coordinates align the half-size U and V planes with Y.
        boxes = 2 * np.rint(tracks.boxes * np.tile(scale, 2) / 2).astype(int)
        ids = tracks.ids.tolist()
        self._update_box_sizes(ids, boxes)
        for track_id, rle in zip(ids, tracks.rles or (), strict=False):
            _draw_mask(planes, rle, get_track_color(track_id))
        for track_id, box in zip(ids, boxes.tolist(), strict=True):
            trail = np.array(self._trails[track_id])[:, 1:] * scale
            thickness = 2 * max(1, round(min(frame_scale / 750, self._box_sizes[track_id] / 50)))
            _draw_box_and_trail(planes, box, trail, get_track_color(track_id), thickness)
        for track_id, name, box in zip(ids, tracks.names, boxes.tolist(), strict=True):
            display_id = self._source_ids.get(track_id, track_id)
            text, box_size = f"{display_id} {name}", self._box_sizes[track_id]
            font_size = round(max(10, frame_scale / 120, min(frame_scale / 48, box_size / 4)))
            if self._is_crowded and 0.6 * font_size * len(text) > 1.5 * box_size:
                text = str(display_id)
            text, color = truncate_text(text, MAX_LABEL_LENGTH), get_track_color(track_id)
            _paste_label(planes, _render_label(text, color, font_size, len(planes) > 1), *box[:2])

    def _update_box_sizes(self, ids: list[int], boxes: np.ndarray) -> None:
        """Apply hysteresis, so that labels do not flicker between sizes."""
        sizes = np.sqrt(np.abs(boxes[:, 2:] - boxes[:, :2]).prod(1)).tolist()
        previous_sizes = [self._box_sizes.get(track_id, 0.0) for track_id in ids]
        self._box_sizes = {
            track_id: previous_size if 0.7 * size < previous_size < 1.4 * size else size
            for track_id, previous_size, size in zip(ids, previous_sizes, sizes, strict=True)
        }
        self._is_crowded = len(ids) > (CROWD_SIZE / 2 if self._is_crowded else CROWD_SIZE)

    def _extend_trails(self, tracks: Tracks) -> None:
        """Append each box's center, and drop the trails of ids that are absent from `tracks`."""
        centers = (tracks.boxes[:, :2] + tracks.boxes[:, 2:]) / 2
        self._trails = {i: self._trails.get(i, deque(maxlen=120)) for i in tracks.ids.tolist()}
        for track_id, (x, y) in zip(tracks.ids.tolist(), centers.tolist(), strict=True):
            trail = self._trails[track_id]
            trail.append((tracks.time, x, y))
            while trail[0][0] < tracks.time - TRAIL_SECONDS:
                trail.popleft()


def _draw_mask(planes: Planes, rle: CompressedRle, color: Color) -> None:
    mask, left, top = crop_mask(rle)
    box = np.array([[left, top], [left + mask.shape[1], top + len(mask)]]) / rle["size"][::-1]
    for plane, value in zip(planes, _get_plane_values(color, len(planes) > 1), strict=True):
        (x1, y1), (x2, y2) = np.rint(box * plane.shape[1::-1]).astype(int).tolist()
        if (region := plane[y1:y2, x1:x2]).size:
            region_mask = cv2.resize(mask, (x2 - x1, y2 - y1), None, 0, 0, cv2.INTER_NEAREST_EXACT)
            overlay = np.full(region.shape, value, np.uint8)
            blended = cv2.addWeighted(region, 1 - MASK_OPACITY, overlay, MASK_OPACITY, 0)
            cv2.copyTo(blended, region_mask, region)


def _draw_box_and_trail(
    planes: Planes, box: list[int], trail: np.ndarray, color: Color, thickness: int
) -> None:
    for plane, value in zip(planes, _get_plane_values(color, len(planes) > 1), strict=True):
        stride = len(planes[0]) // len(plane)
        x1, y1, x2, y2, width = (length // stride for length in (*box, thickness))
        x2, y2 = x2 - 1, y2 - 1
        horizontal_edges = (x1, y1, x2, y1 + width - 1), (x1, y2 - width + 1, x2, y2)
        vertical_edges = (x1, y1, x1 + width - 1, y2), (x2 - width + 1, y1, x2, y2)
        for edge in (*horizontal_edges, *vertical_edges):
            cv2.rectangle(plane, edge[:2], edge[2:], value, cv2.FILLED)
        cv2.polylines(plane, [np.rint(trail / stride).astype(np.int32)], False, value, width)


def _paste_label(planes: Planes, label_planes: Planes, x: int, y: int) -> None:
    """Paste a label above the corner (x, y), shifted to stay inside the frame."""
    x = max(0, min(x, planes[0].shape[1] - label_planes[0].shape[1]))
    y = max(0, y - len(label_planes[0]))
    for plane, label in zip(planes, label_planes, strict=True):
        stride = len(planes[0]) // len(plane)
        region = plane[y // stride :, x // stride :][: len(label), : label.shape[1]]
        region[:] = label[: len(region), : region.shape[1]]


@functools.lru_cache(256)
def _get_plane_values(color: Color, is_yuv: bool) -> Sequence[Color]:
    if not is_yuv:
        return [color]
    return [(int(plane[0, 0]),) for plane in _to_yuv(np.full((2, 2, 3), color, np.uint8))]


@functools.lru_cache(1024)
def _render_label(text: str, color: Color, font_size: int, is_yuv: bool) -> Planes:
    font = load_font(font_size, text)
    width, height = font.getlength(text) + font_size / 2, font_size * 1.3
    image = Image.new("RGB", (2 * round(width / 2), 2 * round(height / 2)), color)
    ImageDraw.Draw(image).text((font_size / 4, image.height / 2), text, "black", font, anchor="lm")
    return _to_yuv(np.asarray(image)) if is_yuv else [np.asarray(image)]


def _to_yuv(rgb: np.ndarray) -> list[np.ndarray]:
    height, width = rgb.shape[:2]
    packed = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return [packed[:height], *packed[height:].reshape(2, height // 2, width // 2)]
