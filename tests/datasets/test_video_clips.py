import json

import av
import numpy as np
import pytest
from PIL import Image

from ovtr.datasets.clips import split_clip
from ovtr.datasets.videos.video_clips import VideoClips
from ovtr.errors import InputError


def make_image(video, time):
    """Return an image whose brightness encodes `video` and `time`."""
    return np.full((32, 48, 3), 100 * video + 10 * time, np.uint8)


def write_videos(directory, as_frames):
    """Two videos of 8 frames, of which the even ones are labeled, in reverse order."""
    images, boxes = [], []
    for video in (0, 1):
        with av.open(str(directory / f"v{video}.mp4"), "w") as file:
            stream = file.add_stream("mpeg4", 10, width=48, height=32)
            frames = [av.VideoFrame.from_ndarray(make_image(video, t), "rgb24") for t in range(8)]
            file.mux([packet for frame in [*frames, None] for packet in stream.encode(frame)])
        for time in (6, 4, 2, 0):
            name = f"{video}-{time}.png"
            if as_frames:
                Image.fromarray(make_image(video, time)).save(directory / name)
            images.append(dict(id=name, video_id=video, frame_index=time, file_name=name))
            for track, category in ((7, 9), (8, 4)):
                box = dict(bbox=[time, video, 9, 9], track_id=track + video, category_id=category)
                boxes.append(dict(box, image_id=name))
    categories = [
        dict(id=4, name="yak", frequency="r"),
        dict(id=5, name="dog", frequency="f", merged=[dict(id=9)]),
    ]
    videos = [dict(id=video, name=f"v{video}") for video in (0, 1)]
    content = dict(videos=videos, images=images, annotations=boxes, categories=categories)
    (directory / "train.json").write_text(json.dumps(content))
    return directory / "train.json"


@pytest.mark.parametrize("as_frames", [True, False])
def test_a_clip_runs_forward_through_one_video(tmp_path, as_frames):
    np.random.seed(0)
    file = write_videos(tmp_path, as_frames)
    dataset = VideoClips(file, base_only=True, clip_length=3, serialize_data=False)
    assert (len(dataset), dataset.metainfo["image_counts"]) == (8, [0, 8])
    for index in range(8):
        frames = split_clip(dataset[index])
        times, videos = np.array([frame["gt_bboxes"][0, :2] for frame in frames]).T
        assert times.tolist() == [min(6, 2 * (index % 4 + step)) for step in range(3)]
        assert (videos == index // 4).all()
        brightness = [frame["img"].mean() for frame in frames]
        np.testing.assert_allclose(brightness, 100 * videos + 10 * times, atol=4)
        assert len({int(frame["gt_instances_ids"].item()) for frame in frames}) == 1
        assert [frame["gt_bboxes_labels"].tolist() for frame in frames] == [[1]] * 3


def test_frames_are_skipped_at_random(tmp_path):
    np.random.seed(0)
    dataset = VideoClips(write_videos(tmp_path, True), max_stride=2, serialize_data=False)
    assert {dataset[0]["gt_bboxes"][1][0, 0] for _ in range(20)} == {2, 4}


def test_missing_video_raises(tmp_path):
    with pytest.raises(InputError, match="v0 has no video file"):
        VideoClips(write_videos(tmp_path, True), image_root=tmp_path / "elsewhere")
