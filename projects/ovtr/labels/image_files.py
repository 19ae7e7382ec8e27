"""The image files of COCO and YOLO data sets."""

from pathlib import Path

from PIL import ExifTags, Image

from ovtr.errors import InputError
from ovtr.files import write_image
from ovtr.video.frames import Frame
from ovtr.video.source import Source


def read_displayed_size(path: Path) -> tuple[int, int]:
    """Return width and height after the rotation that the EXIF orientation specifies."""
    try:
        with Image.open(path) as image:
            # PNG's getexif decodes the pixels, unless the header has the EXIF data.
            has_exif = image.format != "PNG" or "exif" in image.info
            orientation = image.getexif().get(ExifTags.Base.Orientation) if has_exif else None
            return image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
    except (OSError, Image.DecompressionBombError):
        raise InputError(f"{path} is not an image, or is damaged") from None


def get_frame_stem(source: Source, frame: Frame) -> str:
    return f"{source.stem.lstrip('.')}_{frame.index:06d}"


def write_frame_image(frame: Frame, path: Path) -> None:
    write_image(Image.fromarray(frame.rgb()), path, quality=95)
