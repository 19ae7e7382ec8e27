"""Inputs that are not video files: image files, and the caller's arrays."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from pathlib import Path

import av
import numpy as np

from ovtr.errors import InputError
from ovtr.video.addresses import is_local, redact_address
from ovtr.video.color import Levels, sample_pixels
from ovtr.video.frame_directories import read_exif_times
from ovtr.video.frames import Frame, read_image, validate_pixels
from ovtr.video.image_files import IMAGE_SUFFIXES, ImageFile, to_rgb
from ovtr.video.source import DEFAULT_FPS, CorruptInputError, Source, as_frame_rate

LEVEL_SAMPLE_COUNT = 16  # frames that set the contrast of a 16-bit or float sequence


class ImageSequence(Source):
    """An image directory, a single image, a TIFF stack or an animation.

    Without `fps`, times come from the animation or from EXIF data. An unreadable frame leaves a gap
    in the indices.
    """

    def __init__(self, address: str, paths: list[Path], fps: float | None) -> None:
        super().__init__(address)
        self.paths, self.is_retimed = paths, fps is not None
        self.length, self._is_animation = len(paths), False
        self._levels: Levels | None = None
        self._times = None if fps or len(paths) == 1 else read_exif_times(paths)
        if self._times:
            fps = 1 / float(np.median(np.diff(self._times)))
        elif len(paths) == 1:
            with ImageFile(paths[0]) as file:
                file.read_page(file.pages[0])
                self.length = len(file.pages)
                if fps is None and self.length > 1 and file.get_duration():
                    self._is_animation, fps = True, 1 / file.get_duration()
        self.is_timed, self.is_sparse = fps is not None, not self._is_animation
        self.fps = as_frame_rate(fps or DEFAULT_FPS)
        try:
            self.size = next(iter(self)).size
        except CorruptInputError as error:
            raise InputError(str(error)) from None

    def _read_frames(self) -> Iterator[Frame]:
        errors, period, end_time = list[str](), float(1 / self.fps), 0.0
        for index, page in enumerate(self._read_pages()):
            if isinstance(page, Exception):
                errors.append(str(page))
                continue
            rgb, name, duration = page
            if self._is_animation:
                time, duration = end_time, duration or period
                end_time += duration
            else:
                time = self._times[index] if self._times else float(index / self.fps)
                duration = period
            if time >= self.end_time:
                break
            image = av.VideoFrame.from_numpy_buffer(rgb, "rgb24")
            yield Frame(index, time, duration, image, name=name)
        if errors:
            suffix = f" ({len(errors)} of {index + 1} frames skipped)" if index else ""
            raise CorruptInputError(errors[0] + suffix)

    def _read_pages(self) -> Iterator[tuple[np.ndarray, str, float] | Exception]:
        """Yield each page's pixels, name and duration, or one error for the rest of a file."""
        for path in self.paths:
            try:
                with ImageFile(path) as file:
                    for index, page in enumerate(file.pages):
                        name = f"{path.stem}_{index:06d}" if len(file.pages) > 1 else path.stem
                        yield self._to_rgb(file.read_page(page)), name, file.get_duration()
            except (InputError, OSError) as error:
                yield error

    def _to_rgb(self, pixels: np.ndarray) -> np.ndarray:
        """The whole sequence shares one contrast stretch, which prevents flicker."""
        if pixels.dtype != np.uint8 and self._levels is None:
            self._levels = Levels.from_images(self._high_depth_samples or [pixels[..., :3]])
        return to_rgb(pixels, self._levels)

    @functools.cached_property
    def _high_depth_samples(self) -> list[np.ndarray]:
        paths, samples = _sample_evenly(self.paths, LEVEL_SAMPLE_COUNT), []
        for path in paths:
            with contextlib.suppress(InputError, OSError), ImageFile(path) as file:
                for page in _sample_evenly(file.pages, LEVEL_SAMPLE_COUNT // len(paths)):
                    samples.append(sample_pixels(file.read_page(page)[..., :3]))
        return [pixels for pixels in samples if pixels.dtype != np.uint8]


def _sample_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` evenly spaced items, including the first and the last."""
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(count, len(items)))]


class ArraySource(Source):
    """The caller's [H, W, 3] uint8 RGB arrays or image files. With `fps` they form a video."""

    def __init__(self, frames: Iterable[np.ndarray | str | Path], fps: float | None) -> None:
        super().__init__("frames")
        if isinstance(frames, np.ndarray) and frames.ndim != 4:
            frames = [frames]
        self.fps, self.is_timed, self.is_sparse = (
            as_frame_rate(fps or DEFAULT_FPS),
            bool(fps),
            not fps,
        )
        self.length = len(frames) if isinstance(frames, Sized) else None
        self.is_replayable = isinstance(frames, Sequence | np.ndarray)
        iterator = iter(frames)
        if (first_item := next(iterator, None)) is None:
            raise InputError("source is empty; expected at least one frame")
        self.size = self._build_frame(0, first_item).size
        self._items = frames if self.is_replayable else itertools.chain([first_item], iterator)

    def _read_frames(self) -> Iterator[Frame]:
        return itertools.starmap(self._build_frame, enumerate(self._items))

    def _build_frame(self, index: int, item: np.ndarray | str | Path) -> Frame:
        rgb = (
            _read_list_item(index, item) if isinstance(item, str | Path) else validate_pixels(item)
        )
        # Copied, because callers reuse their buffers while frames wait for their tracks.
        image = av.VideoFrame.from_numpy_buffer(rgb.copy(), "rgb24")
        return Frame(index, float(index / self.fps), float(1 / self.fps), image)


def _read_list_item(index: int, path: str | Path) -> np.ndarray:
    try:
        return read_image(path)
    except InputError:
        if is_local(path) and Path(path).suffix.lower() in IMAGE_SUFFIXES:
            raise
    raise InputError(
        f"source[{index}]={redact_address(path)} is not an image file; a list holds the frames of "
        "one video, so call track() once for each video"
    )
