"""Converts stored pixels to 8-bit display pixels: color matrices, bit depth and alpha."""

from collections.abc import Sequence
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from ovtr.errors import InputError
from ovtr.video.tone_mapping import HLG, PQ, apply_tone_mapping

# Matrix coefficients, as ITU-T H.273 numbers them.
BT709, BT601, YCGCO, BT2020 = 1, 6, 8, 9
UNSPECIFIED_MATRICES = {0, 2, 3}  # 0 is RGB, which some files declare for gray or YUV pixels
SUPPORTED_MATRICES = {BT709, 4, 5, BT601, 7, BT2020}
BACKGROUND_LEVEL = 128  # behind transparent pixels: contrasts with both black and white


class Levels(NamedTuple):
    """The 16-bit or float values that become black and white."""

    black: float
    white: float

    @classmethod
    def from_images(cls, images: Sequence[np.ndarray]) -> "Levels | None":
        """Return one contrast stretch for all `images`, or None if they are constant."""
        values = np.concatenate([sample_pixels(image).ravel() for image in images])
        values = values[np.isfinite(values)].astype(float)
        if not values.size or values.min() == values.max():
            return None
        black, low, high, white = np.percentile(values, [0.02, 1, 99, 99.98])
        if high > low:  # a few hot or dead pixels must not flatten the rest
            black, white = max(black, low - 2 * (high - low)), min(white, high + 2 * (high - low))
        else:
            black, white = values.min(), values.max()
        for full_scale in (1, 255, 1023, 4095, 16383, 65535):
            if black >= 0 and white <= full_scale < 2 * (white - black):
                return cls(0, full_scale)  # a standard range needs no stretch
        return cls(black, white)


def sample_pixels(pixels: np.ndarray) -> np.ndarray:
    """Return a copy of `pixels` subsampled to about 256 rows and columns."""
    return pixels[:: max(1, len(pixels) // 256), :: max(1, pixels.shape[1] // 256)].copy()


def to_8_bit(pixels: np.ndarray, levels: Levels | None = None) -> np.ndarray:
    """Map `levels` to 0 and 255. The default is the dtype's range, or 0 to 1 for floats."""
    if pixels.dtype == np.uint8:
        return pixels
    black, white = levels or (
        0,
        1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max,
    )
    scaled = (pixels.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black))
    return np.nan_to_num(scaled + 0.5, copy=False).clip(0, 255).astype(np.uint8)


def blend_background(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Composite [H, W, 3] uint8 `rgb` over gray, with [H, W] uint8 `alpha`."""
    if alpha.min() == 255:
        return np.ascontiguousarray(rgb)
    weight = alpha / np.float32(255)
    return cv2.blendLinear(rgb, np.full(rgb.shape, BACKGROUND_LEVEL, np.uint8), weight, 1 - weight)


def convert_image(image: av.VideoFrame, pixel_format: str, **options: object) -> av.VideoFrame:
    """Reformat `image` with a new scaler; the one in `image.reformat` is not thread-safe."""
    return VideoReformatter().reformat(image, format=pixel_format, threads=1, **options)  # type: ignore[arg-type]


class DisplayConverter:
    """Makes one video's decoded images opaque, SDR and correctly tagged."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._levels: Levels | None = None

    def __call__(self, image: av.VideoFrame) -> av.VideoFrame:
        converted = self._convert_pixels(image)
        converted.pts, converted.time_base = image.pts, image.time_base
        return converted

    def _convert_pixels(self, image: av.VideoFrame) -> av.VideoFrame:
        image_format = image.format
        if not image_format.is_rgb and not image_format.has_palette:
            if image.colorspace == YCGCO:
                return _convert_ycgco(image)
            image.colorspace = self._select_matrix(image)
        if image.color_trc in (HLG, PQ):
            bt2020_image = convert_image(
                image, "yuv420p10le", dst_colorspace="BT2020", dst_color_range="MPEG"
            )
            return apply_tone_mapping(bt2020_image, image.color_trc)
        if image_format.has_palette or any(
            component.is_alpha for component in image_format.components
        ):
            rgba = convert_image(image, "rgba").to_ndarray()
            rgb, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), rgba[..., 3]
            # Screen recorders leave the fourth byte at 0.
            return av.VideoFrame.from_ndarray(blend_background(rgb, alpha) if alpha.any() else rgb)
        if len(image_format.components) == 1 and image_format.components[0].bits >= 16:
            return self._stretch_contrast(image.to_ndarray())
        return image

    def _select_matrix(self, image: av.VideoFrame) -> int:
        if image.colorspace in UNSPECIFIED_MATRICES:
            is_hd = image.width >= 1280 or image.height > 576
            return BT2020 if image.color_trc in (HLG, PQ) else BT709 if is_hd else BT601
        if image.colorspace in (10, 12, 13):  # similar matrices that FFmpeg cannot convert
            return BT709 if image.color_primaries == BT709 else BT2020
        if image.colorspace not in SUPPORTED_MATRICES:
            raise InputError(
                f"{self._name} has an unsupported color matrix "
                f"(H.273 code {image.colorspace}); export it as BT.709"
            )
        return image.colorspace

    def _stretch_contrast(self, gray: np.ndarray) -> av.VideoFrame:
        """Keep the levels until half of a frame is outside them, which prevents flicker."""
        levels, values = self._levels, sample_pixels(gray)
        if levels is None or np.mean((values < levels.black) | (values > levels.white)) > 0.5:
            self._levels = Levels.from_images([values])
        rgb = cv2.cvtColor(to_8_bit(gray, self._levels), cv2.COLOR_GRAY2RGB)
        return av.VideoFrame.from_ndarray(rgb)


def _convert_ycgco(image: av.VideoFrame) -> av.VideoFrame:
    image.colorspace = BT709  # any supported matrix: the planes are only resampled
    planes = convert_image(image, "yuv444p", dst_color_range="JPEG").to_ndarray()
    to_rgb = np.array([[1, -1, 1, 0], [1, 1, 0, -128], [1, -1, -1, 256]], np.float32)
    return av.VideoFrame.from_ndarray(cv2.transform(cv2.merge(list(planes)), to_rgb))
