"""The zip archive for TAO's test server."""

import zipfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from ovtr.errors import InputError
from ovtr.evaluation.preprocessing import apply_majority_vote, select_top_boxes
from ovtr.files import replace_atomically
from ovtr.labels.lvis_ids import uses_lvis_v05
from ovtr.labels.records import to_records
from ovtr.labels.tables import Boxes, Labels

TAO_SPLITS = ("train", "val", "test")  # the server requires a file for each, even if it is empty
MAX_BOXES_PER_IMAGE = 300


def get_tao_split(labels: Labels) -> str | None:
    """Return the TAO split that all video names start with, as in `test/BDD/x`, or None."""
    prefixes = {video.name.partition("/")[0] for video in labels.videos if "/" in video.name}
    return prefixes.pop() if len(prefixes) == 1 and prefixes <= set(TAO_SPLITS) else None


def get_server_ids(labels: Labels) -> dict[int, int] | None:
    """Map the labels' category ids to TAO's (LVIS v0.5). Returns None if there is no mapping."""
    if uses_lvis_v05(labels.categories):
        return {category.id: category.id for category in labels.categories}
    return labels.tao_category_ids


def write_submission(labels: Labels, pred: Boxes, path: Path) -> str:
    """Write one split's results into the archive `path`, and return a one-line summary.

    The archive's other splits are preserved. The server requires one category for each track, and
    track ids that are unique across videos.
    """
    split, server_ids = get_tao_split(labels), get_server_ids(labels)
    if split is None or server_ids is None:
        raise InputError(
            f"{labels.path} is neither an official TAO annotation file, nor converted from one by "
            "`ovtr prepare tao`"
        )
    pred = apply_majority_vote(labels, replace(pred, masks=None, second_names=None))
    pred = select_top_boxes(pred[np.isin(pred.categories, list(server_ids))], MAX_BOXES_PER_IMAGE)
    records = to_records(labels, pred)
    for record, category_id in zip(records, pred.categories.tolist(), strict=True):
        record.category_id = server_ids[category_id]
    members = _read_archive(path) | {f"TAO_{split}.json": msgspec.json.encode(records)}
    with (
        replace_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, content in members.items():
            archive.writestr(name, content)
    return f"{path}: {len(records):,} boxes as TAO_{split}.json, for TAO's server"


def _read_archive(path: Path) -> dict[str, bytes]:
    required_names = [f"TAO_{split}.json" for split in TAO_SPLITS]
    if not path.exists():
        return dict.fromkeys(required_names, b"[]")
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in [*required_names, *archive.namelist()]}
    except (KeyError, zipfile.BadZipFile):
        raise InputError(f"{path} exists and is no TAO submission: choose another name") from None
