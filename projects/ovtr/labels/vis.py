"""LV-VIS and BURST, whose objects are masks. Each mask gets its tight bounding box."""

from itertools import zip_longest
from pathlib import Path
from typing import Any

from ovtr.labels.builder import Json, TaoBuilder
from ovtr.labels.masks import Rle, compute_tight_box, to_rle

LVVIS_NOVEL_PARTITIONS = (2, 3)


def convert_lvvis(content: Json) -> Json:
    """Convert YouTube-VIS's format to TAO's. The category ids stay LV-VIS's, not LVIS's."""
    builder = TaoBuilder(
        [
            dict(
                category,
                frequency="r" if category.get("partition") in LVVIS_NOVEL_PARTITIONS else "f",
            )
            for category in content["categories"]
        ]
    )
    tracks: dict[Any, list[Json]] = {video["id"]: [] for video in content["videos"]}
    for track in content.get("annotations") or []:
        tracks[track["video_id"]].append(track)
    for video in content["videos"]:
        files = ["/".join(name.replace("\\", "/").split("/")[-2:]) for name in video["file_names"]]
        name = str(Path(files[0]).parent) if files else str(video["id"])
        builder.add_video(
            name, dict(enumerate(files)), width=video["width"], height=video["height"]
        )
        for track in tracks[video["id"]]:
            shapes = zip_longest(track.get("bboxes") or [], track.get("segmentations") or [])
            for frame, (stated_box, segmentation) in enumerate(shapes):
                mask = to_rle(segmentation, video["height"], video["width"])
                box, location = stated_box or compute_tight_box(mask), f"annotation {track['id']}"
                if box[2] and box[3]:
                    builder.add_box(frame, track["id"], track["category_id"], box, location, mask)
    return builder.content


def convert_burst(content: Json) -> Json:
    """Convert BURST's labels for TAO's frames to TAO's format, with LVIS v0.5 ids."""
    builder = TaoBuilder(content["categories"])
    for video in content["sequences"]:
        name = f"{content['split']}/{video['dataset']}/{video['seq_name']}"
        indices = {path: index for index, path in enumerate(video["all_image_paths"])}
        frames = {indices[path]: f"{name}/{path}" for path in video["annotated_image_paths"]}
        video_keys = ("width", "height", "fps", "neg_category_ids", "not_exhaustive_category_ids")
        builder.add_video(name, dict(frames), **{key: video[key] for key in video_keys})
        for frame, masks in zip(frames, video["segmentations"], strict=True):
            for track, encoded in masks.items():
                size = [video["height"], video["width"]]
                mask = to_rle(Rle(size=size, counts=encoded["rle"]), *size)
                if any(box := compute_tight_box(mask)):
                    builder.add_box(
                        frame, track, video["track_category_ids"][track], box, name, mask
                    )
    return builder.content
