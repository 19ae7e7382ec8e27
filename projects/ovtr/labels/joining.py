"""Joins results that name a video and a frame to the images of the labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ovtr.errors import InputError
from ovtr.labels.records import UNTRACKED_ID, MaskRecord, Record, Tabulator
from ovtr.labels.stored_tracks import LocatedRecord
from ovtr.labels.tables import Boxes, Labels


class FrameRecord(NamedTuple):
    frame: int  # from 0
    record: Record  # its `image_id` is set by `join_by_frame`
    location: str  # in its file, for error messages


def to_frame_records(records: Iterable[LocatedRecord], masks: bool) -> Iterator[FrameRecord]:
    """Convert the records of a track file to results, with their masks if `masks`."""
    for location, source in records:
        if source.frame < 0:
            raise InputError(f"{location} has frame {source.frame}; frames count from 0")
        x1, y1, x2, y2 = source.box
        record = (MaskRecord if masks else Record)(
            0, (x1, y1, x2 - x1, y2 - y1), UNTRACKED_ID if source.id is None else source.id,
            score=source.score, name=source.name, other_names=source.other_names,
        )  # fmt: skip
        if isinstance(record, MaskRecord):
            record.segmentation = source.mask
        yield FrameRecord(source.frame, record, location)


def join_by_frame(results: Mapping[int, Sequence[FrameRecord]], labels: Labels) -> Boxes:
    """Tabulate `results`, keyed by video index, without those on frames that `labels` omits."""
    records, locations, ground_truth = [], [], labels.ground_truth.sort_by_image()
    for video, video_results in results.items():
        image_ids = labels.get_frame_ids(video)
        _validate_numbering(video_results, ground_truth.select_images(labels.spans[video]), labels)
        for frame, record, location in video_results:
            if frame in image_ids:
                record.image_id, record.video_id = image_ids[frame], None
                records.append(record)
                locations.append(location)
    return Tabulator(records, labels, locations.__getitem__).build_table()


def _validate_numbering(
    results: Sequence[FrameRecord], ground_truth: Boxes, labels: Labels
) -> None:
    """Reject results that equal the labels' moving boxes one frame off, which no tracker does."""
    gt_frames = [labels.frame_indices[image] for image in ground_truth.images.tolist()]
    gt_boxes = set(zip(gt_frames, map(tuple, np.rint(ground_truth.xywh).tolist()), strict=True))
    moving_boxes = [
        (frame, box)
        for frame, box in gt_boxes
        if (frame - 1, box) not in gt_boxes and (frame + 1, box) not in gt_boxes
    ]
    rounded = np.rint([result.record.bbox or (0, 0, 0, 0) for result in results]).tolist()
    result_boxes = {(r.frame, tuple(box)) for r, box in zip(results, rounded, strict=True)}
    match_counts = {
        shift: sum((frame + shift, box) in result_boxes for frame, box in moving_boxes)
        for shift in (0, -1, 1)
    }
    shift = max(match_counts, key=match_counts.__getitem__)
    if shift and match_counts[shift] >= max(2, len(moving_boxes) / 2):
        raise InputError(
            f"{results[0].location} and the following repeat the boxes of {labels.path} one frame "
            f"{'late' if shift > 0 else 'early'}: one file counts frames from 0, the other from 1"
        )
