"""Generate labeled HD videos of small objects, by pasting downscaled videos on a large canvas.

python tools/shrink_videos.py data/videos data/small TUD-Stadtmitte parkour
"""

import argparse
import json
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from ovtr.video.reading import open_source

WIDTH, HEIGHT, COPY_WIDTH, DURATION_SECONDS = 1920, 1080, 512, 5
COPY_ORIGINS = [(90, 70), (730, 330), (1330, 580)]


def write_video(source: Path, target: Path, fps: int, scale: float) -> None:
    with av.open(target, "w") as file:
        stream = file.add_stream("libx264", fps, dict(preset="veryfast", crf="18"))
        stream.cctx.width, stream.cctx.height, canvas = WIDTH, HEIGHT, None
        for frame in islice(open_source(source), DURATION_SECONDS * fps):
            thumbnail = cv2.resize(
                frame.rgb(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
            )
            if canvas is None:
                mean_colors = cv2.resize(thumbnail, (8, 5), interpolation=cv2.INTER_AREA)
                canvas = cv2.resize(mean_colors, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
            for x, y in COPY_ORIGINS:
                canvas[y : y + len(thumbnail), x : x + COPY_WIDTH] = thumbnail
            file.mux(stream.encode(av.VideoFrame.from_ndarray(canvas)))
        file.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="videos beside a TAO-format annotations.json")
    parser.add_argument("target", type=Path, help="the output directory")
    parser.add_argument("names", nargs="+", help="the names of the source videos")
    args = parser.parse_args()
    labels = json.loads((args.source / "annotations.json").read_text(encoding="utf-8"))
    output = dict(categories=labels["categories"], videos=[], images=[], annotations=[])
    args.target.mkdir(parents=True, exist_ok=True)
    size = dict(width=WIDTH, height=HEIGHT)
    for video in (video for video in labels["videos"] if video["name"] in args.names):
        name, fps, scale = f"small-{video['name']}", video["fps"], COPY_WIDTH / video["width"]
        write_video(args.source / f"{video['name']}.mp4", args.target / f"{name}.mp4", fps, scale)
        images = {
            image["id"]: dict(image, **size)
            for image in labels["images"]
            if image["video_id"] == video["id"] and image["frame_index"] < DURATION_SECONDS * fps
        }
        output["videos"].append(dict(video, name=name, length=len(images), **size))
        output["images"] += images.values()
        for box in (box for box in labels["annotations"] if box["image_id"] in images):
            for copy_index, origin in enumerate(COPY_ORIGINS):
                bbox = np.multiply(box["bbox"], scale) + (*origin, 0, 0)  # noqa: RUF005
                ids = {key: box[key] for key in ("image_id", "video_id", "category_id")}
                track = len(COPY_ORIGINS) * box["track_id"] + copy_index
                output["annotations"].append(dict(ids, track_id=track, bbox=bbox.tolist()))
    (args.target / "annotations.json").write_text(json.dumps(output), encoding="utf-8")


if __name__ == "__main__":
    main()
