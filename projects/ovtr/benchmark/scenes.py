"""Videos to time: the user's, or a generated one with a given number of objects."""

import math
import shutil
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from ovtr.files import write_json
from ovtr.labels.categories import build_prompts
from ovtr.labels.tables import Category
from ovtr.models.text.class_names import get_lvis_classes
from ovtr.video.reading import open_source

FPS = 25


class Scene(NamedTuple):
    width: int
    height: int
    words: int
    objects: int

    @property
    def title(self) -> str:
        return f"{self.height}p, {self.words} texts, {self.objects} objects"

    def get_texts(self) -> list[str]:
        """Return three class names, or the LVIS names."""
        return ["ball", "person", "car"] if self.words == 3 else _list_lvis_texts()

    def write_video(self, directory: Path, frames: int) -> Path:
        return write_scene(directory, self, frames)


class Recording(NamedTuple):
    """A user's video file. Without `texts`, the LVIS names are tracked."""

    path: Path
    texts: tuple[str, ...] | None

    @property
    def title(self) -> str:
        return f"{self.path.name}, {len(self.get_texts())} texts"

    def get_texts(self) -> list[str]:
        return list(self.texts or _list_lvis_texts())

    def write_video(self, directory: Path, frames: int) -> Path:
        """Copy the whole file, ignoring `frames`, and write labels without boxes beside it."""
        video = Path(shutil.copy(self.path, directory / f"scene{self.path.suffix}"))
        _write_labels(directory, sum(1 for _ in open_source(video)), [], self.get_texts())
        return video


def _list_lvis_texts() -> list[str]:
    return sorted(
        build_prompts([Category(0, name) for name in get_lvis_classes()]), key="ball".__ne__
    )


def write_scene(directory: Path, scene: Scene, frames: int) -> Path:
    """Write moving balls to `directory`/scene.mp4, with TAO-format labels beside it."""
    directory.mkdir(parents=True, exist_ok=True)
    rng, (width, height, _, objects) = np.random.default_rng(0), scene
    background = cv2.resize(
        rng.integers(90, 130, (90, 160, 1), np.uint8).repeat(3, 2), (width, height)
    )
    columns = math.ceil(math.sqrt(objects * 16 / 9))
    cell = min(width / columns, height / math.ceil(objects / columns))
    origins = (np.stack(np.divmod(np.arange(objects), columns)[::-1], 1) + 0.5) * cell
    colors, phases = rng.integers(0, 256, (objects, 3)), rng.uniform(0, 7, (objects, 2))
    radius, boxes = round(0.33 * cell), []
    with av.open(directory / "scene.mp4", "w") as file:
        stream = file.add_stream(
            "libx264", FPS, dict(preset="veryfast"), width=width, height=height
        )
        for frame in range(frames):
            image = background.copy()
            centers = origins + 0.12 * cell * np.sin(phases + 2 * frame / FPS)
            for track_id, (x, y) in enumerate(centers.round().astype(int).tolist()):
                _draw_ball(image, x, y, radius, colors[track_id])
                box = [x - radius, y - radius, 2 * radius, 2 * radius]
                boxes.append(dict(image_id=frame, track_id=track_id, category_id=0, bbox=box))
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        file.mux(stream.encode())
    _write_labels(directory, frames, boxes, scene.get_texts())
    return directory / "scene.mp4"


def _write_labels(directory: Path, frames: int, boxes: list[dict], texts: list[str]) -> None:
    labels = dict(
        videos=[dict(id=0, name="scene")],
        images=[dict(id=frame, video_id=0, frame_index=frame) for frame in range(frames)],
        annotations=boxes,
        categories=[dict(id=label, name=text) for label, text in enumerate(texts)],
    )
    write_json(labels, directory / "annotations.json")


def _draw_ball(image: np.ndarray, x: int, y: int, radius: int, color: np.ndarray) -> None:
    for light in np.linspace(0, 0.9, 10):
        center = (round(x - light * radius / 3), round(y - light * radius / 3))
        shade = (0.6 * color * (1 + light) + 150 * light**3).clip(0, 255).tolist()
        cv2.circle(image, center, round(radius * (1 - light)), shade, -1, cv2.LINE_AA)
