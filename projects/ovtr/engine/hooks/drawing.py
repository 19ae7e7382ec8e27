"""Draws the frames of a test run, with the tracks and the ground truth."""

import os
import sys
from pathlib import Path

import cv2
import numpy as np
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image, ImageDraw

from ovtr.datasets.videos.labeled_videos import LabelledVideos
from ovtr.errors import InputError
from ovtr.files import write_image
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.visualization.annotator import MAX_LABEL_LENGTH, TrackAnnotator, truncate_text
from ovtr.visualization.fonts import load_font


@HOOKS.register_module()
class DrawTracksHook(Hook):
    """Writes `out_dir/VIDEO/000000.jpg`, displays each frame for `wait_time` seconds, or both.

    Tracks are colored. Ground-truth boxes are thin and white, with their id and class at the
    bottom.
    """

    def __init__(self, out_dir: str | None = None, show: bool = False, wait_time: float = 0.03):
        has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if show and sys.platform == "linux" and not has_display:
            raise InputError("--show needs a display, but DISPLAY is not set; use --show-dir")
        self.out_dir, self.show, self.wait_time = out_dir, show, wait_time
        self._video_index = -1

    def after_test_frame(self, runner: Runner, video: int, frame: Frame, tracks: Tracks) -> None:
        dataset: LabelledVideos = runner.test_dataloader.dataset
        if video != self._video_index:
            self._video_index, self._annotator, labels = video, TrackAnnotator(), dataset.labels
            self._image_indices = {
                labels.frame_indices[index]: index for index in labels.spans[video]
            }
        pixels = frame.rgb().copy()
        self._annotator.draw([pixels], tracks, frame.size)
        image = Image.fromarray(pixels)
        if frame.index in self._image_indices:
            _draw_ground_truth(image, dataset, self._image_indices[frame.index])
        if self.out_dir is not None:
            directory = Path(self.out_dir, dataset.file_names[video])
            write_image(image, directory / f"{frame.index:06}.jpg", quality=90)
        if self.show:
            cv2.imshow("ovtr", np.asarray(image)[..., ::-1])
            cv2.waitKey(round(1000 * self.wait_time))  # 0 waits for a key


def _draw_ground_truth(image: Image.Image, dataset: LabelledVideos, image_index: int) -> None:
    ground_truth = dataset.ground_truth.select_images(range(image_index, image_index + 1))
    draw = ImageDraw.Draw(image)
    scale = (image.width * image.height) ** 0.5
    line_width, font = max(1, round(scale / 900)), load_font(max(9, round(scale / 64)))
    columns = ground_truth.corners, ground_truth.tracks, ground_truth.categories
    for (x1, y1, x2, y2), track, category in zip(*(c.tolist() for c in columns), strict=True):
        x1, x2, y1, y2 = min(x1, x2), max(x1, x2), min(y1, y2), max(y1, y2)
        draw.rectangle([x1 - 1, y1 - 1, x2 + 1, y2 + 1], outline="black", width=line_width + 2)
        draw.rectangle([x1, y1, x2, y2], outline="white", width=line_width)
        name = dataset.classes[dataset.get_label(category)]
        text = truncate_text(
            " ".join(f"{ground_truth.track_ids[track]} {name}".split()), MAX_LABEL_LENGTH
        )
        position = x1 + 3, min(y2, image.height) - 2
        draw.text(position, text, "white", font, "ld", stroke_width=1, stroke_fill="black")
