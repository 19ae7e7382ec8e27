"""One self-contained page with the regions, totals, tables, plots, heat map and trajectories."""

import base64
import collections
import io
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from PIL import Image

from ovtr.analytics import scene, tables
from ovtr.analytics.analysis import Analysis
from ovtr.analytics.movements import find_movements
from ovtr.analytics.plot import save_plot
from ovtr.analytics.regions import compute_arrow, get_region_color
from ovtr.analytics.source_video import read_background
from ovtr.analytics.summary import sum_files
from ovtr.analytics.tables import Row
from ovtr.files import replace_atomically
from ovtr.video.source import Source

TEMPLATE_PATH = Path(__file__).parents[1] / "assets" / "count_report.html"
MAX_ROW_COUNT = 500  # of one table; the CSV files have all rows


@dataclass(frozen=True)
class _Table:
    header: Row
    rows: list[Row]
    is_truncated: bool


def write_report(
    analyses: Sequence[Analysis], path: Path, sources: Sequence[Source | None] = ()
) -> None:
    """Write the page. `sources` has each analysis's video, or None for a blank background."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    totals: list[Row] = [[region, *counts] for region, counts in sum_files(analyses).items()]
    page = environment.from_string(TEMPLATE_PATH.read_text(encoding="utf-8")).render(
        settings=analyses[0].settings,
        totals=_build_table([["region", "in", "out", "objects"], *totals]),
        files=list(itertools.starmap(_build_section, itertools.zip_longest(analyses, sources))),
        format_cell=_format_cell,
    )
    with replace_atomically(path) as partial_path:
        partial_path.write_text(page, encoding="utf-8", errors="replace")


def _build_section(analysis: Analysis, source: Source | None) -> dict[str, Any]:
    """Return the template's values for one file."""
    regions, size = analysis.settings.regions, scene.compute_canvas_size(analysis)
    background_uri = None
    if source:
        background = read_background(analysis.table, source)
        size = background.shape[1], background.shape[0]
        background_uri = _encode_image(scene.resize_background(background), "jpeg")
    shapes = [
        dict(
            region=region,
            color="rgb({}, {}, {})".format(*get_region_color(index)),
            points=_format_points(region.points),
            arrow=None if region.is_zone else _format_points(compute_arrow(region, max(size) / 24)),
            center=np.clip(region.points, 0, size).mean(0).tolist(),
        )
        for index, region in enumerate(regions)
    ]
    return dict(
        analysis=analysis,
        size=size,
        shapes=shapes,
        background=background_uri,
        heat_map=_encode_image(scene.draw_heat_map(analysis, size), "png"),
        trajectories=_encode_image(scene.draw_trajectories(analysis, size), "png"),
        plot=_encode_plot(analysis) if regions else None,
        totals=_build_table(_iter_labeled_totals(analysis)),
        names=_build_table(tables.iter_name_rows([analysis])),
        matrix=_build_movement_matrix(analysis),
        movements=_build_table(tables.iter_movement_rows([analysis])),
        intervals=_build_table(tables.iter_count_rows([analysis])),
        events=_build_table(tables.iter_event_rows([analysis])),
        tracks=_build_table(tables.iter_track_rows([analysis])),
    )


def _iter_labeled_totals(analysis: Analysis) -> Iterable[Row]:
    """Label each region's total `all`; with a single name, that row is the only one."""
    header, *rows = tables.iter_total_rows([analysis])
    names = analysis.table.names
    yield header
    for region, name, *cells in rows:
        if name is None:
            yield [region, names[0] if len(names) == 1 else "all", *cells]
        elif len(names) > 1:
            yield [region, name, *cells]


def _build_movement_matrix(analysis: Analysis) -> _Table:
    counts = collections.Counter((a.region, b.region) for a, b in find_movements(analysis))
    zones = [region.name for region in analysis.settings.regions if region.is_zone]
    rows: list[Row] = [[a, *(None if a == b else counts[a, b] for b in zones)] for a in zones]
    return _Table(["from \\ to", *zones], rows, is_truncated=False)


def _build_table(rows: Iterable[Row]) -> _Table:
    header, *body = itertools.islice(rows, MAX_ROW_COUNT + 2)
    titles: Row = [str(title).replace("_m_s", " (m/s)").replace("_m", " (m)") for title in header]
    titles = [str(title).replace("_", " ") for title in titles]
    return _Table(titles, body[:MAX_ROW_COUNT], len(body) > MAX_ROW_COUNT)


def _format_cell(value: str | float | None) -> str:
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def _format_points(points: np.ndarray) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _encode_plot(analysis: Analysis) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # the browser has fonts for any script
        save_plot([analysis], buffer, "svg")
    return _encode_data_uri(buffer, "svg+xml")


def _encode_image(image: Image.Image, image_format: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return _encode_data_uri(buffer, image_format)


def _encode_data_uri(buffer: io.BytesIO, subtype: str) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(buffer.getvalue()).decode()}"
