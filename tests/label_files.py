"""Small label files for the tests of evaluation."""

import json
from pathlib import Path

from ovtr.evaluation.scoring import Scorer
from ovtr.labels.files import read_labels, read_results

CASES = Path(__file__).parent / "data" / "teta" / "cases"


def read_case(name="19_random_medium"):
    return [json.loads((CASES / name / f"{side}.json").read_text()) for side in ("gt", "pred")]


def select_videos(ground_truth, results, ids):
    """Return the labels and results restricted to the video `ids`."""
    list_names = ("images", "annotations", "tracks")
    selected = {
        list_name: [entry for entry in ground_truth[list_name] if entry["video_id"] in ids]
        for list_name in list_names
    }
    selected["videos"] = [video for video in ground_truth["videos"] if video["id"] in ids]
    return ground_truth | selected, [record for record in results if record["video_id"] in ids]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def score_files(ground_truth, results, **options):
    scorer = Scorer(**options)
    labels = read_labels(ground_truth, scorer.masks)
    return scorer.score(labels, read_results(results, labels, scorer.masks))


def score_results(directory, ground_truth, results, **options):
    files = (
        write_json(directory / "gt.json", ground_truth),
        write_json(directory / "pred.json", results),
    )
    return score_files(*files, **options)


def build_perfect_tracks(categories, tracks):
    """Return labels and results of one video. A track is its category and per-frame predictions."""
    ground_truth = dict(
        categories=categories,
        videos=[dict(id=1, name="clip")],
        images=[dict(id=i, video_id=1, frame_index=i) for i in range(8)],
        annotations=[],
    )
    results = []
    for track, (category, predictions) in enumerate(tracks):
        for frame, prediction in enumerate(predictions):
            box = dict(image_id=frame, track_id=track, bbox=[100 * track, 0, 50, 50])
            ground_truth["annotations"].append(dict(box, category_id=category))
            results.append(
                box | {"name" if isinstance(prediction, str) else "category_id": prediction}
            )
    return ground_truth, results
