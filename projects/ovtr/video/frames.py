"""One frame of an input. Its pixels are converted on demand."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from ovtr.errors import InputError
from ovtr.video.color import Levels, convert_image
from ovtr.video.image_files import ImageFile, to_rgb
from ovtr.video.limits import validate_frame_size


class Orientation(NamedTuple):
    """Maps stored pixels to displayed ones: a transposition, then mirroring."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def from_image(cls, image: av.VideoFrame) -> "Orientation":
        matrix = image.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def orient_pixels(self, pixels: np.ndarray) -> np.ndarray:
        if self.transpose:
            pixels = cv2.transpose(pixels)
        if self.mirror_x or self.mirror_y:
            pixels = cv2.flip(pixels, -1 if self.mirror_x and self.mirror_y else int(self.mirror_x))
        return pixels


UPRIGHT = Orientation()


@dataclass(frozen=True, eq=False)
class Frame:
    index: int  # counted from 0
    time: float  # seconds since the first frame
    duration: float  # seconds, as stated by the input
    image: av.VideoFrame  # SDR and opaque, but before `orientation` and `pixel_aspect` apply
    orientation: Orientation = UPRIGHT
    pixel_aspect: float = 1.0  # a stored pixel's width over its height
    name: str | None = None  # the stem of its file, if it has one

    @property
    def size(self) -> tuple[int, int]:
        """Width and height as displayed."""
        size = max(1, round(self.image.width * self.pixel_aspect)), self.image.height
        return size[::-1] if self.orientation.transpose else size

    def rgb(self, size: tuple[int, int] | None = None, scaler: str = "BILINEAR") -> np.ndarray:
        """Return read-only [H, W, 3] uint8 display pixels, scaled to `size` (width, height)."""
        return self._convert_pixels(size or self.size, "rgb24", scaler)

    def to_gray(self, size: tuple[int, int]) -> np.ndarray:
        """Return [h, w] uint8 display luma, area-averaged to `size` (width, height)."""
        return np.ascontiguousarray(self._convert_pixels(size, "gray", "AREA"))

    def _convert_pixels(self, size: tuple[int, int], pixel_format: str, scaler: str) -> np.ndarray:
        width, height = size[::-1] if self.orientation.transpose else size
        converted = convert_image(
            self.image, pixel_format, width=width, height=height, interpolation=scaler
        )
        return self.orientation.orient_pixels(converted.to_ndarray())


def validate_pixels(rgb: object) -> np.ndarray:
    """Return `rgb` as an array. Raise InputError unless it is [H, W, 3] uint8."""
    pixels = np.asarray(rgb)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        actual = f"{list(pixels.shape)} {pixels.dtype}" if pixels.ndim else type(rgb).__name__
        raise InputError(f"a frame must be [height, width, 3] uint8 RGB, not {actual}")
    validate_frame_size("the frame", pixels.shape[1], pixels.shape[0])
    return pixels


def read_image(path: str | Path) -> np.ndarray:
    """Return the first page of an image file as upright [H, W, 3] uint8 RGB."""
    with ImageFile(Path(path)) as file:
        pixels = file.read_page(file.pages[0])
    return to_rgb(
        pixels, None if pixels.dtype == np.uint8 else Levels.from_images([pixels[..., :3]])
    )
