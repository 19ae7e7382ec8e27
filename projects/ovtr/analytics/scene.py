"""The report's images: a background, and the heat map and trajectories that lie over it."""

import cv2
import matplotlib
import numpy as np
from PIL import Image

from ovtr.analytics.analysis import Analysis
from ovtr.visualization.annotator import get_track_color

IMAGE_SIDE = 1280  # pixels, of the longer side
HEAT_MAP_SIDE = 320
HEAT_SIGMA = 3.0  # heat map cells


def compute_canvas_size(analysis: Analysis) -> tuple[int, int]:
    """Return the frame's size, or without one, a size that holds all boxes and regions."""
    if analysis.table.frame_size:
        return analysis.table.frame_size
    points = [analysis.table.boxes[:, 2:], *(r.points for r in analysis.settings.regions)]
    width, height = np.ceil(np.vstack(points).max(0, initial=16)).tolist()
    return int(max(width, height / 4)), int(max(height, width / 4))


def draw_heat_map(analysis: Analysis, canvas_size: tuple[int, int]) -> Image.Image:
    """Return an RGBA image of the time that anchors spent at each point, on a square-root scale."""
    width, height = _fit_size(canvas_size, HEAT_MAP_SIDE)
    frames = analysis.table.frames
    durations = np.subtract(*map(analysis.table.timeline.get_times, (frames + 1, frames)))
    x, y = np.minimum(analysis.points, canvas_size).T
    bounds = (0, canvas_size[1]), (0, canvas_size[0])
    seconds = np.histogram2d(y, x, (height, width), bounds, weights=durations)[0]
    heat = np.sqrt(cv2.GaussianBlur(seconds, (0, 0), HEAT_SIGMA).clip(0))
    heat /= heat.max() or 1
    rgba = matplotlib.colormaps["plasma"](heat, alpha=np.clip(5 * heat, 0, 0.85), bytes=True)
    return Image.fromarray(rgba)


def draw_trajectories(analysis: Analysis, canvas_size: tuple[int, int]) -> Image.Image:
    """Return an RGBA image with each trajectory in its track's color, and a dot at its end."""
    width, height = _fit_size(canvas_size, IMAGE_SIDE)
    rgba = np.zeros((height, width, 4), np.uint8)
    points = np.rint(analysis.points * width / canvas_size[0]).clip(0, 1e6).astype(np.int32)
    thickness = 2 if len(analysis.table.ids) < 200 else 1
    for track, rows in enumerate(analysis.track_rows):
        color = *get_track_color(int(analysis.objects[track])), 255
        paths = np.split(points[rows], np.flatnonzero(np.diff(analysis.trajectories[rows])) + 1)
        cv2.polylines(rgba, paths, False, color, thickness, cv2.LINE_AA)
        for path in paths:
            cv2.circle(rgba, path[-1].tolist(), 3 * thickness, color, cv2.FILLED, cv2.LINE_AA)
    return Image.fromarray(rgba)


def resize_background(rgb: np.ndarray) -> Image.Image:
    """Return [H, W, 3] `rgb` with at most `IMAGE_SIDE` pixels a side."""
    image = Image.fromarray(rgb)
    image.thumbnail((IMAGE_SIDE, IMAGE_SIDE))
    return image


def _fit_size(size: tuple[int, int], longer_side: int) -> tuple[int, int]:
    width, height = (max(1, round(side * longer_side / max(size))) for side in size)
    return width, height
