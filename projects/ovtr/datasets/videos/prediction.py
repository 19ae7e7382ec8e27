"""Tracks the videos of a test set, and converts the tracks to result records."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import cast

import msgspec
import numpy as np
from mmdet.datasets import LVISV05Dataset
from mmdet.structures import TrackDataSample

from ovtr.checkpoints.compatibility import get_embedding_table
from ovtr.datasets.videos.frame_readers import FrameReaderSource
from ovtr.datasets.videos.samples import build_track_sample
from ovtr.datasets.videos.video_set import VideoSet
from ovtr.labels.lvis_ids import uses_lvis_v05
from ovtr.labels.masks import Rle
from ovtr.labels.records import MaskRecord, Record
from ovtr.labels.tables import Id, Labels
from ovtr.models.base import TrackingModel
from ovtr.models.text.class_names import find_classes
from ovtr.structures.tracks import Tracks
from ovtr.structures.vocabulary import Vocabulary
from ovtr.tracking.masks.propagation import MaskStage
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.session import TrackingSession
from ovtr.tracking.stages import build_stage_module
from ovtr.video.frames import Frame

CategoryIds = Mapping[str, int | None]  # by text prompt; None if the prompt is not reported


class Predictor:
    """Prompts a model with a test set's categories, and converts its tracks to records.

    Args:
        words: Whether to pass text prompts. The default is True if the model accepts them.
        only_words: Restrict a model with a fixed class list to the prompted classes.
        masks: Add each object's mask, with the module in the config's `inference.masks`.
    """

    def __init__(
        self,
        model: TrackingModel,
        dataset: VideoSet,
        words: bool | None = None,
        only_words: bool = False,
        masks: bool = False,
    ) -> None:
        model.require_weights()
        self.model, self.dataset = model, dataset
        self.segmenter = (
            build_stage_module("masks", model.inference, model.device) if masks else None
        )
        self.has_words = model.takes_words if words is None else words
        prompt_ids = _select_prompts(model, dataset)
        self.prompts = model.embed(Vocabulary(tuple(prompt_ids)) if self.has_words else None)
        self.category_ids = dict(prompt_ids)  # by the names that the model can report
        if self.prompts is not None and self.prompts.is_requested is not None:
            names, is_requested = self.prompts.names, self.prompts.is_requested
            self.category_ids |= _map_fixed_classes(names, prompt_ids, dataset.labels)
            if only_words:
                requested_names = tuple(
                    name for name, keep in zip(names, is_requested.tolist(), strict=True) if keep
                )
                embeddings = self.prompts.embeddings[is_requested]
                self.prompts = replace(
                    self.prompts, names=requested_names, embeddings=embeddings, is_requested=None
                )

    def __call__(
        self, video: int, on_frame: Callable[[Frame, Tracks], None] | None = None
    ) -> bytes:
        """Return the labeled frames' records as JSON lines. `on_frame` gets every frame."""
        labels, lines, encoder = self.dataset.labels, bytearray(), msgspec.json.Encoder()
        image_ids = labels.get_frame_ids(video)
        for frame, tracks in self._track_video(video, return_frames=on_frame is not None):
            if on_frame is not None and frame is not None:
                on_frame(frame, tracks)
            if tracks.frame in image_ids:
                records = self._build_records(
                    tracks, image_ids[tracks.frame], labels.videos[video].id
                )
                lines += encoder.encode_lines(records)
        return bytes(lines)

    def _track_video(
        self, video: int, return_frames: bool
    ) -> Iterator[tuple[Frame | None, Tracks]]:
        reader, name = self.dataset.frame_readers[video], self.dataset.labels.videos[video].name
        if not reader.frames:
            return
        source, is_sparse = FrameReaderSource(reader, name), reader.rate is not None
        info = VideoInfo(name, reader.fps, source.is_timed, is_sparse, source.length == 1)
        stages = [MaskStage(self.segmenter, info)] if self.segmenter else []
        session = TrackingSession(
            self.model, lambda: self.prompts, info, stages=stages, return_frames=return_frames
        )
        for frame, tracks in session.track_frames(source):
            yield frame, tracks
            if tracks.frame >= reader.frames[-1]:
                return

    def _build_records(self, tracks: Tracks, image_id: Id, video_id: Id) -> list[Record]:
        boxes = tracks.boxes.astype(np.float64)
        boxes[:, 2:] -= boxes[:, :2]
        columns = boxes.round(3), tracks.ids, tracks.scores.astype(np.float64).round(6)
        records = []
        for row, (box, track_id, score) in enumerate(
            zip(*(c.tolist() for c in columns), strict=True)
        ):
            fields = image_id, tuple(box), track_id, None, score, video_id
            mask = cast(Rle, tracks.rles[row]) if tracks.rles else None
            record = MaskRecord(*fields, segmentation=mask) if mask else Record(*fields)
            if self.has_words:
                record.category_id = self.category_ids.get(tracks.names[row])
            else:
                record.name = tracks.names[row]
                record.other_names = (tracks.other_names and tracks.other_names[row]) or None
            if record.category_id is not None or not self.has_words:
                records.append(record)
        return records


def _select_prompts(model: TrackingModel, dataset: VideoSet) -> CategoryIds:
    """Omit the LVIS v0.5 classes that a model with a fixed LVIS v1 table cannot report."""
    table, categories = get_embedding_table(model), dataset.labels.categories
    if table is None or table.encoder is not None or not uses_lvis_v05(categories):
        return dataset.words
    dropped_names = set(LVISV05Dataset.METAINFO["classes"]) - {
        *table.names,
        "baby",
    }  # v1's "person"
    dropped_ids = {category.id for category in categories if category.name in dropped_names}
    return {prompt: id_ for prompt, id_ in dataset.words.items() if id_ not in dropped_ids}


def _map_fixed_classes(
    names: tuple[str, ...], prompt_ids: CategoryIds, labels: Labels
) -> CategoryIds:
    """Return the category id for each of a model's fixed class `names` that has one."""
    names_by_id = {category.id: category.name for category in labels.categories}
    category_ids = {
        names[label]: id_
        for prompt, id_ in prompt_ids.items()
        if id_ is None or names_by_id[id_] not in names
        for label in find_classes([prompt], names)
    }
    return category_ids | {name: id_ for id_, name in names_by_id.items() if name in names}


@dataclass(frozen=True)
class VideoItem:
    """One video of a `VideoSet`. mmengine's stock loops pass it to the model's `test_step`."""

    dataset: VideoSet
    index: int

    def predict(self, model: TrackingModel) -> TrackDataSample:
        return build_track_sample(
            self.dataset, self.index, Predictor(model, self.dataset)(self.index)
        )
