"""Public detections: score scales, sampled frames, and files of another video."""

import pytest
from label_files import write_json

from ovtr.errors import InputError
from ovtr.labels.detections import read_detections


def write_rows(path, scores=(0.9,), box="300,200,40,90"):
    return write_json(path, "".join(f"1,-1,{box},{score},-1,-1,-1\n" for score in scores))


def write_coco(path, **image_fields):
    images = [
        dict(id=frame, file_name=f"x_images/walk_{frame:06}.jpg", width=640, height=480)
        | {key: frame * factor for key, factor in image_fields.items()}
        for frame in (0, 5, 10)
    ]
    boxes = [dict(image_id=image["id"], category_id=1, bbox=[1, 2, 30, 40]) for image in images]
    categories = [dict(id=1, name="cat")]
    return write_json(path, dict(images=images, annotations=boxes, categories=categories))


def list_frames(detections, video):
    return [frame for frame in range(30) if len(detections.get_frame_detections(video, frame))]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.9, 0.2], [0.9, 0.2]),
        ([99, 89, 5], [0.99, 0.89, 0.05]),
        ([1000, 800], [1, 0.8]),
        ([1.0001, 0.89], [1, 0.89]),
        ([7] + [0.89] * 99, [1] + [0.89] * 99),
        ([1, 0], [1, 1]),
        ([-1, -1], [1, 1]),
        ([-1, 0.3], [1, 0.3]),
        ([-2, 0, 2], [0.1192, 0.5, 0.8808]),
    ],
)
def test_scores_become_probabilities(tmp_path, scores, expected):
    rows = read_detections(write_rows(tmp_path / "d.txt", scores)).get_frame_detections("a", 0)
    assert rows[:, 4] == pytest.approx(expected, abs=1e-4)


def test_sampled_coco_images_keep_their_frames(tmp_path):
    indexed = read_detections(write_coco(tmp_path / "a.json", frame_index=2))
    assert list_frames(indexed, "walk") == list_frames(indexed, "renamed") == [0, 10, 20]
    numbered = read_detections(write_coco(tmp_path / "b.json"))
    assert list_frames(numbered, "walk") == [0, 5, 10]
    assert list_frames(indexed, "x_images") == list_frames(numbered, "x_images") == [0, 1, 2]


def test_fractional_coordinates_are_rejected(tmp_path):
    with pytest.raises(InputError, match="fractions of the frame; expected pixels"):
        read_detections(write_rows(tmp_path / "d.txt", box="0.1,0.4,0.06,0.2"))


def test_detections_of_another_frame_size_are_rejected(tmp_path):
    detections = read_detections(write_rows(tmp_path / "d.txt"))
    detections.validate_frame_size("a", 640, 480)
    with pytest.raises(InputError, match="up to x=340, y=290, but a is 320 x 240"):
        detections.validate_frame_size("a", 320, 240)
    with pytest.raises(InputError, match="is for 640 x 480 pixels, but walk is 1280 x 960"):
        read_detections(write_coco(tmp_path / "a.json")).validate_frame_size("walk", 1280, 960)


def test_directory_with_one_file_serves_only_that_video(tmp_path):
    write_rows(tmp_path / "walk.txt")
    assert list_frames(read_detections(tmp_path), "walk") == [0]
    with pytest.raises(InputError, match='no videos named "other"'):
        list_frames(read_detections(tmp_path), "other")
