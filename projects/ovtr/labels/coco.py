"""COCO's format for still images: the exports of labeling tools, and our own data set export."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from ovtr.errors import InputError
from ovtr.labels.builder import Json
from ovtr.labels.cvat_shapes import compute_rotated_size
from ovtr.labels.image_files import get_frame_stem, read_displayed_size, write_frame_image
from ovtr.labels.records import Attributes, Record, normalize_id, read_json
from ovtr.labels.stored_tracks import TrackRecord
from ovtr.labels.tables import Category, Image
from ovtr.labels.tao import Document, DocumentWriter
from ovtr.structures.tracks import Tracks
from ovtr.video.frames import Frame
from ovtr.video.source import Source

DATASET_SUFFIX = ".coco.json"
SPLIT_PATTERN = "[!.]*/_annotations.coco.json"  # Roboflow's train, valid and test
PROBE_COUNT = 20  # images that are searched for, to find their directory
MAX_EXIF_IMAGE_COUNT = 10_000  # larger sets are benchmarks, whose sizes are as displayed


def normalize_document(document: Document, path: Path) -> None:
    """Resolve image paths and sizes, crowds and rotated boxes, in place."""
    _separate_crowds(document)
    if _locate_images(document.images, path) and len(document.images) <= MAX_EXIF_IMAGE_COUNT:
        _swap_stored_sizes(document)


def merge_splits(files: Sequence[Path], schema: type[Document]) -> Document:
    """Read the splits of one data set as one document. Categories are merged by name."""
    merged, categories = schema([], []), dict[str, Category]()
    merged.annotations = []
    for file in files:
        split = read_json(file, schema)
        normalize_document(split, file)
        for category in split.categories:
            used_ids = {other.id for other in categories.values()}
            unused_id = max(used_ids) + 1 if category.id in used_ids else category.id
            categories.setdefault(category.name, replace(category, id=unused_id))
        category_ids: dict[int | None, int] = {
            c.id: categories[c.name].id for c in split.categories
        }
        image_ids = {normalize_id(i.id): n for n, i in enumerate(split.images, len(merged.images))}
        merged.images += [replace(i, id=image_ids[normalize_id(i.id)]) for i in split.images]
        for record in [*(split.annotations or []), *split.ignored]:
            try:
                record.image_id = image_ids[normalize_id(record.image_id)]
                record.category_id = category_ids[record.category_id]
            except KeyError as error:
                raise InputError(f"{file} uses the unlisted image or category {error}") from None
        merged.annotations += split.annotations or []
        merged.ignored += split.ignored
    merged.categories = list(categories.values())
    return merged


def _separate_crowds(document: Document) -> None:
    """Make crowds ignored regions, and rotated boxes axis-aligned.

    CVAT, which writes `attributes`, sets `iscrowd` on every painted mask. Those stay objects.
    """
    objects = []
    for record in document.annotations or []:
        if isinstance(record.attributes, Attributes):
            objects.append(_align_box(record, record.attributes.rotation))
        elif record.iscrowd and record.bbox:
            document.ignored.append(replace(record, name="region"))
        else:
            objects.append(record)
    document.annotations = objects


def _align_box(record: Record, degrees: float) -> Record:
    if not (degrees and record.bbox):
        return record
    x, y, width, height = record.bbox
    new_width, new_height = compute_rotated_size(width, height, degrees).tolist()
    corner = x + (width - new_width) / 2, y + (height - new_height) / 2
    return replace(record, bbox=(*corner, new_width, new_height))


def _locate_images(images: Sequence[Image], path: Path) -> bool:
    """Make the file names absolute if the images are in a usual directory, and return whether."""
    directory, subset = path.absolute().parent, path.stem.partition("_")[2]
    is_nested = directory.name in ("annotations", "labels")
    roots = [
        root / subdirectory
        for root in ([directory, directory.parent] if is_nested else [directory])
        for subdirectory in ("", f"images/{subset}", "images", subset)
    ]
    full_names = [image.relative_path.replace("\\", "/") for image in images]
    for root in roots:
        if any((root / name).is_file() for name in full_names[:PROBE_COUNT]):
            paths = [root / name for name in full_names]
            break
    else:
        paths = _search_base_names(full_names, directory)
    for image, image_path in zip(images, paths, strict=False):
        image.file_name = str(image_path)
    return bool(paths)


def _search_base_names(names: Sequence[str], directory: Path) -> list[Path]:
    """Find `names` in images/ or images/SPLIT/ by base name. Return [] if that is ambiguous.

    Label Studio writes the paths on its server, and CVAT omits the split of uploaded files.
    """
    base_names = [PurePosixPath(name).name for name in names]
    required = set(base_names)
    patterns = ("images/*", "images/[!.]*/*")
    files = [file for p in patterns for file in directory.glob(p) if file.name in required]
    paths = {file.name: file for file in files}
    if not files or len(paths) < len(files) or len(required) < len(names):
        return []
    return [paths.get(name, directory / "images" / name) for name in base_names]


def _swap_stored_sizes(document: Document) -> None:
    """Replace the stored size of each EXIF-rotated image with its displayed size.

    Label Studio states the stored size, although its boxes are in displayed pixels. If a box fits
    only the stored size, the labels are in stored pixels, and the sizes stay.
    """
    rotated = {}
    for image in document.images:
        with contextlib.suppress(InputError):  # whoever needs the pixels reports the image
            size = read_displayed_size(Path(image.file_name or ""))
            if size == (image.height, image.width) != size[::-1]:
                rotated[normalize_id(image.id)] = image, size
    for record in (document.annotations or []) if rotated else []:
        if record.bbox and (entry := rotated.get(normalize_id(record.image_id))):
            x, y, width, height = record.bbox
            if x + width > entry[1][0] + 1 or y + height > entry[1][1] + 1:
                return
    for image, size in rotated.values():
        image.width, image.height = size


class CocoWriter(DocumentWriter):
    """Writes the key frames as NAME.coco.json, with the images in NAME_images/ beside it."""

    needs_pixels = has_multiple_files = is_dataset = True

    def __init__(self, path: Path, source: Source, names: Sequence[str] = ()) -> None:
        super().__init__(path, source, names)
        self._images: list[Json] = []
        _get_image_directory(path).mkdir(exist_ok=True)

    @classmethod
    def list_files(cls, path: Path) -> Iterable[Path]:
        return [path, *_get_image_directory(path).glob("[!.]*")]

    def write(self, frame: Frame, tracks: Tracks) -> None:  # type: ignore[override]
        if tracks.filled:
            return
        file = _get_image_directory(self.path) / f"{get_frame_stem(self.source, frame)}.jpg"
        write_frame_image(frame, file)
        width, height = frame.size
        image = dict(id=frame.index + 1, file_name=f"{file.parent.name}/{file.name}")
        self._images.append(dict(image, width=width, height=height, frame_index=frame.index))
        super().write(frame, tracks)

    def build_annotation(self, record: TrackRecord) -> Json:
        return dict(super().build_annotation(record), iscrowd=0)

    def build_tables(self) -> Json:
        info = dict(description=f"{self.source.stem}, model-labelled by ovtr track")
        return dict(info=info, licenses=[], images=self._images, **super().build_tables())


def _get_image_directory(path: Path) -> Path:
    return path.with_name(path.name[: -len(DATASET_SUFFIX)] + "_images")
