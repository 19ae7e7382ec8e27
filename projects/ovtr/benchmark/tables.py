"""Formats benchmark results."""

from collections.abc import Mapping, Sequence
from typing import Any

Table = list[dict[str, Any]]


def format_markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return `rows` as a Markdown table with aligned columns."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, *([_format_cell(row.get(name)) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) < 2 else f"{value:.1f}"
    return "" if value is None else str(value)
