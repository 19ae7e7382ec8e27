"""CVAT's XML formats, "CVAT for video 1.1" and "CVAT for images 1.1"."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, parse

import numpy as np

from ovtr.errors import InputError
from ovtr.labels.builder import (
    Json,
    TaoBuilder,
    build_categories,
    from_corners,
    list_frame_files,
    map_frames,
)
from ovtr.labels.cvat_shapes import SHAPE_TAGS, compute_corners, extract_mask, is_visible
from ovtr.labels.masks import Mask

Geometry = tuple[np.ndarray, Mask | None]  # [4] corners, and the mask if the shape has one
Segment = tuple[int, Element, int, Element]  # a visible key frame and its shape, then the next

MAX_INTERPOLATED_BOX_COUNT = 1_000_000


def convert_cvat(path: Path) -> Json:
    """Return the content of a TAO file for a video, or of a COCO file for images."""
    try:
        root = parse(path).getroot()
        convert = _convert_video if root.find("image") is None else _convert_images
        return convert(root, _get_label_names(root), path)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} has a track or shape without the attribute {error}") from None
    except (ParseError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a valid CVAT file: {error}") from None


def _get_label_names(root: Element) -> list[str]:
    """Return the task's labels without a skeleton's joints, then any others that are used."""
    labels = root.iterfind("meta//labels/label")
    task_names = [e.findtext("name", "").strip() for e in labels if not e.findtext("parent")]
    shapes = [shape for image in root.iterfind("image") for shape in _list_shapes(image)]
    used_names = [element.attrib["label"] for element in [*root.iterfind("track"), *shapes]]
    return list(dict.fromkeys(task_names + used_names))


def _list_shapes(parent: Element) -> list[Element]:
    return [shape for shape in parent if shape.tag in SHAPE_TAGS]


def _convert_images(root: Element, names: list[str], path: Path) -> Json:
    images, annotations = [], []
    for image_id, image in enumerate(root.iterfind("image"), 1):
        name, size = image.attrib["name"], {k: int(image.attrib[k]) for k in ("width", "height")}
        images.append(dict(id=image_id, file_name=name, **size))
        for shape in filter(is_visible, _list_shapes(image)):
            corners, mask = _parse_shape(shape, size, f"{path}: a shape on {name}")
            ids = dict(image_id=image_id, category_id=names.index(shape.attrib["label"]) + 1)
            annotations.append(dict(ids, bbox=from_corners(*corners.tolist()), segmentation=mask))
    return dict(images=images, annotations=annotations, categories=build_categories(names))


def _convert_video(root: Element, names: list[str], path: Path) -> Json:
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise InputError(f'{path}: export one task or job, in the format "CVAT for video 1.1"')

    def get_setting(name: str) -> str:
        return (root.findtext(f"meta//{name}") or "").strip()

    last_frame = max((int(s.get("frame", -1)) for s in root.iterfind("track/*")), default=-1)
    step = int(get_setting("frame_filter").removeprefix("step=") or 1)
    stop_frame = int(get_setting("stop_frame") or last_frame)
    indices = range(int(get_setting("start_frame") or 0), stop_frame + 1, step)
    frames = map_frames(indices, list_frame_files(path.parent, path.parent / "images"), path)
    segments = {track: _list_segments(track, path) for track in root.iterfind("track")}
    box_count = sum(
        (s[2] - s[0]) // step for track in segments.values() for s in track if s[2] - s[0] > step
    )
    if box_count > MAX_INTERPOLATED_BOX_COUNT:
        raise InputError(
            f"{path} implies {box_count:,} boxes between its key frames; "
            f"the limit is {MAX_INTERPOLATED_BOX_COUNT:,}"
        )
    file_name = Path(get_setting("source")).name or None
    size = {side: int(get_setting(f"original_size/{side}") or 0) for side in ("width", "height")}
    builder = TaoBuilder(build_categories(names))
    name = Path(file_name).stem if file_name else path.resolve().parent.name
    stated_size = {side: length or None for side, length in size.items()}
    builder.add_video(name, frames, file_name=file_name, **stated_size)
    for track, track_segments in segments.items():
        track_id, category_id = track.attrib["id"], names.index(track.attrib["label"]) + 1
        location = f"{path}: track {track_id}"
        for frame, (corners, mask) in _interpolate_segments(track_segments, step, size, location):
            box = from_corners(*corners.tolist())
            builder.add_box(frame, track_id, category_id, box, f"{location}, frame {frame}", mask)
    return builder.content


def _list_segments(track: Element, path: Path) -> list[Segment]:
    key_shapes = [(int(shape.attrib["frame"]), shape) for shape in _list_shapes(track)]
    if not key_shapes and track.find("track") is not None:
        raise InputError(
            f"{path}: track {track.get('id')} consists of other tracks: export with a current CVAT"
        )
    key_shapes.sort(key=lambda key_shape: key_shape[0])
    pairs = pairwise(key_shapes + key_shapes[-1:])
    return [(*start, *stop) for start, stop in pairs if is_visible(start[1])]


def _interpolate_segments(
    segments: list[Segment], step: int, size: dict[str, int], location: str
) -> Iterator[tuple[int, Geometry]]:
    """Yield every visible frame of a track. CVAT interpolates boxes linearly between key frames."""
    for start, shape, stop, next_shape in segments:
        corners, mask = _parse_shape(shape, size, f"{location}, frame {start}")
        yield start, (corners, mask)
        if frames := range(start + step, stop, step):
            delta = _parse_shape(next_shape, size, f"{location}, frame {stop}")[0] - corners
            for frame in frames:
                yield frame, (corners + (frame - start) / (stop - start) * delta, None)


def _parse_shape(shape: Element, size: dict[str, int], location: str) -> Geometry:
    try:
        return compute_corners(shape), extract_mask(shape, size["width"], size["height"])
    except ValueError as error:
        raise InputError(f"{location} cannot be used: {error}") from None
