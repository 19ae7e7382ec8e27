"""Converts the official downloads of benchmarks to TAO's format."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ovtr.errors import InputError
from ovtr.files import write_json
from ovtr.labels.builder import Json
from ovtr.labels.cvat import convert_cvat
from ovtr.labels.kitti import convert_kitti
from ovtr.labels.lvis_ids import to_lvis_v1
from ovtr.labels.mot import convert_mot
from ovtr.labels.records import read_json
from ovtr.labels.tao import parse_labels
from ovtr.labels.vis import convert_burst, convert_lvvis


class _Categories(msgspec.Struct):
    categories: list[dict[str, Any]]


def prepare_labels(
    source_format: str,
    source: Path,
    output_path: Path,
    lvis: Path | None = None,
    tao: Path | None = None,
    half: bool = False,
) -> str:
    """Convert `source`, validate it, write it to `output_path`, and return a summary line.

    `lvis` and `tao` are files with the categories of LVIS v1 and v0.5. `half` keeps the second
    half of each KITTI sequence.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist")
    with _report_format_errors(source_format, source):
        content = _convert_source(source_format, source, half)
        if tao:
            content["categories"] = _read_categories(tao)
        if lvis:
            content = to_lvis_v1(content, _read_categories(lvis))
    labels = parse_labels(content, source)
    if not labels.is_still_image:
        _add_teta_fields(content)
    write_json(content, output_path)
    class_count = len(set(labels.ground_truth.categories.tolist()))
    counts = f"{len(labels.videos):,} videos, {len(labels.images):,} frames"
    return (
        f"{output_path}: {counts}, {len(labels.ground_truth):,} boxes of {class_count:,} categories"
    )


def _convert_source(source_format: str, source: Path, half: bool) -> Json:
    if source_format == "kitti":
        return convert_kitti(source, half)
    if source_format == "mot":
        return convert_mot(source)
    if source_format == "cvat":
        return convert_cvat(source / "annotations.xml" if source.is_dir() else source)
    content = read_json(source, dict)
    return (
        content
        if source_format == "tao"
        else dict(burst=convert_burst, lvvis=convert_lvvis)[source_format](content)
    )


def _add_teta_fields(content: Json) -> None:
    """Add the fields that the official TETA and TAO evaluators require and ours do not."""
    video_category_ids = defaultdict(set)
    for track in content.get("tracks", []):
        video_category_ids[track["video_id"]].add(track["category_id"])
    labeled_ids = set().union(*video_category_ids.values())
    for video in content["videos"]:
        if "neg_category_ids" not in video:
            absent = sorted(labeled_ids - video_category_ids[video["id"]])
            video.update(
                neg_category_ids=absent, not_exhaustive_category_ids=[], fully_labelled=True
            )
    for category in content["categories"]:
        category.setdefault("frequency", "f")


def _read_categories(path: Path) -> list[Json]:
    content = read_json(path, list[dict[str, Any]] | _Categories)
    return content if isinstance(content, list) else content.categories


@contextmanager
def _report_format_errors(source_format: str, source: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{source} is not what `ovtr prepare {source_format}` converts: {cause}"
        ) from error
