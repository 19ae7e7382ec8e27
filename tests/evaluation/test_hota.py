"""HOTA, CLEAR and IDF1 against TrackEval's metrics, readers and benchmark rules."""

import tracemalloc

import numpy as np
import pytest
import trackeval
from label_files import read_case, score_files, score_results, select_videos, write_json
from scipy.optimize import linear_sum_assignment

from ovtr.errors import InputError
from ovtr.evaluation.hota import FrameBoxes, compute_hota
from ovtr.evaluation.identity import compute_matching_weight
from ovtr.structures.boxes import compute_iou

FRAMES = 25
QUIET = dict(PRINT_CONFIG=False)
# Our names for trackeval's fields.
RATES = {name: name for name in ("HOTA", "DetA", "AssA", "MOTA", "MOTP", "IDF1", "IDP", "IDR")}
RATES |= dict(MT="MTR", ML="MLR")
COUNTS = dict(IDSW="IDSW", Frag="Frag", FP="CLR_FP", FN="CLR_FN")


def run_trackeval_metrics(videos):
    """Return TrackEval's pooled scores for a dict of its sequences, under this project's names."""
    metrics, fields = trackeval.metrics, {}
    for metric in (metrics.HOTA(), metrics.CLEAR(QUIET), metrics.Identity(QUIET)):
        fields |= metric.combine_sequences({k: metric.eval_sequence(v) for k, v in videos.items()})
    rates = {key: 100 * np.mean(fields[field]) for key, field in RATES.items()}
    return rates | {key: fields[field] for key, field in COUNTS.items()}


def score_with_trackeval(dataset):
    """Return the scores of each class of a TrackEval data set."""
    videos = {name: dataset.get_raw_seq_data("ovtr", name) for name in dataset.seq_list}
    return {
        class_name: run_trackeval_metrics(
            {k: dataset.get_preprocessed_seq_data(v, class_name) for k, v in videos.items()}
        )
        for class_name in dataset.class_list
    }


def assert_equal(scores, expected):
    assert scores["per_class"].keys() == expected.keys()
    for name, values in expected.items():
        assert {key: scores["per_class"][name][key] for key in values} == pytest.approx(values), (
            name
        )
    assert 5 < scores["all"]["HOTA"] < 95


def generate_crowd(seed, count=24):
    """Yield (frame, object, labeled box, predicted box or None, predicted id) rows."""
    rng = np.random.default_rng(seed)
    for object_index in range(count):
        box, start = rng.uniform([0, 0, 30, 15], [150, 80, 80, 80]), rng.integers(8)
        for frame in range(start, FRAMES - rng.integers(8)):
            box[:2] += rng.normal(0, 2, 2)
            pred_box = (box + rng.normal(0, 4, 4)).round(2) if rng.random() < 0.85 else None
            yield (
                frame,
                object_index,
                box.round(2),
                pred_box,
                object_index + count * (frame > 9 + object_index),
            )


def format_row(*cells, separator=","):
    return separator.join(map(str, cells)) + "\n"


@pytest.mark.parametrize("year", ["MOT15", "MOT17", "MOT20"])
def test_motchallenge(tmp_path, year):
    for seed in range(2):
        name, gt, results = f"{year}-0{seed}", "", ""
        for frame, object_index, box, pred_box, track in generate_crowd(seed):
            object_class = [1, 1, 1, 1, 2, 3, 6, 7, 8, 9, 12, 1][object_index % 12]
            is_evaluated = int(object_class == 1 and object_index != 11)
            extra_columns = (4.5, 5.5, 0) if year == "MOT15" else (object_class, 1)
            gt += format_row(frame + 1, object_index + 1, *box, is_evaluated, *extra_columns)
            results += (
                "" if pred_box is None else format_row(frame + 1, track, *pred_box, 0.9, -1, -1, -1)
            )
        write_json(tmp_path / "gt" / name / "gt/gt.txt", gt)
        write_json(tmp_path / "gt" / name / "seqinfo.ini", f"[Sequence]\nseqLength={FRAMES + 2}\n")
        last_row = format_row(
            FRAMES + 2, 99, 1, 1, 9, 9, 0.9, -1, -1, -1
        )  # where nothing is labeled
        write_json(tmp_path / "results/ovtr/data" / f"{name}.txt", results + last_row)
    directories = dict(GT_FOLDER=str(tmp_path / "gt"), TRACKERS_FOLDER=str(tmp_path / "results"))
    sequences = {f"{year}-0{seed}": None for seed in range(2)}
    config = dict(QUIET, **directories, BENCHMARK=year, SKIP_SPLIT_FOL=True, SEQ_INFO=sequences)
    scores = score_files(tmp_path / "gt", tmp_path / "results/ovtr/data", metrics=["HOTA"])
    assert_equal(scores, score_with_trackeval(trackeval.datasets.MotChallenge2DBox(config)))


def test_kitti(tmp_path):
    object_classes = [
        "Car",
        "Pedestrian",
        "Van",
        "Person",
        "Car",
        "Pedestrian",
        "Cyclist",
        "DontCare",
    ]

    def format_kitti_row(frame, track, object_class, state, box, *score):
        corners = (*box[:2], *(box[:2] + box[2:]).round(2))
        return format_row(
            frame, track, object_class, *state, -10, *corners, *[-1] * 7, *score, separator=" "
        )

    for seed in range(2):
        gt = results = ""
        for frame, object_index, box, pred_box, track in generate_crowd(seed):
            object_class, state = object_classes[object_index % 8], (int(frame % 7 == 0), frame % 4)
            gt += format_kitti_row(
                frame, -1 if object_class == "DontCare" else object_index, object_class, state, box
            )
            results += (
                ""
                if pred_box is None
                else format_kitti_row(
                    frame, track, object_classes[object_index % 2], (0, 0), pred_box, 1
                )
            )
        write_json(tmp_path / f"gt/label_02/000{seed}.txt", gt)
        write_json(tmp_path / f"results/ovtr/data/000{seed}.txt", results)
    listing = "".join(f"000{seed} empty 000000 {FRAMES:06}\n" for seed in range(2))
    write_json(tmp_path / "gt/evaluate_tracking.seqmap.training", listing)
    config = dict(QUIET, GT_FOLDER=str(tmp_path / "gt"), TRACKERS_FOLDER=str(tmp_path / "results"))
    scores = score_files(tmp_path / "gt", tmp_path / "results/ovtr/data", metrics=["HOTA"])
    assert_equal(scores, score_with_trackeval(trackeval.datasets.Kitti2DBox(config)))


def test_tao_with_its_partial_labels(tmp_path):
    gt, results = read_case()
    gt, results = select_videos(gt, results, {video["id"] for video in gt["videos"][:8]})
    unlabeled_image = gt["images"][3]["id"]
    gt["annotations"] = [a for a in gt["annotations"] if a["image_id"] != unlabeled_image]
    ids = sorted({box["category_id"] for box in gt["annotations"]})
    for index, video in enumerate(gt["videos"]):
        video.update(neg_category_ids=ids[index % 2 :: 2], not_exhaustive_category_ids=ids[::3])
    scores = score_results(tmp_path, gt, results, metrics=["HOTA"])
    areas = [dict(box, area=1) for box in gt["annotations"]]
    write_json(tmp_path / "gt/gt.json", dict(gt, annotations=areas))
    write_json(tmp_path / "results/ovtr/data/pred.json", results)
    config = dict(QUIET, GT_FOLDER=str(tmp_path / "gt"), TRACKERS_FOLDER=str(tmp_path / "results"))
    assert_equal(scores, score_with_trackeval(trackeval.datasets.TAO(config)))


def test_plain_arrays_are_pooled_over_videos():
    box, no_boxes = [[0, 0, 10, 10]], np.zeros((0, 4))
    switched_video = [FrameBoxes([0], box, [track], box) for track in (5, 5, 10**12, 10**12)]
    missed_video = [FrameBoxes([0], box, [], no_boxes)] * 4
    scores = compute_hota([switched_video, missed_video, []])
    assert [scores[key] for key in ("HOTA", "DetA", "AssA", "IDSW", "FN")] == [50, 50, 50, 1, 4]


def generate_video(rng):
    """Return frames with id switches, gaps and empty frames. Integer boxes produce exact ties."""
    object_count, uses_integers = rng.integers(1, 10), rng.random() < 0.5
    origins, ids = rng.uniform(0, 12, (object_count, 2)), np.arange(object_count)
    pred_ids, frames = np.arange(2 * object_count), []
    for _ in range(rng.integers(1, 30)):
        origins += rng.normal(0, 0.5, origins.shape)
        pred_origins = np.tile(origins, (2, 1)) + rng.normal(0, 0.7, (len(pred_ids), 2))
        swapped = rng.choice(len(pred_ids), 2, replace=False)
        pred_ids[swapped] = pred_ids[swapped[::-1]]
        if rng.random() < 0.3:
            pred_ids[swapped[0]] = pred_ids.max() + 1
        columns = []
        for side_ids, points, visibility in ((ids, origins, 0.85), (pred_ids, pred_origins, 0.6)):
            rows = rng.permutation(len(points))
            rows = rows[rng.random(len(rows)) < visibility * (rng.random() > 0.1)]
            points = points.round() if uses_integers else points
            columns += [side_ids[rows], np.hstack([points, points + 6])[rows]]
        frames.append(FrameBoxes(*columns))
    return frames


def convert_to_trackeval(frames):
    ious = [compute_iou(frame.gt_boxes[:, None], frame.pred_boxes) for frame in frames]
    data = dict(num_timesteps=len(frames), similarity_scores=ious)
    ids = dict(gt=[f.gt_ids for f in frames], tracker=[f.pred_ids for f in frames])
    for side, frame_ids in ids.items():
        unique_ids = np.unique(np.concatenate(frame_ids))
        data[f"{side}_ids"] = [np.searchsorted(unique_ids, row) for row in frame_ids]
        data[f"num_{side}_ids"] = len(unique_ids)
        data[f"num_{side}_dets"] = sum(map(len, frame_ids))
    return data


@pytest.mark.parametrize("seed", range(40))
def test_random_videos_score_as_in_trackeval(seed):
    rng = np.random.default_rng(seed)
    videos = [generate_video(rng) for _ in range(3)]
    expected = run_trackeval_metrics(dict(enumerate(map(convert_to_trackeval, videos))))
    assert compute_hota(videos) == pytest.approx(expected, abs=1e-9)


def test_matching_weight_equals_the_dense_solver():
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape = rng.integers(1, 12, 2)
        weights = rng.integers(1, rng.choice([3, 10, 500]), shape) * (rng.random(shape) < 0.4)
        left, right = np.nonzero(weights)
        expected = weights[linear_sum_assignment(weights, maximize=True)].sum()
        assert compute_matching_weight(left, right, weights[left, right]).sum() == expected


def test_memory_is_linear_in_the_number_of_tracks():
    """Five objects are in view. Each track has 5 boxes, and predicted ids change 2 frames late."""
    boxes, peaks = np.array([[20 * i, 0, 20 * i + 10, 10] for i in range(5)]), []
    for track_count in (2000, 8000):
        ids = np.arange(5)
        frames = [
            FrameBoxes(ids + frame // 5 * 5, boxes, ids + (frame + 3) // 5 * 5, boxes)
            for frame in range(track_count)
        ]
        tracemalloc.start()
        scores = compute_hota([frames])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (scores["DetA"], scores["IDSW"]) == (100, track_count)
        assert scores["IDF1"] == pytest.approx(60)
    assert peaks[1] < 4.5 * peaks[0] and peaks[1] < 40e6


def test_duplicate_id_in_a_frame_raises():
    boxes = np.array([[0, 0, 9, 9], [20, 0, 29, 9]])
    with pytest.raises(InputError, match="pred_ids contains -1 twice"):
        compute_hota([[FrameBoxes([1, 2], boxes, [-1, -1], boxes)]])
