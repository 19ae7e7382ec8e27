"""Measure HOTA and CPU time with and without re-identification. See docs/reid.md.

Each video with several labeled tracks is tracked once, and the stage then runs on those tracks.
The `cut` rows drop the middle fifth of the frames and give every track after it a new id, as the
tracker does at a cut. Times exclude loading the models; the stage's include decoding the video.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ovtr import Tracker
from ovtr.benchmark.labeled_video import LabeledVideo, read_videos
from ovtr.benchmark.tables import format_markdown_table
from ovtr.cli.options import add_cfg_options
from ovtr.structures.tracks import Tracks
from ovtr.tracking.reid.stage import VideoReIdentifier
from ovtr.tracking.sampling import VideoInfo
from ovtr.tracking.stages import build_stage_module
from ovtr.video.reading import open_source


def cut_tracks(results: list[Tracks]) -> dict[int, Tracks]:
    """Return the tracks of the first and the last 40% of the frames, by frame index."""
    start, stop = int(0.4 * len(results)), int(0.6 * len(results))
    id_offset = 1 + max(int(tracks.ids.max(initial=0)) for tracks in results)
    time_offset = results[stop].time - results[start].time
    later = [replace(t, ids=t.ids + id_offset, time=t.time - time_offset) for t in results[stop:]]
    return {tracks.frame: tracks for tracks in results[:start] + later}


def run_stage(
    stage: VideoReIdentifier, video: LabeledVideo, results: dict[int, Tracks]
) -> Iterator[Tracks]:
    for frame in video.reader.read_frames():
        if frame.index in results:
            yield from (tracks for _, tracks in stage.push_frame(frame, results[frame.index]))
    yield from (tracks for _, tracks in stage.flush_frames())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", help="labeled videos in TAO's format")
    parser.add_argument("--max-objects", type=int, metavar="N", help="as in ovtr track")
    add_cfg_options(parser)
    args = parser.parse_args()
    tracker = Tracker("person", reid=False, cfg_options=args.cfg_options)
    assert tracker.model is not None
    module = build_stage_module("reid", tracker.inference, tracker.model.device)
    tables: dict[str, list[dict]] = {"full": [], "cut": []}
    for video in (v for path in args.directories for v in read_videos(path) if v.group == "many"):
        tracker.set_texts(video.texts)
        start = time.process_time()
        results = list(tracker.track(open_source(video.reader.files[0], video.reader.fps)))
        tracking_seconds = time.process_time() - start
        inputs = {"full": {t.frame: t for t in results}, "cut": cut_tracks(results)}
        for variant, tracks in inputs.items():
            row = {"video": video.name, "off": video.compute_hota(tracks.values())}
            for mode, is_causal in ("causal", True), ("file", False):
                stage = module.start_video(VideoInfo(is_causal=is_causal), args.max_objects)
                start = time.process_time()
                outputs = list(run_stage(stage, video, tracks))
                stage_seconds = time.process_time() - start
                row[mode] = video.compute_hota(outputs)
            if variant == "full":
                row |= {"tracking, s": tracking_seconds, "re-identification, s": stage_seconds}
            tables[variant].append(row)
    for variant, rows in tables.items():
        means = {key: np.mean([row[key] for row in rows]) for key in list(rows[0])[1:]}
        table = format_markdown_table([*rows, {"video": "mean", **means}])
        print(f"HOTA, {variant}\n\n{table}\n")


if __name__ == "__main__":
    main()
