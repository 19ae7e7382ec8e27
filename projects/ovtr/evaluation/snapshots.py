"""Selects and encodes the frames with the worst errors, for the HTML report."""

import base64
import io
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ovtr.errors import InputError
from ovtr.evaluation.error_analysis import BoxErrors
from ovtr.labels.tables import Boxes

logger = logging.getLogger("ovtr")

MAX_VIDEO_SNAPSHOTS, MAX_SWITCH_SNAPSHOTS = 8, 6
MAX_IMAGE_SIDE = 800  # pixels


@dataclass(frozen=True)
class SnapshotBox:
    xywh: list[float]
    id: int | str
    name: str
    status: str  # see `BoxErrors`


@dataclass(frozen=True)
class Snapshot:
    video: str
    frame: int
    caption: str
    size: tuple[int, int]  # width and height of the original frame
    jpeg: str  # Base64
    gt: list[SnapshotBox]
    pred: list[SnapshotBox]


def build_snapshots(errors: BoxErrors, videos: Sequence[int], frame_root: Path) -> list[Snapshot]:
    """`videos` holds indices, the worst first. Those without frames in `frame_root` are skipped."""
    # Imported here, because importing `ovtr.datasets` loads PyTorch.
    from ovtr.datasets.videos.frame_readers import build_frame_reader

    labels, captions = errors.labels, _select_images(errors, videos)
    images_by_video: dict[int, dict[int, int]] = defaultdict(dict)  # inner keys: frame indices
    for image in captions:
        images_by_video[int(labels.video_of_image[image])][labels.frame_indices[image]] = image
    snapshots, read_errors = {}, []
    for video, images in images_by_video.items():
        try:
            for frame in build_frame_reader(frame_root, labels, video).read_selected_frames(images):
                image = images[frame.index]
                snapshots[image] = _build_snapshot(errors, image, captions[image], frame.rgb())
        except (InputError, OSError) as error:
            read_errors.append(error)
    if read_errors:
        logger.warning("the report omits frames; pass --frames DIR: %s", read_errors[0])
    return [snapshots[image] for image in captions if image in snapshots]


def _select_images(errors: BoxErrors, videos: Sequence[int]) -> dict[int, str]:
    """Return captions by image: each video's worst frame, and the longest tracks' first switch."""
    labels, gt, pred = errors.labels, errors.gt, errors.pred
    error_counts, captions = errors.count_errors_by_image(), dict[int, str]()
    for video in videos:
        image = max(labels.spans[video], key=error_counts.__getitem__)
        if error_counts[image] and len(captions) < MAX_VIDEO_SNAPSHOTS:
            captions[image] = f"the most errors in this video ({error_counts[image]})"
    tracks = labels.compute_track_indices(gt)
    lengths = np.bincount(tracks)
    first_switches = {tracks[switch.gt_row]: switch for switch in reversed(errors.switches)}
    for track in sorted(first_switches, key=lambda track: -lengths[track])[:MAX_SWITCH_SNAPSHOTS]:
        gt_row, previous_row, row = first_switches[track]
        captions.setdefault(
            int(gt.images[gt_row]),
            f"object {gt.get_track_id(gt_row)} switches from id {pred.get_track_id(previous_row)} "
            f"to {pred.get_track_id(row)}",
        )
    return captions


def _build_snapshot(errors: BoxErrors, image: int, caption: str, rgb: np.ndarray) -> Snapshot:
    def list_boxes(
        boxes: Boxes, get_name: Callable[[int], str], status: np.ndarray
    ) -> list[SnapshotBox]:
        entries = [
            SnapshotBox(
                boxes.xywh[row].round(1).tolist(),
                boxes.get_track_id(row),
                get_name(row),
                status[row],
            )
            for row in range(*np.searchsorted(boxes.images, [image, image + 1]))
        ]
        # Errors come last, so that they are drawn on top.
        return sorted(entries, key=lambda box: (box.status != "unscored", box.status != "correct"))

    thumbnail, buffer, labels = Image.fromarray(rgb), io.BytesIO(), errors.labels
    size = thumbnail.size
    thumbnail.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    thumbnail.save(buffer, "JPEG", quality=80)
    return Snapshot(
        video=labels.videos[labels.video_of_image[image]].name,
        frame=labels.frame_indices[image],
        caption=caption,
        size=size,
        jpeg=base64.b64encode(buffer.getvalue()).decode(),
        gt=list_boxes(errors.gt, errors.get_gt_name, errors.gt_status),
        pred=list_boxes(errors.pred, errors.get_pred_name, errors.pred_status),
    )
