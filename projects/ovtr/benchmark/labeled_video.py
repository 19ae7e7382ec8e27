"""One labeled video, with the score that the quality benchmark gives to tracks of it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ovtr.datasets.videos.frame_readers import FrameReader
from ovtr.datasets.videos.labeled_videos import LabelledVideos
from ovtr.evaluation.hota import FrameBoxes, compute_hota
from ovtr.structures.boxes import compute_iou
from ovtr.structures.tracks import Tracks

MAX_UNMATCHED_IOU = 0.3  # up to this IoU, a box is away from a labeled object
CLASS_OFFSET = 1e5  # pixels by which each class's boxes are moved, so that two classes never match


@dataclass(frozen=True)
class LabeledVideo:
    name: str
    reader: FrameReader
    texts: tuple[str, ...]  # of its labeled categories
    absent_texts: tuple[str, ...]  # of the categories that it is known to lack
    non_exhaustive_labels: list[int]  # indices into `texts`
    # By frame index: [M] track ids, [M] indices into `texts` and [M, 4] corners.
    ground_truth: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]

    @property
    def group(self) -> str:
        """`many` with several labeled tracks, otherwise `one`."""
        track_ids = {i for ids, _, _ in self.ground_truth.values() for i in ids}
        return "many" if len(track_ids) > 1 else "one"

    def compute_hota(self, results: Iterable[Tracks]) -> float:
        """A box away from every label is false, unless its class is not exhaustively labeled."""
        frames = []
        for tracks in (tracks for tracks in results if tracks.frame in self.ground_truth):
            gt_ids, gt_labels, gt_boxes = self.ground_truth[tracks.frame]
            boxes = tracks.boxes.astype(float)
            labels = np.array([self.texts.index(name) for name in tracks.names], int)
            is_near = compute_iou(gt_boxes[:, None], boxes).max(0, initial=0) > MAX_UNMATCHED_IOU
            is_scored = is_near | ~np.isin(labels, self.non_exhaustive_labels)
            gt_boxes = gt_boxes + CLASS_OFFSET * gt_labels[:, None]
            boxes += CLASS_OFFSET * labels[:, None]
            frames.append(FrameBoxes(gt_ids, gt_boxes, tracks.ids[is_scored], boxes[is_scored]))
        return compute_hota([frames])["HOTA"]


def read_videos(directory: str | Path) -> Iterator[LabeledVideo]:
    """Yield the videos in `directory` that have labels."""
    dataset = LabelledVideos(str(directory))
    labels, texts = dataset.labels, {category: text for text, category in dataset.words.items()}
    for video, span, reader in zip(labels.videos, labels.spans, dataset.frame_readers, strict=True):
        video_boxes = labels.ground_truth.sort_by_image().select_images(span)
        categories = sorted(set(video_boxes.categories.tolist()), key=texts.__getitem__)
        ground_truth = {}
        for image in span:
            boxes = video_boxes.select_images(range(image, image + 1))
            indices = np.array([categories.index(category) for category in boxes.categories], int)
            ground_truth[labels.frame_indices[image]] = boxes.tracks, indices, boxes.corners
        non_exhaustive = set(video.not_exhaustive_category_ids or ())
        if categories:
            yield LabeledVideo(
                video.name,
                reader,
                tuple(texts[category] for category in categories),
                tuple(texts[c] for c in video.neg_category_ids or () if c in texts),
                [index for index, category in enumerate(categories) if category in non_exhaustive],
                ground_truth,
            )
