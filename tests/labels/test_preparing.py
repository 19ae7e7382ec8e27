import json

import numpy as np
import pytest
from label_files import write_json
from pycocotools import mask as coco

from ovtr.cli.main import main
from ovtr.labels.files import read_labels

V05 = [
    dict(id=805, name="baby", synset="person.n.01", merged=[dict(id=7)]),
    dict(id=7, name="toddler", synset="toddler.n.01"),
    dict(id=1, name="acorn", synset="acorn.n.01"),
    dict(id=793, name="dog", synset="dog.n.01", frequency="r"),
]
V1 = [
    dict(id=793, name="person", synset="person.n.01", frequency="f"),
    dict(id=378, name="dog", synset="dog.n.01", frequency="f"),
]


def run_prepare(source_format, source, *flags):
    output_path = source.parent / "new" / "out.json"
    assert main(["prepare", source_format, str(source), str(output_path), *map(str, flags)]) == 0
    return json.loads(output_path.read_text())


def list_boxes(content):
    frames = {image["id"]: image["frame_index"] for image in content["images"]}
    return [(frames[a["image_id"]], a["category_id"], a["bbox"]) for a in content["annotations"]]


def encode_square():
    mask = np.zeros((20, 30), np.uint8, order="F")
    mask[2:6, 10:15] = 1
    return coco.encode(mask)["counts"].decode()


def test_tao_moves_to_v1_by_synset(tmp_path):
    lists = dict(neg_category_ids=[1, 7, 793], not_exhaustive_category_ids=[805])
    records = [dict(video_id=3, category_id=id_) for id_ in (805, 7, 1, 793)]
    tao = dict(
        categories=V05,
        videos=[dict(id=3, name="val/BDD/x", **lists)],
        images=[dict(id=i, video_id=3, frame_index=60 - 30 * i) for i in range(2)],
        tracks=[dict(record, id=i) for i, record in enumerate(records)],
        annotations=[dict(o, image_id=0, track_id=i, bbox=[i] * 4) for i, o in enumerate(records)],
    )
    lvis = write_json(tmp_path / "lvis.json", dict(categories=V1, images=[]))
    content = run_prepare("tao", write_json(tmp_path / "validation.json", tao), "--lvis", lvis)
    assert list_boxes(content) == [(60, 793, [0] * 4), (60, 793, [1] * 4), (60, 378, [3] * 4)]
    assert [track["category_id"] for track in content["tracks"]] == [793, 793, 378]
    assert content["categories"] == V1
    assert [(image["id"], image["frame_id"]) for image in content["images"]] == [(1, 0), (0, 1)]
    assert [content["videos"][0][key] for key in lists] == [[378], [793]]


def test_real_category_lists_have_1151_common_synsets(tmp_path, shared):
    old = json.loads((shared / "data/vocab/tao_categories.json").read_text())
    tao = dict(
        categories=old,
        videos=[dict(id=1)],
        images=[dict(id=1, video_id=1, frame_index=0)],
        annotations=[
            dict(image_id=1, track_id=c["id"], category_id=c["id"], bbox=[1] * 4) for c in old
        ],
    )
    lvis = shared / "data/vocab/lvis_v1_categories.json"
    content = run_prepare("tao", write_json(tmp_path / "tao.json", tao), "--lvis", lvis)
    moved = {box["track_id"]: box["category_id"] for box in content["annotations"]}
    assert moved == {c["id"]: c["lvis_v1_id"] for c in old if c["lvis_v1_id"]}
    assert len(moved) == 1151


def test_burst(tmp_path):
    sequence = dict(
        dataset="AVA", seq_name="x", width=30, height=20, fps=30,
        all_image_paths=["a.jpg", "b.jpg", "c.jpg"], annotated_image_paths=["a.jpg", "c.jpg"],
        neg_category_ids=[], not_exhaustive_category_ids=[], track_category_ids={"1": 805},
        segmentations=[{}, {"1": dict(rle=encode_square())}],
    )  # fmt: skip
    burst = dict(split="test", categories=[dict(id=805, name="baby")], sequences=[sequence])
    lists = (
        "--lvis",
        write_json(tmp_path / "v1.json", V1),
        "--tao",
        write_json(tmp_path / "v05.json", V05),
    )
    content = run_prepare("burst", write_json(tmp_path / "all_classes.json", burst), *lists)
    assert list_boxes(content) == [(2, 793, [10, 2, 5, 4])]
    assert content["images"][1]["file_name"] == "test/AVA/x/c.jpg"


def test_lvvis_takes_boxes_from_every_mask_encoding(tmp_path):
    masks = [
        None,
        dict(size=[20, 30], counts=encode_square()),
        dict(size=[20, 30], counts=[22, 3, 575]),
        [[4, 4, 10, 4, 10, 9, 4, 9]],
        dict(size=[20, 30], counts=[600]),
    ]
    files = [f"val\\JPEGImages\\00007\\0000{i}.jpg" for i in range(5)]
    lvvis = dict(
        categories=[dict(id=5, name="yak", partition=3), dict(id=2, name="dog", partition=1)],
        videos=[dict(id=7, width=30, height=20, length=5, file_names=files)],
        annotations=[dict(id=0, video_id=7, category_id=5, segmentations=masks)],
    )
    content = run_prepare("lvvis", write_json(tmp_path / "val_instances.json", lvvis))
    assert list_boxes(content) == [
        (1, 5, [10, 2, 5, 4]),
        (2, 5, [1, 2, 1, 3]),
        (3, 5, [4, 4, 6, 5]),
    ]
    assert content["images"][0]["file_name"] == "00007/00000.jpg"
    assert [c.split for c in read_labels(tmp_path / "new/out.json").categories] == ["base", "novel"]


def test_kitti_keeps_the_second_half(tmp_path):
    row = "{} 0 {} 0 0 -1 10 20 40 80 1 1 1 1 1 1 1\n"
    rows = row.format(1, "Car") + row.format(2, "Car") + row.format(3, "Van")
    write_json(tmp_path / "kitti/training/label_02/0000.txt", rows)
    for frame in range(5):
        write_json(tmp_path / f"kitti/training/image_02/0000/{frame:06}.png", "")
    content = run_prepare("kitti", tmp_path / "kitti", "--half")
    assert list_boxes(content) == [(2, 1, [10, 20, 30, 60])]
    assert [image["frame_index"] for image in content["images"]] == [2, 3, 4]
    assert content["images"][0]["file_name"] == "training/image_02/0000/000002.png"
    assert read_labels(tmp_path / "new/out.json").ignored.names.tolist() == ["distractor"]


def test_a_missing_mot_frame_does_not_shift_the_others(tmp_path):
    write_json(tmp_path / "mot/walk/gt/gt.txt", "3,1,1,2,3,4,1,1,1\n")
    for frame in (1, 3):
        write_json(tmp_path / f"mot/walk/img1/{frame:06}.jpg", "")
    content = run_prepare("mot", tmp_path / "mot")
    assert [i["file_name"] for i in content["images"]] == [f"walk/img1/00000{n}.jpg" for n in "123"]
    assert list_boxes(content) == [(2, 1, [1, 2, 3, 4])]


def test_cvat_fills_between_key_frames_and_stops_outside(tmp_path):
    box = '<box frame="{}" xtl="{}" ytl="0" xbr="50" ybr="10" outside="{}"/>'
    track = box.format(1, 0, 0) + box.format(3, 20, 0) + box.format(4, 20, 1) + box.format(6, 5, 0)
    xml = f"""<annotations><meta><task><name>job</name><stop_frame>7</stop_frame><labels>
        <label><name>cat</name><attributes><attribute><name>pose</name></attribute></attributes>
        </label><label><name>dog</name></label></labels><source>my walk.mp4</source></task></meta>
        <track id="0" label="dog">{track}</track></annotations>"""
    content = run_prepare("cvat", write_json(tmp_path / "annotations.xml", xml))
    lefts = {1: 0, 2: 10, 3: 20, 6: 5}
    assert list_boxes(content) == [(frame, 2, [x, 0, 50 - x, 10]) for frame, x in lefts.items()]
    assert (content["videos"][0]["file_name"], len(content["images"])) == ("my walk.mp4", 8)


@pytest.mark.parametrize("source_format", ["lvvis", "cvat", "mot", "kitti"])
def test_the_wrong_file_gets_one_line_and_no_output(tmp_path, capsys, source_format):
    source = write_json(tmp_path / "other.json", dict(images=[]))
    assert main(["prepare", source_format, str(source), str(tmp_path / "out.json")]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "other.json" in message and not (tmp_path / "out.json").exists()


def test_only_an_earlier_conversion_is_replaced(tmp_path, capsys):
    source = write_json(tmp_path / "walk/gt/gt.txt", "1,1,1,2,3,4,1,1,1\n")
    labels = write_json(tmp_path / "labels.json", run_prepare("mot", source))
    assert run_prepare("mot", source) == json.loads(labels.read_text())
    for output in (labels, source):
        content = output.read_bytes()
        assert main(["prepare", "mot", str(tmp_path / "walk"), str(output)]) == 1
        assert "did not write" in capsys.readouterr().err and output.read_bytes() == content
