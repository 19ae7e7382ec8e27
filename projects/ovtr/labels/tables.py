"""Labels and results in memory, independent of their file format."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

CategoryId = Annotated[int, Meta(gt=-(2**62), lt=2**62)]  # NumPy must be able to hold it
Id = int | float | str  # tools write 7, 7.0 and "7"; reading turns all three into 7


class Merged(Struct):
    id: CategoryId


class Category(Struct):
    id: CategoryId
    name: str
    synonyms: list[str] | None = None
    synset: str | None = None  # WordNet's name for the meaning
    frequency: str | None = None  # in LVIS: frequent, common or rare
    merged: list[Merged] | None = None  # ids that count as this category

    @property
    def split(self) -> str:
        return "novel" if self.frequency == "r" else "base"


class Video(Struct):
    id: Id
    name: str = ""
    file_name: str | None = None  # of the video file, where the name does not tell
    fps: float | None = None
    length: int | None = None
    width: float | None = None
    height: float | None = None
    # TAO labels only some categories in each video. Without these lists, all are labeled.
    neg_category_ids: list[int] | None = None
    not_exhaustive_category_ids: list[int] | None = None
    fully_labelled: bool = False  # the lists are there only because other tools need them
    metadata: Any = None

    @property
    def source(self) -> str | None:
        """The source data set: from `metadata`, or the directory in a name such as val/BDD/x."""
        dataset = self.metadata.get("dataset") if isinstance(self.metadata, dict) else None
        return str(dataset) if dataset else PurePosixPath(self.name).parent.name or None

    def is_exhaustive(self, category: int, in_frame: bool) -> bool:
        """Whether TAO counts an unmatched box as false. `in_frame`: the frame has `category`."""
        if category in (self.not_exhaustive_category_ids or ()):
            return False
        return in_frame or self.neg_category_ids is None or category in self.neg_category_ids


class Image(Struct):
    id: Id
    video_id: Id | None = None
    frame_index: int | None = None  # position in the whole video, from 0
    frame_id: int | None = None  # position among the listed frames
    file_name: str | None = None
    coco_url: str | None = None  # LVIS has this in place of a file name
    width: float | None = None
    height: float | None = None
    source_frame_index: int | None = None  # of a still image, in the video that it was taken from

    @property
    def relative_path(self) -> str:
        return self.file_name or "/".join((self.coco_url or "").split("/")[-2:])


@dataclass(frozen=True, eq=False)
class Boxes:
    """N boxes, in the order of their file."""

    images: np.ndarray  # [N] index into `Labels.images`
    tracks: np.ndarray  # [N] rank of the track id, which is local to a video
    categories: np.ndarray  # [N] category id
    xywh: np.ndarray  # [N, 4] float64
    scores: np.ndarray  # [N]
    names: np.ndarray  # [N] objects: the name of a box that has no category yet, else None
    track_ids: Sequence[int | str] = ()  # the file's own id for each rank
    masks: np.ndarray | None = None  # [N] objects: compressed RLE, or None
    second_names: np.ndarray | None = None  # [N] objects: the best of `other_names`, or None
    second_categories: np.ndarray | None = None  # [N] the ids that those were matched to

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Any) -> "Boxes":
        columns = ((field.name, getattr(self, field.name)) for field in fields(self))
        return replace(self, **{k: v[rows] for k, v in columns if isinstance(v, np.ndarray)})

    @cached_property
    def corners(self) -> np.ndarray:
        return np.hstack([self.xywh[:, :2], self.xywh[:, :2] + self.xywh[:, 2:]])

    def get_track_id(self, row: int) -> int | str:
        """Return the track id of `row`, as in the file."""
        return self.track_ids[self.tracks[row]]

    def sort_by_image(self) -> "Boxes":
        """Sort by video and frame. The order within a frame is kept, because it breaks ties."""
        return self[np.argsort(self.images, kind="stable")]

    def select_images(self, images: range) -> "Boxes":
        """Return the boxes on `images`. The table must be sorted by image."""
        return self[slice(*np.searchsorted(self.images, [images.start, images.stop]))]


@dataclass(frozen=True, eq=False)
class Labels:
    """The ground truth of a set of videos. A still image is a video of one frame."""

    path: Path
    videos: Sequence[Video]
    images: Sequence[Image]  # sorted by video, then by frame
    categories: Sequence[Category]  # sorted by id
    ground_truth: Boxes
    # Boxes that are not scored, each named by its role (see `drop_ignored`).
    ignored: Boxes
    min_height: float | None = None  # unmatched results up to this height are not scored
    is_still_image: bool = False
    tao_category_ids: dict[int, int] | None = None  # where `ovtr prepare tao` has replaced them
    # Images that were omitted for having no labels; None if the format cannot mark them.
    unlabeled_image_count: int | None = None

    @cached_property
    def video_of_image(self) -> np.ndarray:
        """[images] index into `videos`."""
        index: dict[Id | None, int] = {video.id: index for index, video in enumerate(self.videos)}
        return np.array([index[image.video_id] for image in self.images], dtype=np.int64)

    @cached_property
    def spans(self) -> list[range]:
        """Each video's indices into `images`."""
        starts = np.searchsorted(self.video_of_image, np.arange(len(self.videos) + 1)).tolist()
        return list(map(range, starts, starts[1:]))

    @cached_property
    def frame_indices(self) -> list[int]:
        """[images] position in the whole video."""
        return [image.frame_index or 0 for image in self.images]

    def get_frame_ids(self, video: int) -> dict[int, Id]:
        """Return the image ids of the video at index `video`, by frame index."""
        return {self.frame_indices[image]: self.images[image].id for image in self.spans[video]}

    def get_image_size(self, image: int) -> tuple[float | None, float | None]:
        """Return height and width from the image or its video, or None where not stated."""
        image_info, video = self.images[image], self.videos[self.video_of_image[image]]
        return image_info.height or video.height, image_info.width or video.width

    def compute_track_indices(self, boxes: Boxes) -> np.ndarray:
        """Return [N] track indices from 0, unique across videos, in order of video and id."""
        keys = self.video_of_image[boxes.images] * (boxes.tracks.max(initial=0) + 1) + boxes.tracks
        return np.unique(keys, return_inverse=True)[1]

    def describe_image(self, image: int) -> str:
        """Return the id, frame and video of the image at index `image`, for messages."""
        video = self.videos[self.video_of_image[image]]
        frame = f"frame_index {self.frame_indices[image]} of {video.name}"
        return f"image {self.images[image].id} ({frame})"
