"""LVIS box AP, computed by the lvis package."""

import logging
from typing import Any
from unittest import mock

import numpy as np

from ovtr.errors import InputError
from ovtr.labels.records import read_json
from ovtr.labels.tables import Boxes, Labels

AP_NAMES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf")
REQUIRED_FIELDS = dict(
    images={"neg_category_ids", "not_exhaustive_category_ids"},
    categories={"frequency"},
    annotations={"id", "area"},
)


def compute_box_ap(labels: Labels, pred: Boxes) -> dict[str, float]:
    """Return `AP_NAMES` in percent. A subset without labels, such as APr, is omitted."""
    try:
        import lvis
    except ModuleNotFoundError as error:
        raise InputError("box AP requires the lvis package: pip install lvis") from error

    _validate_lvis_fields(labels)
    if not len(pred):  # lvis rejects an empty list
        return dict.fromkeys(AP_NAMES[:3], 0.0)
    columns = (pred.images, pred.categories, pred.xywh, pred.scores)
    records = [
        dict(image_id=labels.images[image].id, category_id=category, bbox=box, score=score)
        for image, category, box, score in zip(*(c.tolist() for c in columns), strict=True)
    ]
    logging.getLogger("lvis.results").setLevel(logging.ERROR)  # it warns about any list
    evaluation = lvis.LVISEval(str(labels.path), records, "bbox")
    with mock.patch.object(np, "float", float, create=True):  # lvis uses this removed alias
        evaluation.run()
    scores = {name: float(evaluation.results[name]) for name in AP_NAMES}
    return {name: 100 * score for name, score in scores.items() if score >= 0}


def _validate_lvis_fields(labels: Labels) -> None:
    """Check the file itself, because lvis reads fields that `Labels` does not store."""
    content: dict[str, Any] = {}
    if labels.path.suffix.lower() == ".json":
        content = read_json(labels.path, dict)
    for section, fields in REQUIRED_FIELDS.items():
        if not all(fields <= entry.keys() for entry in content.get(section, [{}])):
            raise InputError(
                f"box AP requires labels in LVIS's format: {labels.path} has {section} "
                f"without {' and '.join(sorted(fields))}"
            )
