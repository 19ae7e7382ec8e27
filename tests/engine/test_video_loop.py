import json
import os
import pickle
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import av
import numpy as np
import pytest
import squares
import torch
from label_files import score_files, write_json
from mmdet.registry import MODELS
from ovtr_goldens import load_golden_frames, write_standin_files
from PIL import Image

from ovtr.apis.testing import load_test_config, run_test
from ovtr.cli.main import main
from ovtr.engine.video_sampler import partition_videos
from ovtr.labels.builder import TaoBuilder, from_corners
from ovtr.models.masks.propagation import MaskPropagation
from ovtr.models.text.class_names import get_lvis_classes
from ovtr.structures.vocabulary import clean_name
from ovtr.tracking.masks.windows import normalize_to_window
from ovtr.tracking.shots import Shot

TOOLS = Path(__file__).parents[2] / "tools"
# The model gives its first word to the red square, and its second to the green one.
CATEGORIES = [dict(id=9, name="Green_Box"), dict(id=4, name="car_(automobile)")]


@pytest.fixture
def data_root(tmp_path):
    """A labeled video file, frames that start late, a video with no box and one with no frame."""
    root, builder = tmp_path / "mis vídeos", TaoBuilder(CATEGORIES)
    (root / "val/BDD").mkdir(parents=True)
    squares.write_clip(root / "clip.mp4", [squares.draw_scene(i, green=i > 3) for i in range(14)])
    late = {index: f"val/BDD/{index}.png" for index in (30, 40, 50)}
    for index, name in late.items():
        Image.fromarray(squares.draw_scene(index)).save(root / name)
    for name, listed in [("clip", dict.fromkeys(range(2, 12))), ("late", late)]:
        builder.add_video(name, listed, width=160, height=96)
        for index in listed:
            builder.add_box(index, 0, 4, from_corners(*squares.get_red_box(index)), "")
            if 3 < index < 12:
                builder.add_box(index, 1, 9, [100, 66, 20, 20], "")
    Image.new("RGB", squares.SIZE).save(root / "black.png")
    builder.add_video("empty", {0: "black.png"})
    builder.add_video("no frames", {})
    write_json(root / "annotations.json", builder.content)
    squares.write_config(root)
    return root


def build_arguments(data_root, *options, work="work"):
    config = str(data_root / "squares_config.py")
    flags = ["--data", "videos", "--work-dir", str(data_root.parent / work)]
    return [config, *flags, "--cfg-options", f"videos={data_root}", *options]


def run_test_command(data_root, *options):
    assert main(["test", *build_arguments(data_root, *options)]) == 0
    return json.loads((data_root.parent / "work/results.json").read_text())


@pytest.fixture
def tracked_times(monkeypatch):
    """The time of each frame that the model has tracked."""
    times, step = [], squares.SquareTracker.step

    def record_call(self, encoded, prompts, state):
        times.append(state.time)
        return step(self, encoded, prompts, state)

    monkeypatch.setattr(squares.SquareTracker, "step", record_call)
    return times


def test_results_equal_track_and_eval_commands(data_root, tracked_times):
    results = run_test_command(
        data_root, "--out", str(data_root / "dump.pkl"), "--show-dir", str(data_root / "drawn")
    )
    assert tracked_times == pytest.approx([*np.arange(12) / 25, 1, 4 / 3, 5 / 3, 0])
    assert pickle.loads((data_root / "dump.pkl").read_bytes())[0]["track_id"] == 0
    assert [r["track_id"] for r in results if r["video_id"] == 2] == [0, 0, 0]
    scores = json.loads((data_root.parent / "work/results.scores.json").read_text())
    rescored = score_files(
        data_root, data_root.parent / "work/results.json", metrics=["TETA", "HOTA"]
    )
    assert scores == rescored and min(scores["all"]["TETA"], scores["all"]["HOTA"]) > 95
    drawn = np.asarray(Image.open(data_root / "drawn/late/000040.jpg"), int)
    assert np.abs(drawn - squares.draw_scene(40))[30:50, 90:92].mean() > 40  # the box's left side
    gray = Image.open(data_root / "drawn/clip/000004.jpg").convert("L")
    assert np.asarray(gray)[66, 105:115].min() > 200  # the top edge of the ground-truth box

    flags = ["--texts", "car, green box", "--config", str(data_root / "squares_config.py")]
    assert (
        main(["track", str(data_root / "clip.mp4"), *flags, "--tracks", str(data_root / "t.jsonl")])
        == 0
    )
    ids = {"car": 4, "green box": 9}
    assert [
        (r["image_id"] + 1, r["track_id"], r["category_id"], r["bbox"], r["score"])
        for r in results
        if r["video_id"] == 1
    ] == [
        (r["frame"], r["id"], ids[r["name"]], from_corners(*r["box"]), r["score"])
        for r in squares.read_lines(data_root / "t.jsonl")
        if 2 <= r["frame"] < 12
    ]


def test_track_exports_can_be_scored(data_root):
    flags = ["--texts", "auto, green box", "--config", str(data_root / "squares_config.py")]
    squares.write_clip(data_root / "empty.mp4", [np.zeros((96, 160, 3), np.uint8)])
    for clip in ("clip.mp4", "empty.mp4"):
        out = str(data_root / "out" / clip.replace("mp4", "json"))
        assert main(["track", str(data_root / clip), *flags, "--tracks", out]) == 0
    scores = score_files(data_root, data_root / "out", text_encoder=None)["per_class"]
    assert scores["Green_Box"]["TETA"] > 95
    assert scores["car_(automobile)"]["LocRe"] == pytest.approx(100 * 10 / 13, abs=4)


def test_an_interrupted_run_resumes(data_root, tracked_times, monkeypatch):
    def stop_second_video(self, images, prompts):
        if len(tracked_times) == 13:
            raise KeyboardInterrupt
        return encode(self, images, prompts)

    encode = squares.SquareTracker.encode
    with monkeypatch.context() as patch:
        patch.setattr(squares.SquareTracker, "encode", stop_second_video)
        assert main(["test", *build_arguments(data_root)]) == 130
    tracked_times.clear()
    resumed = run_test_command(data_root, "--resume")
    assert len(tracked_times) == 4
    assert resumed == run_test_command(data_root) and len(tracked_times) == 4 + 16


def test_input_change_invalidates_saved_tracks(data_root, tracked_times):
    def count_tracked_frames(*options):
        tracked_times.clear()
        run_test_command(data_root, *options, "--resume")
        return len(tracked_times)

    assert [count_tracked_frames(), count_tracked_frames("test_evaluator.vote=True")] == [16, 0]
    Image.fromarray(squares.draw_scene(41)).save(data_root / "val/BDD/40.png")
    assert count_tracked_frames() == 3
    assert count_tracked_frames("test_dataloader.dataset.extra_words=[sky]") == 16
    assert count_tracked_frames("model.data_preprocessor.size=96") == 16
    assert count_tracked_frames("--score-thr", "0.1") == 16


def test_weight_change_invalidates_saved_tracks(data_root, tracked_times):
    for value, expected_count in [(1, 16), (1, 16), (2, 32)]:
        torch.save(dict(surplus=torch.tensor(value)), data_root / "weights.pth")
        run_test_command(data_root, "--checkpoint", str(data_root / "weights.pth"), "--resume")
        assert len(tracked_times) == expected_count


CUSTOM_MODULE = """
import custom_helper, squares
from mmdet.registry import HOOKS, METRICS, MODELS
from mmengine.hooks import Hook
from ovtr.evaluation.metric import TrackingMetric

@MODELS.register_module(force=True)
class CustomTracker(squares.SquareTracker): pass

@METRICS.register_module(force=True)
class CustomMetric(TrackingMetric): pass

@HOOKS.register_module(force=True)
class CustomHook(Hook):
    def after_test(self, runner):
        print("my hook ran")
"""
CUSTOM_CONFIG = """
custom_imports = dict(imports=["custom_components"])
custom_hooks = [dict(type="CustomHook")]
model["type"] = "CustomTracker"
"""


@pytest.fixture
def custom_modules(data_root):
    write_json(data_root / "custom_components.py", CUSTOM_MODULE)
    write_json(data_root / "custom_helper.py", "")
    write_json(data_root / "squares_config.py", squares.CONFIG + CUSTOM_CONFIG)
    yield
    del sys.modules["custom_components"], sys.modules["custom_helper"]


def test_custom_module_edit_invalidates_saved_tracks(
    data_root, custom_modules, tracked_times, capsys
):
    for edited, expected_count in [
        (None, 16),
        (None, 16),
        ("custom_components", 32),
        ("custom_helper", 48),
    ]:
        if edited:
            write_json(
                data_root / f"{edited}.py", (data_root / f"{edited}.py").read_text() + "# edited"
            )
        run_test_command(data_root, "--resume")
        assert len(tracked_times) == expected_count
    assert capsys.readouterr().out.count("Reused the saved tracks of 4 of 4 videos") == 1


def test_custom_hook_and_metric_subclass_are_used(data_root, custom_modules, capsys):
    results = run_test_command(
        data_root, "test_evaluator.type=CustomMetric", "--out", str(data_root / "out.json")
    )
    assert json.loads((data_root / "out.json").read_text()) == results
    assert "my hook ran" in capsys.readouterr().out


@MODELS.register_module(force=True)
class BoxMasks(MaskPropagation):
    """A segmenter that fills each box."""

    def __init__(self):
        super().__init__(rate=1000)

    def segment(self, rgb, boxes, windows):
        logits = np.full((len(boxes), 64, 64), -8, np.float32)
        corners = np.rint(64 * normalize_to_window(boxes, windows).clip(0, 1)).astype(int)
        for mask, (x1, y1, x2, y2) in zip(logits, corners, strict=True):
            mask[y1:y2, x1:x2] = 8
        return list(logits)


def test_masks_option_generates_and_scores_masks(data_root):
    content = json.loads((data_root / "annotations.json").read_text())
    for box in content["annotations"]:
        x, y, w, h = box["bbox"]
        box["segmentation"] = [[x, y, x + w, y, x, y + h * 1.0, x, y]]  # half of the box
    write_json(data_root / "annotations.json", content)
    results = run_test_command(data_root, "inference.masks.type=BoxMasks", "--masks")
    assert {tuple(record["segmentation"]["size"]) for record in results} == {(96, 160)}
    scores = json.loads((data_root.parent / "work/results.scores.json").read_text())
    assert 30 < scores["all"]["HOTA"] < 70


def test_decode_error_stops_run(data_root, capsys):
    clip = squares.write_clip(data_root / "clip.mp4", 20, options=dict(g="1"))
    with av.open(clip) as container:
        packet = list(container.demux())[5]
    with clip.open("rb+") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    assert main(["test", *build_arguments(data_root)]) == 1
    assert "clip.mp4 is corrupt near frame" in capsys.readouterr().err
    assert not list(data_root.parent.glob("work/saved_videos/*"))


def test_two_ranks_equal_one_rank(data_root):
    results = run_test_command(data_root)
    with socket.create_server(("127.0.0.1", 0)) as server:
        env = dict(PORT=str(server.getsockname()[1]), PYTHONPATH=os.pathsep.join(sys.path))
    config, *flags = build_arguments(data_root, work="two")
    command = [TOOLS / "dist_test.sh", config, "2", *flags]
    subprocess.run(command, env=dict(os.environ, PYTHON=sys.executable, **env), check=True)
    assert json.loads((data_root.parent / "two/results.json").read_text()) == results


def test_partition_balances_frame_counts():
    assert partition_videos([5, 100, 5, 0, 80], 2) == [[1], [0, 2, 3, 4]]
    assert partition_videos([7], 3) == [[0], [], []]


def test_missing_frames_are_reported_at_startup(data_root, tracked_times, capsys):
    squares.write_clip(data_root / "clip.mp4", 11)
    (data_root / "val/BDD/50.png").unlink()
    (data_root / "black.png").unlink()
    assert main(["test", *build_arguments(data_root)]) == 1 and not tracked_times
    (message,) = capsys.readouterr().err.splitlines()
    assert "3 of 4 videos" in message and "has 11 frames, but frame_index 11" in message
    assert "late lacks 1 frames" in message and "empty has no video file" in message


def test_resized_video_is_rejected(data_root, capsys):
    squares.write_clip(data_root / "clip.mp4", [squares.draw_scene(0, (320, 192))] * 12)
    assert main(["test", *build_arguments(data_root)]) == 1
    assert "320 x 192 pixels, but its labels are for 160 x 96" in capsys.readouterr().err


def test_per_source_thresholds_apply_to_matching_videos(data_root):
    results = run_test_command(data_root, "test_cfg.per_source.clip.score_thr=0.9")
    assert {record["video_id"] for record in results} == {2}
    results = run_test_command(data_root, "test_cfg.per_source.BDD.score_thr=0.9")
    assert {record["video_id"] for record in results} == {1}
    assert main(["test", *build_arguments(data_root, "test_cfg.per_source.BDD.typo=0.9")]) == 1


def test_format_only_writes_text_for_unlabeled_videos(data_root):
    content = json.loads((data_root / "annotations.json").read_text())
    write_json(data_root / "unlabeled.json", dict(content, annotations=[]))
    options = "test_dataloader.dataset.ann_file=unlabeled.json", "test_evaluator.text_format=mot"
    run_test_command(data_root, *options, "--format-only")
    work = data_root.parent / "work"
    assert not (work / "results.scores.json").exists()
    assert score_files(data_root, work / "results") == score_files(data_root, work / "results.json")


@MODELS.register_module(force=True)
class SquareNamer(squares.SquareTracker):
    takes_words = False

    def embed(self, vocabulary):
        assert vocabulary is None

    def encode(self, images, prompts):
        return super().encode(images, None)

    def step(self, encoded, prompts, state):
        names = ("green box" if state.frame == 2 else "Car", "green box")
        return super().step(encoded, squares.Prompts(names, None), state)


def test_generated_names_are_stored_and_optionally_voted(data_root):
    options = {"videos": str(data_root), "model.type": "SquareNamer"}
    cfg, work = (
        load_test_config(data_root / "squares_config.py", "videos", options),
        data_root / "w",
    )
    assert 50 < run_test(cfg, work_dir=work)["track/mgReA"] < 90
    first = json.loads((work / "results.json").read_text())[0]
    assert first["name"] == "green box" and "category_id" not in first
    cfg.test_evaluator.vote = True
    assert run_test(cfg, work_dir=work)["track/mgReA"] == 100
    assert score_files(data_root, work / "results.json")["all"]["mgReA"] == 100
    voted = json.loads((work / "results.json").read_text())
    assert {(r["video_id"], r["track_id"]) for r in voted} == {(1, 0), (1, 1), (2, 2)}
    assert json.loads((work / "results.before_vote.json").read_text())[0] == first


def test_frames_are_released(data_root, monkeypatch):
    references, counts, encode = [], [], Shot.encode_frames

    def record_call(self, frames, *args):
        references.extend(weakref.ref(frame.rgb) for frame in frames)
        counts.append(sum(frame() is not None for frame in references))
        return encode(self, frames, *args)

    monkeypatch.setattr(Shot, "encode_frames", record_call)
    run_test_command(data_root)
    assert len(counts) == 16 and max(counts) <= 3


def run_paper_model(config, root, *options):
    checkpoint, embeddings, _ = map(str, write_standin_files())
    flags = ["--text-embeddings", embeddings, "--work-dir", str(root / "work"), "--cfg-options"]
    options = [f"videos={root}", "model.data_preprocessor.size=None", *options]
    assert main(["test", config, checkpoint, *flags, *options]) == 0
    return json.loads((root / "work/results.json").read_text())


def test_paper_model_on_tao(tmp_path):
    builder = TaoBuilder(
        [dict(id=5000 - i, name=name) for i, name in enumerate(get_lvis_classes())]
    )
    (tmp_path / "frames/val/HACS/x").mkdir(parents=True)
    Image.fromarray(load_golden_frames()[0]).save(tmp_path / "frames/val/HACS/x/0.png")
    builder.add_video("val/HACS/x", {0: "val/HACS/x/0.png"})
    builder.add_box(0, 0, 5000, [0, 0, 9, 9], "")
    write_json(tmp_path / "annotations/validation_ours_v1.json", builder.content)
    results = run_paper_model("tao/ovtr_r50_tao_val", tmp_path)
    assert 0.17 < min(record["score"] for record in results) < 0.2  # HACS has a lower threshold
    flags = ["--config", "ovtr_r50_lvis", "--size", "original", "--score-thr", "0.17"]
    flags += [
        "--checkpoint",
        str(write_standin_files()[0]),
        "--text-embeddings",
        str(write_standin_files()[1]),
    ]
    out = tmp_path / "t.jsonl"
    assert main(["track", str(tmp_path / "frames/val/HACS/x"), *flags, "--tracks", str(out)]) == 0
    assert [clean_name(get_lvis_classes()[5000 - record["category_id"]]) for record in results] == [
        clean_name(record["name"]) for record in squares.read_lines(out)
    ]


def test_paper_model_on_kitti(tmp_path):
    write_json(
        tmp_path / "training/label_02/0000.txt", "1 0 Car 0 0 -1 10 20 40 80 1 1 1 1 1 1 1\n"
    )
    (tmp_path / "training/image_02/0000").mkdir(parents=True)
    for index in range(2):
        Image.fromarray(load_golden_frames()[index]).save(
            tmp_path / f"training/image_02/0000/{index:06}.png"
        )
    assert main(["prepare", "kitti", str(tmp_path), str(tmp_path / "val_half.json"), "--half"]) == 0
    results = run_paper_model("kitti/ovtr_r50_kitti", tmp_path, "--score-thr", "0.01")
    assert results and {record["category_id"] for record in results} <= {1, 2}
    scores = json.loads((tmp_path / "work/results.scores.json").read_text())
    files = tmp_path / "val_half.json", tmp_path / "work/results"
    assert score_files(*files, metrics=["HOTA"])["all"] == pytest.approx(scores["all"])


def test_motchallenge_frames(tmp_path):
    sequence = tmp_path / "MOT17-99"
    boxes = [",".join(map(str, from_corners(*squares.get_red_box(i)))) for i in range(3)]
    write_json(
        sequence / "gt/gt.txt", "".join(f"{i + 1},1,{b},1,1,1\n" for i, b in enumerate(boxes))
    )
    write_json(sequence / "seqinfo.ini", "[Sequence]\nimDir=img1\nframeRate=14\nseqLength=3\n")
    (sequence / "img1").mkdir()
    for index in range(3):
        Image.fromarray(squares.draw_scene(index)).save(sequence / f"img1/{index + 1:06}.png")
    cfg = load_test_config(squares.write_config(tmp_path), "mot", dict(videos=str(tmp_path)))
    assert run_test(cfg, work_dir=tmp_path / "work")["track/HOTA"] == 100
    lines = (tmp_path / "work/results/MOT17-99.txt").read_text().splitlines()
    assert lines[0] == "1,1,10.0,30.0,20.0,20.0,0.87654,-1,-1,-1"


@pytest.mark.parametrize("label_format", ["mot", "xml"])
def test_a_cvat_export_beside_its_video(tmp_path, label_format):
    squares.write_clip(tmp_path / "walk.mp4", 4)
    if label_format == "mot":
        write_json(tmp_path / "gt/gt.txt", "3,1,14,30,20,20,1,1,1\n4,1,16,30,20,20,1,1,1\n")
        write_json(tmp_path / "gt/labels.txt", "car\n")
    else:
        box = '<box frame="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" outside="0"/>'
        boxes = "".join(box.format(index, *squares.get_red_box(index)) for index in (2, 3))
        track = f'<track id="0" label="car">{boxes}</track>'
        write_json(tmp_path / "annotations.xml", f"<annotations>{track}</annotations>")
    cfg = load_test_config(squares.write_config(tmp_path), "videos", dict(videos=str(tmp_path)))
    scores = run_test(cfg, work_dir=tmp_path / "work")
    assert (scores["track/FN"], scores["track/FP"]) == (0, 2)  # the first frames have no label


def test_lvis_images(tmp_path):
    (tmp_path / "val2017").mkdir()
    Image.fromarray(squares.draw_scene(0)).save(tmp_path / "val2017/7.png")
    image = dict(id=7, coco_url="http://images.example/val2017/7.png")
    content = dict(
        images=[dict(image, neg_category_ids=[], not_exhaustive_category_ids=[])],
        categories=[dict(id=3, name="car", frequency="f")],
        annotations=[dict(id=1, image_id=7, category_id=3, bbox=[10, 30, 20, 20], area=400)],
    )
    write_json(tmp_path / "annotations/lvis_v1_val.json", content)
    cfg = load_test_config(squares.write_config(tmp_path), "lvis_boxes", dict(videos=str(tmp_path)))
    assert run_test(cfg, work_dir=tmp_path / "work")["track/AP"] == pytest.approx(100)


@pytest.mark.parametrize("data", ["tao_val", "tao_test", "govtrackb", "lvvis", "kitti"])
def test_missing_test_set_is_reported(tmp_path, capsys, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    assert main(["test", str(squares.write_config(tmp_path)), "--data", data]) == 1
    assert "is not a directory" in capsys.readouterr().err
