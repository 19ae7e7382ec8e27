"""Formats scores as plain-text tables."""

from collections.abc import Mapping, Sequence

from ovtr.evaluation.bootstrap import CONFIDENCE_PERCENT, Interval
from ovtr.evaluation.box_ap import AP_NAMES
from ovtr.evaluation.hota import RATE_NAMES
from ovtr.evaluation.statistics import COUNT_NAMES
from ovtr.evaluation.summary import SPLITS, Scores

TETA_NAMES = (
    "TETA", "LocA", "AssocA", "ClsA", "mgReA", "TRETA",
    "LocRe", "LocPr", "AssocRe", "AssocPr", "ClsRe", "ClsPr",
)  # fmt: skip
TABLE_COLUMNS = (TETA_NAMES, (*RATE_NAMES, *COUNT_NAMES), ("MaskIoU",), AP_NAMES)
# The columns of the breakdown tables. The first one that was computed ranks the rows.
SUMMARY_COLUMNS = (*TETA_NAMES[:5], "HOTA", "DetA", "AssA", "MOTA", "IDF1", "IDSW", "MaskIoU")
MAX_ROWS = 12  # of classes or videos; the JSON file has all
MIN_COMPARED_VIDEOS = 6  # with fewer, all favor one side by chance with a probability above 5%

Row = tuple[str, Mapping[str, float | None]]


def format_scores(scores: Scores, breakdown: bool = False) -> str:
    """Return a table for each metric, with the splits and up to `MAX_ROWS` classes.

    `breakdown` adds tables of the sources, the sizes and the worst videos.
    """
    rows = [(split, scores[split]) for split in get_reported_splits(scores)]
    if 1 < len(scores["per_class"]) <= MAX_ROWS:
        rows += [(f"  {name}", values) for name, values in scores["per_class"].items()]
    tables = [_format_table("", columns, rows) for columns in TABLE_COLUMNS]
    if breakdown:
        worst_videos = sort_by_score(scores["per_video"])[:MAX_ROWS]
        tables += [
            _format_table("source", SUMMARY_COLUMNS, list(scores["per_source"].items())),
            _format_table("size", SUMMARY_COLUMNS, list(scores["per_size"].items())),
            _format_table("worst videos", SUMMARY_COLUMNS, worst_videos),
        ]
    if "comparison" in scores:
        table = align_columns(build_comparison_rows(scores))
        tables.append(f"{table}\n{format_comparison_note(scores)}")
    return "\n\n".join(filter(None, tables))


def get_reported_splits(scores: Scores) -> Sequence[str]:
    """Return base and novel too only if both have categories."""
    return SPLITS if scores["base"] and scores["novel"] else SPLITS[:1]


def sort_by_score(groups: Scores) -> list[Row]:
    """Return the scored groups in ascending order of the first computed summary column."""
    key = next(iter(_select_computed_columns(SUMMARY_COLUMNS, list(groups.items()))), "")
    rows = [(name, values) for name, values in groups.items() if values.get(key) is not None]
    return sorted(rows, key=lambda row: row[1][key])


def format_number(value: float | None) -> str:
    return "" if value is None else f"{value}" if isinstance(value, int) else f"{value:.2f}"


def build_comparison_rows(scores: Scores) -> list[list[str]]:
    """Return a header, and a row for each split and summary column."""
    rows = [
        ["", "results", "baseline", "difference", f"{CONFIDENCE_PERCENT}% interval", "significant"]
    ]
    for split in get_reported_splits(scores):
        comparison = scores["comparison"][split]
        for name in (name for name in SUMMARY_COLUMNS if name in comparison):
            interval = Interval(*(comparison[name][field] for field in Interval._fields))
            low, high = interval.low, interval.high
            rows.append(
                [
                    name if split == "all" else f"{split} {name}",
                    format_number(scores[split][name]),
                    format_number(comparison[name]["baseline"]),
                    f"{interval.difference:+.2f}",
                    "none" if low is None else f"{low:+.2f} to {high:+.2f}",
                    _describe_significance(interval, comparison["videos"]),
                ]
            )
    return rows


def format_comparison_note(scores: Scores) -> str:
    counts = {split: scores["comparison"][split]["videos"] for split in get_reported_splits(scores)}
    note = f"Paired bootstrap over {counts['all']:,} labeled videos."
    split = min(counts, key=counts.__getitem__)
    if counts[split] < MIN_COMPARED_VIDEOS:
        note += f' The test requires {MIN_COMPARED_VIDEOS} videos; "{split}" has {counts[split]}.'
    return note


def _describe_significance(interval: Interval, video_count: int) -> str:
    if video_count < MIN_COMPARED_VIDEOS:
        return "unknown"
    if not interval.excludes_zero:
        return "no"
    return "better" if interval.difference > 0 else "worse"


def _select_computed_columns(columns: Sequence[str], rows: Sequence[Row]) -> list[str]:
    return [name for name in columns if any(values.get(name) is not None for _, values in rows)]


def _format_table(title: str, columns: Sequence[str], rows: Sequence[Row]) -> str:
    """Omit the columns and rows that have no value. Returns "" if none remain."""
    if not (columns := _select_computed_columns(columns, rows)):
        return ""
    lines = [[name, *(format_number(values.get(c)) for c in columns)] for name, values in rows]
    return align_columns([[title, *columns], *(line for line in lines if any(line[1:]))])


def align_columns(lines: Sequence[Sequence[str]]) -> str:
    """Left-align the first column, without its control characters, and right-align the rest."""
    lines = [["".join(filter(str.isprintable, title)), *cells] for title, *cells in lines]
    title_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([title.ljust(title_width), *map(str.rjust, cells, widths)])
        for title, *cells in lines
    )
