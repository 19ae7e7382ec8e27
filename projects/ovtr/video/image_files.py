"""Reads images, TIFF stacks and animations page by page."""

import contextlib
import functools
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ovtr.errors import InputError
from ovtr.video.color import Levels, blend_background, to_8_bit
from ovtr.video.limits import MAX_SIDE, validate_frame_size

HEIF_SUFFIXES = {".heic", ".heif", ".hif"}
TIFF_SUFFIXES = {".tif", ".tiff"}
IMAGE_SUFFIXES = HEIF_SUFFIXES | TIFF_SUFFIXES | {
    ".apng", ".avif", ".bmp", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp",
}  # fmt: skip


class ImageFile:
    """An open image. `pages` excludes thumbnails, depth maps and an animation's poster frame."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        self.path, self._file = path, path.open("rb")
        self._image: Image.Image | None = None  # None for the TIFFs that only OpenCV reads
        try:
            with self._wrap_errors():
                self.pages = self._open_pages()
        except InputError:
            self._file.close()
            raise

    def __enter__(self) -> "ImageFile":
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def read_page(self, page: int) -> np.ndarray:
        """Return upright [H, W, 1, 3 or 4] gray, RGB or RGBA pixels in the file's dtype."""
        with self._wrap_errors():
            if (image := self._image) is None:
                return self._read_with_opencv(page)
            image.seek(page)
            validate_frame_size(self.path, *image.size)
            if _has_16_bit_color(image):
                return self._read_with_opencv(page)
            image = ImageOps.exif_transpose(image)
            if image.mode[0] in "IF":
                return np.asarray(image)[..., None]
            mode = "RGBA" if image.has_transparency_data else "RGB"
            return np.asarray(image if image.mode == mode else image.convert(mode))

    def get_duration(self) -> float:
        """Return the seconds for which an animation shows the last page read, or 0."""
        return float(self._image.info.get("duration") or 0) / 1000 if self._image else 0.0

    def read_exposure_time(self) -> float | None:
        """Return the EXIF time of the exposure in seconds since 2000, if there is one."""
        with self._wrap_errors():
            # `getexif` would decode a PNG to reach the chunks after its pixels.
            exif = Image.Image.getexif(self._image) if self._image else Image.Exif()
            tags = exif.get_ifd(ExifTags.IFD.Exif)
        fraction = str(tags.get(ExifTags.Base.SubsecTimeOriginal, "")).strip("\0 ")
        try:
            exposure_time = datetime.strptime(
                str(tags[ExifTags.Base.DateTimeOriginal])[:19], "%Y:%m:%d %H:%M:%S"
            )
            return (exposure_time - datetime(2000, 1, 1)).total_seconds() + float(f"0.{fraction}")
        except (KeyError, ValueError):
            return None

    def _open_pages(self) -> list[int]:
        suffix = self.path.suffix.lower()
        try:
            image = self._image = Image.open(self._file)
        except UnidentifiedImageError:
            if suffix in TIFF_SUFFIXES:
                with _suppress_opencv_logs():
                    return list(range(max(1, cv2.imcount(str(self.path), cv2.IMREAD_UNCHANGED))))
            _register_heif()  # for any suffix, since messaging apps rename HEIC files
            image = self._image = Image.open(self._file)
        if image.format == "TIFF":
            return _list_tiff_pages(image)
        if image.format in ("AVIF", "PNG", "WEBP") and (count := getattr(image, "n_frames", 1)) > 1:
            return list(range(bool(image.info.get("default_image")), count))
        return [image.tell()]

    def _read_with_opencv(self, page: int) -> np.ndarray:
        with _suppress_opencv_logs():
            _, pages = cv2.imreadmulti(str(self.path), page, 1, flags=cv2.IMREAD_UNCHANGED)
        if not pages:
            raise OSError
        pixels = np.atleast_3d(pages[0])
        validate_frame_size(self.path, pixels.shape[1], pixels.shape[0])
        return (
            pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.shape[2] > 2 else pixels[..., :1]
        )

    @contextlib.contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{self.path} exceeds the limit of {MAX_SIDE} pixels per side"
            ) from error
        except (
            OSError,
            SyntaxError,
            EOFError,
            ValueError,
            TypeError,
            RuntimeError,
            cv2.error,
        ) as error:
            raise InputError(f"{self.path} is not an image, or is corrupt") from error


def to_rgb(pixels: np.ndarray, levels: Levels | None) -> np.ndarray:
    """Convert a page to [H, W, 3] uint8. `levels` apply if it has more than 8 bits."""
    color = to_8_bit(pixels[..., :3], levels)
    if pixels.shape[2] == 1:
        return cv2.cvtColor(color, cv2.COLOR_GRAY2RGB)
    if pixels.shape[2] == 4:
        return blend_background(color, to_8_bit(pixels[..., 3]))
    return np.ascontiguousarray(color)


def is_single_image(path: Path) -> bool:
    """Return whether `path` is an image with one page, rather than a video or an animation."""
    if path.suffix.lower() not in IMAGE_SUFFIXES or path.is_dir():
        return False
    with contextlib.suppress(InputError, OSError), ImageFile(path) as file:
        return len(file.pages) == 1
    return True  # the error is reported when it is read


def _list_tiff_pages(image: Image.Image) -> list[int]:
    """A page with a corrupt header is included, so that reading it reports the error."""
    pages, page = [0], 0
    while True:
        try:
            image.seek(page := page + 1)
        except EOFError:
            return pages
        except (OSError, SyntaxError, TypeError):
            return [*pages, page]
        if not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:  # of reduced size
            pages.append(page)


def _has_16_bit_color(image: Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit color, which turns 10- and 12-bit data black."""
    is_color = image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF")
    return is_color and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


@contextlib.contextmanager
def _suppress_opencv_logs() -> Iterator[None]:
    """OpenCV logs its own messages about a corrupt file."""
    previous_level = cv2.utils.logging.getLogLevel()
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(previous_level)


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)
