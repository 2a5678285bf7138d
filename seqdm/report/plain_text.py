"""The report and batches for a terminal."""

import math
import textwrap
from itertools import zip_longest
from typing import Any

import numpy as np
from tabulate import tabulate

from seqdm.batch.layout import IGNORE
from seqdm.report.directions import Shares, shares_of
from seqdm.report.tables import Table, report_tables, shown_findings, visible
from seqdm.tokenizer.vocabulary import Vocabulary

_MOST_COLUMNS = 12


def render_text(report: dict[str, Any]) -> str:
    findings = [
        f"{title}\n{textwrap.fill(message, 100, break_long_words=False, break_on_hyphens=False)}"
        + (render_table(examples) if examples.rows else "")
        for title, message, examples in shown_findings(report)
    ]
    tables = map(render_table, report_tables(report).values())
    shares = shares_of(report["splits"].get("train", []))
    pictures = [render_shares(shares)] if shares else []
    return "\n\n".join([*(findings or ["No findings."]), *tables, *pictures])


def render_shares(shares: Shares) -> str:
    """A line for each source language: of percentages if they fit, and else of digits."""
    title = "Shares of epoch 0's pairs, from each source language (down) to each target (across)"
    sources, targets = (list(map(visible, langs)) for langs in (shares.sources, shares.targets))
    values = [[shares.of.get((one, other)) for other in shares.targets] for one in shares.sources]
    if len(targets) <= _MOST_COLUMNS:
        rows = [
            [lang, *("" if share is None else f"{share:.2%}" for share in row)]
            for lang, row in zip(sources, values, strict=True)
        ]
        return render_table(Table(title, ["", *targets], rows, 1))
    most, margin = max(shares.of.values()), max(map(len, sources)) + 1
    # The targets' names are written downwards.
    heading = ["".join(letters) for letters in zip_longest(*targets, fillvalue=" ")]
    cells = [
        "".join(str(math.ceil(9 * (one / most))) if one else "." for one in row) for row in values
    ]
    lines = zip([""] * len(heading) + sources, heading + cells, strict=True)
    key = f"A digit is a share in ninths of the largest, {most:.3%}, rounded up. A dot is none."
    return "\n".join([title, key, *(f"{lang:{margin}}{row}" for lang, row in lines)])


def render_table(table: Table) -> str:
    columns = range(len(table.header))
    body = tabulate(
        # Wrapped here, since tabulate's own wrapping parses cells as numbers.
        [[textwrap.fill(cell, 48) for cell in row] for row in table.rows],
        table.header,
        disable_numparse=True,
        colalign=["left" if at < table.text_columns else "right" for at in columns],
    )
    return f"{table.title}\n{body}"


def render_batch(fields: dict[str, Any], vocabulary: Vocabulary, number: int, rows: int) -> str:
    """The first `rows` rows of a collated batch as text, special tokens included."""

    def spell(ids: np.ndarray, side: str) -> str:
        return visible(vocabulary.encoder(side).decode([ids.tolist()], keep_specials=True)[0])

    (count, columns), steps = fields["source_ids"].shape, fields["target_ids"].shape[1]
    lines = [
        f"Batch {number}: {count} rows x ({columns} + {steps}), {fields['num_labels']} labels, "
        f"loss scale {fields['loss_scale']:.3g}"
    ]
    for row, index in enumerate(fields["indices"][:rows].tolist()):
        lines.append(f"  pair {index}" if index >= 0 else "  filler")
        shown = {
            "source": fields["source_ids"][row][~fields["source_padding_mask"][row]],
            "target": fields["target_ids"][row][~fields["target_padding_mask"][row]],
            "labels": fields["labels"][row][fields["labels"][row] != IGNORE],
        }
        for name, ids in shown.items():
            if len(ids) and index >= 0:
                lines.append(
                    f"    {name}  {spell(ids, 'source' if name == 'source' else 'target')}"
                )
    return "\n".join(lines)
