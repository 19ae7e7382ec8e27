"""Writes the error analysis as one self-contained HTML page."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ovtr.evaluation.error_analysis import BoxErrors
from ovtr.evaluation.snapshots import build_snapshots
from ovtr.evaluation.summary import Evaluation, Scores
from ovtr.evaluation.text_report import (
    SUMMARY_COLUMNS,
    TABLE_COLUMNS,
    Row,
    build_comparison_rows,
    format_comparison_note,
    format_number,
    get_reported_splits,
    sort_by_score,
)
from ovtr.files import replace_atomically

TEMPLATE_PATH = Path(__file__).parents[1] / "assets" / "report.html"
MAX_CONFUSIONS = 50


@dataclass(frozen=True)
class Table:
    id: str
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | int | float | None]]


def write_report(
    path: Path, evaluation: Evaluation, scores: Scores, results_name: str, frame_root: Path
) -> None:
    """Write the page to `path`. `frame_root` is the directory of the videos or their frames."""
    switches_by_class = "IDSW" in scores["all"]
    errors = BoxErrors(evaluation, switches_by_class)
    video_indices = {name: index for index, name in enumerate(scores["per_video"])}
    switches = _build_switch_table(errors, list(video_indices), switches_by_class)
    switch_counts = Counter(row[0] for row in switches.rows)
    videos = [
        (name, dict(values, switches=switch_counts[name]))
        for name, values in sort_by_score(scores["per_video"])
    ]
    classes, sources = sort_by_score(scores["per_class"]), scores["per_source"].items()
    size_note = "By a track's mean area: medium is from 32² to 96² pixels."
    details = [
        _build_score_table("videos", "Videos", "The worst come first.", "video", videos),
        _build_confusion_table(errors),
        switches,
        _build_score_table("classes", "Classes", "", "class", classes),
        _build_score_table("sources", "Source data sets", "", "source", sources),
        _build_score_table("sizes", "Object sizes", size_note, "size", scores["per_size"].items()),
    ]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(TEMPLATE_PATH.read_text(encoding="utf-8")).render(
        results=results_name,
        labels=errors.labels.path,
        overview=_build_overview(scores),
        snapshots=build_snapshots(errors, [video_indices[name] for name, _ in videos], frame_root),
        details=[table for table in details if table.rows or table.id != "sources"],
        format_number=format_number,
    )
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _build_overview(scores: Scores) -> list[Table]:
    tables: list[Table] = []
    for columns in TABLE_COLUMNS:
        if names := [name for name in columns if name in scores["all"]]:
            rows = [[s, *map(scores[s].get, names)] for s in get_reported_splits(scores)]
            tables.append(Table(names[0], "" if tables else "Scores", "", ["split", *names], rows))
    if "comparison" in scores:
        header, *lines = build_comparison_rows(scores)
        baseline = scores["comparison"]["baseline"]
        note = f"The baseline is {baseline}. {format_comparison_note(scores)}"
        tables.append(Table("comparison", "Comparison", note, ["score", *header[1:]], lines))
    return tables


def _build_score_table(
    table_id: str, title: str, note: str, first_column: str, groups: Iterable[Row]
) -> Table:
    groups = list(groups)
    columns = ("split", "boxes", *SUMMARY_COLUMNS, "switches")
    names = [name for name in columns if any(name in values for _, values in groups)]
    names = [name for name in names if name != "switches" or "IDSW" not in names]
    rows = [[name, *map(values.get, names)] for name, values in groups]
    return Table(table_id, title, note, [first_column, *names], rows)


def _build_confusion_table(errors: BoxErrors) -> Table:
    note = "Objects matched at an IoU of 0.5 or more by a prediction of another class."
    header = ["true class", "predicted class", "boxes", "% of the class's matches"]
    rows = errors.count_confusions()[:MAX_CONFUSIONS]
    return Table("confusions", "Class confusions", note, header, rows)


def _build_switch_table(errors: BoxErrors, video_names: Sequence[str], by_class: bool) -> Table:
    labels, gt, pred, rows = errors.labels, errors.gt, errors.pred, []
    for gt_row, previous_row, row in errors.switches:
        image, previous_frame = gt.images[gt_row], labels.frame_indices[pred.images[previous_row]]
        location = video_names[labels.video_of_image[image]], labels.frame_indices[image]
        ids = gt.get_track_id(gt_row), pred.get_track_id(previous_row), pred.get_track_id(row)
        rows.append((*location, errors.get_gt_name(gt_row), *ids, previous_frame))
    scope = "within each class, as IDSW counts them" if by_class else "across predicted classes"
    note = f"{len(rows):,} in total, {scope}. Frame indices start at 0."
    header = ["video", "frame", "class", "true id", "old id", "new id", "old id's last frame"]
    return Table("switches", "Id switches", note, header, rows)
