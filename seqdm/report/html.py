"""The report as one page, with no script and nothing to fetch."""

import math
from importlib.resources import files
from typing import Any

import jinja2

from seqdm.errors import MOST_LISTED
from seqdm.report.directions import shares_of
from seqdm.report.tables import report_tables, shown_findings, visible

_BARS = 64


def render_html(report: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(visible=visible, bars=_bars, shade=_shade)
    template = environment.from_string((files("seqdm.report") / "page.html").read_text("utf-8"))
    tables, findings = report_tables(report), shown_findings(report)
    shares = shares_of(report["splits"].get("train", []))
    charted = {split: one for split, one in report["splits"].items() if len(one) <= MOST_LISTED}
    return template.render(
        report=report,
        tables=tables,
        findings=findings,
        shares=shares,
        charted=charted,
        aligned=_aligned(report),
    )


def _aligned(report: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The splits and corpora whose alignment is drawn: of many, the first that are out of step."""
    faults = (one for one in report["findings"] if one["kind"] in ("line_shift", "not_parallel"))
    faulty, drawn = {(one["split"], one["corpus"]) for one in faults}, []
    for split, corpora in report["splits"].items():
        if len(corpora) > MOST_LISTED:
            corpora = [one for one in corpora if (split, one["name"]) in faulty][:MOST_LISTED]
        drawn += [(split, one) for one in corpora if one["alignment"]]
    return drawn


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
