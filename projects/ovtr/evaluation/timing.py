"""Benchmarks TETA against `json.load` of the same files."""

import json
import time
from pathlib import Path

from ovtr.evaluation.scoring import Scorer
from ovtr.labels.files import read_labels, read_results


def time_teta(labels_path: str | Path, results_path: str | Path) -> dict[str, float]:
    """Return the CPU seconds of TETA (loading included) and of `json.load`, and their ratio."""
    start = time.process_time()
    labels = read_labels(labels_path)
    Scorer().score(labels, read_results(results_path, labels))
    teta_seconds, load_seconds = time.process_time() - start, 0.0
    for path in (labels_path, results_path):
        with open(path, encoding="utf-8") as file:
            start = time.process_time()
            content = json.load(file)
            load_seconds += time.process_time() - start
        del content  # deallocation is not timed
    return dict(teta=teta_seconds, json_load=load_seconds, ratio=teta_seconds / load_seconds)
