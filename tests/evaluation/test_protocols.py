"""The papers' protocols end to end, with stand-ins for the authors' weights and for TAO."""

import json
import zipfile

import pytest
import torch
import trackeval
from label_files import build_perfect_tracks, score_files, write_json
from mmdet.registry import METRICS
from ovtr_goldens import load_golden_frames, write_standin_files
from PIL import Image

from ovtr.apis.configs import load_config
from ovtr.apis.testing import load_test_config
from ovtr.cli.main import main
from ovtr.evaluation.metric import TrackingMetric
from ovtr.labels.builder import TaoBuilder
from ovtr.labels.files import read_labels
from ovtr.labels.tao import parse_labels
from ovtr.models.text.class_names import get_lvis_classes

SMALL = ["--cfg-options", "model.data_preprocessor.size=None"]


def build_lvis_categories(names):
    """Categories whose synset is their name, but for the person, whom v0.5 calls "baby"."""
    synsets = ["person.n.01" if name in ("baby", "person") else name for name in names]
    return [
        dict(id=id_, name=name, synset=synset, frequency="rf"[id_ % 2])
        for id_, (name, synset) in enumerate(zip(names, synsets, strict=True), 1)
    ]


def write_tao_directory(root, split, file, categories, category_ids=()):
    builder, name = TaoBuilder(categories), f"{split}/HACS/x"
    (root / "frames" / name).mkdir(parents=True)
    Image.fromarray(load_golden_frames()[0]).save(root / "frames" / name / "0.png")
    builder.add_video(name, {0: f"{name}/0.png"})
    for id_ in category_ids:
        builder.add_box(0, id_, id_, [0, 0, 30 + id_, 40], "")
    return write_json(root / "annotations" / file, builder.content)


def read_archive(path):
    with zipfile.ZipFile(path) as archive:
        return {name: json.loads(archive.read(name)) for name in archive.namelist()}


def test_submission_has_tao_ids_with_or_without_conversion(tmp_path):
    from mmdet.datasets import LVISV05Dataset  # importable once ovtr's models are

    v05_categories, v1_categories = (
        build_lvis_categories(LVISV05Dataset.METAINFO["classes"]),
        build_lvis_categories(get_lvis_classes()),
    )
    labels_path = write_tao_directory(
        tmp_path, "test", "test_without_annotations.json", v05_categories
    )
    prepare_arguments = [
        "tao",
        labels_path,
        tmp_path / "v1.json",
        "--lvis",
        write_json(tmp_path / "lvis.json", v1_categories),
    ]
    assert main(["prepare", *map(str, prepare_arguments)]) == 0
    checkpoint, embeddings, _ = map(str, write_standin_files())
    archives = []
    for work_dir, options in dict(v05=[], v1=["test_dataloader.dataset.ann_file=v1.json"]).items():
        flags = ["--text-embeddings", embeddings, "--work-dir", str(tmp_path / work_dir), *SMALL]
        config = "tao/ovtr_r50_tao_server"
        assert main(["test", config, checkpoint, *flags, f"videos={tmp_path}", *options]) == 0
        archives.append(read_archive(tmp_path / work_dir / "results.submission.zip"))
    synsets = [
        [v05_categories[r["category_id"] - 1]["synset"] for r in a["TAO_test.json"]]
        for a in archives
    ]
    results = json.loads((tmp_path / "v1/results.json").read_text())
    tracked = [v1_categories[record["category_id"] - 1]["synset"] for record in results]
    assert (
        synsets[0]
        == synsets[1]
        == [s for s in tracked if s in {c["synset"] for c in v05_categories}]
        != []
    )
    assert archives[0]["TAO_train.json"] == archives[0]["TAO_val.json"] == []


def test_any_trackers_results_meet_the_servers_rules(tmp_path, capsys):
    gt, results = build_perfect_tracks(
        build_lvis_categories(["acorn", "baby"]), [(2, [1, "person", 2])]
    )
    gt["videos"].append(dict(id=2))
    gt["images"].append(dict(id=9, video_id=2, frame_index=0))
    results.append(dict(results[0], image_id=9))
    output_path, files = (
        tmp_path / "tao.zip",
        [tmp_path / "gt.json", write_json(tmp_path / "pred.json", results)],
    )
    for split, status in (("val", 0), ("test", 0), ("mine", 1)):
        for video in gt["videos"]:
            video["name"] = f"{split}/BDD/{video['id']}"
        write_json(files[0], gt)
        assert main(["prepare", "submission", *map(str, files), str(output_path)]) == status
    assert "neither an official TAO annotation file" in capsys.readouterr().err
    archive = read_archive(output_path)
    rows = [(r["video_id"], r["track_id"], r["category_id"]) for r in archive["TAO_val.json"]]
    assert (
        rows == [(1, 0, 2)] * 3 + [(2, 1, 1)]
        and archive["TAO_test.json"] == archive["TAO_val.json"]
    )


def test_the_ablations_count_untrained_classes_as_novel(tmp_path):
    cfg = load_test_config("ablations/no_isolation", "tao_val")
    pretraining = load_config("ovtr_r50_lvis_paper_pretrain_40k")
    assert f"/{pretraining.filename.rpartition('/')[2][:-3]}/" in cfg.load_from
    for dataset in (cfg.train_dataloader.dataset, pretraining.train_dataloader.dataset):
        assert cfg.test_evaluator.trained_on.items() <= dataset.items()

    categories = build_lvis_categories(["cat", "rare", "untrained"])
    boxes = [dict(image_id=1, category_id=id_, bbox=[0, 0, 9, 9]) for id_ in (1, 2)]
    training = dict(images=[dict(id=1)], categories=categories, annotations=boxes)
    cfg.test_evaluator.trained_on.ann_file = str(write_json(tmp_path / "train.json", training))
    metric = METRICS.build(dict(cfg.test_evaluator, outfile_prefix=str(tmp_path / "results")))
    gt, results = build_perfect_tracks(categories, [(1, [1]), (2, [2]), (3, [9])])
    metric.dataset_meta = dict(labels=parse_labels(gt))
    metric.process(None, [dict(video=0, records="\n".join(map(json.dumps, results)).encode())])
    scores = metric.evaluate(1)
    assert (scores["track/base/ClsA"], scores["track/novel/ClsA"]) == (100, 50)


@pytest.fixture
def downloads(tmp_path):
    checkpoint, embeddings, _ = write_standin_files()
    (directory := tmp_path / "downloads").mkdir()
    (directory / "ovtr_5_frame.pth").symlink_to(checkpoint)
    (directory / "iou_neg5_ens.pth").symlink_to(embeddings)
    write_tao_directory(
        tmp_path / "tao",
        "val",
        "validation_ours_v1.json",
        build_lvis_categories(get_lvis_classes()),
        (1, 2),
    )
    return directory


def run_reproduce(downloads):
    directories = downloads, downloads.parent / "tao", "--work-dir", downloads.parent / "work"
    return main(["reproduce", *map(str, directories), *SMALL])


def test_reproduce_reports_the_authors_scripts_and_the_papers_model(downloads, capsys, caplog):
    assert run_reproduce(downloads) == 0
    work_dir = downloads.parent / "work"
    table = (work_dir / "table_val.txt").read_text()
    assert capsys.readouterr().out.endswith(table) and "the paper's file 988" in caplog.text
    lines = table.splitlines()
    assert lines[7].startswith("OVTR runs as in the authors' evaluation scripts")
    labels = downloads.parent / "tao/annotations/validation_ours_v1.json"
    names = ("TETA", "LocA", "AssocA", "ClsA")
    for row, directory, has_isolation in ((1, "ovtr_val", False), (4, "ovtr_isolation_val", True)):
        scores = score_files(labels, work_dir / directory / "results.json")
        expected = [f"{scores[split][name]:.1f}" for split in ("novel", "base") for name in names]
        assert lines[row].split()[-8:] == expected
        assert lines[row + 1].split()[-8::4] == ["31.4", "36.6"]
        [config_path] = (work_dir / directory).glob("*.py")
        cfg = load_config(config_path)
        assert (cfg.model.decoder.category_isolation is not None) == has_isolation
        assert cfg.test_cfg.per_source["BDD"]["tracker.birth_thr"] == 0.17
        assert cfg.test_evaluator.skip_two_frame_videos


@pytest.mark.parametrize("name", ["table_val.txt", "ovtr_isolation_val/results.json"])
def test_reproduce_keeps_files_that_it_did_not_write(downloads, capsys, name):
    path = write_json(downloads.parent / "work" / name, "1,1,10,10,40,90,1,1,1\n")
    assert run_reproduce(downloads) == 1 and str(path) in capsys.readouterr().err
    assert path.read_text() == "1,1,10,10,40,90,1,1,1\n"
    assert not (downloads.parent / "work/ovtr_val").exists()


def run_metric(tmp_path, gt, results, **options):
    metric = TrackingMetric(outfile_prefix=str(tmp_path / "results"), **options)
    metric.dataset_meta = dict(labels=parse_labels(gt))
    metric.process(None, [dict(video=0, records="\n".join(map(json.dumps, results)).encode())])
    return metric.evaluate(1)


@pytest.mark.parametrize(("frame_count", "expected"), [(2, 0), (3, 100)])
def test_authors_protocol_skips_two_frame_videos(tmp_path, frame_count, expected):
    gt, results = build_perfect_tracks([dict(id=1, name="dog")], [(1, [1] * frame_count)])
    del gt["images"][frame_count:]
    assert run_metric(tmp_path, gt, results)["track/LocA"] == 100
    assert run_metric(tmp_path, gt, results, skip_two_frame_videos=True)["track/LocA"] == expected


def test_metric_matches_a_baselines_names_exactly_if_the_model_uses_prompts(tmp_path):
    categories = [dict(id=1, name="car")]
    baseline = write_json(tmp_path / "b.json", build_perfect_tracks(categories, [(1, ["van"])])[1])
    options = dict(compare=str(baseline), text_encoder=dict(type="NoSuchEncoder"))
    run_metric(tmp_path, *build_perfect_tracks(categories, [(1, [1])]), **options)
    scores = json.loads((tmp_path / "results.scores.json").read_text())
    assert scores["comparison"]["all"]["ClsA"]["baseline"] == 0


def test_every_input_is_checked_before_anything_is_tracked(downloads, capsys):
    def get_error_message():
        assert run_reproduce(downloads) == 1 and not (downloads.parent / "work").exists()
        return capsys.readouterr().err.splitlines()[-1]

    write_json(downloads / "ovtr_lite.pth", "<!DOCTYPE html>Google Drive can't scan this file")
    assert "ovtr_lite.pth" in get_error_message()
    (downloads / "iou_neg5_ens.pth").unlink()
    torch.save(torch.zeros(80, 512), downloads / "iou_neg5_ens.pth")
    assert "iou_neg5_ens.pth has 80 rows" in get_error_message()
    (downloads.parent / "tao/frames/val/HACS/x/0.png").unlink()
    assert "0.png" in get_error_message()
    (downloads / "iou_neg5_ens.pth").unlink()
    (downloads.parent / "tao/annotations/validation_ours_v1.json").unlink()
    assert (
        "iou_neg5_ens.pth in" in (line := get_error_message())
        and "validation_ours_v1.json in" in line
    )


BOX = [10, 20, 30, 60]
KITTI_ROW = "{} 0 Car 0 0 -1 10 20 40 80 1 1 1 1 1 1 1\n"
LVVIS = dict(
    categories=[dict(id=1, name="yak", partition=3)],
    videos=[dict(id=7, width=50, height=90, file_names=["7/0.jpg", "7/1.jpg", "7/2.jpg"])],
    annotations=[dict(id=0, video_id=7, category_id=1, bboxes=[BOX, None, BOX])],
)


@pytest.mark.parametrize(
    ("label_format", "content"),
    [
        ("mot", "1,1,10,20,30,60,1,1,1\n3,1,10,20,30,60,1,1,1\n"),
        ("kitti", KITTI_ROW.format(0) + KITTI_ROW.format(2)),
        ("lvvis", LVVIS),
    ],
    ids=["mot", "kitti", "lvvis"],
)
def test_converted_labels_open_in_taos_reader_and_keep_their_rules(tmp_path, label_format, content):
    """The official TETA code reads labels with a copy of this reader of trackeval's."""
    output_path = tmp_path / "gt" / "labels.json"
    assert (
        main(
            [
                "prepare",
                label_format,
                str(write_json(tmp_path / "0000.txt", content)),
                str(output_path),
            ]
        )
        == 0
    )
    box = dict(video_id=1, track_id=0, category_id=1, bbox=BOX, score=1)
    results = write_json(
        tmp_path / "results/ovtr/data/a.json", [dict(box, image_id=i) for i in (1, 2, 3)]
    )
    directories = dict(GT_FOLDER=str(output_path.parent), TRACKERS_FOLDER=str(tmp_path / "results"))
    official = trackeval.datasets.TAO(dict(directories, PRINT_CONFIG=False))
    raw = official.get_raw_seq_data("ovtr", official.seq_list[0])
    assert official.get_preprocessed_seq_data(raw, official.class_list[0])["num_gt_dets"] == 2
    assert all(category.frequency for category in read_labels(output_path).categories)
    assert (
        score_files(output_path, results, metrics=["HOTA"])["all"]["FP"] == 1
    )  # on the empty frame
