"""Find the pairs of one update of a run, as for the cause of a spike in the loss."""

from collections.abc import Iterator

import numpy as np

from seqdm.batch.rows import Rows
from seqdm.options.corpus import SIDES
from seqdm.options.spec import side_of
from seqdm.plan.dealing import Dealer
from seqdm.report.tables import visible
from seqdm.serve.epoch import Epochs
from seqdm.serve.split import Split


def render_update(train: Split, slots: int, epoch: int, number: int) -> str:
    """The update's pairs as they are served. `number` counts from 0 at the start of `epoch`."""
    planner = train.planner(slots)
    later, update = divmod(number, planner.updates)
    window = Epochs(train, planner).window(epoch + later, planner.windows.holding(update))
    dealer = Dealer(window.plan, 1, planner.accumulation(1))
    [specs] = dealer.update(update - window.first_update)
    pairs = np.sort(np.concatenate([spec.pairs for spec in specs]).astype(np.int64))
    rows = window.rows.take(pairs)
    labels = int(window.lengths.labels[pairs].sum())
    title = (
        f"Update {number:,}: number {update:,} of the {planner.updates:,} in epoch "
        f"{epoch + later}, with {len(pairs):,} pairs and {labels:,} labels"
    )
    return "\n".join([title, *_pair_lines(train, rows)])


def _pair_lines(train: Split, rows: Rows) -> Iterator[str]:
    rejected = train.corpora[0].spec.rejected_column
    texts = {
        side: train.vocabulary.encoder(side_of(side)).decode(
            rows[side].tolist(), keep_specials=True
        )
        for side in [*SIDES, *rejected]
    }
    for at, (owner, row) in enumerate(zip(rows.corpus_ids, rows.indices, strict=True)):
        corpus = train.corpora[owner]
        yield visible(f"{corpus.name}: {corpus.place(row)}")
        yield from (
            f"    {side}  {visible(texts[side][at])}" for side in [*corpus.sides, *rejected]
        )
