import json

import av
import cv2
import h5py
import numpy as np
import pytest

from ovtr.datasets.videos.published_pairs import PublishedPairs
from ovtr.datasets.videos.unlabeled_clips import UnlabelledClips
from ovtr.errors import InputError


def make_gray_image(index):
    return np.full((32, 48, 3), 4 * index, np.uint8)


def decode_indices(clip):
    return [round(image.mean() / 4) for image in clip["img"]]


def write_video(path, count):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, dict(g="10", crf="5"), width=48, height=32)
        for index in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(make_gray_image(index))))
        container.mux(stream.encode())


def test_clips_are_consecutive_frames_of_videos_and_image_sequences(tmp_path):
    (tmp_path / "a/frames").mkdir(parents=True)
    for index in range(12):
        cv2.imwrite(str(tmp_path / f"a/frames/{index}.png"), make_gray_image(index))
    write_video(tmp_path / "a/long.MP4", 55)
    (tmp_path / "notes.txt").write_text("stray")
    clips = [decode_indices(clip) for clip in UnlabelledClips(str(tmp_path))]
    assert clips == [list(range(12)), list(range(24)), list(range(24, 48))]
    assert decode_indices(UnlabelledClips(str(tmp_path), 3, 4)[3]) == [24, 27, 30, 33]


def test_directory_without_videos_raises(tmp_path):
    with pytest.raises(InputError, match="contains no video"):
        UnlabelledClips(str(tmp_path))


def test_published_pairs_come_from_one_video(tmp_path):
    files = {"train2017/a.jpg": 1, "train2017/a_v0.jpg": 1, "b.jpg": 2}
    content = dict(
        categories=[dict(id=3, name="dog")],
        videos=[dict(id=1, name="a"), dict(id=2, name="b")],
        images=[
            dict(id=n, video_id=video, frame_id=n % 2, file_name=name)
            for n, (name, video) in enumerate(files.items())
        ],
        annotations=[
            dict(id=n, image_id=n, category_id=3, instance_id=n // 2, bbox=[n, 2, 10, 10])
            for n in range(3)
        ],
    )
    (tmp_path / "pairs.json").write_text(json.dumps(content))
    with h5py.File(tmp_path / "pairs.h5", "w") as hdf5_file:
        for n, name in enumerate(files):
            jpeg = cv2.imencode(".jpg", make_gray_image(n))[1]
            hdf5_file[name.rpartition("/")[2]] = np.void(jpeg.tobytes()) if n else jpeg
    pairs = PublishedPairs(str(tmp_path / "pairs.json"), str(tmp_path / "pairs.h5"))
    np.random.seed(0)
    clips = [pairs[index] for index in [0, 1, 2] * 10]
    assert {tuple(decode_indices(clip)) for clip in clips} == {
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
        (2, 2),
    }
    for clip in clips:
        assert [boxes[0, 0] for boxes in clip["gt_bboxes"]] == decode_indices(clip)
        assert clip["gt_instances_ids"][0] == clip["gt_instances_ids"][1]
