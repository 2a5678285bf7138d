"""Lay out the report as text for a terminal, or as one HTML page."""

import math
import textwrap
from importlib.resources import files
from itertools import zip_longest
from typing import Any

import jinja2
from tabulate import tabulate

from seqdm.errors import MOST_LISTED, visible
from seqdm.report.tables import (
    DirectionShares,
    Entry,
    Table,
    direction_shares,
    has_many_corpora,
    report_tables,
    shown_findings,
)

_LINE_WIDTH, _CELL_WIDTH = 100, 48
_MOST_COLUMNS = 12  # of percentages
_MOST_BARS = 64  # in a histogram
_SHARES_TITLE = (
    "Shares of epoch 0's pairs, from each source language (down) to each target (across)"
)


# Text


def render_text(report: dict[str, Any]) -> str:
    """Return the findings, the tables and the directions' shares as text."""
    parts = []
    for title, message, examples in shown_findings(report):
        text = textwrap.fill(message, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
        parts.append(f"{title}\n{text}{render_table(examples) if examples.rows else ''}")
    if not parts:
        parts.append("No findings.")
    parts += map(render_table, report_tables(report).values())
    if shares := direction_shares(report):
        fits = len(shares.targets) <= _MOST_COLUMNS
        parts.append(_shares_as_percentages(shares) if fits else _shares_as_digits(shares))
    return "\n\n".join(parts)


def render_table(table: Table) -> str:
    """Return a table under its title, with text aligned to the left and numbers to the right."""
    columns = range(len(table.header))
    body = tabulate(
        # Wrapped here, since tabulate's own wrapping parses cells as numbers.
        [[textwrap.fill(cell, _CELL_WIDTH) for cell in row] for row in table.rows],
        table.header,
        disable_numparse=True,
        colalign=["left" if column < table.text_columns else "right" for column in columns],
    )
    return f"{table.title}\n{body}"


def _shares_as_percentages(shares: DirectionShares) -> str:
    rows = []
    for source in shares.sources:
        values = (shares.of.get((source, target)) for target in shares.targets)
        cells = ["" if share is None else f"{share:.2%}" for share in values]
        rows.append([visible(source), *cells])
    header = ["", *map(visible, shares.targets)]
    return render_table(Table(_SHARES_TITLE, header, rows, text_columns=1))


def _shares_as_digits(shares: DirectionShares) -> str:
    """Return a grid with one character for each direction, so that a hundred languages fit."""
    largest = max(shares.of.values())
    margin = max(len(visible(source)) for source in shares.sources) + 1
    key = f"A digit is a share in ninths of the largest, {largest:.3%}, rounded up. A dot is none."
    lines = [_SHARES_TITLE, key]
    # The targets' names are written downwards.
    for letters in zip_longest(*map(visible, shares.targets), fillvalue=" "):
        lines.append(" " * margin + "".join(letters))
    for source in shares.sources:
        values = (shares.of.get((source, target)) for target in shares.targets)
        digits = (str(math.ceil(9 * (share / largest))) if share else "." for share in values)
        lines.append(visible(source).ljust(margin) + "".join(digits))
    return "\n".join(lines)


# HTML


def render_html(report: dict[str, Any]) -> str:
    """Return page.html filled in: one page with no script and nothing to fetch."""
    # `autoescape` keeps markup in the user's text from becoming part of the page.
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(visible=visible, bars=_bars, shade=_shade)
    template = environment.from_string((files("seqdm.report") / "page.html").read_text("utf-8"))
    return template.render(
        report=report,
        tables=report_tables(report),
        findings=shown_findings(report),
        shares=direction_shares(report),
        charted={} if has_many_corpora(report) else report["splits"],
        aligned=_alignments_to_draw(report),
    )


def _alignments_to_draw(report: dict[str, Any]) -> list[tuple[str, Entry]]:
    """Return the corpora to draw, each with its split. Of many, only the first misaligned ones."""
    misaligned = {
        (finding["split"], finding["corpus"])
        for finding in report["findings"]
        if finding["kind"] in ("line_shift", "not_parallel")
    }
    drawn = []
    for split, corpora in report["splits"].items():
        if has_many_corpora(report):
            corpora = [corpus for corpus in corpora if (split, corpus["name"]) in misaligned]
        drawn += [(split, corpus) for corpus in corpora[:MOST_LISTED] if corpus["alignment"]]
    return drawn


def _bars(histogram: list[int]) -> list[tuple[int, int, int]]:
    """Return a histogram as bars of equal width: each one's first length, last length and pairs."""
    step = math.ceil(len(histogram) / _MOST_BARS)
    return [
        (start, start + step - 1, sum(histogram[start : start + step]))
        for start in range(0, len(histogram), step)
    ]


def _shade(count: int, most: int) -> str:
    """Return a cell's opacity, on a log scale so that a few misaligned pairs still show."""
    return f"{0.12 + 0.88 * math.log(count) / math.log(max(most, 2)):.2f}"
