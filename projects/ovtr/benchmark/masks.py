"""The quality and cost of masks, beside transformers' SAM 2 video model."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from ovtr.apis.tracker import Tracker
from ovtr.benchmark.tables import Table
from ovtr.checkpoints.hub import load_pretrained
from ovtr.datasets.videos.frame_readers import FrameReader, VideoFrameReader
from ovtr.datasets.videos.labeled_videos import LabelledVideos
from ovtr.errors import InputError
from ovtr.evaluation.masks import has_masks
from ovtr.evaluation.scoring import Scorer
from ovtr.labels.files import read_labels, read_results
from ovtr.labels.masks import Rle
from ovtr.labels.records import MaskRecord
from ovtr.models.sam2 import SAM2_TINY
from ovtr.structures.tracks import Tracks
from ovtr.video.reading import open_source
from ovtr.video.source import Source

CLIP_FRAMES = 7  # the video model takes seconds for each


def measure_masks(directory: str | Path, **options: Any) -> Iterator[tuple[str, Table]]:
    """Track each video of `directory` that has labeled masks, with its category names as texts."""
    dataset = LabelledVideos(str(directory))
    labels = read_labels(dataset.ann_file, masks=True)
    annotations = labels.ground_truth.sort_by_image()
    ground_truths = [annotations.select_images(span) for span in labels.spans]
    video_indices = [index for index, boxes in enumerate(ground_truths) if has_masks(boxes)]
    if not video_indices:
        raise InputError(f"{directory} has no labeled masks")
    box_tracker = Tracker(list(dataset.words), masks=False, **options)
    mask_tracker = Tracker(list(dataset.words), masks=True, model=box_tracker.model)
    rows, records, comparison = Table(), list[MaskRecord](), Table()
    for video_index in video_indices:
        reader, categories = (
            dataset.frame_readers[video_index],
            ground_truths[video_index].categories,
        )
        texts = [text for text, category in dataset.words.items() if category in categories]
        box_tracker.set_texts(texts)
        mask_tracker.set_texts(texts)
        if not comparison:
            images = [frame.rgb() for frame in itertools.islice(reader.read_frames(), CLIP_FRAMES)]
            comparison = _compare_with_video_model(mask_tracker, images, reader.fps)
        source = _open_video(reader)
        _, box_seconds = _measure_time(box_tracker.track(source))
        results, seconds = _measure_time(mask_tracker.track(source))
        records += _convert_to_records(dataset, video_index, results)
        row = {"video": labels.videos[video_index].name, "seconds without": box_seconds}
        rows.append(row | {"with masks": seconds, "ratio": seconds / box_seconds})
    with tempfile.TemporaryDirectory() as temporary_directory:
        (path := Path(temporary_directory, "tracks.json")).write_bytes(msgspec.json.encode(records))
        scores: Any = Scorer(masks=True).score(labels, read_results(path, labels, masks=True))
    for row in rows:
        row["mask IoU"] = scores["per_video"][row["video"]]["MaskIoU"]
    yield "Mask IoU, with a miss as 0, and processor seconds", rows
    yield f"Processor seconds for the first {CLIP_FRAMES} frames of {rows[0]['video']}", comparison


def _open_video(reader: FrameReader) -> Source:
    if isinstance(reader, VideoFrameReader):
        return open_source(reader.files[0])
    raise InputError(f"{reader.files[0].parent} contains image files; expected a video file")


def _compare_with_video_model(tracker: Tracker, frames: list[np.ndarray], fps: float) -> Table:
    """Time `tracker`, with detection, and `Sam2VideoModel`, prompted with its first boxes."""
    first_tracks, *_ = tracker.track(frames, fps)  # also the warm-up
    rows = [{"model": "ovtr, with masks", "seconds": _measure_time(tracker.track(frames, fps))[1]}]
    if len(first_tracks):
        assert tracker.model is not None
        seconds = time_video_model(frames, first_tracks, tracker.model.device)
        rows.append({"model": "Sam2VideoModel", "seconds": seconds})
    return [row | {"objects": len(first_tracks)} for row in rows]


def time_video_model(frames: list[np.ndarray], first_tracks: Tracks, device: torch.device) -> float:
    """Return the CPU seconds of propagation with transformers' defaults: 1024 x 1024, fp32."""
    from transformers import Sam2VideoModel, Sam2VideoProcessor

    model = load_pretrained(Sam2VideoModel, SAM2_TINY).to(device)
    processor = load_pretrained(Sam2VideoProcessor, SAM2_TINY)
    session = processor.init_video_session(video=frames, inference_device=device)
    processor.add_inputs_to_inference_session(
        session, 0, first_tracks.ids.tolist(), input_boxes=[first_tracks.boxes.tolist()]
    )
    outputs = model.propagate_in_video_iterator(session, start_frame_idx=0)
    return _measure_time(output.pred_masks.cpu() for output in outputs)[1]


def _convert_to_records(
    dataset: LabelledVideos, video_index: int, results: list[Tracks]
) -> Iterator[MaskRecord]:
    image_ids = dataset.labels.get_frame_ids(video_index)
    video_id = dataset.labels.videos[video_index].id
    for tracks in (tracks for tracks in results if tracks.frame in image_ids):
        columns = tracks.ids.tolist(), tracks.names, tracks.scores.tolist(), tracks.rles or []
        for track_id, name, score, rle in zip(*columns, strict=True):
            fields = image_ids[tracks.frame], None, track_id, dataset.words[name], score
            yield MaskRecord(*fields, video_id, segmentation=Rle(**rle))


def _measure_time[T](iterator: Iterator[T]) -> tuple[list[T], float]:
    start = time.process_time()
    return list(iterator), time.process_time() - start
