"""Compare the line counts of a tracker's results with those of labels. See docs/counting.md.

Every video with several labelled tracks gets six lines from edge to edge: at a quarter, a half
and three quarters of its width, and of its height.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from ovtr.analytics.analysis import CountSettings, analyze_tracks
from ovtr.analytics.regions import Region
from ovtr.benchmark.tables import format_markdown_table
from ovtr.labels.files import read_labels
from ovtr.labels.track_files import read_tracks
from ovtr.labels.track_table import TrackTable

RATIOS = (0.25, 0.5, 0.75)


def count_crossings(table: TrackTable, frame_size: tuple[int, int]) -> np.ndarray:
    """Return each line's `in` and `out` as [6, 2]."""
    ends = [[(r, 0), (r, 1)] for r in RATIOS] + [[(0, r), (1, r)] for r in RATIOS]
    lines = [Region(str(points), np.multiply(points, frame_size)) for points in ends]
    analysis = analyze_tracks(replace(table, frame_size=frame_size), CountSettings(lines))
    types = [[event.type for event in events] for events in analysis.events.values()]
    return np.array([(line_types.count("in"), line_types.count("out")) for line_types in types])


def build_row(title: str, counts: list[np.ndarray]) -> dict[str, object]:
    """`counts` are [2, 6, 2], labelled and tracked. In `errors`, differences cannot cancel out."""
    expected, actual = np.stack(counts, 1)
    bias = f"{actual.sum() / expected.sum() - 1:+.1%}" if expected.any() else ""
    row = {"video": title, "labelled": expected.sum(), "counted": actual.sum()}
    return row | {"bias": bias, "errors": abs(actual - expected).sum()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks", type=Path, help="a directory with NAME.jsonl for each video")
    parser.add_argument("labels", type=Path, nargs="+", help="TAO files, or their directories")
    parser.add_argument("--videos", nargs="+", metavar="NAME", help="default: all")
    args = parser.parse_args()

    counts, exhaustive_counts = {}, []
    for path in args.labels:
        for video in read_labels(path).videos:
            if args.videos and video.name not in args.videos:
                continue
            ground_truth = read_tracks(path, sequence=video.name)
            if len(ground_truth.ids) > 1:
                tables = ground_truth, read_tracks(args.tracks / f"{video.name}.jsonl")
                size = video.width, video.height
                counts[video.name] = np.stack([count_crossings(table, size) for table in tables])
                if not video.not_exhaustive_category_ids:
                    exhaustive_counts.append(counts[video.name])
    rows = [build_row(name, [video_counts]) for name, video_counts in counts.items()]
    rows.append(build_row(f"all {len(counts)}", list(counts.values())))
    if exhaustive_counts:
        title = f"the {len(exhaustive_counts)} with every object labelled"
        rows.append(build_row(title, exhaustive_counts))
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main()
