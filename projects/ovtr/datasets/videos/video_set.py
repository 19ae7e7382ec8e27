"""The base class of test sets: labels, a frame reader for each video, and the text prompts."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from ovtr.datasets.videos.frame_readers import FrameReader, build_frame_reader
from ovtr.errors import InputError
from ovtr.files import compute_digest, get_file_stamps
from ovtr.labels.categories import CategoryIndex, build_prompts
from ovtr.labels.files import read_labels
from ovtr.labels.tables import Labels
from ovtr.labels.video_names import build_output_names
from ovtr.structures.vocabulary import clean_name

MAX_LISTED_ERRORS = 3


class VideoSet(Dataset):
    """Labeled videos, whose frames are decoded only while a video is tracked.

    Args:
        ann_file: Labels in any supported format. By default they are searched in `data_root`.
        frame_root: The videos or frames. Like `ann_file`, it may be relative to `data_root`.
        words: Maps a category name to the text prompt that replaces it.
        extra_words: Prompts that compete with the categories, and are not reported.
        pipeline: Unused. Configs define it for mmdet's `inference_mot`.
    """

    def __init__(
        self,
        data_root: str = ".",
        ann_file: str = "",
        frame_root: str = "",
        words: Mapping[str, str] | None = None,
        extra_words: Sequence[str] = (),
        pipeline: object = None,
    ) -> None:
        self.data_root = Path(str(data_root)).expanduser()  # --cfg-options parses 2024 as an int
        self.ann_file, self.frame_root = self.data_root / ann_file, self.data_root / frame_root
        self.labels = self.load_labels()
        self.frame_readers = self.build_frame_readers()
        self.words = self._map_prompts_to_ids(words or {}, extra_words)
        self._prompt_digest = compute_digest(list(self.words.items()))
        self.ground_truth = self.labels.ground_truth.sort_by_image()
        self.classes = [category.name for category in self.labels.categories]
        self._class_indices: dict[object, int] = {
            key: index
            for index, category in enumerate(self.labels.categories)
            for key in (category.id, category.name, *(alias.id for alias in category.merged or ()))
        }

    def __len__(self) -> int:
        return len(self.labels.videos)

    @property
    def metainfo(self) -> dict[str, Any]:
        return dict(classes=self.classes, labels=self.labels, frame_root=self.frame_root)

    @cached_property
    def file_names(self) -> list[str]:
        """A unique output file name for each video."""
        return build_output_names(self.labels)

    def compute_video_fingerprint(self, video: int) -> str:
        """Return a digest of the prompts, and of the video's files and labeled frames."""
        images = (self.labels.images[index] for index in self.labels.spans[video])
        files = self.frame_root.resolve(), get_file_stamps(self.frame_readers[video].files)
        return compute_digest(self._prompt_digest, [self.labels.videos[video], *images], files)

    def get_label(self, category: object) -> int:
        """Return the index in `classes` of a category id or name. A new name is appended."""
        if category not in self._class_indices:
            self._class_indices[category] = len(self.classes)
            self.classes.append(str(category))
        return self._class_indices[category]

    def load_labels(self) -> Labels:
        if not self.data_root.is_dir():
            raise InputError(
                f"{self.data_root} is not a directory: set it with --cfg-options videos=DIR"
            )
        return read_labels(self.ann_file)

    def build_frame_readers(self) -> list[FrameReader]:
        """Return a reader for each video. One error reports all videos that cannot be read."""
        readers, errors = [], []
        for video in range(len(self)):
            try:
                readers.append(build_frame_reader(self.frame_root, self.labels, video))
            except InputError as error:
                errors.append(str(error))
        if errors:
            details = errors[:MAX_LISTED_ERRORS] + ["..."] * (len(errors) > MAX_LISTED_ERRORS)
            raise InputError(
                f"{len(errors)} of {len(self)} videos cannot be used: {'; '.join(details)}"
            )
        return readers

    def _map_prompts_to_ids(
        self, replacements: Mapping[str, str], extra_prompts: Sequence[str]
    ) -> dict[str, int | None]:
        """Return the category id of each prompt, and None for `extra_prompts`."""
        categories, index = self.labels.categories, CategoryIndex(self.labels.categories)
        merged_ids = {alias.id for category in categories for alias in category.merged or []}
        prompts_by_id = {
            index.find_category_id(name): clean_name(text) for name, text in replacements.items()
        }
        ids: dict[str, int | None] = {}
        for category, default_prompt in zip(categories, build_prompts(categories), strict=True):
            prompt = prompts_by_id.get(category.id, default_prompt)
            if prompt in ids and not {category.id, ids[prompt]} & merged_ids:
                raise InputError(
                    f'{self.labels.path}: categories {ids[prompt]} and {category.id} are both "'
                    f'{prompt}", so no model can tell them apart: rename one'
                )
            ids[prompt] = category.id
        return ids | {
            prompt: None for prompt in map(clean_name, extra_prompts) if prompt not in ids
        }
