"""Measure how many labeled people `ovtr render --blur` hides, with the default model's tracks.

    python tools/measure_blur.py LABELS.json ...

Each file is in TAO format, with NAME.mp4 beside it for each video.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from ovtr import Tracker
from ovtr.video.reading import open_source
from ovtr.visualization.blur import BlurAnnotator

MIN_COVERAGE = 0.9  # of a labeled box's area, for it to count as hidden


def read_person_boxes(path: Path) -> dict[str, dict[int, list[list[float]]]]:
    """Return x, y, width, height boxes by video name and frame index."""
    labels = json.loads(path.read_text())
    person_ids = {entry["id"] for entry in labels["categories"] if entry["name"] == "person"}
    video_names = {video["id"]: video["name"] for video in labels["videos"]}
    images = {image["id"]: image for image in labels["images"]}
    boxes: dict[str, dict[int, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for annotation in labels["annotations"]:
        if annotation["category_id"] in person_ids:
            image = images[annotation["image_id"]]
            boxes[video_names[image["video_id"]]][image["frame_index"]].append(annotation["bbox"])
    return boxes


def count_hidden_boxes(
    tracker: Tracker, video: Path, gt_boxes: dict[int, list[list[float]]]
) -> tuple[int, int]:
    """Return the number of `gt_boxes` that are hidden, and their total."""
    source = open_source(video)
    results = list(tracker.track(source))
    annotator = BlurAnnotator(
        np.concatenate([np.full(len(tracks), tracks.frame) for tracks in results]),
        np.concatenate([tracks.ids for tracks in results]),
        np.concatenate([tracks.boxes for tracks in results]),
        float(source.fps),
    )
    coverages = []
    for frame_index, boxes in gt_boxes.items():
        is_blurred = np.zeros(source.size[::-1], bool)
        for x1, y1, x2, y2 in annotator.get_regions(frame_index).clip(0).astype(int).tolist():
            is_blurred[y1:y2, x1:x2] = True
        for x, y, width, height in np.array(boxes).clip(0).astype(int).tolist():
            if (region := is_blurred[y : y + height, x : x + width]).size:
                coverages.append(region.mean())
    return sum(coverage >= MIN_COVERAGE for coverage in coverages), len(coverages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, nargs="+")
    tracker, counts = Tracker("person"), dict[str, tuple[int, int]]()
    for path in parser.parse_args().labels:
        for name, gt_boxes in read_person_boxes(path).items():
            counts[name] = count_hidden_boxes(tracker, path.with_name(f"{name}.mp4"), gt_boxes)
    counts["all"] = tuple(np.sum(list(counts.values()), axis=0))
    for name, (hidden_count, box_count) in counts.items():
        print(f"{name:20} {hidden_count:5} of {box_count:5} {hidden_count / box_count:7.1%}")


if __name__ == "__main__":
    main()
