"""The report as one page, with no script and nothing to fetch."""

import math
from importlib.resources import files
from typing import Any

import jinja2

from seqdm.report.tables import report_tables, shown_findings, visible

_BARS = 64


def render_html(report: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(visible=visible, bars=_bars, shade=_shade)
    template = environment.from_string((files("seqdm.report") / "page.html").read_text("utf-8"))
    tables, findings = report_tables(report), shown_findings(report)
    return template.render(report=report, tables=tables, findings=findings)


def _bars(histogram: list[int]) -> list[tuple[int, int, int]]:
    """(first length, last length, pairs) for at most _BARS equal ranges."""
    step = -(-len(histogram) // _BARS)
    return [
        (start, start + step - 1, sum(histogram[start : start + step]))
        for start in range(0, len(histogram), step)
    ]


def _shade(count: int, most: int) -> str:
    """A cell's shade, on a log scale so that a few misaligned pairs still show."""
    return f"{0.12 + 0.88 * math.log(count) / math.log(max(most, 2)):.2f}"
