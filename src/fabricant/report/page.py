"""The comparison as one HTML page that needs no network."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs

from fabricant.formats.text import write_text
from fabricant.planning.comparison import Comparison
from fabricant.report import wording
from fabricant.report.charts import cost_figure, time_figure
from fabricant.report.drawing import draw, draw_floor
from fabricant.report.templating import render


def write_report(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    parts = {line.part: None for candidate in comparison.fabrics for line in candidate.build.lines}
    page = render(
        "comparison.html",
        comparison=comparison,
        wording=wording,
        draw=draw,
        draw_floor=draw_floor,
        parts=sorted(parts, key=lambda part: (part.kind, part.rate_bytes_s, part.reach_m)),
        plotly=get_plotlyjs(),
        time_chart=_chart(time_figure(comparison), "time-chart"),
        cost_chart=_chart(cost_figure(comparison), "cost-chart"),
        version=version("fabricant"),
    )
    write_text(Path(path), page)


def _chart(figure: Any, name: str) -> str:
    return str(figure.to_html(full_html=False, include_plotlyjs=False, div_id=name, config={"displayModeBar": False}))
